"""What a column holds, found chunk by chunk and added up, so that no chunk decides it alone."""

import math
from collections import Counter
from dataclasses import field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array, record
from dratio._read import text
from dratio._read.banding import Banding
from dratio._read.cells import (
    LARGEST,
    Cells,
    Text,
    Typed,
    as_number,
    cells_of,
    recoded,
    without_codes,
    without_units,
)
from dratio._read.metadata import bits_of

MAX_LEVELS = 20_000
_NUMBERS_WORTH_COUNTING = 200
_HEAD = 64
_MOST_EXAMPLES = 32


@record
class Wanted:
    """What the first pass is to look for in one column."""

    missing: tuple[str, ...] = ()
    as_text: bool = False
    """Whether to count the column's levels, even if it holds numbers."""
    kinds: tuple[str, ...] = tuple(text.FORMATS)
    """The kinds to try the text as.

    There is one if the kind is settled, and none for a category.
    """
    may_be_serial: bool = False
    names: dict[str, str] = field(default_factory=dict)
    """The level that each code stands for, if a file has labels for them."""
    stated: dict[str, str] = field(default_factory=dict)
    """What the user says that some values and labels stand for, even if that is themselves."""
    recode: dict[str, str] = field(default_factory=dict)
    """The new value of each cell that `stated` changes.

    Labels are turned into this table's codes.
    """
    is_numeric: bool = False
    """Whether the user said that the column holds numbers, so that any units are dropped."""
    watched: tuple[tuple[float, float], ...] = ()
    """Ranges of numbers that may be codes, because a file labels them or declares them missing."""
    banding: Banding | None = None

    @property
    def is_category(self) -> bool:
        return not self.kinds

    def cells(self, chunk: Any, position: int, as_text: bool) -> Cells:
        """The column's cells in a chunk, changed as the user asked."""
        if self.banding is not None:
            return self.banding(recoded(cells_of(chunk, position), self.recode), self.missing)
        if not self.recode and not self.is_numeric:
            return cells_of(chunk, position, as_text)
        numbers = ((as_number(old), as_number(new)) for old, new in self.recode.items())
        names_numbers = any(math.isnan(new) and not math.isnan(old) for old, new in numbers)
        cells = cells_of(chunk, position, as_text or names_numbers)
        cells = recoded(cells, self.recode) if self.recode else cells
        return without_units(cells) if self.is_numeric and not self.is_category else cells


@record
class Reading:
    """Statistics of a column as read in one format.

    For vectors, there are sums for each element.
    """

    fitting: int = 0
    """How many values the format reads."""
    count: Array | int = 0
    """How many values fit the format, not counting codes for a missing value."""
    total: Array | float = 0.0
    misfit: tuple[int, int, str] | None = None
    """The chunk, row and text of the first value that does not fit."""
    low: float = math.inf
    high: float = -math.inf
    """`low` and `high` bound the values, apart from suspected codes and two-digit years."""
    watched: tuple[float, ...] = ()
    """The numbers in the column that may be codes for no answer. See `Wanted.watched`."""
    sizes: dict[str, float] = field(default_factory=dict)
    """The largest number that is written with each sign. The empty sign is for a bare number."""
    short_years: dict[int, int] = field(default_factory=dict)
    """How many dates have each two-digit year, keyed by the full year that it was first read as."""

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(
            fitting=self.fitting + other.fitting,
            count=self.count + other.count,
            total=self.total + other.total,
            misfit=self.misfit or other.misfit,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            watched=tuple(sorted({*self.watched, *other.watched})),
            sizes=self.sizes | {s: max(v, self.sizes.get(s, 0)) for s, v in other.sizes.items()},
            short_years={
                year: self.short_years.get(year, 0) + other.short_years.get(year, 0)
                for year in self.short_years | other.short_years
            },
        )


