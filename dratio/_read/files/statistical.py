"""Stata and SPSS files. The cells hold codes, and their labels travel beside them."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.arrays import spans
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, StoredChunk
from dratio._read.metadata import Declared, ReadOptions
from dratio._read.text import label

CHUNK_CELLS = 2**22
_DATES = re.compile(r"%-?t?d.*|([AEJS]?DATE|[QMW][OK]?YR)\d*(\.0)?")
_TIMESTAMPS = re.compile(r"%-?t[cC].*|(DATETIME|YMDHMS)[\d.]*")


Loader = Callable[..., tuple[pd.DataFrame, Any]]


def _load(read: Loader, file: Location, **options: Any) -> tuple[pd.DataFrame, Any]:
    return read(file.path_here(), **options)


def loader(file: Location, encoding: str | None) -> Loader:
    """pyreadstat's reader for this file."""
    library = optional("pyreadstat", "stats")
    read = library.read_dta if file.kind == "stata" else library.read_sav
    return partial(_load, read, file.downloaded(), encoding=encoding)


def with_missing_codes(file: Location, encoding: str | None) -> set[str]:
    """The columns for which SPSS declares missing values, or Stata labels any of .a to .z."""
    about = loader(file, encoding)(metadataonly=True, user_missing=True)[1]
    labels, types = about.variable_value_labels, about.readstat_variable_types
    lettered = (name for name in labels if any(isinstance(code, str) for code in labels[name]))
    return {*about.missing_ranges, *(name for name in lettered if types[name] != "string")}


def _whole(array: pa.Array) -> pa.Array:
    """Cast floats to integers if they are all whole. SPSS stores even ids and codes as floats."""
    with contextlib.suppress(pa.ArrowInvalid):
        if pa.types.is_floating(array.type) and (pc.max(pc.abs(array)).as_py() or 0) < 2**53:
            return array.cast(pa.int64())
    return array


def _table(
    load: Loader, formats: dict[str, str], floats: set[str], rows: slice, positions: Positions
) -> pa.Table:
    """Read some rows. `floats` are Stata's single-precision columns, which pyreadstat widens.

    Only dates are converted by pyreadstat, since it would wrap durations at 24 hours.
    """
    names = list(formats) if positions is None else [[*formats][i] for i in positions]
    dates, timestamps = (
        {name: formats[name] for name in names if pattern.fullmatch(formats[name])}
        for pattern in (_DATES, _TIMESTAMPS)
    )
    read = partial(load, row_offset=rows.start, row_limit=rows.stop - rows.start)
    columns: dict[Any, pd.Series] = {}
    if plain := list({*names} - {*dates, *timestamps}):
        frame, _ = read(usecols=plain, disable_datetime_conversion=True)
        columns |= dict(frame.astype(dict.fromkeys(floats.intersection(plain), "float32")).items())
    if dates or timestamps:
        frame, _ = read(
            usecols=[*dates, *timestamps],
            extra_date_formats=list(dates.values()),
            extra_datetime_formats=list(timestamps.values()),
        )
        columns |= dict(frame.items())
    arrays = [pa.array(columns[name], from_pandas=True) for name in names]
    return pa.table(arrays if positions else list(map(_whole, arrays)), names)


def _is_category(labels: dict[str, str], values: set[str], is_nominal: bool) -> bool:
    """Whether a labelled column is a category: its labels tell its values apart, or it is nominal.

    An age with a label on 99 alone stays a number, and so does a scale with labels at its ends,
    or with one label for most of its steps.
    """
    used = {code: text for code, text in labels.items() if code in values}
    unlabelled = len(values) - len(used)
    if is_nominal and unlabelled < len(used):
        return True
    uses = Counter(labels.values())
    return not unlabelled and 2 * sum(uses[text] == 1 for text in used.values()) > len(used)


def _declared(
    load: Loader, about: Any, cuts: Sequence[slice], missing: Sequence[str]
) -> dict[str, Declared]:
    """What the file says of each column."""
    values: dict[str, set[str]] = {name: set() for name in about.variable_value_labels}
    for rows in cuts if values else ():
        span = {"row_offset": rows.start, "row_limit": rows.stop - rows.start}
        for name, cells in load(usecols=list(values), **span)[0].items():
            values[str(name)].update(map(label, cells.dropna().unique()[:10_000]))
    declared = {}
    for name, title in about.column_names_to_labels.items():
        given = about.variable_value_labels.get(name, {})
        # Stata's missing values, .a to .z, are letters among the codes.
        is_text = about.readstat_variable_types[name] == "string"
        codes = sorted(code for code in given if is_text or not isinstance(code, str))
        labels = {label(code): given[code].strip() for code in codes}
        own = values.get(name, set()) - {"", *missing}
        own -= {code for code, text in labels.items() if text in missing}
        is_nominal = about.variable_measure.get(name) == "nominal"
        is_category = _is_category(labels, own, is_nominal) if labels else False
        declared[name] = Declared(title or "", is_category, value_labels=labels)
    return declared


def read(file: Location, options: ReadOptions) -> Opened:
    load = loader(file, options.encoding)
    about = load(metadataonly=True)[1]
    formats = {name: about.original_variable_types.get(name) or "" for name in about.column_names}
    count, width = about.number_rows, len(formats)
    if count is None or count < 0:  # Some writers leave the count out.
        count = len(load(usecols=about.column_names[:1])[0])
    cuts = list(spans(count, max(256, CHUNK_CELLS // width)))
    floats = {name for name, kind in about.readstat_variable_types.items() if kind == "float"}
    chunks = [StoredChunk.of(partial(_table, load, formats, floats), rows, width) for rows in cuts]
    return Opened.of_table(chunks, formats, _declared(load, about, cuts, options.missing))
