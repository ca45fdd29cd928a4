"""A problem for each group of the source, against that group's part of the target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data import regrouping
from dratio._data.dataset import Dataset, Known, held
from dratio._data.encoding import Encoding
from dratio._data.inputs import Inputs
from dratio._data.problem import Problem, read_sides
from dratio._data.regrouping import Label, Regrouped
from dratio._data.targets import counts
from dratio._data.targets.group_margins import (
    GroupMargins,
    level_orders,
    merged_margins,
    merged_rows,
)
from dratio._engine.blocks import Blocks
from dratio._read.sample import finder


def _first_columns(count: int, rows: Array) -> Array:
    return np.ascontiguousarray(rows[:, :count])


@dataclass(frozen=True)
class GroupProblems:
    """What the groups' problems share. It holds no group's rows, so that tasks can be sent it."""

    labels: Sequence[Label]
    encoding: Encoding
    wide_encoding: Encoding
    """The encoding with the source's columns that only the margins have."""
    weighted: Sequence[bool]
    """Whether the source has design weights, and whether the target's rows have them."""
    common_target: Blocks | None
    """Rows that have no column for the group, and so are every group's target."""
    stands_for: Callable[[Dataset], Dataset]
    margins: GroupMargins | None
    orders: Sequence[Array]
    """The order of each column's levels, if they may be merged."""
    seed: int
    weight_column: str | None

    def _dataset(self, blocks: Blocks, encoding: Encoding, weighted: bool) -> Dataset:
        return Dataset(Known(blocks), encoding, self.seed, weighted=weighted, came_in_chunks=False)

    def problem(self, group: int, sides: Sequence[Blocks]) -> tuple[Problem, list[str]]:
        """A group's problem from its rows of each sample, and the levels that were merged."""
        source = wide = self._dataset(sides[0], self.wide_encoding, self.weighted[0])
        if self.wide_encoding is not self.encoding:
            narrowed = wide.mapped(partial(_first_columns, len(self.encoding.columns)))
            source = self._dataset(narrowed.known.blocks, self.encoding, wide.weighted)
        rows, margins, size = None, None, np.nan
        merges: list[str] = []
        if len(sides) > 1 and not sides[1].rows:
            raise InputError("The target has no rows in this group. Check how it is spelled there.")
        if len(sides) > 1 or self.common_target:
            rows = self._dataset(self.common_target or sides[1], self.encoding, self.weighted[-1])
            size = rows.moments().mass if len(sides) > 1 else size
        if self.margins is not None:
            label = self.labels[group]
            margins, stated = self.margins.of(label), self.margins.size(label)
            size = size if np.isnan(stated) else stated
        if self.orders and rows is not None:
            rows, merges = merged_rows(rows, source, self.orders)
        if self.orders and margins is not None:
            margins, more = merged_margins(margins, wide)
            merges += more
        source.hold_if_small()
        target, laid = rows and self.stands_for(rows), margins.over(wide) if margins else None
        problem = Problem(source, target, laid, population=None if np.isnan(size) else size)
        return replace(problem, weight_column=self.weight_column).with_unknown_values(), merges


@dataclass(frozen=True)
class Absent:
    """The groups that the target has and the source lacks."""

    names: tuple[str, ...] = ()
    share: float = 0.0
    """The absent groups' share of the target, or NaN if the target does not say."""


def _absent(regrouped: Regrouped, margins: GroupMargins | None) -> Absent:
    if margins and (names := margins.beyond(regrouped.labels)):
        own = sum(map(margins.size, regrouped.labels))
        return Absent(tuple(names), 1 - own / margins.total())
    columns, masses = regrouped.encoding.columns, regrouped.masses
    lacking = masses[~masses.index.isin(regrouped.keys) & (masses != 0)]
    found = regrouping.labels_of(columns, lacking.index.to_numpy()) if len(lacking) else []
    return Absent(tuple(map(" x ".join, found)), float(lacking.sum() / masses.sum()))


@dataclass(frozen=True)
class GroupedSamples:
    """The source and the target, with their rows regrouped by group."""

    problems: GroupProblems
    regrouped: Regrouped
    absent: Absent
    target: Dataset | None
    """The rows or cells of the whole target."""


def read(inputs: Inputs, seed: int, merges_levels: bool) -> GroupedSamples:
    """Read both samples, and regroup their rows by the roles' weighting groups."""
    source, target = inputs.source, inputs.target
    by = [each.name for each in inputs.roles.weight_by]
    named = {name: source.about(name).value_labels for name in by}
    margins = GroupMargins(inputs.margins, named) if inputs.margins else None
    variables = margins.variables if margins else ()
    table = inputs.covariates(variables, with_clusters=False)
    mine, wide, rows = read_sides(inputs, table, variables, seed)
    sides, samples, common = [wide, *filter(None, [rows])], [source, *filter(None, [target])], None
    weighted = [side.weighted for side in sides]
    # A target with just some of the columns is refused, for lack of the others.
    if target is None or all(finder(target).get(name) is None for name in by):
        samples, sides, common = samples[:1], sides[:1], rows
    regrouped = Regrouped(sides, regrouping.label_columns(samples, by))
    if common is not None and common.count_rows() > regrouped.most_rows:
        regrouped.is_large[:] = True
    elif common is not None:
        common = held(common.collect(), "target", mine.encoding, mine.layout, seed)
    cells = rows if inputs.stands_for is counts.expanded else None
    problems = GroupProblems(
        labels=regrouped.labels,
        encoding=mine.encoding,
        wide_encoding=wide.encoding,
        weighted=weighted,
        common_target=common.known.blocks if common else None,
        stands_for=inputs.stands_for,
        margins=margins,
        orders=level_orders(source, mine.encoding, cells) if merges_levels else (),
        seed=seed,
        weight_column=source.weight_column,
    )
    return GroupedSamples(problems, regrouped, _absent(regrouped, margins), rows)
