"""The table of answers, with its verdicts and concerns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

import numpy as np
import pandas as pd

from dratio._checks.verdict import Concern, Doubt, decide, worst
from dratio._core.errors import warn
from dratio._core.records import Array
from dratio._data.problem import Problem
from dratio._data.variables import Outcome
from dratio._engine.row_values import gathered, is_lazy
from dratio._engine.sealed import seal
from dratio._infer.groups import Groups
from dratio._infer.intervals import FIGURES, Answer
from dratio._infer.weighting import Weighting
from dratio._read import text
from dratio._read.sample import Sample

Cell: TypeAlias = tuple[int, int]
"""A column of the outcome, and a group."""
_MOST_NAMED = 5
_OF_THE_INTERVAL = "standard_error", "low", "high", "p_value", "e_value"
"""The columns that are blank for an unreliable answer, since its error is of an unknown size."""


@dataclass(frozen=True)
class Section:
    """The answers for one outcome and one grouping, by the outcome's column and the group."""

    outcome: Outcome
    groups: Groups
    answers: Mapping[Cell, Answer]
    weightings: Sequence[Weighting]
    """The weights behind the answers: a set for each arm, or none if a model alone gives them."""
    estimator: str
    verdicts: Mapping[int, str] = field(default_factory=dict)
    """The verdict on each group's own weights. By default it is the worst of `weightings`."""


class OutcomeWeights(Mapping[str, pd.Series]):
    """The weights behind each outcome. Those of a long source are fetched when they are read."""

    def __init__(self, per_row: dict[str, Array], index: pd.Index | None) -> None:
        self.per_row, self._index = per_row, index

    def __getitem__(self, outcome: str) -> pd.Series:
        values, index = gathered([self.per_row[outcome], self._index])
        return pd.Series(values, index, name="weight", copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self.per_row)

    def __len__(self) -> int:
        return len(self.per_row)


def _concerns(rows: Iterable[tuple[tuple[object, ...], Answer]]) -> list[str]:
    """List each concern once, with the rows that it is about.

    A missing interval also gives a warning.
    """
    about: dict[Concern, list[str]] = {}
    for label, answer in rows:
        for concern in answer.concerns:
            about.setdefault(concern, []).append(", ".join(str(p) for p in label if p != ""))
    lines = []
    for concern, repeated in about.items():
        names = list(dict.fromkeys(repeated))
        more = f"; and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        message = concern.message[0].lower() + concern.message[1:]
        lines.append(f"For {'; '.join(names[:_MOST_NAMED])}{more}: {message}")
        if concern.doubt is Doubt.NO_INTERVAL:
            warn(lines[-1])
    return lines


def _letter(number: int) -> str:
    """A to Z, and then AA, as a spreadsheet names its columns."""
    return (_letter(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _written(label: object) -> str:
    """A label as text, in which a whole float such as SPSS's wave 1.0 is written as 1."""
    return text.label(label) if isinstance(label, float) else str(label)


def _labels(section: Section, is_banner: bool) -> dict[int, tuple[object, ...]]:
    """What the index says of each group that is shown."""
    labels = section.groups.labels()
    if not is_banner:
        return labels
    variable = " x ".join(each.name for each in section.groups.variables) or "Total"
    return {k: (variable, " x ".join(map(_written, own)) or "All") for k, own in labels.items()}


def _rows(section: Section, letters: Mapping[int, str] | None) -> dict[Cell, dict[str, object]]:
    """A section's rows. A banner gives the `letters` of its groups."""
    start, rows = worst([w.verdict for w in section.weightings] or ["good"]), {}
    verdicts = {
        cell: decide(answer.concerns, section.verdicts.get(cell[1], start))
        for cell, answer in section.answers.items()
    }
    usable = {cell for cell, verdict in verdicts.items() if verdict != "unreliable"}
    for cell, answer in section.answers.items():
        withheld = () if cell in usable else _OF_THE_INTERVAL
        figures = {k: np.nan if k in withheld else v for k, v in answer.figures.items()}
        rows[cell] = row = {**figures, "n": answer.rows, "verdict": verdicts[cell]}
        if letters is not None:
            lower = [k for k in letters if k in answer.exceeds and {cell, (cell[0], k)} <= usable]
            row["effective_n"], row["letter"] = answer.effective_rows, letters.get(cell[1], "")
            row["higher_than"] = " ".join(letters[k] for k in lower)
    return rows


def weights_of(sections: Sequence[Section], source: Sample) -> OutcomeWeights:
    weights = {
        each.outcome.name: reduce(np.add, (weighting.weights for weighting in each.weightings))
        for each in sections
        if each.weightings
    }
    if source.blocks.in_memory:  # They then outlive a cluster, and any change to the source.
        weights = {name: gathered(values) for name, values in weights.items()}
    for values in weights.values():
        seal(values)
    return OutcomeWeights(weights, source.labels(is_lazy([*weights.values()])))


def table(sections: Sequence[Section], problem: Problem, notes: list[str]) -> pd.DataFrame:
    is_banner = problem.roles.is_banner
    has_levels = any(section.outcome.levels for section in sections)
    labels, answers, rows = [], [], []
    lettered: dict[tuple[object, ...], str] = {}
    for section in sections:
        shown = _labels(section, is_banner)
        letters = {
            group: lettered.setdefault(parts, _letter(len(lettered)))
            for group, parts in shown.items()
            if is_banner and section.groups.variables
        }
        own = _rows(section, letters if is_banner else None)
        for group, parts in shown.items():
            for column, level in enumerate(section.outcome.labels):
                if (column, group) in own:
                    labels.append((section.outcome.name, *[level][:has_levels], *parts))
                    answers.append(section.answers[column, group])
                    rows.append(own[column, group])
    columns = list(dict.fromkeys([*FIGURES, "n", "verdict", *rows[0]]))
    names = ["outcome", "level"][: 1 + has_levels]
    groups = ["variable", "group"] if is_banner else [v.name for v in sections[0].groups.variables]
    names += [f"{name}_group" if name in (*names, *columns) else name for name in groups]
    labelled = pd.MultiIndex.from_tuples(labels, names=names)
    result = pd.DataFrame(rows, labelled if names[1:] else labelled.get_level_values(0), columns)
    of_weights = (line for each in sections for w in each.weightings for line in w.concerns)
    about = [(own[0], *own[-2:]) for own in labels] if is_banner else labels
    concerns = [*of_weights, *_concerns(zip(about, answers, strict=True))]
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
    return result


def number_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value >= 0 else "-"


def heterogeneity(result: pd.DataFrame) -> list[str]:
    tests = result.attrs.get("heterogeneity", {}).items()
    return [
        f"Test that the groups have one effect on {name}: "
        + ("p < 0.001." if p < 0.001 else f"p = {p:.2g}.")
        for name, p in tests
        if p is not None
    ]


def measure(statistic: object) -> str:
    """The name of one figure of an `estimate`, such as "Mean"."""
    if isinstance(statistic, str):
        return statistic.capitalize()
    return "Estimate" if callable(statistic) else f"Quantile at {statistic}"


def title(statistic: object, versus: object) -> str:
    """The title of the table of an `estimate`."""
    what = f"Quantiles at {statistic}" if isinstance(statistic, float) else "Estimates"
    what = {"total": "Totals", "median": "Medians"}.get(str(statistic), what)
    if isinstance(versus, Mapping):
        versus = [f"{name}={level}" for name, level in versus.items()]
    versus = ", ".join(map(str, versus)) if isinstance(versus, list | tuple) else versus
    return what if versus is None else f"{what} less those of {versus!r}"