@record
class Profile:
    """What one column holds, in some chunks of one file."""

    rows: int
    present: int
    """How many cells are neither empty nor a marker such as NA."""
    readings: dict[tuple[str, str], Reading]
    """The column's `Reading` under each kind and format. The format of a vector is its length."""
    ambiguous: tuple[str, ...] = ()
    """A few values that the two formats both read, but as different values."""
    example: str = ""
    is_nested: bool = False
    has_short_numbers: bool = False
    """Whether an ambiguous number such as 1.250 stands beside one with no mark, such as 980."""
    truths: tuple[str, ...] = ()
    """The words for true and false among the column's numbers, as they are written."""
    has_numerals: bool = False
    nones: tuple[str, ...] = ()
    """The words such as "none" in the column, as they are written."""
    misfits: tuple[str, ...] = ()
    """Some of the distinct values that are neither numbers nor dates."""
    errors: int = 0
    """How many cells show a spreadsheet's error."""
    bits: int = 64
    """The precision of the column's floats, in bits."""
    repeats: float = 0
    """How many whole numbers repeat another in the same chunk and file.

    It is infinite if any number is not whole, or if they plainly repeat.
    """
    expected_repeats: float = 0.0
    """How many numbers would repeat if they were drawn at random from their range."""
    is_uncounted: bool = False
    """Whether the levels went uncounted only because the column seemed to hold numbers or dates."""

    @property
    def words(self) -> tuple[str, ...]:
        """The column's lower-case words for true and false, and `text.NUMERAL` if it has digits."""
        return (*sorted(set(map(str.lower, self.truths))), *[text.NUMERAL] * self.has_numerals)

    def fits(self, kind: str) -> list[str]:
        """The formats of this kind that read every value."""
        return [s for (k, s), r in self.readings.items() if k == kind and r.fitting == self.present]

    def __add__(self, other: "Profile") -> "Profile":
        readings = dict(self.readings)
        for key, reading in other.readings.items():
            readings[key] = readings.get(key, Reading()) + reading
        return Profile(
            rows=self.rows + other.rows,
            present=self.present + other.present,
            readings=readings,
            ambiguous=_one_of_each_mark([*self.ambiguous, *other.ambiguous]),
            example=self.example or other.example,
            is_nested=self.is_nested or other.is_nested,
            has_short_numbers=self.has_short_numbers or other.has_short_numbers,
            truths=tuple(sorted({*self.truths, *other.truths})),
            has_numerals=self.has_numerals or other.has_numerals,
            nones=tuple(sorted({*self.nones, *other.nones})),
            misfits=tuple(dict.fromkeys(self.misfits + other.misfits))[:_MOST_EXAMPLES],
            errors=self.errors + other.errors,
            bits=min(self.bits, other.bits),
            repeats=self.repeats + other.repeats,
            expected_repeats=self.expected_repeats + other.expected_repeats,
            is_uncounted=self.is_uncounted or other.is_uncounted,
        )


NOTHING = Profile(0, 0, {})


def _one_of_each_mark(values: list[str]) -> tuple[str, ...]:
    """Keep one value with a dot and one without, since each has its own usual reading."""
    return tuple({"." in value[:5]: value for value in reversed(values)}.values())


@record
class Levels:
    """The rows and the design weight of each value. The empty text stands for empty cells."""

    counts: dict[str, int]
    masses: dict[str, float]

    def __add__(self, other: "Levels") -> "Levels":
        counts, masses = Counter(self.counts), Counter(self.masses)
        counts.update(other.counts)
        masses.update(other.masses)
        return Levels(dict(counts), dict(masses))


def _levels(cells: Text, counts: Array, weights: Array | None, wanted: Wanted) -> Levels | None:
    used = np.flatnonzero(counts)
    if len(used) > MAX_LEVELS + 1:
        return None
    masses = counts if weights is None else cells.totals(weights)
    labels = pa.concat_arrays([cells.labels, pa.array([""], pa.large_string())]).take(used)
    distinct = text.named(labels, wanted.names).dictionary_encode()  # Two may now be equal.
    names, places = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    return Levels(
        dict(zip(names, np.bincount(places, counts[used]).astype(int).tolist(), strict=True)),
        dict(zip(names, np.bincount(places, masses[used]).tolist(), strict=True)),
    )


def _range(values: Array) -> tuple[float, float]:
    low = float(np.fmin.reduce(values)) if len(values) else math.nan
    return (math.inf, -math.inf) if math.isnan(low) else (low, float(np.fmax.reduce(values)))


