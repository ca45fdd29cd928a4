"""Gradient boosting with Newton steps, on one thread."""

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.records import Array, record
from dratio._numerics.response import Response
from dratio._numerics.trees.bins import Binned
from dratio._numerics.trees.forest import Forest, Node
from dratio._numerics.trees.grower import grow


@record
class Growth:
    rounds: int = 300
    rate: float = 0.2
    leaves: int = 8
    ridge: float = 5.0
    least_curvature: float = 5.0
    """Of a leaf. Under the squared loss it is the leaf's weight."""
    least_gain: float = 0.0
    """Of a split. Under the logistic loss it is a chi-squared statistic."""
    patience: int = 6
    """How many rounds may pass with no better loss at the validation rows."""


@record
class Boosted:
    forest: Forest
    gains: Array
    """For each column, the sum of its splits' gains."""


class _Tree:
    def __init__(self, binned: Binned, terms: Array, growth: Growth, leaf_of: Array) -> None:
        size, starts = 2 * growth.leaves - 1, binned.starts
        self.nodes, self.gains = np.zeros((size, 4), np.int64), np.zeros(size)
        self.flags = np.zeros((size, np.diff(starts).max(initial=1)), bool)
        self.values = np.zeros(size)
        leaf_of[:] = 0
        limits = float(growth.ridge), float(growth.least_curvature), float(growth.least_gain)
        inputs = *map(frozen, (binned.rows, starts, binned.is_category)), terms, limits
        histograms = np.zeros((size, starts[-1]), complex)
        grow(*inputs, histograms, self.nodes, self.gains, self.flags, leaf_of)
        self.gains[self.nodes[:, 1] == 0] = 0.0

    def node(self, binned: Binned, at: int = 0) -> Node:
        column, left = map(int, self.nodes[at, :2])
        if not left:
            return Node(self.values[at])
        children = self.node(binned, left), self.node(binned, left + 1)
        flags = self.flags[at, : binned.starts[column + 1] - binned.starts[column]]
        if binned.edges[column] is None:
            return Node(0.0, column, *children, False, np.flatnonzero(flags[1:]).tolist())
        threshold = binned.threshold(column, np.count_nonzero(flags[1:]))
        return Node(threshold, column, *children, bool(flags[0]))


def _steps(leaf_of: Array, descent: Array, curvature: Array, growth: Growth) -> Array:
    sums = [np.bincount(leaf_of, terms, 2 * growth.leaves - 1) for terms in (descent, curvature)]
    return np.asarray(growth.rate * sums[0] / (sums[1] + growth.ridge))


def boost(
    binned: Binned,
    response: Response,
    growth: Growth,
    offset: Array | None = None,
    validation: Array | None = None,
) -> Boosted:
    """Trees that add to `offset`. The forest takes the rows as they were before they were cut.

    The rows marked in `validation` choose no split, and boosting ends at the round where their loss
    is lowest. They do help to set the leaves that are returned.
    """
    score = np.zeros(len(binned.rows)) if offset is None else offset.copy()
    checked = np.flatnonzero(validation) if validation is not None else np.zeros(0, int)
    judge, ahead = response.take(checked), np.zeros(len(score))
    leaf_of, terms = np.zeros(len(score), np.intp), np.empty(len(score), complex)
    trees: list[_Tree] = []
    best, lowest = 0, judge.deviance(score[checked])
    while len(trees) < growth.rounds and len(trees) - best < growth.patience:
        descent, curvature = response.newton_terms(score)
        terms.real, terms.imag = descent, curvature
        terms[checked] = 0
        tree = _Tree(binned, terms, growth, leaf_of)
        if not tree.gains.any():
            break
        tree.values = steps = _steps(leaf_of, terms.real, terms.imag, growth)
        if len(checked):  # `ahead` is the returned model's score, less the one that is validated.
            tree.values = _steps(leaf_of, descent - curvature * ahead, curvature, growth)
            ahead += (tree.values - steps)[leaf_of]
        score += steps[leaf_of]
        trees.append(tree)
        if (loss := judge.deviance(score[checked])) < lowest or not len(checked):
            best, lowest = len(trees), loss
    gains = np.zeros(len(binned.edges))
    for tree in trees[:best]:
        gains += np.bincount(tree.nodes[:, 0], tree.gains, len(gains))
    return Boosted(Forest.of([tree.node(binned) for tree in trees[:best]]), gains)
