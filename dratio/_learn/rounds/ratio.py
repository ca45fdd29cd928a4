"""The log ratio of two long samples, and the rows that are held out to judge it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.units import have_copies
from dratio._engine import progress
from dratio._learn.cancellation import Evening
from dratio._learn.rounds import parts
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.fitting import Rounds, Schedule
from dratio._learn.terms import Additive, Score
from dratio._learn.training import Training

_MOST_HELD_OUT_SHARE, _HELD_OUT_ROWS = 1 / 16, 100_000
LARGEST_SIZE_RATIO = 10
"""More rows of one side would lower the variance by under a tenth, so they are only streamed."""
_LAST_ROUNDS = 2
"""These have the held-out rows too."""


@record
class Partition:
    """Which rows go where. The held-out rows make part 0."""

    kept: tuple[float, ...]
    """The share of the source's rows, and of the target's."""
    rows: float
    held_out: float
    """The share of those rows."""
    by_value: bool
    seed: int
    evening: Evening

    @classmethod
    def of(
        cls, sizes: Array, samples: Sequence[Block], most: int | None, source: Dataset
    ) -> "Partition":
        """The held-out rows are a small part of the samples, which have the smallest keys too."""
        wanted = np.minimum(sizes, LARGEST_SIZE_RATIO * sizes.min())
        if most is not None:  # Hashes give about the share that is asked for, and not exactly.
            wanted = np.where(wanted <= most, wanted, most - 5 * np.sqrt(most))
        drawn = np.array([sample.size for sample in samples]) / wanted
        held_out = min(_MOST_HELD_OUT_SHARE, _HELD_OUT_ROWS / wanted.sum(), drawn.min() / 4)
        shares = tuple(wanted / sizes), float(wanted.sum()), float(held_out)
        return cls(*shares, have_copies(*samples), source.seed, Evening.of(samples, source.layout))

    @property
    def count(self) -> int:
        return 1 + parts.count_for(self.rows)

    def parts_of(self, is_target: bool, block: Block) -> Array:
        keys = parts.random_keys(block, self.by_value, self.seed) / self.kept[is_target]
        labels = np.ceil((keys - self.held_out) / (1 - self.held_out) * (self.count - 1)).clip(0)
        return np.where(keys < 1, labels, -1).astype(int)

    def __call__(self, is_target: bool, block: Block) -> tuple[Array, Array, Array]:
        weights = self.evening(block).row_weights()
        return self.parts_of(is_target, block), np.full(block.size, is_target), weights


class LongRatio:
    def __init__(
        self,
        source: Dataset,
        target: Dataset,
        partition: Partition,
        training: Training,
        start: Additive,
    ) -> None:
        """Fit all but the last rounds, without the held-out rows."""
        cells, schedule = Cells.of(training), Schedule.of(partition.rows, source.layout.columns)
        self._all = range(partition.count)
        samples = (source, partial(partition, False)), (target, partial(partition, True))
        progress.begin("learning_from_all_rows", passes=schedule.rounds + 3)
        assigned = parts.assigned(samples, cells, start, partition.count, partition.by_value)
        self.rounds = Rounds(assigned, self._all, cells, training, schedule, start)
        self.rounds.run(schedule.rounds - _LAST_ROUNDS, self._all[1:])

    def finished(self) -> Score:
        self.rounds.run(_LAST_ROUNDS, self._all)
        return self.rounds.score()
