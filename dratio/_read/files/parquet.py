"""Parquet files, a row group or a few at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dratio._core.arrays import spans
from dratio._core.errors import InputError, note
from dratio._read import frames
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, StoredChunk
from dratio._read.metadata import Declared, ReadOptions
from dratio._read.names import UNNAMED_INDEX, listed

CHUNK_CELLS = 2**24
DICTIONARY_ROWS = 4096  # Fewer rows are not worth a dictionary of their own.
SEPARATOR_KEY = b"dratio.separator"
"""The metadata key by which dratio's output notes that its text has decimal commas."""
_KEPT_FOOTER_BYTES = 2**14
_NANOSECOND_RANGE = 2**63 // 1000 - 1


def _stream(file: Location) -> IO[bytes]:
    return pa.OSFile(file.path_here()) if file.local else file.open()  # Arrow's needs no GIL.


def _reader(stream: IO[bytes], **options: object) -> pq.ParquetReader:
    """Open Arrow's low-level reader. `ParquetFile` wraps it, at a cost that small files feel."""
    reader = pq.ParquetReader()
    reader.open(stream, pre_buffer=False, page_checksum_verification=True, **options)
    return reader


@dataclass(frozen=True)
class _Layout:
    """What files with one schema share."""

    schema: pa.Schema
    names: tuple[str, ...]
    leaves: dict[str, list[int]]
    """The stored leaf columns that make up each of the table's columns."""
    text: frozenset[str]
    int96: frozenset[str]
    cells: int
    """The number of values in a row, counting those within lists."""
    declared: dict[str, Declared]
    labels: tuple[str, ...]
    """The columns of an unnamed index, unless they are whole numbers that only count the rows."""


def _layout(parquet: pq.ParquetReader, file: Location) -> _Layout:
    schema, metadata = parquet.schema_arrow, parquet.metadata
    unnamed = [name for name in schema.names if UNNAMED_INDEX.fullmatch(name)]
    if unnamed:
        note(f"The row index {listed(unnamed)} is not used as data.")
    names = file.columns or tuple(name for name in schema.names if name not in unnamed)
    cells = len(names)
    if metadata.num_rows and any(pa.types.is_nested(field.type) for field in schema):
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        group = next(group for group in groups if group.num_rows)
        cells = sum(group.column(i).num_values for i in range(group.num_columns)) // group.num_rows
    leaves: dict[str, list[int]] = {}
    for number, path in enumerate(parquet.column_paths):
        leaves.setdefault(path[0], []).append(number)
    declared = frames.declared(schema.empty_table())
    coded = [leaves[name][0] for name, about in declared.items() if about.is_category]
    if coded and metadata.num_rows:  # Their levels are stored with the rows.
        head = next(parquet.iter_batches(1, range(metadata.num_row_groups), coded, False))
        declared |= frames.declared(pa.table(head).replace_schema_metadata(schema.metadata))
    return _Layout(
        schema,
        names,
        leaves,
        text=frozenset(f.name for f in schema if f.type in (pa.string(), pa.large_string())),
        int96=frozenset(leaf.path for leaf in metadata.schema if leaf.physical_type == "INT96"),
        cells=cells,
        declared=declared,
        labels=tuple(n for n in unnamed if not pa.types.is_integer(schema.field(n).type)),
    )


@dataclass(frozen=True)
class _RowGroups:
    file: Location
    groups: tuple[int, ...]
    count: int
    batch: tuple[int, int] | None = None
    """The size and number of a batch of one very large row group, within which Parquet cannot seek.
    """
    footer: pq.FileMetaData | None = None
    """The parsed footer of a small file, kept because parsing it again would be much of the work.
    """

    def read(self, leaves: list[int], **options: object) -> pa.Table:
        buffer = 0 if self.batch is None else 2**20
        with _stream(self.file) as stream:
            parquet = _reader(stream, metadata=self.footer, buffer_size=buffer, **options)
            if self.batch is None:
                return parquet.read_row_groups(self.groups, leaves, use_threads=False)
            size, number = self.batch
            batches = parquet.iter_batches(size, self.groups, leaves, use_threads=False)
            return pa.Table.from_batches(islice(batches, number, number + 1))


def _with_nanoseconds(table: pa.Table, rows: _RowGroups, name: str, leaves: list[int]) -> pa.Table:
    """Read an INT96 time column again in nanoseconds, if it has them and its range allows.

    INT96 holds both nanoseconds and the year 9999, and Arrow's types only one or the other.
    """
    largest = pc.max(pc.abs(table[name].cast(pa.int64()))).as_py()
    if largest is None or largest > _NANOSECOND_RANGE:
        return table
    exact = rows.read(leaves)[name]
    if exact.equals(table[name].cast(exact.type)):
        return table
    return table.set_column(table.schema.get_field_index(name), name, exact)


