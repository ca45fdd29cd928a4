"""A table's first read. It profiles the columns, counts the rows and draws the random sample.

If the table proves to be small, all its parsed rows are kept, and it is never read again.
"""

from dataclasses import field, replace
from functools import partial

import numpy as np
import pandas as pd

from dratio._core.hashing import row_numbers, uniforms
from dratio._core.records import Array, Block, record
from dratio._data import sampler
from dratio._data.parsing.gate import require_one_a_row
from dratio._data.parsing.profile import MAX_LEVELS, Levels, Profile, Wanted, examine
from dratio._data.sampler import Draw
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._read.cells import Cells, Text, cells_of, values_of
from dratio._read.design_weights import usable
from dratio._read.metadata import Origin


@record
class Request:
    side: str
    columns: tuple[Wanted, ...]
    weight_formats: dict[str, str] | None
    """If the last column holds the design weights: by file, the format to try first."""
    origins: tuple[Origin, ...]
    offsets: tuple[int, ...] | None
    """Where each chunk is expected to start, which numbers its rows for the draw."""
    draw: Draw | None
    most_chunk_cells: int
    """The size up to which a chunk is kept whole."""


@record
class Piece:
    """Some or all of a chunk's rows."""

    chunk: int
    cells: tuple[Cells, ...]
    weights: Array | None
    """The design weights, unless they are among the cells."""
    rows: Array | None
    """The rows' places in the chunk, or None for all of them."""
    keys: Array
    """The sample is the rows with the smallest keys. Those of no weight have an infinite one."""

    def take(self, which: Array) -> "Piece":
        return Piece(
            self.chunk,
            tuple(cells.take(which) for cells in self.cells),
            None if self.weights is None else self.weights[which],
            which if self.rows is None else self.rows[which],
            self.keys[which],
        )


@record
class WeightSums:
    """The sums are in units of the largest weight, whose square may be too small for a float."""

    largest: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, weights: Array) -> "WeightSums":
        largest = float(np.abs(weights).max())
        shares = weights / (largest or 1.0)
        return cls(largest, float(shares.sum()), float(shares @ shares))

    def __add__(self, other: "WeightSums") -> "WeightSums":
        small, large = sorted((self, other), key=lambda sums: sums.largest)
        ratio = small.largest / (large.largest or 1.0)
        squares = large.squares + ratio**2 * small.squares
        return WeightSums(large.largest, large.total + ratio * small.total, squares)


@record
class Found:
    sizes: dict[int, int]
    files: dict[str, tuple[Profile, ...]]
    """The columns' profiles in each file. A table that is not in files has one entry."""
    levels: tuple[Levels | None, ...]
    weights: WeightSums = field(default_factory=WeightSums)
    weight_formats: tuple[tuple[str, str], ...] = ()
    """Each file's weights as they were read, where that could have been done in two ways."""
    pieces: tuple[Piece, ...] = ()
    cells: int | None = 0
    """How many cells the pieces have, if they are the whole table."""


def _is_serial(cells: Cells, profile: Profile, cuts: tuple[int, ...]) -> bool:
    if "dot" not in profile.fits("number"):
        return not profile.present
    values = values_of(cells, "number", "dot", ()).astype(float)
    if not (values[:1000] == np.round(values[:1000])).all():
        return False
    return all(
        pd.Index(part).is_unique for part in np.split(values, np.cumsum(cuts[:-1], dtype=int))
    )


def _weight_column(
    request: Request, block: Block, file: str
) -> tuple[Array, tuple[tuple[str, str], ...]]:
    missing, first = request.columns[-1].missing, (request.weight_formats or {}).get(file, "dot")
    cells = cells_of(block.rows, len(request.columns) - 1)
    profile, _, cells = examine(cells, Wanted(missing), block.index, None)
    fits = profile.fits("number")
    if not fits:
        return np.zeros(block.size), ()
    format = first if first in fits else fits[0]
    weights = values_of(cells, "number", format, missing)
    return weights, ((file, format),) if profile.ambiguous else ()


def _count(cells: list[Cells]) -> int:
    return sum(
        (column.codes if isinstance(column, Text) else column.values).size for column in cells
    )


