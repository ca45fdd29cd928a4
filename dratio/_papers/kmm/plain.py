"""Kernel mean matching with no penalty: the paper's QP, for a chunk or for a member's sums."""

from dataclasses import replace

import numpy as np

from dratio._core.records import Array, Block, record
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers import box
from dratio._numerics.solvers.qp import BoxQP
from dratio._numerics.solvers.splitting import Splitting
from dratio._papers.members import MemberSolution


@record
class Plain:
    """The problem over the source's distinct rows. Copies of a row share one variable."""

    basis: Basis
    shares: Array
    cap: float
    mean_tol: float
    solver: str
    max_iter: int | None
    dtype: str
    pilot: Array | None = None
    """Kernel means of a typical target, whose solution starts every member's search."""


@record
class PreparedQP:
    problem: Plain
    qp: BoxQP
    start: Array | None
    splitting: Splitting | None = None

    def summarise(self, block: Block) -> Array:
        return self.problem.basis.sums(block.rows, block.weights, self.problem.dtype) / block.mass

    def solve(self, kernel_means: Array) -> MemberSolution[None]:
        problem = self.problem
        start = self.start if self.splitting is None else self.splitting.guess(kernel_means)
        solution = box.solve(self.qp, kernel_means, problem.solver, start, problem.max_iter)
        ratio = np.minimum(solution.x / problem.shares, problem.cap)
        return MemberSolution(ratio, None, solution.residual, solution.iterations, solution.solver)


def prepare(problem: Plain) -> PreparedQP:
    gram = problem.basis.gram()
    gram.flags.writeable = False
    low, high = max(1 - problem.mean_tol, 0.0), 1 + problem.mean_tol
    qp = BoxQP(gram, np.minimum(problem.shares * problem.cap, 2 * high), low, high)
    prepared = PreparedQP(problem, qp, None)
    if problem.pilot is None or problem.solver == "osqp":
        return prepared
    if (splitting := Splitting.of(qp)) is not None:
        return replace(prepared, splitting=splitting)
    pilot = box.solve(qp, problem.pilot, "active_set", None, problem.max_iter)
    return replace(prepared, start=pilot.x) if pilot.solved else prepared
