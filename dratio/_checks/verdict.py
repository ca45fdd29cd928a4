"""The one place where verdicts are decided, for weights and for the answers that rest on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

VERDICTS = ("no shift", "good", "caution", "unreliable")
"""From the best to the worst."""
FEWEST_ROWS = 10
"""Below this effective sample size, not even a standard error means much."""
FEW_ROWS = 30
"""Below this effective sample size, a mean is too far from normal for its interval."""


class Doubt(Enum):
    """The kinds of concern."""

    NO_OVERLAP = auto()
    TOO_FEW_ROWS = auto()
    NO_INTERVAL = auto()
    LEAK = auto()
    """A covariate holds the outcome."""
    NO_CLOSURE = auto()
    """On other rows, the weights leave a column that they were fitted to far from the target."""
    FEW_ROWS = auto()
    IMBALANCE = auto()
    NOISY_WEIGHTS = auto()
    SUSPECT_VALUES = auto()
    """An outcome or a covariate has values that may be wrong, and would change the answer."""
    UNCHECKED = auto()
    """The answer rests on an assumption that no check has tried."""
    UNCHECKED_COLUMN = auto()
    """It matters only if no shift is found, since the shift may lie in that column."""
    REMARK = auto()
    """Worth saying, and no reason for doubt by itself."""


_UNRELIABLE = {
    Doubt.NO_OVERLAP,
    Doubt.TOO_FEW_ROWS,
    Doubt.NO_INTERVAL,
    Doubt.LEAK,
    Doubt.NO_CLOSURE,
}
_HARMLESS = {Doubt.UNCHECKED_COLUMN, Doubt.REMARK}


@dataclass(frozen=True)
class Concern:
    doubt: Doubt
    message: str
    """What was found, and what to do."""


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=VERDICTS.index)


def decide(concerns: Iterable[Concern], otherwise: str = "no shift") -> str:
    """`otherwise` is the verdict without these concerns, such as that of an answer's weights."""
    doubts = {concern.doubt for concern in concerns}
    if doubts & _UNRELIABLE:
        return "unreliable"
    if doubts - _HARMLESS or (Doubt.UNCHECKED_COLUMN in doubts and otherwise == "no shift"):
        return worst([otherwise, "caution"])
    return otherwise


def of_effective_size(size: float, message: str) -> list[Concern]:
    """A concern with this message, if the effective size is too small."""
    if size >= FEW_ROWS:
        return []
    return [Concern(Doubt.TOO_FEW_ROWS if size < FEWEST_ROWS else Doubt.FEW_ROWS, message)]
