"""Judging a ratio without labels, by how well it tells held-out rows of the two samples apart."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from dratio._core.arrays import stack
from dratio._core.records import Array, Block
from dratio._numerics.kernels import scales

FOLDS = 4
NO_SHIFT = float(2 * np.log(2))
"""The loss of a ratio of 1."""

SCALINGS = ("range", "std", "robust", "shift")


def can_split(source: Block, target: Block) -> bool:
    return min(source.size, target.size) >= 2 * FOLDS


def splits(block: Block) -> Iterator[tuple[Block, Block]]:
    """(training, held-out) for each fold of rows that are in random order."""
    fold = np.arange(block.size) % FOLDS
    return ((block.take(fold != k), block.take(fold == k)) for k in range(FOLDS))


def loss(at_source: Array, source: Block, at_target: Array, target: Block) -> float:
    """The logistic loss of the ratio. Its terms grow slowly, so a few rows cannot rule it."""
    source_part = source.shares() @ np.log1p(at_source)
    return float(source_part + target.shares() @ np.log1p(1 / np.maximum(at_target, 1e-4)))


def noise(source: Block, target: Block) -> float:
    """1/n + 1/m in effective rows: the size of a fall in loss that chance can give."""
    return float(sum(np.square(block.shares()).sum() for block in (source, target)))


def scalings(source: Block, target: Block, names: tuple[str, ...]) -> dict[str, Array]:
    """Column divisors by name, a row for each fold and a last one for the whole. All are unit-free.

    "range" keeps rare values small, but one outlier shrinks its column. "std" does the reverse.
    "robust" goes past "range" and plays down columns that are nearly always at one value.
    "shift" is "std" with the columns that clearly differ between the samples magnified. It looks
    at which sample a row is from, so each fold has its own; it is left out if no column differs.
    """
    pooled = stack([source.rows, target.rows])
    deviation, extent = scales.spreads(pooled)
    plain = {"range": extent, "std": deviation, "robust": extent * np.sqrt(extent / deviation)}
    found = {name: np.tile(plain[name], (FOLDS + 1, 1)) for name in names if name in plain}
    if "shift" in names and not sparse.issparse(pooled) and can_split(source, target):
        sides = []
        for block in (source, target):
            kept = block.shares() * (np.arange(block.size) % FOLDS != np.arange(FOLDS + 1)[:, None])
            sides.append(kept / kept.sum(axis=1, keepdims=True))
        strength = scales.shift_strength(pooled, np.hstack([sides[0], -sides[1]]))
        if strength[-1].any():
            strength /= np.maximum(strength.max(axis=1, keepdims=True), 1e-9)
            found["shift"] = deviation / np.sqrt(np.sqrt(strength) + 0.1 / len(deviation))
    return found or {"std": np.tile(deviation, (FOLDS + 1, 1))}
