"""Folds, which follow from row numbers, and the loss by which held-out rows judge a ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dratio._core.arrays import stack
from dratio._core.hashing import assign, fingerprints, row_numbers
from dratio._core.records import Array, Block

FOLDS = 4
NO_SHIFT = float(2 * np.log(2))
"""The loss of a ratio of 1."""


def fold_of(block: Block, count: int, seed: int) -> Array:
    return assign(row_numbers(block), count, seed)


@dataclass(frozen=True)
class Split:
    """One fold's training rows, and its held-out rows."""

    source: Block
    target: Block
    source_out: Block
    target_out: Block

    def loss(self, at_source: Array, at_target: Array) -> float:
        """The logistic loss of the ratio. Its terms grow slowly, so a few rows cannot rule it."""
        source_part = self.source_out.shares() @ np.log1p(at_source)
        target_part = self.target_out.shares() @ np.log1p(1 / np.maximum(at_target, 1e-4))
        return float(source_part + target_part)


@dataclass(frozen=True)
class Folds:
    """Random samples of both sides, and the fold of each of their rows."""

    source: Block
    target: Block
    source_fold: Array
    target_fold: Array
    count: int

    @classmethod
    def of(cls, source: Block, target: Block, seed: int, count: int = FOLDS) -> "Folds":
        return cls(
            source, target, fold_of(source, count, seed), fold_of(target, count, seed), count
        )

    @property
    def usable(self) -> bool:
        """Every fold has two rows of each side."""
        sides = self.source_fold, self.target_fold
        return all(np.bincount(fold, minlength=self.count).min() >= 2 for fold in sides)

    @property
    def noise(self) -> float:
        """1/n + 1/m in effective rows: the size of a fall in loss that chance can give."""
        return float(sum(np.square(block.shares()).sum() for block in (self.source, self.target)))

    def splits(self) -> Iterator[Split]:
        for k in range(self.count):
            source_out, target_out = self.source_fold == k, self.target_fold == k
            yield Split(
                source=self.source.take(~source_out),
                target=self.target.take(~target_out),
                source_out=self.source.take(source_out),
                target_out=self.target.take(target_out),
            )


def paired_folds(source: Block, target: Block, count: int, seed: int) -> Array:
    """The folds of the source's rows and then the target's. A row that is in both has one fold.

    Otherwise a model would meet a held-out row's copy under the other label. Rows are taken to be
    shared only if far more of them match across the samples than chance matches within them.
    """
    folds = [fold_of(block, count, seed) for block in (source, target)]
    groups = np.unique(fingerprints(stack([source.rows, target.rows])), return_inverse=True)[1]
    mine, theirs = np.split(groups, [source.size])
    in_source, in_target = (
        np.bincount(side, minlength=groups.max() + 1) for side in (mine, theirs)
    )
    chance = in_target @ (in_target - 1.0) * source.size / max(target.size - 1, 1)
    if in_source @ in_target > 2 * chance + 3:
        fold_of_group = np.zeros(len(in_source), int)
        fold_of_group[mine] = folds[0]
        folds[1] = np.where(in_source[theirs] == 1, fold_of_group[theirs], folds[1])
    return np.concatenate(folds)
