"""CSV and TSV files, as chunks of text cells. `_data.profile` decides what the text means.

One scan finds the encoding and where rows end; Arrow's reader then parses each chunk in its task.
"""

import codecs
import csv
import io
import re
import zipfile
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
from fsspec.compression import compr

from dratio._core.errors import InputError
from dratio._data.columns import require_few_columns
from dratio._data.sample import Sample
from dratio._io.dialect import sniff
from dratio._io.formats import compression_of
from dratio._io.location import Location

CHUNK_BYTES = 2**23
_BLANK = " \t\u00a0-=_"  # A row of nothing else is a rule or a gap, and not data.
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt)\s*:?\s*", re.IGNORECASE)
_HEAD_BYTES, _HEAD_LINES = 2**21, 300


def _decompressed(file: Location) -> Location:
    ending = compression_of(file.path)
    if ending is None:
        return file
    with file.open() as raw:
        if ending == ".zst":
            return file.unpacked(pa.CompressedInputStream(raw, "zstd"))
        if ending != ".zip":
            return file.unpacked(compr[{".gz": "gzip"}.get(ending, ending[1:])](raw, mode="rb"))
        archive = zipfile.ZipFile(raw)
        names = [
            n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")
        ]
        if len(names) != 1:
            raise InputError(
                f"{file.name} holds {len(names)} files. Unpack it and name the one to read."
            )
        return file.unpacked(archive.open(names[0]))


def _as_bytes_per_character(file: Location) -> Location:
    """UTF-16 is rewritten as UTF-8, so that a line ends at one byte."""
    with file.open() as raw:
        head = raw.read(4)
        marked = head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding = (
            "utf-16"
            if marked
            else {b"\0\0": "utf-16-le"}.get(head[1::2]) or {b"\0\0": "utf-16-be"}.get(head[::2])
        )
        raw.seek(0)
        return file.unpacked(codecs.EncodedFile(raw, "utf-8", encoding)) if encoding else file


def _legacy_encoding(data: bytes) -> str:
    """Western text has its accents one at a time, and is too like its neighbours to be detected."""
    runs = re.findall(rb"[\x80-\xff]+", data[: 2**20])
    if sum(map(len, runs)) < 2 * len(runs) + 4:
        return "cp1252"
    match = charset_normalizer.from_bytes(data[: 2**20]).best()
    return match.encoding if match else "cp1252"


