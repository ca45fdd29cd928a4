"""The poster's sparse estimates: minimise a'Qa - c'a on the simplex, with a penalty.

With Q scaled to a unit diagonal, and r the distance in bandwidths:

    "ise"   Q = exp(-r^2 / 4)   c = 2^(1 + d/2) mean exp(-r^2 / 2) over a reference sample
    "kfs"   Q = exp(-r^2 / 2)   c = 2 mean exp(-r^2 / 2) over the data

A penalty of strength s is one of: "l1", c times (1 + s); "l2", Q less s I; "l0", s times the
number of kernels, relaxed by reweighting (Algorithm 2).
"""

from collections.abc import Callable, Iterator

import numpy as np

from dratio._core.records import Array, record
from dratio._numerics.solvers.smo import Smo
from dratio._papers.kde.mixture import UNIT, Mixture, divergence, draw, log_sums

_TOLERANCE = 1e-4
_REWEIGHTINGS = 4
_GROWTH = 1.3
_HALVINGS = 8


@record
class Poster:
    objective: str
    penalty: str | None
    strength: float | None
    """None asks for the continuation search (Algorithm 1), up to `max_kl`."""
    max_kl: float | None
    reference: Array | str
    """For "ise": "self", "loo" (leave one out), or the points of a separate sample."""
    row_share: float | None = None
    """What "loo" leaves out, if each point is a cell that stands for many rows."""


def linear_term(poster: Poster, data: Mixture, rows: Mixture) -> Array:
    """c at the distinct points `data` of `rows`."""
    basis = UNIT.at(data.points)
    if not isinstance(poster.reference, str):
        means = basis.sums(poster.reference, None, "float64") / len(poster.reference)
    else:
        means = basis.sums(data.points, data.shares, "float64")
        if poster.reference == "loo" and rows.size > 1:
            own = poster.row_share or rows.shares[np.searchsorted(rows.numbers, data.numbers)]
            means = np.maximum(means - own, 0.0) / (1 - own)
    if poster.objective == "ise":
        means = means * 2.0 ** min(data.points.shape[1] / 2, 400)
    return 2 * means


class _Path:
    """Solves at one strength after another, each from the answer before."""

    def __init__(self, poster: Poster, rows: Mixture) -> None:
        self.penalty, self.data = poster.penalty, rows.without_copies()
        self.c = linear_term(poster, self.data, rows)
        self.smo = Smo(self.data.points / (2 if poster.objective == "ise" else np.sqrt(2)))
        self.tolerance = _TOLERANCE * max(float(self.data.shares @ self.c), 1 / self.data.size)
        self.converged = True
        # The data's own weights are the optimum of plain "kfs". They are also a stationary point of
        # the reweighted "l0", which would never leave them, so every other case starts at a vertex.
        if poster.objective == "kfs" and poster.penalty != "l0":
            self.a = self.data.shares
        else:
            self.a = 1.0 * (np.arange(self.data.size) == self.c.argmax())
        self._solve(self.c, 0.0)

    def _solve(self, c: Array, shift: float) -> None:
        solution = self.smo.solve(c, self.a, shift, self.tolerance)
        self.a = solution.x
        self.converged = self.converged and solution.residual <= 100 * self.tolerance

    def model(self, strength: float) -> Mixture:
        if strength > 0 and self.penalty == "l0":
            for _ in range(_REWEIGHTINGS):
                self._solve(self.c - strength / (self.a + 1 / self.data.size), 0.0)
        elif strength > 0 and self.penalty == "l1":
            self._solve(self.c * (1 + strength), 0.0)
        elif strength > 0:
            self._solve(self.c, strength)
        return self.data.take(np.arange(self.data.size), self.a)

    def strengths(self) -> Iterator[float]:
        """The poster adds a small constant at each step. A constant factor needs no such unit."""
        scale = self.tolerance / _TOLERANCE
        first, last = {
            "l1": (1e-2, 1e4),
            "l2": (1e-4, 1e3),
            "l0": (1e-4 * scale / self.data.size, scale),
        }[str(self.penalty)]
        steps = first * _GROWTH ** np.arange(np.log(last / first) / np.log(_GROWTH))
        # At an "l2" strength of 1 every pair has negative curvature, so it is approached slowly.
        return iter(steps / (1 + steps) if self.penalty == "l2" else steps)


def kl_from(data: Mixture, rng: np.random.Generator) -> Callable[[Mixture], float]:
    draws = draw(data.points, data.shares, 2048, rng)
    full = log_sums(data.points, data.shares, draws)
    return lambda model: divergence(full, log_sums(model.points, model.shares, draws))


def solve(
    poster: Poster, rows: Mixture, kl: Callable[[Mixture], float]
) -> tuple[Mixture, float, bool]:
    """The model, the strength that gave it, and whether SMO converged.

    The search returns the last model within `max_kl`, and not the first one past it. The step that
    passes the limit is halved several times, so that the search ends close under it.
    """
    path = _Path(poster, rows)
    best = path.model(poster.strength or 0.0), poster.strength or 0.0
    if poster.penalty is None or poster.strength is not None or (limit := poster.max_kl) is None:
        return *best, path.converged

    def is_taken(strength: float) -> bool:
        nonlocal best
        before = path.a.copy()
        if kl(model := path.model(strength)) > limit:
            path.a = before
            return False
        best = model, float(strength)
        return True

    for high in path.strengths():
        if best[0].size == 1:
            break
        if not is_taken(high):
            for _ in range(_HALVINGS):
                if not is_taken(middle := (best[1] + high) / 2):
                    high = middle
            break
    return *best, path.converged
