"""The ensemble over any density-ratio estimators."""

from typing import Any

import numpy as np

from dratio._api import options
from dratio._api.base import RatioEstimator, settings_of, settings_of_part
from dratio._core.errors import InputError
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.user_estimator import UserEstimator, takes_target
from dratio._papers.ensemble import Component, EnsembleLearner
from dratio._papers.members import MemberCount


def _part(estimator: Any) -> Component:
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise InputError(
            f"{estimator!r} is not an estimator. Pass one such as dratio.ULSIF(), or a list of "
            "them."
        )
    name = type(estimator).__name__
    if isinstance(estimator, RatioEstimator):
        settings = settings_of_part(estimator)
        return Component(name, settings.learner, settings.seed)
    if not takes_target(estimator):
        raise InputError(f"{name}.fit takes no X_target, so it estimates no ratio.")
    return Component(name, UserEstimator(estimator), 0)


class Ensemble(RatioEstimator):
    """Fit estimators to the whole source and each part of the target, and fuse by size.

    Parameters
    ----------
    estimator : an estimator or a list of them
        Each runs on every part, and a list's results are averaged. dratio's kernel estimators are
        tuned once, for all parts. Your own needs `fit(X, X_target=...)`, and then either
        `weights_` or `predict`; it gets numeric arrays.
    n_members : int or "auto", optional
        As in `EnsembleKMM`. Assigning rows uses at most 200,000 of them, drawn at random.
    random_state : int
        The seed. With the same seed and data, the result is the same on any cluster.
    """

    def __init__(
        self, estimator: Any, *, n_members: MemberCount = None, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.n_members = n_members
        self.random_state = random_state

    def _estimators(self) -> list[Any]:
        is_list = isinstance(self.estimator, list | tuple) and len(self.estimator) > 0
        return list(self.estimator) if is_list else [self.estimator]

    def _constraints(self) -> Constraints:
        """The constraints of the first estimator that has any."""
        found = [
            settings_of(part).constraints
            for part in self._estimators()
            if isinstance(part, RatioEstimator)
        ]
        loosest = Constraints(max((constraints.cap for constraints in found), default=np.inf))
        return next((constraints for constraints in found if not constraints.asks_nothing), loosest)

    def _learner(self) -> EnsembleLearner:
        options.count("n_members", self.n_members, None, "auto")
        return EnsembleLearner(tuple(map(_part, self._estimators())), self.n_members)
