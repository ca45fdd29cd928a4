"""The cells of one column of one chunk, from pandas or Arrow, before the column has a type.

Text is held as codes into its distinct values, so that each of those is parsed just once.
"""

import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array, record
from dratio._read import text

LARGEST = 1e100
"""Numbers must be smaller than this, or sums of their squares could overflow."""
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@record
class Typed:
    """Cells whose stored type already says what they are.

    NaN is missing, and a vector is a row of a matrix.
    """

    kind: Literal["number", "date", "vector", "nested"]
    values: Array

    def take(self, rows: Array) -> "Typed":
        return Typed(self.kind, self.values[rows])


@record
class Text:
    codes: Array
    """Each cell's place among the labels, or -1 for an empty one."""
    offsets: Array
    characters: Array
    """The labels, as Arrow's two buffers. Unlike an Arrow array, a checkpoint can keep those."""
    parsed: dict[str, Array]
    """The labels' values under the formats that have been tried."""
    typed: Array | None = None
    """In a column of several types, the value of each label that is a number by its type."""

    @classmethod
    def of(cls, codes: Array, labels: pa.Array) -> "Text":
        labels = labels.cast(pa.large_string()).fill_null("")
        _, offsets, characters = labels.buffers()
        ends = np.frombuffer(offsets, np.int64)[labels.offset : labels.offset + len(labels) + 1]
        return cls(codes, ends, np.frombuffer(characters or b"", np.uint8), {})

    @property
    def labels(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.characters)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def totals(self, weights: Array | None = None) -> Array:
        """The count or weight of each label, and last that of the empty cells."""
        return np.roll(np.bincount(self.codes + 1, weights, len(self.offsets)), -1)

    def spread(self, values: Array) -> Array:
        """Turn a value for each label into a value for each cell."""
        return np.append(values, np.nan).take(self.codes)

    def given(self, missing: Sequence[str]) -> pa.Array:
        """The labels as candidates for numbers or dates: null where they mark a missing value."""
        labels = text.narrowed(self.labels)
        if self.typed is not None and (is_fraction := self.typed % 1 > 0).any():
            written = pa.array(list(map(_without_mark, self.typed.tolist())), labels.type)
            labels = pc.if_else(is_fraction, written, labels)
        absent = text.is_among(pc.ascii_lower(labels), text.MISSING_WORDS)
        if missing:
            absent = absent | text.is_among(labels, missing)
        return pc.if_else(absent, None, labels) if absent.any() else labels

    def take(self, rows: Array) -> "Text":
        codes = self.codes[rows]
        if len(self.offsets) <= len(rows):
            return replace(self, codes=codes)
        used, places = np.unique(np.append(-1, codes), return_inverse=True)
        taken = Text.of(places[1:].astype(np.int32) - 1, self.labels.take(used[1:]))
        parsed = {format: values[used[1:]] for format, values in self.parsed.items()}
        typed = None if self.typed is None else self.typed[used[1:]]
        return replace(taken, parsed=parsed, typed=typed)


def _without_mark(number: float) -> str:
    """Write a number without a decimal mark, as 3167e-3, so that both formats read it alike."""
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


Cells = Typed | Text


@functools.cache
def missing_codes(missing: tuple[str, ...], kind: str) -> Array:
    usual, other = (text.parse(pa.array(missing), format) for format in text.FORMATS[kind])
    if kind == "number":
        # A code such as "N" is a word, although "N" among yes and no is 0.
        values = np.where(np.isnan(usual), other, usual)
        return values[[any(map(str.isdigit, code)) for code in missing]]
    return np.append(usual, other)


def without_codes(values: Array, missing: tuple[str, ...], kind: str) -> Array:
    """Replace the user's codes for a missing value by NaN, however those were written."""
    if not missing or kind not in text.FORMATS:
        return values
    codes = missing_codes(missing, kind)
    coded = np.isin(values, codes.astype(values.dtype) if values.dtype.kind == "f" else codes)
    return np.where(coded, np.nan, values) if coded.any() else values


def as_number(word: str) -> float:
    """The number that a code stands for, or NaN if it is a word."""
    try:
        return float(word)
    except ValueError:
        return math.nan


def recoded(cells: Cells, recode: Mapping[str, str]) -> Cells:
    """The cells with the user's new values in place of old ones. Typed cells take only numbers."""
    if isinstance(cells, Typed):
        values = cells.values
        for old, new in recode.items() if cells.kind == "number" else ():
            values = np.where(cells.values == as_number(old), as_number(new), values)
        return Typed(cells.kind, values)
    labels = text.named(cells.labels, recode)
    # A new value is a number by its type, whatever the decimal mark of the text beside it.
    typed = np.full(len(labels), np.nan) if cells.typed is None else cells.typed.copy()
    changed = np.flatnonzero(pc.not_equal(labels, cells.labels))
    typed[changed] = list(map(as_number, labels.take(changed).to_pylist()))
    return replace(Text.of(cells.codes, labels), typed=typed)


def without_units(cells: Cells) -> Cells:
    if isinstance(cells, Typed):
        return cells
    return replace(Text.of(cells.codes, text.without_units(cells.labels)), typed=cells.typed)


