"""Less say for the rows of a region in which negative weights cancel positive ones.

The net weight there is a small difference of large sums, and so is noisy. Both samples' weights are
multiplied by one function of the columns, which changes their ratio only by a constant.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from dratio._core.arrays import dense
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, record
from dratio._numerics import screen
from dratio._numerics.response import Response
from dratio._numerics.trees import bins, boosting
from dratio._numerics.trees.forest import Forest

_MOST_COLUMNS, _FEW_LEVELS, _ROWS = 64, 12, 60_000
_LEAST_NET_SHARE = 0.05


@record
class _Negatives:
    """The odds that a side's weight is negative, at any row."""

    forest: Forest
    prior: float
    rows: int

    @classmethod
    def of(cls, side: Block, levels: Array, columns: Array) -> "_Negatives":
        weights = (head := side.head(_ROWS)).row_weights()
        if not 0 < (share := np.average(weights < 0, weights=np.abs(weights))) < 1:
            return cls(Forest.of([]), -np.inf, side.size)
        prior = float(np.log(share / (1 - share)))
        response = Response(weights < 0, np.abs(weights) / np.abs(weights).mean(), prior=prior)
        growth = boosting.Growth(rounds=20, rate=0.5, least_gain=2 * screen.chance(len(columns)))
        binned = bins.cut(dense(head.rows[:, columns]), levels[columns], 100)
        return cls(boosting.boost(binned, response, growth).forest, prior, side.size)

    def noise(self, values: Array) -> Array:
        net_share = 1 - 2 * expit(self.forest(values) + self.prior)
        return np.asarray(1 / (self.rows * np.maximum(net_share, _LEAST_NET_SHARE)))


@record
class Evening:
    """Divides each row's weight by the noise that cancelling adds around it."""

    columns: Array
    sides: tuple[_Negatives, ...] = ()

    @classmethod
    def of(cls, sides: Sequence[Block], layout: Layout) -> "Evening":
        columns = np.flatnonzero(layout.levels <= _FEW_LEVELS)
        is_signed = min(side.row_weights().min() for side in sides) < 0
        if not is_signed or not 0 < len(columns) <= _MOST_COLUMNS:
            return cls(columns)
        found = cls(columns, tuple(_Negatives.of(side, layout.levels, columns) for side in sides))
        return found if min(found(side).mass for side in sides) > 0 else cls(columns)

    def __call__(self, block: Block) -> Block:
        if not self.sides:
            return block
        values = np.ascontiguousarray(dense(block.rows[:, self.columns]))
        least = sum(1 / side.rows for side in self.sides)
        factors = least / sum(side.noise(values) for side in self.sides)
        return replace(block, weights=block.row_weights() * factors)
