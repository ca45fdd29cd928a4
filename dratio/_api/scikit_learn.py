"""Training and validating scikit-learn models under the weights."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dratio._api import options
from dratio._api.density_ratio import DensityRatio
from dratio._api.stored import has_rows, without_rows
from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._learn.classifier import weight_argument


def _delegated(name: str) -> Any:
    def method(self: "ImportanceWeighted", X: Any, **params: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, name)(X, **params)

    method.__name__, method.__doc__ = name, f"Call `{name}` on the fitted model."
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), name))(
        method
    )


def _is_fitted(weighter: Any) -> bool:
    """Whether a weighter is fitted. One that was saved without rows has notes, but no weights."""
    return has_rows(weighter) or hasattr(weighter, "notes_")


def _has_missing(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and bool(pd.isna(rows).any())


def _ratio(weighter: Any, rows: Any) -> Array:
    return np.asarray(weighter.predict(pd.DataFrame(rows) if _has_missing(rows) else rows))


class ImportanceWeighted(MetaEstimatorMixin, BaseEstimator):
    """Fit any scikit-learn model with weights that make its training rows stand for a target.

    Parameters
    ----------
    estimator : a model whose `fit` takes `sample_weight`
        Or a pipeline, search, voting, stacking or transformed-target model made of such.
    weighter : a density-ratio estimator, by default `DensityRatio()`
        One that is fitted already is reused if `fit` gets no `X_target`, in a search too.
    power : float
        The model gets the density ratio to this power, times any `sample_weight`. 0 is no
        correction, and 0.5 trades some of it for a larger effective sample.

    Attributes
    ----------
    estimator_, weighter_ : the fitted models
    """

    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    def __init__(self, estimator: Any, weighter: Any = None, power: float = 1.0) -> None:
        self.estimator = estimator
        self.weighter = weighter
        self.power = power

    def __sklearn_clone__(self) -> Self:
        copy = super().__sklearn_clone__()
        if _is_fitted(self.weighter):
            copy.weighter = self.weighter
        return cast(Self, copy)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model for prediction, with no rows of the data in its weighters."""
        state = dict(super().__getstate__())
        return state | {k: without_rows(state[k]) for k in ("weighter", "weighter_") if k in state}

    def set_params(self, **params: Any) -> Self:
        """Set parameters.

        New settings for a fitted weighter replace it with one that is not fitted.
        """
        if _is_fitted(self.weighter) and any(name.startswith("weighter__") for name in params):
            self.weighter = clone(self.weighter)
        return cast(Self, super().set_params(**params))

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        for name in (
            "estimator_type",
            "target_tags",
            "classifier_tags",
            "regressor_tags",
            "input_tags",
        ):
            setattr(tags, name, getattr(inner, name))
        return tags

    def _weights(self, X: Any, X_target: Any, design: dict[str, Any]) -> tuple[Any, Array]:
        """The fitted weighter, and the weights of these rows."""
        weighter = DensityRatio() if self.weighter is None else self.weighter
        if X_target is None or isinstance(weighter, FrozenEstimator):
            if not _is_fitted(weighter) or "target_weight" in design:
                raise InputError(
                    "There is no target. Pass X_target to fit, or give a weighter that is fitted "
                    "already and no target_weight."
                )
            weights = _ratio(weighter, X) * np.asarray(design.get("sample_weight", 1.0))
            return weighter, weights / weights.mean()
        if _is_fitted(weighter):
            warn("The weighter is fitted again, to X_target. To reuse it, leave X_target out.")
        if _has_missing(X) or _has_missing(X_target):  # dratio takes missing values in tables.
            X, X_target = (
                pd.DataFrame(x) if isinstance(x, np.ndarray) else x for x in (X, X_target)
            )
        weighter = clone(weighter).fit(X, X_target=X_target, **design)
        return weighter, weighter.weights_

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        sample_weight: Any = None,
        target_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Weight X to the target, and fit the model under those weights.

        Any other arguments, such as `eval_set`, go to the model's own `fit`.
        """
        argument = weight_argument(self.estimator)
        options.number("power", self.power, closed=True)
        if isinstance(sample_weight, str):
            raise InputError(
                f"The model would train on the column {sample_weight!r}. Drop it from X, "
                "and pass its values as sample_weight."
            )
        if argument in params:
            raise InputError(f"{argument} would replace the weights. Pass it as sample_weight.")
        design = {"sample_weight": sample_weight, "target_weight": target_weight}
        weighter, weights = self._weights(
            X, X_target, {k: v for k, v in design.items() if v is not None}
        )
        if self.power != 1:
            own = np.asarray(1.0 if sample_weight is None else sample_weight, float)
            weights = own * np.abs(weights / np.where(own, own, 1)) ** self.power
            weights /= weights.mean()
        with config_context(enable_metadata_routing=False):
            self.estimator_ = clone(self.estimator).fit(X, y, **{argument: weights}, **params)
        self.weighter_ = weighter
        return self

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")

    @available_if(lambda self: hasattr(self.estimator, "score"))
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The model's own score. `weighted_scorer` gives the score on the target instead."""
        check_is_fitted(self)
        with config_context(enable_metadata_routing=False):
            return self.estimator_.score(
                X, y, **({} if sample_weight is None else {"sample_weight": sample_weight})
            )

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_


@dataclass(frozen=True)
class _WeightedScorer:
    scorer: Any
    weighter: Any

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        design = 1.0 if sample_weight is None else np.asarray(sample_weight, float)
        with config_context(enable_metadata_routing=False):
            return self.scorer(estimator, X, y, sample_weight=design * _ratio(self.weighter, X))

    def _accept_sample_weight(self) -> bool:
        """Say that this scorer takes `sample_weight`, which a search with several metrics asks."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def weighted_scorer(scoring: Any, weighter: Any) -> Any:
    """A scorer for `GridSearchCV` that weights validation rows by a fitted estimator's ratio.

    `scoring` is a scikit-learn scorer or its name. A list of names, or a dict of scorers, gives a
    dict of weighted scorers. One `weighter` serves every candidate, so that their scores can be
    compared. Any `sample_weight` that the search is given multiplies the ratio.
    """
    check_is_fitted(weighter)
    if getattr(weighter, "penalty_", "") is None:
        raise InputError(
            "The weighter must be able to predict, and KMM with no penalty cannot. Use "
            "DensityRatio()."
        )
    if hasattr(weighter, "ratio_") and not np.allclose(weighter.weights_, weighter.ratio_):
        raise InputError(
            "A scorer cannot know the design weights of a fold's rows. "
            "Fit this weighter without sample_weight."
        )
    kept = without_rows(weighter)
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _WeightedScorer(get_scorer(each), kept) for name, each in scoring.items()}
    return _WeightedScorer(get_scorer(scoring), kept)
