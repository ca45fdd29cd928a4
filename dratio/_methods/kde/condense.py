"""The mixture of a given size that is closest, in squared L2 distance, to a larger one."""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.spatial import cKDTree

from dratio._core.records import Array
from dratio._methods.kde.mixture import OVERLAP, Mixture, inner, thin
from dratio._numerics.solvers import active_set
from dratio._numerics.solvers.qp import BoxQP

_PAIRS = 2**24  # Centres x points in one evaluation of the distance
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
    return (
        model.take(np.arange(model.size), shares / shares.sum())
        if np.isfinite(shares).all()
        else model
    )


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
        column = (
            OVERLAP.at(pool.points[[pick]]).matrix(pool.points)[0]
            - factor[:step, pick] @ factor[:step]
        )
        factor[step] = column / np.sqrt(left[pick])
        wanted = wanted - factor[step] * gains[pick]
        left = left - factor[step] ** 2
        chosen.append(pick)
    return pool.take(np.array(chosen), np.full(len(chosen), 1 / len(chosen)))


def _moments(centers: Array, points: Array, shares: Array, dtype: type) -> Array:
    """For each centre, the kernel-weighted sums of 1 and of (point - centre)."""
    values = (np.column_stack([np.ones(len(points)), points]) * shares[:, None]).astype(dtype)
    out = np.zeros((len(centers), values.shape[1]))
    for down, across, tile in OVERLAP.at(centers).exponents(points, dtype):
        if dtype is np.float32:
            np.maximum(
                tile, -60, out=tile
            )  # Denormal products would slow the sums many times over.
        out[down] += OVERLAP.apply(tile) @ values[across]
    out[:, 1:] -= out[:, :1] * centers
    return out


def move(model: Mixture, goal: Mixture, steps: int, rough: bool) -> Mixture:
    """L-BFGS on centres and weights together.

    The curvature in a centre is its weight squared, so centres are scaled by their weights.
    """
    size, width = model.points.shape
    lever = np.maximum(model.shares * size, 0.5)[:, None] / 2
    dtype = np.float32 if rough and np.abs(goal.points).max() < 30 else np.float64

    def unpack(x: Array) -> tuple[Array, Array]:
        return x[size:].reshape(size, width) / lever, x[:size] / max(x[:size].sum(), 1e-300)

    def objective(x: Array) -> tuple[float, Array]:
        centers, shares = unpack(x)
        own = _moments(centers, centers, shares, dtype)
        gap = own - _moments(centers, goal.points, goal.shares, dtype)
        by_weight = 2 * (gap[:, 0] - shares @ gap[:, 0]) / max(x[:size].sum(), 1e-9)
        by_center = shares[:, None] * gap[:, 1:] / lever
        value = shares @ (2 * gap[:, 0] - own[:, 0])
        return size**2 * value, size**2 * np.concatenate([by_weight, by_center.ravel()])

    start = np.concatenate([model.shares * size, (model.points * lever).ravel()])
    bounds = Bounds(np.where(np.arange(len(start)) < size, 1e-9, -np.inf), np.inf)
    limits = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-13, "gtol": 1e-9}
    centers, shares = unpack(
        minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits).x
    )
    return Mixture(centers, shares * goal.weights.sum(), np.full(size, -1))


def _starts(goal: Mixture, size: int, rng: np.random.Generator) -> list[Mixture]:
    """An even spread suits few dimensions, and the greedy choice suits many."""
    return [thin(goal, size, rng), *([select(goal, size, rng)] if size <= GREEDY_SIZE else [])]


def condense(goal: Mixture, size: int, on_rows: bool, rng: np.random.Generator) -> Mixture:
    """At most `size` kernels. A very large goal is first thinned to a working set."""
    goal = thin(goal, max(_PAIRS // size, 16 * size), rng).without_copies()
    if goal.size <= size:
        return goal
    starts = _starts(goal, size, rng)
    best = min((move(start, goal, 20, False) for start in starts), key=lambda m: _distance(m, goal))
    if on_rows:
        nearest = np.unique(cKDTree(goal.points).query(best.points)[1])
        options = [*starts, goal.take(nearest, np.full(len(nearest), 1 / len(nearest)))]
        return min((refit(option, goal) for option in options), key=lambda m: _distance(m, goal))
    for steps in (40, 100):
        best = move(best, goal, steps, False)
    return refit(best, goal)


def summarise(goal: Mixture, size: int, on_rows: bool, rng: np.random.Generator) -> Mixture:
    """A quick stand-in for one part of the data, several times the size of the final model."""
    if on_rows or goal.size <= 2 * size:
        return thin(goal, 2 * size, rng)
    goal = thin(goal, max(_PAIRS // size, 8 * size), rng)
    return move(thin(goal, size, rng), goal, 10, True)
