"""Estimates with their intervals and verdicts, and the table that holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._inference.design import Design, Spread

VERDICTS = ("no shift", "good", "caution", "unreliable")
COLUMNS = ("estimate", "standard_error", "low", "high", "n", "verdict")
_UNKNOWN = Spread(np.nan, 1.0)


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=VERDICTS.index)


def critical_value(level: float, freedom: float) -> float:
    return float(stdtrit(freedom, (1 + level) / 2))


@dataclass(frozen=True)
class Answer:
    estimate: float = np.nan
    spread: Spread = _UNKNOWN
    rows: int = 0
    effective_rows: float = 0.0
    verdict: str = "no shift"
    concerns: tuple[str, ...] = ()
    """What is wrong with this answer, beyond what is wrong with the weights."""

    def doubted(self, verdict: str, concern: str) -> "Answer":
        verdict = worst([self.verdict, verdict])
        return replace(self, verdict=verdict, concerns=(*self.concerns, concern))

    def interval(self, level: float, is_share: bool) -> tuple[float, float]:
        """Student's. For a share it is Wilson's, at the sample size that the variance implies."""
        critical = critical_value(level, self.spread.freedom)
        value, variance = self.estimate, self.spread.variance
        if not is_share or np.isnan(variance):
            return value - critical * variance**0.5, value + critical * variance**0.5
        binomial = value * (1 - value)
        pull = critical**2 * (variance / binomial if binomial > 1e-12 else 1 / self.effective_rows)
        half = np.sqrt(pull * binomial + pull**2 / 4)
        low, high = (value + pull / 2 + np.array([-half, half])) / (1 + pull)
        return float(np.clip(low, 0.0, value)), float(np.clip(high, value, 1.0))


def judged(answer: Answer, design: Design, shares: Array, what: str = "rows") -> Answer:
    """The answer, with a verdict on the rows that carry it. `shares` are their weights."""
    totals = design.totals(shares)
    size = effective_size(shares)
    answer = replace(answer, effective_rows=size)
    if np.count_nonzero(totals) == 1:
        unit = "one cluster" if design.clustered else "one row"
        alone = f"The {what} are just {unit}, so there is no standard error."
        return replace(answer, spread=_UNKNOWN).doubted("unreliable", alone)
    if size < 10:
        return answer.doubted("unreliable", f"The weighted {what} are worth fewer than 10.")
    if size < 30:
        return answer.doubted("caution", f"The weighted {what} are worth fewer than 30.")
    if design.clustered and effective_size(totals) < 10:
        few = f"The {what} are worth fewer than 10 equal clusters, so the interval is rough."
        return answer.doubted("caution", few)
    return answer


def as_table(
    answers: Sequence[Answer],
    labels: Sequence[tuple[object, ...]],
    names: Sequence[str],
    are_shares: Sequence[bool],
    level: float,
) -> pd.DataFrame:
    rows = [
        (a.estimate, a.spread.variance**0.5, *a.interval(level, is_share), a.rows, a.verdict)
        for a, is_share in zip(answers, are_shares, strict=True)
    ]
    index: pd.Index = pd.MultiIndex.from_tuples(labels, names=names)
    if len(names) == 1:
        index = index.get_level_values(0)
    return pd.DataFrame(rows, index, COLUMNS)


def concerns_of(answers: Sequence[Answer], labels: Sequence[tuple[object, ...]]) -> list[str]:
    """Each concern once, with the rows of the table that it is about."""
    about: dict[str, list[str]] = {}
    for answer, label in zip(answers, labels, strict=True):
        for concern in answer.concerns:
            about.setdefault(concern, []).append(", ".join(str(p) for p in label if p != ""))
    lines = []
    for concern, rows in about.items():
        more = f"; and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        lines.append(f"For {'; '.join(rows[:5])}{more}: {concern[0].lower()}{concern[1:]}")
    return lines


def number_text(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
