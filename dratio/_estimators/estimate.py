"""`dratio.estimate`: a target's means, shares and other statistics, from a source's outcomes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dratio._core.arrays import effective_size
from dratio._core.errors import InputError, collected_notes, warn
from dratio._data.inputs.sample import Sample, feature_dimension
from dratio._data.schema.names import key
from dratio._engine import memory, progress
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import base, options, targets
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.planning import need_of
from dratio._estimators.stored import opened
from dratio._estimators.weighing import Weighing
from dratio._inference import tables
from dratio._inference.questions import Custom, Inquiry
from dratio._inference.roles import Roles
from dratio._inference.statistics import MEAN, Statistic
from dratio._io import readers, writers

_NAMED = {"mean": MEAN, "total": Statistic(is_total=True), "median": Statistic(0.5)}


def statistic_of(given: Any) -> Statistic:
    options.number("statistic", given, *_NAMED, high=1)
    return _NAMED[given] if isinstance(given, str) else Statistic(float(given))


def _whole(source: Any, sample: Sample) -> pd.DataFrame:
    """The table that a user's function takes."""
    if hasattr(source, "iloc"):
        return source.compute() if hasattr(source, "compute") else source
    return pd.concat(readers.frames(sample), ignore_index=True)


def _check(weighing: Weighing, statistic: Statistic | None, is_labelled: bool) -> None:
    """Refuse what this target and this weighter cannot answer. A function's `statistic` is None."""
    roles, target, weighter = weighing.roles, weighing.opened, weighing.weighter
    if weighter is not None and (isinstance(weighter, type) or not hasattr(weighter, "summary")):
        raise InputError(
            f"weighter={weighter!r} is not one of dratio's estimators. Pass one, such as "
            "DensityRatio(); or for weights from elsewhere, sample_weight and no target."
        )
    for name in roles.names("outcome") if weighter is None and not roles.is_banner else ():
        if key(name) in map(key, weighing.margins):
            raise InputError(
                f"Column {name!r} is the outcome, and the margins give it already. "
                "Take it out of the margins."
            )
    for name in roles.names("outcome", place="beside") if is_labelled else ():
        raise InputError(
            f"The outcome {name!r} is given as values, so the labelled rows' own are unknown. "
            "Make it a column of the source and of the labelled rows, and pass its name."
        )
    if is_labelled or roles.names("group", place="target"):
        what = "Labelled rows" if is_labelled else "Groups that only the target has"
        if target.rows is None or target.margins or weighter is not None:
            raise InputError(
                f"{what} are answered by a model of the outcome, and not by weights. Give rows "
                "of the target, with no margins and no weighter."
            )
        if statistic is None or statistic.quantile:
            raise InputError(f"{what} give means, shares and totals. Ask for one of those.")
    has_size = target.rows or (target.margins.total if target.margins else weighter is None)
    if statistic and statistic.is_total and not has_size:
        raise InputError(
            "A total needs the size of the population. Give the target's rows or counts, "
            "or its margins as totals. With Grouped, scale its weights to that size, and pass "
            "them as sample_weight (--source-weight) with no target."
        )


def _page(table: pd.DataFrame, weighing: Weighing, title: str) -> str:
    """Its header describes the weights of the whole sample, whatever the outcomes lack."""
    from dratio._inference import report  # Importing matplotlib is slow.

    body, facts = report.sections(table, title), {}
    if table.weights_:
        weights, model = weighing.weighting().weights, weighing.weighting().model
        if isinstance(model, base.RatioEstimator):
            return model._report_page("Estimates", body, table.attrs["notes"])
        facts["Kish design effect of the weights"] = f"{len(weights) / effective_size(weights):.2f}"
    return report.page("Estimates", weighing.sample, table, body, facts)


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
        rows of a group, which gives one number. Its interval comes from replicate weights.
    versus
        A group of `by`. The table gives each other group less that one, with a `p_value`.
    missing
        Where an outcome is missing, "weight" makes the other rows stand for the whole target.
        "drop" answers for those who were asked, under the weights of the whole sample.
    labelled
        Random rows of the target that have the outcome. They correct for a change in how it
        depends on the covariates, and the assumption above is then not needed. They need the
        column of `target_weight` too.

    Returns
    -------
    A data frame with the columns estimate, standard_error, low, high, n and verdict. Its index is
    the outcome, then the level if any outcome is text, then the groups. `attrs` holds "concerns",
    "notes", "covariates", "design_effects", and "missing", the number of rows that lack each
    outcome. Its attribute `weights_` has the weights behind each outcome, and for a banner
    `banner_` has the questions by the groups, in percent.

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
    if target is None and (target_weight is not None or columns is not None):
        raise InputError("Without a target, `target_weight` and `columns` mean nothing. Give one.")
    if labelled is not None and not isinstance(target_weight, str | None):
        raise InputError("Labelled rows need their target_weight too. Name a column of both.")
    if report is not None:
        writers.check_destination(Path(report))
    with collected_notes() as notes, single_blas(), progress.plan(reading=1, estimating=9):
        dim, theirs = feature_dimension(source, target), targets.OpenTarget(None)
        sample = opened(source, "source", sample_weight, dim)
        if target is not None:
            theirs = targets.open_target(target, target_weight, dim)
        if labelled is not None:
            labelled = opened(labelled, "labelled table", target_weight, dim)
        roles = Roles.of(sample, outcome, by, None, cluster, strata, theirs.rows)
        outcomes = roles.read_outcomes(as_numbers=bool(wanted and wanted.quantile))
        groups, weighing = roles.read_groups(), Weighing(roles, theirs, columns, weighter, dim)
        _check(weighing, wanted, labelled is not None)

        def job() -> dict[str, object]:
            inputs = {"source": (sample, sample_weight), "target": (theirs.rows, target_weight)}
            data = DensityRatio()._job(inputs | {"labels": (labelled, None)})
            question = roles.stamp(), columns, str(weighter), statistic, missing, versus
            return data | base._target_job(target) | {"the question": question}

        need = need_of(DensityRatio()._learner(), sample, theirs.rows)
        with resumable(job), memory.expected(need):
            if weighter is not None:
                weighing.fit(target, target_weight)
            population = weighing.population(sample_weight)
            is_unscaled = target is None and np.isclose(weighing.design_weights.mean(), 1)
            if statistic == "total" and is_unscaled:
                warn(
                    "The weights have a mean of 1, so these are totals of the sample, and not of a "
                    "population. Scale the weights to its size, as 'dratio weights --total' does."
                )
            inquiry = Inquiry(
                population=population,
                weigh=weighing.weighting,
                replicate=weighing.replicates,
                design_weights=weighing.design_weights,
                statistic=wanted or Custom(statistic, _whole(source, sample)),
                level=level,
                versus=versus,
                is_exact=weighter is not None or target is None or wanted is None,
                drops_missing=missing == "drop",
                labelled=labelled,
            )
            progress.begin("estimating", passes=3 * len(outcomes))
            sections = inquiry.sections(outcomes, roles.groupings, groups)
            table = tables.table(sections, roles.is_banner, sample, weighing.covariates, notes)
            if roles.is_banner:
                shares = {each.name for each in outcomes if each.is_share and statistic == "mean"}
                vars(table)["banner_"] = tables.banner(table, roles.titles(), shares)
            if report is not None:
                title = f"{tables.title(statistic, versus)}, at {100 * level:g}%"
                writers.write_text(Path(report), _page(table, weighing, title))
    return table
