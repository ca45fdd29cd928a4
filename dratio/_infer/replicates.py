"""Replicate weights: Rao and Wu's rescaled bootstrap, with each replicate weighted again.

Raking is repeated in full. A learned ratio is not learned again: each replicate starts from it, and
is calibrated to the user's constraints and, softly, to every column's levels, bands and mean. Those
are set where the fitted weights put them, and moved by two errors: a draw of the target's sampling
error, and plus or minus the imbalance that the fitted weights left. So a weighter that balances
less than the calibration does is not credited with the calibration's precision.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from dratio._core.arrays import column_of, effective_size, spans
from dratio._core.errors import SolverError, note, warn
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset, bounded
from dratio._data.design import Design
from dratio._data.problem import Problem
from dratio._data.targets import margin_terms
from dratio._data.targets.terms import Terms
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._learn.calibration.constraints import (
    Constraints,
    MeanConstraints,
    bands,
    category,
    together,
)
from dratio._learn.calibration.features import TermFeatures
from dratio._learn.calibration.fit import log_base
from dratio._learn.calibration.problem import Calibration

Value = TypeVar("Value")

_QUANTILES = np.array([0.2, 0.4, 0.6, 0.8])
_MOST_FEATURES = 400
"""Columns beyond these, the least shifted, count as unbalanced, which widens the intervals."""
_TARGET_ROWS = 10_000
"""Enough to give the covariance of the target's means."""
_TASK_ROWS = 2**16
"""Replicates share a task until they have this many rows in all."""
_MANY_UNMET = 0.1
"""Beyond this share of replicates, missing a constraint changes a standard error noticeably."""


def bootstrap_copies(design: Design, rng: np.random.Generator) -> Array:
    """Draw n - 1 of each stratum's n units, and scale each row's count by n / (n - 1)."""
    sizes = np.bincount(design.strata)
    starts, draws = np.cumsum(sizes) - sizes, sizes - 1
    places = np.repeat(starts, draws) + rng.integers(np.repeat(sizes, draws))
    drawn = np.argsort(design.strata, kind="stable")[places]
    copies = np.bincount(drawn, minlength=sizes.sum()) * (sizes / draws)[design.strata]
    return np.asarray(copies[design.units])


def _column_terms(source: Dataset, target: Dataset, clusters: str | None) -> Terms:
    """The column of the clusters is left out, since replicates lack some of them."""
    layout, mine, theirs = source.layout, source.moments(), target.moments()
    spreads = np.sqrt((mine.variance + theirs.variance) / 2)
    spreads = np.where(spreads > 1e-12 * np.abs(mine.mean), spreads, np.inf)
    shifts = np.maximum.reduceat(np.abs(mine.mean - theirs.mean) / spreads, layout.starts[:-1])
    sizes = np.where(layout.levels, layout.levels, len(_QUANTILES) + 2)
    order = np.argsort(-shifts)
    is_clusters = np.array([name == clusters for name in source.encoding.column_origins()])
    order = order[(sizes[order] <= _MOST_FEATURES) & ~is_clusters[order]]
    columns = np.sort(order[np.cumsum(sizes[order]) <= _MOST_FEATURES])
    crossings = tuple(
        category(c, int(layout.levels[c]), layout.has_missing[c])
        if layout.levels[c]
        else bands(c, column_of(source.sample().rows, c), _QUANTILES, layout.has_missing[c])
        for c in map(int, columns)
    )
    numeric = columns[layout.levels[columns] == 0]
    return Terms(crossings, numeric, *(of[layout.starts[numeric]] for of in (mine.mean, spreads)))


def _term_sums(terms: Terms, block: Block) -> Array:
    return TermFeatures.of(terms, block.rows).sums(block.row_weights())[:-1]


def _of_columns(problem: Problem, target: Dataset, shares: Array) -> tuple[MeanConstraints, Array]:
    """Soft constraints that the fitted weights meet, and how far each is from the target.

    The ridge is right for an outcome that the columns half explain, each in equal part.
    """
    source = problem.source
    terms = _column_terms(source, target, problem.design.covariate)
    features = TermFeatures(*margin_terms.read(terms, source), terms.starts)
    fitted = features.sums(shares)[:-1]
    ridge = len(terms.crossings) / effective_size(shares)
    ones = np.ones(len(fitted))
    means = MeanConstraints(terms, features, fitted, ones, ones, ones == 0, ridge * ones)
    return means, fitted - target.mean("replicates", partial(_term_sums, terms))


