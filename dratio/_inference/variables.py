"""Reading the columns that are no covariates: outcomes, groups, clusters and treatments."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError
from dratio._core.records import Array, Block
from dratio._data.inputs.frames import series_of
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import encoder, text
from dratio._data.schema.columns import MISSING, Column, finder
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.run import run

MOST_SHARES = 100
_WORDS = {"yes", "no", "y", "n"}


@dataclass(frozen=True)
class Variable:
    column: Column
    values: Array
    """A number or a level's code for each row, and NaN for a gap."""
    cells: pd.Series
    """As they are stored."""

    @property
    def name(self) -> str:
        return self.column.name

    def label(self, value: float) -> object:
        """What the user calls this value."""
        if np.isnan(value):
            return MISSING
        rows = np.flatnonzero(self.values == value)
        cell = self.cells.iloc[rows[0]] if len(rows) else None
        if cell is not None and not isinstance(cell, str):
            return cell
        if self.column.kind == "category":
            return self.column.levels[int(value)]
        if self.column.kind == "date":
            return pd.Timestamp(value, unit="s")
        if cell is not None and cell.strip().isalpha():
            return cell.strip()
        return int(value) if value.is_integer() else value

    def distinct(self) -> Array:
        return np.unique(self.values[~np.isnan(self.values)])


@dataclass(frozen=True)
class Outcome:
    """Numbers, whose mean is wanted, or levels, whose shares are."""

    name: str
    values: Array
    levels: dict[float, object]
    """For text, the label of each value."""

    @property
    def known(self) -> Array:
        return ~np.isnan(self.values)

    @property
    def is_share(self) -> bool:
        return bool(self.levels) or bool(np.isin(self.values[self.known], (0, 1)).all())

    @property
    def width(self) -> int:
        return len(self.levels) or 1

    def label(self, number: int, with_level: bool) -> tuple[object, ...]:
        if not with_level:
            return (self.name,)
        return self.name, list(self.levels.values())[number] if self.levels else ""

    def column(self, number: int) -> Array:
        """The numbers, or whether each row has this level. A gap is 0."""
        if self.levels:
            return (self.values == list(self.levels)[number]).astype(float)
        return np.where(self.known, self.values, 0.0)


def _cells_of(_: None, block: Block) -> list[pd.Series]:
    if isinstance(block.rows, pa.Table):  # A gap must not turn whole numbers into floats.
        return [series_of(block.rows.column(0))]
    return [pd.DataFrame(block.rows).iloc[:, 0]]


def _alone(sample: Sample, name: str) -> Sample:
    blocks = replace(sample.blocks, weights=None)
    return replace(sample, blocks=blocks, weight_column=None, only=(name,), without=())


def _stored(sample: Sample, name: str) -> pd.Series:
    position = finder(sample).require(name)
    reading = Reduction("column", given(None), _cells_of, join, unchanged)
    with sample.unchanged():
        parts = run(_alone(sample, name).columns([position]), reading, light=True)
    if not parts or not sum(map(len, parts)):
        raise InputError(f"There are no rows in {sample.title}. Check its filter or its file.")
    return pd.concat(parts, ignore_index=True).rename((sample.names or ())[position])


def labels(sample: Sample, name: str) -> pd.Series:
    """A column whose values only tell rows apart, however many it has. It may have no gaps."""
    cells = _stored(sample, name)
    codes, values = pd.factorize(cells)
    found = np.array([*(text.label(value).strip() for value in values), ""], object)
    gaps = np.isin(found, ["", *sample.missing])[codes]
    if gaps.any():
        raise InputError(
            f"Column {cells.name!r} is empty in {gaps.sum():,} of the rows of {sample.title}, "
            f"first in row {gaps.argmax() + 1}. Every row needs its cluster and its stratum."
        )
    return pd.Series(found[codes], name=cells.name)


def variable(sample: Sample, name: str) -> Variable:
    """A column read as a covariate would be, with the same spellings and missing codes."""
    cells = _stored(sample, name)
    all_missing = InputError(f"Column {cells.name!r} of {sample.title} is missing in every row.")
    if cells.isna().all():
        raise all_missing
    try:
        (encoded,) = encoder.learn([_alone(sample, name)])
    except InputError as error:
        if "an empty column" in str(error):
            raise all_missing from error
        raise
    if len(encoded.encoding.columns) > 1:
        raise InputError(f"Column {cells.name!r} holds lists. Give one value for each row.")
    return Variable(encoded.encoding.columns[0], np.asarray(encoded.collect().rows[:, 0]), cells)


def as_outcome(found: Variable) -> Outcome:
    if found.column.kind == "date":
        raise InputError(
            f"The outcome {found.name!r} holds dates. Turn them into a number, such as days "
            "since a start."
        )
    values = found.distinct()
    is_text = found.column.kind == "category"
    if len(values) <= 2 and not is_text:
        is_text = all(str(found.label(value)).lower() in _WORDS for value in values)
    if is_text and len(values) > MOST_SHARES:
        raise InputError(
            f"The outcome {found.name!r} has {len(values):,} levels, and shares are given for at "
            f"most {MOST_SHARES}. Group its levels."
        )
    levels = {value: found.label(value) for value in values} if is_text else {}
    return Outcome(found.name, found.values, levels)
