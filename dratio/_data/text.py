"""Reading text as numbers and dates, in the spellings that people use.

Numbers and dates each have two rival spellings. A value can fit one, both or neither, so these
functions only parse; `profile` decides from a whole file which spelling it uses.
"""

import contextlib
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array

RIVALS = {"number": ("dot", "comma"), "date": ("dayfirst", "monthfirst")}

_MISSING = ["", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "missing", "<na>", "\\n"]
_MISSING += [
    "#n/a",
    "#na",
    "#value!",
    "#div/0!",
    "#null!",
    ".",
    "..",
    "-",
    "--",
    "?",
    "\u2013",
    "\u2014",
]
_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0", "y": "1", "n": "0"}
_GROUPS = {"dot": ",", "comma": r"\."}
_SPACES = " '\u2019\u00a0\u202f"
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})((?:[ T,].*)?)$"


def _label(value: Any) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def as_levels(column: pd.Series) -> pa.Array:
    """As `as_text`, but "none" is an answer, and so is any level of a categorical type."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    return as_text(column, [""] if declared else [m for m in _MISSING if m not in ("none", "nil")])


def as_text(column: pd.Series, missing: Sequence[str] = _MISSING) -> pa.Array:
    """Trimmed text, with null for every spelling of a missing value."""
    if isinstance(column.dtype, pd.StringDtype):
        text = (
            pa.chunked_array(pa.array(column)) if len(column) else pa.chunked_array([], pa.string())
        )
        text = text.combine_chunks().cast(pa.string())
    else:
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # Lists and other unhashable cells
            codes, values = pd.factorize(column.map(str, na_action="ignore"))
        text = pa.array(list(map(_label, values)), pa.string()).take(
            pa.array(codes, mask=codes < 0)
        )
    text = pc.utf8_trim_whitespace(text)
    if pc.all(pc.string_is_ascii(text)).as_py() is False:  # macOS stores accents apart.
        coded = text.dictionary_encode()
        composed = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
        text = pa.array(composed, pa.string()).take(coded.indices)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(missing)), None, text)


def _floats(values: pa.Array) -> Array:
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _numbers(text: pa.Array, spelling: str) -> Array:
    point, group = r"\." if spelling == "dot" else ",", f"[{_GROUPS[spelling]}{_SPACES}]"
    truths = pa.array(_TRUTHS.values()).take(
        pc.index_in(pc.ascii_lower(text), pa.array(_TRUTHS.keys()))
    )
    percent = pc.ends_with(text, "%").fill_null(False).to_numpy(zero_copy_only=False)
    for pattern, replacement in (
        ("^'|\\s*[$\u20ac\u00a3\u00a5]\\s*|[\\s\u00a0]*%$", ""),
        ("^[\u2212\u2013]", "-"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    fits = pc.match_substring_regex(
        text, rf"^[+-]?({whole}({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$"
    )
    plain = pc.replace_substring(pc.replace_substring_regex(text, group + r"|^\+", ""), ",", ".")
    return _floats(pc.coalesce(pc.if_else(fits, plain, None), truths)) / np.where(percent, 100, 1)


def seconds(dates: pd.Series) -> Array:
    """Seconds since 1970, in UTC where there is a time zone."""
    return (
        (pd.to_datetime(dates, utc=True) - _EPOCH).dt.total_seconds().to_numpy(float, True, np.nan)
    )


def _dates(text: pa.Array, spelling: str) -> Array:
    order = r"\3-\2-\1\4" if spelling == "dayfirst" else r"\3-\1-\2\4"
    text = pc.replace_substring_regex(text, _NUMERIC_DATE, order)
    for pattern, replacement in (
        (r"^([0-6]\d-\d\d?-\d)", r"20\1"),
        (r"^([7-9]\d-\d\d?-\d)", r"19\1"),
        (r"^(\d{4})[./](\d\d?)[./](\d)", r"\1-\2-\3"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    year_first = r"^\d{4}-(0?[1-9]|1[0-2])-\d\d?($|[ T,])"
    named = rf"(?i)^.{{0,15}}\b({_MONTHS})[a-z]*\b.*\d\d"
    fits = pc.and_(
        pc.match_substring_regex(text, f"{year_first}|{named}"),
        pc.match_substring_regex(text, r"\d{4}|\d\D+\d"),
    )
    strings = pc.if_else(fits, text, None).to_pandas()
    out = seconds(pd.to_datetime(strings, format="ISO8601", errors="coerce", utc=True))
    if (rest := np.isnan(out) & strings.notna().to_numpy()).any():
        out[rest] = seconds(
            pd.to_datetime(strings[rest], format="mixed", errors="coerce", utc=True)
        )
    return out


def parse(text: pa.Array, spelling: str) -> Array:
    """The values under one spelling, and NaN for those that are missing or do not fit it."""
    if spelling == "dot" or (
        spelling == "comma" and not pc.any(pc.match_substring(text, ".")).as_py()
    ):
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(text)
    coded = text.dictionary_encode()
    values = (_numbers if spelling in _GROUPS else _dates)(coded.dictionary, spelling)
    return np.append(values, np.nan)[coded.indices.fill_null(len(values)).to_numpy()]


def native(column: pd.Series) -> tuple[str, Array] | None:
    """The kind and values of a column whose type already says what it is."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        dated = isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_date(
            column.dtype.pyarrow_dtype
        )
        return "date", seconds(column.astype("timestamp[ms][pyarrow]") if dated else column)
    if column.dtype.kind == "m":
        return "number", column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "biuf":
        return "number", column.to_numpy(float, na_value=np.nan)
    return None
