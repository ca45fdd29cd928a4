"""The effect of a binary treatment, by augmented inverse-probability weighting."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dratio._core.errors import InputError, warn
from dratio._core.records import Array, Matrix, record
from dratio._data.dataset import Dataset
from dratio._data.parsing import text
from dratio._data.schema.names import listed
from dratio._data.targets.target import Target
from dratio._inference import outcome_model
from dratio._inference.answers import Answer, judged
from dratio._inference.means import Source, weighted_residuals
from dratio._inference.outcome_model import FOLDS, MEMBERS, FoldModel, OutcomeModel, Training
from dratio._inference.variables import Variable
from dratio._methods.learner import Learned, Learner

_UNTREATED_WORDS = {"control", "controls", "untreated", "placebo", "none", "unexposed", "no"}
_TREATED_WORDS = {"treated", "treatment", "treat", "exposed", "intervention", "yes"}
_FEWEST_TO_FIT = 10


def treated_value(treatment: Variable, named: object) -> float:
    """Which of the column's two values marks the treated."""
    values = treatment.distinct()
    labels = [text.label(treatment.label(value)) for value in values[:100]]
    if len(values) != 2:
        raise InputError(
            f"The treatment {treatment.name!r} must have two values, and it has "
            f"{len(values):,}: {listed(labels)}. Keep the rows of one treated and one "
            "untreated arm."
        )
    words = [label.lower() for label in labels]
    if named is not None:
        wanted = text.label(named).strip().lower()
        if wanted in words:
            return float(values[words.index(wanted)])
        if treatment.column.kind == "number" and wanted in map(text.label, values):
            return float(wanted)
        raise InputError(
            f"The treatment {treatment.name!r} has no value {named!r}. It has {listed(labels)}."
        )
    for one, other in ((0, 1), (1, 0)):
        if words[one] in _TREATED_WORDS or words[other] in _UNTREATED_WORDS:
            return float(values[one])
    is_zero_and_one = words in (["0", "1"], ["-1", "1"], ["false", "true"])
    if not is_zero_and_one and not (treatment.column.kind == "number" and values[0] == 0):
        warn(
            f"The rows where {treatment.name!r} is {labels[1]!r} are taken for the treated, and "
            f"{labels[0]!r} for the untreated. Say which with treated= (--treated)."
        )
    return float(values[1])


@record
class PartOfTarget(Learner[None]):
    """Weights from some rows to a target that is those rows and others.

    Only the ratio to the others is fitted. So no row is on both sides, and each keeps at least
    the weight by which it stands for itself.
    """

    reads_codes = True

    inner: Learner[object]
    others: Dataset | None
    own_share: float

    def tune(self, source: Dataset, target: Target) -> None:
        return None

    def fit(self, source: Dataset, target: Target, settings: None) -> Learned:
        if self.others is None or self.others.count_rows() < _FEWEST_TO_FIT:
            return Learned(np.ones(source.count_rows()))
        ratio = self.inner.learn(source, self.others).ratio
        ratio = ratio / np.average(ratio, weights=source.design_weights())
        return Learned(self.own_share + (1 - self.own_share) * ratio)


@dataclass(frozen=True)
class Study:
    source: Source
    treated: Array
    population: Array
    """The share of each row in those on whom the effect is wanted."""
    arms: tuple[Array, Array]
    """The shares that make the untreated, and the treated, stand for them."""


def copy_of(source: Source, outcome: Array, known: Array) -> int | None:
    """The first column that is a linear function of the outcome, if any is."""
    taken = np.flatnonzero(known)[:2000]
    if not isinstance(source.rows, np.ndarray) or len(taken) < 20 or np.ptp(outcome[taken]) == 0:
        return None
    rows, values = np.nan_to_num(source.rows[taken]), outcome[taken] - outcome[taken].mean()
    rows -= rows.mean(axis=0)
    explained, whole = (values @ rows) ** 2, (values @ values) * np.square(rows).sum(axis=0)
    copies = np.flatnonzero((explained > 0.99999 * whole) & (source.levels == 0))
    return int(copies[0]) if len(copies) else None


def _with_arm(rows: Matrix, arm: Array) -> Matrix:
    if isinstance(rows, np.ndarray):
        return np.column_stack([rows, arm])
    return sparse.hstack([rows, sparse.csr_array(arm[:, None].astype(float))], format="csr")


def _fit(rows: Matrix, levels: Array, outcome: Array, folds: Array) -> tuple[FoldModel, ...]:
    return outcome_model.fit_folds(Training(rows, levels, outcome[:, None], folds, True))[0]


def _predictions(study: Study, outcome: Array, wanted: list[int]) -> dict[int, Array]:
    """Every row's outcome under some arms, from a stack of a model of both arms and the arm's own.

    The first learns more where the effect is simple, and the second where it is not.
    """
    rows, levels, treated = study.source.rows, study.source.levels, study.treated
    used = study.arms[0] + study.arms[1] > 0
    folds = study.source.design.folds(FOLDS, used, treated)
    taken = outcome_model.training_rows(np.flatnonzero(used), len(levels))
    both = _with_arm(rows[taken], treated[taken])
    pooled = _fit(both, np.append(levels, 0), outcome[taken], folds[taken])
    predictions = {}
    for arm in wanted:
        taken = outcome_model.training_rows(np.flatnonzero(study.arms[arm]), len(levels))
        own = _fit(rows[taken], levels, outcome[taken], folds[taken])
        models = (pooled, _with_arm(rows, np.full(len(folds), float(arm)))), (own, rows)
        members = [outcome_model.members_out_of_fold(m, x[taken], folds[taken]) for m, x in models]
        mix = outcome_model.best_mix(np.hstack(members), outcome[taken], study.arms[arm][taken])
        predictions[arm] = np.zeros(len(folds))
        for (model, x), part in zip(models, mix.reshape(2, MEMBERS), strict=True):
            if part.any():
                stack = OutcomeModel(model, part / part.sum())
                predictions[arm] += part.sum() * stack.out_of_fold(x, folds)
    return predictions


def effect(study: Study, outcome: Array) -> Answer:
    """The mean difference of the arms' predictions, corrected by each arm's weighted residuals."""
    # An arm that is the whole population needs no model: its predictions would cancel.
    modelled = [arm for arm in (0, 1) if not np.allclose(study.arms[arm], study.population, atol=0)]
    predictions = _predictions(study, outcome, modelled)
    untreated, treated = predictions[0], predictions.get(1, outcome)
    difference = treated - untreated
    estimate = study.population @ difference
    influence = study.population * (difference - estimate)
    for sign, shares, predicted in zip((-1, 1), study.arms, (untreated, treated), strict=True):
        estimate += sign * shares @ (outcome - predicted)
        influence += sign * weighted_residuals(shares, outcome - predicted)
    design = study.source.design
    answer = Answer(float(estimate), design.spread(influence, study.arms[0] + study.arms[1]))
    for shares, name in zip(study.arms, ("untreated rows", "treated rows"), strict=True):
        answer = judged(answer, design, shares, name)
    return answer
