"""The stack's tasks: each fits one learner to all folds but one.

There are two rounds, because the second learners build on what the first found in the same fold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from dratio._core.records import Array, record
from dratio._data.schema.encoding import Encoding
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._methods.folds import FOLDS
from dratio._methods.stack import additive, dense_shift, interactions, kernel, trees
from dratio._methods.stack.additive import Additive
from dratio._methods.stack.dense_shift import DenseScore
from dratio._methods.stack.own import OwnLearner
from dratio._methods.stack.training import Score, Training, likeliest_columns
from dratio._methods.stack.trees import TreeScore

LEARNERS = ("trees", "additive", "kernel", "kmm", "linear")
_PROBE_ROWS = 2000
_TRIAL_ROWS = 8000
_DENSE_CELLS = 2**26
_KMM_INFORMATION = 3000
_NOTHING = Additive(0.0, ())


@record
class FoldFit:
    name: str
    fold: int
    score: Score
    held_out: Array
    """The log ratio at the fold's own rows."""
    at_probes: Array
    """At the first rows, which every fold's model is asked about."""
    gain: float
    """The fall in held-out deviance."""
    importance: Array | None = None


@record
class _Round:
    training: Training
    encoding: Encoding
    steps: Sequence["_Step"]
    earlier: Mapping[tuple[str, int], FoldFit]


