"""Cross-fitted models of an outcome from every row of a long source, one for each half."""

import numpy as np

from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._engine import progress
from dratio._learn.rounds import parts
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.fitting import Rounds, RulesAndNetwork, rounds_for
from dratio._learn.training import Training


@record
class _Halves:
    """Each array has a value for each row."""

    halves: Array
    outcome: Array
    weights: Array
    count: int
    """The parts of a half."""
    seed: int

    def __call__(self, block: Block) -> tuple[Array, Array, Array]:
        at, within = row_numbers(block), parts.random_keys(block, False, self.seed) * self.count
        labels = self.count * self.halves[at].astype(int) + within.astype(int)
        return labels, self.outcome[at], self.weights[at]


def of_halves(
    source: Dataset, outcome: Array, weights: Array, halves: Array, training: Training
) -> list[RulesAndNetwork]:
    """Two models. Each has seen no row of the half with its number."""
    cells, rows = Cells.of(training), np.count_nonzero(weights) / 2
    count, rounds, found = parts.count_for(rows), rounds_for(rows), []
    single = (values.astype(np.float32) for values in (outcome, weights / np.abs(weights).max()))
    partition = _Halves(halves.astype(np.int8), next(single), next(single), count, source.seed)
    assigned = parts.assigned([(source, partition)], cells, 2 * count)
    progress.begin("learning_the_outcome", passes=4 * rounds)
    for other in (range(count, 2 * count), range(count)):
        (fit := Rounds(assigned, other, cells, training, rounds)).run(rounds, other)
        found.append(fit.score())
    return found
