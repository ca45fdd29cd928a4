"""What every density-ratio estimator shares: the input gate, the results and the checks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix
from dratio._data import encoding as encodings
from dratio._data import overview as survey
from dratio._data.columns import Finder
from dratio._data.sample import aligned, feature_dimension, labelled, open_sample, with_weights
from dratio._diagnostics import dataset, inference
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.summary import Summary, summarise
from dratio._engine.threads import single_blas
from dratio._estimators import options
from dratio._estimators.problem import SAMPLE_ROWS, Problem, Side
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import Stored
from dratio._io import writers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Estimate:
    ratio: Array
    """At the source's rows."""
    function: Callable[[Matrix], Array] | None
    resolved: dict[str, Any] = field(default_factory=dict)
    """Each becomes an attribute, with a trailing underscore."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    cap: float = np.inf


class RatioEstimator(Stored):
    """Subclasses check their settings in `_check` and do their work in `_estimate`."""

    # With metadata routing on, a pipeline or a search hands the target over without being asked.
    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    random_state: Any

    def _check(self) -> None:
        raise NotImplementedError

    def _estimate(self, problem: Problem) -> Estimate:
        raise NotImplementedError

    def _tuned(self, problem: Problem) -> dict[str, Any]:
        """Settings that skip the tuning, so that an ensemble can do it once for all members."""
        return {}

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        """Estimate the ratio of the target's density to the source's.

        Parameters
        ----------
        X, X_target
            The source and the target: NumPy, SciPy sparse, pandas, Dask or xarray. Tables are
            matched by column name. The target may also be a fitted `SparseKDE`.
        y
            Not used; scikit-learn passes it.
        sample_weight, target_weight
            Design weights: one for each row, or the name of a column of the table.
        """
        self._check()
        seed, density = options.seed(self.random_state), None
        if isinstance(X_target, SparseKDE):
            if target_weight is not None:
                raise InputError("A SparseKDE carries its own weights. Leave target_weight out.")
            density, X_target, target_weight = (
                X_target,
                X_target._labelled(X_target.centers_),
                X_target.weights_,
            )
        with single_blas():
            dim = feature_dimension(X, X_target)
            source = with_weights(open_sample(X, "source", dim), sample_weight)
            target = with_weights(open_sample(X_target, "target", dim), target_weight)
            encoding, blocks = encodings.learn([source, target], dim)
            problem = Problem(encoding, blocks[0], blocks[1], source.sparse, seed)
            if density is not None:
                _sample_from(density, problem)
            estimate = self._estimate(problem)
            weights = estimate.ratio * problem.source.design_weights
            mine, theirs = (
                survey.cut(side.survey(), SAMPLE_ROWS) for side in (problem.source, problem.target)
            )
            evidence = Evidence(mine, theirs, weights, *problem.source.moments_under(weights))
            diagnostics = dataset.build(
                evidence, encoding, estimate.ratio, estimate.cap, estimate.diagnostics
            )
        index = source.index() if source.index else pd.RangeIndex(len(weights))
        results = {"weights": weights, "ratio": estimate.ratio, "diagnostics": diagnostics}
        self._keep(
            encoding,
            results | estimate.resolved,
            function=estimate.function,
            evidence=evidence,
            index=index,
            seed=seed,
        )
        dataset.warn_of_overlap(diagnostics)
        return self

    weights_: Array
    ratio_: Array
    diagnostics_: xr.Dataset

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, on the scale of `ratio_`. Lazy for Dask input; labels are kept."""
        if (function := self._kept("function")) is None:
            raise InputError(
                "This model has weights for the source's rows, but no function to predict at new "
                "ones. That is so for KMM with no penalty, as in paper(), and for an ensemble with "
                "a member that cannot predict. Use KMM(), or set a penalty."
            )
        return Rowwise(self._kept("encoding"), function, "ratio")(X)

    def _settings(self) -> dict[str, Any]:
        """The settings as resolved, in types that NetCDF and Zarr attributes can hold."""
        settings = {"estimator": type(self).__name__}
        for name, value in self.get_params(deep=False).items():
            value = (
                value
                if name == "scale" and not hasattr(value, "__len__")
                else getattr(self, f"{name}_", value)
            )
            if isinstance(value, np.ndarray):
                value = (
                    getattr(self, "scaling_", "given")
                    if name == "scale"
                    else f"{len(value)} values"
                )
            plain = isinstance(value, int | float | np.number) and not isinstance(value, bool)
            settings[name] = np.asarray(value).item() if plain else str(value)
        return settings

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        index = self._kept("index")
        return labelled(self.weights_, index, "weight", self._settings())

    def shift_test(self, n_permutations: int = 999) -> inference.ShiftTest:
        """A permutation test of whether the unweighted source and the target differ at all."""
        options.count("n_permutations", n_permutations)
        return inference.shift_test(self._kept("evidence"), n_permutations, self._kept("seed"))

    def weighted_mean(self, y: Any, level: float = 0.95) -> inference.WeightedMean:
        """The target's mean of an outcome that is known for the source's rows, with an interval."""
        evidence = self._kept("evidence")
        options.number("level", level, high=1)
        try:
            y = np.asarray(aligned(y, self._kept("index")), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The outcome must be numbers: {error}") from error
        if y.shape != self.weights_.shape:
            raise InputError(
                f"The outcome has shape {y.shape}. Give one value for each of the "
                f"{len(self.weights_)} source rows."
            )
        if not (finite := np.isfinite(y)).all():
            raise InputError(
                f"The outcome is {y[finite.argmin()]} at row {finite.argmin()}. Fit on the rows "
                "where it is known."
            )
        return inference.weighted_mean(evidence, y, level)

    def summary(self) -> Summary:
        """Whether the weights can be trusted, in plain words."""
        test = self.shift_test()
        return summarise(self.diagnostics_, test)

    def plot(self, kind: str = "balance", columns: Sequence[str | int] | None = None) -> "Figure":
        """A figure: "weights", "balance" (a love plot), "columns" or "tradeoff"."""
        from dratio._diagnostics import plots  # Importing matplotlib is slow.

        check_is_fitted(self)
        options.choice("kind", kind, *plots.KINDS)
        if columns is None:
            return plots.KINDS[kind](self._kept("evidence"), self.diagnostics_)
        if kind != "columns":
            raise InputError('Columns can be chosen only for the plot of kind "columns".')
        return plots.columns(
            self._kept("evidence"), self.diagnostics_, self._kept("encoding").positions(columns)
        )

    def _report_html(self, notes: Sequence[str] = ()) -> str:
        from dratio._diagnostics import report

        return report.render(
            self._kept("evidence"), self.diagnostics_, self.summary(), self._settings(), notes
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, balance, overlap, plots and settings as one HTML file."""
        writers.check_destination(Path(path))
        writers.write_text(Path(path), self._report_html())


def _sample_from(density: SparseKDE, problem: Problem) -> None:
    """A few weighted centres are no random sample, so tuning and the checks use the data's own."""
    original, encoding = density._kept("survey"), problem.encoding
    rows = with_weights(
        open_sample(density._labelled(original.sample_rows), "target"), original.sample_weights
    )
    drawn = Side(
        encodings.apply(encoding, rows), encoding.width, problem.source.sparse, problem.seed
    ).survey()
    own = density._kept("encoding")
    places = (
        map(Finder(own.names, "").get, encoding.features())
        if own.names and encoding.names
        else range(own.width)
    )
    problem.target.stand_in(survey.with_sample(original, drawn, list(places)))
