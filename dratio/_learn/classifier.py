"""The ratio as the cross-fitted odds of a classifier that tells the target from the source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from dratio._core.arrays import stack
from dratio._core.errors import InputError
from dratio._core.hashing import fingerprints, row_numbers
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import Dataset
from dratio._data.units import fold_of
from dratio._engine.reduction import Reduction, given, join
from dratio._engine.threads import parallel_map
from dratio._learn import tuner
from dratio._learn.fits import Blend, Odds, Standardised, normalised, standardise
from dratio._learn.folds import Folds, Split
from dratio._learn.learner import Learned, Learner, RatioFit, Variable
from dratio._numerics import glm
from dratio._numerics.kernels.scales import tempered_deviation
from dratio._numerics.response import Response

_ALPHAS = 10.0 ** np.arange(2, -5.1, -0.5)


def weight_argument(model: Any) -> str:
    """The name under which the model's `fit` takes weights."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{weight_argument(last)}"
    if hasattr(model, "param_grid") or hasattr(model, "param_distributions"):
        return weight_argument(model.estimator)
    if hasattr(model, "regressor") and hasattr(model, "inverse_func"):  # A transformed target.
        return "sample_weight" if model.regressor is None else weight_argument(model.regressor)
    if hasattr(model, "named_estimators"):  # Voting and stacking hand the weights to each member.
        for member in [*model.named_estimators.values(), getattr(model, "final_estimator", None)]:
            if member not in (None, "drop") and weight_argument(member) != "sample_weight":
                raise InputError(
                    f"{type(model).__name__} cannot pass weights into a pipeline. Put the "
                    "pipeline's other steps before it."
                )
    elif not has_fit_parameter(model, "sample_weight"):
        raise InputError(
            f"{type(model).__name__}.fit takes no sample_weight, so it would ignore the weights. "
            "Use a model that takes them."
        )
    return "sample_weight"


@dataclass(frozen=True)
class ClassifierOdds(RatioFit):
    """A classifier's odds, with the prior odds that the sample sizes gave it divided out."""

    model: Any
    prior: float

    def __call__(self, rows: Matrix) -> Array:
        if not hasattr(self.model, "predict_proba"):
            return np.exp(np.clip(self.model.decision_function(rows), -100, 100)) / self.prior
        floor = 1e-3 * np.array([1, self.prior]) / (1 + self.prior)  # Trees can give exactly 0.
        chances = np.maximum(self.model.predict_proba(rows), floor)
        return chances[:, 1] / chances[:, 0] / self.prior


def _labelled(source: Block, target: Block) -> tuple[Matrix, Array]:
    return stack([source.rows, target.rows]), np.repeat([0, 1], [source.size, target.size])


def fit_classifier(classifier: Any, source: Block, target: Block, seed: int) -> ClassifierOdds:
    model = clone(classifier)
    for name, value in model.get_params().items():
        if name.endswith("random_state") and value is None:
            model.set_params(**{name: seed % 2**32})
    weights = np.concatenate([source.row_weights(), target.row_weights()])
    weighting = {} if np.allclose(weights, 1) else {weight_argument(classifier): weights}
    with config_context(enable_metadata_routing=False):
        model.fit(*_labelled(source, target), **weighting)
    return ClassifierOdds(model, target.mass / source.mass)


def _logistic_path(split: Split) -> Iterator[tuple[Odds, float]]:
    """Equal mass in the two classes leaves no prior odds to divide out."""
    rows, labels = _labelled(split.source, split.target)
    response = Response(labels, np.concatenate([split.source.shares(), split.target.shares()]))
    for theta in glm.ridge_path(rows, response, _ALPHAS, 300, 1e-12):
        odds = Odds(theta[:-1], float(theta[-1]))
        yield odds, split.loss(odds(split.source_out.rows), odds(split.target_out.rows))


def _tuned_logistic(folds: Folds) -> tuple[Sequence[RatioFit], dict[str, Variable]]:
    """Walk from a strong ridge to a weak one until the held-out loss turns up."""
    paths = list(map(_logistic_path, folds.splits()))
    models: list[Sequence[RatioFit]] = []

    def losses() -> Iterator[float]:
        for _ in _ALPHAS:
            fits = parallel_map(next, paths)
            models.append([odds for odds, _ in fits])
            yield float(np.mean([loss for _, loss in fits]))

    margin = folds.noise / 2
    trial = tuner.Trial(None, _ALPHAS, tuner.walk(losses(), margin))
    found_shift = tuner.winner([trial], trial.losses[0] - margin) is not None
    return models[int(trial.losses.argmin()) if found_shift else 0], tuner.path([trial])


def _out_of_fold(shared: tuple[Sequence[RatioFit], Array, Array], block: Block) -> list[Array]:
    """Each row's odds from a model that did not see it, and the same for equal rows.

    Those that are not copies lie in any fold, so each model counts by its share of them.
    """
    models, seen, counts = shared
    prints = fingerprints(block.rows)
    at = np.searchsorted(seen, prints).clip(max=len(seen) - 1)
    shares = np.where((seen[at] == prints)[:, None], counts[at], 1.0)
    odds = np.zeros(block.size)
    for model, own in zip(models, shares.T, strict=True):
        if len(rows := np.flatnonzero(own)):
            odds[rows] += own[rows] * model(block.rows[rows])
    return [odds / shares.sum(axis=1)]


@record
class ClassifierLearner(Learner[None]):
    classifier: Any
    """None for logistic regression."""
    folds: int
    max_rows: int
    cap: float

    def sample_size(self, source_rows: int | None) -> int:
        return self.max_rows

    def tune(self, source: Dataset, target: Dataset) -> None:
        """The ridge is chosen in `fit`, whose folds give the weights too."""

    def _sample(self, side: Dataset) -> Block:
        sample = side.sample(self.max_rows)
        if len(np.unique(fold_of(row_numbers(sample), self.folds, side.seed))) < self.folds:
            raise InputError(
                f"The {side.side} has {sample.size} rows, too few for cv={self.folds} folds. "
                "Lower cv, or use KMM."
            )
        return replace(sample, weights=sample.shares() * sample.size)

    def fit(self, source: Dataset, target: Dataset, settings: None) -> Learned:
        samples = self._sample(source), self._sample(target)
        pooled = stack([sample.rows for sample in samples])
        center = None if source.layout.sparse else pooled.mean(axis=0)
        scale = tempered_deviation(pooled)
        mine, theirs = (s.with_rows(standardise(s.rows, center, scale)) for s in samples)
        folds = Folds.of(mine, theirs, source.seed, self.folds)
        if self.classifier is None:
            models, path = _tuned_logistic(folds)
        else:
            path = {}
            models = [
                fit_classifier(self.classifier, split.source, split.target, source.seed)
                for split in folds.splits()
            ]
        order = np.argsort(row_numbers(mine))
        places = order[np.searchsorted(row_numbers(mine)[order], row_numbers(folds.source))]
        seen, group = np.unique(fingerprints(samples[0].rows[places]), return_inverse=True)
        counts = np.zeros((len(seen), self.folds), np.float32)
        np.add.at(counts, (group, folds.source_fold), 1)
        shared = [Standardised(model, center, scale) for model in models], seen, counts
        crossing = Reduction("ratio", given(shared), _out_of_fold, join, np.concatenate)
        fit = Standardised(Blend(tuple(models), np.full(self.folds, 1 / self.folds)), center, scale)
        return normalised(source, fit, self.cap, {}, path, source.scan(crossing, light=True))
