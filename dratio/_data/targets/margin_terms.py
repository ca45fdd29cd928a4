"""Matching margins to a source's columns and levels, and refusing those that do not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from difflib import get_close_matches
from functools import partial
from itertools import compress, pairwise

import numpy as np
import pandas as pd

from dratio._core.arrays import column_of
from dratio._core.errors import InputError, note, warn
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.columns import MISSING
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.targets import bands
from dratio._data.targets.margin_tables import Table, cell_name, in_line
from dratio._data.targets.terms import NONE, Crossing, Cut, Terms
from dratio._engine.reduction import Reduction, given, join
from dratio._engine.row_values import by_rows, full
from dratio._engine.summaries import tally
from dratio._read import text
from dratio._read.columns.levels import folded
from dratio._read.names import Finder, key, listed

_MISSING_LABELS = text.MISSING_MARKERS | {MISSING}
_UNKNOWN = -2
"""The level number of a missing value, in a margin that has no level for missing values."""
_EMPTY = 0.99
"""With this share of the rows lacking a value, a margin cannot be met at all."""


@record
class Matched:
    """Margins as features of a source's rows, with the mean that each feature must have."""

    encoding: Encoding
    """The encoding of the rows that `terms` read. It may have columns that a target's rows lack."""
    terms: Terms
    cells: Array
    """Each source row's cell in each margin, from `terms.cells`."""
    numbers: Array
    """Each source row's values of the numbers whose means are set, from `terms.numbers`."""
    is_missing: tuple[Array | None, ...]
    """For each number, whether each row lacks it. It is None if no row does."""
    goals: Array
    variables: tuple[str, ...]
    """For each feature, its column, or its columns with " x " between."""
    levels: tuple[str, ...]
    """For each feature, its level, or "" for a mean."""
    unknown: Mapping[int, float] = field(default_factory=dict)
    """The columns whose missing values the margins did not count, with their source share."""

    @property
    def first(self) -> int:
        """The position of the first mean among the features."""
        return int(self.terms.starts[-1])

    def features(self) -> Matrix:
        return by_rows(self.terms.joined, self.cells, self.numbers)

    def names(self) -> list[str]:
        pairs = zip(self.variables, self.levels, strict=True)
        return [f"{variable}={level}" if level else variable for variable, level in pairs]

    def in_own_units(self, means: Array) -> Array:
        """Convert the features' means back to shares, and to means in the columns' own units."""
        first, terms = self.first, self.terms
        return np.append(means[:first], terms.centers + terms.scales * means[first:])

    def among(self, rows: Array) -> "Matched":
        """The same margins over the rows that this mask selects. A level left empty is refused."""
        cells, starts = self.cells[rows], self.terms.starts
        for k, (start, stop) in enumerate(pairwise(starts)):
            counts = np.bincount(cells[:, k] + 1, minlength=stop - start + 1)[1:]
            levels = np.array(self.levels[start:stop], object)
            _require_rows(repr(self.variables[start]), levels, self.goals[start:stop], counts)
        missing = tuple(None if own is None else own[rows] for own in self.is_missing)
        return replace(self, cells=cells, numbers=self.numbers[rows], is_missing=missing)

    def under(self, weights: Array) -> Array:
        """The source's shares and means, with these weights."""
        shares, sizes = weights / weights.sum(), np.diff(self.terms.starts)
        in_cells = [
            np.bincount(self.cells[:, k] + 1, shares, size + 1)[1:] for k, size in enumerate(sizes)
        ]
        known = np.array([1 if rows is None else 1 - shares @ rows for rows in self.is_missing])
        return self.in_own_units(np.concatenate([*in_cells, shares @ self.numbers / known]))


def _plain(label: str) -> str:
    return folded(key(label)).replace("\u2013", "-")


