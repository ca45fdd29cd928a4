"""The sparse kernel density estimate."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from dratio._api import options
from dratio._api.job import job
from dratio._api.rowwise import Rowwise
from dratio._api.stored import Stored, attributes_of, options_of, remember_inputs
from dratio._checks.disclosure import Disclosure
from dratio._checks.evidence import Side
from dratio._core.errors import InputError, warn
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix
from dratio._data import encoder
from dratio._data.dataset import SAMPLE_ROWS, Dataset
from dratio._data.inputs import identity_of
from dratio._data.samples import as_rows, encoded_alike, rows_or_cells
from dratio._data.targets.condensed import Condensed
from dratio._data.targets.counts import Counts
from dratio._learn.learner import announce_signed
from dratio._papers.kde import bandwidths, fitting
from dratio._papers.kde.mixture import Density
from dratio._papers.kde.penalised import Poster
from dratio._read.files.read import opened
from dratio._read.names import listed
from dratio._write.model_format.states import DensityState

_FAR_ERROR = 0.5
_FAR_KL = 1.0
_WIDEN = 'Use more components, or bandwidth="auto", which suits their number.'


def _log_density(layout: Layout, density: Density, rows: Matrix) -> Array:
    return density(layout.expand(rows))


class SparseKDE(Stored[DensityState]):
    """A few weighted Gaussian kernels that stand in for the kernel density estimate of a sample.

    Parameters
    ----------
    n_components : int, optional
        The most kernels. It is 200 if no size and no error is given.
    bandwidth : "scott", "silverman", "cv", "auto", float or one float for each column
        Sigma, in the data's units. The words give one for each column. "auto" is the one at
        which `n_components` kernels best predict held-out rows. The other three are rules for
        the full estimate; past 2,000 rows they stop narrowing where that would harm the model.
    tol, max_kl : float, optional
        Take the smallest model whose `error_` and `kl_` are within these.
        It is an error if none is.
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
        The seed. With the same seed and data, the result is the same on any cluster.

    Attributes
    ----------
    centers_, weights_, bandwidth_, n_components_
        The kernels' centres, their weights, each column's sigma, and the number of kernels.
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
        options.positives("bandwidth", self.bandwidth, *bandwidths.RULES, "auto")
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
        elif self._has_auto_bandwidth() and (not ours or searches or self.tol):
            rule = 'bandwidth="auto" needs a fixed size, so method="auto" and no tol or max_kl'
        if rule:
            raise InputError(f"The settings do not go together: {rule}.")

    def _options(self, data: Dataset) -> fitting.DensityOptions:
        poster = None
        if self.method != "auto":
            reference = self.reference
            if not isinstance(reference, str):
                other = encoder.apply(data.encoding, opened(reference, "reference"))
                reference = other.as_features().collect().rows
            poster = Poster(self.method, self.penalty, self.alpha, self.max_kl, reference)
        is_rule = isinstance(self.bandwidth, str)
        return fitting.DensityOptions(
            components=self.n_components,
            bandwidth=self.bandwidth if is_rule else np.asarray(self.bandwidth, float),
            tol=self.tol,
            max_kl=self.max_kl,
            on_rows=self.centers == "rows" or poster is not None,
            poster=poster,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Condense X: NumPy, pandas, Dask, xarray, files or `Counts`. Each chunk is one task.

        `sample_weight` has a weight for each row, or names a column.
        """
        self._check()
        seed = options.seed(self.random_state)
        with job(condensing=1) as work:
            sample = rows_or_cells(X, "data", sample_weight)
            weights = X.count if isinstance(X, Counts) else sample_weight
            kind = {"the counts": isinstance(X, Counts)}
            work.claim(lambda: identity_of(sample, weights) | kind, options_of(self))
            (data,) = encoder.learn([sample], seed)
            self._fit_encoded(as_rows(X, data))
        remember_inputs(self, sample)
        self.notes_ = tuple(dict.fromkeys([*sample.notes, *data.encoding.notes, *work.notes]))
        return self

    def fit_each(self, samples: Sequence[Any], *, arcsinh: float | None = None) -> list[Self]:
        """A fitted copy for each sample, with one encoding and one bandwidth for them all.

        Divergences between the copies then measure the samples alone. A rule's bandwidth is its
        mean over the samples. `arcsinh=c` first turns each number x into arcsinh(x / c), as in
        cytometry, and the copies are densities of those values.
        """
        self._check()
        options.number("arcsinh", arcsinh, None)
        if not isinstance(samples, list | tuple) or not samples:
            raise InputError("fit_each takes a list of samples, such as [first, second].")
        datasets = encoded_alike(samples, options.seed(self.random_state), arcsinh)
        template = clone(self)
        with job(condensing=1):
            if isinstance(self.bandwidth, str):
                checked = self._options(datasets[0])
                widths = [fitting.bandwidth_of(checked, data.as_features()) for data in datasets]
                template.set_params(bandwidth=np.mean(widths, axis=0))
            return [clone(template)._fit_encoded(data) for data in datasets]

    def _fit_encoded(self, data: Dataset) -> Self:
        if data.is_signed():
            announce_signed(data, is_usable=False)
        checked = self._options(data)
        fitted = fitting.fit(checked, data.as_features())
        density = fitted.density
        is_one_number = not isinstance(self.bandwidth, str) and np.ndim(self.bandwidth) == 0
        attributes = {
            "centers": density.centers,
            "weights": density.shares,
            "bandwidth": float(self.bandwidth) if is_one_number else density.bandwidth,
            "n_components": len(density.shares),
            "error": fitted.error,
            "kl": fitted.kl,
            "notes": (),
        }
        if checked.on_rows:
            attributes["indices"] = fitted.row_numbers
        if checked.poster is not None:
            attributes["alpha"] = fitted.strength
        self._store(DensityState(data.encoding, density, Side.of(data)), attributes)
        self._warn_of(fitted)
        return self

    def _warn_of(self, fitted: fitting.Fitted) -> None:
        is_far = fitted.kl > max(_FAR_KL, self.max_kl or 0)
        has_collapsed = is_far and self.method != "auto"
        columns = self._state.encoding.columns
        if odd := [
            column.name for column in columns if column.kind == "category" or column.has_missing
        ]:
            warn(
                f"Categories and missing values in {listed(odd)} became extra dimensions of 0 and "
                "1, so the density is not one of those columns. Leave them out, or fill them in."
            )
        if self.method == "auto" and fitted.error > _FAR_ERROR:
            cure = "Use more components." if self._has_auto_bandwidth() else _WIDEN
            warn(
                f"The model is far from the full estimate (error_ is {fitted.error:.2g}): "
                f"{len(self.weights_)} kernels of this width cannot cover the data. {cure}"
            )
        elif has_collapsed:
            warn(self._collapse(fitted))
        elif is_far and self.max_kl is None:
            warn(
                f"The model has holes (kl_ is {fitted.kl:.2g}): rare rows lie far from every "
                "kernel, and get much too low a density. Use more components, or a wider bandwidth."
            )

    def _has_auto_bandwidth(self) -> bool:
        return options.is_one_of(self.bandwidth, ("auto",))

    def _collapse(self, fitted: fitting.Fitted) -> str:
        count = len(self.weights_)
        found = (
            f'method="{self.method}" collapsed to {count} {"centre" if count == 1 else "centres"}, '
            f"far from the full estimate (kl_ is {fitted.kl:.3g})."
        )
        if self.method == "kfs":
            return f'{found} Use a smaller alpha, or method="auto".'
        return (
            f"{found} With repeated rows, many columns or a strong penalty, its objective puts "
            'nearly all the weight on the densest rows. Use method="auto" or method="kfs", or a '
            "much wider bandwidth."
        )

    def score_samples(self, X: Any) -> Any:
        """The log density at each row. It is finite far into the tails, and lazy for Dask input."""
        state = self._fitted()
        function = partial(_log_density, state.encoding.layout(), state.density)
        return Rowwise(state.encoding, function, "log_density")(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The total log density."""
        total = self.score_samples(X).sum()
        return float(total.compute() if hasattr(total, "compute") else total)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """`n_samples` draws from the density. By default they follow the model's own seed."""
        density = self._fitted().density
        options.count("n_samples", n_samples, low=0)
        seed = options.seed(self.random_state if random_state is None else random_state)
        return density.draw(n_samples, np.random.default_rng(seed))

    def __dratio_target__(self) -> Condensed:
        """The model as a target for `fit`."""
        state = self._fitted()
        if any(column.kind != "number" or column.has_missing for column in state.encoding.columns):
            raise InputError(
                "A SparseKDE of categories, dates or missing values cannot stand as a target. "
                "Pass the table itself."
            )
        sample, exact = state.data.sample, state.data.moments
        if not sample.size:  # Draws stand in for the rows, without the spread that kernels add.
            draws = self.sample(min(exact.used_rows, SAMPLE_ROWS))
            scales = np.sqrt(exact.variance) / draws.std(axis=0).clip(1e-300)
            sample = Block(exact.mean + scales * (draws - draws.mean(axis=0)))
        return Condensed(state.encoding.names, self.centers_, self.weights_, sample, exact)

    def _without_rows(self) -> Self:
        state, model = self._state, copy.copy(self)
        if not isinstance(self.reference, str):
            model.reference = None
        disclosure = Disclosure.of(state.encoding, [state.data.sample])
        data = replace(state.data, sample=state.data.sample.take(slice(0)), more=None)
        attributes = attributes_of(self, "indices_") | {"notes": disclosure.lines(self.notes_)}
        return model._store(
            DensityState(replace(state.encoding, notes=()), state.density, data), attributes
        )


def check_settings(model: SparseKDE) -> None:
    """Refuse bad settings before any data is read."""
    model._check()
