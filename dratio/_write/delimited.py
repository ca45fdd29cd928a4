"""Writing CSV and TSV files. Rows from a text file go back out in the style that they came in."""

import bz2
import codecs
import csv
import gzip
import lzma
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._read.files.formats import compression_of, format_of
from dratio._read.metadata import TextStyle
from dratio._read.sample import Sample
from dratio._read.stored_tables import as_frame
from dratio._write.cells import decimal_mark, note_changes

_OPENERS: dict[str | None, Any] = {None: open, ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_INERT = r" *[+\-@][^=+\-*/^&<>|!()\[\]{}\r\n]*|[+-]?[\d.,]*\d[eE][+-]\d+|-+"
"""Cells that are safe in a spreadsheet: with no bracket or operator, they can compute nothing."""


def _guarded(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    is_formula = cells.str.match(_FORMULA, na=False) & ~cells.str.fullmatch(_INERT, na=False)
    return cells.where(~is_formula, "'" + cells)


def _with_decimal_commas(numbers: pd.Series) -> pd.Series:
    """Write numbers with decimal commas. 1.125 becomes 1,1250, so that it is not read as 1125."""
    cells = numbers.astype("string").str.replace(".", ",", regex=False)
    return cells.where(~cells.str.contains(r",\d{3}$", na=False), cells + "0")


def _encoding(sample: Sample) -> str:
    """The source's encoding, or UTF-8 if no one encoding of its files holds all their text."""
    encodings = {style.encoding for style in sample.storage.styles if style.encoding}
    folders = (value for file in sample.storage.locations for value in file.partition.values())
    if len(encodings) == 1 and all(str(value).isascii() for value in folders):
        return encodings.pop()
    return "utf-8"


def _style(path: Path, sample: Sample | None, first: pa.Table) -> tuple[TextStyle, str]:
    """The style and the decimal mark to write with."""
    is_tsv = format_of(path.name) == "tsv"
    if sample is None or not sample.storage.styles:
        return TextStyle("utf-8", "\t" if is_tsv else ","), "."
    style = replace(sample.storage.styles[0], encoding=_encoding(sample))
    mark = decimal_mark(sample, first) or ("," if style.separator == ";" else ".")
    if is_tsv:
        return replace(style, separator="\t"), mark
    if style.separator == "\t" and sample.storage.locations[0].kind == "tsv":
        return replace(style, separator=";" if mark == "," else ","), mark
    return style, mark


def write(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    chunks = iter(chunks)
    first = next(chunks)
    style, mark = _style(path, sample, first)
    encoder = codecs.getincrementalencoder(style.encoding or "utf-8")()
    names = list(_guarded(pd.Series(first.column_names, dtype="string")))
    guarded = [name for name, new in zip(first.column_names, names, strict=True) if name != new]
    with _OPENERS[compression_of(path.name)](path, "wb") as sink:
        for number, frame in enumerate(map(as_frame, chain([first], chunks))):
            has_returns = any("\r" in name for name in names)
            for i, dtype in enumerate(frame.dtypes):
                if dtype.kind == "f" and mark == ",":
                    frame.isetitem(i, _with_decimal_commas(frame.iloc[:, i]))
                elif dtype.kind not in "biufmM":
                    safe = _guarded(cells := frame.iloc[:, i].astype("string"))
                    guarded += [first.column_names[i]] * (not safe.equals(cells))
                    has_returns |= safe.str.contains("\r", regex=False).any()
                    frame.isetitem(i, safe)
            lines = frame.to_csv(
                header=number == 0 and names,
                index=False,
                sep=style.separator,
                lineterminator=style.newline,
                # Before 3.13, Python leaves a carriage return unquoted, and so splits the row.
                quoting=csv.QUOTE_NONNUMERIC if has_returns else csv.QUOTE_MINIMAL,
            )
            sink.write(encoder.encode(lines))
    note_changes(
        "In {}, cells that a spreadsheet would run as formulas begin with an apostrophe. "
        "To have them unchanged, write .parquet or .xlsx.",
        guarded,
    )
