"""The encoder: from typed columns, or from an array, to the rows of numbers that methods see.

`learn` makes the one encoding of a fit's samples, and `apply` encodes any other rows by it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.errors import InputError, collected_notes, warn
from dratio._core.layout import UNSEEN, Layout
from dratio._core.records import Array, Block, Matrix
from dratio._data.columns import Column, columns_of, types_of
from dratio._data.dataset import SAMPLE_ROWS, Dataset, Known, bounded
from dratio._data.encoding import Encoding
from dratio._data.row_check import RowCheck
from dratio._engine import holding, sampler
from dratio._engine.reduction import per_row
from dratio._read import design_weights, frames
from dratio._read.cells import LARGEST, rounded
from dratio._read.columns import table as tables
from dratio._read.columns.few_rows import ROWS_TO_CALL_EMPTY, FewRows, as_records, is_few
from dratio._read.columns.parser import TypedChunk
from dratio._read.columns.table import TypedTable, TypedTables
from dratio._read.names import listed
from dratio._read.sample import Sample, finder, open_sample

SampleSize: TypeAlias = Callable[[int | None], int]
"""A function that gives how many random rows a method needs.

Given None, it answers for the first sample; given that sample's number of rows, for the others.
"""

MAX_FEATURES = 100_000
_MOST_DRAWN_CELLS = 2**26
_CACHED_CELLS = 2**16
_MODEL = "the fitted model"


def _side_by_side(columns: Sequence[Array]) -> Array:
    parts = [part if part.ndim == 2 else part[:, None] for part in columns]
    out = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)))
    # A few rows at a time, so that each line of the cache is fetched once, not once a column.
    for rows in spans(len(out), max(2048, _CACHED_CELLS // out.shape[1])):
        np.concatenate([part[rows] for part in parts], axis=1, out=out[rows])
    return out


def _stand_in(column: Column) -> float:
    if column.has_missing:
        return np.nan
    return UNSEEN if column.kind == "category" else rounded(np.float64(column.fill), column.bits)


@dataclass(frozen=True)
class _Encoder:
    """Lays typed columns side by side, and fills missing values where the fit met none."""

    fills: Array | None
    """What a missing value becomes in each column. It is None if every such value stays NaN."""
    check: RowCheck

    @classmethod
    def of(cls, columns: Sequence[Column], check: RowCheck, may_fill: bool = True) -> "_Encoder":
        names, has_missing = [c.name for c in columns], any(c.has_missing for c in columns)
        fills = np.array(list(map(_stand_in, columns)), float) if may_fill else None
        is_open = any(column.is_open for column in columns)
        return cls(fills, replace(check, names=names, has_missing=has_missing, is_open=is_open))

    def fill(self, rows: Array) -> Array:
        if self.fills is not None and len(absent := np.isnan(rows).ravel().nonzero()[0]):
            rows.put(absent, self.fills[absent % len(self.fills)])
        return rows

    def __call__(self, block: Block) -> Block:
        rows = _side_by_side(cast(TypedChunk, block.rows).columns)
        return self.check(block.with_rows(self.fill(rows)))


def _parsed_and_encoded(parse: Callable[[Block], Block], encode: _Encoder, block: Block) -> Block:
    return encode(parse(block))


def _encoded(columns: Sequence[Column], table: TypedTable, may_fill: bool = True) -> Known:
    """A typed table's encoded blocks, with what its first pass has found."""
    blocks, origins = table.blocks, table.sample.storage.origins
    sizes = blocks.sizes or ()
    encode = _Encoder.of(columns, RowCheck(blocks.side, origins=origins, sizes=sizes), may_fill)
    if table.is_held:
        held = holding.held(blocks.side, list(map(encode, table.held_blocks())), table.weighted)
        return Known(held, effective_rows=table.effective_rows)
    try:
        pieces = list(map(encode, table.sampled_blocks()))
    except InputError:
        pieces = []  # The next pass meets the same value, and can say which row it is in.
    drawn = None
    if pieces and table.draw:
        drawn = sampler.in_random_order(table.draw, pieces, blocks.offsets())
    convert = partial(_parsed_and_encoded, blocks.convert, encode)
    blocks = replace(blocks, convert=convert, chunk_bytes=8 * max(sizes) * len(columns))
    return Known(blocks, drawn, table.effective_rows)


