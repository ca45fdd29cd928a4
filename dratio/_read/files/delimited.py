"""CSV and TSV files, as chunks of text cells. `_read.columns` decides what the text means.

One scan finds the encoding and where rows end; Arrow's reader then parses each chunk in its task.
"""

import codecs
import re
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import filterfalse, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from dratio._core.errors import InputError, note
from dratio._read.files.dialect import BLANK, Dialect, sniff
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, StoredChunk
from dratio._read.files.stray_rows import TOTALS, refuse_totals, swallowed_rows
from dratio._read.metadata import ReadOptions, TextStyle
from dratio._read.names import require_few_columns

CHUNK_BYTES = 2**23
_MOST_ROW_BYTES = 2**25
_HEAD_BYTES, _HEAD_LINES = 2**21, 300
_EVIDENCE_LINES = 5000
_CELL = re.compile(rb'[^,;\t"]+')
_NOT_ASCII = "utf-16", "utf-32", "utf-7", "iso2022", "hz"
"""Encodings in which an ASCII byte may be part of another character.

Such a file is converted whole.
"""
_TOTALS = re.compile(TOTALS.encode(), re.IGNORECASE)
_QUOTES_CLOSE_ON_THEIR_LINE = r'\A(?:[^"]*"[^"\r\n]*")*[^"]*\z'


@dataclass(frozen=True)
class _Span:
    start: int
    stop: int
    line: int
    lines: int
    repeats_header: bool


class _Evidence:
    """The distinct cells of a file that are not ASCII, which are all that shows its encoding.

    chardet scores only the first 16 KB that it is given, and digits and repeats mislead it.
    """

    def __init__(self) -> None:
        self._cells: dict[bytes, None] = {}
        self._room = _EVIDENCE_LINES

    def add(self, data: bytes) -> None:
        if not self._room or data.isascii():
            return
        lines = list(islice(filterfalse(bytes.isascii, data.splitlines()), self._room))
        self._room -= len(lines)
        self._cells |= dict.fromkeys(filterfalse(bytes.isascii, _CELL.findall(b",".join(lines))))

    def encoding(self) -> str | None:
        return _detected(b"\n".join([*self._cells, b""])) if self._cells else None


def _detected(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, max_bytes=len(data), prefer_superset=True)["encoding"]
    return codecs.lookup(found or "utf-8").name


def _last_row_end(data: bytes, newline: bytes) -> int:
    """The end of the last line that is outside quotes."""
    if b'"' not in data:
        return data.rfind(newline) + 1
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord(newline))
    outside = ends[np.searchsorted(np.flatnonzero(codes == ord('"')), ends) % 2 == 0]
    # No quoted field is half a chunk long: such a quote is an inch mark or the like.
    if len(outside) and outside[-1] > CHUNK_BYTES // 2:
        ends = outside
    return int(ends[-1]) + 1 if len(ends) else 0


def _scan(
    file: Location,
    start: int,
    line: int,
    newline: bytes,
    evidence: _Evidence,
    header: bytes | None,
) -> list[_Span]:
    spans, data = [], b""
    with file.open() as stream:
        stream.seek(start)
        while (more := stream.read(CHUNK_BYTES)) or data:
            data += more
            end = _last_row_end(data, newline) if len(more) == CHUNK_BYTES else len(data)
            if not end and len(data) > _MOST_ROW_BYTES:
                raise InputError(
                    f"{file.name}, line {line:,}, has a row of over {len(data) >> 20} MiB, and the "
                    f"limit is {_MOST_ROW_BYTES >> 20} MiB. Shorten its longest cell, or close a "
                    "quote that was left open."
                )
            if not end:
                continue
            rows, data = data[:end], data[end:]
            repeats = header is not None and (rows.startswith(header) or newline + header in rows)
            lines = rows.count(newline) + (not rows.endswith(newline))
            spans.append(_Span(start, start + end, line, lines, repeats))
            evidence.add(rows)
            start += end
            line += lines
    return _without_stub(spans)


def _without_stub(spans: list[_Span]) -> list[_Span]:
    """Join a short last span to the one before, so that a row of totals can be checked."""
    if len(spans) < 2 or spans[-1].stop - spans[-1].start > CHUNK_BYTES // 2:
        return spans
    *others, a, b = spans
    repeats = a.repeats_header or b.repeats_header
    return [*others, _Span(a.start, b.stop, a.line, a.lines + b.lines, repeats)]


