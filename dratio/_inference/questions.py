"""Putting each outcome and each grouping of an `estimate` to the method that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.inputs.sample import Sample
from dratio._data.targets.terms import column_of
from dratio._inference import estimates
from dratio._inference.estimates import Question
from dratio._inference.groups import Groups
from dratio._inference.labelled import from_labels
from dratio._inference.population import KnownRows, Population
from dratio._inference.replicates import Replicates
from dratio._inference.roles import Given
from dratio._inference.statistics import MEAN, Statistic
from dratio._inference.tables import Section
from dratio._inference.variables import STOOD_FOR, Outcome, Variable
from dratio._inference.weighting import Weighting

_DROP_ADVICE = 'If the question was put to some rows only, say missing="drop" (--missing drop).'
_LEFT_OUT = "They are left out, and the others keep their weights."


@dataclass(frozen=True)
class Custom:
    """A statistic that is the user's function of the table and the weights."""

    function: Callable[[pd.DataFrame, Array], float]
    table: pd.DataFrame

    def __call__(self, rows: Array, weights: Array) -> float:
        value = self.function(self.table if rows.all() else self.table[rows], weights[rows])
        if value is None or np.ndim(value):
            raise InputError(
                f"The statistic must give one number, and it gave {value!r:.60}. Ask for each "
                "number on its own, or use replicate_weights."
            )
        return float(value)


@dataclass(frozen=True)
class Inquiry:
    population: Population
    weigh: Callable[[Array | None], Weighting]
    """Weights for just these rows, or for all."""
    replicate: Callable[[Weighting], Replicates]
    design_weights: Array
    statistic: Statistic | Custom
    level: float
    versus: object
    is_exact: bool
    """The answers must be those of the weights for all rows, with no correction by a model."""
    drops_missing: bool
    labelled: Sample | None

    def _check(self, outcome: Outcome) -> None:
        if (known := np.count_nonzero(self.design_weights[outcome.known])) < 2:
            raise InputError(
                f"The outcome {outcome.name!r} is known in {known} row(s) with a weight above "
                "zero. An estimate needs at least two."
            )
        if outcome.levels and getattr(self.statistic, "quantile", None):
            raise InputError(f"The outcome {outcome.name!r} is text, so it has no quantiles.")
        if not self.drops_missing:
            outcome.warn_of_missing(f"{_LEFT_OUT if self.is_exact else STOOD_FOR} {_DROP_ADVICE}")

    def _groups(self, by: Sequence[Given], read: list[Variable]) -> Groups:
        """With the target's shares in them, if it has their columns."""
        population, rows = cast(KnownRows, self.population), len(self.design_weights)
        has_rows = isinstance(self.population, KnownRows) and not isinstance(self.statistic, Custom)
        names = population.target.encoding.column_names() if has_rows else []
        is_only_targets = any(each.place == "target" for each in by)
        if not has_rows or any(each.place == "beside" or each.name not in names for each in by):
            if is_only_targets or self.labelled:
                raise InputError(
                    "With labelled rows, or a group that only the target has, the target needs "
                    "every column of `by`. Add them to it, or take them out."
                )
            return Groups.of(read, rows)
        if not by:
            return replace(Groups.of([], rows), places={0: 0})
        positions, variables = tuple(names.index(each.name) for each in by), []
        for number, (each, k) in enumerate(zip(by, positions, strict=True)):
            column = population.target.encoding.columns[k]
            if is_only_targets:
                variables.append(Variable(column, np.zeros(0), pd.Series(), each.sample))
            else:  # The codes must be those that the target has.
                values = population.source.apply(partial(column_of, k), "groups")
                variables.append(replace(read[number], column=column, values=values))
        target = population.means([], positions)
        groups, numbers = Groups.of(variables, rows).including(target.keys)
        places = {group: place for place, group in enumerate(numbers.tolist())}
        return replace(groups, positions=positions, places=places, target_shares=target.shares)

    def _weighting(self, outcome: Outcome, is_domain: bool) -> Weighting:
        if is_domain or outcome.known.all():
            return self.weigh(None)
        try:
            return self.weigh(outcome.known)
        except InputError as error:
            message = f"In the rows that have {outcome.name!r}: {error} {_DROP_ADVICE}"
            raise InputError(message) from error

    def _section(self, outcome: Outcome, groups: Groups) -> Section:
        population, statistic = self.population, self.statistic
        is_domain = (self.drops_missing or self.is_exact) and not outcome.known.all()
        is_weighted = not self.labelled and len(groups.of_row) > 0
        if is_domain and not is_weighted:
            raise InputError(
                'missing="drop" cannot go with labelled rows, or with a group that only the target '
                "has. Keep just the rows that were asked, in both samples."
            )
        weightings = [self._weighting(outcome, is_domain)] if is_weighted else []
        weights = weightings[0].weights if weightings else self.design_weights * outcome.known
        reference = None if self.versus is None else groups.find(self.versus)
        plain = MEAN if isinstance(statistic, Custom) else statistic
        question = Question(outcome, weights, groups, plain, reference)
        if isinstance(statistic, Custom):
            question = replace(question, outcome=(outcome := replace(outcome, levels={})))
            found = estimates.from_replicates(question, statistic, self.replicate(weightings[0]))
        elif is_domain or not groups.places:
            found = estimates.in_source_groups(question, population)
        elif self.labelled:
            question, found = from_labels(question, cast(KnownRows, population), self.labelled)
        elif is_weighted:
            models = estimates.shared_models(question, population)
            found = estimates.in_shared_groups(question, models, population.design, population.size)
        else:
            found = estimates.in_target_groups(question, cast(KnownRows, population))
        answers = estimates.answers(question, found, self.level, not self.is_exact)
        return Section(outcome, groups, answers, weightings)

    def sections(
        self, outcomes: list[Outcome], groupings: list[list[Given]], read: list[list[Variable]]
    ) -> list[Section]:
        for outcome in outcomes:
            self._check(outcome)
        found = list(map(self._groups, groupings, read))
        return [self._section(outcome, groups) for outcome in outcomes for groups in found]
