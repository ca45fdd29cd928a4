"""An estimate from start to end: the groups, the weights, the estimator and the intervals."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby

import numpy as np
import pandas as pd

from dratio._checks.verdict import FEW_ROWS, Concern, Doubt, worst
from dratio._core.arrays import column_of
from dratio._core.errors import InputError, note
from dratio._data import answer_options
from dratio._data.problem import Problem
from dratio._data.roles import Assigned
from dratio._data.support import Unsupported
from dratio._data.variables import Outcome, Variable, as_outcome
from dratio._engine import progress
from dratio._infer import estimators, outcomes, target_means
from dratio._infer.estimators import Estimates, Estimator
from dratio._infer.groups import Groups
from dratio._infer.intervals import Answer, Estimate, contrast, sign_of_difference
from dratio._infer.question import Question, Statistic
from dratio._infer.replicates import Replicates
from dratio._infer.tables import Cell, Section
from dratio._infer.weighting import Weighting, Weightings
from dratio._read.names import key, listed

_DROP_ADVICE = 'If the question was put to some rows only, say missing="drop" (--missing drop).'
_NO_COVARIATES = (
    "Those rows are left out. To weight the others to stand for them, name the covariates in "
    "`columns` (--columns)."
)
_NO_REFERENCE = "The source has no rows like these in the group that `versus` names."
_MOST_COMPARED = 60
"""The most groups of one variable that a banner tests against each other."""
_WAVE = re.compile(r"((survey|fieldwork|interview) )?(wave|round|sweep|period|quarter|month)( id)?")


@dataclass(frozen=True)
class Asked:
    """The arguments of `dratio.estimate` that are not part of the `Problem`."""

    statistic: Statistic
    level: float
    versus: object
    drops_missing: bool
    has_weighter: bool
    """Whether the answers must be exactly those of the weights, with no correction by a model."""
    hides_missing: bool = False
    """Whether groups whose value is missing are left out of the table."""


def _chosen(problem: Problem, asked: Asked, groups: Groups) -> Estimator:
    if asked.statistic.function is not None:
        return estimators.bootstrap
    if problem.labelled is not None:
        return estimators.prediction_powered
    if not len(groups.of_row):
        return estimators.model_based
    if asked.has_weighter:
        return estimators.weighted
    if problem.margins is not None:
        return estimators.calibration
    return estimators.design_based if problem.target is None else estimators.doubly_robust


def _check(outcome: Outcome, weightings: Weightings, asked: Asked) -> None:
    if (known := np.count_nonzero(outcome.known & (weightings.design_weights != 0))) < 2:
        raise InputError(
            f"The outcome {outcome.name!r} is known in {known} row(s) with a weight above "
            "zero. An estimate needs at least two."
        )
    if outcome.levels and asked.statistic.quantile:
        raise InputError(f"The outcome {outcome.name!r} is text, so it has no quantiles.")
    if not asked.drops_missing:
        fate = outcomes.STOOD_FOR if weightings.problem.has_covariates else _NO_COVARIATES
        outcomes.warn_of_missing(outcome, f"{fate} {_DROP_ADVICE}")


def groups_of(
    problem: Problem, by: Sequence[Assigned], read: Sequence[Variable], uses_target: bool = True
) -> Groups:
    """The groups of one grouping, with the target's shares in them if it has their columns."""
    rows, target = problem.source.sizes, problem.grouped_target if uses_target else None
    names = target.encoding.column_names() if target else []
    is_only_targets = any(each.place == "target" for each in by)
    if target is None or any(each.place == "beside" or each.name not in names for each in by):
        if is_only_targets or problem.labelled:
            raise InputError(
                "With labelled rows, or a group that only the target has, the target needs "
                "every column of `by`. Add them to it, or take them out."
            )
        return Groups.of(read, rows)
    if not by:
        return replace(Groups.of([], rows), places={0: 0})
    positions, variables = tuple(names.index(each.name) for each in by), []
    for number, (each, k) in enumerate(zip(by, positions, strict=True)):
        column = target.encoding.columns[k]
        if is_only_targets:
            variables.append(Variable(column, np.zeros(0), pd.Series(), each.sample))
        else:  # The codes must be those that the target has.
            values = problem.source.apply(partial(column_of, column=k), "groups")
            variables.append(replace(read[number], column=column, values=values))
    source = problem.source
    unsupported = Unsupported.by(source.sample(), source.moments().mean, source.encoding)
    found = target_means.scan(problem, [unsupported], positions)
    groups, numbers = Groups.of(variables, rows).including(found.keys)
    # Rows whose group is unknown are in no group of the target, and so get no answer.
    hidden = set(np.flatnonzero(np.isnan(groups.keys).any(axis=1)).tolist()) - set(numbers.tolist())
    return replace(
        groups,
        hidden=frozenset(hidden),
        positions=positions,
        places={group: place for place, group in enumerate(numbers.tolist())},
        target_shares=found.shares,
        beyond=found.means[:, 0],
    )


