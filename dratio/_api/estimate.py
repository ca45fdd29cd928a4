"""`dratio.estimate`: a target's means, shares and other statistics, from a source's outcomes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dratio._api import options, weighters
from dratio._api.answers import Answers, banner_of
from dratio._api.base import RatioEstimator
from dratio._api.density_ratio import DensityRatio
from dratio._api.grouped import Grouped
from dratio._api.job import job
from dratio._api.stored import resolved_settings
from dratio._core.arrays import effective_size
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.inputs import Inputs
from dratio._engine.row_values import plain_up_to
from dratio._infer import tables
from dratio._infer.banner import Banner
from dratio._infer.estimate import Asked, sections
from dratio._infer.question import MEAN, Statistic
from dratio._infer.weighting import Weightings
from dratio._read.columns.whole import typed_table
from dratio._read.names import key
from dratio._read.sample import Sample
from dratio._write import destinations, writers

_NAMED = {"mean": MEAN, "total": Statistic(is_total=True), "median": Statistic(0.5)}


def statistic_of(given: Any) -> Statistic:
    options.number("statistic", given, *_NAMED, high=1)
    return _NAMED[given] if isinstance(given, str) else Statistic(float(given))


@dataclass(frozen=True)
class _OnTable:
    """The user's function of a table and its weights, as a function of some of the rows."""

    function: Callable[[pd.DataFrame, Array], float]
    table: pd.DataFrame

    @classmethod
    def of(cls, function: Any, source: Any, sample: Sample) -> "_OnTable":
        if not hasattr(source, "iloc"):
            return cls(function, typed_table(sample))
        return cls(function, source.compute() if hasattr(source, "compute") else source)

    def __call__(self, rows: Array, weights: Array) -> float:
        value = self.function(self.table if rows.all() else self.table[rows], weights[rows])
        if value is None or np.ndim(value):
            raise InputError(
                f"The statistic must give one number, and it gave {value!r:.60}. Ask for each "
                "number on its own, or use replicate_weights."
            )
        return float(value)


def _check(inputs: Inputs, weighter: Any, statistic: Any) -> None:
    """Refuse what this target and this weighter cannot answer."""
    roles = inputs.roles
    roles.require_outcomes()
    if weighter is None and inputs.margins and not roles.is_banner:
        for name in roles.names("outcome"):
            if key(name) in map(key, inputs.margins.variables):
                raise InputError(
                    f"Column {name!r} is the outcome, and the margins give it already. "
                    "Take it out of the margins."
                )
    for name in roles.names("outcome", place="beside") if inputs.labelled else ():
        raise InputError(
            f"The outcome {name!r} is given as values, so it is unknown for the labelled rows. "
            "Make it a column of the source and of the labelled rows, and pass its name."
        )
    if inputs.labelled or roles.names("group", place="target"):
        what = "Labelled rows" if inputs.labelled else "Groups that only the target has"
        if inputs.target is None or inputs.margins or weighter is not None:
            raise InputError(
                f"{what} are answered by a model of the outcome, and not by weights. Give rows "
                "of the target, with no margins and no weighter."
            )
        if statistic not in ("mean", "total"):
            raise InputError(f"{what} give means, shares and totals. Ask for one of those.")


