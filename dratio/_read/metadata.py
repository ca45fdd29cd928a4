"""What is known of a sample beside its values: from its types, from its files, or from the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from dratio._core.records import record

Ranges: TypeAlias = tuple[tuple[str, str], ...]
"""The lowest and the highest code of each range, as text. A single code is both."""
Bands: TypeAlias = tuple[tuple[str, str, str], ...]
"""The name of each band of a number, and as text, its lowest and its highest value."""


@dataclass(frozen=True)
class Declared:
    """What a column's type, its file or the user says of it."""

    label: str = ""
    """The column's description, such as the wording of a question."""
    is_category: bool = False
    order: tuple[str, ...] = ()
    """The levels of a categorical type, in their order."""
    value_labels: Mapping[str, str] = field(default_factory=dict)
    """The label of each code, in the order of the codes. The cells hold the codes."""
    is_bookkeeping: bool = False
    """Whether the column is an index, a clock or the like, which is used only if the user names it.
    """
    is_vector: bool = False
    channel: str | None = None
    """The column's channel in a cytometer."""
    bits: int = 64
    """The precision of an array's floats. A table's first read finds those of its columns."""
    missing_ranges: Ranges = ()
    """The codes that the column's file declares missing. Its cells no longer hold them."""
    stated_kind: str | None = None
    """The kind that the user stated, if any: "category" or "number"."""
    recode: Mapping[str, str] = field(default_factory=dict)
    """The value that the user says each of these stands for. An empty one is missing."""
    bands: Bands = ()
    """The bands that the column's numbers are read as, because the target's counts have only those.
    """


def of_array(dtype: np.dtype) -> dict[str, Declared]:
    return {"": Declared(bits=bits_of(dtype))}


def bits_of(dtype: np.dtype) -> int:
    return min(8 * dtype.itemsize, 64) if dtype.kind == "f" else 64


@dataclass(frozen=True)
class ReadOptions:
    """What the user says of how to read a sample. `dratio.read` describes each."""

    missing: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    """The decimal mark and the order of dates, by their names in `text.FORMATS`."""
    encoding: str | None = None
    variable: str | None = None
    rows: str | None = None
    compensate: bool = True
    first_year: int | None = None


@dataclass(frozen=True)
class TextStyle:
    """How a text file is written. An output that copies its rows is written in the same way."""

    encoding: str | None = None
    """The file's encoding: None for plain ASCII, and "utf-8-sig" for UTF-8 with a byte order mark.
    """
    separator: str = ","
    newline: str = "\n"


@record
class Origin:
    """Where a chunk's rows come from, so that a message can point at one."""

    files: tuple[str, ...]
    """The chunk's file, or its several small files."""
    rows: tuple[int, ...]
    """The number of rows from each file. For a text file it counts lines, which may be more."""
    dialect: str = ""
    """The separator of a text file."""


def locate(
    origins: Sequence[Origin], sizes: Sequence[int], chunk: int, row: int
) -> tuple[str, int]:
    """A row's file and its number there, from 1. With no files, its number in the whole sample."""
    if not origins:
        return "", sum(sizes[:chunk]) + row + 1
    files = origins[chunk].files
    for file, count in zip(files[:-1], origins[chunk].rows, strict=False):
        if row < count:
            return file, row + 1
        row -= count
    above = sum(
        size for size, origin in zip(sizes[:chunk], origins, strict=False) if origin.files == files
    )
    return files[-1], above + row + 1
