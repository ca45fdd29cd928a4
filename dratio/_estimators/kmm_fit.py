"""The passes of a KMM fit, with or without a penalty, for one member or many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from dask.utils import format_bytes

from dratio._core import hashing as sampling
from dratio._core.arrays import stack
from dratio._core.errors import InputError, SolverError
from dratio._engine.blocks import Blocks
from dratio._engine.graph import Pass
from dratio._engine.run import run
from dratio._engine.threads import parallel_map
from dratio._estimators import kmm_aims, options
from dratio._estimators.base import Estimate
from dratio._estimators.problem import SAMPLE_ROWS, Problem
from dratio._methods import held_out, members
from dratio._methods.kmm import penalised, tuning
from dratio._methods.kmm import plain as plain_kmm
from dratio._methods.members import Fusion, TargetSums
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Basis, Kernel
from dratio._numerics.solvers.dual import Link
from dratio._numerics.solvers.qp import TOLERANCE

DENSE_ROWS = 15_000
_EXACT_ROWS = 2000
_HELD_CELLS = 2**24
HELD_BYTES = 16 * _HELD_CELLS


@dataclass(frozen=True)
class Settings:
    """KMM's settings, once they are checked."""

    kernel: str
    bandwidth: float | str
    penalty: Any
    alpha: Any
    max_weight: float
    guard_spikes: bool
    mean_tol: Any
    scale: Any
    rank: Any
    solver: str
    dtype: str
    min_ess: float | None
    match_means: Any
    max_iter: int | None


def dense_bytes(rows: int) -> int:
    """The Gram matrix, a submatrix and its factor."""
    return 3 * 8 * rows**2


def _require_dense(rows: int, way_out: str) -> None:
    if rows > DENSE_ROWS:
        raise InputError(
            f"A dense Gram matrix for {rows:,} source rows takes {format_bytes(8 * rows**2)} of "
            "memory, "
            f"and solving with it {format_bytes(dense_bytes(rows))}. The limit is {DENSE_ROWS:,} "
            f"rows. {way_out}"
        )


def _target_sums(problem: Problem, basis: Basis, dtype: str, count: int | None) -> TargetSums:
    how = members.Summing(basis, dtype, count, problem.seed)
    return problem.target.reduce(Pass("sums", members.sum_block, members.add_sums, how)).occupied()


def _solve_members(method: ModuleType, given: Any, sums: TargetSums, memory: int) -> Fusion:
    stand_ins = Blocks.numbered("members", len(sums.mass))
    steps = partial(members.on_member, method.solve), members.fuse
    prepare = partial(members.prepare_members, method.prepare)
    return run(stand_ins, Pass("qp", *steps, (given, sums), prepare, memory))[0]


def _solve_chunks(method: ModuleType, given: Any, problem: Problem, memory: int) -> Fusion:
    return problem.target.reduce(
        Pass("qp", method.on_chunk, members.fuse, given, method.prepare, memory)
    )


def _fit_plain(settings: Settings, problem: Problem, count: int | None) -> tuple[Fusion, Estimate]:
    _require_dense(
        problem.source.rows, "KMM() with its default penalty takes a source of any size."
    )
    source = problem.source.whole
    scale, scaling = (
        options.fixed_scale(settings.scale, settings.bandwidth, problem.encoding.width),
        "fixed",
    )
    if scale is None:
        samples = problem.source.sample(), problem.target.sample()
        scaling, scales = options.scalings(settings.scale, "auto", *samples, ("std",)).popitem()
        scale = scales[-1]
    used = np.flatnonzero(source.row_weights())
    bandwidth = settings.bandwidth
    if isinstance(bandwidth, str):
        bandwidth = median_distance(source.rows[used], scale, DENSE_ROWS)
    firsts, group = sampling.distinct(source.rows[used])
    basis = Kernel(settings.kernel, float(bandwidth), scale).at(source.rows[used[firsts]])
    dtype, memory = problem.precision(settings.dtype, basis.size), dense_bytes(basis.size)
    limits = settings.max_weight, settings.mean_tol, settings.solver, settings.max_iter
    plain = plain_kmm.Plain(basis, np.bincount(group, source.shares()[used]), *limits, dtype)
    if count is None:
        # No target row is known before the one pass, so a slightly wider source stands in for it.
        wider = replace(basis.kernel, bandwidth=1.01 * bandwidth).at(basis.points)
        pilot = 0.98 * wider.sums(basis.points, plain.shares, "float64")
        fusion = _solve_chunks(plain_kmm, replace(plain, pilot=pilot), problem, memory)
    else:
        sums = _target_sums(problem, basis, dtype, count)
        fusion = _solve_members(
            plain_kmm, replace(plain, pilot=sums.pooled() if count > 1 else None), sums, memory
        )
    ratio, variance = np.zeros((2, source.size))
    ratio[used], variance[used] = fusion.ratio[group], fusion.variance[group]
    resolved = {
        "bandwidth": float(bandwidth),
        "alpha": 0.0,
        "scale": scale,
        "scaling": scaling,
        "rank": basis.size,
    }
    return replace(fusion, ratio=ratio, variance=variance), Estimate(
        ratio, None, resolved, {}, settings.max_weight
    )


