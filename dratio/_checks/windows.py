"""A stream cut into windows, each compared with one reference in a task of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from dratio._checks import drivers
from dratio._checks.classifier import Classifier
from dratio._checks.evidence import joined
from dratio._checks.pooled import pool
from dratio._checks.shifts import PAIRED_COLUMNS, Shifts
from dratio._core.hashing import row_numbers, uniforms
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._engine import parts
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._read.names import listed

COLUMNS = ("distance", "differs_in", "p_value", "role", "rows")
PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
MOST_WINDOWS = 10_000
_ROWS = 16_384
"""Of the reference and of each window. So many show an imbalance of about 2 points."""
_MOST_CELLS = 2**22
_MOST_NAMED = 3

Row: TypeAlias = tuple[str, float, str, float, str]
"""A column's name, distance, respect, p-value and role."""


def sample_size(columns: int) -> int:
    return min(_ROWS, max(_MOST_CELLS // columns, 500))


def window_of(values: Array, period: str | None) -> Array:
    """Each value's window: itself, or the start of its period. Missing values come last."""
    if period is not None:
        dates = pd.to_datetime(np.floor(values), unit="s").to_period(PERIODS[period]).start_time
        values = np.asarray((dates - pd.Timestamp(0)).total_seconds())
    return np.where(np.isnan(values), np.inf, values)


def _count(period: str | None, block: Block) -> dict[float, int]:
    values = np.asarray(block.rows)[block.row_weights() != 0, -1]
    keys, counts = np.unique(window_of(values, period), return_counts=True)
    return dict(zip(keys[: MOST_WINDOWS + 1].tolist(), counts.tolist(), strict=False))


def _add(first: dict[float, int], second: dict[float, int]) -> dict[float, int]:
    return dict(sorted((Counter(first) + Counter(second)).items())[: MOST_WINDOWS + 1])


def counted(stream: Dataset, period: str | None) -> dict[float, int]:
    """The rows in each window of the last column. It stops counting beyond `MOST_WINDOWS`."""
    return (
        stream.scan_once(Reduction("windows", given(period), _count, _add, unchanged), True) or {}
    )


@record
class _Cut:
    keys: Array
    chances: Array
    """With which a row of each window is in its sample."""
    period: str | None
    seed: int

    def __call__(self, block: Block) -> dict[int, Block]:
        rows = np.asarray(block.rows)
        window = np.searchsorted(self.keys[:-1], window_of(rows[:, -1], self.period))
        is_drawn = uniforms(row_numbers(block), self.seed) < self.chances[window]
        window[~is_drawn | (block.row_weights() == 0)] = -1
        return parts.split_by(replace(block, rows=rows[:, :-1]), window)


def _joined(_: int, pieces: Sequence[Block]) -> Block:
    return joined(pieces)


@record
class Reference:
    sample: Block
    encoding: Encoding
    seed: int

    def compared(self, window: Block) -> list[Row]:
        """The most shifted come first."""
        pooled = pool(self.sample, window, self.encoding.layout().levels, self.seed)
        gains = np.zeros(len(pooled.ranked))
        if len(gains) > PAIRED_COLUMNS:
            gains = Classifier(pooled, self.encoding).trained(pooled.before).gains
        found, origins = Shifts(pooled, pooled.before, gains), self.encoding.column_origins()
        shifted = found.by_origin(self.encoding)
        roles = {name: "follower" for name, shift in shifted.items() if shift.size > 0}
        roles |= {origins[pooled.columns[k]]: "driver" for k in drivers.of(pooled, found)}
        return [(n, x.size, x.respect, x.p_value, roles.get(n, "")) for n, x in shifted.items()]


def compared(
    reference: Reference, stream: Dataset, counts: dict[float, int], period: str | None
) -> list[list[Row]]:
    """The last column of the stream gives the windows. One read draws a sample of each."""
    size = sample_size(stream.layout.columns - 1)
    cut = _Cut(np.array(list(counts)), size / np.array(list(counts.values())), period, stream.seed)
    stream.count_rows()
    part_bytes = 8 * min(size, max(counts.values())) * stream.layout.columns
    samples = parts.shuffle(
        "windows", [(stream.known.blocks, cut)], len(counts), _joined, part_bytes
    )
    return samples.each("drift", reference, Reference.compared)


def written(window: object) -> str:
    return str(window).removesuffix(" 00:00:00")


def described(table: pd.DataFrame, most: int, least: float = 0.0) -> tuple[str, list[str]]:
    """A headline, and a line for the latest `most` windows in which a distance exceeds `least`."""
    lines = []
    for window, own in table[table["distance"] > least].groupby("window", sort=False):
        own = own.droplevel("window")
        parts = [
            f"{row.Index!r} by {100 * row.distance:.1f} points, in {row.differs_in}"
            for row in own[own["role"] == "driver"].head(_MOST_NAMED).itertuples()
        ]
        if (more := (own["role"] == "driver").sum() - len(parts)) > 0:
            parts.append(f"{more} more")
        if followers := list(own.index[own["role"] == "follower"]):
            parts.append(f"following: {listed(followers, _MOST_NAMED)}")
        lines.append(f"{written(window)}: {'; '.join(parts)}.")
    count = len(table.index.unique("window"))
    headline = f"Drift in {len(lines):,} of {count:,} window{'s' * (count > 1)}."
    return headline, [f"... {len(lines) - most:,} earlier"] * (len(lines) > most) + lines[-most:]
