"""The ratio as the odds of a classifier that tells the target from the source."""

from typing import Any

from dratio._api import options
from dratio._api.base import RatioEstimator
from dratio._core.errors import InputError
from dratio._learn.classifier import ClassifierLearner


class ClassifierRatio(RatioEstimator):
    """A classifier's odds, corrected for the sample sizes.

    The weights are cross-fitted: each source row gets the odds of a model that did not see it.
    `predict` gives the mean of those models.

    Parameters
    ----------
    classifier : scikit-learn classifier, optional
        It gets standardised features. The default is logistic regression, tuned on the folds.
    cv : int
        The number of folds.
    max_rows : int
        It trains on at most this many random rows of each sample.
    max_weight, random_state
        As in `KMM`.
    """

    def __init__(
        self,
        classifier: Any = None,
        *,
        cv: int = 5,
        max_rows: int = 50_000,
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.classifier = classifier
        self.cv = cv
        self.max_rows = max_rows
        self.max_weight = max_weight
        self.random_state = random_state

    def _learner(self) -> ClassifierLearner:
        options.count("cv", self.cv, low=2)
        options.count("max_rows", self.max_rows, low=2)
        cap = options.feasible_cap(self.max_weight)
        can_score = any(hasattr(self.classifier, m) for m in ("predict_proba", "decision_function"))
        if self.classifier is not None and not can_score:
            raise InputError(
                f"classifier={self.classifier!r} has neither predict_proba nor decision_function. "
                "Pass one that does."
            )
        return ClassifierLearner(self.classifier, self.cv, self.max_rows, cap)
