"""Working out a table's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from dratio._core.errors import InputError, note, warn
from dratio._read.text import MISSING_WORDS

BLANK = " \t\u00a0-=_"
"""A row of only these characters is a ruled line or a missing value, and not data."""

_SEPARATORS = "\t;|,"  # A tie goes to the first, since commas also occur inside numbers.
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d([eE][+-]?\d+)?\s*")
_NUMBER_OR_DATE = re.compile(rf"{_NUMBER.pattern}|\s*\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}([ T].*)?")
_IMPORT_ID = re.compile(r"""\s*\{\s*["']ImportId["']\s*:""")
_QUESTION = re.compile(r"(?s)(\S+\s+){2,}\S+\?|(Open-Ended )?Response")
_NO_ANSWER = re.compile(
    r"(?i)\s*(refused|unknown|declined|skipped|dk|don.?t know|no (answer|response)"
    r"|not (asked|stated|applicable|available|sure)|prefer not to (say|answer))\s*"
)
"""Words for no answer.

A first row of these, above numbers, is a respondent and not a row of units.
"""
_ANSWER_BOXES = ("Response", "Open-Ended Response")
_EXTRA_HEADERS = 3

Row = tuple[int, list[str]]
"""The number of a row's last line, and its cells."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: int
    """The number of lines before the data."""
    titles: int = 0
    """The number of rows above the names."""
    extra: int = 0
    """The number of rows of questions, units or codes under the names."""
    guess: str | None = None
    """A cell from the extra header rows, if no survey tool's signature shows that they are such."""

    def report(self, name: str) -> None:
        if self.titles:
            note(f"Skipped {self.titles} row(s) above the header of {name}.")
        skipped = f"Skipped {self.extra} extra header row(s) of {name}"
        if self.guess:
            warn(
                f"{skipped}, with cells such as {self.guess[:60]!r}. If that is a row of data, "
                "name its words for no answer with --missing."
            )
        elif self.extra:
            note(f"{skipped}.")


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: Header
    unused: frozenset[int] = frozenset()
    """The positions of the fields that have no name and no values."""


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _records(lines: list[str], separator: str) -> list[Row]:
    """The rows that are not blank."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    limit = csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            if any(cell.strip() for cell in row) and not row[0].lower().startswith("sep="):
                rows.append((reader.line_num, row))
    except csv.Error:
        pass  # The rows before it are enough to go on.
    finally:
        csv.field_size_limit(limit)
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of fields, and the share of rows that have it."""
    widths = Counter(len(row) for _, row in rows)
    width, count = max(widths.items(), key=lambda item: (item[1], item[0] > 1), default=(1, 0))
    return width, count / max(len(rows), 1)


def _is_data(row: list[str]) -> bool:
    """Whether a row is mostly numbers. Those that count up, as years do, can still be names."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    if 2 * len(numbers) < len(row):
        return False
    if not all(number.isdigit() for number in numbers):
        return True
    counts_up = list(map(int, numbers)) == sorted(set(map(int, numbers)))
    return not (counts_up and (len(numbers) > 1 or numbers == ["0"]))


def _is_title(row: list[str], width: int) -> bool:
    filled = sum(bool(cell.strip()) for cell in row)
    return (
        len(row) != width
        or (2 * filled <= width and not all(row[1:]))
        or (row[0].startswith("# ") and filled == 1)
    )


def _is_word(cell: str) -> bool:
    cell = cell.strip().lower()
    return cell not in MISSING_WORDS and any(map(str.isalpha, cell))


def _describing_cell(row: list[str], below: list[list[str]]) -> str | None:
    """A cell which shows that a row describes its columns: words over numbers, or a question."""
    if any(map(_NUMBER_OR_DATE.fullmatch, row)):
        return None
    over_numbers, questions, repeated = [], [], 0
    for cell, column in zip(row, zip(*below, strict=False), strict=False):
        values = [value for value in column if value.strip().lower() not in MISSING_WORDS]
        if not _is_word(cell) or len(values) < 3:
            continue
        if cell in values:
            repeated += 1
        elif all(map(_NUMBER_OR_DATE.fullmatch, values)):
            over_numbers.append(cell)
        elif cell.rstrip().endswith("?") and " " in cell:
            questions.append(cell)
    signs = questions + over_numbers
    # One is enough if it is a whole question, or a survey tool's name for an answer box.
    is_plain = any(_QUESTION.fullmatch(cell.strip()) for cell in over_numbers)
    return signs[0] if is_plain or (len(signs) >= 2 and not repeated) else None


def _with_extra_rows(header: Header, body: list[Row], missing: Sequence[str]) -> Header:
    for count, (line, row) in enumerate(body[:_EXTRA_HEADERS], 1):
        if any(map(_IMPORT_ID.match, row)):
            return replace(header, lines=line, extra=count)
    below = [row for _, row in body[_EXTRA_HEADERS:] if len(row) == len(header.names)]
    below = [row for row in below if row != header.names]
    for count, (line, row) in enumerate(body[:_EXTRA_HEADERS], 1):
        answers = ["" if c.strip() in missing or _NO_ANSWER.fullmatch(c) else c for c in row]
        if (cell := _describing_cell(answers, below)) is None:
            break
        header = replace(header, lines=line, extra=count, guess=header.guess or cell)
    return header


def _filled(left: str, cell: str) -> str:
    return cell or left


def _names_of_grids(rows: list[Row]) -> list[str] | None:
    """Recognise a second header row that names the items of a survey tool's question grids.

    Unlike a header under a title, that row does not name the other columns.
    """
    if len(rows) < 2:
        return None
    first, second = ([cell.strip() for cell in row] for _, row in rows[:2])
    items = [i for i, cell in enumerate(first) if not cell]
    if len(first) != len(second) or not first[0] or not items or len(first) - len(items) < 2:
        return None
    are_named = all(map(_is_word, (second[i] for i in items)))
    names_all = not any(cell in ("", *_ANSWER_BOXES) for cell in second)
    if not are_named or names_all or any(map(_NUMBER_OR_DATE.fullmatch, second)):
        return None
    names = [above or item for above, item in zip(first, second, strict=True)]
    questions: list[str] = list(accumulate(first, _filled))
    return [
        name if names.count(name) == 1 or name == question else f"{question} {name}"
        for name, question in zip(names, questions, strict=True)
    ]


def _header_row(rows: list[Row], width: int, name: str) -> int:
    if not rows:
        raise InputError(f"{name} has no header and no rows. Export it again.")
    if width > 1:
        for at, (_, row) in enumerate(rows):
            if not _is_title(row, width) or (len(row) == width and _names_of_grids(rows[at:])):
                return at
        return 0
    # One column. A first line that stands apart is its title.
    return int(len(rows) > 2 and rows[1][0] > rows[0][0] + 1 and not _is_data(rows[1][1]))


def find_header(rows: list[Row], width: int, name: str, missing: Sequence[str]) -> Header:
    at = _header_row(rows, width, name)
    line, names = rows[at]
    if _is_data(names):
        raise InputError(
            f"{name} has no header: line {line} holds numbers. Add a first line of column names."
        )
    if completed := _names_of_grids(rows[at:]):
        item = next(new for new, old in zip(completed, names, strict=True) if not old.strip())
        return Header(completed, rows[at + 1][0], titles=at, extra=1, guess=item)
    return _with_extra_rows(Header(names, line, titles=at), rows[at + 1 :], missing)


def _under_a_shorter_header(rows: list[Row], at: int, separator: str, name: str) -> Dialect | None:
    """The dialect of a file whose header has fewer fields than its rows, if this is such a file."""
    (above_line, above), (line, row) = rows[at - 1 : at + 1]
    width = len(row)
    if len(above) == width - 1 and not any(row[-1].strip() for _, row in rows[at:]):
        # Only the rows end in a separator.
        return Dialect(separator, Header([*above, ""], above_line, at - 1), frozenset([width - 1]))
    if len(above) == 1 and width == 2 and separator == "," and is_number(",".join(row)):
        return Dialect(";", Header(above, above_line, at - 1))  # One column with decimal commas
    is_full = len(above) > 1 and all(cell.strip() for cell in above)
    if _is_data(row) or (is_full and any(map(is_number, row)) and above_line == line - 1):
        raise InputError(
            f"{name}, line {line}, has {width} fields and the header on line {above_line} has "
            f"{len(above)}. Make them agree."
        )
    return None


def sniff(lines: list[str], name: str, missing: Sequence[str]) -> Dialect:
    text = "".join(lines)
    tried = {s: _records(lines, s) for s in _SEPARATORS if s in text or s == ","}
    widths = {separator: _usual_width(rows) for separator, rows in tried.items()}
    separator = max(tried, key=lambda s: widths[s][1] if widths[s][0] > 1 else 0)
    rows, width = tried[separator], widths[separator][0]
    at = _header_row(rows, width, name)
    if at > 0 and width > 1 and (found := _under_a_shorter_header(rows, at, separator, name)):
        return found
    header = find_header(rows, width, name, missing)
    unused = [
        i
        for i, cell in enumerate(header.names)
        if not cell.strip() and not any("".join(row[i : i + 1]).strip() for _, row in rows[at:])
    ]
    return Dialect(separator, header, frozenset(unused))