def _decoded(data: bytes, encoding: str, name: str, line: int) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}, line {line + len(data[: error.end].splitlines()) - 1}, is not in the "
            f"encoding {encoding}. Name the file's own with --encoding (encoding=), or save it as "
            "UTF-8."
        ) from error


def _contains(data: bytes, pattern: str) -> bool:
    """Whether the bytes match a pattern. Arrow's search takes linear time, and releases the GIL."""
    ends = pa.py_buffer(np.array([0, len(data)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, ends, pa.py_buffer(data)])
    return pc.match_substring_regex(whole, pattern)[0].as_py()


@dataclass(frozen=True)
class _Reader:
    file: Location
    separator: str
    encoding: str
    header: tuple[str, ...]
    """Every field of the header, as it is written."""
    names: tuple[str, ...]
    kept: tuple[int, ...]
    end: int

    def _ragged(self, data: bytes, span: _Span, row: Any) -> InputError:
        text = re.escape(row.text.encode()[:500])
        found = re.search(rb"(?:^|[\r\n])(" + text + rb")(?:[\r\n]|$)", data)
        above = len(data[: found.start(1)].splitlines()) if found else (row.number or 1) - 1
        return InputError(
            f"{self.file.name}, line {span.line + above}, has {row.actual_columns} fields and the "
            f"header has {row.expected_columns}: {row.text[:60]!r}. Mend or delete that line; "
            "if it is the last, the file may be cut short."
        )

    def _unspaced(self, data: bytes) -> bytes:
        """Remove spaces before an opening quote, which Arrow would otherwise read as text."""
        separator = re.escape(self.separator.encode())
        if f'{self.separator} "'.encode() not in data:
            return data
        quoted_field = rb"(^|[\r\n" + separator + rb']) *("[^"]*(?:""[^"]*)*")'
        return re.sub(quoted_field, rb"\1\2", data)

    def _require_closed_quotes(self, data: bytes, span: _Span) -> None:
        last = data.rindex(b'"')
        opens_field = last == 0 or data[last - 1] in b"\r\n" + self.separator.encode()
        if opens_field and data.count(b'"') % 2:
            line = span.line + len(data[: last + 1].splitlines()) - 1
            raise InputError(
                f"{self.file.name}, line {line}, opens a quote that is never closed. "
                "The file may be cut short."
            )

    def _refuse_swallowed_rows(self, table: pa.Table, data: bytes, span: _Span) -> None:
        if (start := swallowed_rows(table, self.separator)) is not None:
            line = span.line + data.count(b"\n", 0, max(data.find(f'"{start}'.encode()), 0))
            raise InputError(
                f"{self.file.name}, line {line}, opens a quote at {start[:40]!r} that takes in "
                "the rows below it. Close or remove that quote."
            )

    def _parse(self, data: bytes, span: _Span, wanted: list[int] | None) -> pa.Table:
        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(self.separator + BLANK):
                return "skip"
            ragged.append(row)
            return "error"

        fields = list(map(str, range(len(self.header))))
        reading = arrow_csv.ReadOptions(
            column_names=fields, use_threads=False, block_size=len(data) + 1
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(fields, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            include_columns=fields if wanted is None else list(map(str, wanted)),
        )
        try:
            return arrow_csv.read_csv(pa.py_buffer(data), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._ragged(data, span, ragged[0]) from error
            raise

    def _data_rows(self, table: pa.Table, span: _Span) -> pa.Table:
        if table.num_columns == 1:  # In a file of one column, an empty cell is a missing value.
            return table
        marks = [pc.utf8_length(pc.utf8_trim(cells, BLANK)).fill_null(0) for cells in table.columns]
        table = table.filter(pc.greater(reduce(pc.add, marks), 0))
        if not span.repeats_header:
            return table
        differences = [
            pc.not_equal(pc.utf8_trim_whitespace(cells.fill_null("")), name)
            for cells, name in zip(table.columns, self.header, strict=True)
        ]
        return table.filter(reduce(pc.or_, differences))

    def __call__(self, span: _Span, positions: Positions) -> pa.Table:
        data = self.file.read(span.start, span.stop)
        if not data.isascii():
            data = _decoded(data, self.encoding, self.file.name, span.line).encode()
        data = self._unspaced(data.rstrip(b"\x1a"))
        if not data.endswith(b"\n"):
            data += b"\n"
        chosen = range(len(self.names)) if positions is None else positions
        wanted = [self.kept[i] for i in chosen]
        # Only where the bytes hint at a row that is no data are all the columns needed.
        has_long_cells = b'"' in data and not _contains(data, _QUOTES_CLOSE_ON_THEIR_LINE)
        may_have_totals = span.stop == self.end and _TOTALS.search(data[-(2**12) :]) is not None
        blank_row = rf'(^|[\r\n])[ \t\xc2\xa0=_"{self.separator}-]+[\r\n]'
        if has_long_cells or may_have_totals or span.repeats_header or _contains(data, blank_row):
            if has_long_cells:
                self._require_closed_quotes(data, span)
            table = self._data_rows(self._parse(data, span, None), span)
            if has_long_cells:
                self._refuse_swallowed_rows(table, data, span)
            if may_have_totals:
                refuse_totals(table, self.file.name)
            table = table.select(wanted)
        else:
            table = self._parse(data, span, wanted)
        return table.rename_columns([self.names[i] for i in chosen])


def _note_encoding(file: Location, encoding: str | None, options: ReadOptions) -> None:
    if encoding not in (None, "utf-8", "utf-8-sig"):
        mend = "" if options.encoding else " If its text looks wrong, name another with --encoding."
        note(f"Read {file.name} in the encoding {encoding}.{mend}")


def _sniffed(
    lines: list[bytes], encoding: str | None, file: Location, missing: tuple[str, ...]
) -> Dialect:
    numbered = enumerate(lines[:_HEAD_LINES], 1)
    decoded = [_decoded(line, encoding or "utf-8", file.name, n) for n, line in numbered]
    return sniff(decoded, file.name, missing)


def read(file: Location, options: ReadOptions) -> Opened:
    with file.open() as stream:
        head = stream.read(_HEAD_BYTES)
    is_marked = head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    known = options.encoding or (_detected(head) if is_marked or b"\0" in head[:4096] else None)
    if known and known.startswith(_NOT_ASCII):
        _note_encoding(file, known, options)
        file = file.unpacked(
            partial(codecs.EncodedFile, data_encoding="utf-8", file_encoding=known)
        )
        opened = read(file, replace(options, encoding="utf-8"))
        return replace(opened, style=replace(opened.style or TextStyle(), encoding=known))
    known = known and known.removesuffix("-sig")
    if b"\0" in head[:4096]:
        raise InputError(
            f"{file.name} is not a text file: it holds NUL bytes. "
            "Give it the ending of its own format, or export it again."
        )
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[mark:].splitlines(keepends=True)
    if len(head) == _HEAD_BYTES and len(lines) > 1:
        lines.pop()
    evidence = _Evidence()
    evidence.add(b"".join(lines))
    early = known or evidence.encoding()
    dialect = _sniffed(lines, early, file, options.missing)
    header = dialect.header
    require_few_columns(len(header.names), file.name)
    start = mark + sum(map(len, lines[: header.lines]))
    newline = b"\n" if b"\n" in head else b"\r"
    # Files that were joined end to end repeat their header.
    can_repeat = len(header.names) > 1 and not header.extra and not header.names[-1].isdigit()
    repeatable = lines[header.lines - 1] if can_repeat else None
    spans = _scan(file, start, header.lines + 1, newline, evidence, repeatable)
    encoding = early if known or len(head) < _HEAD_BYTES else evidence.encoding()
    if early and encoding != early:  # The rest of the file has overruled its head.
        header = _sniffed(lines, encoding, file, options.missing).header
    _note_encoding(file, encoding, options)
    fields = [name.strip() for name in header.names]
    kept = tuple(i for i in range(len(fields)) if i not in dialect.unused)
    names = tuple(fields[i] or f"Unnamed: {i}" for i in kept)
    end, separator = spans[-1].stop if spans else 0, dialect.separator
    reader = _Reader(file, separator, encoding or "utf-8", tuple(fields), names, kept, end)
    header.report(file.name)
    if any(span.repeats_header for span in spans):
        note(f"Skipped the repeats of the header within {file.name}.")
    chunks = [
        StoredChunk(
            partial(reader, span), span.lines, 5 * (span.stop - span.start), is_counted=False
        )
        for span in spans
    ]
    ending = "\r\n" if lines[header.lines - 1].endswith(b"\r\n") else "\n"
    style = TextStyle("utf-8-sig" if mark else encoding, separator, ending)
    return Opened.of_table(chunks, names, dialect=separator, style=style)
