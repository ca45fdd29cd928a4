"""A calibration under given constraints, as a problem for the solver."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from dratio._core.arrays import effective_size
from dratio._core.errors import InputError, SolverError
from dratio._core.records import Array, record
from dratio._methods.calibration import solver
from dratio._methods.calibration.goals import Constraints, Goals
from dratio._methods.calibration.solver import Link, Problem, Solution

_STIFFNESSES = 10.0 ** np.arange(-3, 4.1, 0.5)


@record
class Task:
    goals: Goals
    design: Array
    """The design weights, with a mean of 1."""
    log_base: Array | float
    constraints: Constraints

    @property
    def loose(self) -> Array:
        """The goals that `balance_tol` loosens: the matched means, or with none the margins."""
        is_margin = self.goals.is_margin
        return is_margin if is_margin.all() else ~is_margin

    def under(self, **changes: object) -> "Task":
        return replace(self, constraints=replace(self.constraints, **changes))  # type: ignore[arg-type]

    def link(self, stiffness: float = 0.0) -> Link:
        """A row of no design weight has no weight to bound, and is treated as an average one."""
        cap, design = self.constraints.cap, np.where(self.design > 0, self.design, 1.0)
        link = Link(self.log_base, 0.0, cap, stiffness * design if stiffness else None)
        if self.constraints.weight_bounds is None:
            return link
        low, high = self.constraints.weight_bounds
        return replace(link, low=low / design, high=np.minimum(high / design, cap))

    def problem(self, stiffness: float = 0.0) -> Problem:
        goals = self.goals
        tolerances = (self.constraints.balance_tol or 0.0) * (1 - 1e-6) * goals.spreads * self.loose
        return Problem(
            features=goals.features,
            shares=self.design / len(self.design),
            link=self.link(stiffness),
            goals=np.append(goals.means, 1.0),
            tolerances=np.append(tolerances, 0.0),
        )

    def solve(self) -> Solution:
        """Rows that are alike in every way that matters are solved as one."""
        problem = self.problem()
        link = problem.link
        are_alike = np.ndim(link.log_base) == np.ndim(link.low) == 0
        found = problem.features.distinct() if are_alike else None
        if found is None:
            return solver.solve(problem)
        few, place = found
        shares = np.bincount(place, problem.shares)
        solution = solver.solve(replace(problem, features=few, shares=shares))
        return replace(solution, scores=solution.scores[place], ratio=solution.ratio[place])

    def ess_share(self, solution: Solution) -> float:
        return effective_size(solution.ratio * self.design) / len(self.design)

    def stiffened(self, solution: Solution) -> tuple[Solution, float]:
        """The solution that keeps `min_ess`, and the least stiffness that does it."""
        wanted = self.constraints.min_ess
        if wanted is None or self.ess_share(solution) >= wanted:
            return solution, 0.0

        def surplus(stiffness: float) -> float:
            nonlocal solution
            solution = solver.solve(self.problem(stiffness), solution.x)
            if not solution.solved:
                raise SolverError(
                    f"The weights for min_ess={wanted} were not found: a mean is still off by "
                    f"{solution.residual:.2g}. Ask for less."
                )
            return self.ess_share(solution) - wanted - 1e-7

        too_soft = 0.0
        for stiffness in _STIFFNESSES:
            if surplus(stiffness) >= 0:
                enough = float(brentq(surplus, too_soft, stiffness, xtol=1e-12, rtol=1e-9))
                surplus(enough)
                return solution, enough
            too_soft = stiffness
        most = np.floor(1000 * self.ess_share(solution)) / 1000
        raise InputError(
            f"min_ess={wanted} cannot be met: the design weights, the bounds and any matched means "
            f"or margins leave at most {most:.3f}. Ask for less, or loosen them with balance_tol."
        )
