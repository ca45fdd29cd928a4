"""Gradient boosting with Newton steps, on one thread."""

from dataclasses import replace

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
    """What the splits below any node must gain on average: a chi-squared statistic. A split that
    gains little can so stay for the sake of its children. Boosting ends when no tree passes."""


@record
class Boosted:
    forest: Forest
    gains: Array
    """For each column, the sum of its splits' gains."""


class _Tree:
    def __init__(self, binned: Binned, descent: Array, curvature: Array, growth: Growth) -> None:
        size, starts = 2 * growth.leaves - 1, binned.starts
        self.nodes, self.gains = np.zeros((size, 4), np.int64), np.zeros(size)
        self.flags = np.zeros((size, np.diff(starts).max(initial=1)), bool)
        self.leaf_of, terms = np.zeros(len(descent), np.intp), np.empty(len(descent), complex)
        terms.real, terms.imag = descent, curvature
        limits = float(growth.ridge), float(growth.least_curvature)
        inputs = frozen(binned.rows), frozen(starts), frozen(binned.is_category), terms, limits
        histograms = np.zeros((size, starts[-1]), complex)
        grow(*inputs, histograms, self.nodes, self.gains, self.flags, self.leaf_of)
        leaves = self._pruned(growth.least_gain)
        own = histograms[leaves, : starts[1]].sum(axis=1)
        self.values = growth.rate * own.real / (own.imag + growth.ridge)

    def _pruned(self, least_gain: float) -> Array:
        """Drop the splits that do not pay, and give the node that now stands for each node."""
        lefts, leaves = self.nodes[:, 1], np.arange(len(self.nodes))
        surplus, splits = np.zeros(len(lefts)), np.flatnonzero(lefts)
        splits = splits[np.argsort(lefts[splits])]
        for node in splits[::-1]:
            below = surplus[lefts[node]] + surplus[lefts[node] + 1]
            surplus[node] = max(self.gains[node] - least_gain + below, 0.0)
        for node in splits:
            if not surplus[node] or leaves[node] != node:
                leaves[lefts[node] : lefts[node] + 2], lefts[node] = leaves[node], 0
        self.gains[lefts == 0] = 0.0
        return leaves

    def node(self, binned: Binned, at: int = 0) -> Node:
        column, left = map(int, self.nodes[at, :2])
        if not left:
            return Node(self.values[at])
        children = self.node(binned, left), self.node(binned, left + 1)
        flags = self.flags[at, : binned.starts[column + 1] - binned.starts[column]]
        if binned.edges[column] is None:
            return Node(0.0, column, *children, False, np.flatnonzero(flags[1:]).tolist())
        threshold = binned.threshold(column, int(flags[1:].sum()))
        return Node(threshold, column, *children, bool(flags[0]))


def boost(
    binned: Binned, response: Response, growth: Growth, offset: Array | None = None
) -> Boosted:
    """Trees that add to `offset`. The forest takes the rows as they were before they were cut."""
    score = np.zeros(len(binned.rows)) if offset is None else offset.copy()
    trees, gains = list[Node](), np.zeros(len(binned.edges))
    while len(trees) < growth.rounds and len(gains):
        descent, curvature = response.newton_terms(score)
        dispersion = response.dispersion(score)
        own = replace(growth, least_gain=growth.least_gain * dispersion)
        if not (tree := _Tree(binned, descent, curvature, own)).gains.any():
            break
        score += tree.values[tree.leaf_of]
        gains += np.bincount(tree.nodes[:, 0], tree.gains, len(gains))
        trees.append(tree.node(binned))
    return Boosted(Forest.of(trees), gains)
