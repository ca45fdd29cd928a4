"""Putting each outcome and each grouping of an `estimate` to the method that suits it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, warn
from dratio._core.records import Array, Matrix
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import encoder
from dratio._data.schema.encoding import Encoding
from dratio._data.targets.terms import column_of
from dratio._inference import estimates, target_means
from dratio._inference.design import Design
from dratio._inference.estimates import Estimates, Question, TargetGroups
from dratio._inference.groups import Groups
from dratio._inference.population import KnownRows, Population
from dratio._inference.replicates import Replicates
from dratio._inference.roles import Given
from dratio._inference.statistics import Statistic
from dratio._inference.tables import Section
from dratio._inference.variables import Outcome, Variable
from dratio._inference.weighting import Weighting

DROP_ADVICE = 'If the question was put to some rows only, say missing="drop" (--missing drop).'


@dataclass(frozen=True)
class Custom:
    """A statistic that is a function of the table and the weights."""

    function: Callable[[pd.DataFrame, Array], float]
    table: pd.DataFrame
    replicates: Callable[[Weighting], Replicates]


def _on_rows(
    function: Callable[[pd.DataFrame, Array], float],
    table: pd.DataFrame,
    rows: Array,
    weights: Array,
) -> float:
    return float(function(table if rows.all() else table[rows], weights[rows]))


@dataclass(frozen=True)
class Inquiry:
    population: Population
    weigh: Callable[[Array | None], Weighting]
    """Weights for just these rows, or for all."""
    design_weights: Array
    statistic: Statistic | Custom
    level: float
    versus: object
    is_exact: bool
    """The answers must be those of the weights for all rows, with no correction by a model."""
    drops_missing: bool
    labelled: Sample | None
    _weightings: dict[bytes, Weighting] = field(default_factory=dict)

    @property
    def is_weighted(self) -> bool:
        """Some answer so far has rested on weights, and not on a model alone."""
        return bool(self._weightings)

    def weighting(self, rows: Array | None = None) -> Weighting:
        """Outcomes that are missing in the same rows share their weights."""
        if rows is not None and (rows | (self.design_weights == 0)).all():
            rows = None
        if (name := b"" if rows is None else np.packbits(rows).tobytes()) not in self._weightings:
            self._weightings[name] = self.weigh(
                rows if rows is None else rows & (self.design_weights != 0)
            )
        return self._weightings[name]

    def _check(self, outcome: Outcome) -> None:
        if (known := np.count_nonzero(self.design_weights[outcome.known])) < 2:
            raise InputError(
                f"The outcome {outcome.name!r} is known in {known} row(s) with a weight above "
                "zero. An estimate needs at least two."
            )
        if outcome.levels and getattr(self.statistic, "quantile", None):
            raise InputError(f"The outcome {outcome.name!r} is text, so it has no quantiles.")
        if not self.drops_missing and (missing := int((~outcome.known).sum())):
            fate = "They are left out, and the others keep their weights."
            if not self.is_exact:
                fate = (
                    "The others are weighted to stand for them, which is right if the covariates "
                    "explain which are missing."
                )
            warn(
                f"The outcome {outcome.name!r} is missing in {missing:,} of {len(outcome.known):,} "
                f"rows. {fate} {DROP_ADVICE}"
            )

    def _groups(
        self, by: Sequence[Given], variables: list[Variable]
    ) -> tuple[Groups, TargetGroups | None]:
        """With the target's shares in them, if it has their columns."""
        population, rows = self.population, len(self.design_weights)
        names = (
            population.target.encoding.column_names() if isinstance(population, KnownRows) else []
        )
        is_shared = bool(names) and all(
            each.place != "beside" and each.name in names for each in by
        )
        only_target = [each.name for each in by if each.place == "target"]
        if not is_shared or isinstance(self.statistic, Custom):
            if only_target or self.labelled:
                raise InputError(
                    "With labelled rows, or a group that only the target has, the target needs "
                    "every column of `by`. Add them to it, or take them out."
                )
            return Groups.of(variables, rows), None
        population = cast(KnownRows, population)
        source, target, positions = (
            population.source,
            population.target,
            tuple(names.index(each.name) for each in by),
        )
        columns = [target.encoding.columns[k] for k in positions]
        if only_target:
            variables = [
                Variable(column, np.zeros(0), pd.Series(), each.sample)
                for column, each in zip(columns, by, strict=True)
            ]
        else:
            own = (source.apply(partial(column_of, k), "groups") for k in positions)
            variables = [
                replace(v, column=c, values=x)
                for v, c, x in zip(variables, columns, own, strict=True)
            ]
        functions = estimates.window_functions(population) if only_target else []
        census = target_means.scan(target, functions, source.layout.columns, positions)
        groups, places = Groups.of(variables, rows, positions).including(census.keys)
        return groups, TargetGroups(
            census, {g: k for k, g in enumerate(places.tolist())}, population.size or 0.0
        )

    def _from_labels(self, question: Question, target: TargetGroups) -> tuple[Question, Estimates]:
        """The labelled rows take the source's place, and the source only lends its model."""
        population, sample, outcome = (
            cast(KnownRows, self.population),
            cast(Sample, self.labelled),
            question.outcome,
        )
        rows: Matrix = encoder.apply(population.target.encoding, sample).collect().rows
        alone = Encoding(1, (outcome.name,), (outcome.encoded,))
        labels = Outcome(
            outcome.encoded,
            column_of(0, encoder.apply(alone, sample).collect().rows),
            outcome.levels,
        )
        usable = np.isin(labels.values, list(labels.levels)) if labels.levels else labels.known
        if not usable.all():
            raise InputError(
                f"In row {usable.argmin() + 1} of {sample.title}, {outcome.name!r} is missing or "
                "has a level that the source lacks. Every labelled row needs its outcome."
            )
        keys = np.asarray(rows[:, list(question.groups.positions or ())])
        groups, places = question.groups.including(keys)
        if len(groups.keys) > len(question.groups.keys):
            raise InputError(f"Some rows of {sample.title} are in a group that the target lacks.")
        own = replace(
            question,
            outcome=labels,
            weights=np.ones(len(keys)),
            groups=replace(groups, of_row=places),
        )
        models = estimates.labelled_models(question, population, labels, rows)
        return own, estimates.in_shared_groups(
            own, models, target, Design.of(len(keys), None, None)
        )

    def _section(self, outcome: Outcome, groups: Groups, target: TargetGroups | None) -> Section:
        population, statistic = self.population, self.statistic
        is_domain = (self.drops_missing or self.is_exact) and not outcome.known.all()
        needs_weights = not self.labelled and len(groups.of_row)
        if needs_weights:
            try:
                weighting = self.weighting(None if is_domain else outcome.known)
            except InputError as error:
                if is_domain or outcome.known.all():
                    raise
                raise InputError(
                    f"In the rows that have {outcome.name!r}: {error} {DROP_ADVICE}"
                ) from error
        elif is_domain:
            raise InputError(
                'missing="drop" cannot go with labelled rows, or with a group that only the target '
                "has. Keep just the rows that were asked, in both samples."
            )
        else:
            weighting = Weighting(self.design_weights * outcome.known, "good")
        reference = None if self.versus is None else groups.find(self.versus)
        plain = Statistic() if isinstance(statistic, Custom) else statistic
        question = Question(outcome, weighting.weights, groups, plain, reference)
        if isinstance(statistic, Custom):
            question = replace(question, outcome=(outcome := replace(outcome, levels={})))
            found = estimates.from_replicates(
                question,
                partial(_on_rows, statistic.function, statistic.table),
                statistic.replicates(weighting),
            )
        elif target is None or is_domain:
            found = estimates.in_source_groups(question, population)
        elif self.labelled:
            question, found = self._from_labels(question, target)
        elif needs_weights:
            models = estimates.shared_models(question, population)
            found = estimates.in_shared_groups(question, models, target, population.design)
        else:
            found = estimates.in_target_groups(question, cast(KnownRows, population), target)
        return Section(
            outcome,
            groups,
            estimates.answers(question, found, self.level, not self.is_exact),
            [weighting],
        )

    def sections(
        self,
        outcomes: Sequence[Outcome],
        groupings: Sequence[Sequence[Given]],
        variables: Sequence[list[Variable]],
    ) -> list[Section]:
        for outcome in outcomes:
            self._check(outcome)
        found = list(map(self._groups, groupings, variables))
        return [self._section(outcome, *groups) for outcome in outcomes for groups in found]
