"""What every density-ratio estimator shares: the input gate, the fit and its results."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import pandas as pd
import xarray as xr

from dratio._core.errors import collected_notes, note
from dratio._data import encoder
from dratio._data.dataset import Dataset
from dratio._data.sample import Sample, feature_dimension, labelled
from dratio._data.target import Target
from dratio._diagnostics import dataset
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import options, targets
from dratio._estimators.answering import Answering
from dratio._estimators.checked import Checked
from dratio._estimators.stored import opened
from dratio._io.model_format.states import RatioState
from dratio._methods.learner import Learner


class RatioEstimator(Checked, Answering):
    """A subclass stores its settings, and turns them into a learner."""

    # With metadata routing on, a pipeline or a search hands the target over without being asked.
    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    random_state: Any

    def _learner(self) -> Learner[Any]:
        """Check the settings. No data is read."""
        raise NotImplementedError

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
            The source and the target: NumPy, SciPy sparse, pandas, Dask, xarray, or files
            (a path, or `dratio.read`). Tables are matched by column name.
            The target may also be a fitted `SparseKDE`.
        y
            Not used; scikit-learn passes it.
        sample_weight, target_weight
            Design weights: one for each row, or the name of a column of the table.
        """
        learner, seed = self._learner(), options.seed(self.random_state)
        with collected_notes() as notes, single_blas():
            dim = feature_dimension(X, X_target)
            source = opened(X, "source", sample_weight, dim)
            target = targets.open_target(X_target, target_weight, dim)
            inputs = {"source": (source, sample_weight), "target": (target.rows, target_weight)}
            with resumable(lambda: self._job(inputs)):
                mine, theirs = encoder.learn(
                    [source, target.rows], seed, dim, partial(self._sample_size, learner)
                )
                _take_notes([source, target.rows], mine)
                index = source.index() if source.index else None
                self._fit_encoded(learner, mine, target.complete(theirs), index)
        self.notes_ = tuple(notes)
        return self

    def _fit_encoded(
        self, learner: Learner[Any], source: Dataset, target: Target, index: pd.Index | None
    ) -> None:
        source.count_rows()  # Weights are found by row number, so those must be true.
        source.hold_if_small()
        learned = learner.learn(source, target)
        weights = learned.ratio * source.design_weights()
        evidence, diagnostics = self._check_fit(source, target, learned, weights)
        index = pd.RangeIndex(len(weights)) if index is None else index
        results = {"weights": weights, "ratio": learned.ratio, "diagnostics": diagnostics}
        state = RatioState(source.encoding, learned.fit, evidence, index, source.seed)
        self._store(state, {**results, **learned.attributes, "notes": ()})
        dataset.warn_of_overlap(diagnostics)

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        index = self._fitted().index
        return labelled(self.weights_, index, "weight", self._settings())


def _take_notes(samples: Sequence[Sample], encoded: Dataset) -> None:
    for message in (
        *(line for sample in samples for line in sample.notes),
        *encoded.encoding.notes,
    ):
        note(message)
