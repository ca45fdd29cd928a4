"""Reading the columns that are not covariates: outcomes, groups, clusters and treatments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note
from dratio._core.records import Array, Block
from dratio._data import encoder, select_all
from dratio._data.columns import MISSING, Column, declared_order
from dratio._engine import checkpoint, indexing
from dratio._engine.blocks import Zipped
from dratio._engine.indexing import looked_up
from dratio._engine.row_values import by_rows, is_lazy, is_long, kept, of_chunks, reduced
from dratio._engine.summaries import evenly_spaced, smallest_distinct
from dratio._read import text, value_labels
from dratio._read.cells import as_number
from dratio._read.columns import advice, whole
from dratio._read.names import listed
from dratio._read.sample import Sample, finder

MOST_SHARES = 100
MOST_GROUPS = 2000
_ROWS_TO_SEE_LISTS = 10_000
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
        return dict(
            zip(self.values[self.firsts.index.to_numpy(int)].tolist(), self.firsts, strict=True)
        )

    @cached_property
    def codes(self) -> dict[object, str]:
        """The code of each label, if the file stores codes."""
        return {level: code for code, level in self.column.value_labels}

    def label(self, value: float) -> object:
        """What the user calls this value."""
        if np.isnan(value):
            return MISSING
        cell = self._stored.get(value)
        is_named = self.column.value_labels or self.column.bands
        if cell is not None and not isinstance(cell, str) and not is_named:
            return cell
        if self.column.kind == "category":
            return self.column.levels[int(value)]
        if self.column.kind == "date":
            return pd.Timestamp(value, unit="s")
        if name := dict(self.column.value_labels).get(text.label(value)):
            return name
        if isinstance(cell, str) and cell.strip().isalpha():
            return cell.strip()
        return int(value) if value.is_integer() else value

    @cached_property
    def _places(self) -> Array:
        return np.argsort(declared_order(self.sample, self.column))

    def rank(self, value: float) -> float:
        """A key that sorts levels in their declared order, with the missing value last."""
        if np.isnan(value):
            return np.inf
        return self._places[int(value)] if self.column.kind == "category" else value

    def distinct(self) -> Array:
        """The known values in order. Of a long column of numbers, only the smallest are given."""
        if is_lazy(self.values) and self.column.kind != "category":
            found = smallest_distinct(self.values, MOST_GROUPS + 1)[0]
            return found[~np.isnan(found)]
        return np.unique(self.values[~np.isnan(self.values)])

    def cut_into(self, sizes: Sequence[int]) -> "Variable":
        return replace(self, values=indexing.cut_into(self.values, sizes))


@dataclass(frozen=True)
class Outcome:
    """An outcome: numbers whose mean is wanted, or levels whose shares are."""

    encoded: Column
    values: Array
    levels: dict[float, object]
    """For text, the label of each value. For a select-all question, those of its options."""
    combinations: tuple[tuple[float, ...], ...] = ()
    """For each option of a select-all question, the values that include it."""

    @property
    def name(self) -> str:
        return self.encoded.name

    @cached_property
    def known(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def is_share(self) -> bool:
        return bool(self.levels) or bool((np.isin(self.values, (0, 1)) | ~self.known).all())

    @property
    def has_one_level_a_row(self) -> bool:
        """Whether each row has just one level, so that the shares sum to 1."""
        return bool(self.levels) and not self.combinations

    @property
    def codes(self) -> list[float]:
        """The values that count towards some level."""
        return [value for own in self.combinations for value in own] or list(self.levels)

    @property
    def labels(self) -> list[object]:
        """A label for each of the outcome's columns."""
        return list(self.levels.values()) or [""]

    def column(self, number: int) -> Array:
        """The numbers, or whether each row has this level. A missing value is 0."""
        if self.combinations:
            return np.isin(self.values, self.combinations[number]).astype(float)
        if self.levels:
            return (self.values == list(self.levels)[number]).astype(float)
        return self.values if self.known.all() else np.where(self.known, self.values, 0.0)


def _column(sample: Sample, name: str) -> Sample:
    """One column, with its chunks' sizes known. Unless it is long, it is in this process."""
    column = sample.only_column(finder(sample).require(name))
    lines = sum(sum(origin.rows) for origin in sample.storage.origins)
    if len(column.blocks) > 1 and not (lines and not is_long(lines)):
        column = column.counted()
    return column if is_long(column.blocks.rows or 0) else column.loaded()


def cells(sample: Sample, name: str) -> pd.Series:
    """A whole column as it is stored."""
    return whole.stored_cells(sample.only_column(finder(sample).require(name)).loaded())


def _as_objects(chunk: Any) -> Array:
    return whole.cells_of(chunk).to_numpy(object)


def _stored(column: Sample) -> Any:
    """The cells of a column from `_column`: a series, or `RowValues`."""
    if not is_long(column.blocks.rows or 0):
        return whole.stored_cells(column)
    chunks = Zipped(_as_objects, [column.blocks.chunks])
    return of_chunks(chunks, column.blocks.sizes or (), np.zeros(0, object))


def _distinct(values: Array) -> Array:
    return np.asarray(pd.factorize(values)[1])


def _merged_distinct(a: Array, b: Array) -> Array:
    return _distinct(np.concatenate([a, b]))


def _codes(distinct: Array, values: Array) -> Array:
    codes, own = pd.factorize(values)
    return np.append(pd.Index(distinct, distinct.dtype).get_indexer(own), -1)[codes]


def factorized(values: Any) -> tuple[Array, Array]:
    """As `pandas.factorize`: each row's code, and the distinct values in order of appearance."""
    if not is_lazy(values):
        return pd.factorize(values)
    distinct = reduced(_distinct, _merged_distinct, values)
    return kept(by_rows(partial(_codes, distinct), values), "labels"), distinct