def _piece(request: Request, block: Block, cells: list[Cells], weights: Array | None) -> Piece:
    draw = request.draw
    offset = request.offsets[block.index] if request.offsets else block.offset
    numbers = row_numbers(replace(block, offset=offset))
    given_weights = None if block.weights is None else np.asarray(block.weights)
    piece = Piece(block.index, tuple(cells), given_weights, None, np.full(block.size, np.inf))
    is_kept = _count(cells) <= request.most_chunk_cells
    if draw is None:
        return piece if is_kept else piece.take(np.arange(0))
    if is_kept:
        keys = uniforms(numbers, draw.seed)
        return replace(piece, keys=keys if weights is None else np.where(weights, keys, np.inf))
    rows = sampler.positions(draw, numbers, weights)
    return replace(piece.take(rows), keys=uniforms(numbers[rows], draw.seed))


def _on_block(request: Request, block: Block) -> Found:
    origin = request.origins[block.index] if request.origins else Origin(("",), (block.size,))
    weights = block.weights
    formats: tuple[tuple[str, str], ...] = ()
    if weights is None and request.weight_formats is not None:
        weights, formats = _weight_column(request, block, origin.files[0])
    if weights is not None:
        require_one_a_row(f"The {request.side}, in chunk {block.index},", block.size, len(weights))
        weights = usable(weights)
    sizes = None if weights is None else np.abs(weights)
    profiles, levels, cells = [], [], []
    for position, wanted in enumerate(request.columns):
        column = cells_of(block.rows, position, wanted.as_text)
        profile, found, column = examine(column, wanted, block.index, sizes)
        is_serial = wanted.may_be_serial and _is_serial(column, profile, origin.rows)
        profiles.append(replace(profile, is_serial=is_serial))
        levels.append(found)
        cells.append(column)
    piece = _piece(request, block, cells, weights)
    return Found(
        sizes={block.index: block.size},
        files={origin.files[0]: tuple(profiles)},
        levels=tuple(levels),
        weights=WeightSums() if weights is None else WeightSums.of(weights),
        weight_formats=formats,
        pieces=(piece,),
        cells=_count(cells) if piece.rows is None else None,
    )


def thinned(pieces: tuple[Piece, ...], size: int) -> tuple[Piece, ...]:
    """The `size` rows with the smallest keys."""
    keys = np.concatenate([np.zeros(0), *(piece.keys for piece in pieces)])
    bound = np.partition(keys, size)[size] if len(keys) > size else np.inf
    chosen = [(piece, np.flatnonzero(piece.keys < bound)) for piece in pieces]
    return tuple(piece.take(rows) for piece, rows in chosen if len(rows))


def _joined_levels(a: Levels | None, b: Levels | None) -> Levels | None:
    levels = None if a is None or b is None else a + b
    return levels if levels is None or len(levels.counts) <= MAX_LEVELS + 1 else None


def _merge(most_cells: int, sample_size: int, a: Found, b: Found) -> Found:
    files = dict(a.files)
    for file, profiles in b.files.items():
        files[file] = (
            tuple(map(Profile.__add__, files[file], profiles)) if file in files else profiles
        )
    pieces, cells = a.pieces + b.pieces, None
    if a.cells is not None and b.cells is not None and a.cells + b.cells <= most_cells:
        cells = a.cells + b.cells
    elif sum(len(piece.keys) for piece in pieces) >= 2 * sample_size:
        pieces = thinned(pieces, sample_size)
    return Found(
        sizes=a.sizes | b.sizes,
        files=files,
        levels=tuple(map(_joined_levels, a.levels, b.levels)),
        weights=a.weights + b.weights,
        weight_formats=tuple(dict.fromkeys(a.weight_formats + b.weight_formats)),
        pieces=pieces,
        cells=cells,
    )


def reduction(request: Request, most_cells: int) -> Reduction[Request, Found, Found]:
    """A table of up to `most_cells` is kept."""
    merge = partial(_merge, most_cells, request.draw.size if request.draw else 0)
    return Reduction("profile", given(request), _on_block, merge, unchanged)
