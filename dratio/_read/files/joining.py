"""Joining the files of one sample: their columns, their value labels and their chunks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._engine.blocks import Chunks
from dratio._read import value_labels
from dratio._read.files import parquet
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, StoredChunk
from dratio._read.metadata import Declared
from dratio._read.names import Finder, key, listed
from dratio._read.text import named

_FEW_FILES = 16
_GROUP_BYTES = 2**24
_GROUP_FILES = {True: 256, False: 16}
"""The most small files in a chunk, on a local disk and elsewhere."""

Names = tuple[str, ...]
Order = Sequence[int | None]
"""Where a file has each of the sample's columns. It is None for one that the file lacks."""


def names_in(file: Location, opened: Opened) -> Names:
    """A file's own columns, and then those that its key=value folders give it."""
    own = opened.names or ()
    return own + tuple(name for name in file.partition if name not in own)


@dataclass(frozen=True)
class Part:
    """A chunk of one file, with the sample's columns in the sample's order."""

    file: Location
    chunk: StoredChunk
    own: Names
    order: Order | None
    """Where the file has each of the sample's columns, or None if it has exactly those."""
    recoded: Mapping[str, Mapping[str, str]]
    """By column, the first file's codes in place of this one's, where their labels differ."""

    def array(self) -> Any:
        rows = self.file.guarded(self.chunk.load)
        return rows if self.order is None else rows[:, self.order]

    def table(self, names: Names, positions: Positions) -> pa.Table:
        folders = self.file.partition
        if self.order is None and not folders and not self.recoded:
            return self.file.guarded(self.chunk.load, positions)
        wanted = range(len(names)) if positions is None else positions
        places = [i if self.order is None else self.order[i] for i in wanted]
        stored = tuple(at for at in places if at is not None and self.own[at] not in folders)
        table = self.file.guarded(self.chunk.load, None if positions is None else stored or (0,))
        columns = []
        for name, at in zip((names[i] for i in wanted), places, strict=True):
            if at is None:
                column = pa.nulls(len(table))
            elif self.own[at] in folders:
                column = pa.repeat(folders[self.own[at]], len(table))
            else:
                column = table[at if positions is None else stored.index(at)]
            if name in self.recoded:
                column = named(column.cast(pa.string()), self.recoded[name]).cast(column.type)
            columns.append(column)
        return pa.table(columns, [names[i] for i in wanted])


def _concatenated(parts: Sequence[Part], names: Names, positions: Positions) -> pa.Table:
    tables = [part.table(names, positions) for part in parts]
    if len(tables) == 1:
        return tables[0]
    if max(map(len, tables)) < parquet.DICTIONARY_ROWS:
        return pa.concat_tables(tables, promote_options="default").combine_chunks()
    # Only the larger files keep their text as dictionaries.
    plain = min(tables, key=len).schema
    return pa.concat_tables(t if t.schema == plain else t.cast(plain) for t in tables)


@dataclass(frozen=True)
class Joined:
    names: Names
    groups: Sequence[Sequence[Part]]
    """The parts that make up each chunk of the sample."""
    declared: Mapping[str, Declared]
    refusals: Mapping[str, str]
    """The error message that using each of these columns raises. An unused column raises none."""
    remarks: Mapping[str, str]
    """The note that using each of these columns gives."""

    def select(self, positions: Positions) -> Chunks:
        for name in (self.names[i] for i in positions or ()):
            if name in self.refusals:
                raise InputError(self.refusals[name])
            if name in self.remarks:
                note(self.remarks[name])
        loaders = [partial(_concatenated, parts, self.names, positions) for parts in self.groups]
        return Chunks.of_loaders(loaders)


def are_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two tables share at least half of the narrower one's columns."""
    shared = set(map(key, first)) & set(map(key, second))
    return bool(shared) and 2 * len(shared) >= min(len(first), len(second))


def _require_one_kind(files: Sequence[Location], pair: Sequence[Opened]) -> None:
    first, other = pair
    if other.table != first.table or (not first.table and other.width != first.width):
        kinds = [
            f"{file.name} is {'a table' if opened.table else 'an array'} of {opened.width} columns"
            for file, opened in zip(files, pair, strict=True)
        ]
        raise InputError(f"{kinds[0]}, but {kinds[1]}. Name only the files of one sample.")


