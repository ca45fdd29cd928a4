"""A user's own density-ratio estimator, as a learner."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, Matrix
from dratio._data.dataset import Dataset
from dratio._learn.learner import Learned, Learner, RatioFit


@dataclass(frozen=True)
class _Predicted(RatioFit):
    model: Any

    def __call__(self, rows: Matrix) -> Array:
        return np.asarray(self.model.predict(rows), float).ravel()


def fitted_copy(estimator: Any, source: Block, target: Block) -> Any:
    given = {"sample_weight": source.weights, "target_weight": target.weights}
    design = {name: weights for name, weights in given.items() if weights is not None}
    model = clone(estimator, safe=False)
    model.fit(source.rows.copy(), X_target=target.rows.copy(), **design)
    return model


@dataclass(frozen=True)
class UserEstimator(Learner[None]):
    """The estimator needs `fit(X, X_target=...)`, and `weights_` or `predict`."""

    estimator: Any

    def tune(self, source: Dataset, target: Dataset) -> None:
        return None

    def fit(self, source: Dataset, target: Dataset, settings: None) -> Learned:
        assert isinstance(target, Dataset), "a member's rows are always held"
        rows = source.collect()
        model = fitted_copy(self.estimator, rows, target.collect())
        fit = _Predicted(model) if hasattr(model, "predict") else None
        if hasattr(model, "ratio_"):
            ratio = np.asarray(model.ratio_, float).ravel()
        elif hasattr(model, "weights_") and rows.weights is None:
            ratio = np.asarray(model.weights_, float).ravel()
        else:
            ratio = fit(rows.rows) if fit else np.zeros(0)
        usable = (np.isfinite(ratio) & (ratio >= 0)).all() and ratio.any()
        if len(ratio) != rows.size or not usable:
            raise InputError(
                f"it did not give a finite, non-negative ratio for each of the {rows.size} source "
                "rows. Set weights_ in its fit (ratio_, if there are design weights), or give it "
                "a predict method."
            )
        return Learned(ratio, fit)


def takes_target(estimator: Any) -> bool:
    parameters = signature(estimator.fit).parameters.values()
    return any(p.name == "X_target" or p.kind is p.VAR_KEYWORD for p in parameters)