def _of_numbers(values: Array, wanted: Wanted, signs: dict[str, Array]) -> dict[str, Any]:
    """The fields of a `Reading` that describe the sizes of some numbers."""
    groups = {"": values}
    if signs:
        groups = {sign: values[mask] for sign, mask in signs.items()}
        groups[""] = values[~np.logical_or.reduce(list(signs.values()))]
    ranges = {sign: _range(own) for sign, own in groups.items()}
    sizes = {sign: max(-low, high) for sign, (low, high) in ranges.items() if low <= high}
    watched = np.zeros(0)
    if wanted.watched:
        masks = [(low <= values) & (values <= high) for low, high in wanted.watched]
        is_watched = np.logical_or.reduce(masks)
        watched, values = np.unique(values[is_watched])[:_HEAD], values[~is_watched]
    low, high = _range(values) if signs or wanted.watched else ranges[""]
    return {"low": low, "high": high, "sizes": sizes, "watched": tuple(watched.tolist())}


def _of_dates(values: Array, counts: Array, is_short: Array) -> dict[str, Any]:
    """The fields of a `Reading` that describe the years of some dates."""
    low, high = _range(values[~is_short])
    short = is_short & ~np.isnan(values)
    years = values[short].astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970
    tally = np.bincount(years, counts[short])
    return {"low": low, "high": high, "short_years": {int(y): int(tally[y]) for y in set(years)}}


def _typed(cells: Typed, wanted: Wanted) -> Profile:
    values = without_codes(cells.values, wanted.missing, cells.kind)
    present = len(values)
    count: Array | int = present
    with np.errstate(all="ignore"):
        total = values.sum(axis=0, dtype=float)
        if not np.isfinite(total).all():
            given = values == values
            present = int(np.count_nonzero(given.any(axis=1) if values.ndim == 2 else given))
            count = given.sum(axis=0) if values.ndim == 2 else present
            total = np.where(given, values, 0).sum(axis=0, dtype=float)
    # An infinite value is refused later, by a check that can say where it is.
    total = np.fmin(np.fmax(total, -(LARGEST**2)), LARGEST**2)
    sizes = _of_numbers(values, wanted, {}) if cells.kind in text.FORMATS else {}
    reading = Reading(present, count, total, **sizes)
    if not present:
        return Profile(len(values), 0, {})
    if cells.kind == "nested":
        return Profile(len(values), present, {}, example="a list or a record", is_nested=True)
    if cells.kind == "vector":
        length = values.shape[1]
        readings = {("vector", str(length)): reading}
        return Profile(len(values), present, readings, (), f"a list of {length}", is_nested=True)
    readings = {(cells.kind, format): reading for format in text.FORMATS[cells.kind]}
    return Profile(len(values), present, readings, example=f"a {cells.kind}")


def _parsed(labels: pa.Array, kind: str) -> dict[str, Array]:
    """Parse the labels in each format that their first few do not rule out."""
    head, formats = labels.drop_null()[:_HEAD], text.FORMATS[kind]
    if not text.any_match(head, r"(?i)\d|^([tfyn]|true|false|yes|no)$|inf"):
        return {}
    if not text.formats_differ(labels, kind):
        if len(labels) > _HEAD and np.isnan(text.parse(head, formats[0])).all():
            return {}
        values = text.parse(labels, formats[0])
        return {} if np.isnan(values).all() else dict.fromkeys(formats, values)
    if len(labels) <= _HEAD:
        whole = {format: text.parse(labels, format) for format in formats}
        return {format: values for format, values in whole.items() if not np.isnan(values).all()}
    misfits = {format: np.isnan(text.parse(head, format)).sum() for format in formats}
    parsed: dict[str, Array] = {}
    for format in sorted(formats, key=misfits.__getitem__):
        is_settled = any(np.isnan(values).sum() == labels.null_count for values in parsed.values())
        if misfits[format] < len(head) and not (is_settled and misfits[format]):
            parsed[format] = text.parse(labels, format)
    return parsed


