"""Samples regrouped by some of their columns, in two reads however many groups there are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TypeAlias

import numpy as np
import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, record
from dratio._data import encoder
from dratio._data.columns import MISSING, Column
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._engine.blocks import Blocks, Chained, Loadable, Zipped
from dratio._engine.parts import Parts, shuffle, split_by
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.row_values import by_rows, chunks_of, kept, of_chunks
from dratio._engine.run import run
from dratio._read.sample import Sample, with_categories

Label = tuple[str, ...]
"""A group's level of each column."""

_MOST_GROUPS = 20_000
_MOST_ROWS = 200_000
_MOST_CELLS = 2**23
"""With `_MOST_ROWS`, the largest group that one task fits.

A fit takes several times its rows' memory.
"""


def _shape(columns: Sequence[Column]) -> list[int]:
    return [len(column.levels) + 2 for column in columns]  # With a missing and an unseen value


def group_numbers(columns: Sequence[Column], codes: Array) -> Array:
    """One number for each combination of the columns' codes."""
    shape = _shape(columns)
    places = np.where(np.isnan(codes), np.subtract(shape, 2), codes).astype(np.int64)
    return np.ravel_multi_index(tuple(places.T), shape, mode="wrap")


def places_of(keys: Array, known: Array) -> Array:
    """Each key's position among the known ones, which are sorted, or -1."""
    places = np.searchsorted(known, keys) % len(known)
    return np.where(known[places] == keys, places, -1)


def labels_of(columns: Sequence[Column], keys: Array) -> list[Label]:
    codes = np.unravel_index(keys, _shape(columns))
    levels = [
        np.array([*column.levels, MISSING, MISSING], object)[own]
        for column, own in zip(columns, codes, strict=True)
    ]
    return list(zip(*levels, strict=True))


def label_columns(samples: Sequence[Sample], by: Sequence[str]) -> list[Dataset]:
    """Just the columns `by` of each sample, as categories with the same levels."""
    alone = [replace(sample, only=tuple(by), without=()) for sample in samples]
    return encoder.learn([with_categories(sample, by) for sample in alone])


Tally: TypeAlias = list[tuple[int, Array, Array, Array]]
"""For each block: its number, the groups in it, and their rows and design weights."""


def _tally(columns: Sequence[Column], block: Block) -> Tally:
    keys, places, counts = np.unique(group_numbers(columns, block.rows), False, True, True)
    return [(block.index, keys, counts, np.bincount(places, block.row_weights()))]


def _joined(rows: Block | None, labels: Block) -> Array:
    """Put the rows, their weights and their group's codes side by side in one matrix."""
    if rows is None:
        return np.zeros((0, 0))
    return np.column_stack([rows.rows, rows.row_weights(), labels.rows])


def _beside(rows: Dataset, labels: Dataset) -> Blocks:
    blocks = rows.known.blocks
    chunks = Zipped(_joined, [blocks, labels.known.blocks])
    return Blocks(blocks.side, chunks, blocks.sizes, chunk_bytes=2 * blocks.chunk_bytes)


def _separated(weighted: bool, block: Block) -> Block:
    weights = block.rows[:, -1].copy() if weighted and block.weights is None else block.weights
    return replace(block, rows=block.rows[:, :-1].copy(), weights=weights)


@record
class _Routes:
    """Sends each of a sample's rows to its part. A small group's part has the group's number."""

    columns: tuple[Column, ...]
    keys: Array
    elsewhere: Mapping[int, list[tuple[int, int]]]
    """For each block, the large groups that it holds, each with the part that its rows go to."""

    def __call__(self, block: Block) -> dict[int, Array]:
        width = block.rows.shape[1] - len(self.columns)
        parts = places_of(group_numbers(self.columns, block.rows[:, width:]), self.keys)
        for group, part in self.elsewhere.get(block.index, ()):
            parts[parts == group] = part
        pieces = split_by(block.with_rows(block.rows[:, :width]), parts)
        return {part: piece.rows for part, piece in pieces.items()}


def _built(index: int, *sides: list[Array]) -> tuple[int, list[Array]]:
    return index, [np.vstack(pieces) if pieces else np.zeros((0, 1)) for pieces in sides]


def _side_of(side: int, part: tuple[int, list[Array]]) -> Array:
    return part[1][side]


def blocks_of(name: str, weighted: bool, chunks: Loadable, sizes: Sequence[int]) -> Blocks:
    """The blocks of one sample of a group, from the group's parts."""
    return Blocks(name, chunks, sizes, convert=partial(_separated, weighted))


def _by_chunk(runs: Sequence[Array], starts: Sequence[int], block: Block) -> dict[int, Array]:
    """Cut some values of one group into those of each of the source's chunks.

    For each block, `runs` has the chunks that its group is in, and the group's rows up to each.
    """
    chunks, ends = runs[block.index]
    pieces = np.split(block.rows, (ends[:-1] - starts[block.index]).clip(0))
    return {chunk: own for chunk, own in zip(chunks.tolist(), pieces, strict=True) if len(own)}


