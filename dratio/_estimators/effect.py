"""`dratio.effect`: the effect of a binary treatment, from observed rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, OverlapWarning, collected_notes, note, warn
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset
from dratio._data.parsing import encoder
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import asking, options
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.stored import opened
from dratio._inference import answers, effects
from dratio._inference.answers import Answer
from dratio._inference.design import Design
from dratio._inference.effects import PartOfTarget, Study
from dratio._inference.means import Source
from dratio._inference.variables import Outcome

_ARMS = ("the untreated", "the treated")
_LEARNERS = ("trees", "additive")
"""The others would double the weights' cost, for detail that the outcome model mends anyway."""
_POPULATIONS = {"ATT": "the treated", "ATE": "everyone"}


@dataclass(frozen=True)
class _Weighting:
    """How one arm stands for the population."""

    arm: int
    shares: Array
    model: DensityRatio | None = None
    verdict: str = "no shift"
    concerns: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Table:
    whole: Dataset
    rows: Block
    design: Design
    arms: tuple[Array, Array]
    """Which rows are untreated, and which treated."""
    estimand: str

    @property
    def population(self) -> Array:
        return self.arms[1] if self.estimand == "ATT" else self.arms[0] | self.arms[1]

    def shares(self, which: Array) -> Array:
        weights = self.rows.row_weights() * which
        return np.asarray(weights / weights.sum())

    def weighting(self, arm: int, known: Array) -> _Weighting:
        own, population = self.arms[arm] & known, self.population
        others = population & ~own
        if not others.any():
            return _Weighting(arm, self.shares(own))
        model = DensityRatio(learners=_LEARNERS)
        learner = model._learner()
        if (own & population).any():
            rest = asking.part(self.whole, self.rows, others, "target")
            learner = PartOfTarget(learner, rest, float(self.shares(population) @ own))
        source = asking.part(self.whole, self.rows, own, "source")
        target = asking.part(self.whole, self.rows, population, "target")
        # The warnings are given again below, in words that say which arm is meant.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model._fit_encoded(learner, source, target, None)
        sides = f"With {_ARMS[arm]} as the source and {_POPULATIONS[self.estimand]} as the target:"
        for each in caught:
            if issubclass(each.category, OverlapWarning):
                warn(f"The arms overlap poorly. {sides} {each.message}", OverlapWarning)
            else:
                warnings.warn(each.message, stacklevel=2)
        summary, shares = model.summary(), model.weights_ / model.weights_.sum()
        concerns = tuple(f"{sides} {line}" for line in summary.concerns)
        return _Weighting(arm, asking.spread_out(shares, own), model, summary.verdict, concerns)

    def answer(self, outcome: Outcome, column: int, arms: Sequence[_Weighting]) -> Answer:
        source = Source(self.rows.rows, self.whole.layout.levels, self.design)
        shares = arms[0].shares, arms[1].shares
        study = Study(source, self.arms[1], self.shares(self.population), shares)
        answer = asking.with_doubts(effects.effect(study, outcome.column(column)), outcome)
        if (copy := effects.copy_of(source, outcome.column(column), outcome.known)) is not None:
            answer = answer.doubted(
                "unreliable",
                f"The covariate {self.whole.encoding.column_names()[copy]!r} is the outcome in "
                "other units, so no effect is left to find. Take it out of the columns.",
            )
        verdict = answers.worst([answer.verdict, *(arm.verdict for arm in arms)])
        rows = int((outcome.known & (self.arms[0] | self.arms[1])).sum())
        return replace(answer, verdict=verdict, rows=rows)


def _arms(treatment: asking.Named, treated: object) -> tuple[Array, Array]:
    found = treatment.read()
    is_treated, is_missing = (
        found.values == effects.treated_value(found, treated),
        np.isnan(found.values),
    )
    if is_missing.any():
        warn(f"Left out {is_missing.sum():,} row(s) where the treatment {found.name!r} is missing.")
    return ~is_treated & ~is_missing, is_treated


def _require_rows(arms: tuple[Array, Array], outcome: Outcome) -> None:
    for name, arm in zip(_ARMS, arms, strict=True):
        if (count := (arm & outcome.known).sum()) < 2:
            raise InputError(
                f"Among {name}, {count} row(s) have a known {outcome.name!r} and a weight above "
                "zero. An effect needs at least two in each arm."
            )


