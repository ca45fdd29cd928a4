"""The effect of a binary treatment, by augmented inverse-probability weighting."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._diagnostics.verdict import Concern, Problem
from dratio._inference import outcome_model
from dratio._inference.arms import ARMS, Study
from dratio._inference.design import Design
from dratio._inference.estimates import Question
from dratio._inference.groups import Groups
from dratio._inference.intervals import Answer, Estimate, Scale, contrast, influence, slope
from dratio._inference.statistics import Statistic
from dratio._inference.tables import Section
from dratio._inference.variables import Outcome
from dratio._inference.weighting import Weighting

_NEARLY_DETERMINED = 0.01
_DETERMINED = 0.001
"""Shares of the variance of the outcome's ranks that one covariate leaves unexplained."""
_FEWEST_VARIED = 10
_RISK_PER_DEVIATION = 0.91
"""The log risk ratio that VanderWeele and Ding take for a difference of one standard deviation."""


def _leaks(table: Dataset, outcome: Outcome, values: Array) -> list[Concern]:
    """A covariate that all but determines the outcome, in whatever way, was made from it.

    Rows that are neighbours in it then have nearly the same outcome, but for one step.
    """
    sample = table.sample()
    sample = sample.take(np.flatnonzero(outcome.known[row_numbers(sample)]))
    ranks = stats.rankdata(values[row_numbers(sample)])
    if table.layout.sparse or (ranks != np.median(ranks)).sum() < _FEWEST_VARIED:
        return []
    steps = np.diff(ranks[np.argsort(dense(sample.rows), axis=0, kind="stable")], axis=0) ** 2
    unexplained = (steps.sum(axis=0) - steps.max(axis=0)) / (2 * len(steps) * ranks.var())
    if unexplained.min() > _NEARLY_DETERMINED:
        return []
    name = table.encoding.column_origins()[unexplained.argmin()]
    message = (
        f"The covariate {name!r} all but determines the outcome {outcome.name!r}, so no effect is "
        "left to find. If it was measured after the treatment, take it out of the columns."
    )
    warn(message)
    return [
        Concern(
            Problem.LEAK if unexplained.min() < _DETERMINED else Problem.SUSPECT_VALUES, message
        )
    ]


def _arm_mean(
    arm: int,
    question: Question,
    group: int,
    population: Array,
    values: Array,
    predicted: Array,
    design: Design,
) -> Estimate:
    """The population's mean prediction, corrected by the arm's weighted residuals."""
    shares, what = question.shares(group), f"{ARMS[arm].removeprefix('the ')} rows"
    if not shares.any() or not population.any():
        return Estimate.lacking("The group lacks rows with a known outcome in one of the arms.")
    residuals, mean = values - predicted, population @ predicted
    errors = population * (predicted - mean)
    errors += influence(shares, residuals - shares @ residuals, shares)
    found = Estimate.of(mean + shares @ residuals, errors, design, shares, what)
    return question.described(found, int(np.count_nonzero(shares)), values, shares)


def _e_value(treated: float, untreated: float, deviation: float | None) -> float:
    """The weakest confounding, as a risk ratio with both, that could explain the estimate away."""
    with np.errstate(all="ignore"):
        ratio = np.divide(max(treated, untreated), min(treated, untreated))
        if deviation is not None:
            ratio = np.exp(_RISK_PER_DEVIATION * np.divide(abs(treated - untreated), deviation))
        return float(ratio + np.sqrt(ratio * (ratio - 1)))


def _heterogeneity(parts: Sequence[tuple[float, float, float, Array]]) -> float | None:
    """The p-value of Wald's test that all groups have one effect, with Welch's degrees of freedom.

    Each part has a group's effect, its variance and degrees of freedom, and its clusters' errors.
    """
    parts = [part for part in parts if np.isfinite(part[0]) and 0 < part[1] < np.inf]
    if (count := len(parts)) < 2:
        return None
    effects, variances, degrees, errors = map(np.array, zip(*parts, strict=True))
    covariance = errors @ errors.T
    np.fill_diagonal(covariance, variances)
    versus_last = np.eye(count)[:-1] - np.eye(count)[-1]
    differences = versus_last @ effects
    wald = differences @ np.linalg.pinv(versus_last @ covariance @ versus_last.T) @ differences
    welch = (1 - 1 / variances / (1 / variances).sum()) ** 2 @ (1 / degrees) / (count**2 - 1)
    return float(
        stats.f.sf(wald / (count - 1) / (1 + 2 * (count - 2) * welch), count - 1, 1 / (3 * welch))
    )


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
    if missing := int((~outcome.known).sum()):
        warn(
            f"The outcome {outcome.name!r} is missing in {missing:,} of {len(outcome.values):,} "
            "rows. The rest of each arm is weighted to stand for them, which is right if the "
            "covariates explain which are missing."
        )


