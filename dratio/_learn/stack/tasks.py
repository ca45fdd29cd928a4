"""The stack's tasks: each fits one model to all folds but one.

There are two stages. The second's models build on what the first found in the same fold, and are
left out where the first shows that they would earn nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from dratio._core.records import Array, record
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._learn.folds import FOLDS
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.fitting import Rounds, Schedule
from dratio._learn.stack import additive, dense_shift, interactions, kernel, trees
from dratio._learn.terms import Additive, Score, Shape
from dratio._learn.training import Training
from dratio._numerics.response import Response

PROBE_ROWS = 2000
_TRIAL_ROWS = 8000
_PROMISING = 0.95
"""A dense model gets all the rows if, on a few, it has this share of the best gain so far."""
_HOPEFUL = 0.85
"""The same share for the kernel's rough fit. The rules need the trees to have it too."""
_NETWORK_ROWS, _NETWORK_INFORMATION, _SHAPED_INFORMATION = 30_000, 12_000, 3500
"""The effective source rows and the information from which the network is always fitted; and the
information from which it is fitted to a table that has shapes."""


@record
class FoldFit:
    score: Score
    held_out: Array
    """The score at the fold's own rows."""
    at_probes: Array
    """At the first rows, which every fold's model is asked about."""
    gain: float
    """The fall in held-out deviance."""
    importance: Array | None = None
    """Of each column."""


class Fold:
    """What one task works on. Its methods are the built-in models."""

    def __init__(self, whole: Training, number: int, earlier: Mapping[str, FoldFit]) -> None:
        is_out = whole.folds == number
        self.training, self._held_out = whole.take(~is_out), whole.take(is_out)
        self._whole, self._number, self._earlier = whole, number, earlier

    def judged(self, score: Score, importance: Array | None = None) -> FoldFit:
        held_out, response = score(self._held_out.rows), self._held_out.response
        gain = response.deviance(0 * held_out) - response.deviance(held_out)
        return FoldFit(score, held_out, score(self._whole.rows[:PROBE_ROWS]), gain, importance)

    def _additive(self) -> Additive:
        score = self._earlier["additive"].score
        assert isinstance(score, Additive)
        return score

    def additive(self) -> FoldFit:
        columns = self.training.likeliest_columns()
        score = interactions.added(additive.fit(self.training, columns), self.training, columns)
        variances, head = np.zeros(self.training.layout.columns), self.training.rows[:4000]
        for term in score.terms:
            variances[list(term.columns)] += term(head).var()
        return self.judged(score, variances)

    def trees(self) -> FoldFit:
        return self.judged(*trees.boost(self.training, Additive()))

    def corrected(self) -> FoldFit:
        """Trees on top of the additive model."""
        return self.judged(*trees.boost(self.training, self._additive()))

    def _in_rounds(self, has_network: bool) -> FoldFit:
        training = replace(self.training, seed=self.training.seed + self._number)
        cells = Cells.of(self._whole, self.training.likeliest_columns())
        schedule = Schedule.of(training.size, training.layout.columns, has_network)
        (fit := Rounds.within(training, cells, schedule)).run(schedule.rounds)
        return self.judged(fit.score())

    def rules(self) -> FoldFit:
        return self._in_rounds(has_network=False)

    def network(self) -> FoldFit:
        """A network with rules of its own."""
        return self._in_rounds(has_network=True)

    def _has_share(self, fit: FoldFit, share: float) -> bool:
        return fit.gain > share * max(earlier.gain for earlier in self._earlier.values())

    def kernel(self) -> FoldFit:
        parts = [fit.importance for fit in self._earlier.values() if fit.importance is not None]
        importance = np.sum([part / max(part.sum(), 1e-12) for part in parts], axis=0)
        rough = self.judged(Additive())
        for score in kernel.fits(self.training, importance, self._additive()):
            if not self._has_share(rough := self.judged(score), _HOPEFUL):
                break
        return rough

    def _dense(self, fit: Callable[[Training], Score]) -> FoldFit:
        found = self.judged(fit(self.training.take(slice(_TRIAL_ROWS))))
        if self.training.size > _TRIAL_ROWS and self._has_share(found, _PROMISING):
            return self.judged(fit(dense_shift.affordable(self.training)))
        return found

    def linear(self) -> FoldFit:
        return self._dense(dense_shift.fit_linear)

    def round_kernel(self) -> FoldFit:
        return self._dense(dense_shift.fit_round_kernel)


