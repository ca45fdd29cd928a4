"""One column of one chunk, from pandas or Arrow, in the form that all later steps work on.

Text is held as codes into its distinct values, so that each of those is parsed just once.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array, record
from dratio._data.parsing import text

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@record
class Typed:
    """Cells whose type says what they are. NaN is a gap, and a vector is a row of a matrix."""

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
    """The labels' values under the spellings that have been tried."""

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
        """From a value for each label to one for each cell."""
        return np.append(values, np.nan).take(self.codes)

    def given(self, missing: Sequence[str]) -> pa.Array:
        """The labels as candidates for numbers or dates: null where they mark a gap."""
        labels = text.narrowed(self.labels)
        gaps = text.is_among(pc.ascii_lower(labels), text.MISSING_WORDS)
        if missing:
            gaps = gaps | text.is_among(labels, missing)
        return pc.if_else(gaps, None, labels) if gaps.any() else labels

    def take(self, rows: Array) -> "Text":
        codes = self.codes[rows]
        if len(self.offsets) <= len(rows):
            return replace(self, codes=codes)
        used, places = np.unique(np.append(-1, codes), return_inverse=True)
        taken = Text.of(places[1:].astype(np.int32) - 1, self.labels.take(used[1:]))
        return replace(taken, parsed={s: values[used[1:]] for s, values in self.parsed.items()})


Cells = Typed | Text


@functools.cache
def _code_values(missing: tuple[str, ...], kind: str) -> Array:
    usual, other = (text.parse(pa.array(missing), spelling) for spelling in text.RIVALS[kind])
    if kind == "number":
        # A code such as "N" is a word, although "N" among yes and no is 0.
        values = np.where(np.isnan(usual), other, usual)
        return values[[any(map(str.isdigit, code)) for code in missing]]
    return np.append(usual, other)


def without_codes(values: Array, missing: tuple[str, ...], kind: str) -> Array:
    """NaN in place of the user's codes for a missing value, however those were written."""
    if not missing or kind not in text.RIVALS:
        return values
    codes = _code_values(missing, kind)
    coded = np.isin(values, codes.astype(values.dtype) if values.dtype.kind == "f" else codes)
    return np.where(coded, np.nan, values) if coded.any() else values


def values_of(cells: Cells, kind: str, spelling: str, missing: tuple[str, ...]) -> Array:
    """Numbers or dates, with NaN for a gap."""
    if isinstance(cells, Typed):
        return without_codes(cells.values, missing, kind)
    values = cells.parsed.get(spelling)
    if values is None:
        values = text.parse(cells.given(missing), spelling)
    return cells.spread(without_codes(values, missing, kind))


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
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


def _from_pandas(series: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        is_usual = series.dtype.isnative and series.dtype.itemsize <= 8
        return pa.array(series.to_numpy() if is_usual else series.to_numpy(float))
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = series.cat.codes.to_numpy(), series.cat.categories
    else:
        try:
            array = pa.array(series, from_pandas=True)
            if not isinstance(array.type, pa.BaseExtensionType) or isinstance(
                series.dtype, pd.ArrowDtype
            ):
                return array
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            pass  # Cells of several types are read as the text that they print as.
        if any(map(pd.api.types.is_list_like, series.dropna().iloc[:100])):
            return pa.array([None if gap else [""] for gap in series.isna()], pa.list_(pa.string()))
        codes, values = pd.factorize(series.map(text.label, na_action="ignore"))
    labels = pa.array(list(map(text.label, values)), pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), labels)


def cells_of(chunk: Any, position: int, as_text: bool = False) -> Cells:
    """A column of an Arrow table or a data frame. `as_text` is for one that holds categories."""
    if isinstance(chunk, pa.Table):
        array = chunk.column(position)
    else:
        array = _from_pandas(chunk.iloc[:, position])
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    kind = array.type
    if is_list(kind):
        return _vectors(array)
    if pa.types.is_nested(kind):
        return Typed("nested", np.where(np.asarray(array.is_valid()), 0.0, np.nan))
    if pa.types.is_null(kind) and as_text:
        return _coded(array.cast(pa.string()))
    if as_text:
        return _coded(array)
    if _is_number(kind):
        return Typed("number", _numbers(array))
    if pa.types.is_duration(kind):
        return Typed("number", _seconds(array))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Typed("date", _seconds(array))
    return _coded(array)
