"""The reads of a KMM fit, with or without a penalty, for one member or many."""

from dataclasses import replace
from functools import partial

import numpy as np

from dratio._core.arrays import stack
from dratio._core.errors import InputError
from dratio._core.hashing import distinct
from dratio._core.records import record
from dratio._data.dataset import SAMPLE_ROWS, Dataset, bounded
from dratio._engine import holding
from dratio._learn import scaling, tuner
from dratio._learn.calibration.constraints import matched_features
from dratio._learn.folds import Folds
from dratio._learn.learner import Learned, Learner
from dratio._learn.tuner import Candidate, Choice
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.solvers.link import Link
from dratio._papers import members
from dratio._papers.kmm import constraints, outcome, penalised, plain, sums
from dratio._papers.kmm.options import Options
from dratio._papers.kmm.outcome import DENSE_ROWS, dense_bytes, require_dense
from dratio._papers.kmm.tuning import Tuning

_EXACT_ROWS = 2000


@record
class PlainLearner(Learner[Choice]):
    """The paper's QP, which has no penalty."""

    options: Options

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return dense_bytes(source_rows)

    def tune(self, source: Dataset, target: Dataset) -> Choice:
        options = self.options
        way_out = "KMM() with its default penalty takes a source of any size."
        require_dense(source.count_rows(), way_out)
        name = "fixed"
        scale = scaling.fixed(options.scale, options.bandwidth, source.layout.columns)
        if scale is None:
            folds = Folds.of(source.sample(), target.sample(), source.seed)
            name, scales = scaling.candidates(options.scale, "auto", folds, ("std",)).popitem()
            scale = scales[-1]
        if isinstance(options.bandwidth, str):
            whole = source.collect()
            bandwidth = median_distance(whole.rows[whole.row_weights() > 0], scale, DENSE_ROWS)
        else:
            bandwidth = float(options.bandwidth)
        return Choice(Candidate(name, Kernel(options.kernel, bandwidth, scale)), 0.0)

    def fit(self, source: Dataset, target: Dataset, settings: Choice) -> Learned:
        fit = partial(self._fit, source, target, settings)
        return members.with_random_members(fit, self.options.members, target)

    def _fit(
        self, source: Dataset, target: Dataset, settings: Choice, count: int | None
    ) -> Learned:
        options, whole = self.options, source.collect()
        used = np.flatnonzero(whole.row_weights())
        firsts, group = distinct(whole.rows[used])
        basis = settings.kernel.at(whole.rows[used[firsts]])
        memory = dense_bytes(basis.size)
        target = target.split(count or 1) if options.is_ensemble else target
        problem = plain.Plain(
            basis=basis,
            shares=np.bincount(group, whole.shares()[used]),
            cap=options.cap,
            mean_tol=outcome.mean_tolerance(options, whole.size),
            solver=options.solver,
            max_iter=options.max_iter,
            dtype=sums.precision(options.dtype, basis.size, target),
        )
        if count is None:
            # No target row is known before the one read, so a slightly wider source stands in.
            wider = replace(basis.kernel, bandwidth=1.01 * basis.kernel.bandwidth).at(basis.points)
            pilot = 0.98 * wider.sums(basis.points, problem.shares, "float64")
            prepare = partial(plain.prepare, replace(problem, pilot=pilot))
            fusion = members.fuse_chunks("qp", prepare, target, memory)
        else:
            parts = target.scan(
                sums.reduction(sums.Summing(basis, problem.dtype, count, target.seed))
            )
            problem = replace(problem, pilot=sums.pooled(parts).data if count > 1 else None)
            fusion = members.fuse_members("qp", partial(plain.prepare, problem), parts, memory)
        ratio, variance = np.zeros((2, whole.size))
        ratio[used], variance[used] = fusion.ratio[group], fusion.variance[group]
        learned = Learned(
            ratio, None, {**settings.attributes(), "rank": basis.size}, {}, options.cap
        )
        fusion = replace(fusion, ratio=ratio, variance=variance)
        return outcome.completed(learned, fusion, options, target, count)


@record
class Tuned:
    choice: Choice
    cap: float


