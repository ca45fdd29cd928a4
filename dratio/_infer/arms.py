"""The treated and the untreated, and the weights that make each stand for one population."""

import re
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from dratio._checks.concerns import without_settings
from dratio._checks.verdict import Concern, Doubt, worst
from dratio._core.errors import InputError, OverlapWarning, warn
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.design import Design
from dratio._data.problem import Problem
from dratio._data.support import feature_columns
from dratio._data.variables import Variable
from dratio._data.views import subset
from dratio._engine.indexing import name_of
from dratio._engine.row_values import full
from dratio._infer import arm_balance
from dratio._infer.cluster_trials import Blind, idle_columns
from dratio._infer.weighting import Weighting, Weightings
from dratio._learn.fit import Settings
from dratio._learn.learner import Learned, Learner, RatioFit
from dratio._learn.stack.learner import StackLearner
from dratio._read import text
from dratio._read.names import listed

ARMS = ("the untreated", "the treated")
POPULATIONS = {
    "ATT": "the treated",
    "ATE": "everyone",
    "ATC": "the untreated",
    "ATO": "those who could be in either arm",
}
_UNTREATED_WORDS = {"control", "controls", "untreated", "placebo", "none", "unexposed", "no"}
_TREATED_WORDS = {"treated", "treatment", "treat", "exposed", "intervention", "yes"}
_NEGATION = re.compile(r"un|non|not?\b|never|without")
_FEWEST_TO_FIT = 10
_BALANCED = 0.1
"""The usual bound on a standardised mean difference."""


def _treated_value(treatment: Variable, named: object) -> float:
    """Which of the column's two values marks the treated."""
    values, codes = treatment.distinct(), treatment.codes
    values = np.array(sorted(values, key=treatment.rank)) if codes else values
    labels = [text.label(treatment.label(value)) for value in values[:100]]
    if len(values) != 2:
        raise InputError(
            f"The treatment {treatment.name!r} must have two values, and it has "
            f"{len(values):,}: {listed(labels)}. Keep the rows of one treated and one "
            "untreated arm."
        )
    words = [label.lower() for label in labels]
    stored = [codes.get(label, "") for label in labels]
    stored = list(map(text.label, values)) if treatment.column.kind == "number" else stored
    if named is not None:
        wanted = text.label(named).strip().lower()
        if wanted in words:
            return float(values[words.index(wanted)])
        if wanted in stored:
            return float(values[stored.index(wanted)])
        raise InputError(
            f"The treatment {treatment.name!r} has no value {named!r}. It has {listed(labels)}."
        )
    says_treated = [
        words[one] in _TREATED_WORDS or words[other] in _UNTREATED_WORDS
        for one, other in ((0, 1), (1, 0))
    ]
    if sum(says_treated) == 1:
        return float(values[says_treated.index(True)])
    is_negated = _NEGATION.match(words[1]) is not None  # The code 1 may be labelled "untrained".
    if words in (["0", "1"], ["-1", "1"], ["false", "true"]) or (
        stored == ["0", "1"] and not is_negated
    ):
        return float(values[1])
    raise InputError(
        f"The treatment {treatment.name!r} has the values {listed(labels)}, which do not say who "
        f"was treated. Name that value, as in treated={labels[1]!r} (--treated)."
    )


def arms_of(treatment: Variable, treated: object) -> tuple[Array, Array, object]:
    """The masks of the untreated and the treated rows, and the value that marks the treated."""
    is_treated = treatment.values == (value := _treated_value(treatment, treated))
    if missing := (is_missing := np.isnan(treatment.values)).sum():
        warn(f"Left out {missing:,} row(s) where the treatment {treatment.name!r} is missing.")
    return ~is_treated & ~is_missing, is_treated, treatment.label(value)


@record
class PartOfTarget(Learner[None]):
    """A learner for a source that is itself part of the target.

    Only the ratio to the others is fitted. So no row is on both sides, and each keeps at least
    the weight by which it stands for itself.
    """

    reads_codes = True

    inner: Learner[object]
    others: Dataset | None
    own_share: float

    def takes_signed(self) -> bool:
        return self.inner.takes_signed()

    def tune(self, source: Dataset, target: Dataset) -> None:
        return None

    def fit(self, source: Dataset, target: Dataset, settings: None) -> Learned:
        if self.others is None or self.others.count_rows() < _FEWEST_TO_FIT:
            return Learned(full(source.sizes, 1.0))
        ratio = self.inner.learn(source, self.others).ratio
        ratio = ratio / np.average(ratio, weights=source.design_weights())
        return Learned(self.own_share + (1 - self.own_share) * ratio)


@dataclass(frozen=True)
class Transport:
    """The weighting of a study's rows to another population, on the covariates that both have."""

    problem: Problem
    weighting: Weighting


