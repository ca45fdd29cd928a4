"""Margins written as a table of variable, level and value."""

import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data.columns import MISSING
from dratio._read import text
from dratio._read.files import readers
from dratio._read.files.read import read
from dratio._read.names import key, listed
from dratio._read.sample import Sample

NUMBER_FORMATS = "dratio_number_formats"
"""The key in a frame's `attrs` for its decimal mark, as the user stated and as the file suggests.
"""

_HEADINGS = (
    ("variable", "var", "column", "margin", "name", "question"),
    ("level", "category", "group", "band"),
    ("value", "share", "total", "count", "n", "proportion", "percent", "target", "freq"),
)
_SEPARATORS = (" x ", " \u00d7 ", "\u00d7", "*", ":", "|", " by ", " & ", ";", ",")
_MEAN = ("mean", "(mean)", "average")
_TOTAL = ("total", "all", "sum")


def of_file(file: str | os.PathLike[str] | Sample) -> pd.DataFrame:
    """The cells of a table in any format, with what is known of its decimal mark."""
    sample = file if isinstance(file, Sample) else read(file)
    stated = next((name for name in sample.options.formats if name in text.FORMATS["number"]), None)
    suggested = "comma" if any(origin.dialect == ";" for origin in sample.storage.origins) else None
    for line in sample.notes:
        note(line)
    frame = pd.concat(readers.frames(sample))
    frame.attrs[NUMBER_FORMATS] = stated, suggested
    return frame


def _three_columns(frame: pd.DataFrame) -> pd.DataFrame:
    names = [key(str(name)) for name in frame.columns]
    places = [next((names.index(h) for h in known if h in names), None) for known in _HEADINGS]
    if None not in places:
        return frame.iloc[:, places]
    if len(names) != 3 or places[:2] == [None, None]:
        raise InputError(
            f"A table of margins has the columns {listed(list(map(str, frame.columns)))}. "
            "Head it with variable, level and value, and give one row for each level. "
            "For a table with a row for each cell, use dratio.Counts (--target-counts)."
        )
    return frame


def _cells(column: pd.Series) -> list[str]:
    return ["" if pd.isna(cell) else text.label(cell).strip() for cell in column.tolist()]


def _values(column: pd.Series, stated: str | None, suggested: str | None) -> Array:
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan)
    written = pa.array([cell or None for cell in _cells(column)], pa.string())
    spellings = [stated] if stated else [suggested or "dot", "dot", "comma"]
    readings = [text.parse(written, spelling) for spelling in spellings]
    typed = np.array([cell if isinstance(cell, float) else np.nan for cell in column], float)
    readings = [np.where(np.isnan(typed), values, typed) for values in readings]
    return min(readings, key=lambda values: np.isnan(values).sum())


def _split(variable: str, levels: list[str]) -> tuple[Any, list[Any]]:
    """Split a crossed margin, such as "sex x educ", into its columns and their levels.

    The names and the levels have the same mark between them.
    """
    for mark in _SEPARATORS:
        names = tuple(name.strip() for name in variable.split(mark))
        cells = [tuple(part.strip() for part in level.split(mark)) for level in levels]
        if len(names) > 1 and any(len(cell) > 1 for cell in cells):
            return names, [cell if len(cell) > 1 else cell[0] for cell in cells]
    return variable, list(levels)


def _without_total(levels: list[str], values: list[float]) -> tuple[list[str], list[float]]:
    is_total = levels[-1].lower() in _TOTAL and np.isclose(values[-1], sum(values[:-1]), 0.005)
    return (levels[:-1], values[:-1]) if is_total else (levels, values)


def repeats_by_group(frame: pd.DataFrame) -> bool:
    """Whether margins seem to be by group: their table has a spare column, and repeats a level."""
    named = _three_columns(frame).iloc[:, :2].dropna(how="all")
    pairs = named.assign(**{str(named.columns[0]): named.iloc[:, 0].ffill()})
    return frame.shape[1] > 3 and bool(pairs.duplicated().any())


def as_pairs(frame: pd.DataFrame) -> list[tuple[Any, Any]]:
    """Each variable with its mean, or with a series of its levels' values.

    A row without a variable continues the one above.
    """
    stated, suggested = frame.attrs.get(NUMBER_FORMATS, (None, None))
    frame = _three_columns(frame)
    variables, levels, written = (_cells(frame.iloc[:, i]) for i in range(3))
    values = _values(frame.iloc[:, 2], stated, suggested)
    found: dict[str, list[int]] = {}
    names_of: dict[str, str] = {}
    variable = ""
    for row in range(len(frame)):
        variable = variables[row] or variable
        if not levels[row] and not written[row]:
            continue
        if not variable or np.isnan(values[row]):
            raise InputError(
                f"Data row {row + 1} of the margins has the variable {variable!r}, the level "
                f"{levels[row]!r} and the value {written[row]!r}. Give it a variable and a number."
            )
        found.setdefault(names_of.setdefault(key(variable), variable), []).append(row)
    pairs: list[tuple[Any, Any]] = []
    for variable, rows in found.items():
        means = [row for row in rows if levels[row].lower() in {*_MEAN, *text.MISSING_MARKERS}]
        if len(rows) > 1:  # Among other levels, "average" is a level, and so is a blank.
            means = [row for row in means if "mean" in levels[row].lower()]
        pairs += [(variable, float(values[row])) for row in means]
        if rows := [row for row in rows if row not in means]:
            own = _without_total([levels[row] or MISSING for row in rows], list(values[rows]))
            names, cells = _split(variable, own[0])
            pairs.append((names, pd.Series(own[1], pd.Index(cells, object, tupleize_cols=False))))
    return pairs