@dataclass(frozen=True)
class Labels:
    """A column that only says which rows belong together, such as one of clusters."""

    name: str
    codes: Array
    levels: Array
    """The text of each code, in order of appearance."""


def labels(sample: Sample, name: str) -> Labels:
    """Read a column of clusters or strata. It may have any number of values, but none missing."""
    column = _column(sample, name)
    (name,), (codes, values) = column.names or (), factorized(_stored(column))
    found = np.array([*(text.label(value).strip() for value in values), ""], object)
    recode = sample.about(name).recode
    found = np.array([recode.get(label, label) for label in found], object)
    is_marker = np.array([label.lower() in text.MISSING_MARKERS for label in found])
    # Among names, NA may be one. Among numbers it is missing.
    is_marker &= not np.isnan(list(map(as_number, found[~is_marker]))).any()
    empty = looked_up(np.isin(found, ["", *sample.missing]) | is_marker, codes)
    if empty.any():
        raise InputError(
            f"Column {name!r} is empty in {empty.sum():,} of the rows of {sample.title}, "
            f"first in row {empty.argmax() + 1}. Every row needs its cluster and its stratum."
        )
    joined, levels = pd.factorize(found[:-1])
    return Labels(name, looked_up(joined, codes), levels)


def _is_blank(stored: pd.Series) -> bool:
    found = [text.label(value).strip().lower() for value in stored.dropna()[:1]]
    return not found or (found[0] in {"", *text.MISSING_MARKERS} and stored.nunique() == 1)


def variable(sample: Sample, name: str) -> Variable:
    """A column read as a covariate would be, with the same formats and missing codes."""
    stored = _stored(column := _column(sample, name))
    (name,) = column.names or ()
    all_missing = InputError(f"Column {name!r} of {sample.title} is missing in every row.")
    if not is_lazy(stored) and _is_blank(stored):
        raise all_missing
    if select_all.has_lists_of_codes(pd.Series(evenly_spaced(stored, _ROWS_TO_SEE_LISTS))):
        column = replace(column, declared={name: replace(column.about(name), is_category=True)})
    with checkpoint.suspended():
        try:
            (encoded,) = encoder.learn([column])
        except InputError as error:
            if sample.width > 1 or sample.files or "dratio.read" not in str(error):
                raise
            raise InputError(
                f"{error} For that, these values must be a column of the table."
            ) from None
        if len(encoded.encoding.columns) > 1:
            raise InputError(f"Column {name!r} holds lists. Give one value for each row.")
        values = encoded.apply_to_blocks(_first_column, "column")
        found, rows = smallest_distinct(values, MOST_GROUPS + 1)
        if is_lazy(stored) and np.isnan(found).all():
            raise all_missing
        rows = rows[:0] if len(rows) > MOST_GROUPS else rows
        firsts = pd.Series(stored[rows], rows) if is_lazy(stored) else stored.iloc[rows]
    return Variable(encoded.encoding.columns[0], values, firsts, sample)


def _first_column(block: Block) -> Array:
    return np.asarray(block.rows[:, 0], float)


def _recoded(codes: pd.Series, values: Array) -> Array:
    return codes.reindex(values).to_numpy(float)


def _require_a_scale(found: Variable, present: set[str]) -> None:
    """Refuse a quantile of a scale that has a code such as "Don't know" among its steps."""
    labels, confirmed = dict(found.column.value_labels), dict(found.column.recode)
    codes = [c for c in value_labels.non_answers(labels) if c in present and c not in confirmed]
    if codes:
        raise InputError(
            f"The outcome {found.name!r} is taken by its codes, but {listed(codes)} has the label "
            f"{listed([labels[code] for code in codes])}. {advice.if_no_answer(found.name, codes)} "
            f"If it is a step of the scale, use {advice.recode(found.name, {c: c for c in codes})}."
        )


def options_of(found: Variable) -> dict[str, tuple[float, ...]]:
    """For a select-all question, the values that include each option. Otherwise it is empty."""
    if found.column.value_labels or found.sample.about(found.name).stated_kind == "category":
        return {}
    options = select_all.options({float(k): level for k, level in enumerate(found.column.levels)})
    return options if len(options) <= MOST_SHARES else {}


def as_outcome(found: Variable, by_codes: bool = False) -> Outcome:
    """Turn a variable into an outcome.

    `by_codes` takes a labelled scale as the numbers of its codes.
    """
    if found.column.kind == "date":
        raise InputError(
            f"The outcome {found.name!r} holds dates. Turn them into a number, such as days "
            "since a start."
        )
    values = found.distinct()
    is_text = found.column.kind == "category"
    if is_text and by_codes:
        codes = pd.to_numeric(pd.Series(found.column.levels).map(found.codes), errors="coerce")
        if codes[values].notna().all():
            _require_a_scale(found, {text.label(code) for code in codes[values]})
            return Outcome(found.column, by_rows(partial(_recoded, codes), found.values), {})
    if options := options_of(found):
        note(
            f"{found.name!r} is read as a select-all question, so each option has its share. To "
            f"keep its answers whole, use {advice.for_column('categorical', found.name)}."
        )
        levels: dict[float, object] = dict(enumerate(options))
        return Outcome(found.column, found.values, levels, tuple(options.values()))
    if len(values) <= 2 and not is_text:
        is_text = all(str(found.label(value)).lower() in _WORDS for value in values)
    if is_text and len(values) > MOST_SHARES:
        raise InputError(
            f"The outcome {found.name!r} has {len(values):,} levels, and shares are given for at "
            f"most {MOST_SHARES}. Group its levels."
        )
    levels = {v: found.label(v) for v in sorted(values, key=found.rank)} if is_text else {}
    return Outcome(found.column, found.values, levels)