def _weighting(outcome: Outcome, weightings: Weightings, asked: Asked) -> Weighting:
    if asked.drops_missing or outcome.known.all():
        return weightings.of()
    try:
        return weightings.of(outcome.known)
    except InputError as error:
        message = f"In the rows that have {outcome.name!r}: {error} {_DROP_ADVICE}"
        raise InputError(message) from error


def _replicates(weightings: Weightings, weighting: Weighting) -> Replicates:
    """Replicates of the weights. They are weighted again only if the fit's target is at hand."""
    problem, weights = weightings.problem, weighting.weights
    if problem.parts is None and (weighting.checks is None or not problem.has_target):
        if problem.has_covariates:
            note("The replicates were not weighted again, so the interval may be too wide.")
        return Replicates(weights, problem.design, problem.seed)
    return Replicates.of(weights, weightings.settings.constraints, problem, weights != 0)


def _compared(estimates: Mapping[int, Estimate], level: float) -> dict[int, tuple[int, ...]]:
    """For each group, the other groups whose estimates are significantly lower."""
    lower: dict[int, tuple[int, ...]] = dict.fromkeys(estimates, ())
    for a, b in combinations(estimates, 2):
        if sign := sign_of_difference(estimates[a], estimates[b], level):
            lower[a if sign > 0 else b] += (b if sign > 0 else a,)
    return lower


def _answers(
    question: Question, estimates: Estimates, level: float, is_banner: bool
) -> dict[Cell, Answer]:
    """Each estimate's interval, or that of its difference from its reference group's."""
    found, correlations, reference = {}, {}, Estimate()
    concerns, references = outcomes.concerns(question.outcome), question.references
    sizes = {k: question.effective_size(k) for k in question.order} if is_banner else {}
    tested = {k for k in sizes if sizes[k] >= FEW_ROWS and k not in question.groups.hidden}
    tested = tested if len(tested) <= _MOST_COMPARED and references is None else set()
    lower: dict[Cell, tuple[int, ...]] = {}
    for column, cells in groupby(estimates, lambda each: each[0][0]):
        compared: dict[int, Estimate] = {}  # Errors are large, so only one column's are held.
        for cell, estimate in cells:
            if references is not None and references[cell[1]] in (cell[1], -1):
                reference = estimate
            correlations[cell] = estimate.correlation(reference)
            found[cell] = replace(estimate, errors=np.zeros(0)).doubted(*concerns)
            compared |= {cell[1]: estimate} if cell[1] in tested else {}
        lower |= {(column, group): own for group, own in _compared(compared, level).items()}
    if question.outcome.has_one_level_a_row and not question.statistic.is_total:
        sums = np.bincount([group for _, group in found], [e.value for e in found.values()])
        found = {at: replace(e, value=e.value / (sums[at[1]] or 1)) for at, e in found.items()}

    def answer(column: int, group: int) -> Answer:
        rows, own = question.inside(group), found[column, group]
        if references is None:
            size, exceeds = sizes.get(group, np.nan), lower.get((column, group), ())
            counted = replace(own.answer(level), rows=question.count(rows))
            return replace(counted, effective_rows=size, exceeds=exceeds)
        other = found.get((column, references[group]), Estimate.lacking(_NO_REFERENCE))
        difference = contrast(own, other, correlations[column, group], level)
        return replace(difference, rows=question.count(rows | question.inside(references[group])))

    return {at: answer(*at) for at in found if references is None or references[at[1]] != at[1]}