def _section(
    study: Study,
    outcome: Outcome,
    weightings: Sequence[Weighting],
    groups: Groups,
    design: Design,
    level: float,
    scale: Scale,
) -> tuple[Section, list[float | None]]:
    """The effects; and for each column of the outcome, the p-value that the groups' are equal."""
    weights = [each.weights for each in weightings[:2]]
    questions = [Question(outcome, each, groups, Statistic()) for each in weights]
    # An arm that is the whole population needs no model: its predictions would cancel.
    whole = [
        study.estimand == name and outcome.known[rows].all()
        for name, rows in zip(("ATC", "ATT"), study.arms, strict=True)
    ]
    answers: dict[tuple[int, int], Answer] = {}
    tests = []
    for column in range(len(outcome.labels)):
        values, parts = outcome.column(column), []
        concerns = (*outcome.concerns, *_leaks(study.table, outcome, values))
        modelled = [arm for arm in (0, 1) if not whole[arm]]
        predictions = outcome_model.of_arms(study.table, values, weights, design, modelled)
        for group in range(len(groups.keys)):
            population = study.population * (groups.of_row == group)
            population /= population.sum() or 1.0
            untreated, treated = (
                _arm_mean(
                    arm,
                    questions[arm],
                    group,
                    population,
                    values,
                    predictions.get(arm, values),
                    design,
                )
                for arm in (0, 1)
            )
            found = contrast(
                treated.doubted(*concerns), untreated, treated.correlation(untreated), level, scale
            )
            means = treated.limits(0)[1], untreated.limits(0)[1]
            spread = (
                sum(each.simple_variance * (each.rows - 1) for each in (treated, untreated)) / 2
            )
            figures = {
                "mean_treated": means[0],
                "mean_untreated": means[1],
                "p_value": found.figures["p_value"],
                "e_value": _e_value(*means, None if outcome.is_share else abs(spread) ** 0.5),
            }
            first = {name: value for name, value in found.figures.items() if name not in figures}
            answers[column, group] = replace(found, figures=first | figures)
            if len(groups.keys) > 1 and treated.variance + untreated.variance > 0:
                with np.errstate(all="ignore"):
                    errors = (
                        slope(means[0], scale) * treated.errors
                        - slope(means[1], scale) * untreated.errors
                    )
                    effect = (
                        first["estimate"] if scale == "difference" else np.log(first["estimate"])
                    )
                degrees = max(treated.degrees_of_freedom, untreated.degrees_of_freedom)
                parts.append(
                    (
                        effect,
                        float(errors @ errors),
                        degrees,
                        errors[: len(errors) * design.clustered].copy(),
                    )
                )
        tests.append(_heterogeneity(parts))
    return Section(outcome, groups, answers, weightings), tests


def sections(
    study: Study,
    outcomes: Sequence[Outcome],
    groups: Groups,
    design: Design,
    level: float,
    scale: Scale,
) -> tuple[list[Section], dict[str, float | None]]:
    """Outcomes that are missing in the same rows share their weights."""
    weightings: dict[bytes, list[Weighting]] = {}
    found, tests = [], {}
    for outcome in outcomes:
        _check(study, outcome, scale)
        if (known := np.packbits(outcome.known).tobytes()) not in weightings:
            weightings[known] = study.weightings(outcome.known)
        section, own = _section(study, outcome, weightings[known], groups, design, level, scale)
        found.append(section)
        for label, p_value in zip(outcome.labels, own, strict=True):
            tests[f"{outcome.name}, {label}".removesuffix(", ")] = p_value
    return found, tests
