"""Margins as checked tables of shares. Nothing here looks at the source."""

import numbers
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.columns import MISSING
from dratio._read import text
from dratio._read.names import key

Cell: TypeAlias = tuple[str, ...]

_MOST_ROUNDING = 0.02
_MOST_TOTAL_ROUNDING = 0.001
SMALLEST_TOTAL = 200
_OVERLAP_ROUNDING = 0.003


@dataclass(frozen=True, eq=False)
class Table:
    variables: tuple[str, ...]
    cells: tuple[Cell, ...]
    values: Array

    @property
    def title(self) -> str:
        return repr(" x ".join(self.variables))


def cell_name(cell: Cell) -> str:
    return repr(" x ".join(cell))


def _label(level: Any) -> str:
    if isinstance(level, tuple) and len(level) == 2:
        return f"{level[0]} to {level[1]}"
    if np.ndim(level) == 0 and pd.isna(level):
        return MISSING
    return text.label(level).strip()


def is_finite_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and bool(np.isfinite(float(value)))


def table_of(variables: tuple[str, ...], levels: Mapping[Any, Any] | pd.Series) -> Table:
    title, cells = repr(" x ".join(variables)), {}
    if len(set(map(key, variables))) < len(variables):
        raise InputError(f"The margin of {title} names a column twice. Name each once.")
    for level, value in levels.items():
        parts = (level,) if len(variables) == 1 else level
        if not isinstance(parts, tuple) or len(parts) != len(variables):
            raise InputError(
                f"The margin of {title} has the level {level!r}. "
                f"Give {len(variables)} levels together, one for each of its columns."
            )
        cell = tuple(map(_label, parts))
        if cell in cells:
            raise InputError(
                f"The margin of {title} has the level {cell_name(cell)} twice. Keep one of them."
            )
        if not is_finite_number(value) or value < 0:
            raise InputError(
                f"The margin of {title} has the value {value!r} for {cell_name(cell)}. "
                "Give a share or a total: a number that is not negative."
            )
        cells[cell] = float(value)
    if not any(cells.values()):
        raise InputError(f"The margin of {title} is empty or all zero. Fill it, or leave it out.")
    return Table(variables, tuple(cells), np.array(list(cells.values())))


def _rounding(values: Array) -> float:
    """How far rounding each value to its last written digit can have moved their sum."""
    for digits in range(-6, 9):
        if np.allclose(values, values.round(digits), rtol=1e-12, atol=0):
            return len(values) * 0.499 * 10.0**-digits
    return 1e-6 * float(values.sum())


def _whole(table: Table) -> float | None:
    """The sum that a margin should have: 1 for shares, 100 for percentages, and None for totals."""
    values = table.values
    if values.max() <= 1 and (values.sum() == 1 or (values != values.round()).any()):
        return 1.0
    return 100.0 if 80 <= values.sum() <= 120 else None


def _require_whole(table: Table, whole: float) -> None:
    total = float(table.values.sum())
    if abs(total - whole) > min(_rounding(table.values), _MOST_ROUNDING * whole) + 1e-9:
        shown = ", ".join(
            f"{cell_name(cell)} {value:g}"
            for cell, value in zip(table.cells[:8], table.values, strict=False)
        )
        raise InputError(
            f"The {'shares' if whole == 1 else 'percentages'} of {table.title} sum to "
            f"{total:.6g}, and not to {whole:g}: {shown}{', ...' if len(table.cells) > 8 else ''}. "
            "Correct the wrong value, or add the level that is left out. "
            "If they are right in proportion, divide them by their sum."
        )


def _require_same_total(first: Table, other: Table) -> None:
    totals = float(first.values.sum()), float(other.values.sum())
    if totals[0] == totals[1]:
        return
    rounding = _rounding(first.values) + _rounding(other.values)
    if abs(totals[0] - totals[1]) > min(rounding, _MOST_TOTAL_ROUNDING * totals[0]):
        raise InputError(
            f"The totals disagree: {first.title} sums to {totals[0]:,.10g}, "
            f"and {other.title} to {totals[1]:,.10g}. "
            "Correct the wrong value, or add the level that is left out. "
            "If they count different populations, give them as shares."
        )


