"""Finding rows that parse but are not data: a line of totals, or rows inside a stray quote."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.errors import InputError
from dratio._read import text
from dratio._read.cells import cells_of, values_of
from dratio._read.files.dialect import is_number

TOTALS = r"(grand )?totals?|sum|summe|gesamt"
_LABEL = re.compile(rf"\s*({TOTALS})\s*:?\s*", re.IGNORECASE)


def _ends_in_sum(column: pa.ChunkedArray) -> bool:
    """Whether the last value is the sum of the others, or more if those are the last of many."""
    cells = cells_of(pa.table([column], ["cells"]), 0)
    for format in text.FORMATS["number"]:
        values = values_of(cells, "number", format, ())
        above = values[:-1][np.isfinite(values[:-1])]
        if np.count_nonzero(above) < 2:
            continue
        if np.isclose(values[-1], above.sum(), rtol=0.005):
            return True
        if len(above) >= 10 and (above >= 0).all() and values[-1] > above.sum():
            return True
    return False


def refuse_totals(table: pa.Table, name: str) -> None:
    """Refuse a table that ends in a row of totals.

    A word such as "Total" counts only if the rest of its row bears it out.
    """
    if len(table) < 3:
        return
    last = [column[-1].as_py() for column in table.columns]
    labels = [cell for cell in last if isinstance(cell, str) and _LABEL.fullmatch(cell)]
    if not labels:
        return
    is_alone = len(last) > 2 and sum(cell is not None for cell in last) == 1
    if is_alone or any(map(_ends_in_sum, table.columns)):
        raise InputError(f"The last row of {name} is {labels[0]!r}, and not data. Delete it.")


def _holds_rows(host: list[str], position: int, separator: str) -> bool:
    """Whether a quoted cell's lines would be whole rows, with numbers where its row has them."""
    line = separator.join(host)
    rows = [row.split(separator) for row in line.splitlines() if row]
    if len(rows) < 2 or any(len(row) != len(host) for row in rows):
        return False
    numeric = [i for i, cell in enumerate(host) if i != position and is_number(cell)]
    if not numeric:
        return len(rows) > 2 and f"{separator} " not in line
    return all(is_number(row[i]) or not row[i] for row in rows for i in numeric)


def swallowed_rows(table: pa.Table, separator: str) -> str | None:
    """The start of a cell in which a stray quote runs on to the next, over the rows between."""
    for position, column in enumerate(table.columns if table.num_columns > 1 else ()):
        suspects = pc.and_(pc.match_substring(column, "\n"), pc.match_substring(column, separator))
        # An export that has many cells of several lines quotes them on purpose.
        rows = table.filter(suspects)
        for row in rows.to_pylist() if len(rows) <= max(2, len(table) // 20) else ():
            host = [cell or "" for cell in row.values()]
            if _holds_rows(host, position, separator):
                return host[position].splitlines()[0]
    return None
