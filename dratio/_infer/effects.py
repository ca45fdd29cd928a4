"""The effect of a binary treatment, by augmented inverse-probability weighting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from dratio._checks.verdict import Concern, Doubt, worst
from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data.variables import Outcome
from dratio._engine.row_values import summed
from dratio._infer import intervals, outcome_model, outcomes
from dratio._infer.arms import ARMS, Study
from dratio._infer.estimate import groups_of
from dratio._infer.groups import Groups
from dratio._infer.intervals import Answer, Estimate, Scale, influence, slope
from dratio._infer.question import Question
from dratio._infer.tables import Section

_SUSPECT, _NEARLY_DETERMINED, _DETERMINED = 0.04, 0.01, 0.001
"""Thresholds on the share of the variance of the outcome's ranks that one covariate leaves."""
_FEWEST_VARIED = 10
_EMPTIED = 1e-5
"""A margin of 0 leaves a group under this much of its weight, though never quite none."""
_RISK_PER_DEVIATION = 0.91
"""The log risk ratio that VanderWeele and Ding take for a difference of one standard deviation."""


def _unexplained(rows: Array, ranks: Array) -> Array:
    """For each column, the variance of the ranks among rows that are neighbours in it.

    The largest step is left out, since an event that a column decides has just one.
    """
    steps = np.diff(ranks[np.argsort(rows, axis=0, kind="stable")], axis=0) ** 2
    return np.asarray((steps.sum(axis=0) - steps.max(axis=0, initial=0)) / (2 * max(len(steps), 1)))


def _leaks(study: Study, outcome: Outcome, values: Array) -> list[Concern]:
    """Flag a covariate that all but determines the outcome, and so may have been made from it.

    It is not flagged if the treatment explains most of what the covariate leaves.
    """
    table, sample = study.table, study.table.sample()
    sample = sample.take(np.flatnonzero(outcome.known[row_numbers(sample)]))
    ranks = stats.rankdata(values[row_numbers(sample)])
    if table.layout.sparse or (ranks != np.median(ranks)).sum() < _FEWEST_VARIED:
        return []
    rows, is_treated = dense(sample.rows), study.arms[1][row_numbers(sample)]
    left = _unexplained(rows, ranks)
    in_arms = sum(
        arm.mean() * _unexplained(rows[arm], ranks[arm]) for arm in (is_treated, ~is_treated)
    )
    shares = np.where(2 * in_arms >= left, left / ranks.var(), np.inf)
    if shares.min() > (_NEARLY_DETERMINED if study.problem.names_covariates else _SUSPECT):
        return []
    name = table.encoding.column_origins()[shares.argmin()]
    found = f"The covariate {name!r} all but determines the outcome {outcome.name!r}"
    if not study.problem.names_covariates:
        raise InputError(
            f"{found}, so it may have been made from it. List the covariates in columns= "
            "(--columns), and leave out whatever was measured after the treatment."
        )
    message = f"{found}. If it was measured after the treatment, take it out of the columns."
    return [Concern(Doubt.LEAK if shares.min() < _DETERMINED else Doubt.SUSPECT_VALUES, message)]


def _arm_mean(
    arm: int, question: Question, column: int, group: int, study: Study, predicted: Array
) -> Estimate:
    """The population's mean prediction, corrected by the arm's weighted residuals.

    In another population, that mean is itself estimated as any outcome's would be.
    """
    shares, values = question.shares(group), question.outcome.column(column)
    inside = question.groups.of_row == group
    if not shares.any() or (size := study.population @ inside) <= 0:
        return Estimate.lacking("The group lacks rows with a known outcome in one of the arms.")
    residuals, mean = values - predicted, study.population @ (inside * predicted) / size
    overall = study.population / (total := study.population.sum())
    spread, model = inside * (predicted - mean) * total / size, None
    if study.transport is None:
        errors = overall * spread
    else:
        count = 2 * len(question.outcome.labels) * len(question.groups.keys)
        model = next(outcome_model.models(study.transport.problem, [spread], count, overall))
        errors = influence(overall, model.residuals, model.leverage)
        mean += model.means[0] + overall @ model.residuals
    errors += influence(shares, residuals - shares @ residuals, shares)
    found = Estimate.of(mean + shares @ residuals, errors, study.design, shares)
    about = [replace(c, message=f"Among {ARMS[arm]}, {c.message.lower()}") for c in found.concerns]
    found = question.described(replace(found, concerns=tuple(about)), values, shares)
    return (found if model is None else model.with_target_error(found, None)).corrected()


