"""Penalised fits that the client steers: exact means, a floor on effective size, large sources."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.columns import listed
from dratio._engine.graph import Pass
from dratio._engine.run import join, run
from dratio._engine.threads import parallel_map
from dratio._estimators.problem import Problem, Side
from dratio._methods import members
from dratio._methods.kmm import penalised
from dratio._methods.kmm.penalised import Design, Penalised, Prepared
from dratio._methods.members import Fusion, TargetSums
from dratio._numerics.kernels.lowrank import Features
from dratio._numerics.kernels.scales import limits
from dratio._numerics.solvers import dual

_MOST_MATCHED = 5000


def design(features: Features, match_means: Any, problem: Problem) -> Design:
    if isinstance(match_means, bool | None):
        matched = np.arange(problem.encoding.width if match_means else 0)
    else:
        matched = problem.encoding.positions(
            [match_means] if isinstance(match_means, str) else match_means
        )
    if len(matched) > _MOST_MATCHED:
        raise InputError(
            f"match_means takes up to {_MOST_MATCHED} features, not {len(matched)}. List the ones "
            "that matter."
        )
    source, target = problem.source.survey(), problem.target.survey()
    spread = np.sqrt(source.variance + target.variance + (source.mean - target.mean) ** 2)
    spread = np.where(
        spread > 1e-12 * np.abs(target.mean), spread, np.maximum(np.abs(target.mean), 1.0)
    )
    return Design(features, matched, target.mean[matched], spread[matched])


@dataclass(frozen=True)
class _StreamedSource:
    """A source whose features would not fit in memory. Each sum over its rows is a pass."""

    side: Side
    design: Design
    link: dual.Link
    shares: Array

    def sums(self, x: Array, hessian: bool) -> dual.Sums:
        given = self.design, self.link, self.design.coefficients(x), hessian
        step = Pass("newton", penalised.raw_sums, dual.add, given, memory=80 * self.design.size**2)
        return penalised.whitened_sums(
            self.design, run(self.side.blocks, step)[0], self.side.survey().mass
        )

    def scores(self, xs: Array) -> Array:
        given = self.design, self.design.coefficients(xs)
        return np.concatenate(
            run(self.side.blocks, Pass("ratio", penalised.block_scores, join, given))[0]
        )


def _prepare(posed: Penalised, problem: Problem, means: Array, held: bool) -> Prepared:
    if held:
        return penalised.prepare((posed, problem.source.whole, None))
    side, sample = problem.source, problem.source.sample()
    source = _StreamedSource(side, posed.design, posed.link, side.design_weights / side.rows)
    # A sample gives a start that saves several passes. It needs more penalty than the whole.
    rough = replace(posed, alpha=posed.alpha * (side.rows / sample.size) ** 0.75, max_iter=50)
    cold = Prepared(posed, source, np.zeros(posed.design.size))
    return penalised.warmed(cold, penalised.prepare((rough, sample, None)), means)


def _refuse_unmet(shared: Prepared, problem: Problem, means: Array) -> None:
    matched = shared.problem.design.matched
    gaps = penalised.unmet_means(shared, means) if len(matched) else np.zeros(0)
    if (gaps > 1e-4).any():
        # A mean beyond its column's range drags the others off too, but only it is to blame.
        low, high = limits(problem.source.sample().rows[:, matched])
        center = shared.problem.design.center
        if (beyond := (gaps > 1e-4) & ((center < low) | (center > high))).any():
            gaps = 1.0 * beyond
        names = problem.encoding.features()
        worst = [
            names[matched[i]] for i in np.argsort(-gaps) if gaps[i] > max(1e-4, gaps.max() / 20)
        ]
        raise InputError(
            f"match_means cannot be met for {listed(worst)}: no weights up to max_weight give the "
            "target's mean there along with the others. Leave those columns out of match_means, "
            "merge rare levels, or raise max_weight."
        )


def _solved(fusion: Fusion) -> bool:
    return all(report.solved for report in fusion.reports)


def steer(
    posed: Penalised, problem: Problem, sums: TargetSums, held: bool, min_ess: float | None
) -> tuple[Penalised, Fusion]:
    """Every member matches the whole target's means, which its own rows might put out of reach."""
    pooled, count = sums.pooled(), len(sums.mass)
    shared = _prepare(posed, problem, pooled, held)
    found: dict[float, Fusion] = {}

    def solve(alpha: float) -> Fusion:
        nonlocal shared
        if alpha not in found:
            at = replace(shared, problem=replace(posed, alpha=alpha))
            fusion = penalised.solve(at, pooled, 0, sums.rows.sum(), sums.mass.sum())
            start = fusion.reports[0].coefficients
            if _solved(fusion) and start is not None and (count > 1 or min_ess):
                shared = at = at.moved_to(start)
            if _solved(fusion) and count > 1:
                each = partial(members.solve_member, penalised.solve, at, sums)
                fusion = reduce(members.fuse, (parallel_map if held else map)(each, range(count)))
            found[alpha] = fusion
        return found[alpha]

    def share(alpha: float) -> float:
        fusion = solve(alpha)
        return (
            effective_size(fusion.ratio * shared.source.shares) / len(fusion.ratio)
            if _solved(fusion)
            else 0.0
        )

    if not _solved(solve(posed.alpha)):
        _refuse_unmet(shared, problem, pooled)
    elif min_ess is not None:
        alpha = penalised.smallest_alpha(lambda alpha: share(alpha) >= min_ess, posed.alpha)
        if alpha is None:
            raise InputError(
                f"min_ess={min_ess} cannot be met: the design weights and any matched means leave "
                f"at most {max(map(share, found)):.3f}. Ask for less."
            )
        posed = replace(posed, alpha=alpha)
    return posed, found[posed.alpha]
