"""The fit of one group, which is a task unless the group is large."""

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from sklearn.base import clone

from dratio._api.base import RatioEstimator, checks_of, fit_to
from dratio._api.stored import has_rows, load, per_row, without_rows
from dratio._core.arrays import spans
from dratio._core.errors import (
    ClusterError,
    InputError,
    SolverError,
    collected_notes,
    held_warnings,
)
from dratio._core.records import Array, record
from dratio._data.group_problems import GroupProblems
from dratio._data.regrouping import Regrouped, blocks_of
from dratio._engine import progress
from dratio._engine.blocks import Blocks, Chosen, Chunks, Loadable, Zipped
from dratio._engine.kept import Kept, listed
from dratio._engine.memory import Need, expected
from dratio._engine.reduction import unchanged
from dratio._engine.row_values import chunks_of, plain_up_to
from dratio._learn.fit import Settings

FAILED = "failed"
_LONG_ROWS = 2**17
"""In a long source, a group with more rows leaves its weights beside its chunks."""


def packed(model: RatioEstimator) -> Array:
    """The bytes of a model's file, with its rows if it has them."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "group.dratio"), rows=has_rows(model))
        return np.fromfile(path, np.uint8)


def unpacked(model: Any) -> Any:
    if not isinstance(model, np.ndarray):
        return model
    with tempfile.TemporaryDirectory() as folder:
        model.tofile(path := Path(folder, "group.dratio"))
        return load(path)


@record
class GroupFit:
    verdict: str
    cause: str
    """The cause of a failure, or else the first concern."""
    model: Any = None
    """The fitted estimator, or for a checkpoint its bytes."""
    source_mass: float = np.nan
    target_mass: float = np.nan
    merges: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    """If the model has left its rows behind, the levels that few of them have."""
    stored: Loadable | None = None
    """If the model has left its rows on the workers, the one chunk there that holds all of it."""

    def with_rows(self) -> Any:
        if self.stored is None:
            return unpacked(self.model)
        return listed("group", Zipped(unchanged, [self.stored]), _whole_model)[0]

    def values(self, rows: int) -> tuple[Loadable, Sequence[int]]:
        """Chunks of each row's weight and ratio, and their sizes. A failed fit has NaN."""
        if self.stored is not None:
            return Zipped(_values_in, [self.stored]), [rows]
        if self.model is None:
            sizes = [own.stop - own.start for own in spans(rows, _LONG_ROWS)]
            return Chunks.of_loaders([partial(np.full, (n, 2), np.nan) for n in sizes]), sizes
        both = _values_of(unpacked(self.model))
        sizes = getattr(both, "sizes", [rows])
        return chunks_of(both, sizes), sizes


def _values_of(model: RatioEstimator) -> Array:
    return np.column_stack([per_row(model), per_row(model, "ratio_")])


def _whole_model(stored: tuple[GroupFit, bytes]) -> Any:
    return pickle.loads(stored[1])


def _values_in(stored: tuple[GroupFit, bytes]) -> Array:
    return _values_of(_whole_model(stored))


@dataclass(frozen=True)
class GroupJob:
    """What the groups' fits share."""

    estimator: RatioEstimator
    settings: Settings
    problems: GroupProblems
    packs: bool
    """Whether each model is returned as the bytes of its file, which a checkpoint can keep."""
    leaves_rows: bool
    """Whether each model's rows stay on the workers, as they do for a long, lazy source."""

    def _fit(self, group: int, sides: Sequence[Blocks]) -> GroupFit:
        problem, merges = self.problems.problem(group, sides)
        fit_to(model := clone(self.estimator), problem, self.settings, None)
        summary, size = model.summary(), problem.population
        masses = problem.source.moments().mass, np.nan if size is None else size
        return GroupFit(
            summary.verdict, next(iter(summary.concerns), ""), model, *masses, (*merges,)
        )

    def fit(self, group: int, sides: Sequence[Blocks]) -> GroupFit:
        """Fit one group.

        An error that concerns this group alone is returned, and stops no other.
        """
        with held_warnings() as warnings, collected_notes() as notes:
            try:
                fitted = self._fit(group, sides)
            except (InputError, SolverError) as error:
                return GroupFit(FAILED, str(error))
            except (ClusterError, MemoryError, OSError):
                raise
            except Exception as error:  # Such as that of a user's own classifier
                return GroupFit(FAILED, f"{type(error).__name__}: {error}")
        fitted.model.notes_ = (*notes, *(f"Merged {merge}." for merge in fitted.merges))
        fitted = replace(fitted, warnings=tuple(dict.fromkeys(warnings)))
        try:
            return replace(fitted, model=packed(fitted.model)) if self.packs else fitted
        except InputError:  # It cannot be saved, and the checkpoint will say so.
            return fitted

    def fit_part(self, part: tuple[int, list[Array]]) -> GroupFit:
        group, matrices = part
        sides = [
            blocks_of(side, weighted, Chunks.of_values([rows]), [len(rows)])
            for side, weighted, rows in zip(("source", "target"), self.problems.weighted, matrices)  # noqa: B905
        ]
        return self.fit(group, sides)

    def _fit_to_keep(self, part: tuple[int, list[Array]]) -> tuple[GroupFit, bytes]:
        if (model := (found := self.fit_part(part)).model) is None:
            return found, b""
        rare = tuple(checks_of(model).disclosure.rare)
        return replace(found, model=without_rows(model), rare=rare), cloudpickle.dumps(model)

    def _fit_and_keep(self, parts: Zipped) -> list[GroupFit]:
        kept = Kept("group", parts, self._fit_to_keep)
        fits = listed("group", Zipped(unchanged, [kept]), itemgetter(0))
        return [
            fit if fit.model is None else replace(fit, stored=Chosen(kept, [k]))
            for k, fit in enumerate(fits)
        ]

    def fit_all(self, regrouped: Regrouped) -> list[GroupFit]:
        """Fit every group.

        Each small one is a task, and this process runs the fit of each large one.
        """
        small, large = (np.flatnonzero(regrouped.is_large == x).tolist() for x in (False, True))
        progress.begin("fitting_groups", passes=bool(small) + len(large))
        fits, problems = {}, self.problems
        if small:
            rows, width = int(regrouped.sizes[0, small].max()), len(problems.encoding.columns)
            is_raked = len(problems.weighted) == 1
            memory = 0 if is_raked else self.settings.learner.worker_bytes(rows, width)
            if self.leaves_rows:
                with expected(Need(0, regrouped.parts.chunk_bytes, memory)):
                    found = self._fit_and_keep(regrouped.parts.chunks(small, unchanged))
            else:
                found = regrouped.parts.each("group", self, GroupJob.fit_part, small, memory)
            fits = dict(zip(small, found, strict=True))
        for group in large:
            stage = {f"group {' x '.join(problems.labels[group])}": 1}
            with progress.plan(**stage), plain_up_to(_LONG_ROWS if self.leaves_rows else None):
                fits[group] = self.fit(group, regrouped.blocks(group))
        return [fits[group] for group in range(len(fits))]
