"""What a format's reader finds in a file. It looks at the layout, and leaves the rows to tasks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from dratio._read.metadata import Declared

Positions = tuple[int, ...] | None
"""Some columns to fit on, or None for all of them, exactly as they are stored."""


@dataclass(frozen=True)
class StoredChunk:
    """A table's loader takes `Positions` and gives an Arrow table."""

    load: Callable[..., Any]
    rows: int
    bytes: int
    is_counted: bool = True
    """If not, `rows` is the number of lines, some of which may be no rows."""

    @classmethod
    def of(cls, load: Callable[..., Any], rows: slice, width: int) -> "StoredChunk":
        count = rows.stop - rows.start
        return cls(partial(load, rows), count, 8 * width * count)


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
