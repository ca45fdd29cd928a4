"""Writing a table as a ROOT tree, through uproot, a chunk at a time."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dratio._core.errors import InputError
from dratio._read.files.formats import optional
from dratio._read.sample import Sample
from dratio._write import signatures
from dratio._write.cells import note_changes


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _branch(path: Path, name: str, column: pa.ChunkedArray) -> Any:
    """A column's values as a branch. Numbers keep their type, and all else is text."""
    if pa.types.is_floating(column.type):
        return column.to_numpy().astype(np.float64 if column.type == pa.float64() else np.float32)
    if pa.types.is_nested(column.type) or (_is_number(column.type) and column.null_count):
        found = "missing values" if _is_number(column.type) else "lists or records"
        raise InputError(
            f"{path.name} cannot hold column {name!r}, which has {found}. Write .parquet."
        )
    if _is_number(column.type):
        return column.to_numpy()
    text = column.cast(pa.large_string()).fill_null("").combine_chunks()
    return optional("awkward", "root").Array(text.to_pylist() or np.zeros(0, str))


def _branches(path: Path, table: pa.Table) -> dict[str, Any]:
    """A table's columns as branches.

    A slash, a colon or a bracket in a name becomes an underscore, since ROOT would read it as the
    branch's type or shape.
    """
    names = ["".join("_" if c in "/:[]" else c for c in name) for name in table.column_names]
    if len(set(names)) < len(names):
        raise InputError(f"Two columns of {path.name} would have one name. Write .parquet.")
    changed = [old for old, new in zip(table.column_names, names, strict=True) if old != new]
    note_changes("In the names {}, each slash, colon or bracket is written as _.", changed)
    return {n: _branch(path, n, column) for n, column in zip(names, table.columns, strict=True)}


def _types(branches: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(values, "dtype", "string") for name, values in branches.items()}


def _chunks(path: Path, chunks: Iterable[pa.Table]) -> Iterable[dict[str, Any]]:
    """Yield each chunk's branches, and refuse a change of type, which uproot would cast."""
    types = None
    for table in filter(len, chunks):
        branches = _branches(path, table)
        types = types or _types(branches)
        for name, kind in _types(branches).items():
            if kind != types[name]:
                raise InputError(
                    f"{path.name} cannot hold column {name!r}, whose type differs between the "
                    "source's files. Write .parquet."
                )
        yield branches


def check(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    for _ in _chunks(path, chunks):
        continue


def write(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    each = iter(_chunks(path, chunks))
    first = next(each)
    with path.open("w+b") as stream, optional("uproot", "root").recreate(stream) as file:
        tree = file.mktree(signatures.NAME, _types(first), signatures.TREE_TITLE)
        for branches in chain([first], each):
            tree.extend(branches)
