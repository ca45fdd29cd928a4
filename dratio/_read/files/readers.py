"""Any number of files of one kind, as one sample."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._core.arrays import dense
from dratio._core.errors import InputError, collected_notes, held_warnings
from dratio._core.registry import resolve
from dratio._engine.blocks import Blocks, Chunks
from dratio._read.files import joining, parquet, stamps
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened
from dratio._read.metadata import Origin, ReadOptions
from dratio._read.sample import Sample, Storage
from dratio._read.stored_tables import as_frame, marked, with_labels

_MOST_NOTES = 20

Reader = Callable[[Location, ReadOptions], Opened]


_READERS = {
    "csv": "delimited:read",
    "tsv": "delimited:read",
    "npy": "arrays:npy",
    "npz": "arrays:npz",
    "zarr": "gridded:zarr_store",
    "netcdf": "gridded:netcdf",
    "fcs": "fcs:read",
    "root": "root:read",
    "excel": "excel:read",
    "stata": "statistical:read",
    "spss": "statistical:read",
}
"""The reader of each format. It is imported only when needed, since some libraries load slowly."""


def _reader(kind: str) -> Reader:
    return (
        parquet.Reader() if kind == "parquet" else resolve(f"dratio._read.files.{_READERS[kind]}")
    )


def _open(reader: Reader, file: Location, options: ReadOptions) -> Opened:
    return reader(file.seekable().decompressed(), options)


def _refuse_more_data(files: Sequence[Location], names: Sequence[str]) -> None:
    """Raise an error if a file that was skipped as a note or a codebook holds more rows.

    One with the name of a file that is read, but for its ending, is a copy of that file.
    """
    stems = {posixpath.splitext(file.path)[0] for file in files} if files[0].passed_over else ()
    for other in files[0].passed_over:
        found: Sequence[str] = ()
        if posixpath.splitext(other.path)[0] not in stems:
            with contextlib.suppress(InputError), held_warnings():
                found = other.guarded(_open, _reader(other.kind), other, ReadOptions()).names or ()
        if joining.are_alike(names, found):
            ending = posixpath.splitext(files[0].name)[1]
            raise InputError(
                f"{other.name} has the columns of {files[0].name}, in another format. If it holds "
                f"more rows, save it as {ending} too. If it is a copy, name the other files with a "
                f"glob that ends in '*{ending}'."
            )


def _row_labels(opened: Sequence[Opened]) -> pa.Table:
    """Join the row labels of all files, with missing values for a file that has none."""
    tables = [
        found.row_labels()
        if found.row_labels
        else pa.table({"": pa.nulls(sum(chunk.rows for chunk in found.chunks))}).select([])
        for found in opened
    ]
    return pa.concat_tables(tables, promote_options="permissive")


def _sample(files: Sequence[Location], opened: Sequence[Opened], side: str) -> Sample:
    first, joined = opened[0], joining.join(files, opened)
    groups, names = joined.groups, joined.names
    if not groups:
        raise InputError(f"There are no rows in {files[0].name}. Export it again.")
    _refuse_more_data(files, names)
    select = joined.select if first.table else None
    chunks = select(None) if select else Chunks.of_loaders([group[0].array for group in groups])
    dialects = {file.name: found.dialect for file, found in zip(files, opened, strict=True)}
    origins = [
        Origin(
            tuple(part.file.name for part in group),
            tuple(part.chunk.rows for part in group),
            dialects[group[0].file.name],
        )
        for group in groups
    ]
    are_counted = all(group[0].chunk.is_counted for group in groups)
    sizes = [sum(origin.rows) for origin in origins] if are_counted else None
    largest = max(sum(part.chunk.bytes for part in group) for group in groups)
    verify = partial(stamps.require_unchanged, files)
    has_labels = are_counted and any(found.row_labels for found in opened)
    styles = [found.style for found in opened if found.style]
    storage = Storage(
        [file.name for file in files],
        origins,
        files,
        styles=styles if len(styles) == len(files) else (),
        row_labels=partial(_row_labels, opened) if has_labels else None,
    )
    return Sample(
        Blocks(side, chunks, sizes, chunk_bytes=largest, verify=verify),
        len(names) or first.width,
        names or None,
        table=first.table,
        sparse=first.sparse,
        index=first.index if len(files) == 1 else None,
        select=select,
        declared=joined.declared,
        storage=storage,
    )


def read(files: Sequence[Location], side: str, options: ReadOptions) -> Sample:
    readers = {kind: _reader(kind) for kind in {file.kind for file in files}}
    with collected_notes() as notes:
        opened = [f.guarded(_open, readers[f.kind], f, options) for f in files]
        sample = _sample(files, opened, side)
    sample = replace(sample, options=options)
    if any(found.is_compensated for found in opened):
        raw = replace(options, compensate=False)
        storage = replace(sample.storage, uncompensated=partial(read, files, side, raw))
        sample = replace(sample, storage=storage)
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES} more notes on such files."]
    return replace(sample, notes=(*(line for file in files for line in file.notes), *notes))


def as_table(sample: Sample, positions: Sequence[int] | None, chunk: Any) -> pa.Table:
    """One of a sample's chunks, or some of its columns."""
    if not sample.table:
        names, columns = sample.names or map(str, range(sample.width)), dense(chunk).T
        chunk = pa.table(list(columns.astype(columns.dtype.newbyteorder("="))), list(names))
    return chunk if positions is None else chunk.select(list(positions))


def tables(sample: Sample, positions: Sequence[int] | None = None) -> Iterator[pa.Table]:
    """The chunks of a sample from `read`, exactly as stored, one after another in this process."""
    return (as_table(sample, positions, node({})) for node in sample.blocks.chunks.loaded().nodes)


def frames(sample: Sample, positions: Sequence[int] | None = None) -> Iterator[pd.DataFrame]:
    return (as_frame(with_labels(marked(table), sample)) for table in tables(sample, positions))