Model: TypeAlias = Callable[[Fold], FoldFit]

_FIRST: dict[str, Model] = {"trees": Fold.trees, "additive": Fold.additive}
_SECOND: dict[str, Model] = {
    "network": Fold.network,
    "linear": Fold.linear,
    "round kernel": Fold.round_kernel,
    "kernel": Fold.kernel,
    "corrected": Fold.corrected,
    "rules": Fold.rules,
}


@record
class _Stage:
    training: Training
    models: Sequence[Model]
    earlier: Mapping[str, Sequence[FoldFit]]


def _work(shared: _Stage, number: int) -> list[FoldFit]:
    model, fold = divmod(number, FOLDS)
    earlier = {name: fits[fold] for name, fits in shared.earlier.items()}
    return [shared.models[model](Fold(shared.training, fold, earlier))]


def _stage(
    training: Training, models: Mapping[str, Model], fits: Mapping[str, Sequence[FoldFit]]
) -> dict[str, list[FoldFit]]:
    if not models:
        return {}
    brief = {name: [replace(fit, held_out=np.zeros(0)) for fit in fits[name]] for name in fits}
    shared = _Stage(training, list(models.values()), brief)
    found = run_each("learners", given(shared), _work, join, FOLDS * len(models))
    return {name: found[k * FOLDS : (k + 1) * FOLDS] for k, name in enumerate(models)}


def _needs_network(
    response: Response, fits: Mapping[str, Sequence[FoldFit]], gains: Mapping[str, float]
) -> bool:
    """On a short table the network costs as much as all other learners, and seldom gains much.

    It does where shapes in several columns beat the trees, since those may be glimpses of a
    relation that is too complex for them. An outcome's row counts as half a row of each side.
    """
    rows, information = response.information / 2, response.information / 4
    if response.loss == "logistic":
        rows, information = response.masses[0], response.information
    if round(rows) > _NETWORK_ROWS and information > _NETWORK_INFORMATION:
        return True
    if information < _SHAPED_INFORMATION or gains.get("additive", 0) <= gains.get("trees", np.inf):
        return False
    terms = (term for fit in fits["additive"] for term in cast(Additive, fit.score).terms)
    return sum(isinstance(term, Shape) and len(term.columns) > 1 for term in terms) >= FOLDS


def fit_all(
    training: Training, names: Sequence[str], own: Mapping[str, Model] | None = None
) -> dict[str, list[FoldFit]]:
    """The fit for each fold of each model that is worth its cost."""
    second = {name: model for name, model in _SECOND.items() if name in names}
    needed = {*names, "additive"} if second.keys() - {"rules", "network"} else names
    first = {name: model for name, model in _FIRST.items() if name in needed} | dict(own or {})
    fits = _stage(training, first, {})
    gains = {name: sum(fit.gain for fit in fits[name]) for name in fits if name in names}
    if gains.get("trees", np.inf) <= max(_HOPEFUL * gains.get("additive", 0.0), 0.0):
        second.pop("rules", None)
    if not _needs_network(training.response, fits, gains):
        second.pop("network", None)
    fits |= _stage(training, second, fits)
    return {name: fits[name] for name in (*names, *(own or ())) if name in fits}


def out_of_fold(fits: Sequence[Sequence[FoldFit]], training: Training) -> Array:
    """A column for each model: its score at each row, from the fold that did not see the row."""
    scores, folds = np.empty((training.size, len(fits))), training.folds
    for column, own in enumerate(fits):
        for fold, fit in enumerate(own):
            scores[folds == fold, column] = fit.held_out
    return scores
