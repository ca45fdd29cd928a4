"""The table of answers, with its verdicts and concerns, and its layout as a banner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pandas as pd

from dratio._checks.verdict import Concern, Doubt, decide, worst
from dratio._core.errors import warn
from dratio._data.problem import Problem
from dratio._data.variables import Outcome
from dratio._infer.groups import Groups
from dratio._infer.intervals import FIGURES, Answer
from dratio._infer.weighting import Weighting

BASE = "Base, unweighted"
_MOST_NAMED = 5
_OF_THE_INTERVAL = "standard_error", "low", "high", "p_value", "e_value"
"""An unreliable answer has none of these, since its error is of an unknown size."""


@dataclass(frozen=True)
class Section:
    """The answers for one outcome and one grouping, by the outcome's column and the group."""

    outcome: Outcome
    groups: Groups
    answers: Mapping[tuple[int, int], Answer]
    weightings: Sequence[Weighting]
    """One for each arm of an effect, and none where a model alone carries the answers."""
    estimator: str
    verdicts: Mapping[int, str] = field(default_factory=dict)
    """The verdict on each group's own weights. By default it is the worst of `weightings`."""


class _AnyFrame(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """`assert_frame_equal` then lets a plain data frame equal a table of answers."""
        return isinstance(instance, pd.DataFrame)


class Answers(pd.DataFrame, metaclass=_AnyFrame):
    """A table of estimates, which keeps what it hands over through `round`, `copy` and the like.

    Those cannot go in `attrs`, which `concat` compares and Parquet files store.
    """

    _metadata = ["weights_", "banner_"]  # noqa: RUF012
    weights_: dict[str, pd.Series] | None = None
    """The weights behind each outcome."""
    banner_: pd.DataFrame | None = None

    @property
    def _constructor(self) -> type["Answers"]:
        return Answers


def _concerns(rows: Iterable[tuple[tuple[object, ...], Answer]]) -> list[str]:
    """Each once, with the rows that it is about. A lack of an interval is a warning too."""
    about: dict[Concern, list[str]] = {}
    for label, answer in rows:
        for concern in answer.concerns:
            about.setdefault(concern, []).append(", ".join(str(p) for p in label if p != ""))
    lines = []
    for concern, names in about.items():
        more = f"; and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        message = concern.message[0].lower() + concern.message[1:]
        lines.append(f"For {'; '.join(names[:_MOST_NAMED])}{more}: {message}")
        if concern.doubt is Doubt.NO_INTERVAL:
            warn(lines[-1])
    return lines


def table(
    sections: Sequence[Section], problem: Problem, index: pd.Index | None, notes: list[str]
) -> Answers:
    is_banner = problem.roles.is_banner
    has_levels = any(section.outcome.levels for section in sections)
    labels, answers, rows = [], [], []
    for section in sections:
        outcome, start = section.outcome, worst([w.verdict for w in section.weightings] or ["good"])
        variable = " x ".join(each.name for each in section.groups.variables)
        for group, parts in section.groups.labels().items():
            if is_banner:
                parts = variable or "Total", " x ".join(map(str, parts)) or "All"
            for column, level in enumerate(outcome.labels):
                if answer := section.answers.get((column, group)):
                    labels.append((outcome.name, *[level][:has_levels], *parts))
                    answers.append(answer)
                    own = {
                        "n": answer.rows,
                        "verdict": decide(answer.concerns, section.verdicts.get(group, start)),
                    }
                    withheld = _OF_THE_INTERVAL if own["verdict"] == "unreliable" else ()
                    figures = {k: np.nan if k in withheld else v for k, v in answer.figures.items()}
                    rows.append(figures | own)
    columns = list(dict.fromkeys([*FIGURES, "n", "verdict", *rows[0]]))
    names = ["outcome", "level"][: 1 + has_levels]
    groups = ["variable", "group"] if is_banner else [v.name for v in sections[0].groups.variables]
    names += [f"{name}_group" if name in (*names, *columns) else name for name in groups]
    labelled = pd.MultiIndex.from_tuples(labels, names=names)
    result = Answers(rows, labelled if names[1:] else labelled.get_level_values(0), columns)
    of_weights = (line for each in sections for w in each.weightings for line in w.concerns)
    concerns = [*of_weights, *_concerns(zip(labels, answers, strict=True))]
    effects = (answer.design_effect for answer in answers)
    result.attrs = {
        "missing": {each.outcome.name: int((~each.outcome.known).sum()) for each in sections},
        "concerns": list(dict.fromkeys(concerns)),
        "design_effects": [each if np.isfinite(each) else None for each in effects],
        "notes": notes,
        "covariates": problem.covariates,
        "estimator": " and ".join(dict.fromkeys(section.estimator for section in sections)),
        "population": problem.population,
    }
    result.weights_ = weights = {}
    for each in (section for section in sections if section.weightings):
        values = reduce(np.add, (weighting.weights for weighting in each.weightings))
        weights[each.outcome.name] = pd.Series(values, index, name="weight", copy=False)
    return result


def banner(result: pd.DataFrame, titles: Mapping[str, str], shares: set[str]) -> pd.DataFrame:
    """A row for each level of each question, and its base; and a column for each group."""
    flat = result.reset_index()
    rows: dict[tuple[str, str], dict[tuple[str, str], float]] = {}
    for question, own in flat.assign(level=flat.get("level", "")).groupby("outcome", sort=False):
        title, bases = titles.get(question) or question, {}
        for row in own.itertuples():
            column = titles.get(row.variable) or row.variable, row.group
            name, value = str(row.level) or "Estimate", row.estimate
            if question in shares:
                name, value = f"{name}, %", round(100 * value, 1)
            rows.setdefault((title, name), {})[column], bases[column] = value, row.n
        rows[title, BASE] = bases
    index = pd.MultiIndex.from_tuples(rows, names=["question", "answer"])
    wide = pd.DataFrame(list(rows.values()), index)
    return wide.set_axis(pd.MultiIndex.from_tuples(wide.columns), axis=1)


def by_question(wide: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each question of a banner, with its figures as text."""
    shown = wide.map(number_text, "ignore")
    is_share = wide.index.get_level_values("answer").str.endswith(", %")
    shown.loc[is_share] = wide.loc[is_share].map("{:.1f}".format, "ignore")
    questions = shown.fillna("-").rename_axis([None, None]).groupby(level=0, sort=False)
    return {name: own.droplevel(0) for name, own in questions}


def number_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def heterogeneity(result: pd.DataFrame) -> list[str]:
    tests = result.attrs.get("heterogeneity", {}).items()
    return [
        f"Test that the groups have one effect on {name}: p = {p:.2g}."
        for name, p in tests
        if p is not None
    ]


def title(statistic: object, versus: object) -> str:
    """What the table of an `estimate` holds."""
    what = f"Quantiles at {statistic}" if isinstance(statistic, float) else "Estimates"
    what = {"total": "Totals", "median": "Medians"}.get(str(statistic), what)
    if isinstance(versus, Mapping):
        versus = [f"{name}={level}" for name, level in versus.items()]
    versus = ", ".join(map(str, versus)) if isinstance(versus, list | tuple) else versus
    return what if versus is None else f"{what} less those of {versus!r}"
