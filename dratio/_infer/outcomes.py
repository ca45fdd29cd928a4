"""What is said of an outcome's own values: that some are missing, or look wrong."""

import numpy as np

from dratio._checks import outliers
from dratio._checks.verdict import Concern, Doubt
from dratio._core.errors import warn
from dratio._data.variables import Outcome

STOOD_FOR = (
    "The others are weighted to stand for them, which is right if the covariates explain which are "
    "missing."
)


def warn_of_missing(outcome: Outcome, fate: str) -> None:
    if missing := (~outcome.known).sum():
        rows = f"{missing:,} of {len(outcome.known):,} rows"
        warn(f"The outcome {outcome.name!r} is missing in {rows}. {fate}")


def concerns(outcome: Outcome) -> tuple[Concern, ...]:
    values = outcome.values[outcome.known]
    distances = np.abs(values - np.median(values))
    if not distances.any():
        return (Concern(Doubt.SUSPECT_VALUES, "The outcome has the same value in every row."),)
    if outcome.is_share or len(values) < 20 or not (count := outliers.count_of(distances)):
        return ()
    message = (
        f"The outcome has {count:,} value(s) far from all others, such as "
        f"{values[distances.argmax()]:g}. If that is a code for a missing value, mend it."
    )
    return (Concern(Doubt.SUSPECT_VALUES, message),)
