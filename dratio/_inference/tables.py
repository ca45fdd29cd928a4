"""The table of answers, with its verdicts and concerns, and its layout as a banner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dratio._core.errors import warn
from dratio._diagnostics.verdict import Problem, decide, worst
from dratio._inference.groups import Groups
from dratio._inference.intervals import Answer
from dratio._inference.variables import Outcome
from dratio._inference.weighting import Weighting

BANNER_LEVELS = ["variable", "group"]
_FIRST = ["estimate", "standard_error", "low", "high", "n", "verdict"]
_MOST_NAMED = 5


@dataclass(frozen=True)
class Section:
    """The answers for one outcome and one grouping, by the outcome's column and the group."""

    outcome: Outcome
    groups: Groups
    answers: Mapping[tuple[int, int], Answer]
    weightings: Sequence[Weighting]


def _concerns(rows: Iterable[tuple[tuple[object, ...], Answer]]) -> list[str]:
    """Each once, with the rows that it is about. A lack of an interval is a warning too."""
    about: dict[str, list[str]] = {}
    lacking = set()
    for label, answer in rows:
        for concern in answer.concerns:
            about.setdefault(concern.message, []).append(
                ", ".join(str(p) for p in label if p != "")
            )
            lacking |= {concern.message} if concern.problem is Problem.NO_INTERVAL else set()
    lines = []
    for message, names in about.items():
        more = f"; and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        lines.append(
            f"For {'; '.join(names[:_MOST_NAMED])}{more}: {message[0].lower()}{message[1:]}"
        )
        if message in lacking:
            warn(lines[-1])
    return lines


def table(sections: Sequence[Section], is_banner: bool, index: pd.Index | None) -> pd.DataFrame:
    """`index` labels the source's rows, for the table's `weights_`."""
    has_levels = any(section.outcome.levels for section in sections)
    labels, answers, rows = [], [], []
    for section in sections:
        outcome, start = section.outcome, worst(each.verdict for each in section.weightings)
        variable = " x ".join(each.name for each in section.groups.variables)
        for group, parts in section.groups.labels().items():
            if is_banner:
                parts = variable or "Total", " x ".join(map(str, parts)) or "All"
            for column, level in enumerate(outcome.labels):
                if answer := section.answers.get((column, group)):
                    labels.append((outcome.name, *[level][:has_levels], *parts))
                    answers.append(answer)
                    own = {"n": answer.rows, "verdict": decide(answer.concerns, start)}
                    rows.append(answer.figures | own)
    columns = list(dict.fromkeys([*_FIRST, *rows[0]]))
    names = ["outcome", "level"][: 1 + has_levels]
    groups = BANNER_LEVELS if is_banner else [each.name for each in sections[0].groups.variables]
    names += [f"{name}_group" if name in (*names, *columns) else name for name in groups]
    labelled = pd.MultiIndex.from_tuples(labels, names=names)
    result = pd.DataFrame(
        rows, labelled if len(names) > 1 else labelled.get_level_values(0), columns
    )
    of_weights = (line for each in sections for w in each.weightings for line in w.concerns)
    concerns = [*of_weights, *_concerns(zip(labels, answers, strict=True))]
    result.attrs = {
        "missing": {each.outcome.name: int((~each.outcome.known).sum()) for each in sections},
        "concerns": list(dict.fromkeys(concerns)),
        "design_effects": [
            a.design_effect if np.isfinite(a.design_effect) else None for a in answers
        ],
    }
    weights = {}
    for section in sections:
        first, *others = (each.weights for each in section.weightings)
        weights[section.outcome.name] = pd.Series(
            sum(others, first), index, name="weight", copy=False
        )
    # In `attrs` they would be compared by `concat`, and written into Parquet files.
    object.__setattr__(result, "weights_", weights)
    return result


def banner(result: pd.DataFrame, titles: Mapping[str, str], in_percent: bool) -> pd.DataFrame:
    """A row for each level of each question, and its base; and a column for each group."""
    flat = result.reset_index().rename(columns={"outcome": "question"})
    flat["level"] = flat.get("level", "")
    rows: dict[tuple[str, str], dict[tuple[str, str], float]] = {}
    for question, own in flat.groupby("question", sort=False):
        title, bases = titles.get(str(question)) or str(question), {}
        for row in own.itertuples():
            column = titles.get(str(row.variable)) or str(row.variable), str(row.group)
            is_share = row.level != "" and in_percent
            name = f"{row.level}, %" if is_share else str(row.level) or "Estimate"
            value = round(100 * row.estimate, 1) if is_share else row.estimate
            rows.setdefault((title, name), {})[column], bases[column] = value, row.n
        rows[title, "Base, unweighted"] = bases
    index = pd.MultiIndex.from_tuples(rows, names=["question", "answer"])
    wide = pd.DataFrame(list(rows.values()), index)
    return wide.set_axis(pd.MultiIndex.from_tuples(wide.columns), axis=1)


def number_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def heterogeneity(result: pd.DataFrame) -> list[str]:
    tests = result.attrs.get("heterogeneity", {}).items()
    return [
        f"Test that the groups have one effect on {name}: p = {p:.2g}."
        for name, p in tests
        if p is not None
    ]


def some(names: Sequence[str], most: int = 20) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def title(statistic: object, versus: object) -> str:
    """What the table of an `estimate` holds."""
    what = f"Quantiles at {statistic}" if isinstance(statistic, float) else "Estimates"
    what = {"total": "Totals", "median": "Medians"}.get(str(statistic), what)
    return what if versus is None else f"{what} less those of {versus!r}"