def _load(layout: _Layout, rows: _RowGroups, positions: Positions) -> pa.Table:
    names = layout.names if positions is None else [layout.names[i] for i in positions]
    stored = [name for name in dict.fromkeys(names) if name in layout.leaves]
    coded = None
    if positions is not None and rows.count >= DICTIONARY_ROWS:
        coded = [layout.leaves[name][0] for name in stored if name in layout.text]
    leaves = [leaf for name in stored for leaf in layout.leaves[name]]
    table = rows.read(leaves, read_dictionary=coded, coerce_int96_timestamp_unit="us")
    if leaves and len(table) != rows.count:
        raise InputError(f"{rows.file.name} changed while it was being read. Run again.")
    for name in layout.int96.intersection(stored) if positions is None else ():
        table = _with_nanoseconds(table, rows, name, layout.leaves[name])
    if table.schema.names == list(names):
        return table
    columns = [table[name] if name in stored else pa.nulls(rows.count) for name in names]
    return pa.table(columns, list(names))


def _labels(file: Location, names: Sequence[str]) -> pa.Table:
    with _stream(file) as stream:
        return pq.ParquetFile(stream).read(names).replace_schema_metadata()


def _cuts(file: Location, counts: Sequence[int], most: int) -> list[_RowGroups]:
    cuts: list[_RowGroups] = []
    for group, count in enumerate(counts):
        last = cuts[-1] if cuts else None
        if count > most:
            size = math.ceil(count / math.ceil(count / most))
            for number, span in enumerate(spans(count, size)):
                cuts.append(_RowGroups(file, (group,), span.stop - span.start, (size, number)))
        elif last and last.batch is None and last.count + count <= most // 8:
            cuts[-1] = _RowGroups(file, (*last.groups, group), last.count + count)
        elif count:
            cuts.append(_RowGroups(file, (group,), count))
    return cuts


def _without_wide_integers(name: str, stream: IO[bytes]) -> IO[bytes]:
    """A copy that Arrow can open, of a file in which polars stored 128-bit integers."""
    try:
        import polars
    except ImportError as error:
        raise InputError(
            f"{name} holds 128-bit integers, which only polars reads. Run: pip install polars"
        ) from error
    spilled = frames.StreamedQuery(polars.scan_parquet(stream))
    return open(spilled.path, "rb")


class Reader:
    """Opens files in turn, and works out a schema only when it differs from the last."""

    def __init__(self) -> None:
        self._last: tuple[pq.FileMetaData, _Layout] | None = None

    def _layout(self, parquet: pq.ParquetReader, file: Location) -> _Layout:
        if self._last is None or not (
            self._last[0].num_rows
            and parquet.schema_arrow.equals(self._last[1].schema)
            and parquet.metadata.schema.equals(self._last[0].schema)
            and file.columns in (None, self._last[1].names)
        ):
            self._last = parquet.metadata, _layout(parquet, file)
        return self._last[1]

    def __call__(self, file: Location, _: ReadOptions) -> Opened:
        try:
            return self._open(file)
        except pa.ArrowNotImplementedError as error:
            if "more than 64 bits" not in str(error):
                raise
        return self._open(file.downloaded().unpacked(partial(_without_wide_integers, file.name)))

    def _open(self, file: Location) -> Opened:
        with _stream(file) as stream:
            parquet = _reader(stream)
            layout, metadata = self._layout(parquet, file), parquet.metadata
        counts = [metadata.num_rows]
        if metadata.num_row_groups > 1:
            counts = [metadata.row_group(g).num_rows for g in range(metadata.num_row_groups)]
        cuts = _cuts(file, counts, max(1, CHUNK_CELLS // max(layout.cells, 16)))
        if len(cuts) == 1 and metadata.serialized_size <= _KEPT_FOOTER_BYTES:
            cuts = [replace(cuts[0], footer=metadata)]
        chunks = [
            StoredChunk(partial(_load, layout, rows), rows.count, 8 * layout.cells * rows.count)
            for rows in cuts
        ]
        return Opened.of_table(
            chunks,
            layout.names,
            layout.declared,
            schema=layout,
            dialect=(layout.schema.metadata or {}).get(SEPARATOR_KEY, b"").decode(),
            row_labels=partial(file.guarded, _labels, file, layout.labels)
            if layout.labels
            else None,
        )
