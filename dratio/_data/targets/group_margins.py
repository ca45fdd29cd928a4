"""Each group's own margins, and the merging of levels that a group's rows lack."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.columns import declared_order
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.targets import margin_rows, margin_tables, margin_terms
from dratio._data.targets.margin_tables import Table, cell_name
from dratio._data.targets.margins import Margins
from dratio._read import text
from dratio._read.names import Finder, key
from dratio._read.sample import Sample
from dratio._read.value_labels import Labels, distinct

Label = tuple[str, ...]


def _with_tables(margins: Margins, tables: Sequence[Table]) -> Margins:
    changed = copy.copy(margins)
    changed.tables = list(tables)
    return changed


class GroupMargins:
    """The margins of each group.

    They come from a table with a column for the group, or from margins that cross the group with
    other columns.

    Margins that say nothing of the groups hold for each.
    """

    def __init__(self, margins: Margins, by: Mapping[str, Labels]) -> None:
        """Split the margins by group.

        `by` has each column's value labels, so a code names a group too.
        """
        self._margins, self._by = margins, list(map(key, by))
        self._names = [distinct(labels) for labels in by.values()]
        self._own: dict[Label, Margins | InputError] = {}
        self._spellings: dict[Label, Label] = {}
        self._named: list[int] = []
        """Which of `by` the table has a column for."""
        if margins.frame is not None and margins.frame.shape[1] > 3:
            self._read(margins.frame, list(by))
        own = [each for each in self._own.values() if isinstance(each, Margins)]
        if self._own and not own:
            raise InputError(f"No group's margins can be used. {next(iter(self._own.values()))}")
        names = {key(name): name for each in own or [margins] for name in each.variables}
        self.variables = tuple(name for plain, name in names.items() if plain not in self._by)
        if not self.variables:
            raise InputError(
                "The margins give only the groups' sizes. Add margins of other columns."
            )

    def _plain(self, place: int, level: str) -> str:
        return key(self._names[place].get(level, level))

    def _read(self, table: pd.DataFrame, by: Sequence[str]) -> None:
        finder = Finder(list(map(str, table.columns)), "the table of margins")
        self._named = [i for i, name in enumerate(by) if finder.get(name) is not None]
        if not self._named:
            return
        columns = table.columns[[finder.require(by[i]) for i in self._named]]
        table = table[table.notna().any(axis=1)]
        if (blank := table[columns].isna().any(axis=1).to_numpy()).any():
            raise InputError(
                f"Data row {blank.argmax() + 1} of the margins names no group. Give the group in "
                "every row."
            )
        labels = zip(*(map(text.label, table[name].tolist()) for name in columns), strict=True)
        rows: dict[Label, list[int]] = {}
        for row, label in enumerate(labels):
            rows.setdefault(plain := tuple(map(self._plain, self._named, label)), []).append(row)
            self._spellings[plain] = label
        rest = table.drop(columns=columns)
        for label, own in rows.items():
            try:
                self._own[label] = Margins(margin_rows.as_pairs(rest.iloc[own]))
            except InputError as error:
                self._own[label] = InputError(f"Among this group's own margins: {error}")

    def _given(self, table: Table, label: Label) -> Table:
        """The cells of a margin that belong to the group, with the group's columns dropped."""
        names = list(map(key, table.variables))
        fixed = {names.index(name): k for k, name in enumerate(self._by) if name in names}
        inside = [
            all(self._plain(k, cell[i]) == label[k] for i, k in fixed.items())
            for cell in table.cells
        ]

        def free(values: Sequence[str]) -> tuple[str, ...]:
            return tuple(value for i, value in enumerate(values) if i not in fixed)

        cells = [free(cell) for cell, is_in in zip(table.cells, inside, strict=True) if is_in]
        return Table(free(table.variables), tuple(cells), table.values[inside])

    def of(self, label: Label) -> Margins:
        label = tuple(map(key, label))
        own = self._own.get(tuple(label[i] for i in self._named)) if self._own else self._margins
        if isinstance(own, InputError):
            raise InputError(str(own))
        tables = [self._given(table, label) for table in own.tables] if own else []
        if own is None or not all(table.values.any() for table in tables):
            raise InputError("The margins have nothing for this group. Add its rows to them.")
        shares = [replace(t, values=t.values / t.values.sum()) for t in tables if t.variables]
        return _with_tables(own, shares)

    def beyond(self, labels: Sequence[Label]) -> list[str]:
        """The groups that have margins and are not among these."""
        known = {tuple(key(label[i]) for i in self._named) for label in labels}
        found = [label for plain, label in self._spellings.items() if plain not in known]
        for table in self._margins.tables:
            for i, name in enumerate(map(key, table.variables)):
                if name in self._by:
                    k = self._by.index(name)
                    levels = {key(label[k]) for label in labels}
                    found += [(c[i],) for c in table.cells if self._plain(k, c[i]) not in levels]
        return [" x ".join(label) for label in dict.fromkeys(found)]

    def total(self) -> float:
        """The sum of all groups' sizes, or NaN if the margins do not say."""
        for table in self._margins.tables:
            if set(self._by) <= set(map(key, table.variables)):
                return float(table.values.sum())
        return sum(map(self.size, self._own)) if len(self._named) == len(self._by) else np.nan

    def size(self, label: Label) -> float:
        """The group's total or its share of the target, or NaN if the margins do not say."""
        label = tuple(map(key, label))
        for table in self._margins.tables:
            if set(self._by) <= set(map(key, table.variables)):
                return float(self._given(table, label).values.sum())
        own = self._own.get(label)
        total = (isinstance(own, Margins) and own.total) or 0
        return total if total > margin_tables.SMALLEST_TOTAL else np.nan


