"""What a column holds, found chunk by chunk and added up, so that no chunk decides it alone."""

from collections import Counter
from dataclasses import field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.records import Array, record
from dratio._read import text
from dratio._read.cells import LARGEST, Cells, Text, Typed, without_codes
from dratio._read.metadata import bits_of

MAX_LEVELS = 20_000
_NUMBERS_WORTH_COUNTING = 200
_HEAD = 64


@record
class Wanted:
    """What the first pass is to look for in one column."""

    missing: tuple[str, ...] = ()
    as_text: bool = False
    """Its levels are counted, even if it holds numbers."""
    kinds: tuple[str, ...] = tuple(text.FORMATS)
    """The kinds to try its text as. There is one if that is settled, and none for a category."""
    may_be_serial: bool = False
    names: dict[str, str] = field(default_factory=dict)
    """The level that each code stands for, if a file has labels for them."""

    @property
    def is_category(self) -> bool:
        return not self.kinds


@record
class Reading:
    """What one format makes of a column. For vectors, there are sums for each element."""

    fitting: int = 0
    """How many values the format reads."""
    count: Array | int = 0
    """The values that fit, less the codes for a missing one."""
    total: Array | float = 0.0
    misfit: tuple[int, int, str] | None = None
    """The chunk, row and text of the first value that does not fit."""

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(
            fitting=self.fitting + other.fitting,
            count=self.count + other.count,
            total=self.total + other.total,
            misfit=self.misfit or other.misfit,
        )


@record
class Profile:
    """What one column holds, in some chunks of one file."""

    rows: int
    present: int
    """How many cells are neither empty nor a marker such as NA."""
    readings: dict[tuple[str, str], Reading]
    """What each kind and format makes of it. The format of a vector is its length."""
    ambiguous: tuple[str, ...] = ()
    """A few values that both formats read, and differently."""
    example: str = ""
    is_nested: bool = False
    units: tuple[str, ...] = ()
    """The signs that its numbers are written with. Beside percentages, "" stands for none."""
    words: tuple[str, ...] = ()
    """The words for true and false among its numbers, and `text.NUMERAL` if any has digits."""
    errors: int = 0
    """The cells that show a spreadsheet's error."""
    bits: int = 64
    """The precision of its floats."""
    is_serial: bool = True
    """It holds whole numbers, none repeated within a chunk or a file."""
    is_uncounted: bool = False
    """Its levels are unknown only because it seemed to hold numbers or dates."""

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
            units=tuple(sorted({*self.units, *other.units})),
            words=tuple(sorted({*self.words, *other.words})),
            errors=self.errors + other.errors,
            bits=min(self.bits, other.bits),
            is_serial=self.is_serial and other.is_serial,
            is_uncounted=self.is_uncounted or other.is_uncounted,
        )


NOTHING = Profile(0, 0, {})


def _one_of_each_mark(values: list[str]) -> tuple[str, ...]:
    """One value with a dot and one without, since each has its own usual reading."""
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


def _typed(cells: Typed, missing: tuple[str, ...]) -> Profile:
    values = without_codes(cells.values, missing, cells.kind)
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
    reading = Reading(present, count, np.nan_to_num(total).clip(-(LARGEST**2), LARGEST**2))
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
    """The labels under each format that stands a chance, going by the first few."""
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


def _text(cells: Text, counts: Array, wanted: Wanted, chunk: int) -> tuple[Profile, Text]:
    missing = wanted.missing
    labels = cells.given(missing)
    if not counts.all():  # A dictionary can hold values that no row has.
        labels = pc.if_else(counts > 0, labels, None)
    given = np.asarray(labels.is_valid())
    if not given.any():
        return Profile(len(cells.codes), 0, {}), cells
    readings, ambiguous = {}, []
    parsed: dict[str, Array] = {}
    for kind in wanted.kinds:
        found = _parsed(labels, kind)
        for format, values in found.items():
            fitting, misfit = ~np.isnan(values), None
            if (bad := given & ~fitting).any():
                row = int(np.append(bad, False)[cells.codes].argmax())
                misfit = chunk, row, labels[int(cells.codes[row])].as_py()[:60]
            values = without_codes(values, missing, kind).clip(-LARGEST, LARGEST)
            kept = ~np.isnan(values)
            readings[kind, format] = Reading(
                fitting=int(counts[fitting].sum()),
                count=int(counts[kept].sum()),
                total=float(values[kept] @ counts[kept]),
                misfit=misfit,
            )
        if found:
            ambiguous += text.ambiguous(labels, kind)[:1000].to_pylist()
        parsed |= found
        if any(reading.misfit is None for reading in readings.values()):
            break
    example = labels[int(given.argmax())].as_py()[:60]
    present = int(counts[given].sum())
    profile = Profile(len(cells.codes), present, readings, _one_of_each_mark(ambiguous), example)
    if any(kind == "number" for kind, _ in readings):
        profile = replace(profile, units=text.units(labels), words=text.truth_words(labels))
    return profile, replace(cells, parsed=parsed)


def examine(
    cells: Cells, wanted: Wanted, chunk: int, weights: Array | None
) -> tuple[Profile, Levels | None, Cells]:
    """The profile, the levels unless there are too many, and the cells with what was parsed."""
    if isinstance(cells, Typed):
        bits = bits_of(cells.values.dtype)
        return replace(_typed(cells, wanted.missing), bits=bits, is_uncounted=True), None, cells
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
