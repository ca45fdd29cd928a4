"""A stream cut into windows, each compared with one reference in a task of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dratio._checks import drivers, faults
from dratio._checks.alarms import WHOLE, Measure
from dratio._checks.classifier import Classifier
from dratio._checks.evidence import joined
from dratio._checks.pooled import pool
from dratio._checks.shifts import PAIRED_COLUMNS, Shifts
from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers, uniforms
from dratio._core.layout import UNSEEN
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._engine import parts
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._read.cells import rounded

PERIODS = {"hour": "h", "day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
MOST_WINDOWS = 10_000
_ROWS = 16_384
"""The random rows of the reference and of each window. They show imbalances of about 2 points."""
_MOST_CELLS = 2**22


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
class Windows:
    """The windows of a sample's last column. Without keys, the whole sample is one window."""

    keys: Array
    rows: Array
    """How many rows each has."""
    period: str | None = None

    def __call__(self, block: Block) -> Array:
        """The number of each row's window."""
        if not len(self.keys):
            return np.zeros(block.size, int)
        return np.searchsorted(
            self.keys[:-1], window_of(np.asarray(block.rows)[:, -1], self.period)
        )


@record
class _Cut:
    windows: Windows
    chosen: Array
    """The numbers of the windows that are wanted, in order."""
    size: int
    seed: int

    def __call__(self, block: Block) -> dict[int, Block]:
        window = self.windows(block)
        is_drawn = uniforms(row_numbers(block), self.seed) < self.size / self.windows.rows[window]
        is_drawn &= (block.row_weights() != 0) & np.isin(window, self.chosen)
        part = np.where(is_drawn, np.searchsorted(self.chosen, window), -1)
        return parts.split_by(replace(block, rows=np.asarray(block.rows)[:, :-1]), part)


def _joined(number: int, pieces: Sequence[Block]) -> Block:
    return replace(joined(pieces), index=number)


@record
class Comparison:
    """What the random rows of one window show."""

    measures: list[tuple[str, Measure]]
    roles: dict[str, str]
    copies: Array
    """By how much copies of rows divide the effective size of the reference, and of the window."""


@record
class Reference:
    sample: Block
    encoding: Encoding
    seed: int
    seeks_faults: bool = False
    own_windows: Array | None = None
    """If the windows are the reference's own, that of each row. Each is compared with the rest."""

    def _alike(self, window: Block) -> list[Block]:
        """Both samples with a code for new levels, and in the window's precision."""
        usual = self.sample
        if self.own_windows is not None:
            usual = usual.take(self.own_windows != window.index)
        if not isinstance(window.rows, np.ndarray):
            return [usual, window]
        levels, narrow = self.encoding.layout().levels, rounded(window.rows, 32)
        is_narrow = ((narrow == window.rows) | np.isnan(narrow)).all(axis=0)
        return [
            usual.with_rows(
                np.where(
                    is_narrow & (narrow % 1 > 0).any(axis=0), rounded(usual.rows, 32), usual.rows
                )
            ),
            window.with_rows(np.where((levels > 0) & (window.rows == UNSEEN), levels, window.rows)),
        ]

    def compared(self, window: Block) -> Comparison:
        """The most shifted columns come first."""
        levels, sides = self.encoding.layout().levels, self._alike(window)
        pooled = pool(sides[0], sides[1], levels + (levels > 0), self.seed)
        gains = np.zeros(len(pooled.ranked))
        if len(gains) > PAIRED_COLUMNS:
            gains = Classifier(pooled, self.encoding).trained(pooled.before).gains
        found, noise = Shifts(pooled, pooled.before, gains), pooled.before.noise**0.5
        shifted, origins = found.by_origin(self.encoding), self.encoding.column_origins()
        measures = [
            (name, Measure(WHOLE, shift.respect, shift.size, shift.size, noise, shift.p_value))
            for name, shift in shifted.items()
        ]
        if self.seeks_faults:
            marks = faults.of(pooled, self.encoding.column_names())
            measures += [(origins[pooled.columns[k]], measure) for k, measure in marks]
        roles = {name: "follower" for name, shift in shifted.items() if shift.size > 0}
        if self.own_windows is None:
            roles |= {origins[pooled.columns[k]]: "driver" for k in drivers.of(pooled, found)}
        sizes = [effective_size(block.row_weights()) for block in sides]
        return Comparison(measures, roles, np.maximum(pooled.before.noises * sizes, 1))


def compared(
    reference: Reference, data: Dataset, windows: Windows, chosen: Array
) -> list[Comparison]:
    """One read draws a sample of each chosen window."""
    size = sample_size(reference.sample.rows.shape[1])
    if not len(windows.keys):
        return [reference.compared(data.sample(size))]
    data.count_rows()
    cut, part_bytes = (
        _Cut(windows, chosen, size, data.seed),
        8 * min(size, windows.rows.max()) * data.layout.columns,
    )
    samples = parts.shuffle(
        "windows", [(data.known.blocks, cut)], len(chosen), _joined, int(part_bytes)
    )
    return samples.each("drift", reference, Reference.compared)
