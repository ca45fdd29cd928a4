"""The kernel estimators other than KMM."""

from typing import Any

import numpy as np

from dratio._core.arrays import stored_as
from dratio._core.errors import InputError, SolverError
from dratio._core.records import Array, Matrix
from dratio._data import encoding as encodings
from dratio._data.sample import open_sample
from dratio._engine.graph import Pass
from dratio._estimators import functional, options
from dratio._estimators.base import Estimate, RatioEstimator
from dratio._estimators.problem import Problem, Side
from dratio._estimators.sparse_kde import SparseKDE
from dratio._methods import held_out, linear_ratio, ratios
from dratio._methods.linear_ratio import KernelSum
from dratio._numerics.kernels.tiles import Basis, Kernel

# The widest gives a ratio that is nearly constant, which is the right answer when nothing shifts.
_MULTIPLES = (32, 4, 2, 1.4, 1, 0.7, 0.5, 0.35, 0.25, 0.125)
_SAMPLE_ROWS = 10_000
_KDE_WIDTH = 5000

_Tuning = tuple[Kernel, dict[str, Any], dict[str, Any]]


class _KernelRatio(RatioEstimator):
    bandwidth: Any
    scale: Any
    max_weight: float | None

    def _check(self) -> None:
        options.positives("bandwidth", self.bandwidth, "auto", "median")
        options.check_scale(self.scale)
        options.require_feasible(self.max_weight, 0.0)

    def _tune(self, problem: Problem) -> _Tuning:
        raise NotImplementedError

    def _tuned(self, problem: Problem) -> dict[str, Any]:
        return functional.as_settings(self._tune(problem)[1])


class _CenteredRatio(_KernelRatio):
    n_centers: int
    centers: Any

    def _check(self) -> None:
        super()._check()
        options.count("n_centers", self.n_centers)

    def _centers(self, problem: Problem) -> Matrix:
        if self.centers is None:
            # The sample's last rows, so that the first ones, which tune, are not centres.
            return problem.target.sample(max(_SAMPLE_ROWS, self.n_centers)).rows[-self.n_centers :]
        given = encodings.apply(problem.encoding, open_sample(self.centers, "centers"))
        return stored_as(
            Side(given, problem.encoding.width, False, 0).whole.rows, problem.source.sparse
        )


def _means(side: Side, basis: Basis, square: bool) -> Array:
    step = Pass(
        "products",
        linear_ratio.products,
        np.add,
        (basis, square),
        memory=32 * basis.size * (basis.size + 2048),
    )
    return side.reduce(step) / side.survey().mass


