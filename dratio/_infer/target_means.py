"""The mean of some functions of a row in each of the target's groups, in one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias, cast

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import Dataset, held
from dratio._data.problem import Problem
from dratio._engine.indexing import looked_up
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._engine.row_values import full
from dratio._infer.groups import distinct_rows

SAMPLED_ROWS = 1000
_RUN_ROWS = 2**14
Sums: TypeAlias = tuple[Array, Array]
"""The groups' keys, and a row of sums for each."""
Functions: TypeAlias = Sequence[Callable[[Matrix], Array]]
"""Functions of the rows, each of which gives one value for a row, or several."""


@record
class TargetMeans:
    """Means in each of the target's groups.

    Each array has a row for each group, and the last two have a column for each value.
    """

    keys: Array
    shares: Array
    effective_rows: Array
    means: Array
    variances: Array
    """The variances of the means, because the target is a sample too."""
    sampled: Array
    """The centred values at a few random rows, which show how the means' errors go together."""


def _summed(keys: Array, sums: Array) -> Sums:
    distinct, places = distinct_rows(keys)
    return distinct, sparse.csr_array((np.ones(len(keys)), (places, np.arange(len(keys))))) @ sums


def _values(functions: Functions, columns: int, rows: Matrix) -> Array:
    """Evaluate the functions on the first `columns` columns. Any others only mark the groups."""
    rows = rows if rows.shape[1] == columns else rows[:, :columns]
    return np.column_stack([np.zeros((rows.shape[0], 0)), *(dense(f(rows)) for f in functions)])


def _on_block(shared: tuple[Functions, int, list[int], bool, Array], block: Block) -> Sums | None:
    """For each group, the sums of w v, w² v and w² v², where the first value v is 1."""
    (functions, columns, positions, are_counts, center), found = shared, None
    for part in map(block.take, spans(block.size, _RUN_ROWS)):
        centered = _values(functions, columns, part.rows) - center
        values = np.column_stack([np.ones(part.size), centered])
        weighted = values * (weights := part.row_weights()[:, None])
        squared = weighted if are_counts else weighted * weights
        own = _summed(
            dense(part.rows[:, positions]), np.hstack([weighted, squared, squared * values])
        )
        found = own if found is None else _merge(found, own)
    return found


def _merge(a: Sums, b: Sums) -> Sums:
    return _summed(np.vstack([a[0], b[0]]), np.vstack([a[1], b[1]]))


def scan(problem: Problem, functions: Functions, by: Sequence[int]) -> TargetMeans:
    """Find the functions' means in each of the target's groups.

    `by` are the positions of the groups' columns in the problem's grouped target.
    """
    target, columns = cast(Dataset, problem.grouped_target), problem.source.layout.columns
    if target.is_condensed:  # Its few centres match smooth functions, and not trees.
        target = held(target.sample(), target.side, target.encoding, target.layout, target.seed)
    sampled = _values(functions, columns, target.sample().head(SAMPLED_ROWS).rows)
    center = sampled.mean(axis=0)
    shared = functions, columns, list(by), target.cells is not None, center
    keys, sums = target.scan(Reduction("predictions", given(shared), _on_block, _merge, unchanged))
    weighted, first, second = np.hsplit(sums[occupied := sums[:, 0] > 0], 3)
    mass, squares = weighted[:, :1], first[:, :1]
    means = weighted[:, 1:] / mass
    spread = np.maximum(second[:, 1:] - 2 * means * first[:, 1:] + means**2 * squares, 0.0)
    shares, sizes = mass[:, 0] / mass.sum(), (mass**2 / squares)[:, 0]
    variances = spread / mass**2
    if problem.is_target_whole:
        sizes, variances = np.full(len(sizes), np.inf), 0 * variances
    return TargetMeans(keys[occupied], shares, sizes, means + center, variances, sampled - center)


def at_rows(problem: Problem, function: Callable[[Matrix], Array]) -> Array:
    """A function of each of the target's rows, for a variance that follows its design."""
    target, columns = cast(Dataset, problem.grouped_target), problem.source.layout.columns
    return target.apply(partial(_values, [function], columns), "predictions")[:, 0]


def _keys(positions: list[int], rows: Matrix) -> Array:
    return dense(rows[:, positions])


def places_of_rows(problem: Problem, by: Sequence[int]) -> Array:
    """The place of each target row's group in the arrays of `scan`, or -1 if it has no weight."""
    target = cast(Dataset, problem.grouped_target)
    if not by:
        return full(target.sizes, np.int16(0))
    places = distinct_rows(target.apply(partial(_keys, list(by)), "groups"))[1]
    occupied = np.bincount(places, target.design_weights()) > 0
    return looked_up(np.where(occupied, np.cumsum(occupied) - 1, -1), places)