class _Fold:
    def __init__(self, shared: _Round, number: int) -> None:
        self.shared, self.number, whole = shared, number, shared.training
        self.training = whole.take(whole.folds != number)
        self.held_out = whole.take(whole.folds == number)
        self.probes = whole.rows[:_PROBE_ROWS]

    def _scored(self, name: str, score: Score, held_out: Array, at_probes: Array) -> FoldFit:
        labels = self.held_out.labels
        gain = labels.deviance(0 * held_out) - labels.deviance(held_out)
        return FoldFit(name, self.number, score, held_out, at_probes, gain)

    def judged(self, name: str, score: Score, importance: Array | None = None) -> FoldFit:
        fit = self._scored(name, score, score(self.held_out.rows), score(self.probes))
        return replace(fit, importance=importance)

    def earlier(self, name: str) -> FoldFit | None:
        return self.shared.earlier.get((name, self.number))

    def _additive_model(self) -> Additive:
        found = self.earlier("additive")
        return found.score if found and isinstance(found.score, Additive) else _NOTHING

    def trees(self) -> list[FoldFit]:
        score, gains = trees.boost(self.training, self.held_out, likeliest_columns(self.training))
        return [self.judged("trees", score, gains)]

    def additive(self) -> list[FoldFit]:
        columns = likeliest_columns(self.training)
        score = interactions.added(additive.fit(self.training, columns), self.training, columns)
        variances = np.zeros(self.training.layout.columns)
        for term in score.terms:
            assert not isinstance(term, additive.PairEffects)  # Only the balancing adds those.
            parts = (term.first, term.second) if isinstance(term, additive.Product) else (term,)
            variances[[part.column for part in parts]] += term(self.training.rows[:4000]).var()
        return [self.judged("additive", score, variances)]

    def rules(self) -> list[FoldFit]:
        boosted = self.earlier("trees")
        assert boosted is not None and isinstance(boosted.score, TreeScore)
        return [
            self.judged("rules", trees.refit(self.training, boosted.score, self._additive_model()))
        ]

    def kernel(self, with_kmm: bool) -> list[FoldFit]:
        """The kernel learner, and on a narrow table KMM in the metric that it learned."""
        found = (self.earlier(name) for name in ("trees", "additive"))
        parts = [fit.importance for fit in found if fit and fit.importance is not None]
        importance = np.sum([part / max(part.sum(), 1e-12) for part in parts], axis=0)
        score = kernel.fit(self.training, importance, self._additive_model())
        fits = [self.judged("kernel", score or _NOTHING)]
        if with_kmm:
            matched = (
                dense_shift.fit_kmm_like(score, self.training, self.held_out) if score else None
            )
            fits.append(self.judged("kmm", matched or _NOTHING))
        return fits

    def dense(self, names: Sequence[str]) -> list[FoldFit]:
        """These cost most on many rows, and get them only if they do well on a few."""
        scaled, layout = dense_shift.Scaled.of(self.training), self.training.layout
        held_out, probes = self.held_out.mapped(scaled), scaled(self.probes)

        def fit(name: str, training: Training) -> FoldFit:
            judges = held_out.take(slice(training.size))
            score = DenseScore(scaled, *dense_shift.FITS[name](training, judges))
            return self._scored(name, score, *map(score.at_features, (held_out.rows, probes)))

        few = self.training.take(slice(_TRIAL_ROWS)).mapped(scaled)
        fits = {name: fit(name, few) for name in names}
        rivals = [fit.gain for (_, fold), fit in self.shared.earlier.items() if fold == self.number]
        promising = [
            name for name in fits if name != "kmm" and fits[name].gain > 0.95 * max(rivals)
        ]
        if promising and self.training.size > _TRIAL_ROWS:
            width = 400 if layout.expanded().sparse else max(layout.features, 400)
            many = self.training.take(slice(_DENSE_CELLS // width)).mapped(scaled)
            fits |= {name: fit(name, many) for name in promising}
        return list(fits.values())


def is_wide(training: Training) -> bool:
    return training.layout.columns > kernel.MOST_INPUTS


_Step: TypeAlias = Callable[[_Fold], list[FoldFit]]


def _fit_own(learner: OwnLearner, fold: _Fold) -> list[FoldFit]:
    return [fold.judged(learner.name, learner.fit(fold.training, fold.shared.encoding))]


def _work(shared: _Round, number: int) -> list[FoldFit]:
    step, fold = divmod(number, FOLDS)
    return shared.steps[step](_Fold(shared, fold))


def _models(asked: Sequence[str], training: Training) -> list[str]:
    """The models that these learners stand for."""
    brings = {"trees": ["trees", "rules"]}
    if is_wide(training):
        brings["kernel"] = ["kernel", "round kernel"]
    return [model for name in asked for model in brings.get(name, [name])]


def _rounds(models: Sequence[str], training: Training) -> tuple[list[_Step], list[_Step]]:
    """The steps of each round. The others start from the additive model, so it is always fitted."""
    first: list[_Step] = [_Fold.additive] if models else []
    second: list[_Step] = []
    if "trees" in models:
        first.insert(0, _Fold.trees)
        second.append(_Fold.rules)
    kmm_is_dense = is_wide(training)
    if "kernel" in models or ("kmm" in models and not kmm_is_dense):
        second.insert(0, partial(_Fold.kernel, with_kmm="kmm" in models and not kmm_is_dense))
    dense = [
        name for name in dense_shift.FITS if name in models and (name != "kmm" or kmm_is_dense)
    ]
    if dense:
        second.insert(0, partial(_Fold.dense, names=dense))
    return first, second


def default_learners(training: Training) -> tuple[str, ...]:
    """The additive model covers the linear one on a narrow table, and KMM serves small samples."""
    unneeded = set() if is_wide(training) else {"linear"}
    if training.labels.information > _KMM_INFORMATION:
        unneeded.add("kmm")
    return tuple(name for name in LEARNERS if name not in unneeded)


def fit_all(
    training: Training, encoding: Encoding, learners: Sequence[str | OwnLearner]
) -> dict[str, list[FoldFit]]:
    """Each model's fit for each fold."""
    models = _models([name for name in learners if isinstance(name, str)], training)
    own = [learner for learner in learners if isinstance(learner, OwnLearner)]
    first, second = _rounds(models, training)
    first += [partial(_fit_own, learner) for learner in own]
    fits: dict[tuple[str, int], FoldFit] = {}
    for steps in filter(None, (first, second)):
        shared = _Round(training, encoding, steps, dict(fits))
        found = run_each("learners", given(shared), _work, join, FOLDS * len(steps))
        fits |= {(fit.name, fit.fold): fit for fit in found}
    names = [*models, *(learner.name for learner in own)]
    return {name: [fits[name, fold] for fold in range(FOLDS)] for name in names}