@record
class PenalisedLearner(Learner[Tuned]):
    options: Options

    def sample_size(self, source_rows: int | None) -> int:
        rank = self.options.rank
        return max(SAMPLE_ROWS, 2 * rank) if isinstance(rank, int) else SAMPLE_ROWS

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return 16 * min(holding.most_cells(), 3 * source_rows**2)

    def tune(self, source: Dataset, target: Dataset) -> Tuned:
        options, rows = self.options, source.count_rows()
        if options.rank != "auto":
            require_dense(min(options.rank or rows, rows), 'Use rank="auto", or a lower rank.')
        tuning = Tuning(options, source.sample(), target.sample(), source.seed)
        choice = tuning.choose(source.effective_size(), target.effective_size())
        # Only a sample that is the whole source can show which of its rows stands alone.
        guarded = options.guard_spikes and choice.trials and rows <= SAMPLE_ROWS
        return Tuned(choice, tuning.spike_cap(choice) if guarded else options.cap)

    def _features(
        self, kernel: Kernel, source: Dataset, target: Dataset
    ) -> tuple[lowrank.Features, float]:
        """The kernel's factor, and the share of the source's Gram matrix's trace that it misses."""
        rows, rank = source.count_rows(), self.options.rank
        if rank is None or rows <= (_EXACT_ROWS if rank == "auto" else rank):
            whole = source.collect()
            features = lowrank.exact(kernel, whole.rows[whole.row_weights() > 0])
            return features, features.error(source.sample().head(100).rows)
        if rank == "auto":
            rank = int(np.clip(np.sqrt(9e9 / rows), 300, 1000))  # A Newton step costs n rank^2.
        sample = source.sample(bounded(max(SAMPLE_ROWS, 2 * rank), source.layout))
        # The landmarks come from all but the last rows, which give an honest estimate of the error.
        spare = min(400, sample.size // 2) if sample.size < rows else 0
        theirs = target.sample(bounded(max(1024, rank // 2), target.layout))
        pool = stack([sample.rows[: sample.size - spare], theirs.rows])
        features = lowrank.random_pivots(kernel, pool, rank, np.random.default_rng(source.seed))
        return features, features.error(sample.rows[-spare:])

    def _is_held(self, source: Dataset, size: int) -> bool:
        """Whether the source's features fit in memory."""
        rows = source.count_rows()
        small = holding.can_hold(rows * source.layout.columns)
        held = (small or source.layout.sparse or source.in_memory) and holding.can_hold(rows * size)
        if self.options.solver == "osqp" and not held:
            raise InputError(
                f'OSQP cannot hold {rows:,} source rows at this rank. Use solver="auto".'
            )
        return held

    def fit(self, source: Dataset, target: Dataset, settings: Tuned) -> Learned:
        fit = partial(self._fit, source, target, settings)
        return members.with_random_members(fit, self.options.members, target)

    def _fit(self, source: Dataset, target: Dataset, settings: Tuned, count: int | None) -> Learned:
        options, choice, rows = self.options, settings.choice, source.count_rows()
        target = target.split(count or 1) if options.is_ensemble else target
        features, rank_error = self._features(choice.kernel, source, target)
        matched = matched_features(options.match_means, source.encoding)
        size = features.rank + len(matched) + 1
        held = self._is_held(source, size)
        guided = not held or options.min_ess is not None or len(matched) > 0
        dtype = sums.precision(options.dtype, features.rank, target)
        summing = sums.reduction(sums.Summing(features.basis, dtype, count, target.seed))
        parts = target.scan(summing) if guided or count is not None else []
        problem = penalised.Penalised(
            design=constraints.design(features, matched, source, target),
            link=Link(str(options.penalty), settings.cap),
            alpha=choice.alpha or 0.0,
            mean_tol=outcome.mean_tolerance(options, rows),
            solver=options.solver,
            max_iter=options.max_iter,
            dtype=dtype,
        )
        memory = 8 * size * (2 * rows + 4 * size)
        if guided:
            problem, fusion = constraints.solve(problem, source, parts, held, options.min_ess)
        elif count is None:
            sample = target.sample()
            pilot = features.basis.sums(sample.rows, sample.shares())
            prepare = partial(penalised.prepare, problem, source.collect(), pilot)
            fusion = members.fuse_chunks("qp", prepare, target, memory)
        else:
            start = sums.pooled(parts).data if count > 1 else None
            prepare = partial(penalised.prepare, problem, source.collect(), start)
            fusion = members.fuse_members("qp", prepare, parts, memory)
        diagnostics = {"rank_error": rank_error, **tuner.EMPTY_PATH, **tuner.path(choice.trials)}
        if (warp := choice.kernel.warp) is not None:
            names = source.encoding.features()
            diagnostics["ranked_feature"] = np.array([names[i] for i in warp.columns], object)
        learned = Learned(
            ratio=fusion.ratio,
            fit=penalised.fitted_ratio(problem, fusion),
            attributes={**choice.attributes(), "alpha": problem.alpha, "rank": features.rank},
            diagnostics=diagnostics,
            cap=settings.cap,
        )
        return outcome.completed(learned, fusion, options, target, count)