def _e_value(treated: Estimate, untreated: Estimate, codes: Array) -> float:
    """The E-value: the weakest confounding, as a risk ratio, that could explain the effect away.

    `codes` are the two values of an outcome that has no others. The higher marks the event.
    """
    low, high = np.sort([treated.value, untreated.value])
    variance = np.mean([arm.simple_variance * (arm.rows - 1) for arm in (treated, untreated)])
    with np.errstate(all="ignore"):
        if treated.kind == "share" or len(codes):
            none = codes[0] if len(codes) else 0.0
            ratio = np.divide(high - none, max(low - none, 0.0))
        else:
            ratio = np.exp(_RISK_PER_DEVIATION * (high - low) / np.sqrt(variance))
        return float(ratio + np.sqrt(ratio * (ratio - 1)))


def _two_values(values: Array) -> Array:
    """The lowest and the highest value if there are no others, or else nothing."""
    ends = np.array([np.nanmin(values), np.nanmax(values)])
    return ends[:0] if ((values > ends[0]) & (values < ends[1])).any() else ends


def _answer(
    treated: Estimate, untreated: Estimate, level: float, scale: Scale, codes: Array
) -> Answer:
    found = intervals.contrast(treated, untreated, treated.correlation(untreated), level, scale)
    figures = found.figures | {"mean_treated": treated.value, "mean_untreated": untreated.value}
    figures |= {"p_value": figures.pop("p_value"), "e_value": _e_value(treated, untreated, codes)}
    return replace(found, figures=figures)


@np.errstate(all="ignore")
def _as_difference(treated: Estimate, untreated: Estimate, scale: Scale, tied: bool) -> Estimate:
    """The effect, or a ratio's log, with the variance that its interval implies.

    `tied` says that clusters or a target tie one group's error to another's.
    """
    correlation = treated.correlation(untreated)
    limits = intervals.contrast_limits(treated.limits(2), untreated.limits(2), correlation, scale)
    low, value, high = (np.array if scale == "difference" else np.log)(limits)
    errors = np.zeros(0)
    if tied and np.isfinite(high - low):
        errors = slope(treated.value, scale) * treated.errors
        errors -= slope(untreated.value, scale) * untreated.errors
    degrees = max(treated.degrees_of_freedom, untreated.degrees_of_freedom)
    return Estimate(value, (high - low) ** 2 / 16, degrees, errors)


def _products(columns: Array) -> Array:
    return np.asarray(columns.T @ columns)


def _heterogeneity(effects: Sequence[Estimate]) -> float | None:
    """The p-value of Wald's test that all groups have one effect, with Welch's correction."""
    effects = [each for each in effects if np.isfinite(each.value) and 0 < each.variance < np.inf]
    if (count := len(effects)) < 2:
        return None
    variances = np.array([each.variance for each in effects])
    errors = np.column_stack([each.errors for each in effects])
    covariance = summed(_products, errors)
    np.fill_diagonal(covariance, variances := np.maximum(variances, covariance.diagonal()))
    versus_last = np.eye(count)[:-1] - np.eye(count)[-1]
    differences = versus_last @ [each.value for each in effects]
    wald = differences @ np.linalg.pinv(versus_last @ covariance @ versus_last.T) @ differences
    others = 1 - 1 / variances / (1 / variances).sum()
    welch = others**2 @ [1 / each.degrees_of_freedom for each in effects] / (count**2 - 1)
    statistic = wald / (count - 1) / (1 + 2 * (count - 2) * welch)
    return float(stats.f.sf(statistic, count - 1, 1 / (3 * welch)))


