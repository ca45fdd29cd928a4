"""Growing one tree, best leaf first, from histograms of the loss's Newton terms.

A row's terms are one complex number: the negative gradient, plus i times the curvature. A split is
a flag for each cell of one column, set where the cell goes left.
"""

import numpy as np

from dratio._core.jit import jit
from dratio._core.records import Array

_LEVEL_SHRINKAGE = 10.0
"""Added to a level's curvature when the levels are put in order, so that rare ones lie midway."""


@jit(inline="always")
def add_rows(histogram: Array, cells: Array, starts: Array, terms: Array, rows: Array) -> None:
    for i in rows:
        term, own = terms[i], cells[i]
        for column in range(len(own)):
            histogram[np.uint64(starts[column] + own[column])] += term


@jit()
def _order_levels(sums: Array, center: float, order: Array) -> None:
    """Shell's sort of the cells by their effects. NumPy's sorts take long to compile."""
    keys = np.empty(len(sums))
    for k in range(len(sums)):
        order[k] = k
        keys[k] = (sums[k].real - center * sums[k].imag) / (sums[k].imag + _LEVEL_SHRINKAGE)
    step = len(sums)
    while step > 1:
        step = (step + 1) // 3
        for k in range(step, len(sums)):
            moving, at = order[k], k
            while at >= step and keys[order[at - step]] > keys[moving]:
                order[at] = order[at - step]
                at -= step
            order[at] = moving


@jit()
def best_split(
    sums: Array, is_category: bool, ridge: float, least: float, bar: float, left: Array
) -> float:
    """The largest gain of a split of one column. If it is above `bar`, `left` is set to it.

    Each side needs a curvature of `least`. A category's missing values always go right.
    """
    total, count = 0j, len(sums)
    for k in range(count):
        total += sums[k]
    order = np.empty(count if is_category else 0, np.int64)
    if is_category:
        _order_levels(sums, total.real / (total.imag + ridge), order)
    best, last, with_missing = 0.0, -1, False
    for missing_first in range(2 if not is_category and sums[0].imag > 1e-9 else 1):
        below = sums[0] if missing_first else 0j
        for k in range(0 if is_category else 1, count):
            below += sums[order[k] if is_category else k]
            above = total - below
            if below.imag >= least and above.imag >= least:
                lower, upper = below.imag + ridge, above.imag + ridge
                gain = below.real * below.real * upper + above.real * above.real * lower
                if gain > best * lower * upper:
                    best, last, with_missing = gain / (lower * upper), k, missing_first == 1
    best -= total.real * total.real / (total.imag + ridge)
    if last < 0 or best <= bar:
        return 0.0
    for k in range(count):
        left[order[k] if is_category else k] = k <= last
    if not is_category:
        left[0] = with_missing
    elif left[0]:
        for k in range(count):
            left[k] = not left[k]
    return best


@jit()
def grow(
    cells: Array,
    starts: Array,
    is_category: Array,
    terms: Array,
    limits: tuple[float, float],
    histograms: Array,
    nodes: Array,
    gains: Array,
    flags: Array,
    leaf_of: Array,
) -> None:
    """Fill `nodes` with each node's column, left child, and run of rows; `gains` and `flags` with
    its split; and `leaf_of` with each row's node. They start as zeros, and so do `histograms`.

    `limits` are the ridge and a leaf's least curvature.
    """
    rows, spare = np.empty(len(cells), np.uint32), np.empty(len(cells), np.uint32)
    for i in range(len(cells)):
        rows[i] = i
    nodes[0, 3], count, chosen, small, large = len(cells), 1, 0, 0, 0
    while True:
        add_rows(histograms[small], cells, starts, terms, rows[nodes[small, 2] : nodes[small, 3]])
        if count > 1:
            for cell in range(starts[-1]):
                histograms[large, cell] = histograms[chosen, cell] - histograms[small, cell]
        if count == len(nodes):
            return
        for node in range(max(count - 2, 0), count):
            for column in range(len(is_category)):
                own = histograms[node, starts[column] : starts[column + 1]]
                bar = max(gains[node], 1e-9)
                gain = best_split(own, is_category[column], limits[0], limits[1], bar, flags[node])
                if gain > 0:
                    gains[node], nodes[node, 0] = gain, column
        best = 0.0
        for node in range(count):
            if nodes[node, 1] == 0 and gains[node] > best:
                best, chosen = gains[node], node
        if best == 0:
            return
        column, first, stop = nodes[chosen, 0], nodes[chosen, 2], nodes[chosen, 3]
        middle, others = first, 0
        for i in rows[first:stop]:
            goes_left = flags[chosen, cells[i, column]]
            rows[middle], spare[others], leaf_of[i] = i, i, count + 1 - goes_left
            middle += goes_left
            others += 1 - goes_left
        for k in range(others):
            rows[middle + k] = spare[k]
        nodes[chosen, 1], nodes[count, 2], nodes[count, 3] = count, first, middle
        nodes[count + 1, 2], nodes[count + 1, 3] = middle, stop
        small, large = (count, count + 1) if middle - first < others else (count + 1, count)
        count += 2
