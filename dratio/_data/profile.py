"""One pass over a table that learns what each column holds, so that no chunk decides it alone."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, record
from dratio._data import text
from dratio._data.gate import row_in_file
from dratio._data.sample import Sample
from dratio._engine.blocks import Blocks
from dratio._engine.reduction import Reduction, unchanged
from dratio._engine.reduction import given as shared_value
from dratio._engine.run import run

MAX_LEVELS = 1000
_OPTIONS = {"number": "--decimal . or --decimal ,", "date": "--dates dmy or --dates mdy"}
_STORED = "stored"  # The spelling of a column that is not text.


@record
class Reading:
    """What one spelling makes of a column."""

    count: int
    total: float
    checksum: float
    """Differs between two spellings if any value does."""
    misfit: tuple[int, int, str] | None
    """The chunk, row and text of the first value that does not fit."""


@record
class Profile:
    present: int
    missing: int
    readings: dict[tuple[str, str], Reading]
    """By kind and spelling."""
    levels: dict[str, int] | None
    """Counts by value, or None if there are too many."""
    declared: bool
    """It has a categorical type."""
    serial: bool
    """Whole numbers, none repeated within a chunk."""
    example: str

    def fits(self, kind: str) -> list[str]:
        """The spellings of this kind that read every value."""
        return [s for (k, s), r in self.readings.items() if k == kind and r.count == self.present]


def _reading(values: Array, strings: pa.Array | None, chunk: int) -> Reading:
    good, misfit = ~np.isnan(values), None
    if strings is not None and (bad := ~good & np.asarray(strings.is_valid())).any():
        row = int(bad.argmax())
        misfit = chunk, row, strings[row].as_py()[:60]
    kept = values[np.isfinite(values)].clip(-1e100, 1e100)
    return Reading(
        int(good.sum()),
        float(kept.sum()),
        float(kept @ np.sqrt(np.arange(1, len(kept) + 1))),
        misfit,
    )


def _levels(column: pd.Series) -> dict[str, int] | None:
    if len(text.as_levels(column.iloc[: 3 * MAX_LEVELS]).unique()) > MAX_LEVELS + 1:
        return None
    counts = pc.value_counts(text.as_levels(column).drop_null())
    if len(counts) > MAX_LEVELS:
        return None
    return dict(zip(counts.field(0).to_pylist(), counts.field(1).to_pylist(), strict=True))


def _is_serial(values: Array) -> bool:
    head = values[:1000]
    whole = bool((head == np.round(head)).all()) and len(np.unique(head)) == len(head)
    return whole and pd.Index(values).is_unique


def _profile(column: pd.Series, chunk: int) -> Profile:
    if (stored := text.native(column)) is not None:
        kind, values = stored
        reading = _reading(values, None, chunk)
        few = kind == "number" and len(np.unique(values[:1000])) <= 200
        levels = _levels(column) if few else None
        counts = reading.count, len(values) - reading.count
        return Profile(*counts, {(kind, _STORED): reading}, levels, False, _is_serial(values), "")
    strings, declared = text.as_text(column), isinstance(column.dtype, pd.CategoricalDtype)
    given = strings.drop_null()
    readings, serial, example = {}, len(given) == 0, ""
    for kind, spellings in text.RIVALS.items() if len(given) and not declared else ():
        for spelling in spellings:
            # A spelling that fits none of the first values is not worth trying on them all.
            if np.isnan(text.parse(given[:64], spelling)).all():
                continue
            values = text.parse(strings, spelling)
            readings[kind, spelling] = _reading(values, strings, chunk)
            serial = serial or (spelling == "dot" and _is_serial(values))
        if readings:
            break
    if len(given):
        marked = given.filter(pc.match_substring(given, ","))
        example = (marked if len(marked) else given)[0].as_py()[:60]
    return Profile(
        len(given), strings.null_count, readings, _levels(column), declared, serial, example
    )


def combine(a: Profile, b: Profile) -> Profile:
    readings = dict(a.readings)
    for key, new in b.readings.items():
        old = readings.get(key, Reading(0, 0.0, 0.0, None))
        sums = old.count + new.count, old.total + new.total, old.checksum + new.checksum
        readings[key] = Reading(*sums, old.misfit or new.misfit)
    levels = (
        None
        if a.levels is None or b.levels is None
        else dict(Counter(a.levels) + Counter(b.levels))
    )
    return Profile(
        a.present + b.present,
        a.missing + b.missing,
        readings,
        levels if levels is None or len(levels) <= MAX_LEVELS else None,
        a.declared or b.declared,
        a.serial and b.serial,
        b.example if "," in b.example and "," not in a.example else a.example or b.example,
    )


@record
class TableProfile:
    sizes: dict[int, int]
    files: dict[str, tuple[Profile, ...]]
    """The columns' profiles in each file. A table that is not in files has one entry."""


