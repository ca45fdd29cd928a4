"""Reading the columns that are no covariates: outcomes, groups, clusters and treatments."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError, held_warnings
from dratio._core.records import Array, Block
from dratio._data.columns import MISSING, Column, declared_order
from dratio._data.parsing import encoder
from dratio._engine import checkpoint
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.run import run
from dratio._read import text
from dratio._read.files import readers
from dratio._read.frames import series_of
from dratio._read.sample import Sample, finder

MOST_SHARES = 100
MOST_GROUPS = 2000
_WORDS = {"yes", "no", "y", "n"}


@dataclass(frozen=True)
class Variable:
    column: Column
    values: Array
    """A number or a level's code for each row, and NaN if it is missing."""
    firsts: pd.Series
    """The first cell with each value as it is stored, by its row, if the values are few."""
    sample: Sample

    @property
    def name(self) -> str:
        return self.column.name

    @cached_property
    def _stored(self) -> dict[float, Any]:
        return dict(zip(self.values[self.firsts.index].tolist(), self.firsts, strict=True))

    @cached_property
    def codes(self) -> dict[object, str]:
        """The code of each label, if the file stores codes."""
        return {level: code for code, level in self.column.value_labels}

    def label(self, value: float) -> object:
        """What the user calls this value."""
        if np.isnan(value):
            return MISSING
        cell = self._stored.get(value)
        if cell is not None and not isinstance(cell, str) and not self.column.value_labels:
            return cell
        if self.column.kind == "category":
            return self.column.levels[int(value)]
        if self.column.kind == "date":
            return pd.Timestamp(value, unit="s")
        if cell is not None and cell.strip().isalpha():
            return cell.strip()
        return int(value) if value.is_integer() else value

    @cached_property
    def _places(self) -> Array:
        return np.argsort(declared_order(self.sample, self.column))

    def rank(self, value: float) -> float:
        """Levels come in their declared order, and the missing last."""
        if np.isnan(value):
            return np.inf
        return self._places[int(value)] if self.column.kind == "category" else value

    def distinct(self) -> Array:
        return np.unique(self.values[~np.isnan(self.values)])


@dataclass(frozen=True)
class Outcome:
    """Numbers, whose mean is wanted, or levels, whose shares are."""

    encoded: Column
    values: Array
    levels: dict[float, object]
    """For text, the label of each value."""

    @property
    def name(self) -> str:
        return self.encoded.name

    @cached_property
    def known(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def is_share(self) -> bool:
        return bool(self.levels) or bool(np.isin(self.values[self.known], (0, 1)).all())

    @property
    def labels(self) -> list[object]:
        """One for each of its columns."""
        return list(self.levels.values()) or [""]

    def column(self, number: int) -> Array:
        """The numbers, or whether each row has this level. A missing value is 0."""
        if self.levels:
            return (self.values == list(self.levels)[number]).astype(float)
        return self.values if self.known.all() else np.where(self.known, self.values, 0.0)


def _cells_of(_: None, block: Block) -> list[pd.Series]:
    if isinstance(block.rows, pa.Table):
        return [series_of(block.rows.column(0))]
    return [pd.DataFrame(block.rows).iloc[:, 0]]


def _alone(sample: Sample, name: str) -> Sample:
    blocks = replace(sample.blocks, weights=None)
    return replace(sample, blocks=blocks, weight_column=None, only=(name,), without=())


def cells(sample: Sample, name: str) -> pd.Series:
    position = finder(sample).require(name)
    reading = Reduction("column", given(None), _cells_of, join, unchanged)
    with sample.blocks.unchanged(), checkpoint.suspended():
        parts = run(_alone(sample, name).columns([position]), reading, light=True)
    if not parts or not sum(map(len, parts)):
        raise InputError(f"There are no rows in {sample.title}. Check its filter or its file.")
    return pd.concat(parts, ignore_index=True).rename((sample.names or ())[position])


def labels(sample: Sample, name: str) -> pd.Series:
    """A column whose values only tell rows apart, however many it has. It may have none missing."""
    stored = cells(sample, name)
    codes, values = pd.factorize(stored)
    found = np.array([*(text.label(value).strip() for value in values), ""], object)
    empty = np.isin(found, ["", *sample.missing])[codes]
    if empty.any():
        raise InputError(
            f"Column {stored.name!r} is empty in {empty.sum():,} of the rows of {sample.title}, "
            f"first in row {empty.argmax() + 1}. Every row needs its cluster and its stratum."
        )
    return pd.Series(found[codes], name=stored.name)


def variable(sample: Sample, name: str) -> Variable:
    """A column read as a covariate would be, with the same formats and missing codes."""
    stored = cells(sample, name)
    found = np.array([text.label(value).strip().lower() for value in stored.dropna()[:1]])
    if not len(found) or (found[0] in {"", *text.MISSING_MARKERS} and stored.nunique() == 1):
        raise InputError(f"Column {stored.name!r} of {sample.title} is missing in every row.")
    (encoded,) = encoder.learn([_alone(sample, name)])
    if len(encoded.encoding.columns) > 1:
        raise InputError(f"Column {stored.name!r} holds lists. Give one value for each row.")
    values = encoded.collect().rows[:, 0]
    firsts = stored.iloc[np.unique(values, return_index=True)[1][:MOST_GROUPS]]
    return Variable(encoded.encoding.columns[0], values, firsts, sample)


def as_outcome(found: Variable, as_number: bool = False) -> Outcome:
    """`as_number` takes a labelled scale by its codes."""
    if found.column.kind == "date":
        raise InputError(
            f"The outcome {found.name!r} holds dates. Turn them into a number, such as days "
            "since a start."
        )
    values = found.distinct()
    is_text = found.column.kind == "category"
    if is_text and as_number:
        codes = pd.to_numeric(pd.Series(found.column.levels).map(found.codes), errors="coerce")
        if codes[values].notna().all():
            return Outcome(found.column, codes.reindex(found.values).to_numpy(float), {})
    if len(values) <= 2 and not is_text:
        is_text = all(str(found.label(value)).lower() in _WORDS for value in values)
    if is_text and len(values) > MOST_SHARES:
        raise InputError(
            f"The outcome {found.name!r} has {len(values):,} levels, and shares are given for at "
            f"most {MOST_SHARES}. Group its levels."
        )
    levels = {v: found.label(v) for v in sorted(values, key=found.rank)} if is_text else {}
    return Outcome(found.column, found.values, levels)


def typed_table(sample: Sample) -> pd.DataFrame:
    """The whole table, with numbers and dates read as they are for covariates."""
    table = pd.concat(readers.frames(sample), ignore_index=True)
    for name in sample.names or () if sample.table else ():
        with held_warnings(), contextlib.suppress(InputError):  # It may be free text.
            found = variable(sample, name)
            if found.column.kind == "category":
                table[name] = table[name].where(~np.isnan(found.values))
            elif found.column.kind == "date":
                table[name] = pd.to_datetime(found.values, unit="s")
            elif not pd.api.types.is_numeric_dtype(table[name]):
                table[name] = found.values
    return table
