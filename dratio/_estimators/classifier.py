"""The ratio as the odds of a classifier that tells the target from the source."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from dratio._core.arrays import stack
from dratio._core.errors import InputError
from dratio._core.hashing import assign, fingerprints, row_numbers
from dratio._core.records import Array, Block, Matrix
from dratio._engine.graph import Pass
from dratio._engine.run import join, run
from dratio._engine.threads import parallel_map
from dratio._estimators import functional, options
from dratio._estimators.base import Estimate, RatioEstimator
from dratio._estimators.problem import Problem, Side
from dratio._estimators.weighted import weight_argument
from dratio._methods import held_out
from dratio._methods.ratios import Blend, Odds, Standardised
from dratio._numerics.kernels.scales import tempered_deviation


@dataclass(frozen=True)
class _ModelOdds:
    """A classifier's odds, with the prior odds that the sample sizes gave it divided out."""

    model: Any
    prior: float

    def __call__(self, rows: Matrix) -> Array:
        if not hasattr(self.model, "predict_proba"):
            return np.exp(np.clip(self.model.decision_function(rows), -100, 100)) / self.prior
        floor = 1e-3 * np.array([1, self.prior]) / (1 + self.prior)  # Trees can give exactly 0.
        chances = np.maximum(self.model.predict_proba(rows), floor)
        return chances[:, 1] / chances[:, 0] / self.prior


def _cross_fitted(shared: tuple[Standardised, int], block: Block) -> list[tuple[Array, Array]]:
    """Each row's odds from the model that did not see it, and the row's fingerprint."""
    blend, seed = shared
    models = blend.function.functions
    fold, out = assign(row_numbers(block), len(models), seed), np.empty(block.size)
    for k in np.unique(fold):
        out[fold == k] = models[k](blend.inputs(block.rows[fold == k]))
    return [(out, fingerprints(block.rows))]


def _source_ratio(problem: Problem, function: Standardised) -> Array:
    """Copies of a row can fall in different folds. They share the mean of their odds."""
    step = Pass("ratio", _cross_fitted, join, (function, problem.seed))
    parts = run(problem.source.blocks, step, light=True)[0]
    odds, prints = map(np.concatenate, zip(*parts, strict=True))
    group = np.unique(prints, return_inverse=True)[1]
    return (np.bincount(group, odds) / np.bincount(group))[group]


class ClassifierRatio(RatioEstimator):
    """A classifier's odds, corrected for the sample sizes.

    The weights are cross-fitted: each source row gets the odds of a model that did not see it.
    `predict` gives the mean of those models.

    Parameters
    ----------
    classifier : scikit-learn classifier, optional
        It gets standardised features. The default is logistic regression, tuned on the folds.
    cv : int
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

    def _check(self) -> None:
        options.count("cv", self.cv, low=2)
        options.count("max_rows", self.max_rows, low=2)
        options.require_feasible(self.max_weight, 0.0)
        scores = any(
            hasattr(self.classifier, name) for name in ("predict_proba", "decision_function")
        )
        if self.classifier is not None and not scores:
            raise InputError(
                f"classifier={self.classifier!r} has neither predict_proba nor decision_function. "
                "Pass one that does."
            )

    def _drawn(self, side: Side, seed: int) -> tuple[Block, Array]:
        """A sample with weights of mean 1, and each row's fold."""
        found = side.survey(max(self.max_rows, 4096))
        sample, fold = (
            found.sample(self.max_rows),
            assign(found.numbers[found.order(self.max_rows)], self.cv, seed),
        )
        if len(np.unique(fold)) < self.cv:
            raise InputError(
                f"The {side.blocks.side} has {sample.size} rows, too few for cv={self.cv} folds. "
                "Lower cv, or use KMM."
            )
        return replace(sample, weights=sample.shares() * sample.size), fold

    def _estimate(self, problem: Problem) -> Estimate:
        (source, source_fold), (target, target_fold) = (
            self._drawn(s, problem.seed) for s in (problem.source, problem.target)
        )
        pooled = stack([source.rows, target.rows])
        scaler = Standardised(
            None,
            None if problem.source.sparse else pooled.mean(axis=0),
            tempered_deviation(pooled),
        )
        rows, weights = (
            scaler.inputs(pooled),
            np.concatenate([source.row_weights(), target.row_weights()]),
        )
        data = _Folds(
            Block(rows, weights),
            np.arange(len(weights)) >= source.size,
            np.concatenate([source_fold, target_fold]),
            self.cv,
        )
        models, path = (
            data.logistic()
            if self.classifier is None
            else (data.fitted(self.classifier, problem.seed), {})
        )
        function = replace(scaler, function=Blend(tuple(models), np.full(self.cv, 1 / self.cv)))
        ratio = _source_ratio(problem, function)
        return functional.normalised(problem, function, self.max_weight, {}, path, ratio)


@dataclass(frozen=True)
class _Folds:
    data: Block
    is_target: Array
    fold: Array
    count: int

    def fitted(self, classifier: Any, seed: int) -> list[Callable[[Matrix], Array]]:
        weights, models = self.data.row_weights(), []
        argument = None if np.allclose(weights, 1) else weight_argument(classifier)
        unseeded = {
            k: seed % 2**32
            for k, v in classifier.get_params().items()
            if k.endswith("random_state") and v is None
        }
        for k in range(self.count):
            seen = self.fold != k
            model = clone(classifier).set_params(**unseeded)
            with config_context(enable_metadata_routing=False):
                model.fit(
                    self.data.rows[seen],
                    self.is_target[seen].astype(int),
                    **({argument: weights[seen]} if argument else {}),
                )
            models.append(
                _ModelOdds(
                    model,
                    weights[seen & self.is_target].sum() / weights[seen & ~self.is_target].sum(),
                )
            )
        return list(models)

    def logistic(self) -> tuple[list[Callable[[Matrix], Array]], dict[str, Any]]:
        """Walk from a strong ridge to a weak one until the held-out loss turns up."""
        solvers = [
            LogisticRegression(max_iter=300, tol=1e-6, warm_start=True) for _ in range(self.count)
        ]

        def fit(k: int) -> tuple[Odds, float]:
            seen, out = self.fold != k, self.fold == k
            weights, labels = self.data.row_weights()[seen], self.is_target[seen]
            # Equal mass in the two classes leaves no prior odds to divide out.
            weights = weights / np.bincount(labels, weights)[labels.astype(int)]
            solver = solvers[k].fit(self.data.rows[seen], labels, weights)
            odds = Odds(solver.coef_[0].copy(), float(solver.intercept_[0]))
            source, target = (
                self.data.take(out & ~self.is_target),
                self.data.take(out & self.is_target),
            )
            return odds, held_out.loss(odds(source.rows), source, odds(target.rows), target)

        alphas, losses, fits = 10.0 ** np.arange(2, -5.1, -0.5), [], []
        margin = held_out.noise(self.data.take(~self.is_target), self.data.take(self.is_target)) / 2
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for alpha in alphas:
                for solver in solvers:
                    solver.C = 1 / alpha
                models, fold_losses = zip(*parallel_map(fit, range(self.count)), strict=True)
                fits.append(list(models))
                losses.append(float(np.mean(fold_losses)))
                if losses[-1] > min(losses) + margin:
                    break
        best = int(np.argmin(losses)) if min(losses) < losses[0] - margin else 0
        return fits[best], {
            "tuning_alpha": ("trial", alphas[: len(losses)]),
            "tuning_loss": ("trial", np.array(losses)),
        }