def _on_block(shared: tuple[tuple[int, ...], tuple[str, ...]], block: Block) -> TableProfile:
    positions, files = shared
    columns = tuple(_profile(pd.DataFrame(block.rows).iloc[:, i], block.index) for i in positions)
    return TableProfile({block.index: block.size}, {files[block.index] if files else "": columns})


def _merge(a: TableProfile, b: TableProfile) -> TableProfile:
    files = dict(a.files)
    for file, columns in b.files.items():
        files[file] = tuple(map(combine, files[file], columns)) if file in files else columns
    return TableProfile(a.sizes | b.sizes, files)


class Profiled:
    """A table with its chunks counted and some of its columns profiled."""

    def __init__(self, sample: Sample, positions: list[int]) -> None:
        step = Reduction(
            "profile",
            shared_value((tuple(positions), tuple(sample.files))),
            _on_block,
            _merge,
            unchanged,
        )
        raw = Blocks(sample.side, sample.blocks.chunks, convert=sample.blocks.convert)
        found = run(raw, step, light=True) or TableProfile({}, {})
        self.sizes = [found.sizes.get(i, 0) for i in range(len(raw))]
        self.sample = replace(sample, blocks=replace(sample.blocks, sizes=self.sizes))
        self._files = {f: dict(zip(positions, p, strict=True)) for f, p in found.files.items()}
        self._hints = dict(zip(sample.files, sample.hints, strict=False))

    def whole(self, position: int) -> Profile:
        empty = Profile(0, 0, {}, {}, False, True, "")
        return reduce(combine, (columns[position] for columns in self._files.values()), empty)

    def reads_as(self, position: int, kind: str) -> bool:
        profiles = [columns[position] for columns in self._files.values()]
        return all(profile.fits(kind) or not profile.present for profile in profiles)

    def misfit(self, position: int, kind: str) -> tuple[float, str]:
        """The share of values that read as this kind, and where one does not."""
        whole = self.whole(position)
        readings = [reading for (k, _), reading in whole.readings.items() if k == kind]
        best = max(readings, key=lambda reading: reading.count, default=Reading(0, 0, 0, None))
        if best.misfit is None:
            return best.count / max(whole.present, 1), f"{self.sample.title} has {whole.example!r}"
        chunk, row, value = best.misfit
        files = self.sample.files
        number = row_in_file(files, self.sizes, chunk, row)
        name = files[chunk] if files else self.sample.title
        return best.count / whole.present, f"data row {number} of {name} has {value!r}"

    def spellings(self, position: int, kind: str) -> dict[str, str]:
        """The spelling of this column in each file."""
        return {file: self._spelling(file, position, kind) for file in self._files}

    def mean(self, position: int, kind: str) -> float:
        spellings = self.spellings(position, kind).items()
        found = [self._files[file][position].readings.get((kind, s)) for file, s in spellings]
        return sum(r.total for r in found if r) / max(sum(r.count for r in found if r), 1)

    def _spelling(self, file: str, position: int, kind: str) -> str:
        profile, rivals = self._files[file][position], text.RIVALS[kind]
        fits = profile.fits(kind) or [rivals[0]]
        if len({profile.readings[kind, s].checksum for s in fits if profile.present}) <= 1:
            return fits[0]
        # Both spellings fit and they disagree. The user, the other columns or the dialect decide.
        decided = {
            fit[0] for other in self._files[file].values() if len(fit := other.fits(kind)) == 1
        }
        usual = {"dot"} if "," not in profile.example else set()
        usual |= {"dayfirst"} if "." in profile.example[:3] else set()
        hints = set(self._hints.get(file, ()))
        for evidence in (
            set(self.sample.spellings),
            decided,
            hints,
            usual - {"dot"} if "semicolon" in hints else usual,
        ):
            if len(chosen := evidence.intersection(rivals)) == 1:
                return chosen.pop()
        assert self.sample.names is not None
        mend = (
            f"Say which with {_OPTIONS[kind]}." if file else f"Convert it to a {kind} type first."
        )
        raise InputError(
            f"Column {self.sample.names[position]!r} of {file or self.sample.title} is ambiguous: "
            f"every value, such as {profile.example!r}, can be read as a {kind} in two ways. {mend}"
        )
