"""Reading text as numbers and dates, in the formats that people use.

Numbers and dates each have two formats. A value can fit one, both or neither, so these
functions only parse; `conventions` decides which one a file uses.
"""

import contextlib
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
MISSING_WORDS = MISSING_MARKERS | {"none", "nil"}
"""What marks a missing value among numbers and dates. Among categories, "none" is an answer."""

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
    """With ordinary digits and signs in place of full-width ones."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    return pa.array([value and value.translate(_NARROW) for value in text.to_pylist()], text.type)


def named(codes: pa.Array, names: Mapping[str, str]) -> pa.Array:
    """Each code that has a name is replaced by it. 1, 01 and 1.0 are one code."""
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


def truth_words(labels: pa.Array) -> tuple[str, ...]:
    """The words for true and false among some numbers, and NUMERAL if there are also digits."""
    words = pc.ascii_lower(labels.filter(pc.ascii_is_alpha(labels))).unique().to_pylist()
    has_digits = pc.any(pc.invert(pc.ascii_is_alpha(labels))).as_py()
    return (*sorted(_TRUTHS.keys() & words), *[NUMERAL] * bool(has_digits))


def stray_letter(words: Iterable[str]) -> str | None:
    """A letter is true or false only beside its own kind: F and N differ, as do N and 0."""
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


def units(labels: pa.Array) -> tuple[str, ...]:
    """The currency and percent signs among some numbers, and "" if one above 1 has no sign."""
    signs = "%$\u20ac\u00a3\u00a5"
    signed = pc.match_substring_regex(labels, f"[{signs}]")
    if not pc.any(signed).as_py():
        return ()
    found = [sign for sign in signs if pc.any(pc.match_substring(labels, sign)).as_py()]
    is_large = pc.match_substring_regex(labels, r"^([2-9]|[1-9]\d)")
    has_bare = "%" in found and pc.any(pc.and_not(is_large, signed)).as_py()
    return ("", *found) if has_bare else tuple(found)
