"""Replicate weights: Rao and Wu's rescaled bootstrap, with each replicate weighted again.

Raking is repeated in full. A learned ratio is not learned again: each replicate starts from it, and
is calibrated to the user's constraints and, softly, to every column's levels, bands and mean. Those
are set where the fitted weights put them, and moved by two errors: a draw of the target's sampling
error, and plus or minus the imbalance that the fitted weights left. So a weighter that balances
less than the calibration does is not credited with the calibration's precision.

Groups that were weighted on their own are weighted again on their own, from one draw of the design.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from dratio._core.arrays import column_of, effective_size, spans
from dratio._core.errors import SolverError, note, warn
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset, bounded
from dratio._data.design import Design, TargetDesign
from dratio._data.problem import Part, Problem
from dratio._data.targets import margin_terms
from dratio._data.targets.terms import Terms
from dratio._engine import checkpoint
from dratio._engine.blocks import Blocks
from dratio._engine.holding import can_hold
from dratio._engine.parts import shuffle
from dratio._engine.reduction import given, join, unchanged
from dratio._engine.row_values import of_chunks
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
"""The most features that a replicate is calibrated to.

The least shifted columns beyond them count as unbalanced, which widens the intervals.
"""
_TARGET_ROWS = 10_000
"""The number of target rows from which the covariance of the target's means is estimated."""
_TASK_ROWS = 2**16
"""Replicates share a task until they have this many rows in all."""
_PIECE_CELLS = 2**20
ROW_BYTES = 120
"""The bytes that one replicate's task holds for each source row."""
_MANY_UNMET = 0.1
"""Beyond this share of replicates, missing a constraint changes a standard error noticeably."""


def _unit_copies(design: Design, rng: Generator) -> Array:
    """Draw n - 1 of each stratum's n units, and scale each one's count by n / (n - 1).

    A unit that is alone in its stratum is dropped or doubled.
    """
    sizes = np.bincount(design.strata)
    starts, draws = np.cumsum(sizes) - sizes, sizes - 1
    places = np.repeat(starts, draws) + rng.integers(np.repeat(sizes, draws))
    drawn = np.argsort(design.strata, kind="stable")[places]
    copies = np.bincount(drawn, minlength=sizes.sum()) * (sizes / draws.clip(1))[design.strata]
    if (is_lonely := (sizes == 1)[design.strata]).any():
        copies[is_lonely] = 2 * rng.integers(2, size=np.count_nonzero(is_lonely))
    return np.asarray(copies)


def bootstrap_copies(design: Design, rng: Generator) -> Array:
    """How often a replicate holds each row.

    The finite-population correction shrinks that towards 1.
    """
    copies = _unit_copies(design, rng)
    if design.fractions is not None:
        copies = 1 + np.sqrt(design.corrections)[design.strata] * (copies - 1)
    copies = copies[design.units]
    if (second := design.second_stage) is not None:
        # The first stage's copies multiply the second's variance by their own mean square.
        mean_square = (1 + design.corrections)[design.strata][design.units]
        copies *= 1 + (bootstrap_copies(second, rng) - 1) / np.sqrt(mean_square)
    return np.asarray(copies)


def _column_terms(source: Dataset, target: Dataset, clusters: str | None) -> Terms:
    """The features that replicates are calibrated to.

    The column of the clusters is left out, since each replicate lacks some of them.
    """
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
    """The normalised weights of a sample of the target's rows, or of all rows of a survey."""
    scale: float
    """The whole target's standard errors, divided by those of the sample in `shares`."""
    imbalance: Array

    @classmethod
    def of(cls, terms: Terms, target: Dataset, is_survey: bool, imbalance: Array) -> "_TargetError":
        if is_survey:
            features = TermFeatures(*margin_terms.read(terms, target), terms.starts)
            return cls(features, target.design_weights() / target.count_rows(), 1.0, imbalance)
        sample = target.sample(bounded(_TARGET_ROWS, target.layout))
        scale = float(np.sqrt(effective_size(sample.shares()) / target.effective_size()))
        return cls(TermFeatures.of(terms, sample.rows), sample.shares(), scale, imbalance)

    def draw(self, rng: Generator, copies: Array | None) -> Array:
        """Draw one error of the target's means.

        It follows a survey's own bootstrap `copies`, or else the Bayesian bootstrap, which leaves
        no level empty.
        """
        shares = self.shares * (
            rng.exponential(size=len(self.shares)) if copies is None else copies
        )
        shares = shares / shares.sum() if shares.any() else self.shares
        error = self.features.sums(shares - self.shares)[:-1]
        return np.asarray(self.scale * error + rng.choice([-1, 1]) * self.imbalance)


