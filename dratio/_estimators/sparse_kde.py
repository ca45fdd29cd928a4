"""The sparse kernel density estimate."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from dratio._core.arrays import dense
from dratio._core.errors import InputError, SolverError, warn
from dratio._core.records import Array, Block
from dratio._data import encoding as encodings
from dratio._data import overview as survey
from dratio._data.columns import listed
from dratio._data.sample import open_sample, with_weights
from dratio._engine.graph import Pass
from dratio._engine.run import run
from dratio._engine.threads import single_blas
from dratio._estimators import options
from dratio._estimators.problem import SAMPLE_ROWS, Side
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.stored import Stored
from dratio._methods.kde import blocks as kde
from dratio._methods.kde import condense, mixture
from dratio._methods.kde import penalised as poster
from dratio._methods.kde.mixture import Density, Mixture

_DEFAULT_SIZE = 200
_LARGEST = 2048  # Of the search for a size that meets an error.
_DENSE_CELLS = 2**27


def _not_continuous(encoding: encodings.Encoding) -> list[str]:
    return [c.name for c in encoding.columns if c.kind == "category" or c.gaps]


class SparseKDE(Stored):
    """A few weighted Gaussian kernels that stand in for the kernel density estimate of a sample.

    Parameters
    ----------
    n_components : int, optional
        The most kernels. It is 200 if no size and no error is given.
    bandwidth : "scott", "silverman", "cv", float or one float for each column
        Sigma, in the data's units. The rules give one for each column.
    tol, max_kl : float, optional
        Take the smallest model whose `error_` and `kl_` are within these.
    centers : "auto", "free" or "rows"
        "rows" keeps centres on rows of the data. The poster's methods always do.
    method : "auto", "ise" or "kfs"
        "auto" minimises the L2 distance to the full KDE. The others are the poster's objectives.
    penalty : None, "l1", "l2" or "l0"
        The poster's weighted l1, negative l2 and reweighted l0.
    alpha : float, optional
        The penalty's strength. Without it, the strength grows until `max_kl` would be passed.
    reference : "self", "loo" or rows
        The sample in the linear term of "ise": the data, the data less each row, or another.
    random_state : int

    Attributes
    ----------
    centers_, weights_, bandwidth_, n_components_
    error_ : float
        The squared L2 distance to the full KDE, over the full KDE's squared norm.
    kl_ : float
        KL(full KDE, this model).
    indices_ : ndarray
        The centres' row numbers, where they are rows.
    alpha_ : float
        The strength used, for the poster's methods.

    Examples
    --------
    >>> data = np.random.default_rng(0).normal(size=(2000, 2))
    >>> model = SparseKDE(n_components=50, bandwidth=0.5).fit(data)
    >>> model.error_ < 0.001
    True
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        bandwidth: Any = "scott",
        tol: float | None = None,
        max_kl: float | None = None,
        centers: str = "auto",
        method: str = "auto",
        penalty: str | None = None,
        alpha: float | None = None,
        reference: Any = "self",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.tol = tol
        self.max_kl = max_kl
        self.centers = centers
        self.method = method
        self.penalty = penalty
        self.alpha = alpha
        self.reference = reference
        self.random_state = random_state

    centers_: Array
    weights_: Array

    def _check(self) -> None:
        options.count("n_components", self.n_components, None)
        options.positives("bandwidth", self.bandwidth, "scott", "silverman", "cv")
        options.number("tol", self.tol, None)
        options.number("max_kl", self.max_kl, None)
        options.number("alpha", self.alpha, None, closed=True)
        options.choice("centers", self.centers, "auto", "free", "rows")
        options.choice("method", self.method, "auto", "ise", "kfs")
        options.choice("penalty", self.penalty, None, "l1", "l2", "l0")
        if isinstance(self.reference, str | None):
            options.choice("reference", self.reference, "self", "loo")
        ours, searches = self.method == "auto", self.max_kl is not None
        poster_only = self.penalty or self.alpha is not None
        rule = None
        if ours and poster_only:
            rule = 'penalty and alpha belong to method="ise" or "kfs"'
        elif self.method != "ise" and not options.is_one_of(self.reference, ("self",)):
            rule = 'reference belongs to method="ise"'
        elif not ours and (self.n_components or self.tol or self.centers == "free"):
            rule = 'n_components, tol and centers="free" belong to method="auto"'
        elif not ours and not self.penalty and (self.alpha is not None or searches):
            rule = "alpha and max_kl need a penalty here"
        elif self.penalty and (self.alpha is not None) == searches:
            rule = "a penalty needs one of alpha and max_kl, and not both"
        if rule:
            raise InputError(f"The settings do not go together: {rule}.")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Condense X: NumPy, pandas, Dask or xarray. Each chunk of a Dask input is one task."""
        self._check()
        seed = options.seed(self.random_state)
        with single_blas():
            encoding, (blocks,) = encodings.learn(
                [with_weights(open_sample(X, "data"), sample_weight)]
            )
            side = Side(blocks, encoding.width, False, seed)
            reference = self.reference
            if not isinstance(reference, str):
                other = encodings.apply(encoding, open_sample(reference, "reference"))
                reference = Side(other, encoding.width, False, seed).whole.rows
            return self._fit_side(encoding, side, reference)

    def _fit_side(self, encoding: encodings.Encoding, side: Side, reference: Any = "self") -> Self:
        density, results = self._condense(side, reference)
        self._keep(
            encoding, results, density=density, survey=survey.cut(side.survey(), SAMPLE_ROWS)
        )
        if odd := _not_continuous(encoding):
            warn(
                f"Categories and gaps in {listed(odd)} became extra dimensions of 0 and 1, so the "
                "density is not one of those columns. Leave them out, or fill the gaps."
            )
        if self.method == "auto" and results["error"] > 0.5:
            warn(
                f"The model is far from the full estimate (error_ is {results['error']:.2g}), as "
                "happens in many dimensions. Use more components or a wider bandwidth."
            )
        return self

    def _plan(self, side: Side, reference: Any) -> tuple[kde.Plan, Mixture | None]:
        """The plan, and the whole data if it is small enough for exact errors."""
        if side.blocks.chunks.in_memory and side.rows * side.width > 16 * _DENSE_CELLS:
            raise InputError(
                f"{side.rows:,} x {side.width:,} dense values are too many to hold. Reduce the "
                "columns, or pass a Dask array."
            )
        found = side.survey(kde.EXACT_ROWS if side.rows <= kde.EXACT_ROWS else SAMPLE_ROWS)
        if isinstance(self.bandwidth, str):
            bandwidth = kde.rule_of_thumb(self.bandwidth, found)
        else:
            bandwidth = options.per_feature("bandwidth", self.bandwidth, side.width)
        if not isinstance(reference, str):
            reference = (dense(reference) - found.mean) / bandwidth
        how = (
            None
            if self.method == "auto"
            else poster.Poster(self.method, self.penalty, self.alpha, self.max_kl, reference)
        )
        size = self.n_components or (_LARGEST // 4 if self.tol or self.max_kl else _DEFAULT_SIZE)
        stand_in = 0 if side.blocks.chunks.in_memory else max(512, min(4 * size, 2048), 2 * size)
        on_rows = self.centers == "rows" or how is not None
        plan = kde.Plan(found.mean, bandwidth, stand_in, on_rows, how, np.zeros(0), side.seed)
        sample = plan.whiten(Block(found.sample_rows, found.sample_weights), found.numbers)
        rng = np.random.default_rng(side.seed)
        probes = mixture.draw(
            sample.points, sample.shares, 1024 if side.rows > 200_000 else 4096, rng
        )
        return replace(plan, probes=probes), sample if side.rows <= found.limit else None

    def _condense(self, side: Side, reference: Any = "self") -> tuple[Density, dict[str, Any]]:
        plan, whole = self._plan(side, reference)
        # Merging the poster's models is slow, so those merges run two at a time.
        step = Pass(
            "condense", kde.on_block, kde.merge, plan, memory=2**27, fan_in=2 if plan.poster else 8
        )
        part = run(side.blocks, step)[0]
        errors = kde.Errors(plan.probes, part.log_sums - np.log(side.survey().mass), whole)
        model, strength, converged = part.model, part.strength, part.converged
        if plan.poster is None:
            model = self._final(model, plan, errors)
        elif plan.size == 0:
            model, strength, converged = poster.solve(plan.poster, model, errors.kl)
        if not converged:
            raise SolverError(
                'SMO ran out of iterations. Use a smaller bandwidth, or method="auto".'
            )
        density = Density(plan.center + model.points * plan.bandwidth, model.shares, plan.bandwidth)
        results = {
            "centers": density.centers,
            "weights": density.shares,
            "bandwidth": plan.bandwidth
            if isinstance(self.bandwidth, str) or np.ndim(self.bandwidth)
            else float(self.bandwidth),
            "n_components": model.size,
            "error": errors.l2(model),
            "kl": errors.kl(model),
        }
        for name, limit, value in (
            ("tol", self.tol, results["error"]),
            ("max_kl", self.max_kl, results["kl"]),
        ):
            if limit is not None and value > limit:
                warn(
                    f"{name}={limit:g} was not met: {model.size} kernels reach {value:.3g}. Allow "
                    "more kernels or more error, or widen the bandwidth."
                )
        extra = ({"indices": model.numbers} if plan.on_rows else {}) | (
            {"alpha": strength} if plan.poster else {}
        )
        return density, results | extra

    def _final(self, goal: Mixture, plan: kde.Plan, errors: kde.Errors) -> Mixture:
        def make(size: int) -> Mixture:
            return condense.condense(goal, size, plan.on_rows, np.random.default_rng(plan.seed))

        def good(model: Mixture) -> bool:
            return (not self.tol or errors.l2(model) <= self.tol) and (
                not self.max_kl or errors.kl(model) <= self.max_kl
            )

        if self.tol or self.max_kl:
            return kde.smallest(make, good, min(self.n_components or _LARGEST, goal.size))
        return make(self.n_components or _DEFAULT_SIZE)

    def score_samples(self, X: Any) -> Any:
        """The log density at each row. It is finite far into the tails, and lazy for Dask input."""
        return Rowwise(self._kept("encoding"), self._kept("density"), "log_density")(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The total log density."""
        total = self.score_samples(X).sum()
        return float(total.compute() if hasattr(total, "compute") else total)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draws from the density. Without `random_state` they follow the model's own."""
        density = self._kept("density")
        options.count("n_samples", n_samples, low=0)
        seed = options.seed(self.random_state if random_state is None else random_state)
        return density.draw(n_samples, np.random.default_rng(seed))

    def _labelled(self, rows: Array) -> Any:
        """Rows of this model's features, as an input that can be matched to another sample."""
        encoding = self._kept("encoding")
        if any(column.kind != "number" or column.gaps for column in encoding.columns):
            raise InputError(
                "A SparseKDE of categories, dates or gaps cannot stand as a target. Pass the "
                "table itself."
            )
        return (
            xr.DataArray(rows, {"feature": list(encoding.names)}, ("row", "feature"))
            if encoding.names
            else rows
        )
