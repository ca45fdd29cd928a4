"""Fitting a sparse KDE to a sample: the plan, one read, and the final size."""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import dense
from dratio._core.errors import InputError, SolverError, note
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset, bounded
from dratio._engine.reduction import FAN_IN, Reduction, given, unchanged
from dratio._learn.scaling import per_feature
from dratio._papers.kde import bandwidths, blocks, condense, mixture, penalised
from dratio._papers.kde.mixture import Density, Mixture
from dratio._papers.kde.penalised import Poster

DEFAULT_SIZE = 200
WORKER_BYTES = 2**27
_LARGEST = 2048  # Of the search for a size that meets an error.
_MOST_CELLS = 2**31
_CHUNK_SHARE = 0.7
"""Each chunk's search ends within this share of `max_kl`, which leaves room for their fusion."""


@record
class DensityOptions:
    components: int | None
    bandwidth: str | Array
    tol: float | None = None
    max_kl: float | None = None
    on_rows: bool = False
    poster: Poster | None = None
    """Its reference rows, if it has any, are in the data's units."""

    @property
    def fixed_size(self) -> int | None:
        """The number of kernels, unless an error or a penalty decides it."""
        if self.poster or self.tol or self.max_kl:
            return None
        return self.components or DEFAULT_SIZE


@record
class Fitted:
    density: Density
    error: float
    kl: float
    row_numbers: Array
    strength: float


def bandwidth_of(options: DensityOptions, data: Dataset) -> Array:
    rule, size = options.bandwidth, options.fixed_size
    if not isinstance(rule, str):
        return per_feature("bandwidth", rule, data.layout.columns)
    if size is None:
        return bandwidths.by_rule(rule, data)
    if rule == "auto":
        return bandwidths.for_size(data, size)
    bandwidth, factor = bandwidths.within_size(rule, data, size)
    if factor > 1:
        note(
            f'The bandwidth is {factor:.3g} times that of the "{rule}" rule, whose kernels are too '
            f"narrow for {size} of them to cover the data. Give a number to set it yourself."
        )
    return bandwidth


def _plan(options: DensityOptions, data: Dataset) -> tuple[blocks.Plan, Mixture | None]:
    """The plan, and the whole data if it is small enough for exact errors."""
    rows, width = data.count_rows(), data.layout.columns
    held = rows if data.cells is None else data.cells.size
    if not data.came_in_chunks and held * width > _MOST_CELLS:
        raise InputError(
            f"{held:,} x {width:,} dense values are too many to hold. Reduce the columns, or pass "
            "a Dask array."
        )
    bandwidth = bandwidth_of(options, data)
    is_small = rows <= bounded(blocks.EXACT_ROWS, replace(data.layout, sparse=False))
    drawn = data.sample(max(rows, 1) if is_small else None)
    drawn = drawn.take(np.argsort(row_numbers(drawn)))
    center = data.moments().mean
    poster = options.poster
    if poster is not None and not isinstance(poster.reference, str):
        poster = replace(poster, reference=(dense(poster.reference) - center) / bandwidth)
    if poster is not None and data.cells is not None:
        poster = replace(poster, row_share=1 / rows)
    if poster is not None and poster.max_kl is not None and data.came_in_chunks:
        poster = replace(poster, max_kl=_CHUNK_SHARE * poster.max_kl)
    searches = options.tol or options.max_kl
    size = options.components or (_LARGEST // 4 if searches else DEFAULT_SIZE)
    chunk_size = max(512, min(4 * size, 2048), 2 * size) if data.came_in_chunks else 0
    plan = blocks.Plan(
        center, bandwidth, chunk_size, options.on_rows, poster, np.zeros(0), data.seed
    )
    sample = plan.whiten(drawn, row_numbers(drawn))
    count = 1024 if rows > 200_000 else 4096
    probes = mixture.draw(sample.points, sample.shares, count, np.random.default_rng(data.seed))
    whole = sample if is_small else None
    if data.cells is not None and held <= blocks.EXACT_ROWS:
        cells = data.collect()
        whole = plan.whiten(cells, row_numbers(cells))
    return replace(plan, probes=probes), whole


def _final(
    options: DensityOptions, goal: Mixture, plan: blocks.Plan, errors: blocks.Errors
) -> Mixture:
    def make(size: int) -> Mixture:
        return condense.condense(goal, size, plan.on_rows, np.random.default_rng(plan.seed))

    def good(model: Mixture) -> bool:
        if options.tol and errors.l2(model) > options.tol:
            return False
        return not options.max_kl or errors.kl(model) <= options.max_kl

    if options.tol or options.max_kl:
        return blocks.smallest(make, good, min(options.components or _LARGEST, goal.size))
    return make(options.components or DEFAULT_SIZE)


def _require_limits(options: DensityOptions, size: int, error: float, kl: float) -> None:
    """A limit that was given is met, or the fit is refused."""
    for name, limit, value in (("tol", options.tol, error), ("max_kl", options.max_kl, kl)):
        if limit is None or value <= limit:
            continue
        found = f"the most kernels that are allowed, {size:,}, reach {value:.3g}"
        cure = "widen the bandwidth" + ", or raise n_components" * bool(options.components)
        if options.poster is not None:
            found = f'method="{options.poster.objective}" reaches only {value:.3g} on these rows'
            cure = 'widen the bandwidth, or use method="auto" with no penalty'
        raise InputError(
            f"{name}={limit:g} cannot be met: {found}. Give {name}={1.01 * value:.3g}, {cure}."
        )


def fit(options: DensityOptions, data: Dataset) -> Fitted:
    plan, whole = _plan(options, data)
    counts = None if data.cells is None else data.cells.row_weights()
    fan_in = 2 if plan.poster else FAN_IN  # Merging the poster's models is slow.
    steps = blocks.on_block, blocks.merge, unchanged
    part = data.scan(Reduction("condense", given(plan), *steps, WORKER_BYTES, fan_in))
    errors = blocks.Errors(plan.probes, part.log_sums - np.log(part.model.weights.sum()), whole)
    model, strength, converged = part.model, part.strength, part.converged
    if plan.poster is None or (plan.size and options.max_kl):
        model = _final(options, model, plan, errors)
    elif plan.size == 0:
        model, strength, converged = penalised.solve(plan.poster, model, errors.kl)
    if not converged:
        raise SolverError('SMO ran out of iterations. Use a smaller bandwidth, or method="auto".')
    _require_limits(options, model.size, error := errors.l2(model), kl := errors.kl(model))
    density = Density(plan.center + model.points * plan.bandwidth, model.shares, plan.bandwidth)
    numbers = model.numbers
    if counts is not None and options.on_rows:  # A cell is its first row among the expanded ones.
        numbers = np.rint(np.cumsum(counts) - counts).astype(np.int64)[numbers]
    return Fitted(density, error, kl, numbers, strength)