def _verdicts(question: Question, weighting: Weighting, problem: Problem) -> dict[int, str]:
    """The verdict on the weights of each group, and of any that it is compared with."""
    groups, references = question.groups, question.references
    if problem.parts is None:
        return dict.fromkeys(question.order, weighting.verdict)
    own = {k: weighting.verdict_on(groups.of_row == k, problem.parts) for k in question.order}
    if references is None:
        return own
    return {k: worst([verdict, own.get(references[k], verdict)]) for k, verdict in own.items()}


def _pooled_waves(problem: Problem, groups: Groups) -> list[Concern]:
    """Concerns about waves that were weighted together, since each keeps some imbalance."""
    weighted_on = set(map(key, problem.covariates))
    return [
        Concern(
            Doubt.UNCHECKED,
            f"The groups of {name!r} were weighted together, so no single one need match the "
            f"target. If each should, use --weight-by {name}, or weighter=dratio.Grouped(by="
            f"{name!r}).",
        )
        for name in (each.name for each in groups.variables)
        if problem.has_target and _WAVE.fullmatch(key(name)) and key(name) not in weighted_on
    ]


def _section(weightings: Weightings, asked: Asked, outcome: Outcome, groups: Groups) -> Section:
    problem, used = weightings.problem, []
    estimator = _chosen(problem, asked, groups)
    if estimator not in (estimators.prediction_powered, estimators.model_based):
        used = [_weighting(outcome, weightings, asked).doubted(_pooled_waves(problem, groups))]
    elif asked.drops_missing and not outcome.known.all():
        raise InputError(
            'missing="drop" cannot go with labelled rows, or with a group that only the target '
            "has. Keep just the rows that were asked, in both samples."
        )
    weights = used[0].weights if used else weightings.design_weights * outcome.known
    waves = problem.roles.names("weighting group")
    references = None if asked.versus is None else groups.references(asked.versus, waves)
    population = problem.population if asked.statistic.is_total else None
    question = Question(outcome, weights, groups, asked.statistic, references, population)
    if not asked.drops_missing:
        problem = replace(problem, design=problem.design.answered_by(outcome.known))
    if estimator is estimators.bootstrap:
        outcome = replace(outcome, levels={}, combinations=())
        replicates = replace(_replicates(weightings, used[0]), design=problem.design)
        question = replace(question, outcome=outcome, replicates=replicates)
    found = estimator(problem, question)
    verdicts = _verdicts(question, used[0], problem) if used else {}
    if estimator is estimators.prediction_powered:
        question = estimators.put_to_labelled_rows(problem, question)
    answers = _answers(question, found, asked.level, problem.roles.is_banner)
    return Section(outcome, groups, answers, used, estimators.NAMES[estimator], verdicts)


def _require_sizes(problem: Problem) -> None:
    """Refuse a total if the population, or a group weighted on its own, has no known size."""
    if problem.population is None:
        raise InputError(
            "A total needs the size of the population, and neither the target nor the design "
            "weights state one: shares, percentages and rescaled weights do not, and neither does "
            "a target that is smaller than the sample implies. Give it as population= "
            "(--population)."
        )
    shown = problem.roles.names("weighting group") & problem.roles.names("group")
    is_stated = problem.parts is None or problem.parts.are_scaled
    if shown and not is_stated and problem.population != problem.source.moments().mass:
        raise InputError(
            f"Each group of {listed(sorted(shown))} was weighted on its own, and the target does "
            "not say whether it stands for the whole population, as a wave does, or for a part, "
            "as a state does. Give the margins that column too, with each group's totals."
        )


def sections(weightings: Weightings, asked: Asked) -> list[Section]:
    """The answers for each of the problem's outcomes, in each of its groupings."""
    problem = weightings.problem
    if asked.statistic.is_total:
        _require_sizes(problem)
    wanted = [as_outcome(each, bool(asked.statistic.quantile)) for each in problem.outcomes]
    if asked.statistic.function is None:
        wanted = answer_options.completed(wanted, problem.outcomes)
    for outcome in wanted:
        _check(outcome, weightings, asked)
    progress.begin("estimating", passes=3 * len(wanted))
    uses_target = problem.margins is None and asked.statistic.function is None
    grouping = partial(groups_of, problem, uses_target=uses_target)
    grouped = map(grouping, problem.roles.groupings, problem.groupings)
    groupings = [each.without_missing() if asked.hides_missing else each for each in grouped]
    return [_section(weightings, asked, each, groups) for each in wanted for groups in groupings]