def _neighbour(place: int, candidates: Array, rows: Array) -> int:
    """The nearest candidate in the levels' order. A tie goes to the one with more rows."""
    return int(min(candidates, key=lambda other: (abs(other - place), -rows[other])))


def merged_margins(margins: Margins, source: Dataset) -> tuple[Margins, list[str]]:
    """Give the share of each level that the source lacks to a neighbour, and list those merges."""
    tables, merges = [], []
    for table in margins.tables:
        rows, values = margin_terms.rows_in_cells(table, source), table.values.copy()
        cells = np.array(table.cells)
        for empty in np.flatnonzero((rows == 0) & (values > 0)).tolist() if rows.any() else ():
            differences = np.where(rows > 0, (cells != cells[empty]).sum(axis=1), np.inf)
            into = _neighbour(empty, np.flatnonzero(differences == differences.min()), rows)
            values[into], values[empty] = values[into] + values[empty], 0.0
            names = [cell_name(table.cells[place]) for place in (empty, into)]
            merges.append(f"{' x '.join(table.variables)}: {names[0]} into {names[1]}")
        tables.append(replace(table, values=values))
    return _with_tables(margins, tables), merges


def _recoded(changes: Sequence[tuple[int, int, int]], rows: Array) -> Array:
    rows = rows.copy()
    for column, code, into in changes:
        rows[rows[:, column] == code, column] = into
    return rows


def level_orders(source: Sample, encoding: Encoding, cells: Dataset | None) -> list[Array]:
    """Each column's codes, as a table of `cells` lists them or as the source declares them."""
    orders = [np.array(declared_order(source, column), int) for column in encoding.columns]
    if cells is None:
        return orders
    pairs = zip(dense(cells.collect().rows).T, orders, strict=True)
    return [pd.unique(np.append(own[np.isin(own, all_)], all_)).astype(int) for own, all_ in pairs]


def merged_rows(
    target: Dataset, source: Dataset, orders: Sequence[Array]
) -> tuple[Dataset, list[str]]:
    """Merge each level of a target's rows that the source lacks with a neighbour."""
    changes, merges = [], []
    for position, (column, codes) in enumerate(zip(source.encoding.columns, orders, strict=True)):
        levels = source.layout.starts[position] + codes
        mine, theirs = source.moments().mean[levels], target.moments().mean[levels]
        for place in np.flatnonzero((mine == 0) & (theirs > 0)).tolist() if mine.any() else ():
            code, into = codes[[place, _neighbour(place, np.flatnonzero(mine), mine)]].tolist()
            changes.append((position, code, into))
            merges.append(f"{column.name}: {column.levels[code]!r} into {column.levels[into]!r}")
    return (target.mapped(partial(_recoded, changes)) if changes else target), merges