def _answers(
    data: _Table, outcomes: Sequence[Outcome], level: float
) -> tuple[pd.DataFrame, list[_Weighting], list[str]]:
    """Outcomes that are missing in the same rows share their weights."""
    by_gaps: dict[bytes, list[_Weighting]] = {}
    found, labels = [], []
    has_levels = any(outcome.levels for outcome in outcomes)
    for outcome in outcomes:
        _require_rows(data.arms, outcome)
        if (gaps := np.packbits(outcome.known).tobytes()) not in by_gaps:
            by_gaps[gaps] = [data.weighting(arm, outcome.known) for arm in (0, 1)]
        for column in range(outcome.width):
            found.append(data.answer(outcome, column, by_gaps[gaps]))
            labels.append(outcome.label(column, has_levels))
    names = ["outcome", "level"] if has_levels else ["outcome"]
    weightings = [each for pair in by_gaps.values() for each in pair]
    concerns = [line for each in weightings for line in each.concerns]
    table = answers.as_table(found, labels, names, [False] * len(found), level)
    return table, weightings, [*concerns, *asking.own_concerns(found, labels)]


def _write_report(
    path: Path, table: pd.DataFrame, weightings: Sequence[_Weighting], estimand: str, level: float
) -> None:
    """It checks the arm with the worse verdict."""
    fitted = [(each, each.model) for each in weightings if each.model is not None]
    shown, model = max(fitted, key=lambda pair: answers.VERDICTS.index(pair[0].verdict))
    whom = _POPULATIONS[estimand]
    sections: dict[str, pd.DataFrame | str] = {
        f"Effect on {whom}, at {100 * level:g}%": table,
        "The arm that is checked": f"The source is {_ARMS[shown.arm]}, and the target is {whom}.",
    }
    asking.write_report(path, model, table, sections)


def effect(
    table: Any,
    treatment: Any,
    outcome: Any,
    estimand: Literal["ATT", "ATE"] = "ATT",
    *,
    columns: Sequence[str] | None = None,
    treated: object = None,
    sample_weight: Any = None,
    cluster: Any = None,
    strata: Any = None,
    level: float = 0.95,
    report: asking.Destination = None,
) -> pd.DataFrame:
    """The mean effect of a binary treatment on the treated ("ATT"), or on everyone ("ATE").

    Each arm is weighted to that population by `DensityRatio`, and a cross-fitted model of the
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
    columns
        The covariates. By default they are all the other columns.
    treated
        The value that marks the treated. By default it is 1, true, "yes" or "treated".
    sample_weight, cluster, strata, level, report
        As in `estimate`.

    Returns
    -------
    A data frame as from `estimate`, with a row for each outcome. Its verdict is the worse of the
    two arms', and an `OverlapWarning` names the columns in which one arm lacks the other's rows.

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
    options.choice("estimand", estimand, *_POPULATIONS)
    options.number("level", level, high=1)
    destination = asking.report_path(report)
    with collected_notes() as notes, single_blas():
        sample = opened(table, "data", sample_weight)
        wanted = asking.named(sample, outcome, "outcome")
        assigned = asking.one_named(sample, treatment, "treatment")
        if assigned is None or not wanted:
            raise InputError("An effect needs a treatment and an outcome. Name both.")
        if assigned.name in (each.name for each in wanted):
            raise InputError(f"Column {assigned.name!r} is both the treatment and an outcome.")
        clusters = asking.one_named(sample, cluster, "cluster")
        stratum = asking.one_named(sample, strata, "stratum")
        barred = {each.name: "outcome" for each in wanted} | {assigned.name: "treatment"}
        covariates = asking.with_covariates(
            sample, columns, barred, [clusters.name] if clusters else []
        )
        arms, outcomes = _arms(assigned, treated), list(map(asking.outcome_of, wanted))
        design = asking.design_of(len(arms[0]), clusters, stratum)
        question = estimand, covariates.only, covariates.without, arms, design
        job = {"the question": (*question, [each.values for each in outcomes])}
        with resumable(lambda: DensityRatio()._job({"data": (sample, sample_weight)}) | job):
            (whole,) = encoder.learn([covariates])
            for line in (*sample.notes, *whole.encoding.notes):
                note(line)
            rows = whole.collect()
            counts = rows.row_weights() > 0
            data = _Table(whole, rows, design, (arms[0] & counts, arms[1] & counts), estimand)
            result, weightings, concerns = _answers(data, outcomes, level)
    asking.annotate(result, outcomes, concerns, notes)
    if destination is not None:
        _write_report(destination, result, weightings, estimand, level)
    return result
