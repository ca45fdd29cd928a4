"""KMM's options, once they are checked."""

from typing import Literal

from dratio._core.records import record
from dratio._learn.scaling import Bandwidth, Scale
from dratio._papers.members import MemberCount


@record
class Options:
    kernel: str
    bandwidth: Bandwidth
    penalty: Literal["entropy", "l2"] | None
    alpha: float | None
    """None asks for tuning."""
    cap: float
    guard_spikes: bool
    mean_tol: float | Literal["paper"]
    scale: Scale
    rank: int | Literal["auto"] | None
    solver: str
    dtype: str
    min_ess: float | None
    match_means: bool | tuple[str | int, ...]
    max_iter: int | None
    members: MemberCount = 1
    is_ensemble: bool = False
