"""A table's columns as SPSS or Stata variables, with all that the source says of them."""

import datetime
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._read import text
from dratio._read.files import statistical
from dratio._read.metadata import Declared
from dratio._read.sample import Sample
from dratio._write.cells import Column, for_doubles, note_changes, whole_columns

KINDS = ("spss", "stata")
_STATA_LONG = 2_147_483_620
_STATA_WHOLE_TYPES = ("int8", "int16", "int32")
_LABELS = {
    "weight": "Weight to the target",
    r"weight_(\d+)": r"Replicate weight \1",
    "weight_for_(.+)": r"Weight for \1",
    r"variation_(\d+)": r"Weight from refit \1",
    "ratio": "Density ratio, target over source",
}
"""The label of each result, by the pattern of its name."""


@dataclass(frozen=True)
class Variable:
    name: str
    values: pd.Series
    """The cells, from which pyreadstat infers the stored type.

    Stata's .a to .z are letters here.
    """
    is_text: bool = False
    label: str | None = None
    value_labels: dict[Any, str] = field(default_factory=dict)
    format: str | None = None
    missing: list[Any] = field(default_factory=list)
    """SPSS's declared missing values and ranges, or the letters of Stata's."""
    measure: str | None = None
    display_width: int | None = None
    is_result: bool = False


@dataclass(frozen=True)
class StoredFile:
    """An SPSS or Stata file's cells exactly as stored, and pyreadstat's description of it."""

    kind: str
    cells: pd.DataFrame
    about: Any

    def definition(self, name: str) -> dict[str, Any]:
        about, shown = self.about, self.about.original_variable_types.get(name)
        is_text = about.readstat_variable_types[name] == "string"
        return {
            "is_text": is_text,
            "value_labels": about.variable_value_labels.get(name, {}),
            "format": None if shown == "unknown" else shown,
            "missing": about.missing_ranges.get(name, []),
        }


def stored_files(sample: Sample | None, names: Iterable[str]) -> list[StoredFile]:
    """The source's files with these columns, if they are all SPSS or Stata files."""
    if sample is None or any(file.kind not in KINDS for file in sample.storage.locations):
        return []
    files, wanted = [], set(names)
    for file in sample.storage.locations:
        load = statistical.loader(file, sample.options.encoding)
        own = load(metadataonly=True)[1].column_names
        columns = [name for name in own if name in wanted] or own[:1]
        cells, about = load(usecols=columns, user_missing=True, disable_datetime_conversion=True)
        files.append(StoredFile(file.kind, cells, about))
    return files


def _numbers(values: Iterable[Any], number: type) -> pd.Series:
    """Numbers of one Python type, with gaps and Stata's letters left as they are."""
    return pd.Series(
        [None if pd.isna(v) else v if isinstance(v, str) else number(v) for v in values],
        dtype=object,
    )


def _letters(values: Iterable[Any], labels: Iterable[Any]) -> list[str]:
    return sorted({value for value in (*values, *labels) if isinstance(value, str)})


def _copied(column: Column, files: list[StoredFile], kind: str) -> Variable | None:
    """The variable as it is stored, if the source's files are of this kind and agree on it."""
    name = column.origin or ""
    if not files or any(file.kind != kind or name not in file.cells for file in files):
        return None
    definition, about = files[0].definition(name), files[0].about
    if any(file.definition(name) != definition for file in files):
        return None
    values = pd.concat([file.cells[name] for file in files], ignore_index=True)
    if definition["is_text"]:
        cells = ["" if pd.isna(cell) else cell for cell in values]
        if kind == "spss" and (width := (definition["format"] or "")[1:]).isdigit():
            # SPSS pads text with spaces, and pyreadstat takes the width of the longest cell.
            cells[0] += " " * (int(width) - len(cells[0].encode()))
        values = pd.Series(cells, dtype=object)
    elif kind == "stata":
        is_whole = all(f.about.readstat_variable_types[name] in _STATA_WHOLE_TYPES for f in files)
        tagged = values if values.dtype.kind not in "iuf" else ()
        definition["missing"] = _letters(tagged, definition["value_labels"])
        if _letters(tagged, ()):
            values = _numbers(values, int if is_whole else float)
        else:
            values = values.astype(float).astype("Int32" if is_whole else float)
    else:
        values = values.astype(float)
    measure = about.variable_measure.get(name)
    return Variable(
        column.name,
        values,
        label=about.column_names_to_labels[name],
        measure=measure if measure in ("nominal", "ordinal", "scale") else None,
        display_width=about.variable_display_width.get(name),
        **definition,
    )


def _converted(column: Column, kind: str) -> Variable:
    """The column's values as numbers, dates or text."""
    column = for_doubles(column)
    name, values, types = column.name, column.values, column.types
    if types and types <= {int, bool}:
        numbers = pd.Series(np.array(values, float))
        width = max(8, len(f"{numbers.abs().max():.0f}") + 1)
        if kind == "stata" and numbers.abs().max() <= _STATA_LONG:
            numbers = numbers.astype("Int32")
        return Variable(name, numbers, format=f"F{width}.0" if kind == "spss" else f"%{width}.0f")
    if types <= {int, float}:
        return Variable(name, pd.Series(np.array(values, float)))
    if types <= {datetime.timedelta, pd.Timedelta}:
        seconds = np.array([None if v is None else v.total_seconds() for v in values], float)
        note_changes("The durations in {} are in seconds.", [name] * (kind == "stata"))
        return Variable(name, pd.Series(seconds), format="TIME11" if kind == "spss" else None)
    if types in ({datetime.date}, {datetime.datetime}, {datetime.time}):
        return Variable(name, pd.Series(values, dtype=object))
    cells = [cell or "" for cell in column.as_text().values]
    return Variable(name, pd.Series(cells, dtype=object), is_text=True)


