"""Working out a delimited file's separator and header from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from dratio._core.errors import InputError

_SEPARATORS = "\t;|,"  # A tie goes to the first, since commas also occur inside numbers.
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]
    lines: int
    """Lines up to and including the header."""
    unused: frozenset[int] = frozenset()
    """Fields with no name and no values."""


def _records(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its last line."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    try:
        for row in reader:
            if any(cell.strip() for cell in row) and not row[0].lower().startswith("sep="):
                rows.append((reader.line_num, row))
    except csv.Error:
        pass  # A field beyond the module's limit. The rows before it are enough to go on.
    return rows


def _usual_width(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    widths = Counter(len(row) for _, row in rows)
    return max(widths.items(), key=lambda item: (item[1], item[0] > 1), default=(1, 0))


def _is_data(row: list[str]) -> bool:
    """Names may be numbers if they count up, as years and pandas' own do."""
    numbers = [cell.strip() for cell in row if _NUMBER.fullmatch(cell)]
    counting = all(n.isdigit() for n in numbers) and list(map(int, numbers)) == sorted(
        set(map(int, numbers))
    )
    return 2 * len(numbers) >= len(row) and not (
        counting and (len(numbers) > 1 or numbers == ["0"])
    )


def _is_title(row: list[str], width: int) -> bool:
    filled = sum(bool(cell.strip()) for cell in row)
    return (
        len(row) != width
        or (2 * filled <= width and not all(row[1:]))
        or (row[0].startswith("# ") and filled == 1)
    )


def sniff(lines: list[str], name: str) -> Dialect:
    tried = {separator: _records(lines, separator) for separator in _SEPARATORS}
    widths = {separator: _usual_width(rows) for separator, rows in tried.items()}
    separator = max(_SEPARATORS, key=lambda s: widths[s][1] if widths[s][0] > 1 else 0)
    rows, width = tried[separator], widths[separator][0]
    if not rows:
        raise InputError(f"{name} has no header and no rows. Export it again.")
    if width == 1:
        # One column. A first line that stands apart is its title.
        titled = len(rows) > 2 and rows[1][0] > rows[0][0] + 1 and not _is_data(rows[1][1])
        at, separator = int(titled), "," if widths[","][0] == 1 else separator
    else:
        at = next((i for i, (_, row) in enumerate(rows) if not _is_title(row, width)), 0)
    line, header = rows[at]
    if at > 0 and width > 1:
        above_line, above = rows[at - 1]
        if len(above) == width - 1 and not any(row[-1].strip() for _, row in rows[at:]):
            # Only the rows end in a separator.
            return Dialect(separator, [*above, ""], above_line, frozenset([width - 1]))
        if (
            len(above) == 1
            and width == 2
            and separator == ","
            and _NUMBER.fullmatch(",".join(header))
        ):
            return Dialect(";", above, above_line)  # One column with decimal commas
        near = (
            len(above) > 1
            and all(cell.strip() for cell in above)
            and any(map(_NUMBER.fullmatch, header))
        )
        if _is_data(header) or (near and above_line == line - 1):
            raise InputError(
                f"{name}, line {line}, has {width} fields and the header on line {above_line} has "
                f"{len(above)}. Make them agree."
            )
    if _is_data(header):
        raise InputError(
            f"{name} has no header: line {line} holds numbers. Add a first line of column names."
        )
    unused = [
        i
        for i in range(len(header))
        if not any("".join(row[i : i + 1]).strip() for _, row in rows[at:])
    ]
    return Dialect(separator, header, line, frozenset(unused))