@dataclass(frozen=True)
class Study:
    """A problem with a treatment, and the population on which its effect is wanted."""

    problem: Problem
    settings: Settings
    arms: tuple[Array, Array]
    """The masks of the untreated and the treated, without rows whose design weight is 0."""
    estimand: str
    transport: Transport | None = None
    """The weighting to another population, if any. Its weights then act as design weights."""
    _weightings: dict[bytes, list[Weighting]] = field(default_factory=dict)

    def carried_to(self, population: Problem) -> "Study":
        """The same study, with its effect wanted in the target of this problem.

        The arms are then weighted to the weighted study, so they are made alike in all their
        covariates, and not just in those that the target has.
        """
        population = replace(population, design=self.design)
        found = Weightings(population, self.settings).of(self.arms[0] | self.arms[1])
        prefix = "With the study as the source:"
        found = replace(
            found, concerns=tuple(f"{prefix} {without_settings(line)}" for line in found.concerns)
        )
        problem = replace(self.problem, source=self.table.reweighted(found.weights))
        arms = self.arms[0] & (found.weights != 0), self.arms[1] & (found.weights != 0)
        return Study(problem, self.settings, arms, "ATE", Transport(population, found))

    @property
    def table(self) -> Dataset:
        return self.problem.source

    @property
    def design(self) -> Design:
        return self.problem.design

    @property
    def whom(self) -> str:
        """The population on which the effect is wanted, in words."""
        return POPULATIONS[self.estimand] if self.transport is None else "the target"

    @cached_property
    def propensity(self) -> Array:
        """Each row's chance of being treated, from the density ratio of the two arms."""
        source, target = map(subset, [self.table] * 2, self.arms, ("source", "target"))
        ratio = cast(RatioFit, self._learner.learn(source, target).fit)
        sizes = [self.table.design_weights() @ arm for arm in self.arms]
        odds = self.table.apply(ratio) * sizes[1] / sizes[0]
        return cast(Array, odds / (1 + odds))

    @cached_property
    def _idle_columns(self) -> Array:
        return idle_columns(self.table, self.arms[1], self.design.fold_units)

    @property
    def _learner(self) -> Learner[Any]:
        learner = self.settings.learner
        is_blind = isinstance(learner, StackLearner) and len(self._idle_columns)
        return Blind(learner, self._idle_columns) if is_blind else learner

    @cached_property
    def _tilt(self) -> Array:
        """For the ATO, each row's chance of being in the other arm: its overlap weight."""
        if self.estimand != "ATO":
            return np.ones(1)
        return np.where(self.arms[1], 1 - self.propensity, self.propensity)

    @cached_property
    def members(self) -> Array:
        untreated, treated = self.arms
        return {"ATT": treated, "ATC": untreated}.get(self.estimand, untreated | treated)

    @cached_property
    def population(self) -> Array:
        """The weight of each row among those on whom the effect is wanted.

        For the ATO its mean is e (1 - e), in a form that errors in the propensity e barely move.
        """
        return cast(Array, self.table.design_weights() * self.members * self._tilt**2)

    def _fitted(self, arm: int, own: Array, members: Array) -> Weighting:
        design, others = self.table.design_weights(), members & ~own
        if not others.any():
            return Weighting(design * own)
        learner = self._learner
        if (own & members).any():
            share = design @ own / (design @ members)
            learner = PartOfTarget(learner, subset(self.table, others, "target"), share)
        sides = subset(self.table, own, "source"), subset(self.table, members, "target")
        # The warnings are given again below, in words that say which arm is meant.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            settings, clusters = replace(self.settings, learner=learner), self.design.fold_units
            found = Weighting.fitted(Problem(*sides), settings, own, clusters, members)
        whom = ARMS[arm] if self.estimand == "ATO" else POPULATIONS[self.estimand]
        whom = whom if self.transport is None else "the weighted study"
        prefix = f"With {ARMS[arm]} as the source and {whom} as the target:"
        for each in caught:
            if issubclass(each.category, OverlapWarning):
                warn(f"The arms overlap poorly. {prefix} {each.message}", OverlapWarning)
            else:
                warnings.warn(each.message, stacklevel=2)
        concerns = tuple(f"{prefix} {without_settings(line)}" for line in found.concerns)
        return Weighting(found.weights, found.verdict, concerns)

    def weightings(self, known: Array) -> list[Weighting]:
        """The weights of each arm's rows that have a known outcome, with a mean of 1 in each."""
        if (name := name_of(known)) in self._weightings:
            return self._weightings[name]
        found = self._weightings[name] = []
        for arm, rows in enumerate(self.arms):
            own = self._fitted(arm, rows & known, rows if self.estimand == "ATO" else self.members)
            weights = own.weights * self._tilt
            found.append(replace(own, weights=weights * (rows & known).sum() / weights.sum()))
        if self.estimand == "ATO":  # It needs no overlap, and its balance is between the arms.
            table = arm_balance.table_one(self.table, self.arms, [own.weights for own in found])
            is_off = arm_balance.differences(table).abs() > _BALANCED
            is_off = is_off[~np.isin(feature_columns(self.table.layout), self._idle_columns)]
            start = worst([found[1].verdict, "good" if is_off["before"].any() else "no shift"])
            left = list(is_off.index[is_off["after"]])
            said = f"The weighted arms differ by over 0.1 standard deviations in {listed(left)}."
            concerns = [Concern(Doubt.IMBALANCE, said)] if left else []
            found[1] = replace(found[1], verdict=start).doubted(concerns)
        if self.transport is not None:
            whole = self.transport.weighting
            verdict, lines = worst([found[1].verdict, whole.verdict]), found[1].concerns
            found[1] = replace(found[1], verdict=verdict, concerns=lines + whole.concerns)
        return found