def _with_labels(variable: Variable, declared: Declared, kind: str) -> Variable:
    """Attach the value labels that the format allows.

    Stata labels only whole numbers, and dates are labelled in neither format.
    """
    labels: dict[Any, str] = {}
    if variable.is_text and kind == "spss":
        labels = dict(declared.value_labels)
    elif variable.values.dtype.kind in "if":
        codes = pd.to_numeric(pd.Series(list(declared.value_labels), dtype=object), errors="coerce")
        for code, label in zip(codes.tolist(), declared.value_labels.values(), strict=True):
            if kind == "spss" and not np.isnan(code):
                labels[float(code)] = label
            elif code % 1 == 0 and abs(code) <= _STATA_LONG:
                labels[int(code)] = label
    is_short = len(labels) < len(declared.value_labels)
    note_changes("The format cannot hold all value labels of {}.", [variable.name] * is_short)
    return replace(variable, label=declared.label or None, value_labels=labels)


def _reasons(name: str, files: list[StoredFile]) -> pd.Series:
    """The label or code of each row's stored value.

    For a missing value, that says why it is missing.
    """
    parts = []
    for file in files:
        cells = file.cells.get(name, pd.Series(None, file.cells.index, object))
        labels = file.about.variable_value_labels.get(name, {})
        names = {
            code: labels.get(code) or "." * isinstance(code, str) + text.label(code)
            for code in cells.dropna().unique()
        }
        parts.append(cells.astype(object).map(names))
    return pd.concat(parts, ignore_index=True)


def _with_declared_missing(
    variable: Variable, name: str, files: list[StoredFile], kind: str
) -> Variable:
    """Restore the source's kinds of missing value, with their labels and this format's codes."""
    if not any(
        name in f.about.missing_ranges or name in f.about.missing_user_values for f in files
    ):
        return variable
    if variable.is_text and all(name in file.cells for file in files):
        stored = pd.concat([file.cells[name] for file in files], ignore_index=True)
        if all(file.definition(name)["is_text"] for file in files):
            note_changes("The missing codes of {} are written as ordinary text.", [variable.name])
            return replace(variable, values=stored.fillna("").astype(object))
    reasons = _reasons(name, files).where(variable.values.isna())
    distinct = sorted(reasons.dropna().unique())
    if variable.values.dtype.kind not in "if" or len(distinct) > len(string.ascii_lowercase):
        note_changes(
            "The declared missing values of {} are written as ordinary missing values.",
            [variable.name],
        )
        return variable
    if not distinct:
        return variable
    values = variable.values.astype(float)
    if kind == "stata":
        codes: list[Any] = list(string.ascii_lowercase[: len(distinct)])
        missing = codes
    else:
        below = np.floor(np.nanmin([0, *values[np.isfinite(values)], *variable.value_labels]))
        codes = [float(below - 1 - number) for number in range(len(distinct))]
        missing = [{"lo": codes[-1], "hi": codes[0]}]
    note_changes("The declared missing values of {} have new codes, with labels.", [variable.name])
    coded = reasons.map(dict(zip(distinct, codes, strict=True))).astype(object)
    number = int if variable.values.dtype.kind == "i" else float
    labels = {code: text for code, text in variable.value_labels.items() if text not in distinct}
    return replace(
        variable,
        values=_numbers(coded.where(reasons.notna(), values), number),
        value_labels=labels | dict(zip(codes, distinct, strict=True)),
        missing=missing,
    )


def _result(variable: Variable, kind: str) -> Variable:
    """Label and format a column that dratio made.

    SPSS would otherwise show a weight of 0.004 as .00.
    """
    matches = ((re.fullmatch(name, variable.name), own) for name, own in _LABELS.items())
    labels = (found.expand(own) for found, own in matches if found)
    variable = replace(variable, label=next(labels, None), is_result=True)
    if variable.format or variable.values.dtype.kind != "f":
        return variable
    sizes = variable.values.abs()
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)].to_numpy()
    usual, largest = (np.median(sizes), sizes.max()) if len(sizes) else (1.0, 1.0)
    decimals = int(np.clip(5 - np.floor(np.log10(usual)), 6, 16))
    width = min(decimals + len(f"{largest:.0f}") + 2, 40)
    shown = f"F{width}.{decimals}" if kind == "spss" else f"%{width}.{decimals}f"
    return replace(variable, format=shown, measure="scale", display_width=width)


def variables_of(
    chunks: Iterable[pa.Table], sample: Sample | None, files: list[StoredFile], kind: str
) -> Iterator[Variable]:
    for column in whole_columns(chunks, sample):
        if sample is None or column.origin is None:
            yield _result(_converted(column, kind), kind)
        elif variable := _copied(column, files, kind):
            yield variable
        else:
            variable = _with_labels(_converted(column, kind), sample.about(column.origin), kind)
            yield _with_declared_missing(variable, column.origin, files, kind)
