"""Cross-fitted models of an outcome from every row of a long source, one for each half."""

from functools import partial
from typing import Any

import numpy as np

from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.views import with_values
from dratio._engine import progress
from dratio._learn.rounds import parts
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.fitting import Rounds, Schedule
from dratio._learn.terms import Additive, Score
from dratio._learn.training import Training


def _in_halves(count: int, seed: int, block: Any) -> tuple[Array, Array, Array]:
    """Each half has `count` parts. The block's values are the half, the outcome and the weight."""
    halves, outcome, weights = block.values.T
    within = parts.random_keys(block, False, seed) * count
    return count * halves.astype(int) + within.astype(int), outcome, weights


def of_halves(
    source: Dataset, outcome: Array, weights: Array, halves: Array, training: Training
) -> list[Score]:
    """Two models. Each has seen no row of the half with its number."""
    cells, rows = Cells.of(training), np.count_nonzero(weights) / 2
    count, found = parts.count_for(rows), list[Score]()
    schedule = Schedule.of(rows, source.layout.columns)
    values = np.column_stack([halves, outcome, weights / np.abs(weights).max()]).astype(np.float32)
    partition = partial(_in_halves, count, source.seed)
    assigned = parts.assigned(
        [(with_values(source, values), partition)], cells, Additive(), 2 * count
    )
    progress.begin("learning_the_outcome", passes=2 * schedule.rounds)
    for other in (range(count, 2 * count), range(count)):
        (fit := Rounds(assigned, other, cells, training, schedule)).run(schedule.rounds, other)
        found.append(fit.score())
    return found
