"""An ensemble's members: one task each on a shared solver, and the fusion of their answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from scipy.special import chdtri

from dratio._core.arrays import dense
from dratio._core.errors import InputError, SolverError, note
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.moments import sorted_feature
from dratio._engine.reduction import Reduction, unchanged
from dratio._engine.run import run_each
from dratio._learn.learner import Learned, Variable
from dratio._numerics.solvers.qp import TOLERANCE

Data = TypeVar("Data")
State = TypeVar("State")
MemberCount: TypeAlias = int | Literal["auto"] | None
_TESTED_FEATURES = 64
_MOST_ASSIGNED = 100
"""The most members that stand in for sorted chunks. Every chunk keeps a sum for each."""


@record
class Member(Generic[Data]):
    """One part of the target, with what its solver needs of it."""

    number: int
    rows: int
    mass: float
    data: Data


@record
class MemberSolution(Generic[State]):
    ratio: Array
    state: State
    """What predicts at new rows."""
    residual: float = 0.0
    iterations: int = 0
    solver: str = ""


@dataclass
class Failure(Exception):
    """A solver raises this to have the member named in the error."""

    who: str
    cause: InputError | SolverError


class Solver(Protocol[Data, State]):
    """The shared node: all that is known before a member's rows are seen."""

    def summarise(self, block: Block) -> Data: ...
    def solve(self, data: Data, /) -> MemberSolution[State]: ...


@record
class Report(Generic[State]):
    """How one member's solve went."""

    member: int
    rows: int
    mass: float
    residual: float
    iterations: int
    solver: str
    state: State

    @property
    def solved(self) -> bool:
        return bool(self.residual <= TOLERANCE)


@record
class Fusion(Generic[State]):
    """The size-weighted mean of members' ratios (the paper's Eq. 10), and their variance."""

    mass: float
    ratio: Array
    variance: Array
    reports: tuple[Report[State], ...]

    @property
    def solved(self) -> bool:
        return all(report.solved for report in self.reports)

    def diagnostics(self) -> dict[str, Variable]:
        return {
            "member": np.array([report.member for report in self.reports]),
            "member_rows": ("member", np.array([report.rows for report in self.reports])),
        }


def fuse(a: Fusion[State], b: Fusion[State]) -> Fusion[State]:
    share, step = b.mass / (a.mass + b.mass), b.ratio - a.ratio
    variance = (1 - share) * (a.variance + share * step**2) + share * b.variance
    return Fusion(a.mass + b.mass, a.ratio + share * step, variance, a.reports + b.reports)


def _solve(solver: Solver[Data, State], member: Member[Data], part: str) -> Fusion[State]:
    try:
        answer = solver.solve(member.data)
    except Failure as failure:
        cause = failure.cause
        raise type(cause)(f"{failure.who} failed on {part} {member.number}: {cause}") from cause
    outcome = answer.residual, answer.iterations, answer.solver
    report = Report(member.number, member.rows, member.mass, *outcome, answer.state)
    return Fusion(member.mass, answer.ratio, np.zeros_like(answer.ratio), (report,))


def _on_chunk(solver: Solver[Data, State], block: Block) -> Fusion[State] | None:
    if block.mass == 0:
        return None
    member = Member(block.index, block.size, block.mass, solver.summarise(block))
    return _solve(solver, member, "target chunk")


def fuse_chunks(
    name: str, prepare: Callable[[], Solver[Data, State]], target: Dataset, memory: int = 0
) -> Fusion[State]:
    """The paper's graph: each chunk of the target is a member."""
    return target.scan(Reduction(name, prepare, _on_chunk, fuse, unchanged, memory))


def _with_members(
    prepare: Callable[[], Solver[Data, State]], members: Sequence[Member[Data]]
) -> tuple[Solver[Data, State], Sequence[Member[Data]]]:
    return prepare(), members


def _on_member(
    shared: tuple[Solver[Data, State], Sequence[Member[Data]]], index: int
) -> Fusion[State]:
    return _solve(shared[0], shared[1][index], "member")


def fuse_members(
    name: str,
    prepare: Callable[[], Solver[Data, State]],
    members: Sequence[Member[Data]],
    memory: int = 0,
) -> Fusion[State]:
    """The same graph for members that were assigned their rows in an earlier read."""
    shared = partial(_with_members, prepare, members)
    return run_each(name, shared, _on_member, fuse, len(members), memory)


def fuse_here(
    solver: Solver[Data, State],
    members: Sequence[Member[Data]],
    each: Callable[..., Iterable[Fusion[State]]],
) -> Fusion[State]:
    """The same steps on the client, for a solver that is changed between solves or runs tasks."""
    return reduce(fuse, each(partial(_solve, solver, part="member"), members))


def _is_spread_by_chunk(target: Dataset) -> bool:
    """Whether some feature lies further from its median in some chunks, by far more than chance."""
    sample = target.as_features().sample()
    chunks = np.searchsorted(target.known.blocks.offsets(), row_numbers(sample), "right")
    places, sizes = np.unique(chunks, return_inverse=True, return_counts=True)[1:]
    values = dense(sample.rows[:, :_TESTED_FEATURES])
    is_far = (distances := np.abs(values - np.median(values, axis=0))) > np.median(
        distances, axis=0
    )
    is_far = is_far[:, is_far.sum(axis=0) >= 20]
    if len(sizes) < 2 or not is_far.shape[1]:
        return False
    centered = (is_far - is_far.mean(axis=0)) / is_far.std(axis=0)
    explained = max((np.bincount(places, own) ** 2 / sizes).sum() for own in centered.T)
    return bool(explained > max(chdtri(len(sizes) - 1, 1e-8), 0.02 * sample.size))


def _are_random(target: Dataset) -> bool:
    """Whether the target's chunks pass for random samples, as an ensemble's members must be."""
    feature = sorted_feature(target.moments(), target.as_features().sample().rows)
    return feature is None and not _is_spread_by_chunk(target)


def count(asked: MemberCount, target: Dataset) -> int | None:
    """How many members the target's rows are assigned to, or None for one in each chunk."""
    if asked is None and target.came_in_chunks:
        return None
    if asked is None or asked == "auto":
        return max(1, min(20, target.count_rows() // 50))
    if asked > 1 and asked > target.count_rows() > 0:
        raise InputError(
            f"n_members={asked} is more than the target's {target.count_rows()} rows. Use fewer."
        )
    return asked


def with_random_members(
    fit: Callable[[int | None], Learned], asked: MemberCount, target: Dataset
) -> Learned:
    """Fit with the members that `count` gives, unless those are chunks and no random samples.

    A target that has not been read yet is fitted by chunk first, so that one read usually serves.
    """
    if (members := count(asked, target)) is not None:
        return fit(members)
    learned = fit(None) if target.known.moments is None else None
    if _are_random(target):
        return learned or fit(None)
    note("The target's chunks are not random samples, so its rows were assigned at random.")
    return fit(min(target.moments().chunks, _MOST_ASSIGNED))
