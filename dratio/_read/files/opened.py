"""What a format's reader finds in a file. It looks at the layout, and leaves the rows to tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._core.arrays import spans
from dratio._read.metadata import Declared, TextStyle
from dratio._read.sample import block_rows

Positions = tuple[int, ...] | None
"""The positions of some columns to fit on, or None for all columns exactly as they are stored."""


@dataclass(frozen=True)
class StoredChunk:
    """Some rows of a file. For a table, `load` takes `Positions` and gives an Arrow table."""

    load: Callable[..., Any]
    rows: int
    bytes: int
    is_counted: bool = True
    """Whether `rows` is exact. For a text file it may count lines that hold no row."""

    @classmethod
    def of(cls, load: Callable[..., Any], rows: slice, width: int) -> "StoredChunk":
        count = rows.stop - rows.start
        return cls(partial(load, rows), count, 8 * width * count)


def row_chunks(
    load: Callable[..., Any], rows: int, width: int, stored_rows: int = 1
) -> list[StoredChunk]:
    """Cut the rows into whole multiples of the file's own chunks, so that none is decoded twice."""
    step = max(block_rows(rows, width) // stored_rows, 1) * stored_rows
    return [StoredChunk.of(load, cut, width) for cut in spans(rows, step)]


@dataclass(frozen=True)
class Opened:
    chunks: Sequence[StoredChunk]
    width: int
    names: tuple[str, ...] | None = None
    table: bool = False
    sparse: bool = False
    declared: Mapping[str, Declared] = field(default_factory=dict)
    index: Callable[[], pd.Index] | None = None
    schema: object = None
    """Small files may share a chunk if this is the same object."""
    dialect: str = ""
    """The separator of a text file, which hints at its decimal mark."""
    style: TextStyle | None = None
    row_labels: Callable[[], pa.Table] | None = None
    """A function that gives the columns which only label the rows. They are copied to outputs."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The error message that using each of these columns raises. An unused column raises none."""
    is_compensated: bool = False

    @classmethod
    def of_table(
        cls,
        chunks: Sequence[StoredChunk],
        names: Iterable[str],
        declared: Mapping[str, Declared] | None = None,
        **more: Any,
    ) -> "Opened":
        names = tuple(names)
        return cls(chunks, len(names), names, table=True, declared=declared or {}, **more)
