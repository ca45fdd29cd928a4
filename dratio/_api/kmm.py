"""Kernel mean matching: the public classes and their settings."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

from dratio._api import options
from dratio._api.base import RatioEstimator
from dratio._core.errors import InputError
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.learner import CalibratedLearner
from dratio._learn.learner import Learner
from dratio._numerics.kernels.tiles import KERNELS
from dratio._papers.kmm.learners import PenalisedLearner, PlainLearner
from dratio._papers.kmm.options import Options
from dratio._papers.members import MemberCount

_PAPER: dict[str, Any] = {
    "bandwidth": "median",
    "penalty": None,
    "max_weight": 1000.0,
    "mean_tol": "paper",
    "scale": None,
    "rank": None,
}


class KMM(RatioEstimator):
    """Weights that bring the source's kernel mean to the target's.

    Solves, for the ratio w at the source's rows::

        minimise  MMD(w)^2 / 2 + alpha * mean(penalty(w))
        subject to  0 <= w <= max_weight  and  |mean(w) - 1| <= mean_tol

    The target enters only through a sum over its rows, so the answer is exact at any size.

    Parameters
    ----------
    kernel : "gaussian", "laplacian", "matern" (nu = 3/2) or "matern52"
    bandwidth : "auto", "median" or float
        Sigma in exp(-|x - y|^2 / (2 sigma^2)), after scaling. "auto" tunes it.
    penalty : "auto", "entropy", "l2" or None
        w log w - w, or (w - 1)^2 / 2. "auto" is "entropy", or "l2" if the solver is OSQP.
    alpha : "auto" or float
        The penalty's strength. "auto" tunes it on held-out rows.
    max_weight : "auto", float or None
        The cap on the ratio. "auto" is 1,000, but when alpha is tuned it also holds a lone
        largest weight to 1.5 times the next.
    mean_tol : float or "paper"
        "paper" is 1 - 1/sqrt(n).
    scale : "auto", "range", "std", "robust", "shift", None or one divisor for each feature
        "auto" tunes it, unless the bandwidth is a number: that is then in the data's own units.
        "auto" also replaces a column that has outliers or heavy tails by its normal scores.
    rank : "auto", int or None
        The most landmarks in the kernel's factor. None is exact, as is "auto" up to 2,000 rows.
    solver : "auto", "active_set", "newton" or "osqp"
        "auto" chooses by the penalty and the number of rows.
    dtype : "auto", "float32" or "float64"
        Of the tiles of the target's kernel sums.
    min_ess : float, optional
        Take the smallest alpha that keeps this share of effective sample size.
    match_means : bool or list of columns
        Make these weighted means equal the target's.
    balance_tol : float or "auto", optional
        Let each matched mean be this many standard deviations off. Without `match_means`, it
        holds for every column. "auto" loosens only the columns or margins that conflict.
    weight_bounds : (low, high), optional
        Bounds on `weights_`, whose mean is 1. With this or `balance_tol`, the solution above is
        then moved as little as possible, in entropy, to meet them.
    max_iter : int, optional
        The most iterations of the solver. Each solver has its own default.
    random_state : int
        The seed. With the same seed and data, the result is the same on any cluster.

    Attributes
    ----------
    weights_, ratio_ : ndarray
        The ratio times the design weights, and the ratio alone.
    bandwidth_, alpha_, max_weight_, penalty_, scale_, scaling_, rank_, mean_tol_
        What was resolved.
    diagnostics_ : xarray.Dataset

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 400), rng.normal(0.5, 1, 2000)
    >>> weights = KMM().fit(source, X_target=target).weights_
    >>> bool(abs(np.average(source, weights=weights) - 0.5) < 0.1)
    True
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        bandwidth: float | str = "auto",
        penalty: str | None = "auto",
        alpha: float | str | None = "auto",
        max_weight: float | str | None = "auto",
        mean_tol: float | str = 0.0,
        scale: Any = "auto",
        rank: int | str | None = "auto",
        solver: str = "auto",
        dtype: Any = "auto",
        min_ess: float | None = None,
        match_means: Any = False,
        balance_tol: float | str | None = None,
        weight_bounds: Any = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.penalty = penalty
        self.alpha = alpha
        self.max_weight = max_weight
        self.mean_tol = mean_tol
        self.scale = scale
        self.rank = rank
        self.solver = solver
        self.dtype = dtype
        self.min_ess = min_ess
        self.match_means = match_means
        self.balance_tol = balance_tol
        self.weight_bounds = weight_bounds
        self.max_iter = max_iter
        self.random_state = random_state

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The paper's settings: the median bandwidth, no penalty, no scaling and a loose mean.

        Any `overrides` replace those.
        """
        return cls(**(_PAPER | overrides))

    def _check(self) -> None:
        options.choice("kernel", self.kernel, *KERNELS)
        options.number("bandwidth", self.bandwidth, "auto", "median")
        options.choice("penalty", self.penalty, "auto", "entropy", "l2", None)
        options.number("mean_tol", self.mean_tol, "paper", closed=True)
        options.count("rank", self.rank, "auto", None)
        options.choice("dtype", options.dtype_name(self.dtype), "auto", "float32", "float64")
        options.count("max_iter", self.max_iter, None)
        options.number("min_ess", self.min_ess, None, high=1)
        if self.penalty is None:
            self._check_plain()
            return
        options.number("alpha", self.alpha, "auto")
        solvers = ["auto", "newton"] if self.penalty == "entropy" else ["auto", "newton", "osqp"]
        options.choice(f"With penalty={self.penalty!r}, solver", self.solver, *solvers)
        if self.min_ess is not None and self.alpha != "auto":
            raise InputError("min_ess chooses alpha. Give only one of min_ess and alpha.")

    def _check_plain(self) -> None:
        options.choice("With no penalty, solver", self.solver, "auto", "active_set", "osqp")
        needs_penalty = {
            "alpha": self.alpha not in ("auto", None, 0),
            "rank": self.rank not in ("auto", None),
            "min_ess": self.min_ess is not None,
            "balance_tol": self.balance_tol is not None,
            "match_means": not options.is_one_of(self.match_means, (False, None)),
        }
        for name, given in needs_penalty.items():
            if given:
                raise InputError(
                    f'{name} needs a penalty. Set penalty="entropy", or leave {name} out.'
                )

    def _cap(self) -> Any:
        return (
            _PAPER["max_weight"]
            if options.is_one_of(self.max_weight, ("auto",))
            else self.max_weight
        )

    def _options(self) -> Options:
        self._check()
        settings = self.get_params()
        if self.penalty == "auto":
            settings["penalty"] = "l2" if self.solver == "osqp" else "entropy"
        match_means = options.columns_or_flag("match_means", self.match_means)
        is_constrained = self.min_ess is not None or match_means is not False
        loosest_tol = 1.0 if isinstance(self.mean_tol, str) else self.mean_tol
        return Options(
            kernel=self.kernel,
            bandwidth=options.bandwidths(self.bandwidth),
            penalty=settings["penalty"],
            alpha=None if self.alpha in ("auto", None) else float(settings["alpha"]),
            cap=options.feasible_cap(self._cap(), loosest_tol),
            guard_spikes=self.max_weight == self.alpha == "auto" and not is_constrained,
            mean_tol="paper" if isinstance(self.mean_tol, str) else float(self.mean_tol),
            scale=options.scale(self.scale),
            rank=int(self.rank) if isinstance(self.rank, Integral) else settings["rank"],
            solver=self.solver,
            dtype=options.dtype_name(self.dtype),
            min_ess=self.min_ess,
            match_means=match_means,
            max_iter=self.max_iter,
        )

    def _constraints(self) -> Constraints:
        return options.constraints(self, self._cap())

    def _learner(self) -> Learner[Any]:
        checked, constraints = self._options(), self._constraints()
        kind = PlainLearner if checked.penalty is None else PenalisedLearner
        if constraints.asks_nothing:
            return kind(checked)
        if constraints.balance_tol is None and constraints.weight_bounds is None:
            return CalibratedLearner(kind(checked), constraints, base_meets_constraints=True)
        return CalibratedLearner(
            kind(replace(checked, match_means=False, min_ess=None)), constraints
        )


class EnsembleKMM(KMM):
    """One `KMM` problem for each part of the target, fused by the parts' sizes.

    Tuning is done once, for all members. The other parameters are those of `KMM`.

    Parameters
    ----------
    n_members : int or "auto", optional
        Assign the target's rows to this many members, by seed. Without it, each chunk of a Dask
        target is a member, and a target in memory gets "auto": 20, or fewer under 1,000 rows.

    Attributes
    ----------
    n_members_ : int
        The number of members that were fused.
    """

    def __init__(
        self,
        *,
        n_members: MemberCount = None,
        kernel: str = "gaussian",
        bandwidth: float | str = "auto",
        penalty: str | None = "auto",
        alpha: float | str | None = "auto",
        max_weight: float | str | None = "auto",
        mean_tol: float | str = 0.0,
        scale: Any = "auto",
        rank: int | str | None = "auto",
        solver: str = "auto",
        dtype: Any = "auto",
        min_ess: float | None = None,
        match_means: Any = False,
        balance_tol: float | str | None = None,
        weight_bounds: Any = None,
        max_iter: int | None = None,
        random_state: Any = 0,
    ) -> None:
        settings = dict(locals())
        super().__init__(**{name: settings[name] for name in KMM._get_param_names()})
        self.n_members = n_members

    def _options(self) -> Options:
        options.count("n_members", self.n_members, None, "auto")
        return replace(super()._options(), members=self.n_members, is_ensemble=True)
