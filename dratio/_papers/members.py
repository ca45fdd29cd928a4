"""An ensemble's members: one task each on a shared solver, and the fusion of their answers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from dratio._core.errors import InputError, SolverError, warn
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.moments import sorted_feature
from dratio._engine.reduction import Reduction, unchanged
from dratio._engine.run import run_each
from dratio._learn.learner import Variable
from dratio._numerics.solvers.qp import TOLERANCE

Data = TypeVar("Data")
State = TypeVar("State")
MemberCount: TypeAlias = int | Literal["auto"] | None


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


def warn_if_sorted(target: Dataset) -> None:
    feature = sorted_feature(target.moments(), target.as_features().sample().rows)
    if feature is not None:
        warn(
            f"The target's chunks differ in column {target.encoding.origins()[feature]!r}, as if "
            "it were sorted. An ensemble needs each part to be a random sample: set n_members=20 "
            "to assign the rows at random, or use KMM, which does not depend on the order."
        )
