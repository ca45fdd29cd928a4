"""The mixture of a given size that is closest, in squared L2 distance, to a larger one."""

import numpy as np
from numpy.typing import DTypeLike

from dratio._core.arrays import spans
from dratio._core.records import Array
from dratio._engine.threads import Map, local_map
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers import active_set
from dratio._numerics.solvers.qp import BoxQP
from dratio._papers.kde.mixture import OVERLAP, Mixture, inner, nearest, thin

_PAIRS = 2**24  # Centres x points in one evaluation of the distance
_THREAD_PAIRS = 2**21  # About a thread's turn. Fewer would not repay handing them over.
_SINGLE_REACH = 60  # In bandwidths from the origin. Farther centres need float64.
_SMALL_ERROR = 1e-3  # Below this, the rounding of float32 would stop the search early.
GREEDY_SIZE = 1000


def _distance(model: Mixture, goal: Mixture) -> float:
    """The squared distance, less the goal's own norm."""
    return model.norm() - 2 * inner(model, goal)


def refit(model: Mixture, goal: Mixture) -> Mixture:
    """The best weights on the simplex for these centres."""
    basis = OVERLAP.at(model.points)
    qp = BoxQP(basis.gram(), np.full(model.size, 2.0), 1.0, 1.0)
    shares, _ = active_set.solve(
        qp, basis.sums(goal.points, goal.shares, "float64"), model.shares, None
    )
    if not np.isfinite(shares).all():
        return model
    return model.take(np.arange(model.size), shares / shares.sum())


def select(goal: Mixture, size: int, rng: np.random.Generator) -> Mixture:
    """Pick points one at a time, each the one that most lowers the least-squares error."""
    pool = thin(goal, max(4096, 4 * size), rng)
    basis = OVERLAP.at(pool.points)
    left, wanted = np.ones(pool.size), basis.sums(goal.points, goal.shares)
    factor, chosen = np.empty((min(size, pool.size), pool.size)), []
    for step in range(len(factor)):
        gains = np.where(left > 1e-4, wanted / np.sqrt(np.maximum(left, 1e-4)), -np.inf)
        if gains[pick := int(gains.argmax())] == -np.inf:
            break
        overlaps = OVERLAP.at(pool.points[[pick]]).matrix(pool.points)[0]
        column = overlaps - factor[:step, pick] @ factor[:step]
        factor[step] = column / np.sqrt(left[pick])
        wanted = wanted - factor[step] * gains[pick]
        left = left - factor[step] ** 2
        chosen.append(pick)
    return pool.take(np.array(chosen), np.full(len(chosen), 1 / len(chosen)))


def _mean_shifts(basis: Basis, goal: Mixture, dtype: DTypeLike, spread: Map) -> tuple[Array, Array]:
    """The goal is cut by its size alone, so the number of threads cannot change the sums."""
    shares, turns = goal.shares, basis.size * goal.size / _THREAD_PAIRS
    count = 2 * round(turns / 2)  # Even, as the number of cores is.
    if count == 0:
        return basis.mean_shifts(goal.points, shares, dtype)
    parts = spread(
        lambda span: basis.mean_shifts(goal.points[span], shares[span], dtype),
        spans(goal.size, -(-goal.size // count)),
    )
    sums, shifts = zip(*parts, strict=True)
    return np.sum(sums, axis=0), np.sum(shifts, axis=0)


def move(model: Mixture, goal: Mixture, steps: int, rough: bool) -> Mixture:
    """L-BFGS on centres and weights together.

    The curvature in a centre is its weight squared, so centres are scaled by their weights.
    """
    from scipy.optimize import Bounds, minimize  # Importing it is slow.

    size, width = model.points.shape
    lever = np.maximum(model.shares * size, 0.5)[:, None] / 2
    is_compact = np.square(model.points).sum(axis=1).max() < _SINGLE_REACH**2
    dtype = np.float32 if rough and is_compact else np.float64

    def unpack(x: Array) -> tuple[Array, Array]:
        return x[size:].reshape(size, width) / lever, x[:size] / max(x[:size].sum(), 1e-300)

    def objective(x: Array, spread: Map) -> tuple[float, Array]:
        centers, shares = unpack(x)
        basis = OVERLAP.at(centers)
        own, own_shift = basis.mean_shifts(centers, shares, dtype)
        wanted, wanted_shift = _mean_shifts(basis, goal, dtype, spread)
        excess = own - wanted
        by_weight = 2 * (excess - shares @ excess) / max(x[:size].sum(), 1e-9)
        by_center = shares[:, None] * (own_shift - wanted_shift) / lever
        value = shares @ (own - 2 * wanted)
        return size**2 * value, size**2 * np.concatenate([by_weight, by_center.ravel()])

    start = np.concatenate([model.shares * size, (model.points * lever).ravel()])
    bounds = Bounds(np.where(np.arange(len(start)) < size, 1e-9, -np.inf), np.inf)
    limits = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-13, "gtol": 1e-9}
    with local_map() as spread:
        found = minimize(
            objective, start, (spread,), "L-BFGS-B", jac=True, bounds=bounds, options=limits
        )
    centers, shares = unpack(found.x)
    return Mixture(centers, shares * goal.weights.sum(), np.full(size, -1))


def _starts(goal: Mixture, size: int, rng: np.random.Generator) -> list[Mixture]:
    """An even spread suits few dimensions, and the greedy choice suits many."""
    starts = [thin(goal, size, rng)]
    if size <= GREEDY_SIZE:
        starts.append(select(goal, size, rng))
    return starts


def _is_close(model: Mixture, goal: Mixture) -> bool:
    """Whether the error is too small for float32, as its values at the centres show."""
    basis = OVERLAP.at(model.points)
    own, wanted = (basis.sums(side.points, side.shares, "float64") for side in (model, goal))
    return bool(model.shares @ np.abs(own - wanted) < _SMALL_ERROR * (model.shares @ wanted))


def condense(goal: Mixture, size: int, on_rows: bool, rng: np.random.Generator) -> Mixture:
    """At most `size` kernels. A very large goal is first thinned to a working set.

    The early steps, which move the centres far, see only a part of that set.
    """
    goal = thin(goal, max(_PAIRS // size, 16 * size), rng).without_copies()
    if goal.size <= size:
        return goal
    part = thin(goal, max(goal.size // 4, 16 * size, 8192), rng)
    starts = _starts(part, size, rng)
    best = min((move(start, part, 20, True) for start in starts), key=lambda m: _distance(m, goal))
    if on_rows:
        rows = np.unique(nearest(goal.points, best.points))
        options = [*starts, goal.take(rows, np.full(len(rows), 1 / len(rows)))]
        return min((refit(option, goal) for option in options), key=lambda m: _distance(m, goal))
    best = move(best, part, 120, True)
    return refit(move(best, goal, 80, not _is_close(best, goal)), goal)


def sketch(goal: Mixture, size: int, rng: np.random.Generator) -> Mixture:
    """A quick model, whose density shows about what `condense` would reach."""
    return goal if goal.size <= size else move(thin(goal, size, rng), goal, 25, True)


def summarise(goal: Mixture, size: int, on_rows: bool, rng: np.random.Generator) -> Mixture:
    """A quick stand-in for one part of the data, several times the size of the final model."""
    if on_rows or goal.size <= 2 * size:
        return thin(goal, 2 * size, rng)
    goal = thin(goal, max(_PAIRS // size, 8 * size), rng)
    return move(thin(goal, size, rng), goal, 10, True)
