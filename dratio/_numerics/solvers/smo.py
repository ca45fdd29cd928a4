"""Sequential minimal optimisation of a'(Q - shift I)a - c'a on the simplex.

Q_ij = exp(-|z_i - z_j|^2). Its columns are computed when needed and kept in a cache of fixed
size, so memory is linear in the rows. With a positive shift the problem may not be convex: a
pair with negative curvature is then moved to a bound, and the answer is a local minimum.
"""

import numpy as np

from dratio._core.jit import jit
from dratio._core.records import Array
from dratio._numerics.kernels.compiled import LOG2E, exp2
from dratio._numerics.solvers.qp import QPSolution

_CACHE_BYTES = 2**27


@jit()
def _column(columns: Array, i: int, cache: Array, owners: Array, stamps: Array, keep: int) -> int:
    """Return the slot that holds column i. `stamps` maps a column to its slot; `keep` is in use."""
    if stamps[i] >= 0:
        return stamps[i]
    slot = owners[-1] = (owners[-1] + 1) % len(cache)
    if slot == keep:
        slot = owners[-1] = (slot + 1) % len(cache)
    if owners[slot] >= 0:
        stamps[owners[slot]] = -1
    owners[slot], stamps[i] = i, slot
    out = cache[slot]
    out[:] = 0.0
    for k in range(len(columns)):
        value = columns[k, i]
        for j in range(len(out)):
            out[j] += (columns[k, j] - value) ** 2
    for j in range(len(out)):
        out[j] = exp2(-LOG2E * out[j])
    return slot


@jit()
def _donor(i: int, row: Array, a: Array, gradient: Array, shift: float) -> tuple[int, float, float]:
    """The variable whose weight, moved to i, lowers the objective most; how much; and the gain."""
    best, amount, gain = -1, 0.0, 0.0
    for j in range(len(a)):
        if a[j] > 0 and j != i:
            slope, curve = gradient[j] - gradient[i], 2 * (1 - shift - row[j])
            step = min(a[j], max(slope, 0.0) / (2 * curve)) if curve > 0 else a[j]
            drop = step * (slope - step * curve)
            if drop > gain:
                best, amount, gain = j, step, drop
    return best, amount, gain


@jit()
def _minimise(
    columns: Array,
    c: Array,
    a: Array,
    shift: float,
    tolerance: float,
    limit: int,
    cache: Array,
    owners: Array,
    stamps: Array,
) -> tuple[float, int]:
    gradient = -c - 2 * shift * a
    for i in range(len(a)):
        if a[i] > 0:
            gradient += 2 * a[i] * cache[_column(columns, i, cache, owners, stamps, -1)]
    steps, cursor, unchecked = 0, 0, len(a) if shift > 0 else 0
    while True:
        i, highest = 0, -np.inf
        for j in range(len(a)):
            if gradient[j] < gradient[i]:
                i = j
            if a[j] > 0:
                highest = max(highest, gradient[j])
        residual = highest - gradient[i]
        if steps >= limit:
            return residual, steps
        if residual <= tolerance:
            # Level gradients can still be a saddle: try each variable in use as the receiver.
            while unchecked and a[cursor] == 0:
                cursor, unchecked = (cursor + 1) % len(a), unchecked - 1
            if not unchecked:
                return residual, steps
            i, cursor, unchecked = cursor, (cursor + 1) % len(a), unchecked - 1
        slot = _column(columns, i, cache, owners, stamps, -1)
        j, step, _ = _donor(i, cache[slot], a, gradient, shift)
        if residual <= tolerance and (j < 0 or step < a[j]):
            continue
        if j < 0:
            return residual, steps
        gains, loses = cache[slot], cache[_column(columns, j, cache, owners, stamps, slot)]
        a[i], a[j] = a[i] + step, a[j] - step
        for k in range(len(a)):
            gradient[k] += 2 * step * (gains[k] - loses[k])
        gradient[i] -= 2 * shift * step
        gradient[j] += 2 * shift * step
        steps += 1
        if shift > 0 and a[j] == 0:
            unchecked = len(a)


class Smo:
    """Holds the cache, so that a path of warm-started solves shares it."""

    def __init__(self, z: Array) -> None:
        n = len(z)
        slots = max(2, min(n, _CACHE_BYTES // (8 * n)))
        self._columns = np.array(z.T, order="C")
        self._cache = np.empty((slots, n)), np.full(slots + 1, -1), np.full(n, -1)

    def solve(self, c: Array, start: Array, shift: float, tolerance: float) -> QPSolution:
        """The residual is the largest gradient in use less the smallest of all."""
        a, limit = start.copy(), 200_000 + 200 * len(c)
        residual, steps = _minimise(self._columns, c, a, shift, tolerance, limit, *self._cache)
        return QPSolution(a / a.sum(), residual, steps, "smo")