@record
class _TargetError:
    """The sampling error of the target's means, for the constraints that are not margins."""

    features: TermFeatures
    shares: Array
    """The normalised weights of a sample of the target's rows."""
    scale: float
    """The whole target's standard errors over the sample's."""
    imbalance: Array

    def draw(self, rng: np.random.Generator) -> Array:
        """By the Bayesian bootstrap, which leaves no level empty."""
        shares = self.shares * rng.exponential(size=len(self.shares))
        error = self.features.sums(shares / shares.sum() - self.shares)[:-1]
        return np.asarray(self.scale * error + rng.choice([-1, 1]) * self.imbalance)


@record
class Replicates:
    """Replicate i depends on the seed and on i alone. It need not be calibrated."""

    weights: Array
    """The weights of the whole sample."""
    design: Design
    seed: int = 0
    calibration: Calibration | None = None
    start: Array | None = None
    target_error: _TargetError | None = None

    @classmethod
    def of(cls, ratio: Array, constraints: Constraints, problem: Problem) -> "Replicates":
        """Replicates of a ratio that was fitted to this problem under these constraints."""
        source, target, design = problem.source, problem.target, problem.design
        weights = ratio * source.design_weights()
        calibration = Calibration.of(constraints, source, target, problem.margins)
        if target is None:
            calibration, solution = calibration.solved()
            return cls(weights, design, problem.seed, calibration, solution.x)
        mean = weights.mean()  # Not every method makes it 1.
        calibration = replace(calibration, log_base=log_base(ratio / mean)).under(
            cap=constraints.cap / mean
        )
        if constraints.balance_tol == "auto" and not calibration.solve().converged:
            calibration = calibration.loosened()[0]
        soft, imbalance = _of_columns(problem, target, weights / weights.sum())
        zeros = replace(calibration.means, values=0 * calibration.means.values)
        imbalance = together(replace(soft, values=imbalance), zeros).values
        means = together(soft, calibration.means)
        sample = target.sample(bounded(_TARGET_ROWS, target.layout))
        error = _TargetError(
            features=TermFeatures.of(means.terms_of_rows(), sample.rows),
            shares=sample.shares(),
            scale=float(np.sqrt(effective_size(sample.shares()) / target.effective_size())),
            imbalance=imbalance[~means.is_margin],
        )
        return cls(weights, design, problem.seed, replace(calibration, means=means), None, error)

    def _replicate(self, number: int) -> tuple[Array, bool]:
        """Its weights, and whether it had to miss a constraint. Bounds hold for each copy."""
        rng = np.random.default_rng([self.seed, number])
        copies, calibration = bootstrap_copies(self.design, rng), self.calibration
        if calibration is None:
            return self.weights * copies, False
        values = calibration.means.values.copy()
        if self.target_error is not None:
            values[~calibration.means.is_margin] += self.target_error.draw(rng)
        design = calibration.design / np.average(calibration.design, weights=copies)
        means = replace(calibration.means, values=values)
        calibration = replace(calibration, means=means, design=design, copies=copies)
        solution = calibration.solve(self.start)
        if is_unmet := not solution.converged:
            calibration, solution = calibration.loosened()
        if not solution.converged:
            raise SolverError(
                f"Replicate {number + 1} has no weights within the bounds that have a mean of 1. "
                "Widen weight_bounds, or raise max_weight."
            )
        return self.weights.sum() * calibration.shares * calibration.ratio(solution), is_unmet

    def each(self, function: Callable[[Array], Value], count: int) -> list[Value]:
        """A function of each replicate's weights. It runs in tasks, and may be checkpointed."""
        batches = list(spans(count, max(1, _TASK_ROWS // len(self.weights))))
        shared = given((self, function, batches))
        found = run_each("replicates", shared, _on_batch, join, len(batches))
        if unmet := sum(is_unmet for _, is_unmet in found):
            (warn if unmet > _MANY_UNMET * count else note)(
                f"{unmet} of {count} replicates lack the rows to meet every constraint, and come "
                "as near as they can. Merging rare levels or widening the bounds would avoid that."
            )
        return [value for value, _ in found]


def _on_batch(
    shared: tuple[Replicates, Callable[[Array], Value], list[slice]], index: int
) -> list[tuple[Value, bool]]:
    replicates, function, batches = shared
    found = map(replicates._replicate, range(batches[index].start, batches[index].stop))
    return [(function(weights), is_unmet) for weights, is_unmet in found]
