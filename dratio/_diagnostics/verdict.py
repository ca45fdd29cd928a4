"""The one place where verdicts are decided, for weights and for the answers that rest on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

VERDICTS = ("no shift", "good", "caution", "unreliable")
"""From the best to the worst."""
FEWEST_ROWS = 10
"""Of effective size. With fewer, not even a standard error means much."""
FEW_ROWS = 30
"""Of effective size. With fewer, a mean is too far from normal for its interval."""


class Problem(Enum):
    NO_OVERLAP = auto()
    TOO_FEW_ROWS = auto()
    NO_INTERVAL = auto()
    LEAK = auto()
    """A covariate holds the outcome."""
    FEW_ROWS = auto()
    IMBALANCE = auto()
    NOISY_WEIGHTS = auto()
    SUSPECT_VALUES = auto()
    """Of an outcome or a covariate, in a way that may change the answer."""
    UNCHECKED_COLUMN = auto()
    """It matters only if no shift is found, since the shift may lie in that column."""
    REMARK = auto()
    """Worth saying, and no reason for doubt by itself."""


_UNRELIABLE = {Problem.NO_OVERLAP, Problem.TOO_FEW_ROWS, Problem.NO_INTERVAL, Problem.LEAK}
_HARMLESS = {Problem.UNCHECKED_COLUMN, Problem.REMARK}


@dataclass(frozen=True)
class Concern:
    problem: Problem
    message: str
    """What was found, and what to do."""


def worst(verdicts: Iterable[str]) -> str:
    return max(verdicts, key=VERDICTS.index)


def decide(concerns: Iterable[Concern], otherwise: str = "no shift") -> str:
    """`otherwise` is the verdict without these concerns, such as that of an answer's weights."""
    problems = {concern.problem for concern in concerns}
    if problems & _UNRELIABLE:
        return "unreliable"
    if problems - _HARMLESS or (Problem.UNCHECKED_COLUMN in problems and otherwise == "no shift"):
        return worst([otherwise, "caution"])
    return otherwise


def of_effective_size(size: float, message: str) -> list[Concern]:
    """A concern with this message, if the effective size is too small."""
    if size >= FEW_ROWS:
        return []
    return [Concern(Problem.TOO_FEW_ROWS if size < FEWEST_ROWS else Problem.FEW_ROWS, message)]