def _encoding(typed: TypedTables, notes: Sequence[str]) -> Encoding:
    columns = [
        column
        for each in typed.columns
        for column in columns_of(each.type, np.asarray(each.mean), each.has_missing)
    ]
    width = sum(len(column.features()) for column in columns)
    if width > MAX_FEATURES:
        widest = [c.origin for c in sorted(columns, key=lambda c: -len(c.levels))]
        raise InputError(
            f"The columns expand to {width} features, and the limit is {MAX_FEATURES}. "
            f"Group the levels of {listed(widest, 3)}, or leave them out."
        )
    names, left_out = tuple(each.type.name for each in typed.columns), typed.left_out.items()
    return Encoding(width, names, tuple(columns), left_out=tuple(left_out), notes=tuple(notes))


def _dataset(
    encoding: Encoding, sample: Sample, known: Known, seed: int, is_sparse: bool
) -> Dataset:
    return Dataset(
        known,
        encoding,
        seed,
        weighted=sample.weight_column is not None,
        is_sparse=is_sparse and not encoding.columns,
        came_in_chunks=not sample.blocks.in_memory,
    )


def _require_width(sample: Sample, width: int, of: str) -> None:
    if sample.width == width:
        return
    mend = "Pass the same columns in the same order."
    if sample.width == 1:
        mend = "One-dimensional input means one feature. Reshape your data to (1, -1) for one row."
    raise InputError(
        f"Expected {width} features, as {of} has, but {sample.title} has {sample.width}. {mend}"
    )


def _as_table(sample: Sample, names: Sequence[str], of: str, is_one_vector: bool = False) -> Sample:
    """Read an array as a table, to go beside a table. Without names of its own it takes `names`."""
    if is_one_vector and sample.is_one_vector:
        return replace(sample, names=tuple(names))
    if sample.table:
        return sample
    if is_one_vector:
        select = partial(frames.columns_of, sample.blocks.chunks.loaded(), as_vectors=True)
        return replace(sample, table=True, width=1, names=tuple(names), select=select)
    if sample.names is None:
        _require_width(sample, len(names), of)
    return replace(sample, table=True, names=sample.names or tuple(names))


def as_tables(samples: Sequence[Sample]) -> list[Sample]:
    model = next((sample for sample in samples if sample.table), None)
    if model is None:  # Columns are chosen from arrays by their numbers.
        return [_as_table(s, s.names or tuple(map(str, range(s.width))), "") for s in samples]
    names = [name for name in model.names or () if name != model.weight_column]
    return [_as_table(sample, names, model.title, model.is_one_vector) for sample in samples]


def _rounded(check: RowCheck, bits: int, block: Block) -> Block:
    rows = (block := check(block)).rows
    if isinstance(rows, np.ndarray):
        return block.with_rows(rounded(rows, bits))
    rows.data = rounded(rows.data, bits)  # The check has made a copy.
    return block


def _array(encoding: Encoding, sample: Sample, of: str) -> Known:
    order = None
    if encoding.names and sample.names and sample.names != encoding.names:
        order = list(map(finder(sample).require, encoding.names))
    else:
        _require_width(sample, encoding.width, of)
    check = RowCheck(
        sample.side, encoding.names, order, sample.storage.origins, is_open=encoding.is_open
    )
    is_finer = sample.about("").bits > encoding.bits
    convert = partial(_rounded, check, encoding.bits) if is_finer else check
    return Known(replace(design_weights.rescaled(sample.blocks), convert=convert))


