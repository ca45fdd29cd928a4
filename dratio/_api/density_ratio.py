"""The recommended estimator."""

from collections import Counter
from typing import Any

from dratio._api import options
from dratio._api.base import RatioEstimator, settings_of_part
from dratio._core.errors import InputError
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.learner import calibrating
from dratio._learn.learner import Learner
from dratio._learn.stack.learner import LEARNERS, StackLearner
from dratio._learn.stack.user_learner import UserLearner
from dratio._learn.user_estimator import UserEstimator, takes_target


def _own_model(learner: Any) -> Any:
    if isinstance(learner, RatioEstimator):
        return settings_of_part(learner).learner
    if hasattr(learner, "fit") and not isinstance(learner, type):
        if hasattr(learner, "predict_proba") or hasattr(learner, "decision_function"):
            return learner
        if takes_target(learner):
            return UserEstimator(learner)
    raise InputError(
        f"{learner!r} is not a learner. Pass one of {', '.join(map(repr, LEARNERS))}, a "
        "scikit-learn classifier, or an estimator with fit(X, X_target=...) and predict."
    )


def _learners(given: Any) -> tuple[str | UserLearner, ...] | None:
    if options.is_one_of(given, ("auto",)):
        return None
    given = list(given) if isinstance(given, list | tuple) else [given]
    if not given:
        raise InputError('learners is empty. Name at least one, or use "auto".')
    found: list[str | UserLearner] = []
    seen: Counter[str] = Counter()
    for learner in given:
        if options.is_one_of(learner, LEARNERS):
            found.append(learner)
            continue
        seen[name := type(learner).__name__] += 1
        found.append(
            UserLearner(name if seen[name] == 1 else f"{name} {seen[name]}", _own_model(learner))
        )
    return tuple(found)


class DensityRatio(RatioEstimator):
    """The recommended weights: a stack of learners, balanced on every row of both samples.

    Each learner estimates the log ratio from all folds but one. Non-negative logistic regression
    on the held-out rows gives each its share, and the shares are 0 if no shift is found. A last,
    entropy-penalised step then balances the columns over all rows.

    A small network joins the stack above 30,000 source rows, or sooner if the table has fine
    structure. Above 100,000 rows a side, it and its rules are fitted to every row, in rounds of one
    task for each 160,000 rows.

    Parameters
    ----------
    learners : "auto" or list
        Of "trees", "additive", "kernel" and "linear"; scikit-learn classifiers; and
        density-ratio estimators that can predict. "auto" takes those that suit the data.
    match_means : bool or list of columns
        Make these weighted means, and these levels' shares, equal the target's.
    balance_tol : float or "auto", optional
        Let each matched mean be this many standard deviations off. Without `match_means`, it
        holds for every column. "auto" loosens only the columns or margins that conflict.
    weight_bounds : (low, high), optional
        Bounds on `weights_`, whose mean is 1.
    min_ess : float, optional
        Keep at least this share of effective sample size. The stack's weights are moved as little
        as possible, in entropy, to meet this and the three options above.
    max_weight : float or None
        The cap on the ratio.
    max_rows : "auto" or int
        The most random rows of each sample to learn from. "auto" takes every row, up to ten
        times the other sample's. Where one sample has at most 100,000 rows, or `learners` lacks
        "trees", it takes 300,000, and no more of the target than 8,000 or three times the source.
    given : list of columns, optional
        Give the ratio of the other columns given these, which then keep the source's distribution.
    n_variations : int
        How many refits to resampled rows to keep, for `predict_variations`.
    random_state : int
        The seed. With the same seed and data, the result is the same on any cluster.

    Attributes
    ----------
    weights_, ratio_ : ndarray
        The ratio times the design weights, and the ratio alone.
    diagnostics_ : xarray.Dataset
        With `learner_loss` and `learner_share`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> source, target = rng.normal(0, 1, 400), rng.normal(0.5, 1, 2000)
    >>> weights = DensityRatio().fit(source, X_target=target).weights_
    >>> bool(abs(np.average(source, weights=weights) - 0.5) < 0.1)
    True
    """

    def __init__(
        self,
        *,
        learners: Any = "auto",
        match_means: Any = False,
        balance_tol: float | str | None = None,
        weight_bounds: Any = None,
        min_ess: float | None = None,
        max_weight: float | None = 1000.0,
        max_rows: int | str = "auto",
        given: Any = None,
        n_variations: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.learners = learners
        self.match_means = match_means
        self.balance_tol = balance_tol
        self.weight_bounds = weight_bounds
        self.min_ess = min_ess
        self.max_weight = max_weight
        self.max_rows = max_rows
        self.given = given
        self.n_variations = n_variations
        self.random_state = random_state

    def _constraints(self) -> Constraints:
        return options.constraints(self, self.max_weight)

    def _learner(self) -> Learner[Any]:
        options.count("max_rows", self.max_rows, "auto", low=20)
        max_rows = None if isinstance(self.max_rows, str) else int(self.max_rows)
        cap = options.feasible_cap(self.max_weight)
        return calibrating(
            StackLearner(_learners(self.learners), max_rows, cap), self._constraints()
        )
