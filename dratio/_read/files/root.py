"""ROOT's trees and RNTuples, through uproot. Each task reads its own entries of some branches."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read.files.arrays import row_chunks
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions
from dratio._read.metadata import ReadOptions
from dratio._read.names import listed

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


@contextlib.contextmanager
def _directory(file: Location) -> Iterator[Any]:
    uproot = optional("uproot", "root")
    with file.open() as stream, uproot.open(stream, array_cache=None) as directory:
        yield directory


def _table(
    file: Location, tree: str, names: Sequence[str], rows: slice, positions: Positions
) -> pa.Table:
    awkward = optional("awkward", "root")
    names = list(names) if positions is None else [names[i] for i in positions]
    with _directory(file) as directory:
        branches = directory[tree]
        arrays = [branches[n].array(entry_start=rows.start, entry_stop=rows.stop) for n in names]
    return pa.table([awkward.to_arrow(array, extensionarray=False) for array in arrays], names)


def _branches(tree: Any) -> list[str]:
    """Those that hold numbers, strings or lists of numbers. An object is read by its members."""
    if tree.classname == "ROOT::RNTuple":
        return tree.keys(recursive=False)
    uproot = optional("uproot", "root")
    plain = uproot.interpretation.numerical.Numerical, uproot.AsJagged, uproot.AsStrings
    leaves = {path: branch for path, branch in tree.items() if not branch.branches}
    if others := [
        p for p, branch in leaves.items() if not isinstance(branch.interpretation, plain)
    ]:
        note(f"Skipped the branches of objects {listed(others)}.")
    return [path for path in leaves if path not in others]


def read(file: Location, options: ReadOptions) -> Opened:
    with _directory(file) as directory:
        classes = directory.classnames(cycle=False)
        trees = [name for name, kind in classes.items() if kind in _TREES]
        name = file.member or options.variable or (trees[0] if len(trees) == 1 else "")
        if not trees:
            raise InputError(f"{file.name} holds no tree. Name a file of events.")
        if name not in trees:
            raise InputError(
                f"{file.name} holds the tree(s) {listed(trees)}. Name one with --variable, "
                f"or after a colon, as in {file.name}:{trees[0]}."
            )
        names, count = _branches(directory[name]), directory[name].num_entries
    return Opened.of_table(row_chunks(partial(_table, file, name, names), count, len(names)), names)
