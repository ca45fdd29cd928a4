"""Both samples in folds, and the loss by which held-out rows judge a ratio."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dratio._core.records import Array, Block
from dratio._data.units import fold_of, merged, units_of

FOLDS = 4
NO_SHIFT = float(2 * np.log(2))
"""The loss of a ratio of 1."""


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
        """Copies of a row become one row with their weight, so the samples may shrink."""
        mine, theirs = units_of(source, target)
        (source, mine), (target, theirs) = merged(source, mine, seed), merged(target, theirs, seed)
        theirs = np.where(theirs > mine.max(), theirs - mine.max() - 1, theirs)  # Its own numbers
        return cls(source, target, fold_of(mine, count, seed), fold_of(theirs, count, seed), count)

    def head(self, source_rows: int, target_rows: int) -> "Folds":
        sides = self.source.head(source_rows), self.target.head(target_rows)
        folds = self.source_fold[:source_rows], self.target_fold[:target_rows]
        return Folds(*sides, *folds, self.count)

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