def _rows_to_draw(wanted: SampleSize | None, columns: int, source_rows: int | None) -> int:
    usual = bounded(SAMPLE_ROWS, Layout.of_numbers(columns))
    return max(usual, min(wanted(source_rows), _MOST_DRAWN_CELLS // columns)) if wanted else usual


def learn(
    samples: Sequence[Sample],
    seed: int = 0,
    feature_dim: str | None = None,
    sample_size: SampleSize | None = None,
) -> list[Dataset]:
    """The samples under the encoding that they share. A table takes one read."""
    first = samples[0]
    for sample in samples:
        sample.require_rows(sample.blocks.rows)
    if any(sample.table for sample in samples) or first.only is not None or first.without:
        with collected_notes() as notes:
            size = partial(_rows_to_draw, sample_size)
            typed = tables.read_together(as_tables(samples), size, seed)
        encoding = _encoding(typed, notes)
        # The fit's own missing values stay NaN, except for those inside vectors.
        may_fill = any(column.vector is not None for column in encoding.columns)
        found = [_encoded(encoding.columns, table, may_fill) for table in typed.tables]
    else:
        bits = min(sample.about("").bits for sample in samples)
        encoding = Encoding(first.width, first.names, (), feature_dim, bits=bits)
        found = [_array(encoding, sample, first.title) for sample in samples]
    return [
        _dataset(encoding, sample, known, seed, first.sparse)
        for sample, known in zip(samples, found, strict=True)
    ]


def _columns_of_array(encoding: Encoding, sample: Sample) -> list[Column]:
    """The column types by which a model of arrays reads a table. They fill no missing value."""
    names = encoding.names or sample.names or ()
    number = partial(
        Column, kind="number", fill=np.nan, bits=encoding.bits, is_open=encoding.is_open
    )
    if sample.is_one_vector and sample.names:
        return [number(name, vector=sample.names[0]) for name in encoding.features()]
    if encoding.names is None:
        _require_width(sample, encoding.width, _MODEL)
    return list(map(number, names))


def _new_table(columns: Sequence[Column], sample: Sample) -> Known:
    types = types_of(columns)
    table = tables.read_as(types, sample)
    for column, profile in zip(types, table.profiles, strict=True):
        if profile.rows >= ROWS_TO_CALL_EMPTY and not profile.present and not column.has_missing:
            warn(
                f"Column {column.name!r} of {sample.title} is empty, though it had no missing "
                "values in the fit."
            )
    return _encoded(columns, table)


def _applied(
    encoding: Encoding,
    sample: Sample,
) -> Known:
    if not encoding.columns and not sample.table:
        return _array(encoding, sample, _MODEL)
    if not encoding.columns:
        return _new_table(_columns_of_array(encoding, sample), sample)
    names, sample = encoding.names or (), tables.as_in_fit(encoding.columns, sample)
    are_numbers = sample.files and sample.names is None and all(map(str.isdigit, names))
    if are_numbers and sample.width > max(map(int, names)):
        sample = replace(sample, names=tuple(map(str, range(sample.width))))
    is_one_vector = len(names) == 1 and encoding.columns[0].vector is not None
    return _new_table(encoding.columns, _as_table(sample, names, _MODEL, is_one_vector))


def apply(encoding: Encoding, sample: Sample, seed: int = 0, is_sparse: bool = False) -> Dataset:
    """New rows under a fitted encoding. A level that it has not met gets no feature."""
    return _dataset(encoding, sample, _applied(encoding, sample), seed, is_sparse)


_PREPARED: WeakKeyDictionary[Encoding, tuple[FewRows, _Encoder]] = WeakKeyDictionary()
_NEW_ROWS = RowCheck("input")


def few_rows(encoding: Encoding, data: Any) -> Matrix | None:
    """Encode a few rows as `apply` would, without Dask. The result is None for many rows."""
    if not is_few(data):
        return None
    if not encoding.columns:
        if (
            type(data) is not np.ndarray
            or data.dtype.kind != "f"
            or data.shape[1] != encoding.width
        ):
            return None
        rows = np.ascontiguousarray(rounded(data, encoding.bits), float)
        return rows if np.vdot(rows, rows) < LARGEST**2 else None
    if (records := as_records(data)) is None:
        return None
    if (prepared := _PREPARED.get(encoding)) is None:
        prepared = FewRows(types_of(encoding.columns)), _Encoder.of(encoding.columns, _NEW_ROWS)
        _PREPARED[encoding] = prepared
    reader, encode = prepared
    typed, unread = reader.typed(records)
    if unread:
        rest = replace(encoding, columns=tuple(encoding.columns[k] for k in unread))
        parsed = apply(rest, open_sample(data, "input"))
        typed[:, unread] = parsed.scan_once(per_row("collect", dense), light=True)
    encode.check.require_finite(found := encode.check.bounded(encode.fill(typed)))
    return found