class _Columns:
    def __init__(self, source: Dataset) -> None:
        self.finder = Finder(source.encoding.column_names(), "the source")
        self.levels = source.encoding.column_levels()
        self.kinds = source.encoding.column_kinds()
        self._codes = [{level: code for code, level in enumerate(own)} for own in self.levels]
        self._labels = [dict(c.value_labels) for c in source.encoding.columns] or [{}] * len(
            self.levels
        )

    def position(self, variable: str) -> int:
        column = self.finder.require(variable)
        if self.kinds[column] == "date":
            raise InputError(
                f"The source's column {variable!r} holds dates, which cannot have a margin. "
                "Add a column of its year or its band, and give that column's margin."
            )
        return column

    def _code(self, column: int, label: str) -> int | None:
        """The code of the level with this spelling, or else of the only one spelled nearly so."""
        if (exact := self._codes[column].get(label)) is not None:
            return exact
        alike = [
            code for level, code in self._codes[column].items() if _plain(level) == _plain(label)
        ]
        return alike[0] if len(alike) == 1 else None

    def _as_stored(self, column: int, labels: Sequence[str]) -> Sequence[str]:
        """Translate a margin's levels to the column's own. It may name codes or their labels."""
        names = self._labels[column]
        if not self.levels[column]:
            names = {name: code for code, name in names.items() if not name.isdigit()}
        elif set(labels) <= set(self.levels[column]):
            return labels
        return [names.get(label, label) for label in labels]

    def cut(self, variable: str, labels: Sequence[str]) -> Cut:
        column = self.position(variable)
        labels = self._as_stored(column, labels)
        codes = {label: self._code(column, label) for label in labels}
        is_missing = [label.lower() in _MISSING_LABELS and codes[label] is None for label in labels]
        missing = is_missing.index(True) if any(is_missing) else NONE
        places = [i for i in range(len(labels)) if not is_missing[i]]
        if self.levels[column]:
            places = [i for i in places if codes[labels[i]] is not None]
            lows = highs = np.array([codes[labels[i]] for i in places], float)
        else:
            lows, highs = bands.edges(variable, [labels[i] for i in places])
        order = np.argsort(lows)
        for i in np.flatnonzero(np.diff(lows[order]) == 0):
            twins = [labels[places[k]] for k in order[i : i + 2]]
            raise InputError(
                f"The margin of {variable!r} spells one level in two ways: {listed(twins)}. "
                "Keep one spelling."
            )
        return Cut(column, lows[order], highs[order], np.array(places, int)[order], missing)

    def label(self, column: int, value: float) -> str:
        if np.isnan(value):
            return MISSING
        return self.levels[column][int(value)] if self.levels[column] else f"{value:.10g}"


def _labels(table: Table) -> list[list[str]]:
    """The levels of each of a margin's variables."""
    return [list(dict.fromkeys(levels)) for levels in zip(*table.cells, strict=True)]


def _crossing(table: Table, columns: _Columns) -> Crossing:
    labels = _labels(table)
    cuts = tuple(map(columns.cut, table.variables, labels))
    places = [{label: i for i, label in enumerate(own)} for own in labels]
    cells = [[own[label] for own, label in zip(places, c, strict=True)] for c in table.cells]
    return Crossing(cuts, np.array(cells))


def _on_block(terms: Terms, block: Block) -> list[tuple[Array, Array]]:
    return [(terms.cells(block.rows), terms.numbers(block.rows))]


