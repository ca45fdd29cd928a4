"""The fit of one group, which is a task unless the group is large."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from dratio._api.base import RatioEstimator, fit_to
from dratio._api.stored import load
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
from dratio._engine.blocks import Blocks, Chunks
from dratio._learn.fit import Settings

FAILED = "failed"


def packed(model: RatioEstimator) -> Array:
    """The bytes of its model file, with its rows if it has them."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "group.dratio"), rows=hasattr(model, "weights_"))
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


@dataclass(frozen=True)
class GroupJob:
    """What the groups' fits share."""

    estimator: RatioEstimator
    settings: Settings
    problems: GroupProblems
    packs: bool
    """Each model is returned as the bytes of its file, which a checkpoint can keep."""

    def _fit(self, group: int, sides: Sequence[Blocks]) -> GroupFit:
        problem, merges = self.problems.problem(group, sides)
        fit_to(model := clone(self.estimator), problem, self.settings, None)
        summary, size = model.summary(), problem.population
        masses = problem.source.moments().mass, np.nan if size is None else size
        return GroupFit(
            summary.verdict, next(iter(summary.concerns), ""), model, *masses, (*merges,)
        )

    def fit(self, group: int, sides: Sequence[Blocks]) -> GroupFit:
        """Whatever is wrong with this group alone is its result, and stops no other."""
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

    def fit_all(self, regrouped: Regrouped) -> list[GroupFit]:
        """Each small group is a task. This process leads the fit of each large one."""
        small, large = (np.flatnonzero(regrouped.is_large == x).tolist() for x in (False, True))
        progress.begin("fitting_groups", passes=bool(small) + len(large))
        fits, problems = {}, self.problems
        if small:
            rows, width = int(regrouped.sizes[0, small].max()), len(problems.encoding.columns)
            is_raked = len(problems.weighted) == 1
            memory = 0 if is_raked else self.settings.learner.worker_bytes(rows, width)
            found = regrouped.parts.each("group", self, GroupJob.fit_part, small, memory)
            fits = dict(zip(small, found, strict=True))
        for group in large:
            with progress.plan(**{f"group {' x '.join(problems.labels[group])}": 1}):
                fits[group] = self.fit(group, regrouped.blocks(group))
        return [fits[group] for group in range(len(fits))]
