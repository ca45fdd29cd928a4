"""An active-set solver for `BoxQP`.

Given which variables sit at a bound, the others solve one linear system. Two searches look for
the right set. Block principal pivoting swaps every offender at once, and takes a few steps when
the start is good and the matrix is well conditioned. It can cycle, so when it stalls a monotone
search takes over: it stays feasible and lowers the objective at each step, so it must end.

A ridge of `_RIDGE` makes the answer unique when the Gram matrix is singular. It moves the
gradient by no more than its own size, far below the tolerance.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from dratio._core.jit import jit
from dratio._core.records import Array
from dratio._numerics.solvers.qp import BoxQP

_RIDGE = 1e-10
_SLACK = 1e-13
_ZERO, _FREE, _CAPPED = 0, 1, 2


class _OutOfSteps(Exception):
    pass


@jit()
def _submatrix(gram: Array, index: Array) -> Array:
    """The upper triangle alone is written."""
    out = np.empty((len(index), len(index)))
    for i in range(len(index)):
        row = gram[index[i]]
        for j in range(i, len(index)):
            out[i, j] = row[index[j]]
        out[i, i] += _RIDGE
    return out


class _Search:
    """One solve with the sum either free (`total` is None) or fixed."""

    def __init__(self, qp: BoxQP, kappa: Array, total: float | None, budget: int) -> None:
        self.qp, self.kappa, self.total, self.budget = qp, kappa, total, budget
        self.steps = 0

    def minimise_on(self, state: Array) -> Array:
        """The minimiser with the bound variables held, ignoring the bounds of the free ones."""
        if self.steps >= self.budget:
            raise _OutOfSteps
        self.steps += 1
        v = np.where(state == _CAPPED, self.qp.upper, 0.0)
        free = np.flatnonzero(state == _FREE)
        if len(free) == 0:
            return v
        right = (self.kappa - self.qp.gram @ v if v.any() else self.kappa)[free]
        matrix = _submatrix(self.qp.gram, free).T
        factor, x, failed = lapack.dposv(matrix, right, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        if self.total is not None:
            unit = lapack.dpotrs(factor, np.ones(len(free)), lower=True)[0]
            x += unit * ((self.total - v.sum() - x.sum()) / unit.sum())
        v[free] = x
        return v

    def descents(self, v: Array, state: Array) -> tuple[Array, float]:
        """How steeply the objective falls as each variable leaves its bound, and the objective."""
        gradient = self.qp.gram @ v + _RIDGE * v - self.kappa
        objective = 0.5 * float(v @ (gradient - self.kappa))
        if self.total is not None and (free := state == _FREE).any():
            gradient -= gradient[free].mean()
        return gradient * (state - 1), objective

    def bound(self, v: Array, state: Array) -> Array:
        return np.where(v < 0, _ZERO, np.where(v > self.qp.upper, _CAPPED, state))

    def sums_right(self, v: Array) -> bool:
        return self.total is None or abs(v.sum() - self.total) < 1e-11

    def pivot(self, state: Array) -> Array | None:
        fewest, patience = len(state) + 1, 0
        while patience < 3:
            v = self.minimise_on(state)
            swapped = self.bound(v, state)
            swapped[self.descents(v, state)[0] > _SLACK] = _FREE
            count = int((swapped != state).sum())
            if count == 0:
                return v if self.sums_right(v) else None
            if count > len(state) // 4 + 8 and count >= fewest:
                break
            fewest, patience = (count, 0) if count < fewest else (fewest, patience + 1)
            state = swapped
        return None

    def jump(self, state: Array) -> tuple[Array, Array]:
        """Bind every variable that leaves the box, until none does."""
        while True:
            v = self.minimise_on(state)
            bound = self.bound(v, state)
            if np.array_equal(bound, state):
                return v, state
            state = bound

    def walk(self, v: Array, state: Array) -> tuple[Array, Array]:
        """From a feasible v, head for the minimiser, binding each variable whose bound is met."""
        while True:
            goal = self.minimise_on(state)
            bound = self.bound(goal, state)
            out = np.flatnonzero(bound != state)
            if len(out) == 0:
                return goal, state
            edges = np.where(bound[out] == _ZERO, 0.0, self.qp.upper[out])
            lengths = (edges - v[out]) / (goal[out] - v[out])
            first = out[lengths.argmin()]
            v = np.clip(v + lengths.min() * (goal - v), 0.0, self.qp.upper)
            state = state.copy()
            state[first] = bound[first]

    def corner(self, start: Array, total: float) -> tuple[Array, Array]:
        """A feasible point with one free variable: fill to the cap in order of the gradient."""
        order = np.argsort(self.qp.gram @ start - self.kappa)
        last = min(int(np.searchsorted(np.cumsum(self.qp.upper[order]), total)), len(order) - 1)
        state = np.full(len(order), _ZERO)
        state[order[:last]], state[order[last]] = _CAPPED, _FREE
        return self.minimise_on(state), state

    def descend(self, start: Array) -> Array:
        v, state = self.jump(_state_of(start, self.qp.upper))
        if self.total is not None and not self.sums_right(v):
            v, state = self.corner(start, self.total)
        descents, objective = self.descents(v, state)
        batch = 8
        while (waiting := int((descents > _SLACK).sum())) > 0:
            batch = min(batch, waiting)
            trial = state.copy()
            trial[np.argpartition(-descents, batch - 1)[:batch]] = _FREE
            new, trial = self.jump(trial) if batch > 1 else self.walk(v, trial)
            new_descents, lower = self.descents(new, trial)
            if lower < objective and self.sums_right(new):
                v, state, descents, objective, batch = new, trial, new_descents, lower, 2 * batch
            elif batch > 1:
                batch = max(1, batch // 4)
            else:
                break  # The objective is flat to rounding.
        return v

    def run(self, start: Array) -> Array:
        v = self.pivot(_state_of(start, self.qp.upper))
        return self.descend(start) if v is None else v


def _state_of(v: Array, upper: Array) -> Array:
    return np.where(v <= 0, _ZERO, np.where(v >= upper, _CAPPED, _FREE))


def solve(qp: BoxQP, kappa: Array, start: Array | None, max_iter: int | None) -> tuple[Array, int]:
    """Return the optimum, or NaN if it was not reached, and the number of linear solves."""
    v = np.minimum(qp.upper / 2, 1 / len(kappa)) if start is None else start
    # Caps that add up to exactly the total would leave no free variable to carry the sum.
    loose = replace(qp, upper=qp.upper * (1 + 1e-9))
    v = np.where(v >= qp.upper, loose.upper, v)
    total = qp.low if qp.low == qp.high else None
    search = _Search(loose, kappa, total, max_iter or 50 * len(v) + 200)
    try:
        v = search.run(v)
        if search.total is None and not qp.low <= v.sum() <= qp.high:
            # By convexity the optimum then lies on the side of the band that was crossed.
            search.total = min(max(v.sum(), qp.low), qp.high)
            v = search.run(v)
    except (_OutOfSteps, np.linalg.LinAlgError):
        return np.full(len(v), np.nan), search.steps
    return np.minimum(v, qp.upper), search.steps