@record
class _Reweighting:
    """How a replicate of the source, or of one group of it, is weighted again."""

    calibration: Calibration
    start: Array | None = None
    target_error: _TargetError | None = None

    @classmethod
    def of(
        cls, weights: Array, constraints: Constraints, problem: Problem, used: Array | None
    ) -> "_Reweighting":
        """Prepare for replicates of weights fitted to this problem, or to the rows in `used`."""
        source, target = problem.source, problem.target
        if used is not None and not used.all():
            source = source.reweighted(source.design_weights() * used)
            problem, weights = replace(problem, source=source), weights / weights.mean()
        calibration = Calibration.of(constraints, source, target, problem.margins)
        if target is None:
            calibration, solution = calibration.solved()
            return cls(calibration, solution.x)
        design, mean = source.design_weights(), weights.mean()  # Not every method makes it 1.
        ratio = weights / np.where(design, design, 1)
        calibration = replace(calibration, log_base=log_base(ratio / mean)).under(
            cap=constraints.cap / mean
        )
        if constraints.balance_tol == "auto" and not calibration.solve().converged:
            calibration = calibration.loosened()[0]
        soft, imbalance = _of_columns(problem, target, weights / weights.sum())
        zeros = replace(calibration.means, values=0 * calibration.means.values)
        imbalance = together(replace(soft, values=imbalance), zeros).values
        means, is_survey = together(soft, calibration.means), problem.target_design is not None
        error = _TargetError.of(
            means.terms_of_rows(), target, is_survey, imbalance[~means.is_margin]
        )
        error = replace(error, scale=0.0) if problem.is_target_whole else error
        return cls(replace(calibration, means=means), None, error)

    def shares(
        self, copies: Array, target_copies: Array | None, rng: Generator
    ) -> tuple[Array, bool]:
        """A replicate's weights, which sum to 1, and whether they miss a constraint.

        Bounds hold for each drawn copy of a row.
        """
        calibration, values = self.calibration, self.calibration.means.values.copy()
        if not calibration.design @ copies > 0:
            return np.zeros(len(copies)), True
        if self.target_error is not None:
            values[~calibration.means.is_margin] += self.target_error.draw(rng, target_copies)
        design = calibration.design / np.average(calibration.design, weights=copies)
        means = replace(calibration.means, values=values)
        calibration = replace(calibration, means=means, design=design, copies=copies)
        solution = calibration.solve(self.start)
        if is_unmet := not solution.converged:
            calibration, solution = calibration.loosened()
        if not solution.converged:
            raise SolverError(
                "A replicate has no weights within the bounds that have a mean of 1. Widen "
                "weight_bounds, or raise max_weight."
            )
        return calibration.shares * calibration.ratio(solution), is_unmet


@record
class _Part:
    """A group that is weighted again on its own."""

    rows: Array
    target_rows: Array | None
    reweighting: _Reweighting | None
    """How the group is weighted again, or None if its target was not kept."""
    target_size: float
    """The effective number of the target's rows in the group. It is infinite for margins."""


