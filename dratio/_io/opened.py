"""What a format's reader finds in a file. It looks at the layout, and leaves the rows to tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

Positions = tuple[int, ...] | None
"""Some columns to fit on, or None for all of them, exactly as they are stored."""


@dataclass(frozen=True)
class Options:
    variable: str | None = None
    """The array, sheet or data set to take from a file that has several."""
    rows: str | None = None
    """The dimension that counts a matrix's rows."""
    compensate: bool = True


@dataclass(frozen=True)
class Piece:
    """One chunk. A table's loader takes `Positions` and gives an Arrow table."""

    load: Callable[..., Any]
    rows: int
    bytes: int
    is_counted: bool = True
    """If not, `rows` is the number of lines, some of which may be no rows."""


@dataclass(frozen=True)
class Opened:
    pieces: Sequence[Piece]
    width: int
    names: tuple[str, ...] | None = None
    table: bool = False
    sparse: bool = False
    index: Callable[[], pd.Index] | None = None
    schema: object = None
    """Small files may share a chunk if this is the same object."""
    dialect: str = ""
    """The separator of a text file, which hints at its decimal mark."""
    categorical: tuple[str, ...] = ()
    """Columns that the file declares to be categories."""
    bookkeeping: tuple[str, ...] = ()
    """Columns that are no features unless the user names them."""
    is_compensated: bool = False
    channels: Mapping[str, str] = field(default_factory=dict)
    """A cytometer's channels, each with the name of its column."""
