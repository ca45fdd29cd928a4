"""Independent units of sampling, and the one scheme of folds, which keeps each unit whole.

A unit is a row, a cluster, or a row with its copies. Equal rows are copies only if chance does not
explain them: in a table of a few categories, equal rows are independent draws.
"""

from functools import partial

import numpy as np

from dratio._core.arrays import dense
from dratio._core.hashing import assign, fingerprints, row_numbers, uniforms
from dratio._core.records import Array, Block, Matrix
from dratio._data.dataset import Dataset
from dratio._engine.row_values import by_rows

_RARE = 0.2
"""The threshold for taking repeated rows as copies.

They must repeat under this share as often in the other sample, and the columns' own frequencies
must predict under this many matches for a row.
"""
_LEAST_REPEATS = 3
_TESTED_COLUMNS = 64


def fold_of(units: Array, count: int, seed: int, strata: Array | None = None) -> Array:
    """A fold for each row, given its unit's number. Units are spread evenly, also in each stratum.

    Without strata a unit's fold follows from its number alone, so any chunk can work it out.
    """
    if strata is None:
        return assign(units, count, seed)
    numbers, firsts, place = np.unique(units, return_index=True, return_inverse=True)
    return (np.argsort(np.lexsort((uniforms(numbers, seed), strata[firsts]))) % count)[place]


def _expected_matches(rows: Matrix, repeated: Array) -> float:
    """How many rows would equal a typical repeated one, if the columns were independent."""
    spaced = np.unique(np.linspace(0, rows.shape[1] - 1, _TESTED_COLUMNS).astype(int))
    matches = np.full(len(repeated), float(rows.shape[0]))
    for values in dense(rows[:, spaced]).T:
        _, cell, counts = np.unique(values, return_inverse=True, return_counts=True)
        matches *= counts[cell[repeated]] / len(values)
    return float(np.median(matches))


def copied_units(sample: Dataset) -> Array | None:
    """The number of each row's unit, if rows repeat more than chance explains."""
    rows = sample.sample().rows
    _, groups, counts = np.unique(fingerprints(rows), return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts[groups] > 1)
    if len(repeated) <= _LEAST_REPEATS or _expected_matches(rows, repeated) >= _RARE:
        return None
    prints = sample.apply(fingerprints, "copies")
    return by_rows(partial(np.searchsorted, np.unique(prints)), prints)


def _are_copies(rows: Matrix, groups: Array, own: Array, other: Array) -> bool:
    """Whether equal rows are copies, and not independent draws.

    `own` and `other` count each group of equal rows, in these rows and in the other sample.

    Where one sample is part of the other, a group is the same rows in both, and has not recurred.
    """
    repeats, recurring = own[own > 1], other[own > 1]
    if np.count_nonzero(repeats == recurring) > (1 - _RARE) * np.count_nonzero(recurring):
        recurring = recurring * (repeats != recurring)
    expected = (repeats - 1) * other.sum() / own.sum()
    due = np.minimum(expected, 1).sum()
    seen = (np.minimum(recurring, expected) / np.maximum(expected, 1)).sum()
    if due < _LEAST_REPEATS or seen > _RARE * due:
        return False
    return _expected_matches(rows, np.flatnonzero(own[groups] > 1)) < _RARE


def _equal_rows(source: Block, target: Block) -> tuple[list[Array], list[Array], list[bool]]:
    """For each sample: each row's group of equal rows, their sizes, and if they are copies."""
    prints = np.concatenate([fingerprints(block.rows) for block in (source, target)])
    groups = np.unique(prints, return_inverse=True)[1]
    sides = np.split(groups, [source.size])
    counts = [np.bincount(side, minlength=groups.max() + 1) for side in sides]
    rows = source.rows, target.rows
    return sides, counts, list(map(_are_copies, rows, sides, counts, counts[::-1]))


def have_copies(source: Block, target: Block) -> bool:
    """Whether either sample has copied rows.

    Rows that recur in both, as a postcode's figures do, are not copies.
    """
    return any(_equal_rows(source, target)[2])


def units_of(source: Block, target: Block) -> tuple[Array, Array]:
    """The number of each row's unit, for both samples. A row that both hold is one unit.

    Otherwise a model would meet a held-out row's copy in training.
    """
    sides, counts, are_copies = _equal_rows(source, target)
    units, distinct = [row_numbers(source), row_numbers(target)], list(counts)
    for k, side in enumerate(sides):
        if are_copies[k]:
            firsts = np.full(len(counts[k]), units[k].max() + 1)
            np.minimum.at(firsts, side, units[k])
            units[k] = np.argsort(np.argsort(firsts))[side]
            distinct[k] = np.minimum(counts[k], 1)
    units[1] = units[1] + units[0].max() + 1
    # Rows are shared only if far more of them match across the samples than within the target.
    mine, theirs = distinct
    if mine @ theirs > 2 * (theirs @ (theirs - 1.0)) * mine.sum() / max(theirs.sum() - 1, 1) + 3:
        unit_of_group = np.zeros(len(mine), int)
        unit_of_group[sides[0]] = units[0]
        units[1] = np.where(mine[sides[1]] == 1, unit_of_group[sides[1]], units[1])
    return units[0], units[1]


def merged(block: Block, units: Array, seed: int) -> tuple[Block, Array]:
    """One row for each unit, with the sum of its copies' weights, in random order; and its unit."""
    numbers, firsts, place = np.unique(units, return_index=True, return_inverse=True)
    if len(numbers) == block.size:
        return block, units
    order = np.argsort(uniforms(numbers - numbers[0], seed))  # As a sample of the units is drawn.
    kept, weights = firsts[order], np.bincount(place, block.row_weights())
    return Block(block.rows[kept], weights[order], numbers=row_numbers(block)[kept]), numbers[order]
