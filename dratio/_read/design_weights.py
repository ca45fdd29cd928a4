"""Handling design weights of any scale. Only their ratios matter, but 1e-200 squared underflows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, record
from dratio._engine.blocks import Blocks, Zipped
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._engine.run import run

_USUAL = 1e-30, 1e30


@record
class WeightSums:
    """Sums of the design weights, in units of the largest so that squares do not underflow."""

    largest: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, weights: Array) -> "WeightSums":
        largest = float(np.abs(weights).max())
        shares = weights / (largest or 1.0)
        return cls(largest, float(shares.sum()), float(shares @ shares))

    def __add__(self, other: "WeightSums") -> "WeightSums":
        small, large = sorted((self, other), key=lambda sums: sums.largest)
        ratio = small.largest / (large.largest or 1.0)
        squares = large.squares + ratio**2 * small.squares
        return WeightSums(large.largest, large.total + ratio * small.total, squares)

    @property
    def effective_rows(self) -> float | None:
        return self.total**2 / self.squares if self.squares else None


def require_one_a_row(place: str, rows: int, weights: int) -> None:
    if rows != weights:
        raise InputError(
            f"{place} has {rows} rows and {weights} weights. "
            "Chunk the weights as the rows are chunked."
        )


def usable(weights: Any) -> Array:
    """The weights as floats, with 0 for bad ones. A later check refuses those, and says where."""
    try:
        values = np.asarray(weights, float)
    except (TypeError, ValueError):
        return np.zeros(len(weights))
    return np.where(np.isfinite(values), values, 0.0)


def unit(largest: float) -> float:
    """The divisor for the weights. It is 1 for weights of a usual size, which may be counts."""
    return 1.0 if largest == 0 or _USUAL[0] < largest < _USUAL[1] else largest


def _divided(divisor: float, weights: Any) -> Array:
    return np.asarray(weights, float) / divisor


def in_units(blocks: Blocks, divisor: float) -> Blocks:
    if divisor == 1 or blocks.weights is None:
        return blocks
    return replace(blocks, weights=Zipped(partial(_divided, divisor), [blocks.weights]))


def _largest(_: None, block: Block) -> float:
    return float(np.abs(usable(block.rows)).max())


def rescaled(blocks: Blocks) -> Blocks:
    """Bring design weights of an extreme size to a usual one.

    Weights in Dask are read in full only if those of the first chunk are extreme.
    """
    if blocks.weights is None:
        return blocks
    if (weights := blocks.weights.loaded()).in_memory:
        sizes = [np.abs(usable(node.value)).max(initial=0.0) for node in weights.nodes]
        return in_units(blocks, unit(max(sizes, default=0.0)))
    reduction = Reduction("weights", given(None), _largest, max, unchanged)
    first = replace(weights, nodes=weights.nodes[:1])
    if (largest := run(Blocks(blocks.side, first), reduction)) and unit(largest) == 1:
        return blocks
    return in_units(blocks, unit(run(Blocks(blocks.side, blocks.weights), reduction) or 0.0))