def _stacked(_: int, pieces: list[Array]) -> Array:
    return np.vstack(pieces or [np.zeros((0, 2))])


def _in_order(groups: Array, by_group: Array) -> Array:
    found = np.empty_like(by_group)
    found[np.argsort(groups, kind="stable")] = by_group
    return found


class Regrouped:
    """The samples' rows, regrouped by the groups of the first sample.

    A small group is one part, which holds its rows of every sample.

    A large one is many parts of bounded size, and is fitted as any large sample is.
    """

    def __init__(self, sides: Sequence[Dataset], labels: Sequence[Dataset]) -> None:
        self.encoding: Encoding = labels[0].encoding
        columns = self.encoding.columns
        row_keys = labels[0].apply(partial(group_numbers, columns), "groups")
        self.keys = np.unique(row_keys)
        if len(self.keys) > _MOST_GROUPS:
            raise InputError(
                f"The columns of `by` (--by) make {len(self.keys):,} groups, and the limit is "
                f"{_MOST_GROUPS:,}. Use fewer columns, or merge their levels."
            )
        self.group_of_row = by_rows(partial(np.searchsorted, self.keys), row_keys)
        self.labels = labels_of(columns, self.keys)
        tallying = Reduction("groups", given(columns), _tally, join, unchanged)
        tallies = [run(own.known.blocks, tallying, light=True) or [] for own in labels]
        last = [pd.Series(masses, keys) for _, keys, _, masses in tallies[-1]]
        self.masses = pd.concat(last).groupby(level=0).sum()
        """The total design weight of each group of the last sample, by the group's number."""
        self.sizes = np.zeros((len(sides), len(self.keys)), np.int64)
        for sizes, tally in zip(self.sizes, tallies, strict=True):
            for _, keys, counts, _ in tally:
                groups = places_of(keys, self.keys)
                sizes[groups[groups >= 0]] += counts[groups >= 0]
        self._tally, self._chunk_sizes = tallies[0], labels[0].sizes
        width = sides[0].layout.columns + 1
        self.most_rows = min(_MOST_ROWS, _MOST_CELLS // width)
        self.is_large = self.sizes.sum(axis=0) > self.most_rows
        self._sides, self._count = sides, len(self.keys)
        self._parts_of: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
        inputs = [
            (_beside(rows, own), _Routes(columns, self.keys, self._spread(side, tally)))
            for side, (rows, own, tally) in enumerate(zip(sides, labels, tallies, strict=True))
        ]
        self._part_bytes = 8 * width * min(self.most_rows, int(self.sizes.sum(axis=0).max()))
        self.parts: Parts[tuple[int, list[Array]]] = shuffle(
            "groups", inputs, self._count, _built, self._part_bytes
        )

    def _spread(self, side: int, tally: Tally) -> dict[int, list[tuple[int, int]]]:
        """Give the large groups new parts, each for a run of blocks."""
        routes = defaultdict(list)
        for block, keys, counts, _ in tally:
            groups = places_of(keys, self.keys)
            large = (groups >= 0) & self.is_large[groups]
            for group, count in zip(groups[large].tolist(), counts[large].tolist(), strict=True):
                sizes = self._parts_of[side, group]
                if not sizes or sizes[max(sizes)] + count > self.most_rows:
                    sizes[self._count] = 0
                    self._count += 1
                sizes[max(sizes)] += count
                routes[block].append((group, max(sizes)))
        return dict(routes)

    def blocks(self, group: int) -> list[Blocks]:
        """A group's blocks of each sample, for a fit that this process runs."""
        found = []
        for side, rows in enumerate(self._sides):
            sizes = self._parts_of.get((side, group), {group: int(self.sizes[side, group])})
            chunks = self.parts.chunks(list(sizes), partial(_side_of, side))
            blocks = blocks_of(rows.side, rows.weighted, chunks, list(sizes.values()))
            found.append(replace(blocks, chunk_bytes=self._part_bytes))
        return found

    def in_order_of_rows(self, values: Sequence[tuple[Loadable, Sequence[int]]]) -> Array:
        """Put two values for each row back in the order of the first sample's rows.

        `values` has each group's chunks of them, and the chunks' sizes.
        """
        found = defaultdict[int, list[tuple[int, int]]](list)
        for chunk, keys, counts, _ in self._tally:
            for group, count in zip(places_of(keys, self.keys), counts, strict=True):
                found[group].append((chunk, count))
        runs, starts = [], []
        for group, (_, sizes) in enumerate(values):
            chunks, counts = np.transpose(found[group])
            runs += [np.array([chunks, counts.cumsum()])] * len(sizes)
            starts += [0, *accumulate(sizes)][:-1]
        blocks, sizes = Blocks("source", Chained([own for own, _ in values])), self._chunk_sizes
        inputs = [(blocks, partial(_by_chunk, runs, starts))]
        parts = shuffle("weights", inputs, len(sizes), _stacked, 16 * max(sizes))
        both = [chunks_of(self.group_of_row, sizes), parts.chunks(range(len(sizes)), unchanged)]
        return kept(of_chunks(Zipped(_in_order, both), sizes, np.zeros((0, 2))))