def values_of(
    cells: Cells,
    kind: str,
    format: str,
    missing: tuple[str, ...],
    years: Mapping[int, int] | None = None,
) -> Array:
    """Numbers or dates, with NaN for a missing value. `years` spells out those of two digits."""
    if isinstance(cells, Typed):
        return without_codes(cells.values, missing, kind)
    if years:
        values = text.parse(text.with_full_years(cells.given(missing), years), format)
    elif format in cells.parsed:
        values = cells.parsed[format]
    else:
        values = text.parse(cells.given(missing), format)
    return cells.spread(without_codes(values, missing, kind))


def rounded(values: Any, bits: int) -> Any:
    """Round the values to floats of this many bits, so that 0.7 is one value in both samples."""
    if bits == 64 or values.dtype.kind != "f" or 8 * values.dtype.itemsize <= bits:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(f"float{bits}")
    return np.where(np.isinf(narrow), values, narrow)


def is_list(kind: pa.DataType) -> bool:
    lists = (
        pa.ListType,
        pa.LargeListType,
        pa.FixedSizeListType,
        pa.ListViewType,
        pa.LargeListViewType,
    )
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return pa.types.is_null(kind) or any(test(kind) for test in tests)


def _numbers(array: pa.Array) -> Array:
    kind = array.type
    if pa.types.is_decimal(kind):
        array = array.cast(pa.string())  # The direct cast can be off in the last digit.
    if not (pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not array.null_count)):
        array = array.cast(pa.float64(), safe=False)
    return array.to_numpy(zero_copy_only=False)


def _seconds(array: pa.Array) -> Array:
    if pa.types.is_time32(array.type):
        array = array.cast(pa.time64("us"))
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    return _numbers(array.cast(pa.int64())) / _PER_SECOND[array.type.unit]


def _vectors(array: pa.Array) -> Typed:
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    if not lengths.any():
        return Typed("number", np.full(len(array), np.nan))
    filled = lengths > 0
    if not _is_number(array.type.value_type) or (lengths[filled] != lengths.max()).any():
        return Typed("nested", np.where(filled, 0.0, np.nan))
    values = _numbers(array.flatten()).reshape(-1, lengths.max())
    if filled.all():
        return Typed("vector", values)
    padded = np.full((len(array), lengths.max()), np.nan)
    padded[filled] = values
    return Typed("vector", padded)


def _coded(array: pa.Array) -> Text:
    if pa.types.is_float16(array.type):
        array = pa.array(_numbers(array).astype(np.float32))
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    values = array.dictionary
    if values.type == pa.string_view() or pa.types.is_integer(values.type):
        values = values.cast(pa.large_string())
    elif pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        values = pa.array(["" if np.isnan(v) else text.label(v) for v in numbers], pa.string())
    elif values.type not in (pa.string(), pa.large_string()):
        labels = ["" if value is None else text.label(value) for value in values.to_pylist()]
        values = pa.array(labels, pa.string())
    return Text.of(array.indices.cast(pa.int32()).fill_null(-1).to_numpy(), text.trimmed(values))


def _mixed(cells: Any) -> Text:
    """Turn cells of several types into text, but keep the value of each that is a number."""
    pairs = [(text.label(c), isinstance(c, float | np.floating | Decimal)) for c in cells]
    codes, distinct = pd.factorize(np.fromiter(pairs, object, len(pairs)))
    labels = text.trimmed(pa.array([label for label, _ in distinct], pa.string()))
    typed = np.array([float(label) if is_typed else np.nan for label, is_typed in distinct])
    codes = np.where(pd.isna(cells), -1, codes).astype(np.int32)
    return replace(Text.of(codes, labels), typed=np.where(np.isinf(typed), np.nan, typed))


def _from_pandas(series: pd.Series) -> pa.Array | pa.ChunkedArray | Text:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        is_usual = series.dtype.isnative and series.dtype.itemsize <= 8
        return pa.array(series.to_numpy() if is_usual else series.to_numpy(float))
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        labels = pa.array(list(map(text.label, series.cat.categories.array)), pa.string())
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType) or isinstance(
            series.dtype, pd.ArrowDtype
        ):
            return array
    if any(map(pd.api.types.is_list_like, series.dropna().iloc[:100])):
        return pa.array([None if blank else [""] for blank in series.isna()], pa.list_(pa.string()))
    return _mixed(series.to_numpy(object))


def cells_of(chunk: Any, position: int, as_text: bool = False) -> Cells:
    """The cells of a column of an Arrow table or a data frame.

    `as_text` reads them as categories.
    """
    if isinstance(chunk, pa.Table):
        array = chunk.column(position)
    else:
        array = _from_pandas(chunk.iloc[:, position])
    if isinstance(array, Text):
        return array
    if pa.types.is_union(array.type):
        return _mixed(np.array(array.to_pylist(), object))
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.RunEndEncodedArray):
        array = pc.run_end_decode(array)
    kind = array.type
    if is_list(kind):
        return _vectors(array)
    if pa.types.is_nested(kind):
        return Typed("nested", np.where(np.asarray(array.is_valid()), 0.0, np.nan))
    if as_text:
        return _coded(array.cast(pa.string()) if pa.types.is_null(kind) else array)
    if _is_number(kind):
        return Typed("number", _numbers(array))
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return Typed("number", _seconds(array))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Typed("date", _seconds(array))
    return _coded(array)
