"""The ensemble's two reductions: target sums for each member, and the fusion of their answers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dratio._core.hashing import assign, row_numbers
from dratio._core.records import Array, Block, record
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers.qp import TOLERANCE, Solution


@record
class Summing:
    """How a pass turns the target into kernel sums."""

    basis: Basis
    dtype: str
    members: int | None = 1
    """A number of members to deal the rows to, or None to make each chunk one."""
    seed: int = 0


@record
class TargetSums:
    """For each member: its number, rows, mass, and kernel sums."""

    members: Array
    rows: Array
    mass: Array
    sums: Array

    def pooled(self) -> Array:
        return self.sums.sum(axis=0) / self.mass.sum()

    def occupied(self) -> "TargetSums":
        return TargetSums(*(values[self.mass > 0] for values in vars(self).values()))


def sum_block(how: Summing, block: Block) -> TargetSums:
    if how.members is None or how.members == 1:
        numbers, groups = np.array([0 if how.members else block.index]), iter([block])
    else:
        numbers = np.arange(how.members)
        member = assign(row_numbers(block), how.members, how.seed)
        order = np.argsort(member, kind="stable")
        groups = map(block.take, np.split(order, np.searchsorted(member[order], numbers[1:])))
    found = [(g.size, g.mass, how.basis.sums(g.rows, g.weights, how.dtype)) for g in groups]
    return TargetSums(numbers, *map(np.array, zip(*found, strict=True)))


def add_sums(a: TargetSums, b: TargetSums) -> TargetSums:
    if np.array_equal(a.members, b.members):
        return TargetSums(a.members, a.rows + b.rows, a.mass + b.mass, a.sums + b.sums)
    return TargetSums(*map(np.concatenate, zip(vars(a).values(), vars(b).values(), strict=True)))


@record
class Report:
    """How one member's solve went."""

    member: int
    rows: int
    mass: float
    residual: float
    iterations: int
    solver: str
    coefficients: Array | None = None

    @property
    def solved(self) -> bool:
        return bool(self.residual <= TOLERANCE)


@record
class Fusion:
    """The size-weighted mean of members' ratios (the paper's Eq. 10), and their variance."""

    mass: float
    ratio: Array
    variance: Array
    reports: tuple[Report, ...]


def lone(
    ratio: Array, member: int, rows: int, mass: float, how: Solution, keep: Array | None = None
) -> Fusion:
    report = Report(
        int(member), int(rows), float(mass), how.residual, how.iterations, how.solver, keep
    )
    return Fusion(float(mass), ratio, np.zeros_like(ratio), (report,))


def fuse(a: Fusion, b: Fusion) -> Fusion:
    share, gap = b.mass / (a.mass + b.mass), b.ratio - a.ratio
    variance = (1 - share) * (a.variance + share * gap**2) + share * b.variance
    return Fusion(a.mass + b.mass, a.ratio + share * gap, variance, a.reports + b.reports)


def default_count(rows: int) -> int:
    return max(1, min(20, rows // 50))


def paper_bounds(
    cap: float, n: int, m: int, members: int, delta: float = 0.05
) -> tuple[float, float]:
    """The bounds on MMD of Eq. 11 (centralised) and Eq. 12 (ensemble), with C = 1."""
    tail, whole = np.sqrt(2 * np.log(2 / delta)), np.sqrt(cap**2 / n + 1 / m)
    return (1 + tail) * whole, members**-0.75 * tail * np.sqrt(cap**2 / n + members / m) + whole


def prepare_members(
    prepare: Callable[[Any], Any], given: tuple[Any, TargetSums]
) -> tuple[Any, TargetSums]:
    return prepare(given[0]), given[1]


def solve_member(solve: Callable[..., Fusion], prepared: Any, sums: TargetSums, i: int) -> Fusion:
    return solve(prepared, sums.sums[i] / sums.mass[i], sums.members[i], sums.rows[i], sums.mass[i])


def on_member(solve: Callable[..., Fusion], shared: tuple[Any, TargetSums], block: Block) -> Fusion:
    """The step of a pass whose blocks stand for members, and not for rows."""
    return solve_member(solve, *shared, block.index)
