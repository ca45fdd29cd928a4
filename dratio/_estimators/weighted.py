"""Training and validating scikit-learn models under the weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.metrics import get_scorer
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dratio._core.errors import InputError
from dratio._estimators.density_ratio import DensityRatio
from dratio._methods.classifier import weight_argument


def _delegated(name: str) -> Any:
    def method(self: "ImportanceWeighted", X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, name)(X)

    method.__name__, method.__doc__ = name, f"Call `{name}` on the fitted model."
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), name))(
        method
    )


class ImportanceWeighted(MetaEstimatorMixin, BaseEstimator):
    """Fit any scikit-learn model with weights that make its training rows stand for a target.

    Parameters
    ----------
    estimator : a model whose `fit` takes `sample_weight`, or a pipeline that ends in one
    weighter : a density-ratio estimator, by default `DensityRatio()`

    Attributes
    ----------
    estimator_, weighter_ : the fitted clones
    """

    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    def __init__(self, estimator: Any, weighter: Any = None) -> None:
        self.estimator = estimator
        self.weighter = weighter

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

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        argument = weight_argument(self.estimator)
        if isinstance(sample_weight, str):
            raise InputError(
                f"The model would train on the column {sample_weight!r}. Drop it from X, "
                "and pass its values as sample_weight."
            )
        design = {
            k: v
            for k, v in {"sample_weight": sample_weight, "target_weight": target_weight}.items()
            if v is not None
        }
        weighter = (DensityRatio() if self.weighter is None else clone(self.weighter)).fit(
            X, X_target=X_target, **design
        )
        with config_context(enable_metadata_routing=False):
            self.estimator_ = clone(self.estimator).fit(X, y, **{argument: weighter.weights_})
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

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        with config_context(enable_metadata_routing=False):
            return self.scorer(estimator, X, y, sample_weight=self.weighter.predict(X))


def weighted_scorer(scoring: Any, weighter: Any) -> _WeightedScorer:
    """A scorer for `GridSearchCV` that weights validation rows by a fitted estimator's ratio.

    `scoring` is a scikit-learn scorer or its name. One `weighter` serves every candidate, so that
    their scores can be compared.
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
    return _WeightedScorer(get_scorer(scoring), weighter)
