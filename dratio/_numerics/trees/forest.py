"""A sum of trees, as plain arrays that need no library to be stored or evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.jit import jit
from dratio._core.records import Array, record

LEAF = -1


@dataclass(frozen=True)
class Node:
    """A tree while it is built. A node without children is a leaf."""

    value: float = 0.0
    """A leaf's score, or the largest number that goes left."""
    column: int = LEAF
    left: "Node | None" = None
    right: "Node | None" = None
    missing_go_left: bool = False
    left_levels: Sequence[int] | None = None
    """For a category. Any other level goes right."""


@record
class Forest:
    """Each array but `roots` and `level_sets` has an entry for each node."""

    roots: Array
    columns: Array
    values: Array
    lefts: Array
    """The left child. The right one is next to it."""
    missing_go_left: Array
    level_starts: Array
    """Where the node's flags start in `level_sets`, and as a last entry where they all end."""
    level_sets: Array
    """For each node that splits a category, whether each level goes left."""

    @classmethod
    def of(cls, trees: Sequence[Node]) -> "Forest":
        nodes, lefts = list(trees), []
        starts, flags = [0], [np.zeros(0, bool)]
        for node in nodes:  # The list grows as the children are met.
            lefts.append(len(nodes))
            if node.left is not None and node.right is not None:
                nodes += [node.left, node.right]
            chosen = np.zeros(0, bool)
            if node.left_levels is not None:
                chosen = np.bincount(np.array(node.left_levels, int), minlength=1) > 0
            flags.append(chosen)
            starts.append(starts[-1] + len(chosen))
        return cls(
            roots=np.arange(len(trees), dtype=np.int32),
            columns=np.array([node.column for node in nodes], np.int32),
            values=np.array([node.value for node in nodes], float),
            lefts=np.array(lefts, np.int32),
            missing_go_left=np.array([node.missing_go_left for node in nodes], bool),
            level_starts=np.array(starts, np.int32),
            level_sets=np.concatenate(flags),
        )

    def require_sound(self) -> "Forest":
        """Compiled code does not check its indices, so arrays from a file are checked here."""
        count, splits = len(self.columns), np.flatnonzero(self.columns != LEAF)
        sound = (
            len(self.values) == len(self.lefts) == len(self.missing_go_left) == count
            and len(self.level_starts) == count + 1
            and (np.diff([0, *self.level_starts, len(self.level_sets)]) >= 0).all()
            and ((self.roots >= 0) & (self.roots < count)).all()
            and ((self.lefts[splits] > splits) & (self.lefts[splits] + 1 < count)).all()
            and (self.columns >= LEAF).all()
        )
        if not sound:
            raise ValueError("its trees do not hold together")
        return self

    def __call__(self, rows: Array) -> Array:
        """The sum of the leaves' scores at each encoded row."""
        if self.columns.max(initial=LEAF) >= rows.shape[1]:
            raise ValueError("The trees split on a column that these rows lack.")
        return _sum_leaves(frozen(rows), *map(frozen, vars(self).values()))


@jit(inline="always")
def _goes_left(
    value: float, threshold: float, missing_left: bool, flags: Array, start: int, stop: int
) -> bool:
    if np.isnan(value):
        return missing_left
    if stop > start:
        return 0 <= value < stop - start and flags[start + int(value)]
    return value <= threshold


@jit()
def _sum_leaves(
    rows: Array,
    roots: Array,
    columns: Array,
    values: Array,
    lefts: Array,
    missing_left: Array,
    starts: Array,
    flags: Array,
) -> Array:
    out = np.zeros(len(rows))
    for first in range(0, len(rows), 256):  # A run of rows stays in cache for all the trees.
        for root in roots:
            for i in range(first, min(first + 256, len(rows))):
                at = root
                while columns[at] != LEAF:
                    value = rows[i, columns[at]]
                    left = _goes_left(
                        value, values[at], missing_left[at], flags, starts[at], starts[at + 1]
                    )
                    at = lefts[at] + (not left)
                out[i] += values[at]
    return out