@record
class Replicates:
    """Bootstrap replicates of some weights, which may or may not be weighted again.

    Replicate i depends only on the seed and on i.
    """

    weights: Array
    """The weights of the whole sample."""
    design: Design
    seed: int = 0
    reweighting: _Reweighting | None = None
    target_design: TargetDesign | None = None
    parts: tuple[_Part, ...] = ()
    are_scaled: bool = False
    have_one_target: bool = False

    @classmethod
    def of(
        cls, weights: Array, constraints: Constraints, problem: Problem, used: Array | None = None
    ) -> "Replicates":
        """Replicates of weights that were fitted to this problem under these constraints.

        If the fit was of some rows only, `used` is their mask.
        """
        found = cls(weights, problem.design, problem.seed, None, problem.target_design)
        if (parts := problem.parts) is None:
            return replace(found, reweighting=_Reweighting.of(weights, constraints, problem, used))

        def again(part: Part) -> _Part:
            own, target, way = weights[part.rows], part.problem.target, None
            if part.problem.has_target:
                mask = None if used is None else used[part.rows]
                way = _Reweighting.of(own / own.mean(), constraints, part.problem, mask)
            is_sampled = target is not None and part.problem.margins is None
            size = target.effective_size() if target is not None and is_sampled else np.inf
            return _Part(part.rows, part.target_rows, way, size)

        each = tuple(again(part) for part in parts.each if weights[part.rows].any())
        return replace(
            found, parts=each, are_scaled=parts.are_scaled, have_one_target=parts.have_one_target
        )

    def _copies(self, rng: Generator) -> tuple[Array, Array | None]:
        """Draw how often a replicate holds each row of the source, and of a target survey."""
        if (target := self.target_design) is None:
            return bootstrap_copies(self.design, rng), None
        drawn = _unit_copies(target.design, rng)
        if target.same_units is None:
            return bootstrap_copies(self.design, rng), drawn[target.design.units]
        return drawn[target.same_units][self.design.units], drawn[target.design.units]

    def _growth(self, part: _Part, copies: Array, theirs: Array | None, rng: Generator) -> float:
        """The factor by which a group's size changes, in the sample that sets the groups' sizes."""
        if not self.are_scaled:
            design = part.reweighting.calibration.design if part.reweighting else None
            return float(np.average(copies[part.rows], weights=design))
        if np.isinf(part.target_size):
            return 1.0
        if self.target_design is None or theirs is None:
            return float(rng.gamma(part.target_size) / part.target_size)
        return float(np.average(theirs, weights=self.target_design.weights[part.target_rows]))

    def _in_parts(self, copies: Array, drawn: Array | None, rng: Generator) -> tuple[Array, bool]:
        weights, is_unmet, seed = np.zeros(len(copies)), False, rng.integers(2**63)
        for part in self.parts:
            own = self.weights[part.rows] * copies[part.rows]
            shares = own / (own.sum() or 1.0)
            theirs = drawn if drawn is None or part.target_rows is None else drawn[part.target_rows]
            if part.reweighting is not None:
                draws = np.random.default_rng(seed) if self.have_one_target else rng
                shares, is_off = part.reweighting.shares(copies[part.rows], theirs, draws)
                is_unmet |= is_off
            size = self.weights[part.rows].sum() * self._growth(part, copies, theirs, rng)
            weights[part.rows] = size * shares
        return weights * self.weights.sum() / weights.sum(), is_unmet

    def _replicate(self, number: int) -> tuple[Array, bool]:
        """One replicate's weights, and whether it had to miss a constraint."""
        rng = np.random.default_rng([self.seed, number])
        copies, target_copies = self._copies(rng)
        if self.parts:
            return self._in_parts(copies, target_copies, rng)
        if self.reweighting is None:
            return self.weights * copies, False
        shares, is_unmet = self.reweighting.shares(copies, target_copies, rng)
        return self.weights.sum() * shares, is_unmet

    def _batches(self, count: int) -> list[slice]:
        return list(spans(count, max(1, _TASK_ROWS // len(self.weights))))

    def each(self, function: Callable[[Array], Value], count: int) -> list[Value]:
        """A function of each replicate's weights. It runs in tasks, and may be checkpointed."""
        batches = self._batches(count)
        shared = given((self, function, batches))
        found = run_each("replicates", shared, _on_batch, join, len(batches), self.task_bytes)
        _say_unmet(sum(is_unmet for _, is_unmet in found), count)
        return [value for value, _ in found]

    @property
    def task_bytes(self) -> int:
        return ROW_BYTES * len(self.weights)

    def columns(self, count: int) -> Array:
        """A column for each replicate. Many are regrouped by rows, and stay on the workers."""
        if can_hold(4 * count * len(self.weights)):
            return np.transpose(self.each(unchanged, count))
        pieces = list(spans(len(self.weights), max(1, _PIECE_CELLS // count)))
        batches = self._batches(count)
        inputs = [
            (Blocks.numbered("replicates", len(batches)), partial(_cut, self, batches, pieces))
        ]
        parts = shuffle("replicates", inputs, len(pieces), _side_by_side, 8 * _PIECE_CELLS)
        with checkpoint.suspended():
            _say_unmet(parts.reduce("replicates", None, _unmet, max, [0], self.task_bytes), count)
        chunks = parts.chunks(range(len(pieces)), itemgetter(0))
        return of_chunks(chunks, [own.stop - own.start for own in pieces], np.zeros((0, count)))


def _say_unmet(unmet: int, count: int) -> None:
    if unmet:
        (warn if unmet > _MANY_UNMET * count else note)(
            f"{unmet} of {count} replicates lack the rows to meet every constraint, and come "
            "as near as they can. Merging rare levels or widening the bounds would avoid that."
        )


def _on_batch(
    shared: tuple[Replicates, Callable[[Array], Value], list[slice]], index: int
) -> list[tuple[Value, bool]]:
    replicates, function, batches = shared
    found = map(replicates._replicate, range(batches[index].start, batches[index].stop))
    return [(function(weights), is_unmet) for weights, is_unmet in found]


def _cut(
    replicates: Replicates, batches: list[slice], pieces: list[slice], block: Block
) -> dict[int, tuple[Array, int]]:
    """Cut a batch of replicates into runs of rows, and count those that miss a constraint."""
    columns, unmet = zip(*_on_batch((replicates, unchanged, batches), block.index), strict=True)
    cuts = (np.column_stack([column[rows] for column in columns]) for rows in pieces)
    return {number: (cut, sum(unmet)) for number, cut in enumerate(cuts)}


def _side_by_side(_: int, pieces: list[tuple[Array, int]]) -> tuple[Array, int]:
    return np.hstack([columns for columns, _ in pieces]), sum(unmet for _, unmet in pieces)


def _unmet(_: None, part: tuple[Array, int]) -> int:
    return part[1]
