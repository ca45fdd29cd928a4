"""What the costlier checks find."""

from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Shift:
    """Of one of the user's columns."""

    size: float = np.nan
    respect: str = "(not checked)"
    p_value: float = np.nan
    pair_total: float = 0.0
    """The sum of its imbalances with the others. It is largest for the column at fault."""

    def order(self) -> tuple[float, ...]:
        """The most shifted come first."""
        figures = -round(self.size, 9), -self.pair_total, self.p_value
        return tuple(np.inf if np.isnan(figure) else figure for figure in figures)


@dataclass(frozen=True)
class Segment:
    """The share of the rows that meet a rule."""

    rule: str
    source: float
    weighted: float
    target: float
    margin: float
    is_missed: bool
    """The weights leave it too far off."""


@dataclass(frozen=True)
class Separation:
    """How well a classifier tells the target from the source, on rows that it has not seen."""

    auc: float = np.nan
    error: float = 0.0
    """The standard error of the AUC."""

    @property
    def excess(self) -> float:
        return self.auc - 0.5 if self.auc > 0.5 else 0.0

    @property
    def is_clear(self) -> bool:
        return self.excess > 3 * self.error


UNTESTED = Separation()


@dataclass(frozen=True)
class Findings:
    before: dict[str, Shift]
    after: dict[str, Shift]
    unbalanced: tuple[str, ...]
    """The columns that the weights leave too far off."""
    listed: tuple[Segment, ...]
    """Those that are missed come first."""
    p_values: dict[str, float]
    """Of each test for a shift but the kernel's."""
    p_value: float
    """Of all the tests together."""
    classifier: tuple[Separation, Separation] = (UNTESTED, UNTESTED)
    """Before and after weighting."""
    smallest_segment: float = np.nan
    """The share of rows in the smallest segment where weights that are off twofold would show."""
    copies: tuple[float, float] = (1.0, 1.0)
    """By how much copies of rows divide the effective size of the source, and of the target."""

    @cached_property
    def columns(self) -> list[str]:
        """The most shifted first."""
        return sorted(self.before, key=lambda name: self.before[name].order())

    @cached_property
    def shifts(self) -> pd.DataFrame:
        pairs = ((name, self.before[name], self.after[name]) for name in self.columns)
        rows = [
            (n, a.size, b.size, a.respect, b.respect, a.p_value, b.p_value) for n, a, b in pairs
        ]
        names = ["column", "before", "after", "differs_in", "left_in", "p_before", "p_after"]
        return pd.DataFrame(rows, columns=names)

    @cached_property
    def segments(self) -> pd.DataFrame:
        names = ["rule", "source", "weighted", "target", "margin"]
        table = pd.DataFrame([astuple(segment)[:-1] for segment in self.listed], columns=names)
        return table.astype(dict.fromkeys(names[1:], float))