class ULSIF(_CenteredRatio):
    """Unconstrained least-squares importance fitting: a ridge fit of kernels at target rows.

    Tuning is by closed-form leave-one-out on up to 10,000 rows a side. The fit uses every row.

    Parameters
    ----------
    bandwidth, alpha : "auto", a number, or a list to choose from
    relative : float
        RuLSIF's share a: estimate target / (a target + (1 - a) source), which is at most 1/a.
    n_centers : int
    centers : rows, optional
        Use these, and not a random `n_centers` of the target's rows.
    normalize : "auto" or bool
        Rescale to a mean of 1 over the source. "auto" does, except for a relative ratio.
    scale, max_weight, random_state
        As in `KMM`.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        alpha: Any = "auto",
        relative: float = 0.0,
        n_centers: int = 100,
        centers: Any = None,
        normalize: bool | str = "auto",
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.relative = relative
        self.n_centers = n_centers
        self.centers = centers
        self.normalize = normalize
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _check(self) -> None:
        super()._check()
        options.positives("alpha", self.alpha, "auto")
        options.number("relative", self.relative, high=1, closed=True)
        options.choice("normalize", self.normalize, "auto", True, False)

    def _tune(self, problem: Problem) -> _Tuning:
        source, target = (side.sample(_SAMPLE_ROWS) for side in (problem.source, problem.target))
        centers = self._centers(problem)
        alphas = (
            10.0 ** np.arange(1, -4.1, -0.5)
            if isinstance(self.alpha, str)
            else np.atleast_1d(self.alpha)
        )
        return functional.best_of(
            functional.candidates(self.scale, self.bandwidth, _MULTIPLES, source, target),
            lambda kernel: linear_ratio.ulsif_leave_one_out(
                kernel.at(centers), source, target, self.relative, alphas
            ),
            held_out.can_split(source, target),
            alphas,
            2 * held_out.noise(source, target) * isinstance(self.bandwidth, str),
        )

    def _estimate(self, problem: Problem) -> Estimate:
        kernel, resolved, path = self._tune(problem)
        basis = kernel.at(self._centers(problem))
        means = (
            _means(problem.source, basis, True),
            _means(problem.target, basis, self.relative > 0),
        )
        rescale = self.relative == 0 if self.normalize == "auto" else bool(self.normalize)
        theta = linear_ratio.ulsif(*means, self.relative, resolved["alpha"])
        resolved |= {"centers": basis.points, "coef": theta}
        return functional.normalised(
            problem,
            KernelSum(basis, theta),
            self.max_weight,
            resolved,
            path,
            rescale=rescale,
        )


class KLIEP(_CenteredRatio):
    """The sum of kernels at target rows under which the target is likeliest.

    It uses every source row and a random 10,000 of the target's. The parameters are as in `ULSIF`.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        n_centers: int = 100,
        centers: Any = None,
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.n_centers = n_centers
        self.centers = centers
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _tune(self, problem: Problem) -> _Tuning:
        centers, source, target = (
            self._centers(problem),
            problem.source.sample(),
            problem.target.sample(2000),
        )
        if self.centers is None and problem.target.rows >= 2 * self.n_centers:
            target = target.take(slice(problem.target.rows - self.n_centers))
        return functional.best_of(
            functional.candidates(self.scale, self.bandwidth, _MULTIPLES, source, target),
            lambda kernel: linear_ratio.kliep_loss(kernel.at(centers), source, target),
            held_out.can_split(source, target),
            margin=held_out.noise(source, target) / 2,
        )

    def _estimate(self, problem: Problem) -> Estimate:
        kernel, resolved, path = self._tune(problem)
        basis, target = kernel.at(self._centers(problem)), problem.target.sample(_SAMPLE_ROWS)
        means = _means(problem.source, basis, False)[0]
        theta, gap = linear_ratio.kliep(
            basis.matrix(target.rows), target.shares(), means, 0.1 / problem.source.rows
        )
        if not gap < 0.05:
            raise SolverError(
                f"KLIEP stopped {gap:.2g} short of the best likelihood. Widen the bandwidth, or "
                "use fewer centres."
            )
        resolved |= {"centers": basis.points, "coef": theta}
        return functional.normalised(
            problem, KernelSum(basis, theta), self.max_weight, resolved, path | {"residual": gap}
        )


class KDERatio(_KernelRatio):
    """The quotient of two sparse KDEs with one bandwidth. It suits a few dimensions only.

    Parameters
    ----------
    n_components : int
        The most kernels in each density.
    bandwidth, scale, max_weight, random_state
        As in `ULSIF`.
    """

    def __init__(
        self,
        *,
        n_components: int = 200,
        bandwidth: Any = "auto",
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _check(self) -> None:
        super()._check()
        options.count("n_components", self.n_components)

    def _tune(self, problem: Problem) -> _Tuning:
        if problem.encoding.width > _KDE_WIDTH:
            raise InputError(
                f"KDERatio takes up to {_KDE_WIDTH} features, not {problem.encoding.width}. Use "
                "KMM."
            )
        source, target = problem.source.sample(2000), problem.target.sample(2000)
        return functional.best_of(
            functional.candidates(self.scale, self.bandwidth, _MULTIPLES, source, target),
            lambda kernel: ratios.quotient_loss(kernel, source, target),
            held_out.can_split(source, target),
            margin=held_out.noise(source, target) / 2,
        )

    def _estimate(self, problem: Problem) -> Estimate:
        kernel, resolved, path = self._tune(problem)
        model = SparseKDE(self.n_components, bandwidth=kernel.bandwidth * resolved["scale"])
        source, target = (model._condense(side)[0] for side in (problem.source, problem.target))
        floor = float(np.quantile(source(problem.source.sample().rows), ratios.FLOOR_QUANTILE))
        return functional.normalised(
            problem, ratios.Quotient(target, source, floor), self.max_weight, resolved, path
        )
