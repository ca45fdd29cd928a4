"""Any number of files of one kind, as one sample."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._core.arrays import dense
from dratio._core.errors import InputError, collected_notes, warn
from dratio._core.registry import resolve
from dratio._engine.blocks import Blocks, Chunks
from dratio._read import value_labels
from dratio._read.files import parquet, stamps
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, StoredChunk
from dratio._read.metadata import Declared, Origin, ReadOptions
from dratio._read.names import Finder, listed
from dratio._read.sample import Sample, Storage
from dratio._read.stored_tables import as_frame, marked, with_labels
from dratio._read.text import named

_FEW_FILES = 16
_GROUP_BYTES = 2**24
_GROUP_FILES = {True: 256, False: 16}
"""The most small files in a chunk, on a local disk and elsewhere."""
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
"""Each is imported when it is needed, since some libraries are slow to import."""


def _reader(kind: str) -> Reader:
    return (
        parquet.Reader() if kind == "parquet" else resolve(f"dratio._read.files.{_READERS[kind]}")
    )


def _open(reader: Reader, file: Location, options: ReadOptions) -> Opened:
    return reader(file.seekable().decompressed(), options)


def _all_names(file: Location, opened: Opened) -> tuple[str, ...]:
    own = opened.names or ()
    return own + tuple(name for name in file.partition if name not in own)


@dataclass(frozen=True)
class _Part:
    """A chunk of one file, with the sample's columns in the sample's order."""

    file: Location
    chunk: StoredChunk
    own: tuple[str, ...]
    """The file's names, with those from its folders."""
    order: Sequence[int] | None
    recoded: Mapping[str, Mapping[str, str]]
    """By column, the first file's codes in place of this one's, where their labels differ."""

    def array(self) -> Any:
        rows = self.file.guarded(self.chunk.load)
        return rows if self.order is None else rows[:, self.order]

    def table(self, names: tuple[str, ...], positions: Positions) -> pa.Table:
        folders = self.file.partition
        if self.order is None and not folders and not self.recoded:
            return self.file.guarded(self.chunk.load, positions)
        wanted = range(len(names)) if positions is None else positions
        own = {names[i]: self.own[i if self.order is None else self.order[i]] for i in wanted}
        stored = tuple(self.own.index(name) for name in own.values() if name not in folders)
        table = self.file.guarded(self.chunk.load, None if positions is None else stored or (0,))
        columns = {
            name: pa.repeat(folders[its], len(table)) if its in folders else table[its]
            for name, its in own.items()
        }
        for name in self.recoded.keys() & columns.keys():
            codes = named(columns[name].cast(pa.string()), self.recoded[name])
            columns[name] = codes.cast(columns[name].type)
        return pa.table([columns[names[i]] for i in wanted], [names[i] for i in wanted])


def _joined(parts: Sequence[_Part], names: tuple[str, ...], positions: Positions) -> pa.Table:
    tables = [part.table(names, positions) for part in parts]
    if len(tables) == 1:
        return tables[0]
    if max(map(len, tables)) < parquet.DICTIONARY_ROWS:
        return pa.concat_tables(tables).combine_chunks()
    # Only the larger files keep their text as dictionaries.
    plain = min(tables, key=len).schema
    return pa.concat_tables(t if t.schema == plain else t.cast(plain) for t in tables)


def _select(groups: Sequence[Sequence[_Part]], names: tuple[str, ...], wanted: Positions) -> Chunks:
    return Chunks.of_loaders([partial(_joined, group, names, wanted) for group in groups])


def _order(files: Sequence[Location], pair: Sequence[Opened]) -> list[int] | None:
    """Where the second file has the first one's columns, unless they are in the same places."""
    first, other = pair
    are_named = first.names and other.names
    if other.table != first.table or (not are_named and other.width != first.width):
        kinds = [
            f"{file.name} is {'a table' if opened.table else 'an array'} of {opened.width} columns"
            for file, opened in zip(files, pair, strict=True)
        ]
        raise InputError(f"{kinds[0]}, but {kinds[1]}. Name only the files of one sample.")
    wanted, own = map(_all_names, files, pair)
    if not are_named or wanted == own:
        return None
    order = list(map(Finder(own, files[1].name).require, wanted))
    if extra := [name for i, name in enumerate(own) if i not in order]:
        warn(
            f"Left out {listed(extra)} of {files[1].name}, "
            f"because {files[0].name} has no such column."
        )
    return order


def _recoded(
    declared: dict[str, Declared], own: Mapping[str, Declared]
) -> dict[str, dict[str, str]]:
    """Add what one file declares to what the others do. Gives the codes that it must change."""
    changes = {}
    for name, about in own.items():
        known = declared.setdefault(name, about)
        labels, codes = value_labels.joined(name, known.value_labels, about.value_labels)
        is_category = known.is_category or about.is_category
        declared[name] = replace(known, is_category=is_category, value_labels=labels)
        if any(code != other for code, other in codes.items()):
            changes[name] = codes
    return changes


def _grouped(
    files: Sequence[Location], opened: Sequence[Opened], declared: dict[str, Declared]
) -> list[list[_Part]]:
    """Many small files of one schema share a chunk: tasks are few, and text is parsed once."""
    groups: list[list[_Part]] = []
    schema, size, are_many = None, 0, len(files) > _FEW_FILES
    for file, found in zip(files, opened, strict=True):
        order = _order((files[0], file), (opened[0], found))
        own = _all_names(file, found)
        about = found.declared
        if order is not None:
            pairs = zip(_all_names(files[0], opened[0]), order, strict=True)
            about = {name: about[own[i]] for name, i in pairs if own[i] in about}
        recoded = _recoded(declared, about)
        for chunk in found.chunks:
            part = _Part(file, chunk, own, order, recoded)
            size += chunk.bytes
            is_whole = are_many and found.schema is not None and len(found.chunks) == 1
            has_room = (
                groups and size <= _GROUP_BYTES and len(groups[-1]) < _GROUP_FILES[file.local]
            )
            if is_whole and found.schema is schema and has_room:
                groups[-1].append(part)
            else:
                groups.append([part])
                size = chunk.bytes
            schema = found.schema if is_whole else None
    return groups


def _sample(files: Sequence[Location], opened: Sequence[Opened], side: str) -> Sample:
    declared: dict[str, Declared] = {}
    first, groups = opened[0], _grouped(files, opened, declared)
    if not groups:
        raise InputError(f"There are no rows in {files[0].name}. Export it again.")
    names = _all_names(files[0], first)
    select = partial(_select, groups, names) if first.table else None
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
    return Sample(
        Blocks(side, chunks, sizes, chunk_bytes=largest, verify=verify),
        len(names) or first.width,
        names or None,
        table=first.table,
        sparse=first.sparse,
        index=first.index if len(files) == 1 else None,
        select=select,
        declared=declared,
        storage=Storage([f.name for f in files], origins, files),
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


def tables(sample: Sample, positions: Sequence[int] | None = None) -> Iterator[pa.Table]:
    """The chunks of a sample from `read`, exactly as stored, one after another in this process."""
    names = list(sample.names or map(str, range(sample.width)))
    for node in sample.blocks.chunks.nodes:
        chunk = node({})
        if not sample.table:
            columns = dense(chunk).T
            chunk = pa.table(list(columns.astype(columns.dtype.newbyteorder("="))), names)
        yield chunk if positions is None else chunk.select(list(positions))


def frames(sample: Sample, positions: Sequence[int] | None = None) -> Iterator[pd.DataFrame]:
    return (as_frame(with_labels(marked(table), sample)) for table in tables(sample, positions))
