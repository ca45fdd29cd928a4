"""The target's kernel means, for each member of an ensemble."""

from collections.abc import Sequence

import numpy as np

from dratio._core.hashing import assign, row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.targets.target import Target
from dratio._engine.reduction import Reduction, given
from dratio._methods.members import Member
from dratio._numerics.kernels.tiles import Basis

_SINGLE_PRECISION_WORK = 2**30


@record
class Summing:
    basis: Basis
    dtype: str
    members: int | None = 1
    """A number of members to deal the rows to, or None to make each chunk one."""
    seed: int = 0


@record
class _Sums:
    """For each member: its number, rows, mass, and kernel sums."""

    members: Array
    rows: Array
    mass: Array
    sums: Array


def _on_block(how: Summing, block: Block) -> _Sums:
    if how.members is None or how.members == 1:
        numbers, groups = np.array([0 if how.members else block.index]), iter([block])
    else:
        numbers = np.arange(how.members)
        member = assign(row_numbers(block), how.members, how.seed)
        order = np.argsort(member, kind="stable")
        groups = map(block.take, np.split(order, np.searchsorted(member[order], numbers[1:])))
    found = [(g.size, g.mass, how.basis.sums(g.rows, g.weights, how.dtype)) for g in groups]
    return _Sums(numbers, *map(np.array, zip(*found, strict=True)))


def _merge(a: _Sums, b: _Sums) -> _Sums:
    if np.array_equal(a.members, b.members):
        return _Sums(a.members, a.rows + b.rows, a.mass + b.mass, a.sums + b.sums)
    return _Sums(
        members=np.concatenate([a.members, b.members]),
        rows=np.concatenate([a.rows, b.rows]),
        mass=np.concatenate([a.mass, b.mass]),
        sums=np.concatenate([a.sums, b.sums]),
    )


def _finish(found: _Sums) -> list[Member[Array]]:
    members = zip(found.members, found.rows, found.mass, found.sums, strict=True)
    return [
        Member(int(number), int(rows), float(mass), sums / mass)
        for number, rows, mass, sums in members
        if mass > 0
    ]


def reduction(how: Summing) -> Reduction[Summing, _Sums, list[Member[Array]]]:
    return Reduction("sums", given(how), _on_block, _merge, _finish)


def pooled(members: Sequence[Member[Array]]) -> Member[Array]:
    """The whole target as one member."""
    masses = np.array([member.mass for member in members])
    means = np.average([member.data for member in members], axis=0, weights=masses)
    return Member(0, sum(member.rows for member in members), float(masses.sum()), means)


def precision(dtype: str, points: int, target: Target) -> str:
    """Small jobs stay in float64, which costs them little. The choice ignores the chunking."""
    work = points * (target.known_rows or 0) * (target.layout.columns + 16)
    return "float64" if dtype == "auto" and work < _SINGLE_PRECISION_WORK else dtype