def tune(settings: Settings, problem: Problem) -> tuple[tuning.Choice, float]:
    """The kernel and alpha, and the cap on the ratio."""
    source, target = problem.source.sample(), problem.target.sample()
    scalings = options.scalings(
        settings.scale, settings.bandwidth, source, target, held_out.SCALINGS
    )
    link = Link(settings.penalty, max(settings.max_weight, 1.01))
    alpha = None if settings.alpha == "auto" else float(settings.alpha)
    bandwidth = (
        settings.bandwidth if isinstance(settings.bandwidth, str) else float(settings.bandwidth)
    )
    tuner = tuning.Tuner(
        source, target, scalings, settings.kernel, link, bandwidth, alpha, problem.seed
    )
    choice = tuner.choose(problem.noise(), parallel_map)
    # Only a sample that is the whole source can show which of its rows stands alone.
    guarded = settings.guard_spikes and choice.trials and problem.source.rows <= SAMPLE_ROWS
    return choice, tuner.spike_cap(choice) if guarded else settings.max_weight


def _features(rank: Any, kernel: Kernel, problem: Problem) -> tuple[lowrank.Features, float]:
    """The kernel's factor, and the share of the source's Gram matrix's trace that it misses."""
    n = problem.source.rows
    if rank is None or (n <= _EXACT_ROWS if rank == "auto" else rank >= n):
        whole = problem.source.whole
        features = lowrank.exact(kernel, whole.rows[whole.row_weights() > 0])
        return features, features.error(problem.source.sample(1000).rows)
    if rank == "auto":
        rank = int(np.clip(np.sqrt(9e9 / n), 300, 1000))  # Each Newton step costs n rank^2.
    sample = problem.source.sample(max(4096, 2 * rank))
    # The landmarks come from all but the last rows, which give an honest estimate of the error.
    spare = 400 if sample.size < n else 0
    pool = stack(
        [
            sample.rows[: sample.size - spare or None],
            problem.target.sample(max(1024, rank // 2)).rows,
        ]
    )
    features = lowrank.random_pivots(kernel, pool, rank, np.random.default_rng(problem.seed))
    return features, features.error(sample.rows[-spare:])


def _tuning_path(trials: tuple[tuning.Trial, ...]) -> dict[str, Any]:
    rows = [
        (t.scaling, t.bandwidth, *point)
        for t in trials
        for point in zip(t.alphas, t.losses, strict=True)
    ]
    names = "tuning_scaling", "tuning_bandwidth", "tuning_alpha", "tuning_loss"
    return {name: ("trial", np.array([row[i] for row in rows])) for i, name in enumerate(names)}


def _fit_penalised(
    settings: Settings, problem: Problem, count: int | None
) -> tuple[Fusion, Estimate]:
    n = problem.source.rows
    if settings.rank != "auto":
        _require_dense(min(settings.rank or n, n), 'Use rank="auto", or a lower rank.')
    choice, cap = tune(settings, problem)
    features, error = _features(settings.rank, choice.kernel, problem)
    design = kmm_aims.design(features, settings.match_means, problem)
    dtype = problem.precision(settings.dtype, features.rank)
    link = Link(settings.penalty, cap)
    posed = penalised.Penalised(
        design, link, choice.alpha, settings.mean_tol, settings.solver, settings.max_iter, dtype
    )
    small = (
        problem.source.sparse
        or problem.source.blocks.chunks.in_memory
        or n * problem.encoding.width <= _HELD_CELLS
    )
    held = small and n * design.size <= _HELD_CELLS
    if settings.solver == "osqp" and not held:
        raise InputError(
            f'OSQP cannot hold {n:,} source rows at rank {features.rank}. Use solver="auto".'
        )
    memory = 8 * design.size * (2 * n * held + 4 * design.size)
    if held and settings.min_ess is None and not len(design.matched):
        if count is None:
            sample = problem.target.sample()
            pilot = features.basis.sums(sample.rows, sample.shares())
            fusion = _solve_chunks(penalised, (posed, problem.source.whole, pilot), problem, memory)
        else:
            sums = _target_sums(problem, features.basis, dtype, count)
            given = posed, problem.source.whole, sums.pooled() if count > 1 else None
            fusion = _solve_members(penalised, given, sums, memory)
    else:
        sums = _target_sums(problem, features.basis, dtype, count)
        posed, fusion = kmm_aims.steer(posed, problem, sums, held, settings.min_ess)
    kernel = choice.kernel
    resolved = {
        "bandwidth": kernel.bandwidth,
        "alpha": posed.alpha,
        "scale": kernel.scale,
        "scaling": choice.scaling,
        "rank": features.rank,
    }
    diagnostics = {"rank_error": error, **_tuning_path(choice.trials)}
    return fusion, Estimate(
        fusion.ratio, penalised.fitted_ratio(posed, fusion), resolved, diagnostics, cap
    )


def _require_solved(fusion: Fusion, count: int | None) -> None:
    failed = [report for report in fusion.reports if not report.solved]
    if failed:
        first = failed[0]
        where = (
            "the whole target (all chunks)"
            if count == 1
            else f"{'member' if count else 'target chunk'} {first.member}"
        )
        others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
        raise SolverError(
            f"The {first.solver} solver did not reach the optimum for {where}{others}: the "
            "residual is "
            f"{first.residual:.2g} after {first.iterations} iterations, and must be below "
            f"{TOLERANCE:g}. "
            "Raise max_iter, or use a penalty with a larger alpha."
        )


def _member_diagnostics(fusion: Fusion, cap: float, ensemble: bool) -> dict[str, Any]:
    reports = fusion.reports
    found: dict[str, Any] = {"residual": max(report.residual for report in reports)}
    for name in ("rows", "residual", "iterations", "solver"):
        found[f"member_{name}"] = "member", np.array([getattr(report, name) for report in reports])
    found["member"] = np.array([report.member for report in reports])
    bounds = members.paper_bounds(
        cap, len(fusion.ratio), sum(r.rows for r in reports), len(reports)
    )
    found["bound_centralised"] = bounds[0]
    return found | (
        {"bound_ensemble": bounds[1], "weight_spread": ("row", np.sqrt(fusion.variance))}
        if ensemble
        else {}
    )


def fit(settings: Settings, problem: Problem, count: int | None, ensemble: bool) -> Estimate:
    if settings.mean_tol == "paper":
        settings = replace(settings, mean_tol=1 - max(problem.source.rows, 1) ** -0.5)
        options.require_feasible(settings.max_weight, settings.mean_tol)
    route: Callable[..., tuple[Fusion, Estimate]] = (
        _fit_penalised if settings.penalty else _fit_plain
    )
    fusion, estimate = route(settings, problem, count)
    _require_solved(fusion, count)
    if count is None:
        problem.warn_if_sorted()
    cap, resolved = estimate.cap, dict(estimate.resolved)
    resolved |= {
        "penalty": settings.penalty,
        "mean_tol": float(settings.mean_tol),
        "max_weight": cap,
    }
    resolved |= {"n_members": len(fusion.reports)} if ensemble else {}
    diagnostics = estimate.diagnostics | _member_diagnostics(fusion, cap, ensemble)
    return Estimate(np.minimum(estimate.ratio, cap), estimate.function, resolved, diagnostics, cap)
