"""Both samples as one set of labelled rows, which every learner of the stack shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, effective_size, stack
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record

SCREENED = 64


class Score(ABC):
    """A fitted log ratio. Subclasses are records."""

    @abstractmethod
    def __call__(self, rows: Matrix) -> Array:
        """The log ratio at each encoded row."""


@record
class Labels:
    """Which sample each row is from. A side's weights sum to its effective size."""

    is_target: Array
    weights: Array

    @classmethod
    def of(cls, source: Block, target: Block) -> "Labels":
        weights = [b.shares() * effective_size(b.shares()) for b in (source, target)]
        return cls(np.repeat([False, True], [source.size, target.size]), np.concatenate(weights))

    def take(self, which: Array | slice) -> "Labels":
        return Labels(self.is_target[which], self.weights[which])

    @property
    def masses(self) -> Array:
        """Of the source and of the target."""
        return np.bincount(self.is_target, self.weights, 2)

    @property
    def prior(self) -> float:
        """The log odds of the target where the ratio is 1."""
        source, target = self.masses
        return float(np.log(target / source))

    @property
    def information(self) -> float:
        """1 / (1/n + 1/m): about the inverse variance of a difference between the samples."""
        return float(1 / (1 / self.masses).sum())

    def contrast(self) -> Array:
        """The target's shares, and minus the source's."""
        return self.weights / (self.masses * [-1, 1])[self.is_target.astype(int)]

    def deviance(self, log_ratio: Array) -> float:
        """Twice the negative log likelihood of the labels."""
        odds = log_ratio + self.prior
        return 2 * float(self.weights @ np.logaddexp(0, np.where(self.is_target, -odds, odds)))


@record
class Training:
    """The rows are in random order, so that any run of them is a random sample."""

    rows: Matrix
    layout: Layout
    labels: Labels
    folds: Array
    positions: Array
    """Each row's place in the source's sample followed by the target's."""
    seed: int

    @classmethod
    def of(
        cls, source: Block, target: Block, folds: Array, layout: Layout, seed: int
    ) -> "Training":
        ranks = [(np.arange(block.size) + 0.5) / block.size for block in (source, target)]
        order = np.argsort(np.concatenate(ranks), kind="stable")
        rows = stack([source.rows, target.rows])[order]
        return cls(rows, layout, Labels.of(source, target).take(order), folds[order], order, seed)

    @property
    def size(self) -> int:
        return len(self.folds)

    def take(self, which: Array | slice) -> "Training":
        return replace(
            self,
            rows=self.rows[which],
            labels=self.labels.take(which),
            folds=self.folds[which],
            positions=self.positions[which],
        )

    def mapped(self, function: Callable[[Matrix], Matrix]) -> "Training":
        return replace(self, rows=function(self.rows))

    def side(self, is_target: bool) -> Block:
        own = self.labels.is_target == is_target
        return Block(self.rows[own], self.labels.weights[own], numbers=self.positions[own])


def likeliest_columns(training: Training) -> Array:
    """All the columns of a narrow table. Of a wide one, those that differ most on their own."""
    count = training.layout.columns
    if count <= SCREENED:
        return np.arange(count)
    part = training.take(slice(max(2000, 2**24 // count) if not training.layout.sparse else None))
    contrast = part.labels.contrast()
    if sparse.issparse(part.rows):
        used = sparse.csr_array(part.rows != 0, dtype=float)
        share = used.mean(axis=0)
        strength = (contrast @ used) ** 2 / (share * (1 - share) + 5 / part.size)
    else:
        strength = _rank_strength(dense(part.rows), contrast)
    strength[training.layout.levels > 0] = np.inf
    return np.sort(np.argsort(-strength, kind="stable")[:SCREENED])


def _rank_strength(rows: Array, contrast: Array) -> Array:
    """The largest squared difference, in deviations, in the share beyond any of a few cuts."""
    strength = np.zeros(rows.shape[1])
    cuts = np.sort(rows[:1000], axis=0)[
        (np.array([0.1, 0.3, 0.5, 0.7, 0.9]) * len(rows[:1000])).astype(int)
    ]
    for cut in cuts:
        below = (rows <= np.nan_to_num(cut, nan=np.inf)).astype(np.float32)
        share = below.mean(axis=0)
        gap = contrast.astype(np.float32) @ below
        strength = np.maximum(strength, gap**2 / (share * (1 - share) + 5 / len(rows)))
    return strength
