"""Penalised fits that the client guides: exact means, a floor on effective size, large sources."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._engine.threads import parallel_map
from dratio._numerics.kernels.lowrank import Features
from dratio._papers import members
from dratio._papers.kmm import penalised, streamed, sums
from dratio._papers.kmm.penalised import FeatureMap, Penalised
from dratio._papers.members import Fusion, Member


def design(features: Features, matched: Array, source: Dataset, target: Dataset) -> FeatureMap:
    if not len(matched):
        return FeatureMap(features, matched, np.zeros(0), np.ones(0))
    mine, theirs = source.moments(), target.moments()
    spread = np.sqrt(mine.variance + theirs.variance + (mine.mean - theirs.mean) ** 2)
    varies = spread > 1e-12 * np.abs(theirs.mean)
    spread = np.where(varies, spread, np.maximum(np.abs(theirs.mean), 1.0))
    return FeatureMap(features, matched, theirs.mean[matched], spread[matched])


def solve(
    problem: Penalised,
    source: Dataset,
    parts: Sequence[Member[Array]],
    held: bool,
    min_ess: float | None,
) -> tuple[Penalised, Fusion[Array]]:
    """Every member matches the whole target's means, which its own rows might put out of reach."""
    whole = sums.pooled(parts)
    if held:
        shared = penalised.prepare(problem, source.collect(), None)
    else:
        shared = streamed.prepare(problem, source, whole.data)
    found: dict[float, Fusion[Array]] = {}

    def solve_at(alpha: float) -> Fusion[Array]:
        nonlocal shared
        if alpha not in found:
            solver = replace(shared, problem=replace(problem, alpha=alpha))
            fusion = members.fuse_here(solver, [whole], map)
            if fusion.solved and (len(parts) > 1 or min_ess):
                shared = solver = solver.moved_to(fusion.reports[0].state)
            if fusion.solved and len(parts) > 1:
                fusion = members.fuse_here(solver, parts, parallel_map if held else map)
            found[alpha] = fusion
        return found[alpha]

    def ess_share(alpha: float) -> float:
        if not (fusion := solve_at(alpha)).solved:
            return 0.0
        return effective_size(fusion.ratio * shared.source.shares) / len(fusion.ratio)

    if solve_at(problem.alpha).solved and min_ess is not None:
        alpha = penalised.smallest_alpha(lambda alpha: ess_share(alpha) >= min_ess, problem.alpha)
        if alpha is None:
            raise InputError(
                f"min_ess={min_ess} cannot be met: the design weights and any matched means leave "
                f"at most {max(map(ess_share, found)):.3f}. Ask for less."
            )
        problem = replace(problem, alpha=alpha)
    return problem, found[problem.alpha]
