"""Warnings about an outcome's own values: that some are missing, or look wrong."""

import numpy as np

from dratio._checks import outliers
from dratio._checks.verdict import Concern, Doubt
from dratio._core.errors import warn
from dratio._data.variables import Outcome
from dratio._engine.row_values import is_lazy
from dratio._engine.summaries import evenly_spaced, largest

_ROWS = 2**15
STOOD_FOR = (
    "The others are weighted to stand for them, which is right if the covariates explain which are "
    "missing."
)


def warn_of_missing(outcome: Outcome, fate: str) -> None:
    if missing := len(outcome.known) - outcome.known.sum():
        rows = f"{missing:,} of {len(outcome.known):,} rows"
        warn(f"The outcome {outcome.name!r} is missing in {rows}. {fate}")


def concerns(outcome: Outcome) -> tuple[Concern, ...]:
    everything = values = outcome.values[outcome.known]
    if values.min() == values.max():
        return (Concern(Doubt.SUSPECT_VALUES, "The outcome has the same value in every row."),)
    if outcome.is_share or len(values) < 20:
        return ()
    median = np.median(values := evenly_spaced(values, _ROWS) if is_lazy(values) else values)
    if is_lazy(everything):  # Some usual rows and the farthest show whether there is a gap.
        values = np.append(values, everything[largest(np.abs(everything - median), _ROWS // 8)[1]])
    distances = np.abs(values - median)
    if not (count := outliers.count_of(distances)):
        return ()
    count = int((np.abs(everything - median) >= np.sort(distances)[-count]).sum())
    message = (
        f"The outcome has {count:,} value(s) far from all others, such as "
        f"{values[distances.argmax()]:g}. If that is a code for a missing value, name it in "
        "`missing` of dratio.read (--missing)."
    )
    return (Concern(Doubt.SUSPECT_VALUES, message),)
