"""Refits to resampled rows, whose spread is the uncertainty that the samples' size leaves.

This is the Bayesian bootstrap: each row's weight is multiplied by an exponential draw. The draw is
a hash of the row's number, so it does not depend on the chunks, and no level loses all its rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dratio._core.errors import InputError, held_warnings
from dratio._core.hashing import fingerprints, row_numbers, uniforms
from dratio._core.records import Array, Block, Matrix
from dratio._data.dataset import Dataset, held
from dratio._data.problem import Problem
from dratio._data.scaled_weights import scaled
from dratio._data.units import have_copies
from dratio._engine import progress
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._learn.calibration.learner import CalibratedLearner
from dratio._learn.conditional import conditioned
from dratio._learn.fit import Settings, fit
from dratio._learn.learner import RatioFit

_MOST_TASK_CELLS = 2**21
"""A problem with more cells than this is too large for one task, and each refit runs in many."""


def _draws(by_value: bool, seed: int, block: Block) -> Array:
    """With `by_value`, the copies of a row share one draw."""
    numbers = (fingerprints(block.rows) >> 1).astype(np.int64) if by_value else row_numbers(block)
    return 1e-9 - np.log1p(-uniforms(numbers, seed))


def _draws_of_cells(seed: int, cells: Block) -> Array:
    """A cell's draw is the mean of those of the people in it."""
    counts = np.maximum(cells.row_weights(), 1e-3)
    return 1e-9 + np.random.default_rng(seed).gamma(counts) / counts


def _resampled(data: Dataset, by_value: bool, seed: int) -> Dataset:
    if data.is_condensed:
        return data
    is_counted = data.cells is not None
    draws = partial(_draws_of_cells, seed) if is_counted else partial(_draws, by_value, seed)
    return scaled(data, draws)


def _limited_as(source: Dataset, settings: Settings) -> Settings:
    """The settings, with their limits on the weights of this source and not of its resample."""
    learner, constraints = settings.learner, settings.constraints
    if constraints.weight_bounds is None and constraints.min_ess is None:
        return settings
    design = source.design_weights()
    if isinstance(learner, CalibratedLearner):
        learner = replace(learner, constraints=replace(learner.constraints, design=design))
    return replace(settings, learner=learner, constraints=replace(constraints, design=design))


def _refit(shared: tuple[Problem, Settings, bool], number: int) -> list[RatioFit]:
    problem, settings, by_value = shared
    seeds = np.random.default_rng([settings.seed, number]).integers(2**62, size=2).tolist()
    source = _resampled(problem.source, by_value, seeds[0])
    target = problem.target and _resampled(problem.target, by_value, seeds[1])
    with held_warnings():  # The fit itself has given them.
        try:
            stated = conditioned(replace(problem, source=source, target=target), settings.given)
            found = fit(stated, _limited_as(problem.source, settings)).learned.fit
        except InputError as error:
            raise InputError(f"Variation {number + 1} cannot be fitted. {error}") from error
    if found is None:
        raise InputError("n_variations needs learners that can predict at new rows.")
    return [found.fit if isinstance(found, OnMoreColumns) else found]


def side_by_side(functions: Sequence[RatioFit], rows: Matrix) -> Array:
    return np.column_stack([function(rows) for function in functions])


def _cells(data: Dataset) -> int:
    """How many numbers a task would have to hold."""
    if data.cells is not None or data.is_condensed:
        return 0
    sample = data.sample()
    return data.count_rows() * sample.rows.size // sample.size


def _in_this_process(data: Dataset) -> Dataset:
    if data.known.blocks.in_memory or data.is_condensed:
        return data
    return held(data.collect(), data.side, data.encoding, data.layout, data.seed)


def variations(problem: Problem, settings: Settings) -> tuple[RatioFit, ...]:
    """Each refit of a small problem is a task. This process leads those of a large one."""
    if not (count := settings.n_variations):
        return ()
    source, target = problem.source, problem.target
    by_value = have_copies(source.sample(), (target or source).sample())
    if _cells(source) + (_cells(target) if target else 0) > _MOST_TASK_CELLS:
        found: list[RatioFit] = []
        for number in range(count):
            with progress.plan(**{f"variation {number + 1}": 1}):
                found += _refit((problem, settings, by_value), number)
        return tuple(found)
    source, target = _in_this_process(source), target and _in_this_process(target)
    shared = Problem(source, target, problem.margins), settings, by_value
    memory = settings.learner.worker_bytes(source.count_rows(), source.layout.columns)
    with progress.plan(variations=1):
        refits = run_each("variations", given(shared), _refit, join, count, memory)
    return tuple(refits)
