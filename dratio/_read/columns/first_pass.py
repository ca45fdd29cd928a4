"""The first pass over a table. It profiles the columns, counts the rows and draws a random sample.

If the table proves to be small, all its cells are kept, and it is never read again.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, record
from dratio._engine import checkpoint, holding, sampler
from dratio._engine.blocks import Blocks
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.run import run
from dratio._engine.sampler import Draw
from dratio._read.cells import Cells, Text, cells_of, values_of
from dratio._read.columns.profile import (
    MAX_LEVELS,
    NOTHING,
    Levels,
    Profile,
    Reading,
    Wanted,
    examine,
)
from dratio._read.design_weights import WeightSums, require_one_a_row, usable
from dratio._read.metadata import Declared, Origin, locate
from dratio._read.sample import Sample
from dratio._read.text import FORMATS, NUMERAL, stray_letter

_UNEVENNESS = 16
"""If chunk sizes are unknown, a chunk is kept whole up to this many times its share of the cells.
"""
_SERIAL_HEAD_ROWS, _SERIAL_ROWS = 256, 2**16
"""How many of a chunk's rows get the quick test for a serial number, and how many the full one."""
_ROWS_OF_OTHER_COLUMNS = 2000


@dataclass(frozen=True)
class Plan:
    """The columns to take from a table, and the size of its random sample."""

    positions: Sequence[int]
    columns: Sequence[Wanted]
    sample_size: int = 0
    seed: int = 0
    weight_formats: Mapping[str, str] | None = None
    """The decimal mark of a column of design weights in each file, if that is settled."""


@record
class KeptCells:
    """The rows of a block that the first pass keeps, before their columns have types."""

    columns: tuple[Cells, ...]
    weights: Array | None
    """The design weights as they were given, unless they are one of the columns."""
    shape: tuple[int]

    def __getitem__(self, rows: Array) -> "KeptCells":
        weights = None if self.weights is None else self.weights[rows]
        return KeptCells(tuple(cells.take(rows) for cells in self.columns), weights, (len(rows),))

    @property
    def count(self) -> int:
        return sum((c.codes if isinstance(c, Text) else c.values).size for c in self.columns)


@record
class _Request:
    """What each task of the pass needs to know."""

    side: str
    columns: tuple[Wanted, ...]
    weight_formats: dict[str, str] | None
    """If the last column holds the design weights, the format to try first in each file."""
    origins: tuple[Origin, ...]
    offsets: tuple[int, ...] | None
    """Where each chunk is expected to start, which numbers its rows for the draw."""
    draw: Draw | None
    most_chunk_cells: int
    """The size up to which a chunk is kept whole."""


@record
class Found:
    """What the first pass has found in some of the chunks."""

    sizes: dict[int, int]
    files: dict[str, tuple[Profile, ...]]
    """The columns' profiles in each file. A table that is not in files has one entry."""
    levels: tuple[Levels | None, ...]
    weights: WeightSums = field(default_factory=WeightSums)
    weight_formats: tuple[tuple[str, str], ...] = ()
    """The format in which each file's weights were read, where both would have fitted."""
    kept: tuple[Block, ...] = ()
    """Blocks of `KeptCells`: all the rows, or else the candidates for the random sample."""
    kept_cells: int | None = 0
    """How many cells are kept if they are all the rows, and otherwise None."""


def _starts_as_serial(cells: Cells, rows: int) -> bool:
    """Whether the first rows could be serial numbers. This quickly rules out most columns."""
    rows = min(rows, _SERIAL_HEAD_ROWS)
    if isinstance(cells, Text):
        head = cells.parsed["dot"][cells.codes[:rows][cells.codes[:rows] >= 0]]
    else:
        head = cells.values[:rows]
    head = head[np.isfinite(head)]
    return bool((head == np.rint(head)).all()) and len(np.unique(head)) >= 0.9 * len(head)


def _with_repeats(profile: Profile, cells: Cells, cuts: tuple[int, ...]) -> Profile:
    """Add the counts of repeats, by which a serial number is recognised, to a profile.

    `cuts` are the rows of the chunk's files.
    """
    if not profile.present:
        return profile
    if "dot" not in profile.fits("number") or not _starts_as_serial(cells, cuts[0]):
        return replace(profile, repeats=np.inf)
    repeats, expected = 0.0, 0.0
    for part in np.split(values_of(cells, "number", "dot", ()), np.cumsum(cuts[:-1], dtype=int)):
        if len(part := part[:_SERIAL_ROWS][np.isfinite(part[:_SERIAL_ROWS])]):
            width = float(part.max()) - float(part.min()) + 1
            repeats += len(part) - len(pd.unique(part)) if (part % 1 == 0).all() else np.inf
            expected += len(part) + width * np.expm1(-len(part) / width)
    return replace(profile, repeats=repeats, expected_repeats=expected)


