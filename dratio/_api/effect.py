"""`dratio.effect`: the effect of a binary treatment, from observed rows."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast, get_args

from dratio._api import options
from dratio._api.answers import Answers
from dratio._api.base import settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.job import Job, job
from dratio._core.errors import InputError, note
from dratio._data import design_columns
from dratio._data.inputs import Inputs
from dratio._data.problem import Problem
from dratio._data.variables import Variable, as_outcome
from dratio._engine import progress
from dratio._infer import arm_balance, arms, effects, tables
from dratio._infer.arms import POPULATIONS, Study
from dratio._infer.intervals import Scale
from dratio._learn.fit import Settings
from dratio._read.names import key, listed
from dratio._write import destinations, writers

_LEARNERS = ("trees", "additive")
"""The learners of the arms' weights.

More would double the cost, for detail that the outcome model corrects anyway.
"""


def _check(inputs: Inputs) -> None:
    roles = inputs.roles
    if roles.treatment is None or roles.is_banner:
        raise InputError(
            "An effect needs a treatment. Its `by` must be one column or a list of columns, and "
            "not a list of lists."
        )
    roles.require_outcomes()
    for name in roles.names("group", place="target"):
        raise InputError(f"Only the target has {name!r}. Groups of an effect must be in the study.")
    measured = roles.names("outcome", "treatment")
    for name in inputs.margins.variables if inputs.margins else ():
        if key(name) in map(key, measured):
            raise InputError(
                f"Column {name!r} is the treatment or an outcome. Take it out of the margins."
            )


def _study(
    work: Job, inputs: Inputs, settings: Settings, estimand: str | None, treated: object
) -> tuple[Study, Problem, object]:
    """The study, its problem before any weighting to a target, and the value of the treated."""
    estimand, inputs = estimand or "ATT", design_columns.completed(inputs)
    question = {"the question": (estimand, treated), "random_state": settings.seed}
    population = None
    if inputs.has_target:
        question["the study"] = inputs.without_target().identity()
        population = work.problem(
            inputs.on_shared_columns(), settings, question, for_intervals=True
        )
        problem = Problem.of(inputs.without_target(), settings.seed, for_intervals=True)
    else:
        problem = work.problem(inputs, settings, question, for_intervals=True)
    untreated, is_treated, value = arms.arms_of(cast(Variable, problem.treatment), treated)
    counts = problem.source.design_weights() != 0
    study = Study(problem, settings, (untreated & counts, is_treated & counts), estimand)
    if population is None:
        return study, problem, value
    if lacking := [name for name in problem.covariates if name not in population.covariates]:
        note(
            f"The arms are balanced on {listed(lacking)} too, but the study is not matched to the "
            "target on that. The answer assumes that the effect does not vary with it."
        )
    return study.carried_to(population), problem, value


def effect(
    table: Any,
    treatment: Any,
    outcome: Any,
    estimand: Literal["ATT", "ATE", "ATC", "ATO"] | None = None,
    *,
    columns: Sequence[str] | None = None,
    treated: object = None,
    sample_weight: Any = None,
    cluster: Any = None,
    strata: Any = None,
    level: float = 0.95,
    report: str | os.PathLike[str] | None = None,
    by: Any = None,
    scale: Scale = "difference",
    target: Any = None,
    target_weight: Any = None,
    target_cluster: Any = None,
    target_strata: Any = None,
    random_state: Any = 0,
) -> Answers:
    """The mean effect of a binary treatment.

    Each arm is weighted to one population by `DensityRatio`, and a cross-fitted model of the
    outcome corrects what imbalance is left. It assumes that the covariates hold every common
    cause of the treatment and the outcome, and nothing that the treatment affects.

    Parameters
    ----------
    table
        A data frame, a Dask data frame, a path or `dratio.read`.
    treatment
        The name of a column with two values, or one value for each row.
    outcome
        As in `estimate`. For text, the effect is on the share of each level.
    estimand
        The population: the treated ("ATT"), everyone ("ATE"), the untreated ("ATC"), or those who
        could be in either arm ("ATO", by overlap weights). The default is the ATT, or any `target`.
    columns
        The covariates. By default they are all the other columns.
    treated
        The value that marks the treated. By default it is 1, true, "yes" or "treated".
    sample_weight, cluster, strata, level, report, random_state
        As in `estimate`.
    by
        Columns whose groups each get an effect. They are covariates too.
    scale
        The "difference" of the arms' means, their "ratio", or for shares the "odds_ratio".
    target
        Another population in which the effect is wanted: its rows, `Counts` or `Margins`. It needs
        the covariates with which the effect varies, and may lack the others.
    target_weight, target_cluster, target_strata
        The design of a target that is a survey, as in `estimate`.

    Returns
    -------
    A data frame as from `estimate`, with mean_treated, mean_untreated, p_value and e_value too.
    Its verdict is the worse of the two arms', and an `OverlapWarning` names the columns in which
    one arm lacks the other's rows. With `by`, `attrs["heterogeneity"]` has each outcome's p-value
    for the test that all groups have one effect. Its `balance_` is Table 1, with each covariate in
    each arm before and after weighting, and `love_plot()` draws that.

    Examples
    --------
    >>> import numpy as np, pandas as pd, dratio
    >>> rng = np.random.default_rng(0)
    >>> study = pd.DataFrame({"age": rng.uniform(20, 60, 600)})
    >>> study["trained"] = rng.random(600) < study["age"] / 100
    >>> study["pay"] = study["age"] + 3 * study["trained"] + rng.normal(0, 1, 600)
    >>> round(dratio.effect(study, "trained", "pay").loc["pay", "estimate"])
    3
    """
    options.choice("estimand", estimand, *POPULATIONS, None)
    options.choice("scale", scale, *get_args(Scale))
    options.number("level", level, high=1)
    if target is not None and estimand not in (None, "ATE"):
        raise InputError(
            f"The estimand {estimand!r} and the target each name a population. Leave one out."
        )
    if report is not None:
        destinations.check(Path(report), "report")
    settings = settings_of(DensityRatio(learners=_LEARNERS, random_state=random_state))
    with job(reading=1, estimating=9) as work:
        inputs = Inputs.of(
            table,
            target,
            sample_weight=sample_weight,
            target_weight=target_weight,
            columns=columns,
            sides=("data", "target"),
            outcome=outcome,
            by=by,
            treatment=treatment,
            cluster=cluster,
            strata=strata,
            target_cluster=target_cluster,
            target_strata=target_strata,
        )
        _check(inputs)
        study, problem, value = _study(work, inputs, settings, estimand, treated)
        outcomes = list(map(as_outcome, problem.outcomes))
        groups, absent = effects.groups_in(study)
        progress.begin("estimating", passes=6 * len(outcomes))
        found = [effects.section(study, y, groups, absent, level, scale) for y in outcomes]
        sections = [section for section, _ in found]
        flat = tables.table(sections, problem, work.notes)
        result = Answers.of(flat, tables.weights_of(sections, inputs.source))
        weights = [each.weights for each in sections[0].weightings]
        result.balance_ = arm_balance.table_one(problem.source, study.arms, weights)
        if study.transport is not None:
            result.balance_ = arm_balance.with_target(result.balance_, study.transport.problem)
            result.attrs["target_covariates"] = study.transport.problem.covariates
        if groups.variables:
            is_usable = (result["verdict"] != "unreliable").any()
            tests = (each for _, own in found for each in own.items())
            result.attrs["heterogeneity"] = {name: p if is_usable else None for name, p in tests}
        if report is not None:
            from dratio._write.pages import study as pages  # Importing matplotlib is slow.

            described = pages.Described(inputs.source, value, scale, level)
            page = pages.page(result, result.balance_, study, problem, weights, described)
            writers.write_page(Path(report), page)
    return result
