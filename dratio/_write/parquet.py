"""Writing Parquet files, a chunk at a time."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dratio._read.files.parquet import SEPARATOR_KEY
from dratio._read.sample import Sample
from dratio._read.stored_tables import INPUT_NAME, input_name, values_in
from dratio._write.cells import as_text, decimal_mark, note_changes


def _as_strings(column: pa.ChunkedArray) -> pa.Array:
    return pa.array([None if v is None else as_text(v) for v in values_in(column)], pa.string())


def _metadata(first: pa.Table, sample: Sample | None) -> dict[bytes, bytes]:
    """The metadata to write: the source's own, such as its geometry, and how to read its text."""
    metadata = dict(first.schema.metadata or {})
    if pandas := first.schema.pandas_metadata:
        same = {field.name for field in first.schema if input_name(field) == field.name}
        columns = [column for column in pandas["columns"] if column["field_name"] in same]
        kept = pandas | {"columns": columns, "index_columns": [], "column_indexes": []}
        metadata[b"pandas"] = json.dumps(kept).encode()
    # Spark would take its old list of columns for the new file's, and miss the result.
    metadata = {k: v for k, v in metadata.items() if k in (b"pandas", b"geo", SEPARATOR_KEY)}
    if sample and sample.storage.styles and decimal_mark(sample, first) != ".":
        metadata[SEPARATOR_KEY] = b";"
    return metadata


def _storable(table: pa.Table, metadata: dict[bytes, bytes]) -> pa.Table:
    """Turn a sheet's column of several types into text, since a Parquet column has one type."""
    columns = [_as_strings(c) if pa.types.is_union(c.type) else c for c in table.columns]
    fields = [
        field.with_type(column.type).with_metadata(
            {k: v for k, v in (field.metadata or {}).items() if k != INPUT_NAME}
        )
        for field, column in zip(table.schema, columns, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, metadata))


def _row_groups(parts: Sequence[Path], columns: list[str] | None = None) -> Iterable[pa.Table]:
    for part in parts:
        with pq.ParquetFile(part) as stored:
            for group in range(stored.num_row_groups):
                yield stored.read_row_group(group, columns)


def _common_field(fields: Sequence[pa.Field], parts: Sequence[Path]) -> pa.Field | None:
    """A field whose type holds this column's values in every part, if there is one."""
    try:
        schemas = [pa.schema([field]) for field in fields]
        (common,) = pa.unify_schemas(schemas, promote_options="permissive")
        for field, part in zip(fields, parts, strict=True):
            if pa.types.is_decimal(field.type) and not pa.types.is_decimal(common.type):
                return None
            for rows in _row_groups([part], [field.name]) if field.type != common.type else ():
                rows[field.name].cast(common.type)  # It raises if a value would change.
    except (pa.ArrowTypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return common


def _merge(path: Path, parts: Sequence[Path]) -> None:
    schemas = list(map(pq.read_schema, parts))
    fields = {own[0].name: _common_field(own, parts) for own in zip(*schemas, strict=True)}
    clashing = [name for name, field in fields.items() if field is None]
    note_changes("Wrote {} as text, since the source's files disagree on the type.", clashing)
    metadata = {k: v for k, v in (schemas[0].metadata or {}).items() if k != b"pandas"}
    schema = pa.schema([field or (name, pa.string()) for name, field in fields.items()], metadata)
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as sink:
        for rows in _row_groups(parts):
            columns = [_as_strings(rows[n]) if n in clashing else rows[n] for n in fields]
            sink.write_table(pa.table(columns, list(fields)).cast(schema))


def write(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    """Write the chunks as one file.

    A column's type can differ between the source's files, so each run of one schema is first
    written apart.
    """
    chunks = iter(chunks)
    first = next(chunks)
    metadata, parts = _metadata(first, sample), list[Path]()
    tables = (_storable(table, metadata) for table in chain([first], chunks))
    for schema, run in groupby(tables, lambda table: table.schema):
        parts.append(path.with_name(f".part-{len(parts)}"))
        with parts[-1].open("wb") as stream, pq.ParquetWriter(stream, schema) as sink:
            for table in run:
                sink.write_table(table)
    if len(parts) == 1:
        parts[0].rename(path)
    else:
        _merge(path, parts)
