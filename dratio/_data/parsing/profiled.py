"""A table after its first read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from dratio._data.parsing import first_read
from dratio._data.parsing.first_read import Found, Request
from dratio._data.parsing.profile import NOTHING, Levels, Profile, Reading, Wanted
from dratio._data.sampler import Draw
from dratio._engine.blocks import Blocks
from dratio._engine.run import run
from dratio._read.metadata import locate
from dratio._read.sample import Sample
from dratio._read.text import FORMATS, NUMERAL, stray_letter

KEPT_CELLS = 2**22
"""A table of up to this many cells in use is kept in memory after its first read."""
KEPT_SOURCE_CELLS = 2**24
_UNEVENNESS = 16  # With unknown sizes, a chunk may be this many times its share of those cells.


@dataclass(frozen=True)
class Selection:
    """What to take from a table."""

    positions: Sequence[int]
    columns: Sequence[Wanted]
    sample_size: int = 0
    seed: int = 0
    weight_formats: Mapping[str, str] | None = None


def _first_read(sample: Sample, blocks: Blocks, plan: Selection) -> Found | None:
    expected = blocks.sizes or [sum(origin.rows) for origin in sample.storage.origins]
    most = KEPT_SOURCE_CELLS if sample.side == "source" else KEPT_CELLS
    chunk_cells = min(most, _UNEVENNESS * most // max(len(blocks), 1))
    if blocks.rows is not None:
        chunk_cells = most if blocks.rows * len(plan.columns) <= most else 0
    formats = None
    if sample.weight_column is not None:
        usual = {o.files[0]: "comma" if o.dialect == ";" else "dot" for o in sample.storage.origins}
        if stated := {"dot", "comma"}.intersection(sample.options.formats):
            usual = dict.fromkeys([*usual, ""], stated.pop())
        formats = dict(plan.weight_formats or usual)
    request = Request(
        side=sample.side,
        columns=tuple(plan.columns),
        weight_formats=formats,
        origins=tuple(sample.storage.origins),
        offsets=tuple(np.cumsum([0, *expected]).tolist()) if expected else None,
        draw=Draw(plan.sample_size, plan.seed, blocks.rows) if plan.sample_size else None,
        most_chunk_cells=chunk_cells,
    )
    return run(blocks, first_read.reduction(request, most), light=True)


class Profiled:
    """Columns go by their place in the plan. The design weights, if a column, are the last."""

    def __init__(self, sample: Sample, plan: Selection) -> None:
        self.sample, self.plan = sample, plan
        blocks = sample.columns(plan.positions)
        found = _first_read(sample, blocks, plan) if len(blocks) else None
        self.found = found or Found({}, {}, (Levels({}, {}),) * len(plan.columns))
        self.sizes = [self.found.sizes.get(i, 0) for i in range(len(blocks))]
        self.blocks = replace(blocks, sizes=self.sizes)
        self.dialects = {origin.files[0]: origin.dialect for origin in sample.storage.origins}

    def name(self, column: int) -> str:
        return (self.sample.names or ())[self.plan.positions[column]]

    def by_file(self, column: int) -> dict[str, Profile]:
        return {file: profiles[column] for file, profiles in self.found.files.items()}

    def whole(self, column: int) -> Profile:
        return reduce(Profile.__add__, self.by_file(column).values(), NOTHING)

    @cached_property
    def shown(self) -> dict[str, set[str]]:
        """For each file, the formats that some column leaves no doubt of."""
        return {
            file: {fits[0] for p in profiles for k in FORMATS if len(fits := p.fits(k)) == 1}
            for file, profiles in self.found.files.items()
        }

    def levels(self, column: int) -> Levels | None:
        return self.found.levels[column]

    def reads_as(self, column: int, kind: str) -> bool:
        """Each file may have a format of its own."""
        if kind == "number" and stray_letter(self.whole(column).words):
            return False
        return all(p.fits(kind) or not p.present for p in self.by_file(column).values())

    def misfit(self, column: int, kind: str) -> tuple[float, str]:
        """The share of values that read as this kind, and where one does not."""
        fitting, where = 0, ""
        for file, profile in self.by_file(column).items():
            readings = [reading for (k, _), reading in profile.readings.items() if k == kind]
            best = max(readings, key=lambda reading: reading.fitting, default=Reading())
            fitting += best.fitting
            if where or best.fitting == profile.present:
                continue
            where = f"{file or self.sample.title} has {profile.example!r}"
            if best.misfit is not None:
                chunk, row, value = best.misfit
                file, number = locate(self.sample.storage.origins, self.sizes, chunk, row)
                where = f"data row {number} of {file or self.sample.title} has {value!r}"
        words = self.whole(column).words
        if kind == "number" and not where and (letter := stray_letter(words)):
            where = f"{self.sample.title} has {letter.upper()!r}"
            fitting *= NUMERAL in words
        return fitting / max(self.whole(column).present, 1), where

    def reading(self, column: int, kind: str, formats: Mapping[str, str]) -> Reading:
        """The column's sums, with each file in its format."""
        readings = [
            profile.readings.get((kind, formats[file]), Reading())
            for file, profile in self.by_file(column).items()
        ]
        return reduce(Reading.__add__, readings, Reading())
