"""A calibration under given constraints, as a problem for the solver."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import brentq

from dratio._core.arrays import effective_size
from dratio._core.errors import InputError, SolverError
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.targets.margin_terms import Matched
from dratio._engine.row_values import by_rows, reduced, summed
from dratio._learn.calibration.constraints import Constraints, MeanConstraints, mean_constraints
from dratio._learn.calibration.features import TermFeatures
from dratio._numerics.solvers import balancing
from dratio._numerics.solvers.balancing import BalancingProblem, Solution, Sums
from dratio._numerics.solvers.link import Link

_QUADRATICS = 10.0 ** np.arange(-3, 4.1, 0.5)
"""From a penalty that changes nothing to one that leaves the weights as even as they can be."""
_ANY_IMBALANCE = 1e12
_LOOSENED = 1e-4
"""A ridge so small that a constraint is missed by little more than it must be."""


def _first_order(
    features: TermFeatures, shares: Array, link: Link, x: Array
) -> tuple[float, Array, float]:
    conjugate, ratio, _ = link.terms(scores := features.scores(x))
    highest = scores.max(where=shares > 0, initial=-np.inf) if shares.min() >= 0 else np.inf
    return float(shares @ conjugate), features.sums(shares * ratio), highest


def _joined(
    a: tuple[float, Array, float], b: tuple[float, Array, float]
) -> tuple[float, Array, float]:
    return a[0] + b[0], a[1] + b[1], max(a[2], b[2])


def _hessian(features: TermFeatures, shares: Array, link: Link, x: Array) -> Array:
    return features.products(shares * link.terms(features.scores(x))[2])


def _sums(*arguments: Any) -> Sums:
    value, gradient, highest = reduced(_first_order, _joined, *arguments)
    return Sums(float(value), gradient, partial(summed, _hessian, *arguments), highest)


@record
class Calibration:
    """With a flat base, no bounds and no quadratic penalty, it is raking."""

    means: MeanConstraints
    design: Array
    """The design weights, with a mean of 1."""
    log_base: Array | float
    constraints: Constraints
    quadratic: float = 0.0
    """The penalty on each squared weight, which `min_ess` sets."""
    copies: Array | None = None
    """How often a replicate holds each row."""

    @classmethod
    def of(
        cls,
        constraints: Constraints,
        source: Dataset,
        target: Dataset | None,
        margins: Matched | None,
    ) -> "Calibration":
        means = mean_constraints(constraints, source, target, margins)
        weights, design = source.design_weights(), constraints.design
        if design is None:
            return cls(means, weights, 0.0, constraints)
        return cls(means, design, 0.0, constraints, copies=weights / np.where(design, design, 1.0))

    @property
    def shares(self) -> Array:
        weights = self.design if self.copies is None else self.design * self.copies
        return weights / weights.sum()

    @property
    def loose(self) -> Array:
        """What `balance_tol` loosens: the matched means, or with none the margins."""
        is_firm = self.means.ridges == 0
        matched = is_firm & ~self.means.is_margin
        return np.asarray(matched if matched.any() else is_firm)

    def under(self, **changes: Any) -> "Calibration":
        return replace(self, constraints=replace(self.constraints, **changes))

    def link(self) -> Link:
        """A row of no design weight has no weight to bound, and is treated as an average one.

        Bounds hold for the size of a negative weight.
        """
        cap, design = self.constraints.cap, np.where(self.design, np.abs(self.design), 1.0)
        quadratic = self.quadratic * design if self.quadratic else None
        link = Link(cap=cap, log_base=self.log_base, quadratic=quadratic)
        if self.constraints.weight_bounds is None:
            return link
        low, high = self.constraints.weight_bounds
        return replace(link, floor=low / design, cap=np.minimum(high / design, cap))

    def solve(self, start: Array | None = None, without: Array | None = None) -> Solution:
        """`without` marks constraints to leave out."""
        link, features, shares = self.link(), self.means.features, self.shares
        largest_cost = np.inf
        if not self.quadratic and shares.min() >= 0:
            highest = np.minimum(link.cap, 1 / np.where(shares, shares, 1.0))
            largest_cost = float((np.log(highest) - link.log_base).max())
        are_alike = np.ndim(link.log_base) == np.ndim(link.floor) == self.quadratic == 0
        if are_alike and (found := features.distinct(shares)):  # Equal rows are solved as one.
            features, shares = found
        given, ridges = self.constraints.balance_tol, self.means.ridges
        tolerances = (given if isinstance(given, float) else 0.0) * (1 - 1e-6) * self.loose
        if without is not None:
            tolerances, ridges = np.where(without, _ANY_IMBALANCE, tolerances), 0 * ridges
        problem = BalancingProblem(
            sums=partial(_sums, features, shares, link),
            moments=np.append(self.means.values, 1.0),
            ridge=np.append(ridges, 0.0),
            tolerances=np.append(tolerances * self.means.spreads, 0.0),
            largest_cost=largest_cost,
        )
        return balancing.solve(problem, start)

    def ratio(self, solution: Solution) -> Array:
        return by_rows(Link.ratio, self.link(), self.means.features.scores(solution.x))

    def _softened(self, which: Array) -> "Calibration":
        """What one level of a table cannot take goes to the others in proportion to their size."""
        means = self.means
        is_cell = np.arange(len(which)) < means.terms.starts[-1]
        ridges = _LOOSENED * np.where(is_cell, np.maximum(means.values, _LOOSENED), 1.0)
        return replace(self, means=replace(means, ridges=np.where(which, ridges, means.ridges)))

    def loosened(self) -> tuple["Calibration", Solution]:
        """For constraints that conflict: as few variables as possible become soft.

        With all of them soft, those to blame are the furthest off. The others are made firm again,
        the least blamed first, wherever that leaves a solution.
        """
        means, is_firm = self.means, self.means.ridges == 0
        imbalance = self._softened(is_firm).solve().imbalance[:-1] * is_firm
        variables, left_out = means.variables, np.ones(len(is_firm), bool)
        for variable in np.argsort(np.bincount(variables, (imbalance / means.spreads) ** 2)):
            own = is_firm & (variables == variable)
            if own.any() and self.solve(without=left_out & ~own).converged:
                left_out &= ~own
        problem = self._softened(left_out & is_firm)
        return problem, problem.solve()

    def solved(self) -> tuple["Calibration", Solution]:
        """The problem as `balance_tol="auto"` and `min_ess` leave it, and its last iterate."""
        problem, solution = self, self.solve()
        if not solution.converged and self.constraints.balance_tol == "auto":
            problem, solution = self.loosened()
        return problem._evened(solution) if solution.converged else (self, solution)

    def ess_share(self, solution: Solution) -> float:
        return effective_size(self.ratio(solution) * self.design) / len(self.design)

    def _evened(self, solution: Solution) -> tuple["Calibration", Solution]:
        """With the least quadratic penalty that keeps `min_ess`."""
        wanted, trial = self.constraints.min_ess, self
        if wanted is None or self.ess_share(solution) >= wanted:
            return self, solution

        def surplus(quadratic: float) -> float:
            nonlocal trial, solution
            trial = replace(self, quadratic=quadratic)
            solution = trial.solve(solution.x)
            if not solution.converged:
                raise SolverError(
                    f"The weights for min_ess={wanted} were not found: a mean is still off by "
                    f"{solution.residual:.2g}. Ask for less."
                )
            return trial.ess_share(solution) - wanted - 1e-7

        for too_little, quadratic in pairwise([0.0, *_QUADRATICS]):
            if surplus(quadratic) >= 0:
                surplus(float(brentq(surplus, too_little, quadratic, xtol=1e-12, rtol=1e-9)))
                return trial, solution
        most = np.floor(1000 * trial.ess_share(solution)) / 1000
        raise InputError(
            f"min_ess={wanted} cannot be met: the design weights, the bounds and any matched means "
            f"or margins leave at most {most:.3f}. Ask for less, or loosen them with balance_tol."
        )