def _collapsed(table: Table, shared: Sequence[str]) -> tuple[list[Cell], dict[Cell, float]]:
    """Collapse a margin to the `shared` variables.

    Give each cell's levels of those, and their shares.
    """
    names = list(map(key, table.variables))
    groups = [tuple(cell[names.index(name)] for name in shared) for cell in table.cells]
    shares: dict[Cell, float] = defaultdict(float)
    for group, value in zip(groups, table.values, strict=True):
        shares[group] += value
    return groups, shares


def _in_line_with(first: Table, other: Table, tolerance: float) -> Table:
    """Adjust `other` to agree with `first` on their shared columns, where only rounding differs."""
    theirs = set(map(key, other.variables))
    named = [name for name in first.variables if key(name) in theirs]
    wanted = _collapsed(first, list(map(key, named)))[1]
    groups, found = _collapsed(other, list(map(key, named)))
    if not named or wanted.keys() != found.keys():
        return other
    worst = max(wanted, key=lambda group: abs(wanted[group] - found[group]))
    if abs(wanted[worst] - found[worst]) > tolerance:
        raise InputError(
            f"The margins disagree about {cell_name(worst)} of {cell_name(tuple(named))}: "
            f"it is {wanted[worst]:.2%} in {first.title}, and {found[worst]:.2%} in {other.title}. "
            "Correct one of them, or leave one out."
        )
    values = other.values * [wanted[group] / (found[group] or 1.0) for group in groups]
    return replace(other, values=values / values.sum())


def in_line(shares: list[Table], tolerance: float) -> list[Table]:
    """Make each table agree with the earlier ones, if no share differs by over the tolerance."""
    for _ in range(20):
        before = np.concatenate([np.zeros(0), *(table.values for table in shares)])
        for i, j in combinations(range(len(shares)), 2):
            shares[j] = _in_line_with(shares[i], shares[j], tolerance)
        after = np.concatenate([np.zeros(0), *(table.values for table in shares)])
        if np.abs(after - before).max(initial=0) < 1e-13:
            break
    return shares


def as_shares(tables: Sequence[Table]) -> tuple[list[Table], list[str], float | None]:
    """Rescale the tables to sum to 1 and to agree with each other.

    Also give notes of what was moved, and the size of the population if any table has totals.
    """
    sums = [table.values.sum() for table in tables]
    are_alike = len(tables) > 1 and sums[0] > 2 and np.ptp(sums) < 1e-9 * sums[0]
    totals = [table for table in tables if are_alike or _whole(table) is None]
    if any(_whole(table) == 100 for table in tables if table not in totals):
        # Beside percentages, so small a total is a percentage with a slip in it.
        totals = [table for table in totals if table.values.sum() > SMALLEST_TOTAL]
    for table in totals[1:]:
        _require_same_total(totals[0], table)
    notes = []
    for table, total in zip(tables, sums, strict=True):
        whole = None if table in totals else _whole(table) or 100.0
        if whole:
            _require_whole(table, whole)
        if abs(total / (whole or totals[0].values.sum()) - 1) > 1e-6:
            notes.append(f"The margin of {table.title} sums to {total:,.10g}, and was rescaled.")
    shares = [replace(table, values=table.values / table.values.sum()) for table in tables]
    shares = in_line(shares, _OVERLAP_ROUNDING)
    for table, moved in zip(tables, shares, strict=True):
        if np.abs(moved.values - table.values / table.values.sum()).max() > 1e-6:
            notes.append(
                f"The margin of {table.title} differs by rounding from an earlier one on the "
                "columns that they share, and was brought into line with it."
            )
    return shares, notes, float(totals[0].values.sum()) if totals else None