def _check(study: Study, outcome: Outcome, scale: Scale) -> None:
    for name, arm in zip(ARMS, study.arms, strict=True):
        if (count := (arm & outcome.known).sum()) < 2:
            raise InputError(
                f"Among {name}, {count} row(s) have a known {outcome.name!r} and a weight above "
                "zero. An effect needs at least two in each arm."
            )
    is_odds = scale == "odds_ratio"
    if not outcome.is_share and (is_odds or (scale == "ratio" and np.nanmin(outcome.values) < 0)):
        raise InputError(
            f"scale={scale!r} needs an outcome that is {'0 or 1' if is_odds else 'never below 0'}, "
            f"unlike {outcome.name!r}. Use the difference."
        )
    outcomes.warn_of_missing(outcome, outcomes.STOOD_FOR)


def groups_in(study: Study) -> tuple[Groups, set[int]]:
    """The groups of the study and of any target, and the numbers of those that the target lacks."""
    by, read = study.problem.roles.groupings[0], study.problem.groupings[0]
    groups = Groups.of(read, study.table.sizes)
    if study.transport is None:
        return groups, set()
    if (target := study.transport.problem.grouped_target) is None:
        sides = study.transport.problem.source.design_weights(), study.population
        before, after = (np.bincount(groups.of_row, each / each.sum()) for each in sides)
        return groups, set(np.flatnonzero(np.abs(after) < _EMPTIED * before).tolist())
    names = target.encoding.column_names()
    shared = [k for k, each in enumerate(by) if each.place != "beside" and each.name in names]
    if not shared:
        return groups, set()
    theirs = groups_of(study.transport.problem, [by[k] for k in shared], [read[k] for k in shared])
    if len(shared) == len(by):
        return theirs, set(range(len(theirs.keys))) - set(theirs.places)
    counts = np.bincount(groups.of_row, 1.0 * np.isin(theirs.of_row, list(theirs.places)))
    return groups, set(np.flatnonzero(counts == 0).tolist())


def section(
    study: Study, outcome: Outcome, groups: Groups, absent: set[int], level: float, scale: Scale
) -> tuple[Section, dict[str, float | None]]:
    """The effects on one outcome, and for each of its columns the p-value of heterogeneity."""
    _check(study, outcome, scale)
    leaks = [_leaks(study, outcome, outcome.column(k)) for k in range(len(outcome.labels))]
    weightings = study.weightings(outcome.known)
    weights, design = [each.weights for each in weightings], study.design
    questions = [Question(outcome, each, groups) for each in weights]
    # An arm that is the whole population needs no model: its predictions would cancel.
    modelled = [k for k in (0, 1) if ((study.arms[k] & outcome.known) != study.members).any()]
    answers, tests, is_tied = {}, {}, design.clustered or study.transport is not None
    codes = np.zeros(0) if outcome.is_share else _two_values(outcome.values)
    for column, label in enumerate(outcome.labels):
        values, effects = outcome.column(column), []
        concerns = (*outcomes.concerns(outcome), *leaks[column])
        predictions = outcome_model.of_arms(
            study.table, values, weights, design, study.problem.seed, modelled
        )
        for group in range(len(groups.keys)):
            untreated, treated = (
                _arm_mean(k, questions[k], column, group, study, predictions.get(k, values))
                if group not in absent
                else Estimate.lacking("The target has no such rows.")
                for k in (0, 1)
            )
            answers[column, group] = _answer(
                treated.doubted(*concerns), untreated, level, scale, codes
            )
            effects.append(_as_difference(treated, untreated, scale, is_tied))
        tests[f"{outcome.name}, {label}".removesuffix(", ")] = _heterogeneity(effects)
    name = "doubly robust, with overlap weights" if study.estimand == "ATO" else "doubly robust"
    verdict = worst(["good", *(each.verdict for each in weightings)])  # A shift is no news here.
    verdicts = dict.fromkeys(range(len(groups.keys)), verdict)
    return Section(outcome, groups, answers, weightings, name, verdicts), tests
