"""ROOT's trees and RNTuples, through uproot. Each task reads its own entries of some branches."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import getitem
from typing import Any, TypeAlias

import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, row_chunks
from dratio._read.metadata import ReadOptions
from dratio._read.names import listed

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@contextlib.contextmanager
def _directory(file: Location) -> Iterator[Any]:
    uproot = optional("uproot", "root")
    with file.open() as stream, uproot.open(stream, array_cache=None) as directory:
        yield directory


Column: TypeAlias = tuple[str, ...]
"""A branch's path, and then the names of the fields that lead to one value within it."""


def _table(
    file: Location, tree: str, columns: Sequence[Column], rows: slice, positions: Positions
) -> pa.Table:
    awkward = optional("awkward", "root")
    columns = columns if positions is None else [columns[i] for i in positions]
    with _directory(file) as directory:
        branches = directory[tree]
        stored = {
            name: branches[name].array(entry_start=rows.start, entry_stop=rows.stop)
            for name in {column[0] for column in columns}
        }
    arrays = [reduce(getitem, fields, stored[name]) for name, *fields in columns]
    arrays = [awkward.to_arrow(array, extensionarray=False) for array in arrays]
    return pa.table(arrays, list(map(".".join, columns)))


def _within(column: Column, form: Any) -> list[Column]:
    """Split a record, such as the leaf list x/D:y/I, into a column for each of its fields."""
    if not form.is_record:
        return [column]
    return [each for name in form.fields for each in _within((*column, name), form.content(name))]


def _columns(tree: Any) -> list[Column]:
    """The branches that hold numbers, strings, lists or records. An object gives its members."""
    if tree.classname == "ROOT::RNTuple":
        return _within((), tree.to_akform()[0])
    uproot = optional("uproot", "root")
    plain = uproot.interpretation.numerical.Numerical, uproot.AsJagged, uproot.AsStrings
    columns, objects = [], []
    for path, branch in tree.items():
        if branch.branches:
            continue
        if type(branch.interpretation) is uproot.AsDtype:
            columns += _within((path,), branch.interpretation.awkward_form(tree.file))
        elif isinstance(branch.interpretation, plain):
            columns.append((path,))
        else:
            objects.append(path)
    if objects:
        note(f"Skipped the branches of objects {listed(objects)}.")
    return columns


def read(file: Location, options: ReadOptions) -> Opened:
    with _directory(file) as directory:
        cycles = [name for name, kind in directory.classnames().items() if kind in _TREES]
        trees = list(dict.fromkeys(name.rpartition(";")[0] for name in cycles))
        name = file.member or options.variable or (trees[0] if len(trees) == 1 else "")
        if not trees:
            raise InputError(f"{file.name} holds no tree. Name a file of events.")
        if name.lstrip("/") not in (*trees, *cycles):
            raise InputError(
                f"{file.name} holds the tree(s) {listed(trees)}. Name one with --variable "
                f"(variable=), or after a colon, as in {file.name}:{trees[0]}."
            )
        columns = _columns(directory[name])
        count = int(directory[name].num_entries)  # Geant4 writes it as a float.
    chunks = row_chunks(partial(_table, file, name, columns), count, len(columns))
    return Opened.of_table(chunks, map(".".join, columns))
