"""Reading text as numbers and dates, in the formats that people use.

Numbers and dates each have two formats. A value can fit one, both or neither, so these
functions only parse; `columns/formats.py` decides which one a file uses.
"""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array
from dratio._read.names import ESCAPED

FORMATS = {"number": ("dot", "comma"), "date": ("dayfirst", "monthfirst")}

ERROR_WORDS = frozenset(
    {"#n/a", "#value!", "#div/0!", "#null!", "#ref!", "#name?", "#num!", "#spill!", "#calc!"}
)
"""What a spreadsheet shows in a cell whose formula failed."""
MISSING_MARKERS = ERROR_WORDS.union(
    {"", "na", "n/a", "n.a.", "nan", "nat", "null", "missing", "<na>", "\\n", "#na"},
    {".", "..", "-", "--", "?", "\u2013", "\u2014"},
)
"""In lower case, what marks a missing value in any column."""
NONE_WORDS = frozenset({"none", "nil"})
"""Words that are missing among dates, an answer among categories, and perhaps 0 among numbers."""
MISSING_WORDS = MISSING_MARKERS | NONE_WORDS
PERCENT, YES_OR_NO = "%", "yes/no"

_TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0", "t": "1", "f": "0", "y": "1", "n": "0"}
_VOCABULARIES = {"t", "f", "true", "false"}, {"y", "n", "yes", "no"}
NUMERAL = "0"
_CLOCK = r"^(?:(?P<d>\d+) days?,? )?(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)$"
_GROUPS = {"dot": ",", "comma": r"\."}
_SPACES = " '\u2019\u00a0\u202f"
_INVISIBLE = " \u200b\ufeff"
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})((?:[ T,].*)?)$"
_THOUSANDS_OR_DECIMALS = r"^[^\d.,]*[1-9]\d{0,2}[.,]\d{3}([^\d.,].*)?$"
_DAY_OR_MONTH = r"^0?(?P<a>[1-9]|1[0-2])[./-]0?(?P<b>[1-9]|1[0-2])[./-]\d\d"
_SHORT_YEAR = (
    r"^(?P<before>\d\d?[./-]\d\d?[./-]|\d\d?[ ./-]*[A-Za-z]{3,9}[ ,./-]+"
    r"|[A-Za-z]{3,9}\.?[ -]\d\d?,?[ -]+)(?P<year>\d\d)(?P<after>(?:[ T,].*)?)$"
)
_CURRENCY = (
    r"(?:USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|KES|NGN"
    r"|Rs\.?|Rp|[Kk]r\.?|Fr\.|[A-Z]{1,2}\$|[\u20a0-\u20bf\u0e3f])"
)
_NUMBER = r"(?P<number>[-+]?\d(?:[\d.,' ]*\d)?)"
_UNIT = (
    r"(?!(?i:st|nd|rd|th|am|pm)$)"
    r"(?:(?:[^\W\d_]|\u00b0)(?:[^\W\d]|[./]){1,11}|(?<= )[^\W\d_]|[kKmMgsh\u00b0]|[ck]?m[23])"
)
_WORDS = r"[^\W\d_]+(?:[ /][^\W\d_]+){0,3}"
_WITH_UNIT = (
    re.compile(rf"{_NUMBER}\s?(?P<unit>{_UNIT}|{_CURRENCY})"),
    re.compile(rf"(?P<unit>{_CURRENCY})\s?{_NUMBER}"),
    re.compile(rf"{_NUMBER} (?P<unit>(?!(?i:or|and) ){_WORDS})"),
    re.compile(rf"(?P<unit>{_WORDS}):? (?P<number>[-+]?\d+[.,]\d+)"),
)


def label(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, ESCAPED, r"\1")
    if pc.all(pc.string_is_ascii(text)).as_py() is False:  # macOS stores accents apart.
        values = [v and unicodedata.normalize("NFC", v.strip(_INVISIBLE)) for v in text.to_pylist()]
        text = pa.array(values, text.type)
    return text


