"""The fit of one group, which is a task unless the group is large."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from dratio._core.errors import (
    ClusterError,
    InputError,
    SolverError,
    collected_notes,
    held_warnings,
)
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset, Known
from dratio._data.groups import Label, blocks_of
from dratio._data.schema.encoding import Encoding
from dratio._data.targets.group_margins import GroupMargins, merged_margins, merged_rows
from dratio._data.targets.target import Target
from dratio._engine.blocks import Blocks, Chunks
from dratio._estimators import targets
from dratio._estimators.base import RatioEstimator
from dratio._estimators.stored import load

FAILED = "failed"


def packed(model: RatioEstimator, rows: bool = True) -> Array:
    """The bytes of its model file."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "group.dratio"), rows)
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
    """Of a failure, or the first concern."""
    model: Any = None
    """The fitted estimator, or for a checkpoint its bytes."""
    source_mass: float = np.nan
    target_mass: float = np.nan
    merges: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def _first_columns(count: int, rows: Array) -> Array:
    return np.ascontiguousarray(rows[:, :count])


@dataclass(frozen=True)
class GroupJob:
    """What the groups' fits share."""

    estimator: RatioEstimator
    labels: Sequence[Label]
    encoding: Encoding
    wide_encoding: Encoding
    """With the source's columns of which only the margins speak."""
    weighted: Sequence[bool]
    """For each side that was regrouped."""
    common_target: Blocks | None
    """Rows that have no column for the group, and so are every group's target."""
    complete: Callable[[Dataset], Target]
    margins: GroupMargins | None
    orders: Sequence[Array]
    """Of each column's levels, if they may be merged."""
    seed: int
    packs: bool

    def _dataset(self, blocks: Blocks, encoding: Encoding, weighted: bool) -> Dataset:
        return Dataset(Known(blocks), encoding, self.seed, weighted=weighted, in_chunks=False)

    def _fit(self, label: Label, sides: Sequence[Blocks]) -> GroupFit:
        source = wide = self._dataset(sides[0], self.wide_encoding, self.weighted[0])
        if self.wide_encoding is not self.encoding:
            narrowed = wide.mapped(partial(_first_columns, len(self.encoding.columns)))
            source = self._dataset(narrowed.known.blocks, self.encoding, wide.weighted)
        rows, margins = None, None
        merges: list[str] = []
        if len(sides) > 1 and not sides[1].rows:
            raise InputError("The target has no rows in this group. Check how it is spelled there.")
        if len(sides) > 1 or self.common_target:
            blocks = self.common_target or sides[1]
            rows = self._dataset(blocks, self.encoding, self.weighted[-1])
        target_mass = rows.moments().mass if rows and len(sides) > 1 else np.nan
        if self.margins is not None:
            margins, size = self.margins.of(label), self.margins.size(label)
            target_mass = target_mass if np.isnan(size) else size
        if self.orders and rows is not None:
            rows, merges = merged_rows(rows, source, self.orders)
        if self.orders and margins is not None:
            margins, more = merged_margins(margins, wide)
            merges += more
        target = targets.joined(wide, rows and self.complete(rows), margins)
        model = clone(self.estimator)
        model._fit_encoded(model._learner(), source, target, None)
        summary = model.summary()
        cause, mass = next(iter(summary.concerns), ""), source.moments().mass
        return GroupFit(summary.verdict, cause, model, mass, target_mass, tuple(merges))

    def fit(self, group: int, sides: Sequence[Blocks]) -> GroupFit:
        """Whatever is wrong with this group alone is its result, and stops no other."""
        with held_warnings() as warnings, collected_notes() as notes:
            try:
                fitted = self._fit(self.labels[group], sides)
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
            for side, weighted, rows in zip(("source", "target"), self.weighted, matrices)  # noqa: B905
        ]
        return self.fit(group, sides)
