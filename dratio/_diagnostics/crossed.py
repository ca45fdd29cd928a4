"""What the weights leave in the full table of two categories, however few rows its cells hold.

The other checks of pairs see only the commonest levels. This one sums each cell's squared gap, less
what its rows give by chance, so that many small cells add up.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dratio._core.records import Array
from dratio._diagnostics.contrast import Contrast
from dratio._diagnostics.pooled import Pooled

_MANY_LEVELS = 6
_MOST_COLUMNS = 12
_CLEAR = 5.0
"""In standard errors. The sum is skewed, and there may be many pairs."""
_LARGE = 0.1


def _gap(cell: Array, contrast: Contrast) -> float:
    """The share of rows in the wrong cell, less what chance adds. It is 0 unless it is clear."""
    difference = np.bincount(cell, contrast.difference)
    chance = np.bincount(cell, contrast.source.squares + contrast.target.squares)
    scale = np.maximum(np.bincount(cell, contrast.pooled), 4 * contrast.noise)
    total, expected = np.sum(difference**2 / scale), np.sum(chance / scale)
    if total - expected <= _CLEAR * np.sqrt(2) * np.linalg.norm(chance / scale):
        return 0.0
    return float(np.abs(difference).sum() / 2 * np.sqrt(1 - expected / total))


def left_off(pooled: Pooled, names: Sequence[str]) -> tuple[tuple[str, str, float], ...]:
    """Each pair of categories that is still far off, with its gap. The largest comes first."""
    categories = [k for k, column in enumerate(pooled.ranked) if column.is_category]
    categories.sort(key=lambda k: -len(pooled.ranked[k].values))
    found = []
    for j, k in combinations(categories[:_MOST_COLUMNS], 2):
        larger, smaller = pooled.ranked[j], pooled.ranked[k]
        if len(larger.values) > _MANY_LEVELS:
            _, cell = np.unique(larger.codes * len(smaller.counts) + smaller.codes, False, True)
            if (gap := _gap(cell, pooled.after)) > _LARGE:
                found.append((names[j], names[k], gap))
    return tuple(sorted(found, key=lambda pair: -pair[2]))
