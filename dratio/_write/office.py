"""Writing Excel, SPSS and Stata files. None can be written in parts, so the table is held whole."""

import datetime
import io
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read import text
from dratio._read.files import statistical
from dratio._read.files.formats import optional
from dratio._read.metadata import Declared
from dratio._read.names import listed
from dratio._read.sample import Sample
from dratio._write import signatures

_SHEET_SHAPE = 2**20 - 1, 2**14
_EXACT = 10**15  # All three formats hold numbers as doubles, and Excel shows 15 digits.
_LONGEST_NAME = {"spss": 64, "stata": 32}
_RESERVED = {
    "spss": re.compile("(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"),
    "stata": re.compile(r"byte|double|float|if|in|int|long|str(\d+|L)|using|with"),
}
_PLAIN_NUMBER = r"-?(0|[1-9]\d{{0,14}})({}\d+)?(e[+-]\d\d)?"
_SHEET_TYPES = (str, int, float, Decimal, datetime.date, datetime.time, datetime.timedelta)
_SHARED = {
    "column_labels": "column_names_to_labels",
    "variable_value_labels": "variable_value_labels",
    "variable_format": "original_variable_types",
}
_ABOUT = {
    "spss": _SHARED
    | {n: n for n in ("missing_ranges", "variable_measure", "variable_display_width")},
    "stata": _SHARED | {"missing_user_values": "missing_user_values"},
}
"""What pyreadstat's writers take for each column, and what its readers call that."""


def typed(cells: pd.Series, sample: Sample) -> pd.Series:
    """A text file's column as numbers, if that loses nothing: 007 and long ids stay text."""
    given = cells.dropna().astype("string").str.strip()
    given = given[~given.str.lower().isin(text.MISSING_MARKERS)]
    written = pa.array(given, pa.string())
    stated = {*sample.options.formats}.intersection(text.FORMATS["number"])
    is_clear = len(text.ambiguous(written, "number")) < given.str.contains("[.,]").sum()
    if not stated and all(origin.dialect == "," for origin in sample.storage.origins):
        stated = {"dot"}
    for format, mark in zip(text.FORMATS["number"], (r"\.", ","), strict=True):
        is_settled = is_clear or format in stated or not given.str.contains(mark).any()
        if len(given) and is_settled and given.str.fullmatch(_PLAIN_NUMBER.format(mark)).all():
            numbers = given.str.replace(",", ".").astype(float).reindex(cells.index)
            return numbers if given.str.contains("[.,e]").any() else numbers.astype("Int64")
    return cells


def _for_sheet(cell: Any) -> Any:
    """What Excel would round or cannot hold becomes text. Its dates start in 1900."""
    is_long = isinstance(cell, int) and abs(cell) >= _EXACT
    is_early = isinstance(cell, datetime.date) and cell.year < 1900
    is_held = isinstance(cell, _SHEET_TYPES) and cell not in (np.inf, -np.inf)
    return cell if is_held and not is_long and not is_early else str(cell)


def _sheet_format(cells: pd.Series) -> str:
    first = next(iter(cells.dropna()), None)
    if isinstance(first, datetime.datetime):
        has_times = any(
            getattr(c, "time", datetime.time)() != datetime.time() for c in cells.dropna()
        )
        return "yyyy-mm-dd hh:mm:ss" if has_times else "yyyy-mm-dd"
    if isinstance(first, datetime.time | datetime.timedelta):
        return "[h]:mm:ss"
    return "0" if cells.dtype.kind in "iu" else "General"


def write_excel(path: Path, frame: pd.DataFrame) -> None:
    if any(np.greater(frame.shape, _SHEET_SHAPE)):
        raise InputError(
            f"A sheet cannot hold {len(frame):,} rows of {frame.shape[1]:,} columns. "
            "Write .csv or .parquet."
        )
    settings = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "in_memory": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd",
    }
    unsigned = io.BytesIO()
    with optional("xlsxwriter", "excel").Workbook(unsigned, settings) as book:
        book.set_custom_property(signatures.NAME, signatures.UNSIGNED)
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.add_write_handler(str, lambda own, *cell: own.write_string(*cell))
        sheet.write_row(0, 0, list(map(str, frame)), book.add_format({"bold": True}))
        for number, (name, cells) in enumerate(frame.items()):
            shown = _sheet_format(cells)
            style = None if shown == "General" else book.add_format({"num_format": shown})
            values = [None if pd.isna(cell) else _for_sheet(cell) for cell in cells.tolist()]
            if sheet.write_column(1, number, values, style):
                raise InputError(f"A cell of {name!r} is too long for a sheet. Write .csv.")
        sheet.autofit()
    path.write_bytes(signatures.signed_workbook(unsigned.getvalue()))