def _page(table: Answers, inputs: Inputs, found: Weightings, weighter: Any, title: str) -> str:
    """The report of an estimate.

    Its header describes the weights of the whole sample, even if some rows lack an outcome.
    """
    from dratio._write.pages import answers, weights  # Importing matplotlib is slow.

    disclosure = answers.disclosure_of(found.problem)
    body, facts = answers.sections(table, title, disclosure, banner_of(table)), {}
    if table.weights_:
        whole = found.of()
        if whole.checks is not None:
            default = DensityRatio(random_state=found.settings.seed)
            settings = resolved_settings(
                weighter if isinstance(weighter, RatioEstimator) else default
            )
            notes = disclosure.lines(
                x for x in table.attrs["notes"] if x not in table.attrs["concerns"]
            )
            return weights.render(
                whole.checks, settings, notes, "Estimates", body, found.settings.constraints
            )
        design_effect = len(whole.weights) / effective_size(whole.weights)
        facts["Kish design effect of the weights"] = f"{design_effect:.2f}"
    return answers.page("Estimates", inputs.source, table, body, facts, disclosure)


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
    missing: Literal["weight", "drop"] | None = None,
    labelled: Any = None,
    population: float | None = None,
    fpc: Any = None,
    target_cluster: Any = None,
    target_strata: Any = None,
    hide_missing: bool = False,
    random_state: Any = 0,
) -> Answers:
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
        The covariates. By default they are the columns that both samples have, less the outcomes
        and the weights. With no target, they serve to weight for missing outcomes.
    sample_weight, target_weight
        Design weights: a column's name, or one for each row.
    cluster, strata
        The source's sampling design, likewise. Without them its rows are taken to be independent.
        Such a column stays a covariate if the target has it, unless the clusters were sampled.
    level
        The confidence level of the intervals.
    report
        A path for an HTML report that holds the table.
    weighter
        One of dratio's estimators, fitted to the source or not. The answers then come from exactly
        its weights, and the intervals cover what imbalance they leave. With a `Grouped`, each
        group's interval and verdict are those of its own weighting.
    statistic
        "mean", "total", "median", a quantile such as 0.9, or a function `f(table, weights)` of the
        rows of a group, which gives one number. Its interval comes from replicate weights.
    versus
        A group of `by`. The table gives each other group less that one, with a `p_value`.
        A level of one of several columns is compared within the levels of the others. Where two
        columns have that level, say which is meant: `{"wave": 1}`.
    missing
        Where an outcome is missing, "weight" makes the other rows stand for the whole target.
        "drop" answers for those who were asked, under the weights of the whole sample. The
        default is "weight", except that a banner's base is those who answered.
    labelled
        Random rows of the target that have the outcome. They correct for a change in how it
        depends on the covariates, and the assumption above is then not needed. They need the
        column of `target_weight` too.
    population : float, optional
        The population's size, for a total. By default it is the target's, if that states one, or
        else the sum of the design weights.
    fpc
        For the finite-population correction: a column with the number of clusters, or else of
        rows, in the population of each row's stratum. It may hold the sampling fractions instead.
        Without `sample_weight`, the design weights follow from it.
    target_cluster, target_strata
        The design of a target that is a survey. If the source's clusters are some of the target's,
        as in an adjustment for non-response, the two samples' errors in each are added.
    hide_missing
        Leave out the groups of `by` whose value is missing. Their rows still count in the total.
    random_state : int
        The seed of the outcome model, and of the weights unless a `weighter` has its own.

    Returns
    -------
    A data frame with the columns estimate, standard_error, low, high, n and verdict. Its index is
    the outcome, then the level if any outcome is text, then the groups. `attrs` holds the name of
    the "estimator", and "concerns", "notes", "covariates", "design_effects", "population" and
    "missing", the number of rows that lack each outcome. Its attribute `weights_` has the weights
    behind each outcome.

    A banner has three more columns: `effective_n`, each group's `letter`, and in `higher_than` the
    letters of the groups that are significantly lower. Its `banner_` has the questions by the
    groups, in percent, and `write_banner("banner.xlsx")` writes the formatted workbook.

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
    options.choice("missing", missing, "weight", "drop", None)
    options.number("population", population, None)
    options.choice("hide_missing", hide_missing, True, False)
    wanted = MEAN if callable(statistic) else statistic_of(statistic)
    seed = options.seed(random_state)
    if report is not None:
        destinations.check(Path(report), "report")
    needs_all_rows = callable(statistic) or isinstance(weighter, Grouped)
    with job(reading=1, estimating=9) as work, plain_up_to(np.inf if needs_all_rows else None):
        inputs = Inputs.of(
            source,
            target,
            sample_weight=sample_weight,
            target_weight=target_weight,
            columns=columns,
            population=population,
            labelled=labelled,
            outcome=outcome,
            by=by,
            cluster=cluster,
            strata=strata,
            fpc=fpc,
            target_cluster=target_cluster,
            target_strata=target_strata,
        )
        _check(inputs, weighter, statistic)
        roles, sample = inputs.roles, inputs.source
        if callable(statistic):
            wanted = replace(wanted, function=_OnTable.of(statistic, source, sample))
        drops_missing = missing == "drop" or (missing is None and roles.is_banner)
        if hide_missing and not any(roles.groupings):
            raise InputError("hide_missing (--hide-missing) needs groups. Give `by` or a banner.")
        asked = Asked(wanted, level, versus, drops_missing, weighter is not None, hide_missing)
        question = {"the question": (wanted.quantile, wanted.is_total, drops_missing, versus)}
        weightings = weighters.weightings(work, inputs, weighter, seed, question)
        found, problem = sections(weightings, asked), weightings.problem
        flat, banner = tables.table(found, problem, work.notes), None
        flat.attrs["covariates"] = weightings.covariates
        if roles.is_banner:
            outcomes = list({each.outcome.name: each.outcome for each in found}.values())
            banner = Banner.of(flat, outcomes, roles.titles(), level, tables.measure(statistic))
        table = Answers.of(flat, tables.weights_of(found, sample), banner)
        if report is not None:
            title = f"{tables.title(statistic, versus)}, at {100 * level:g}%"
            writers.write_page(Path(report), _page(table, inputs, weightings, weighter, title))
    return table