def _weight_column(
    request: _Request, block: Block, file: str
) -> tuple[Array, tuple[tuple[str, str], ...]]:
    wanted, first = request.columns[-1], (request.weight_formats or {}).get(file, "dot")
    cells = wanted.cells(block.rows, len(request.columns) - 1, as_text=False)
    profile, _, cells = examine(cells, wanted, block.index, None)
    fits = profile.fits("number")
    if not fits:
        return np.zeros(block.size), ()
    format = first if first in fits else fits[0]
    weights = values_of(cells, "number", format, wanted.missing)
    return weights, ((file, format),) if profile.ambiguous else ()


def _on_block(request: _Request, block: Block) -> Found:
    origin = request.origins[block.index] if request.origins else Origin(("",), (block.size,))
    weights = block.weights
    formats: tuple[tuple[str, str], ...] = ()
    if weights is None and request.weight_formats is not None:
        weights, formats = _weight_column(request, block, origin.files[0])
    if weights is not None:
        require_one_a_row(f"The {request.side}, in chunk {block.index},", block.size, len(weights))
        weights = usable(weights)
    sizes = None if weights is None else np.abs(weights)
    profiles, levels, columns = [], [], []
    for position, wanted in enumerate(request.columns):
        cells = wanted.cells(block.rows, position, wanted.as_text)
        profile, counted, cells = examine(cells, wanted, block.index, sizes)
        profiles.append(
            _with_repeats(profile, cells, origin.rows) if wanted.may_be_serial else profile
        )
        levels.append(counted)
        columns.append(cells)
    given_weights = None if block.weights is None else np.asarray(block.weights)
    rows: Any = KeptCells(tuple(columns), given_weights, (block.size,))
    offset = request.offsets[block.index] if request.offsets else block.offset
    kept: tuple[Block, ...] = (Block(rows, weights, block.index, offset),)
    if not (is_whole := rows.count <= request.most_chunk_cells):
        kept = (sampler.candidates(request.draw, kept[0]),) if request.draw else ()
    return Found(
        sizes={block.index: block.size},
        files={origin.files[0]: tuple(profiles)},
        levels=tuple(levels),
        weights=WeightSums() if weights is None else WeightSums.of(weights),
        weight_formats=formats,
        kept=kept,
        kept_cells=rows.count if is_whole else None,
    )


def _joined_levels(a: Levels | None, b: Levels | None) -> Levels | None:
    levels = None if a is None or b is None else a + b
    return levels if levels is None or len(levels.counts) <= MAX_LEVELS + 1 else None


def _merge(most_cells: int, draw: Draw | None, a: Found, b: Found) -> Found:
    files = dict(a.files)
    for file, profiles in b.files.items():
        files[file] = (
            tuple(map(Profile.__add__, files[file], profiles)) if file in files else profiles
        )
    kept = a.kept + b.kept
    cells = None if a.kept_cells is None or b.kept_cells is None else a.kept_cells + b.kept_cells
    if cells is None or cells > most_cells:
        cells = None
        if draw is None or sampler.are_too_many(draw, kept):
            kept = sampler.thinned(draw, kept) if draw else ()
    return Found(
        sizes=a.sizes | b.sizes,
        files=files,
        levels=tuple(map(_joined_levels, a.levels, b.levels)),
        weights=a.weights + b.weights,
        weight_formats=tuple(dict.fromkeys(a.weight_formats + b.weight_formats)),
        kept=kept,
        kept_cells=cells,
    )


def _weight_formats(sample: Sample, plan: Plan) -> dict[str, str] | None:
    if sample.weight_column is None:
        return None
    usual = {o.files[0]: "comma" if o.dialect == ";" else "dot" for o in sample.storage.origins}
    if stated := {"dot", "comma"}.intersection(sample.options.formats):
        usual = dict.fromkeys([*usual, ""], stated.pop())
    return dict(plan.weight_formats or usual)