def _all_columns(layouts: Mapping[Names, Location]) -> tuple[Names, dict[Names, Order]]:
    """Every column of any file, in the order met, and where each layout of columns has them."""
    (first, first_file), *others = layouts.items()
    names, places = list(first), {first: {i: i for i in range(len(first))}}
    for own, file in others:
        if not are_alike(first, own):
            raise InputError(
                f"{first_file.name} has the columns {listed(first)}, but {file.name} has "
                f"{listed(own)}. Name only the files of one sample."
            )
        known, found = Finder(tuple(names), first_file.name), places.setdefault(own, {})
        for at, name in sorted(enumerate(own), key=lambda pair: pair[1] not in known.names):
            if (place := known.get(name)) is None or place in found:
                place = len(names)
                names.append(name)
            found[place] = at
    orders = {own: list(map(found.get, range(len(names)))) for own, found in places.items()}
    return tuple(names), dict(orders)


def _gaps(
    names: Names, orders: Mapping[Names, Order], layouts: Mapping[Names, Location]
) -> tuple[dict[str, str], dict[str, str]]:
    """The error messages and the notes for columns that some files lack.

    Such a column is missing in their rows, unless they may have it under another name.
    """
    refusals, remarks = {}, {}
    for place, name in enumerate(names):
        lacking = [own for own, order in orders.items() if order[place] is None]
        having = [order for order in orders.values() if order[place] is not None]
        for own in lacking:
            file = layouts[own].name
            remarks[name] = f"Column {name!r} is missing in the rows of files such as {file}."
            if others := [
                own[at]
                for i, at in enumerate(orders[own])
                if at is not None and all(order[i] is None for order in having)
            ]:
                refusals[name] = (
                    f"There is no column {name!r} in {file}, which has {listed(others)} instead. "
                    "If that is the same column, give it the same name. If not, add an empty "
                    f"column {name!r} to that file, or leave it out of the fit (its --exclude, "
                    "or exclude=)."
                )
                break
    return refusals, remarks


def _recoded(
    declared: dict[str, Declared], own: Mapping[str, Declared]
) -> dict[str, dict[str, str]]:
    """Add what one file declares to what the others do, and give the codes that it must change."""
    changes = {}
    for name, about in own.items():
        known = declared.setdefault(name, about)
        labels, codes = value_labels.joined(name, known.value_labels, about.value_labels)
        is_category = known.is_category or about.is_category
        declared[name] = replace(known, is_category=is_category, value_labels=labels)
        if any(code != other for code, other in codes.items()):
            changes[name] = codes
    return changes


def join(files: Sequence[Location], opened: Sequence[Opened]) -> Joined:
    """Join the files into one sample.

    Many small files of one schema share a chunk, so that tasks are few and text is parsed once.
    """
    layouts: dict[Names, Location] = {}
    for file, found in zip(files, opened, strict=True):
        _require_one_kind((files[0], file), (opened[0], found))
        if found.names and opened[0].names:
            layouts.setdefault(names_in(file, found), file)
    names, orders = _all_columns(layouts) if layouts else ((), {})
    if not opened[0].table:  # A matrix cannot have gaps.
        for own, file in layouts.items():
            for name in names if None in orders[own] else ():
                Finder(own, file.name).require(name)
    refusals, remarks = _gaps(names, orders, layouts)
    declared: dict[str, Declared] = {}
    groups: list[list[Part]] = []
    schema, size, are_many = None, 0, len(files) > _FEW_FILES
    for file, found in zip(files, opened, strict=True):
        own = names_in(file, found)
        order = None if own == names else orders.get(own)
        renamed = {own[at]: names[i] for i, at in enumerate(order or ()) if at is not None}
        recoded = _recoded(declared, {renamed.get(k, k): v for k, v in found.declared.items()})
        refusals |= {renamed.get(name, name): why for name, why in found.refusals.items()}
        for chunk in found.chunks:
            part = Part(file, chunk, own, order, recoded)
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
    return Joined(names, groups, declared, refusals, remarks)
