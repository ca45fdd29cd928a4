"""Which columns of a window have moved further than the reference's own windows do.

A column is measured in several ways, and each way has its own threshold. So a temperature may swing
with the seasons, and still raise an alarm when a few of its values come in other units.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pandas as pd

from dratio._core.records import record
from dratio._read.names import listed

COLUMNS = ("distance", "differs_in", "p_value", "role", "rows", "threshold", "alarm")
WHOLE = "whole"
"""The kind of measure that takes a column's whole distribution, with its pairs."""
ABSENT = "absent"
FEWEST_WINDOWS = 3
_CHANCE = 1.5
"""In units of a measure's `noise`. A window that shows less may still have moved this far."""
_LEAST_SPREAD = 0.3
"""The spread of a measure's steps counts as at least this share of the largest."""
_BLUNT = 0.5
"""A threshold over this misses most drift, so a few windows alone may not raise it so far."""
_MOST_NAMED = 3


@record
class Measure:
    """How far one column of one window is from the reference, in one way."""

    kind: str
    differs_in: str
    distance: float
    """A share of the window's rows. It is 0 where chance explains it."""
    step: float
    """The same on the scale on which windows are compared, whether or not chance explains it."""
    noise: float
    """The root of 1/n + 1/m."""
    p_value: float = np.nan
    """A measure without one has no test, so it counts only against a threshold."""


Measures: TypeAlias = dict[str, dict[str, Measure]]
"""By the user's column, and then by kind."""


def gathered(measures: Iterable[tuple[str, Measure]]) -> Measures:
    """Of several of one kind, as the parts of a vector have, the largest is kept."""
    found: Measures = {}
    for name, new in measures:
        old = found.setdefault(name, {}).setdefault(new.kind, new)
        found[name][new.kind] = max(old, new, key=lambda each: (each.distance > 0, each.step))
    return found


def _margin(windows: int) -> float:
    """How many spreads beyond the largest of so many windows a threshold lies."""
    return 1.4 + 10 / windows


def _threshold(steps: Sequence[float], windows: int) -> float:
    largest = max(steps)
    spread = max(largest - float(np.median(steps)), _LEAST_SPREAD * largest)
    return largest + _margin(windows) * spread


def _unusual(steps: Mapping[int, float]) -> list[int]:
    """The few windows that blunt a threshold, and would raise an alarm against the others."""
    order = sorted(steps, key=steps.__getitem__)
    ordered, count = [steps[k] for k in order], len(order)
    if _threshold(ordered, count) <= _BLUNT:
        return []
    for kept in range(max(count - count // 4, FEWEST_WINDOWS), count):
        rest = _threshold(ordered[:kept], kept)
        if rest < ordered[kept] and _threshold(ordered[: kept + 1], kept + 1) > _BLUNT:
            return sorted(order[kept:])
    return []


@dataclass(frozen=True)
class Thresholds:
    """If the reference has no windows there are none, and all drift beyond chance is an alarm."""

    steps: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """By column and kind of measure."""
    rows: float = 0.0
    """The size of the smallest window that set them."""
    unusual: Mapping[str, list[int]] = field(default_factory=dict)
    """By column, the places of the windows that had no part in its thresholds."""

    @classmethod
    def of(cls, windows: Sequence[Measures], rows: float) -> "Thresholds":
        seen: dict[tuple[str, str], dict[int, float]] = {}
        for place, window in enumerate(windows):
            for name, own in window.items():
                for kind, measure in own.items():
                    step = np.fmax(measure.step, _CHANCE * measure.noise)
                    seen.setdefault((name, kind), {})[place] = step
        found = {name: _unusual(own) for (name, kind), own in seen.items() if kind == WHOLE}
        steps = {}
        for (name, kind), by_place in seen.items():
            left_out = found.get(name, [])
            if usual := [step for place, step in by_place.items() if place not in left_out]:
                steps[name, kind] = _threshold(usual, len(windows) - len(left_out))
        return cls(steps, rows, {name: places for name, places in found.items() if places})

    def of_whole_columns(self) -> dict[str, float]:
        return {name: min(step, 1.0) for (name, kind), step in self.steps.items() if kind == WHOLE}

    def _distance(self, name: str, measure: Measure, rows: int) -> float:
        """The threshold, as a distance. A smaller window, such as part of a week, varies more."""
        if (step := self.steps.get((name, measure.kind))) is None:
            is_tested = measure.kind == WHOLE or not np.isnan(measure.p_value)
            return 0.0 if is_tested else 1.0
        step *= max(self.rows / rows, 1) ** 0.5
        scale = measure.distance / measure.step if measure.distance > 0 else 1.0
        return min(step * scale, 1.0)

    def judged(self, name: str, own: Mapping[str, Measure], rows: int) -> tuple[Measure, float]:
        """The measure to show for a column, with its threshold: the most telling that passes it.

        Counts of all rows are preferred to the whole distribution's measure, and that to the rest.
        """

        def rank(pair: tuple[Measure, float]) -> tuple[bool, float]:
            (measure, threshold), is_whole = pair, pair[0].kind == WHOLE
            if not measure.distance > threshold:
                return False, is_whole
            return True, measure.distance * (
                1 if is_whole else 0.5 if np.isnan(measure.p_value) else 1.1
            )

        return max(((each, self._distance(name, each, rows)) for each in own.values()), key=rank)

    def rows_of(
        self, measures: Measures, roles: Mapping[str, str], rows: int
    ) -> list[tuple[object, ...]]:
        """A window's rows of the table, each after its column's name. Alarms come first."""
        found = []
        for name, own in measures.items():
            shown, threshold = self.judged(name, own, rows)
            p_value = own[WHOLE].p_value if np.isnan(shown.p_value) else shown.p_value
            role = "driver" if shown.kind != WHOLE else roles.get(name, "")
            alarm = bool(shown.distance > threshold)
            found.append(
                (name, shown.distance, shown.differs_in, p_value, role, rows, threshold, alarm)
            )
        return sorted(found, key=lambda row: not row[-1])


def written(window: object) -> str:
    return str(window).removesuffix(" 00:00:00")


def _named(name: object, distance: float, differs_in: str) -> str:
    if differs_in == ABSENT:
        return f"{name!r} is absent"
    return f"{name!r} by {100 * distance:.{1 if distance >= 0.001 else 3}f} points, in {differs_in}"


def described(table: pd.DataFrame, most: int, least: float = 0.0) -> tuple[str, list[str]]:
    """A headline, and a line for the latest `most` windows with an alarm over `least` in size."""
    lines = []
    for window, own in table[table["alarm"] & (table["distance"] > least)].groupby(
        "window", sort=False
    ):
        own = own.droplevel("window")
        is_first = own["role"] == "driver"
        is_first |= not is_first.any()
        first = own.loc[is_first, ["distance", "differs_in"]]
        parts = [_named(*row) for row in first.head(_MOST_NAMED).itertuples()]
        if (more := len(first) - len(parts)) > 0:
            parts.append(f"{more} more")
        if followers := list(own.index[~is_first]):
            parts.append(f"following: {listed(followers, _MOST_NAMED)}")
        lines.append(f"{written(window)}: {'; '.join(parts)}.")
    count = len(table.index.unique("window"))
    headline = f"Drift in {len(lines):,} of {count:,} window{'s' * (count > 1)}."
    return headline, [f"... {len(lines) - most:,} earlier"] * (len(lines) > most) + lines[-most:]
