"""`dratio.estimate`: a target's means and shares, from a source's outcomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, collected_notes
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.inputs.sample import Sample, feature_dimension, with_weights
from dratio._data.schema.columns import finder
from dratio._data.schema.names import key
from dratio._data.targets.target import Target
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import asking, base, options, targets
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.stored import opened
from dratio._estimators.targets import OpenTarget
from dratio._inference import answers, means
from dratio._inference.answers import Answer
from dratio._inference.design import Design
from dratio._inference.groups import Groups
from dratio._inference.means import Question, Source
from dratio._inference.variables import Outcome, Variable


@dataclass(frozen=True)
class _Answered:
    groups: Groups
    questions: list[Question]
    answers: list[list[Answer]]
    models: list[DensityRatio]
    """The weights of each question. Outcomes that are missing in the same rows share theirs."""


def _weighted(
    outcomes: Sequence[Outcome],
    design_weights: Array,
    sides: Callable[[Array], tuple[Dataset, Target]],
) -> tuple[list[Question], list[DensityRatio]]:
    """`sides` takes the rows to weight. Its source has only those, or gives the others 0."""
    by_gaps: dict[bytes, tuple[DensityRatio, Array]] = {}
    questions, models = [], []
    for outcome in outcomes:
        used = outcome.known & (design_weights > 0)
        if used.sum() < 2:
            raise InputError(
                f"The outcome {outcome.name!r} is known in {used.sum()} row(s) with a weight above "
                "zero. An estimate needs at least two."
            )
        if (gaps := np.packbits(used).tobytes()) not in by_gaps:
            model = DensityRatio()
            model._fit_encoded(model._learner(), *sides(used), None)
            weights = model.weights_
            is_whole = len(weights) == len(used)
            by_gaps[gaps] = model, weights if is_whole else asking.spread_out(weights, used)
        models.append(by_gaps[gaps][0])
        questions.append(Question(outcome, by_gaps[gaps][1]))
    return questions, models


def _from_rows(
    source: Dataset,
    target: Target,
    outcomes: Sequence[Outcome],
    by: Sequence[Variable],
    design: Design,
) -> _Answered:
    rows, names = source.collect(), source.encoding.column_names()
    positions = None
    if all(variable.name in names for variable in by):
        positions = tuple(names.index(variable.name) for variable in by)
        by = [
            replace(variable, column=source.encoding.columns[k], values=rows.rows[:, k])
            for variable, k in zip(by, positions, strict=True)
        ]
    groups = Groups.of(by, rows.size, positions)
    questions, models = _weighted(
        outcomes,
        rows.row_weights(),
        lambda used: (asking.part(source, rows, used, "source"), target),
    )
    known = Source(rows.rows, source.layout.levels, design)
    groups, found = means.doubly_robust(known, target, questions, groups)
    return _Answered(groups, questions, found, models)


def _from_margins(
    sides: tuple[Dataset, Target],
    encode_again: Callable[[Array], tuple[Dataset, Target]],
    outcomes: Sequence[Outcome],
    by: Sequence[Variable],
    design: Design,
) -> _Answered:
    assert sides[1].margins is not None
    design_weights, features = sides[0].design_weights(), sides[1].margins.features()
    groups = Groups.of(by, len(design_weights), None)

    def sides_of(used: Array) -> tuple[Dataset, Target]:
        return sides if used[design_weights > 0].all() else encode_again(design_weights * used)

    questions, models = _weighted(outcomes, design_weights, sides_of)
    found = [means.calibrated(features, design, question, groups) for question in questions]
    return _Answered(groups, questions, found, models)


def _encoded(
    source: Sample, target: OpenTarget, dim: str | None, weights: Array | None = None
) -> tuple[Dataset, Target]:
    if weights is not None:
        without = (*source.without, *filter(None, [source.weight_column]))
        source = with_weights(replace(source, weight_column=None, without=without), weights)
    model = DensityRatio()
    sides = targets.encoded(source, target, 0, dim, partial(model._sample_size, model._learner()))
    base._take_notes([source] if target.rows is None else [source, target.rows], sides[0])
    return sides


def _covariates(
    source: Sample,
    target: OpenTarget,
    columns: Sequence[str] | None,
    outcomes: Sequence[asking.Named],
    by: Sequence[asking.Named],
    design: tuple[asking.Named | None, asking.Named | None],
) -> Sample:
    """Groups and strata are covariates where the target has them too."""
    in_margins = set(map(key, target.margins.variables if target.margins else ()))
    for outcome in (each for each in outcomes if key(each.name) in in_margins):
        raise InputError(
            f"Column {outcome.name!r} is the outcome, and the margins give it already. "
            "Take it out of the margins."
        )

    def is_shared(column: asking.Named) -> bool:
        if target.rows is None or column.sample is not source:
            return False
        is_excluded = key(column.name) in map(key, source.without)
        return not is_excluded and finder(target.rows).get(column.name) is not None

    cluster, strata = design
    others = [each for each in (*by, strata) if each is not None]
    spare = [each.name for each in others if not is_shared(each)]
    spare += [cluster.name] if cluster else []
    spare = [name for name in spare if key(name) not in in_margins]
    barred = {each.name: "outcome" for each in outcomes}
    needed = [each.name for each in by if is_shared(each)]
    return asking.with_covariates(source, columns, barred, spare, needed)


def _unweighted_columns(
    source: Sample, target: OpenTarget, cluster: asking.Named | None
) -> list[str]:
    """A concern for each column that a user may take to be weighted on, and that is not."""
    asked = list(source.only or ())
    if target.rows is None:
        given = set(map(key, target.margins.variables if target.margins else ()))
        lacking = [name for name in asked if key(name) not in given]
        return [f"No margin speaks of {name!r}, so it was not weighted on." for name in lacking]
    if cluster is None or key(cluster.name) not in map(key, source.without):
        return []
    if not target.rows.names or finder(target.rows).get(cluster.name) is None:
        return []
    return [
        f"Column {cluster.name!r} marks the clusters, so it was not weighted on, though the target "
        "has it too. To weight on it, name it in `columns`."
    ]


def _tabled(answered: _Answered, level: float) -> tuple[pd.DataFrame, list[str], DensityRatio]:
    """The table, its concerns, and the weights with the worst verdict."""
    groups, group_labels = answered.groups, answered.groups.labels()
    summaries = {model: model.summary() for model in dict.fromkeys(answered.models)}
    has_levels = any(question.outcome.levels for question in answered.questions)
    found, labels, are_shares = [], [], []
    for question, own, model in zip(
        answered.questions, answered.answers, answered.models, strict=True
    ):
        outcome, own = question.outcome, means.completed(question, groups, own)
        for (column, group), answer in zip(question.cells(groups), own, strict=True):
            verdict = answers.worst([answer.verdict, summaries[model].verdict])
            found.append(asking.with_doubts(replace(answer, verdict=verdict), outcome))
            labels.append((*outcome.label(column, has_levels), *group_labels[group]))
            are_shares.append(outcome.is_share)
    names = ["outcome", "level"] if has_levels else ["outcome"]
    taken = {*names, *answers.COLUMNS}
    names += [f"{v.name}_group" if v.name in taken else v.name for v in groups.variables]
    concerns = [line for summary in summaries.values() for line in summary.concerns]
    concerns += asking.own_concerns(found, labels)
    worst = max(summaries, key=lambda model: answers.VERDICTS.index(summaries[model].verdict))
    return answers.as_table(found, labels, names, are_shares, level), concerns, worst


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
    report: asking.Destination = None,
) -> pd.DataFrame:
    """The target's mean of each outcome, or the shares of its levels, with intervals.

    With rows or `Counts`, the estimate is doubly robust: a cross-fitted model of the outcome is
    averaged over the target, and corrected by its residuals under `DensityRatio`'s weights. With
    `Margins` it is the calibration estimator. Both assume that the outcome depends on the
    covariates in the same way in the source and the target.

    Parameters
    ----------
    source, target
        As `X` and `X_target` in `DensityRatio.fit`. Only the source needs the outcomes.
    outcome
        A column's name, a list of names, or one value for each row. Where it is missing, the
        other rows are weighted to stand for the whole target.
    by
        Likewise, the columns whose groups each get an answer. The target need not have them.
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

    Returns
    -------
    A data frame with the columns estimate, standard_error, low, high, n and verdict. Its index is
    the outcome, then the level if any outcome is text, then the groups. `attrs` holds "concerns",
    "notes", and "missing", the number of rows that lack each outcome.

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
    destination = asking.report_path(report)
    with collected_notes() as notes, single_blas():
        dim = feature_dimension(source, target)
        sample = opened(source, "source", sample_weight, dim)
        population = targets.open_target(target, target_weight, dim)
        wanted, grouping = (
            asking.named(sample, outcome, "outcome"),
            asking.named(sample, by, "group"),
        )
        if not wanted:
            raise InputError("There is no outcome. Name a column, or give a value for each row.")
        if both := {each.name for each in wanted} & {each.name for each in grouping}:
            raise InputError(f"Column {min(both)!r} is both an outcome and in `by`. Choose one.")
        units = (
            asking.one_named(sample, cluster, "cluster"),
            asking.one_named(sample, strata, "stratum"),
        )
        covariates = _covariates(sample, population, columns, wanted, grouping, units)
        outcomes = list(map(asking.outcome_of, wanted))
        variables = [each.read() for each in grouping]
        design = asking.design_of(len(outcomes[0].values), *units)
        values = [each.values for each in outcomes] + [each.values for each in variables]
        job = {"the question": (covariates.only, covariates.without, design, values)}
        inputs = {"source": (sample, sample_weight), "target": (population.rows, target_weight)}
        with resumable(lambda: DensityRatio()._job(inputs) | base._target_job(target) | job):
            mine, theirs = _encoded(covariates, population, dim)
            if theirs.margins is not None:
                again = partial(_encoded, covariates, population, dim)
                answered = _from_margins((mine, theirs), again, outcomes, variables, design)
            else:
                answered = _from_rows(mine, theirs, outcomes, variables, design)
        table, concerns, model = _tabled(answered, level)
    if unweighted := _unweighted_columns(covariates, population, units[0]):
        concerns += unweighted  # The shift may lie in what was not looked at.
        table["verdict"] = table["verdict"].replace("no shift", "caution")
    asking.annotate(table, outcomes, concerns, notes)
    if destination is not None:
        asking.write_report(destination, model, table, {f"Estimates, at {100 * level:g}%": table})
    return table
