"""The steps of a sparse KDE over blocks, and the measures of its error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from dratio._core.arrays import dense
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, record
from dratio._papers.kde import condense, mixture
from dratio._papers.kde import penalised as poster
from dratio._papers.kde.mixture import Mixture
from dratio._papers.kde.penalised import Poster

EXACT_ROWS = 20_000
"""Up to this many rows the L2 error is exact. Beyond it, it is estimated from the probes."""


@record
class Plan:
    center: Array
    bandwidth: Array
    size: int
    """Of a chunk's stand-in, or 0 to pass the rows on as they are."""
    on_rows: bool
    poster: Poster | None
    probes: Array
    """Draws from the full KDE, at which the pass evaluates it."""
    seed: int

    def whiten(self, block: Block, numbers: Array) -> Mixture:
        points = (dense(block.rows) - self.center) / self.bandwidth
        rows = Mixture(points, block.row_weights(), numbers)
        return rows if block.weights is None else rows.take(np.arange(block.size))


@record
class Condensed:
    model: Mixture
    log_sums: Array
    plan: Plan
    strength: float = 0.0
    converged: bool = True


def on_block(plan: Plan, block: Block) -> Condensed | None:
    if block.mass == 0:
        return None
    rows = plan.whiten(block, row_numbers(block))
    at_probes = mixture.log_sums(rows.points, rows.weights, plan.probes)
    rng, light = np.random.default_rng([plan.seed, block.index]), replace(plan, probes=np.zeros(0))
    if plan.size == 0:
        return Condensed(rows, at_probes, light)
    if plan.poster is None:
        return Condensed(condense.summarise(rows, plan.size, plan.on_rows, rng), at_probes, light)
    model, strength, converged = poster.solve(plan.poster, rows, poster.kl_from(rows, rng))
    return Condensed(model, at_probes, light, strength, converged)


def merge(a: Condensed, b: Condensed) -> Condensed:
    """The mixture of two parts, condensed again so that it does not grow with the chunks."""
    plan, model = a.plan, mixture.union(a.model, b.model)
    rng = np.random.default_rng([plan.seed, model.size])
    if plan.size and plan.poster is not None:
        model, size = model.without_copies(), max(a.model.size, b.model.size)
        if plan.poster.max_kl is not None:  # The last step finds the size that meets the limit.
            size = max(size, plan.size)
        if size < model.size and size <= condense.GREEDY_SIZE:
            model = condense.condense(model, size, True, rng)
        elif size < model.size:
            model = mixture.thin(model, size, rng)
    elif plan.size and model.size > 8 * plan.size:
        model = condense.summarise(model, plan.size, plan.on_rows, rng)
    at_probes = np.logaddexp(a.log_sums, b.log_sums)
    strength = max(a.strength, b.strength)
    return Condensed(model, at_probes, plan, strength, a.converged and b.converged)


class Errors:
    """A model's distance from the full KDE."""

    def __init__(self, probes: Array, log_full: Array, whole: Mixture | None) -> None:
        self._probes, self._log_full, self._whole = probes, log_full, whole
        self._norm = whole.norm() if whole else 0.0

    def kl(self, model: Mixture) -> float:
        log_model = mixture.log_sums(model.points, model.shares, self._probes)
        return mixture.divergence(self._log_full, log_model)

    def l2(self, model: Mixture) -> float:
        """The squared L2 distance over the full KDE's squared norm."""
        if self._whole:
            return max(1 + (model.norm() - 2 * mixture.inner(model, self._whole)) / self._norm, 0.0)
        logs = mixture.log_sums(model.points, model.shares, self._probes) - self._log_full
        importance = np.exp(self._log_full - logsumexp(self._log_full))
        return float(importance @ np.expm1(np.minimum(logs, 100.0)) ** 2)


def smallest(
    make: Callable[[int], Mixture], good: Callable[[Mixture], bool], largest: int
) -> Mixture:
    """The smallest good model, to within a tenth in size, or the largest if none is good."""
    low, high = 0, min(8, largest)
    while not good(best := make(high)):
        if high == largest:
            return best
        low, high = high, min(2 * high, largest)
    while high - low > max(1, high // 10):
        if good(model := make(middle := (low + high) // 2)):
            best, high = model, middle
        else:
            low = middle
    return best