def _encoding(data: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return _legacy_encoding(data)
    return "utf-8"


@dataclass(frozen=True)
class _Span:
    start: int
    stop: int
    line: int


def _scan(
    file: Location, start: int, line: int, newline: bytes, encoding: str
) -> tuple[list[_Span], str]:
    """Cut at line ends that are outside quotes."""
    spans, data = [], b""
    with file.open() as stream:
        stream.seek(start)
        while more := stream.read(CHUNK_BYTES):
            data += more
            end = len(data)
            if len(more) == CHUNK_BYTES:
                codes = np.frombuffer(data, np.uint8)
                ends = np.flatnonzero(codes == ord(newline))
                outside = ends[np.searchsorted(np.flatnonzero(codes == ord('"')), ends) % 2 == 0]
                # No quoted field is half a chunk long: such a quote is an inch mark or the like.
                ends = outside if len(outside) and outside[-1] > CHUNK_BYTES // 2 else ends
                end = int(ends[-1]) + 1 if len(ends) else 0
            if end:
                spans.append(_Span(start, start + end, line))
                encoding = (
                    _encoding(data[:end])
                    if encoding == "utf-8" and not data.isascii()
                    else encoding
                )
                start, line, data = start + end, line + data.count(newline, 0, end), data[end:]
    return spans + [_Span(start, start + len(data), line)] * bool(data), encoding


@dataclass(frozen=True)
class _Reader:
    file: Location
    separator: str
    encoding: str
    names: tuple[str, ...]
    kept: tuple[int, ...]
    fields: int
    end: int

    def _refuse_ragged(self, data: bytes, span: _Span, row: Any) -> InputError:
        at = re.search(
            rb"(?:^|[\r\n])(" + re.escape(row.text.encode()[:500]) + rb")(?:[\r\n]|$)", data
        )
        line = span.line + (len(data[: at.start(1)].splitlines()) if at else (row.number or 1) - 1)
        return InputError(
            f"{self.file.name}, line {line}, has {row.actual_columns} fields and the header has "
            f"{row.expected_columns}: {row.text[:60]!r}. Mend or delete that line; "
            "if it is the last, the file may be cut short."
        )

    def _unspaced(self, data: bytes) -> bytes:
        """Arrow takes a quote after a space for text, so such files are rewritten first."""
        if f'{self.separator} "'.encode() not in data:
            return data
        rows = csv.reader(
            io.StringIO(data.decode(), newline=""), delimiter=self.separator, skipinitialspace=True
        )
        csv.writer(out := io.StringIO(), delimiter=self.separator).writerows(rows)
        return out.getvalue().encode()

    def _refuse_totals(self, table: pa.Table) -> None:
        for column in table.columns if len(table) > 2 else ():
            label = column[-1].as_py() or ""
            if _TOTALS.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1:
                raise InputError(
                    f"The last row of {self.file.name} is {label!r}, and not data. Delete it."
                )

    def _refuse_swallowed_rows(self, table: pa.Table, data: bytes, span: _Span) -> None:
        """A stray quote runs on to the next one, and makes one cell of the rows between."""
        row = f"([^\\n{self.separator}]*[{self.separator}]){{{min(self.fields - 1, 999)}}}"
        for column in table.columns if self.fields > 1 and b'"' in data else ():
            cells = column.filter(pc.match_substring_regex(column, f"\\n{row}.*\\n{row}"))
            if len(cells):
                start = cells[0].as_py().splitlines()[0]
                line = span.line + data.count(b"\n", 0, max(data.find(f'"{start}'.encode()), 0))
                raise InputError(
                    f"{self.file.name}, line {line}, opens a quote at {start[:40]!r} that takes in "
                    "the rows below it. Close or remove that quote."
                )

    def __call__(self, span: _Span) -> pd.DataFrame:
        data = self.file.read(span.start, span.stop)
        if self.encoding != "utf-8":
            data = data.decode(self.encoding, "replace").encode()
        data, ragged = self._unspaced(data.rstrip(b"\x1a")) + b"\n", []
        if (
            re.search(
                rb"(^|[\r\n" + re.escape(self.separator.encode()) + rb'])"[^"]*\Z', data[-(2**16) :]
            )
            and data.count(b'"') % 2
        ):
            line = span.line + len(data[: data.rindex(b'"') + 1].splitlines()) - 1
            raise InputError(
                f"{self.file.name}, line {line}, opens a quote that is never closed. The file may "
                "be cut short."
            )

        def on_ragged(row: Any) -> str:
            if not row.text.strip(self.separator + " \t"):
                return "skip"
            ragged.append(row)
            return "error"

        fields = [str(i) for i in range(self.fields)]
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    column_names=fields, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(fields, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._refuse_ragged(data, span, ragged[0]) from error
            raise
        marks = (
            pc.utf8_length(pc.utf8_trim(column, _BLANK)).fill_null(0) for column in table.columns
        )
        if self.fields > 1:  # In a file of one column, an empty cell is a missing value.
            table = table.filter(pc.greater(reduce(pc.add, marks), 0))
        self._refuse_swallowed_rows(table, data, span)
        table = table.select(self.kept).rename_columns(self.names)
        if span.stop == self.end:
            self._refuse_totals(table)
        return table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)


def read(file: Location, side: str) -> Sample:
    file = _as_bytes_per_character(_decompressed(file))
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head[:4096]:
        raise InputError(
            f"{file.name} is not a text file. If it is a spreadsheet, save it as CSV; otherwise "
            "give it its own ending."
        )
    mark = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    lines = head[mark:].splitlines(keepends=True)
    lines = (lines[:-1] if len(head) == _HEAD_BYTES and len(lines) > 1 else lines)[:_HEAD_LINES]
    dialect = sniff([line.decode("latin-1") for line in lines], file.name)
    require_few_columns(len(dialect.header), file.name)
    start = mark + sum(map(len, lines[: dialect.lines]))
    spans, encoding = _scan(
        file, start, dialect.lines + 1, b"\n" if b"\n" in head else b"\r", _encoding(head)
    )
    header = [name.encode("latin-1").decode(encoding, "replace").strip() for name in dialect.header]
    kept = tuple(i for i in range(len(header)) if i not in dialect.unused)
    names = tuple(header[i] or f"Unnamed: {i}" for i in kept)
    reader = _Reader(
        file, dialect.separator, encoding, names, kept, len(header), spans[-1].stop if spans else 0
    )
    blocks = file.blocks(
        side,
        [partial(reader, span) for span in spans],
        None,
        5 * max((s.stop - s.start for s in spans), default=0),
    )
    hints = {",": ("dot",), ";": ("semicolon",)}.get(dialect.separator, ())
    return Sample(blocks, len(names), names, table=True, hints=[hints] * len(spans))
