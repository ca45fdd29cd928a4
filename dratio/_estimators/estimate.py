"""`dratio.estimate`: a target's means, shares and other statistics, from a source's outcomes."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from dratio._core.errors import InputError, collected_notes
from dratio._data.inputs.sample import Sample, feature_dimension
from dratio._engine import progress
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import base, options, targets
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.stored import opened
from dratio._estimators.weighing import Weighing
from dratio._inference import tables, variables
from dratio._inference.questions import Custom, Inquiry
from dratio._inference.roles import Roles
from dratio._inference.statistics import Statistic
from dratio._io import readers, writers

_NAMED = {"mean": Statistic(), "total": Statistic(is_total=True), "median": Statistic(0.5)}


def statistic_of(given: Any) -> Statistic:
    options.number("statistic", given, *_NAMED, high=1)
    return _NAMED[given] if isinstance(given, str) else Statistic(float(given))


def _whole(source: Any, sample: Sample) -> pd.DataFrame:
    """The table that a user's function takes."""
    if isinstance(source, pd.DataFrame):
        return source
    return (
        source.compute()
        if hasattr(source, "npartitions")
        else pd.concat(readers.frames(sample), ignore_index=True)
    )


def estimate(
    source: Any,
    target: Any,
    outcome: Any,
    by: Any = None,
    columns: Sequence[str] | None = None,
    sample_weight: Any = None,
    target_weight: Any = None,
    cluster: Any = None,
    strata: Any = None,
    level: float = 0.95,
    *,
    report: str | os.PathLike[str] | None = None,
    weighter: Any = None,
    statistic: Any = "mean",
    versus: object = None,
    missing: Literal["weight", "drop"] = "weight",
    labelled: Any = None,
) -> pd.DataFrame:
    """The target's mean of each outcome, or the shares of its levels, with intervals.

    With rows or `Counts`, the estimate is doubly robust: a cross-fitted model of the outcome is
    averaged over the target, and corrected by its residuals under `DensityRatio`'s weights. With
    `Margins` it is the calibration estimator. Both assume that the outcome depends on the
    covariates in the same way in the source and the target.

    Parameters
    ----------
    source, target
        As `X` and `X_target` in `DensityRatio.fit`. Only the source needs the outcomes. With a
        target of None, the design weights or a fitted `weighter`'s are used as they are.
    outcome
        A column's name, a list of names, or one value for each row.
    by
        Likewise, the columns whose groups each get an answer. One sample may lack them. A list of
        lists sets several groupings side by side, as a banner does: `[[], ["sex"], ["age"]]`.
    columns
        The covariates. By default they are the columns that both samples have, less the outcomes,
        the weights and the clusters.
    sample_weight, target_weight
        Design weights: a column's name, or one for each row.
    cluster, strata
        The source's sampling design, likewise. Without them its rows are taken to be independent.
    level
        Of the intervals.
    report
        A path for an HTML report that holds the table.
    weighter
        One of dratio's estimators, fitted to the source or not. The answers then come from exactly
        its weights, and the intervals cover what imbalance they leave.
    statistic
        "mean", "total", "median", a quantile such as 0.9, or a function `f(table, weights)` of the
        rows of a group. A function's interval comes from replicate weights.
    versus
        A group of `by`. The table gives each other group less that one, with a `p_value`.
    missing
        Where an outcome is missing, "weight" makes the other rows stand for the whole target.
        "drop" answers for those who were asked, under the weights of the whole sample.
    labelled
        Random rows of the target that have the outcome. They correct for a change in how it
        depends on the covariates, and the assumption above is then not needed.

    Returns
    -------
    A data frame with the columns estimate, standard_error, low, high, n and verdict. Its index is
    the outcome, then the level if any outcome is text, then the groups. `attrs` holds "concerns",
    "notes", "covariates", "design_effects", and "missing", the number of rows that lack each
    outcome. Its attribute `weights_` has the weights behind each outcome.

    Examples
    --------
    >>> import numpy as np, pandas as pd, dratio
    >>> rng = np.random.default_rng(0)
    >>> poll = pd.DataFrame({"age": rng.triangular(20, 20, 90, 500)})
    >>> poll["pay"] = poll["age"] + rng.normal(0, 2, 500)
    >>> census = pd.DataFrame({"age": rng.uniform(20, 80, 10_000)})
    >>> table = dratio.estimate(poll, census, "pay")
    >>> round(poll["pay"].mean()), round(table.loc["pay", "estimate"])
    (45, 50)
    """
    options.number("level", level, high=1)
    options.choice("missing", missing, "weight", "drop")
    wanted = None if callable(statistic) else statistic_of(statistic)
    if report is not None:
        writers.check_destination(Path(report))
    with collected_notes() as notes, single_blas(), progress.plan(reading=1, estimating=9):
        dim = feature_dimension(source, target)
        sample = opened(source, "source", sample_weight, dim)
        if target is None and target_weight is not None:
            raise InputError("There is a target_weight and no target. Give both, or neither.")
        theirs = (
            targets.OpenTarget(None)
            if target is None
            else targets.open_target(target, target_weight, dim)
        )
        roles = Roles.of(sample, outcome, by, None, cluster, strata, theirs.rows)
        labels = None if labelled is None else opened(labelled, "labelled table", None, dim)
        weighing = Weighing(roles, theirs, columns, sample_weight, weighter, dim)
        weighing.require_answerable(wanted, labels is not None)
        outcomes, design = (
            [variables.as_outcome(each.read()) for each in roles.outcomes],
            roles.design(),
        )

        groups = roles.groups()

        def job() -> dict[str, object]:
            inputs = {
                "source": (sample, sample_weight),
                "target": (theirs.rows, target_weight),
                "labels": (labels, None),
            }
            question = roles.stamp(), columns, str(weighter), statistic, missing, versus
            return (
                DensityRatio()._job(inputs) | base._target_job(target) | {"the question": question}
            )

        with resumable(job):
            weighing.fit(target, target_weight)
            population, design_weights = weighing.population(design)
            progress.begin("estimating", passes=3 * len(outcomes))
            is_exact = weighter is not None or target is None or wanted is None
            asked = wanted or Custom(
                statistic, _whole(source, sample), partial(weighing.replicates, design)
            )
            inquiry = Inquiry(
                population,
                weighing,
                design_weights,
                asked,
                level,
                versus,
                is_exact,
                missing == "drop",
                labels,
            )
            sections = inquiry.sections(outcomes, roles.groupings, groups)
            # A report describes the weights of the whole sample, whatever the outcomes lack.
            model: Any = (
                inquiry.weighting().model if report is not None and inquiry.is_weighted else None
            )
        table = tables.table(sections, roles.is_banner, sample.index() if sample.index else None)
    table.attrs |= {"notes": notes, "covariates": weighing.covariates}
    if report is not None:
        from dratio._inference import report as pages  # Importing matplotlib is slow.

        title = f"{tables.title(statistic, versus)}, at {100 * level:g}%"
        banner = (
            tables.banner(table, roles.titles(), statistic == "mean") if roles.is_banner else None
        )
        body = pages.sections(table, title, banner)
        page = (
            model._report_page("Estimates", body, notes)
            if hasattr(model, "_report_page")
            else pages.page("Estimates", sample, table, body)
        )
        writers.write_text(Path(report), page)
    return table