def _nones(cells: Text, counts: Array, given: Array) -> tuple[str, ...]:
    absent = np.flatnonzero(~given & (counts > 0))
    words = cells.labels.take(absent).to_pylist() if len(absent) else ()
    return tuple(word for word in words if word.lower() in text.NONE_WORDS)


def _text(cells: Text, counts: Array, wanted: Wanted, chunk: int) -> tuple[Profile, Text]:
    labels = cells.given(wanted.missing)
    if not counts.all():  # A dictionary can hold values that no row has.
        labels = pc.if_else(counts > 0, labels, None)
    given = np.asarray(labels.is_valid())
    found: dict[str, Any] = {"nones": _nones(cells, counts, given)}
    if not given.any():
        return Profile(len(cells.codes), 0, {}, **found), cells
    readings, ambiguous, unread = {}, [], given
    parsed: dict[str, Array] = {}
    for kind in wanted.kinds:
        if not (by_format := _parsed(labels, kind)):
            continue
        signs = text.signs(labels) if kind == "number" else {}
        is_short = text.have_short_years(labels) if kind == "date" else given
        for format, values in by_format.items():
            fitting, misfit = ~np.isnan(values), None
            if (bad := given & ~fitting).any():
                row = int(np.append(bad, False)[cells.codes].argmax())
                misfit = chunk, row, labels[int(cells.codes[row])].as_py()[:60]
            unread = min(unread, bad, key=np.count_nonzero)
            values = without_codes(values, wanted.missing, kind).clip(-LARGEST, LARGEST)
            kept = ~np.isnan(values)
            readings[kind, format] = Reading(
                fitting=int(counts[fitting].sum()),
                count=int(counts[kept].sum()),
                total=float(values[kept] @ counts[kept]),
                misfit=misfit,
                **(
                    _of_numbers(values, wanted, signs)
                    if kind == "number"
                    else _of_dates(values, counts, is_short)
                ),
            )
        ambiguous += text.ambiguous(labels, kind)[:1000].to_pylist()
        parsed |= by_format
        if kind == "number":
            is_word = signs.get(text.YES_OR_NO, ~given) & given
            found["truths"] = tuple(labels.filter(is_word).to_pylist()) if is_word.any() else ()
            found["has_numerals"] = not pc.all(pc.ascii_is_alpha(labels)).as_py()
            if ambiguous and len(by_format) > 1:
                found["has_short_numbers"] = text.any_match(labels, r"^\D*[1-9]\d\d?\D*$")
        if not unread.any():
            break
    if unread.any():
        examples = labels.take(np.flatnonzero(unread)[:_MOST_EXAMPLES]).to_pylist()
        found["misfits"] = tuple(example[:60] for example in examples)
    example = labels[int(given.argmax())].as_py()[:60]
    present, marks = int(counts[given].sum()), _one_of_each_mark(ambiguous)
    profile = Profile(len(cells.codes), present, readings, marks, example, **found)
    return profile, replace(cells, parsed=parsed)


def examine(
    cells: Cells, wanted: Wanted, chunk: int, weights: Array | None
) -> tuple[Profile, Levels | None, Cells]:
    """Profile one column of a chunk.

    Give the profile, the levels unless there are too many, and the cells with what was parsed.
    """
    if isinstance(cells, Typed):
        bits = bits_of(cells.values.dtype)
        return replace(_typed(cells, wanted), bits=bits, is_uncounted=True), None, cells
    counts = cells.totals()
    profile = Profile(len(cells.codes), int(counts[:-1].sum()), {})
    if not wanted.is_category:
        profile, cells = _text(cells, counts[:-1], wanted, chunk)
    if pc.any(pc.starts_with(cells.labels, "#")).as_py():
        is_error = text.is_among(pc.ascii_lower(cells.labels), text.ERROR_WORDS)
        profile = replace(profile, errors=int(counts[:-1][is_error].sum()))
    is_plain = any(map(profile.fits, text.FORMATS))
    are_codes = wanted.as_text or text.any_match(cells.labels[:1000], r"^0\d+$")
    if is_plain and not are_codes and len(counts) > _NUMBERS_WORTH_COUNTING:
        return replace(profile, is_uncounted=True), None, cells
    return profile, _levels(cells, counts, weights, wanted), cells