def _joined(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    cells, numbers = zip(*parts, strict=True)
    return np.concatenate(cells), np.concatenate(numbers)


def read(terms: Terms, source: Dataset) -> tuple[Array, Array]:
    """Compute `terms.cells` and `terms.numbers` for every row of the source."""
    if not source.is_long and (terms.crossings or len(terms.columns)):
        return source.scan(Reduction("terms", given(terms), _on_block, join, _joined), light=True)
    none = full(source.sizes, 0.0)[:, None][:, :0]
    cells = source.apply(terms.cells, "terms") if terms.crossings else none.astype(np.int32)
    return cells, source.apply(terms.numbers, "terms") if len(terms.columns) else none


def _refuse_levels(variable: str, labels: list[str], cut: Cut, rows: Array, own: _Columns) -> None:
    """Raise an error if a margin omits a value that the source has.

    `rows` holds the variable's value in each source row that has a weight.
    """
    values, counts = tally(rows, np.ones_like(rows))
    found = cut(values)
    omitted = [own.label(cut.column, value) for value in values[found == NONE]]
    if not omitted:
        return
    unknown = [label for i, label in enumerate(labels) if i not in found]
    for label in unknown if own.levels[cut.column] else ():
        spellings = {key(name): name for name in omitted}
        if close := get_close_matches(key(label), spellings, 1):
            raise InputError(
                f"The margin of {variable!r} has the level {label!r}, which the source lacks, "
                f"and omits the source's {spellings[close[0]]!r}. Spell it as the source does."
            )
    size = int(counts[found == NONE].sum())
    mend = "Add that to the margin, merge it into another level in the source, or drop those rows."
    known = values[(found == NONE) & ~np.isnan(values)]
    if len(known) > 8 and not own.levels[cut.column]:
        raise InputError(
            f"The margin of {variable!r} has no band for {size:,} of the source's rows, whose "
            f"values run from {known[0]:.6g} to {known[-1]:.6g}. Add a band, or drop those rows."
        )
    if omitted == [MISSING]:
        mend = f"Give the margin a level {MISSING!r}, or fill or drop those rows."
    if unknown:
        mend = f"The source has no {listed(unknown)}: if that is the same, spell it alike. {mend}"
    raise InputError(
        f"The margin of {variable!r} omits {listed(omitted)}, which the source has in "
        f"{size:,} row{'s' if size > 1 else ''}. {mend}"
    )


def _refuse_omitted(table: Table, crossing: Crossing, source: Dataset, cells: Array) -> None:
    counts, own = source.design_weights() != 0, _Columns(source)
    first, cell = int((counts & (cells == NONE)).argmax()), []
    for variable, labels, cut in zip(table.variables, _labels(table), crossing.cuts, strict=True):
        values = source.apply(partial(column_of, column=cut.column), "margins")
        _refuse_levels(variable, labels, cut, values[counts], own)
        cell.append(labels[cut(values[np.array([first])])[0]])
    raise InputError(
        f"The margin of {table.title} omits {cell_name(tuple(cell))}, which the source has. "
        "Add it, with the value 0 if the population has none."
    )


def _require_rows(title: str, levels: Array, shares: Array, rows: Array) -> None:
    if (empty := (rows == 0) & (shares > 0)).any():
        raise InputError(
            f"The margin of {title} gives {shares[empty].sum():.2%} to "
            f"{listed(list(levels[empty]))}, where the source has no rows, so no weights can meet "
            "it. Merge that level into another in both, or take it out of the margin."
        )


def _check_rows(table: Table, rows: Array) -> None:
    """Refuse a cell that has a share but no source rows, and warn of one with rows but no share.

    `rows` is how many the source has in each cell.
    """
    names = np.array([" x ".join(cell) for cell in table.cells], object)
    _require_rows(table.title, names, table.values, rows)
    if (unwanted := (rows > 0) & (table.values == 0)).any():
        warn(
            f"The margin of {table.title} gives 0 to {listed(list(names[unwanted]))}, "
            f"so {rows[unwanted].sum():,} of the source's rows get a weight of about 0."
        )


def _numbers(means: Mapping[str, float], source: Dataset, own: _Columns) -> tuple[Array, Array]:
    """The columns whose means are given, and their scales."""
    columns = np.array([own.position(name) for name in means], int)
    for name, column in zip(means, columns, strict=True):
        if own.levels[column]:
            raise InputError(
                f"The margins give a mean of {name!r}, but the source has categories there: "
                f"{listed(own.levels[column])}. Give each level's share."
            )
        if source.layout.has_missing[column]:
            note(f"The mean of {name!r} is met among the rows where it is known.")
    if not means:
        return columns, np.ones(0)
    deviations = np.sqrt(source.moments().variance[source.layout.starts[columns]])
    sizes = np.abs(list(means.values()))
    return columns, np.where(deviations > 1e-12 * sizes, deviations, np.maximum(sizes, 1.0))


def _is_missing(column: int, source: Dataset) -> Array | None:
    if not source.layout.has_missing[column]:
        return None
    return np.isnan(source.apply(partial(column_of, column=column), "margins"))


def _require_in_range(means: Mapping[str, float], numbers: Array, scales: Array) -> None:
    for k, ((name, mean), scale) in enumerate(zip(means.items(), scales, strict=True)):
        moved = numbers[:, k][np.abs(numbers[:, k]) > 1e-9]
        is_one_sided = len(moved) > 0 and (moved.min() > 0 or moved.max() < 0)
        if is_one_sided:
            low, high = mean + scale * moved.min(), mean + scale * moved.max()
            raise InputError(
                f"The margins give {name!r} a mean of {mean:,.10g}, but the source's values lie to "
                f"one side of that, from {low:,.6g} to {high:,.6g}. Check its units, and give a "
                "mean and not a total."
            )


def _levels_or_unknown(cuts: Sequence[Cut], rows: Matrix) -> Array:
    values = [column_of(rows, cut.column) for cut in cuts]
    levels = [
        np.where(np.isnan(own) & (cut.missing == NONE), _UNKNOWN, cut(own))
        for cut, own in zip(cuts, values, strict=True)
    ]
    return np.column_stack(levels)


def _without_empty_missing(table: Table) -> Table:
    """Drop a margin's level for missing values if its share is 0, as if it had been omitted."""
    kept = [
        MISSING not in cell or value > 0
        for cell, value in zip(table.cells, table.values, strict=True)
    ]
    return Table(table.variables, tuple(compress(table.cells, kept)), table.values[kept])


def _with_unknown(table: Table, source: Dataset, own: _Columns) -> Table:
    """Add cells for the source's rows that lack a value, where the margin has no such level.

    Among the rows that agree in the variables that they do have, they keep their share. The
    complete cells give that up in proportion.
    """
    columns = list(map(own.position, table.variables))
    if not source.layout.has_missing[columns].any():
        return table
    crossing = _crossing(table := _without_empty_missing(table), own)
    of_rows = source.apply(partial(_levels_or_unknown, crossing.cuts), "margins")
    (seen, masses), labels = tally(of_rows, source.design_weights()), _labels(table)
    cells, values, taken = list(table.cells), [], np.zeros(len(table.cells))
    for levels, mass in zip(seen, masses, strict=True):
        is_known = levels != _UNKNOWN
        if is_known.all() or (levels == NONE).any() or not 0 < mass < _EMPTY * masses.sum():
            continue
        share = mass / masses[(seen[:, is_known] == levels[is_known]).all(axis=1)].sum()
        among = (crossing.cells[:, is_known] == levels[is_known]).all(axis=1)
        cells.append(
            tuple(MISSING if k == _UNKNOWN else labels[i][k] for i, k in enumerate(levels))
        )
        values.append(share * table.values[among].sum())
        taken += share * among
    if not values:
        return table
    shares = np.append(table.values * np.maximum(1 - taken, 0), values)
    return Table(table.variables, tuple(cells), shares / shares.sum())


def unknown_shares(tables: Sequence[Table], source: Dataset) -> dict[int, float]:
    """The columns whose missing values the margins do not count, with their share of the source."""
    own, layout, found = _Columns(source), source.layout, {}
    for table in map(_without_empty_missing, tables):
        for cut in _crossing(table, own).cuts:
            if cut.missing == NONE and layout.has_missing[cut.column]:
                found[cut.column] = float(source.moments().mean[layout.starts[cut.column + 1] - 1])
    return {column: share for column, share in found.items() if share > 0}


def matched(tables: Sequence[Table], means: Mapping[str, float], source: Dataset) -> Matched:
    own = _Columns(source)
    if unknown := unknown_shares(tables, source):
        tables = in_line([_with_unknown(table, source, own) for table in tables], np.inf)
    crossings = tuple(_crossing(table, own) for table in tables)
    columns, scales = _numbers(means, source, own)
    terms = Terms(crossings, columns, np.array(list(means.values()), float), scales)
    cells, numbers = read(terms, source)
    counts = source.design_weights() != 0
    for k, (table, crossing) in enumerate(zip(tables, crossings, strict=True)):
        cell = cells[:, k]
        rows = np.bincount(cell + 1, counts, len(table.cells) + 1).astype(int)
        if rows[0]:
            _refuse_omitted(table, crossing, source, cell)
        _check_rows(table, rows[1:])
    _require_in_range(means, numbers[counts] if means else numbers, scales)
    spelled = [own.finder.names[column] for column in columns]
    return Matched(
        encoding=source.encoding,
        unknown=unknown,
        terms=terms,
        cells=cells,
        numbers=numbers,
        is_missing=tuple(_is_missing(column, source) for column in columns),
        goals=np.concatenate([*(table.values for table in tables), np.zeros(len(means))]),
        variables=(*(" x ".join(t.variables) for t in tables for _ in t.cells), *spelled),
        levels=(*(" x ".join(cell) for t in tables for cell in t.cells), *[""] * len(means)),
    )


def restored(terms: Terms, table: pd.DataFrame, source: Dataset) -> Matched:
    """The margins that a model was raked to, from its terms and its table of them."""
    goals, first = table["target"].to_numpy(float), terms.starts[-1]
    return Matched(
        source.encoding,
        terms,
        *read(terms, source),
        is_missing=tuple(_is_missing(column, source) for column in terms.columns),
        goals=np.append(goals[:first], (goals[first:] - terms.centers) / terms.scales),
        variables=tuple(table["variable"]),
        levels=(*table["level"][:first], *[""] * len(terms.columns)),
    )


def rows_in_cells(table: Table, source: Dataset) -> Array:
    """How many of the source's rows with a design weight above 0 are in each cell."""
    cells = source.apply(_crossing(table, _Columns(source)), "margins")
    return np.bincount(cells + 1, source.design_weights() != 0, len(table.cells) + 1)[1:]