def _valid_names(names: Sequence[str], own: Mapping[str, str], kind: str) -> dict[str, str]:
    """The result's own columns choose first, and then those whose names need no change."""
    valid: dict[str, str] = {}
    illegal = r"[^\w.@#$]|\.$" if kind == "spss" else r"\W"
    fold = str.casefold if kind == "spss" else str
    taken: set[str] = set()
    for name in sorted(names, key=lambda name: (name in own, bool(re.search(illegal, name)))):
        new = re.sub(illegal, "_", name)
        if not re.match(r"[^\W\d_]|@" if kind == "spss" else r"\D", new) or _RESERVED[
            kind
        ].fullmatch(new):
            new = f"v_{new}"
        stem = new.encode()[: _LONGEST_NAME[kind]].decode(errors="ignore")
        spares = (f"{stem[: _LONGEST_NAME[kind] // 2]}_{number}" for number in count(1))
        new = valid[name] = next(n for n in chain([stem], spares) if fold(n) not in taken)
        taken.add(fold(new))
    if changed := [f"{name} as {new}" for name, new in valid.items() if name != new]:
        note(f"Wrote {listed(changed)}, since the format limits names.")
    return valid


def _storable(cells: pd.Series, kind: str) -> tuple[pd.Series, str | None]:
    """The cells as numbers, dates or text, and how to show them if not as usual."""
    if cells.dtype.kind in "biu":
        if (largest := np.abs(cells.to_numpy(float, na_value=0)).max(initial=0)) < _EXACT:
            width = max(8, len(f"{largest:.0f}") + 1)
            shown = f"F{width}.0" if kind == "spss" else f"%{width}.0f"
            return pd.Series(cells.to_numpy(float, na_value=np.nan)), shown
    elif cells.dtype.kind == "m":
        return cells.dt.total_seconds(), "TIME11" if kind == "spss" else None
    elif cells.dtype.kind == "f":
        return cells.astype(float), None
    values = cells.astype(object).where(cells.notna(), None)
    types = set(map(type, values.dropna()))
    if types == {Decimal}:
        return values.astype(float), None
    if types == {pd.Timestamp}:
        return cells.dt.tz_localize(None), None
    if types in ({datetime.date}, {datetime.time}):
        return values, None
    return values.map(lambda cell: "" if cell is None else text.label(cell)).astype(object), None


def _coded_labels(labels: Mapping[str, str], cells: pd.Series, kind: str) -> dict[Any, str]:
    """Stata labels only whole numbers."""
    if cells.dtype.kind != "f":
        return dict(labels) if kind == "spss" else {}
    numbers = {float(code): label for code, label in labels.items()}
    return numbers if kind == "spss" else {int(c): s for c, s in numbers.items() if c % 1 == 0}


def write_statistical(
    path: Path, kind: str, frame: pd.DataFrame, sample: Sample | None, own: Mapping[str, str]
) -> None:
    """`own` has the sample's name for each column that comes from it.

    Where the sample is one file of this format, those columns are copied as they are stored.
    """
    library = optional("pyreadstat", "stats")
    names = _valid_names(list(frame), own, kind)
    columns = {}
    about: dict[str, Any] = {key: {} for key in _ABOUT[kind]}
    for name, new in names.items():
        columns[name], shown = _storable(frame[name], kind)
        declared = sample.about(own[name]) if sample and name in own else Declared()
        about["column_labels"][new] = declared.label or (name if name != new else None)
        if shown:
            about["variable_format"][new] = shown
        if labels := _coded_labels(declared.value_labels, columns[name], kind):
            about["variable_value_labels"][new] = labels
    if sample and [file.kind for file in sample.storage.locations] == [kind]:
        load = statistical.loader(sample.storage.locations[0], sample.options.encoding)
        raw = {"user_missing": True, "disable_datetime_conversion": True}
        stored, stated = load(usecols=[*own.values()], **raw)
        columns |= {name: stored[its] for name, its in own.items()}
        for key, attribute in _ABOUT[kind].items():
            given = getattr(stated, attribute)
            about[key] |= {
                names[n]: given[its]
                for n, its in own.items()
                if given.get(its) not in (None, "unknown")
            }
        about["file_label"] = stated.file_label or ""
        if kind == "spss":
            about["note"] = stated.notes or None
    if kind == "spss":
        about["compress"] = path.suffix.lower() == ".zsav"
    table = pd.DataFrame({names[name]: columns[name] for name in frame})
    try:
        (library.write_sav if kind == "spss" else library.write_dta)(table, str(path), **about)
    except (library.PyreadstatError, library.ReadstatError) as error:
        raise InputError(
            f"{path.name} cannot be written: {error}. Write .csv, or use --id."
        ) from error
