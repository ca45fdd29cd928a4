"""The mean of some functions of a row in each of the target's groups, in one pass."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.targets.counts import CountedRows
from dratio._data.targets.target import Target
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._inference.groups import keys_of

_RUN_ROWS = 2**14


@record
class _Functions:
    functions: Sequence[Callable[[Matrix], Array]]
    """Each gives one value for a row, or several."""
    columns: int
    """They read so many. Any others are only for the groups."""
    positions: Sequence[int]
    are_counts: bool
    center: Array

    def __call__(self, rows: Matrix) -> Array:
        rows = rows if rows.shape[1] == self.columns else rows[:, : self.columns]
        values = [np.zeros((rows.shape[0], 0)), *(dense(f(rows)) for f in self.functions)]
        return np.asarray(np.column_stack(values) - self.center)


@record
class TargetMeans:
    """Each array has a row for each group, and the last two a column for each value."""

    keys: Array
    shares: Array
    effective_rows: Array
    means: Array
    variances: Array
    """Of the means, because the target is a sample too."""
    sampled: Array
    """The centred values at a few random rows, which show how the means' errors go together."""


def _summed(keys: Array, sums: Array) -> tuple[Array, Array]:
    distinct, places = keys_of(keys)
    return distinct, sparse.csr_array((np.ones(len(keys)), (places, np.arange(len(keys))))) @ sums


def _on_block(shared: _Functions, block: Block) -> tuple[Array, Array] | None:
    """For each group, the sums of w v, w² v and w² v², where the first value v is 1."""
    found = None
    for part in map(block.take, spans(block.size, _RUN_ROWS)):
        values = np.column_stack([np.ones(part.size), shared(part.rows)])
        weighted = values * (weights := part.row_weights()[:, None])
        squared = weighted if shared.are_counts else weighted * weights
        keys = dense(part.rows[:, list(shared.positions)])
        own = _summed(keys, np.hstack([weighted, squared, squared * values]))
        found = own if found is None else _merge(found, own)
    return found


def _merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return _summed(np.vstack([a[0], b[0]]), np.vstack([a[1], b[1]]))


def scan(
    target: Target,
    functions: Sequence[Callable[[Matrix], Array]],
    columns: int,
    positions: Sequence[int] = (),
) -> TargetMeans:
    are_counts, few = isinstance(target, CountedRows), target.sample().head(1000)
    sampled = _Functions(functions, columns, positions, are_counts, np.zeros(1))(few.rows)
    center = sampled.mean(axis=0)
    shared = _Functions(functions, columns, positions, are_counts, center)
    keys, sums = target.scan(Reduction("predictions", given(shared), _on_block, _merge, unchanged))
    weighted, first, second = np.hsplit(sums[occupied := sums[:, 0] > 0], 3)
    mass, squares = weighted[:, :1], first[:, :1]
    means = weighted[:, 1:] / mass
    spread = np.maximum(second[:, 1:] - 2 * means * first[:, 1:] + means**2 * squares, 0.0)
    shares, sizes = mass[:, 0] / mass.sum(), (mass**2 / squares)[:, 0]
    variances = spread / mass**2
    return TargetMeans(keys[occupied], shares, sizes, means + center, variances, sampled - center)
