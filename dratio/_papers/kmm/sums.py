"""The target's kernel means, for each member of an ensemble."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from dratio._core.hashing import assign, row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._engine.reduction import Reduction, given
from dratio._numerics.kernels.tiles import Basis
from dratio._papers.members import Member

_SINGLE_PRECISION_WORK = 2**30

_Sums: TypeAlias = dict[int, Member[Array]]


@record
class Summing:
    basis: Basis
    dtype: str
    members: int | None = 1
    """A number of members to assign the rows to, or None to make each chunk one."""
    seed: int = 0


def _on_block(how: Summing, block: Block) -> _Sums:
    groups: Iterable[tuple[int, Block]] = [(0 if how.members else block.index, block)]
    if how.members and how.members > 1:
        member = assign(row_numbers(block), how.members, how.seed)
        order = np.argsort(member, kind="stable")
        ends = np.searchsorted(member[order], np.arange(1, how.members))
        groups = enumerate(map(block.take, np.split(order, ends)))
    return {
        number: Member(number, own.size, own.mass, how.basis.sums(own.rows, own.weights, how.dtype))
        for number, own in groups
    }


def _merge(a: _Sums, b: _Sums) -> _Sums:
    shared = ((a[number], b[number]) for number in a.keys() & b.keys())
    added = (Member(p.number, p.rows + q.rows, p.mass + q.mass, p.data + q.data) for p, q in shared)
    return a | b | {member.number: member for member in added}


def _finish(found: _Sums) -> list[Member[Array]]:
    return [replace(own, data=own.data / own.mass) for own in found.values() if own.mass > 0]


def reduction(how: Summing) -> Reduction[Summing, _Sums, list[Member[Array]]]:
    return Reduction("sums", given(how), _on_block, _merge, _finish)


def pooled(members: Sequence[Member[Array]]) -> Member[Array]:
    """The whole target as one member."""
    masses = np.array([member.mass for member in members])
    means = np.average([member.data for member in members], axis=0, weights=masses)
    return Member(0, sum(member.rows for member in members), float(masses.sum()), means)


def precision(dtype: str, points: int, target: Dataset) -> str:
    """Small jobs stay in float64, which costs them little. The choice ignores the chunking."""
    work = points * (target.known_rows or 0) * (target.layout.columns + 16)
    return "float64" if dtype == "auto" and work < _SINGLE_PRECISION_WORK else dtype