def _run(sample: Sample, blocks: Blocks, plan: Plan, draw: Draw | None) -> Found | None:
    expected = blocks.sizes or [sum(origin.rows) for origin in sample.storage.origins]
    most = holding.most_cells(sample.side)
    chunk_cells = min(most, _UNEVENNESS * most // max(len(blocks), 1))
    if blocks.rows is not None:
        is_held_here = blocks.in_memory or not holding.is_for_workers(blocks.rows)
        chunk_cells = most if is_held_here and blocks.rows * len(plan.columns) <= most else 0
    request = _Request(
        side=sample.side,
        columns=tuple(plan.columns),
        weight_formats=_weight_formats(sample, plan),
        origins=tuple(sample.storage.origins),
        offsets=tuple(np.cumsum([0, *expected]).tolist()) if expected else None,
        draw=draw,
        most_chunk_cells=chunk_cells,
    )
    merge = partial(_merge, most, draw)
    return run(
        blocks, Reduction("profile", given(request), _on_block, merge, unchanged), light=True
    )


def _decimal_marks(_: None, block: Block) -> list[str]:
    head, shown = block.rows[:_ROWS_OF_OTHER_COLUMNS], []
    for position in range(head.shape[1] if isinstance(head, pd.DataFrame | pa.Table) else 0):
        profile = examine(cells_of(head, position), Wanted(kinds=("number",)), 0, None)[0]
        shown += fits if len(fits := profile.fits("number")) == 1 else []
    return shown


class ProfiledTable:
    """A table and what its first pass found. Creating one runs that pass.

    Columns go by their place in the plan. A column of design weights is the last.
    """

    def __init__(self, sample: Sample, plan: Plan) -> None:
        self.sample, self.plan = sample, plan
        blocks = sample.columns(plan.positions)
        self.draw = Draw(plan.sample_size, plan.seed, blocks.rows) if plan.sample_size else None
        found = _run(sample, blocks, plan, self.draw) if len(blocks) else None
        self.found = found or Found({}, {}, (Levels({}, {}),) * len(plan.columns))
        self.sizes = [self.found.sizes.get(i, 0) for i in range(len(blocks))]
        self.blocks = replace(blocks, sizes=self.sizes)
        by_column = zip(*self.found.files.values(), strict=True)
        wholes = [reduce(Profile.__add__, profiles) for profiles in by_column]
        self._wholes = wholes or [NOTHING] * len(plan.columns)
        self.dialects = {origin.files[0]: origin.dialect for origin in sample.storage.origins}

    def name(self, column: int) -> str:
        return (self.sample.names or ())[self.plan.positions[column]]

    def declared(self, column: int) -> Declared:
        return self.sample.about(self.name(column))

    def by_file(self, column: int) -> dict[str, Profile]:
        return {file: profiles[column] for file, profiles in self.found.files.items()}

    def whole(self, column: int) -> Profile:
        """The column's profile over all the files."""
        return self._wholes[column]

    @cached_property
    def shown(self) -> dict[str, set[str]]:
        """For each file, the formats that at least one of its columns proves."""
        return {
            file: {fits[0] for p in profiles for k in FORMATS if len(fits := p.fits(k)) == 1}
            for file, profiles in self.found.files.items()
        }

    @cached_property
    def shown_by_unused(self) -> set[str]:
        """The decimal marks that the table's first rows show in any column, used or not."""
        whole = self.sample.cut_from or self.sample
        if whole.width > len(self.plan.positions):
            chunks = whole.blocks.chunks.loaded()
            chunks = replace(chunks, nodes=chunks.nodes[:1])
            marks = Reduction("profile", given(None), _decimal_marks, join, unchanged)
            with checkpoint.suspended(), contextlib.suppress(InputError):
                return set(run(Blocks(whole.side, chunks), marks, light=True) or ())
        return set()

    def levels(self, column: int) -> Levels | None:
        return self.found.levels[column]

    def reads_as(self, column: int, kind: str) -> bool:
        """Whether every value of the column reads as this kind.

        Each file may have its own format.
        """
        if kind == "number" and stray_letter(self.whole(column).words):
            return False
        return all(p.fits(kind) or not p.present for p in self.by_file(column).values())

    def misfit(self, column: int, kind: str) -> tuple[float, str]:
        """The share of values that read as this kind, and the place of one that does not."""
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
        return reduce(Reading.__add__, readings) if readings else Reading()
