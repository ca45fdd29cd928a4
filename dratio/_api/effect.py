"""`dratio.effect`: the effect of a binary treatment, from observed rows."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, cast, get_args

import pandas as pd

from dratio._api import options
from dratio._api.base import settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.job import job
from dratio._core.arrays import effective_size
from dratio._core.errors import InputError
from dratio._data.inputs import Inputs
from dratio._data.variables import Variable, as_outcome
from dratio._engine import progress
from dratio._infer import arms, effects, tables
from dratio._infer.arms import ARMS, POPULATIONS, Study
from dratio._infer.groups import Groups
from dratio._infer.intervals import Scale
from dratio._write import destinations, writers

_LEARNERS = ("trees", "additive")
"""Other learners would double the weights' cost, for detail that the outcome model mends anyway."""


def effect(
    table: Any,
    treatment: Any,
    outcome: Any,
    estimand: Literal["ATT", "ATE", "ATC", "ATO"] = "ATT",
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
    random_state: Any = 0,
) -> pd.DataFrame:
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
        could be in either arm ("ATO", by overlap weights).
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

    Returns
    -------
    A data frame as from `estimate`, with mean_treated, mean_untreated, p_value and e_value too.
    Its verdict is the worse of the two arms', and an `OverlapWarning` names the columns in which
    one arm lacks the other's rows. With `by`, `attrs["heterogeneity"]` has each outcome's p-value
    for the test that all groups have one effect.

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
    options.choice("estimand", estimand, *POPULATIONS)
    options.choice("scale", scale, *get_args(Scale))
    options.number("level", level, high=1)
    if report is not None:
        destinations.check(Path(report), "report")
    settings = settings_of(DensityRatio(learners=_LEARNERS, random_state=random_state))
    with job(reading=1, estimating=9) as work:
        inputs = Inputs.of(
            table,
            None,
            sample_weight=sample_weight,
            columns=columns,
            sides=("data", "target"),
            outcome=outcome,
            by=by,
            treatment=treatment,
            cluster=cluster,
            strata=strata,
        )
        sample, roles = inputs.source, inputs.roles
        if roles.treatment is None or roles.is_banner:
            raise InputError("An effect needs a treatment, and at most one flat list as `by`.")
        roles.require_outcomes()
        question = {"the question": (estimand, treated), "random_state": settings.seed}
        problem = work.problem(inputs, settings, question, for_intervals=True)
        untreated, is_treated, value = arms.arms_of(cast(Variable, problem.treatment), treated)
        outcomes = list(map(as_outcome, problem.outcomes))
        groups = Groups.of(problem.groupings[0], len(is_treated))
        counts = problem.source.design_weights() != 0
        study = Study(problem, settings, (untreated & counts, is_treated & counts), estimand)
        progress.begin("estimating", passes=6 * len(outcomes))
        found = [effects.section(study, y, groups, level, scale) for y in outcomes]
        sections, weightings = [section for section, _ in found], found[0][0].weightings
        balance = None if report is None else study.balance(weightings)
        result = tables.table(sections, problem, sample.index and sample.index(), work.notes)
    if groups.variables:
        is_usable = (result["verdict"] != "unreliable").any()
        tests = (each for _, own in found for each in own.items())
        result.attrs["heterogeneity"] = {name: p if is_usable else None for name, p in tests}
    if report is not None:
        from dratio._write.pages import answers as pages  # Importing matplotlib is slow.

        name, heading = roles.treatment.name, f"Effect on {POPULATIONS[estimand]}"
        facts = {"Treatment": f"{name} is {value}"}
        facts["Estimand"] = f"{estimand}, as the {scale.replace('_', ' ')}"
        for arm, own in zip(ARMS, (each.weights for each in weightings), strict=True):
            facts[arm.capitalize()] = f"{(own != 0).sum():,} rows, worth {effective_size(own):,.0f}"
        disclosure = pages.disclosure_of(problem)
        body = pages.sections(result, f"{heading}, at {100 * level:g}%", disclosure)
        body["Balance"] = pages.balance(balance, disclosure)
        page = pages.page(f"The effect of {name}", sample, result, body, facts, disclosure)
        writers.write_page(Path(report), page)
    return result