def narrowed(text: pa.Array) -> pa.Array:
    """The text with ordinary digits and signs in place of full-width ones."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    return pa.array([value and value.translate(_NARROW) for value in text.to_pylist()], text.type)


def named(codes: pa.Array, names: Mapping[str, str]) -> pa.Array:
    """Replace each code that has a name by that name. 1, 01 and 1.0 are one code."""
    if not names:
        return codes
    plain = pc.replace_substring_regex(codes, r"^(-?)0*(\d+?)([.,]0+)?$", r"\1\2")
    known = pa.array(list(names), codes.type)
    places = pc.coalesce(pc.index_in(codes, known), pc.index_in(plain, known))
    return pc.coalesce(pa.array(list(names.values()), codes.type).take(places), codes)


def is_among(text: pa.Array, words: Iterable[str]) -> Array:
    return np.asarray(pc.is_in(text, pa.array(list(words), text.type)))


def any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _floats(values: pa.Array) -> Array:
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _numbers(text: pa.Array, format: str) -> Array:
    point, group = r"\." if format == "dot" else ",", f"[{_GROUPS[format]}{_SPACES}]"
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
    values = _floats(pc.coalesce(pc.if_else(fits, plain, None), truths)) / np.where(percent, 100, 1)
    if not pc.any(pc.match_substring(text, ":")).as_py():
        return values
    parts = (pc.utf8_lpad(part, 1, "0") for part in pc.extract_regex(text, _CLOCK).flatten())
    seconds = np.array([86400, 3600, 60, 1]) @ np.array(list(map(_floats, parts)))
    return np.where(np.isnan(seconds), values, seconds)


def stray_letter(words: Iterable[str]) -> str | None:
    """A single letter among these lower-case words that cannot be taken for true or false.

    A letter is true or false only beside words of its own vocabulary. So F beside N is not, and
    neither is N beside a NUMERAL.
    """
    words = set(words)
    letters = [word for word in words if len(word) == 1 and word != NUMERAL]
    return None if any(map(words.issubset, _VOCABULARIES)) else min(letters, default=None)


def _seconds(dates: pd.Series) -> Array:
    return (dates - _EPOCH).dt.total_seconds().to_numpy(float, True, np.nan)


def _dates(text: pa.Array, format: str) -> Array:
    order = r"\3-\2-\1\4" if format == "dayfirst" else r"\3-\1-\2\4"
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
    if not pc.any(fits).as_py():
        return np.full(len(text), np.nan)
    strings = pc.if_else(fits, text, None).to_pandas()
    out = _seconds(pd.to_datetime(strings, format="ISO8601", errors="coerce", utc=True))
    if (rest := np.isnan(out) & strings.notna().to_numpy()).any():
        out[rest] = _seconds(
            pd.to_datetime(strings[rest], format="mixed", errors="coerce", utc=True)
        )
    return out


def parse(text: pa.Array, format: str) -> Array:
    """The values under one format, and NaN for those that are missing or do not fit it.

    Dates are seconds since 1970, in UTC where there is a time zone.
    """
    text = text.cast(pa.string())
    if format not in _GROUPS:
        return _dates(text, format)
    if format == "dot" or not pc.any(pc.match_substring(text, ".")).as_py():
        plain = text if format == "dot" else pc.replace_substring(text, ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):
            _floats(plain[:16])  # Arrow fails only after it has tried every value.
            return _floats(plain)
    return _numbers(text, format)


def formats_differ(text: pa.Array, kind: str) -> bool:
    """Whether any value has the marks that the two formats of this kind read differently."""
    return any_match(text, "[.,]" if kind == "number" else _NUMERIC_DATE)


def ambiguous(text: pa.Array, kind: str) -> pa.Array:
    """The values that the two formats of this kind both read, and differently."""
    if kind == "number":
        return text.filter(pc.match_substring_regex(text, _THOUSANDS_OR_DECIMALS))
    parts = pc.extract_regex(text, _DAY_OR_MONTH)
    return text.filter(pc.not_equal(pc.struct_field(parts, "a"), pc.struct_field(parts, "b")))


def signs(labels: pa.Array) -> dict[str, Array]:
    """Which of these numbers have each currency sign, the percent sign, or a word for yes or no."""
    marked = {}
    if pc.any(pc.ascii_is_alpha(labels)).as_py():
        marked[YES_OR_NO] = pc.is_in(pc.ascii_lower(labels), pa.array(_TRUTHS.keys(), labels.type))
    if any_match(labels, "[%$\u20ac\u00a3\u00a5]"):
        marked |= {sign: pc.match_substring(labels, sign) for sign in "%$\u20ac\u00a3\u00a5"}
    masks = {sign: np.asarray(mask.fill_null(False)) for sign, mask in marked.items()}
    return {sign: mask for sign, mask in masks.items() if mask.any()}


def number_and_unit(word: str) -> tuple[str, str] | None:
    """The two parts of a value such as 34.5 yrs or USD 12."""
    found = next(filter(None, (pattern.fullmatch(word) for pattern in _WITH_UNIT)), None)
    return found and (found["number"], found["unit"])


def without_units(labels: pa.Array) -> pa.Array:
    """Each number without the words and signs before and after it, so that 45% is 45."""
    before = "^([-+\u2212(]?)[^\\d+\u2212(.,-]+(?:\\. )?\\s*([-+\u2212]?\\.?\\d)"
    after = r"(\d)\s*(?:[^\d\s).,-][^\d)]*|[ck]?m[23])(\)?)$"
    for pattern in (before, after):
        labels = pc.replace_substring_regex(labels, pattern, r"\1\2")
    return labels


def have_short_years(dates: pa.Array) -> Array:
    return np.asarray(pc.match_substring_regex(dates, _SHORT_YEAR).fill_null(False))


def with_full_years(dates: pa.Array, years: Mapping[int, int]) -> pa.Array:
    """Write out each two-digit year in these dates, as `years` gives it."""
    dates = dates.cast(pa.string())
    before, short, after = pc.extract_regex(dates, _SHORT_YEAR).flatten()
    full = pa.array([str(years[y]) if y in years else None for y in range(100)], pa.string())
    written = pc.binary_join_element_wise(before, full.take(short.cast(pa.int8())), after, "")
    return pc.coalesce(written, dates)
