"""The stack's tasks: each fits one learner to all folds but one.

There are two rounds, because the second learners build on what the first found in the same fold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from dratio._core.records import Array, record
from dratio._data.encoding import Encoding
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._methods.folds import FOLDS
from dratio._methods.stack import additive, dense_shift, kernel, trees
from dratio._methods.stack.additive import Additive
from dratio._methods.stack.own import OwnLearner
from dratio._methods.stack.training import Score, Training, likeliest_columns
from dratio._methods.stack.trees import TreeScore

LEARNERS = ("trees", "additive", "kernel", "kmm", "linear")
PROBE_ROWS = 8000
_TRIAL_ROWS = 8000
_DENSE_CELLS = 2**25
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
    asked: Sequence[str]
    jobs: Sequence[tuple[str | OwnLearner, int]]
    earlier: Mapping[tuple[str, int], FoldFit] = field(default_factory=dict)


class _Fold:
    def __init__(self, shared: _Round, number: int) -> None:
        self.shared, self.number, whole = shared, number, shared.training
        self.training = whole.take(whole.folds != number)
        self.held_out = whole.take(whole.folds == number)

    def judged(self, name: str, score: Score, importance: Array | None = None) -> FoldFit:
        labels, held_out = self.held_out.labels, score(self.held_out.rows)
        gain = labels.deviance(0 * held_out) - labels.deviance(held_out)
        at_probes = score(self.shared.training.rows[:PROBE_ROWS])
        return FoldFit(name, self.number, score, held_out, at_probes, gain, importance)

    def earlier(self, name: str) -> FoldFit | None:
        return self.shared.earlier.get((name, self.number))

    def _additive_model(self) -> Additive:
        found = self.earlier("additive")
        return found.score if found and isinstance(found.score, Additive) else _NOTHING

    def trees(self) -> list[FoldFit]:
        score, gains = trees.boost(self.training, self.held_out, likeliest_columns(self.training))
        return [self.judged("trees", score, gains)]

    def additive(self) -> list[FoldFit]:
        score = additive.fit(self.training, likeliest_columns(self.training))
        variances = np.zeros(self.training.layout.columns)
        for term in score.terms:
            variances[term.column] += term(self.training.rows[:4000]).var()
        return [self.judged("additive", score, variances)]

    def rules(self) -> list[FoldFit]:
        boosted = self.earlier("trees")
        assert boosted is not None and isinstance(boosted.score, TreeScore)
        return [
            self.judged("rules", trees.refit(self.training, boosted.score, self._additive_model()))
        ]

    def kernel(self) -> list[FoldFit]:
        """The kernel learner, and on a narrow table KMM in the metric that it learned."""
        found = (self.earlier(name) for name in ("trees", "additive"))
        parts = [fit.importance for fit in found if fit and fit.importance is not None]
        importance = np.sum([part / max(part.sum(), 1e-12) for part in parts], axis=0)
        score = kernel.fit(self.training, importance, self._additive_model())
        fits = [self.judged("kernel", score or _NOTHING)]
        if "kmm" in self.shared.asked and not is_wide(self.training):
            matched = dense_shift.fit_kmm(self.training, self.held_out, score) if score else None
            fits.append(self.judged("kmm", matched or _NOTHING))
        return fits

    def _dense(self, name: str, training: Training) -> FoldFit:
        scaled = dense_shift.Scaled.of(training)
        if name == "linear":
            held_out = self.held_out.take(slice(training.size))
            return self.judged(name, dense_shift.fit_linear(training, held_out, scaled))
        if name == "kmm":
            return self.judged(name, dense_shift.fit_kmm(training, self.held_out, scaled))
        return self.judged(name, dense_shift.fit_round_kernel(training, scaled))

    def dense(self, name: str) -> list[FoldFit]:
        """These cost most on many rows, and get them only if they do well on a few."""
        trial = self._dense(name, self.training.take(slice(_TRIAL_ROWS)))
        rivals = [fit.gain for (_, fold), fit in self.shared.earlier.items() if fold == self.number]
        if self.training.size <= _TRIAL_ROWS or name == "kmm" or trial.gain < 0.7 * max(rivals):
            return [trial]
        width = 400 if self.training.layout.expanded().sparse else self.training.layout.features
        return [self._dense(name, self.training.take(slice(_DENSE_CELLS * 2 // max(width, 400))))]


def is_wide(training: Training) -> bool:
    return training.layout.columns > kernel.MOST_INPUTS


def _work(shared: _Round, number: int) -> list[FoldFit]:
    job, fold_number = shared.jobs[number]
    fold = _Fold(shared, fold_number)
    if isinstance(job, OwnLearner):
        return [fold.judged(job.name, job.fit(fold.training, shared.encoding))]
    if job in ("linear", "round kernel", "kmm"):
        return fold.dense(job)
    return {
        "trees": fold.trees,
        "additive": fold.additive,
        "rules": fold.rules,
        "kernel": fold.kernel,
    }[job]()


def default_learners(training: Training) -> tuple[str, ...]:
    """The additive model covers the linear one on a narrow table, and KMM serves small samples."""
    unneeded = set() if is_wide(training) else {"linear"}
    if training.labels.information > _KMM_INFORMATION:
        unneeded.add("kmm")
    return tuple(name for name in LEARNERS if name not in unneeded)


def fit_all(
    training: Training, encoding: Encoding, learners: Sequence[str | OwnLearner]
) -> dict[str, list[FoldFit]]:
    """Each learner's fit by fold. "trees" brings "rules"; "kernel", a round one if wide."""
    asked = [name for name in learners if isinstance(name, str)]
    own = [learner for learner in learners if isinstance(learner, OwnLearner)]
    wide = is_wide(training)
    needed = {
        "trees": "trees" in asked,
        "additive": bool(asked),  # The others start from it, or are measured against it.
        "kernel": "kernel" in asked or ("kmm" in asked and not wide),
        "rules": "trees" in asked,
        "round kernel": "kernel" in asked and wide,
        "kmm": "kmm" in asked and wide,
        "linear": "linear" in asked,
    }
    names = [name for name, is_needed in needed.items() if is_needed]
    first: list[str | OwnLearner] = [*own, *(n for n in names if n in ("trees", "additive"))]
    shared = _Round(training, encoding, asked, ())
    for jobs in (first, [name for name in names if name not in first]):
        if jobs:
            shared = replace(shared, jobs=[(job, fold) for job in jobs for fold in range(FOLDS)])
            fits = run_each("learners", given(shared), _work, join, len(shared.jobs))
            found = {(fit.name, fit.fold): fit for fit in fits}
            shared = replace(shared, earlier={**shared.earlier, **found})
    helpers = {"additive", "kernel"} - set(asked)
    kept = dict.fromkeys(name for name, _ in shared.earlier if name not in helpers)
    return {name: [shared.earlier[name, fold] for fold in range(FOLDS)] for name in kept}
