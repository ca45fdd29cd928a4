"""Rows that were sampled or treated in clusters, which show less than as many independent ones."""

import numpy as np
from scipy.stats import rankdata

from dratio._core.arrays import column_of
from dratio._core.records import Array, Block, record
from dratio._data.units import units_of

_MOST_COLUMNS = 400
_NOTABLE = 1.5
"""A smaller design effect is within the noise of its own estimate."""


@record
class Clusters:
    numbers: Array
    """The cluster of each of the source's rows, and then of each of the target's."""
    design_effects: Array
    """For each column, the factor by which the clusters raise the variance of a difference
    between the samples. For a school's own covariate, it is the rows of a school."""
    z_scores: Array
    """For each column, the difference in the samples' mean ranks over its standard error."""

    @classmethod
    def of(
        cls, source: Block, target: Block, mine: Array, theirs: Array | None
    ) -> "Clusters | None":
        """None if the clusters make no difference. Without `theirs`, the target has none."""
        theirs = mine.max() + 1 + np.arange(target.size) if theirs is None else theirs
        numbers = np.unique(np.append(mine, theirs), return_inverse=True)[1]
        units = np.unique(np.concatenate(units_of(source, target)), return_inverse=True)[1]
        shares, found = (source.shares(), target.shares()), []
        z_scores = np.full(source.rows.shape[1], np.inf)
        for column in range(min(source.rows.shape[1], _MOST_COLUMNS)):
            values = np.append(column_of(source.rows, column), column_of(target.rows, column))
            a, b = np.split(rankdata(np.nan_to_num(values, nan=np.inf)), [source.size])
            terms = np.append(shares[0] * (a - shares[0] @ a), -shares[1] * (b - shares[1] @ b))
            together, apart = (np.square(np.bincount(by, terms)).sum() for by in (numbers, units))
            z_scores[column] = abs(shares[0] @ a - shares[1] @ b) / np.sqrt(together + 1e-9)
            found.append(together / (apart + 1e-9))
        effects = np.pad(found, (0, source.rows.shape[1] - len(found)), "median")
        effects[effects < _NOTABLE] = 1.0
        return cls(numbers, effects, z_scores) if effects.max() > 1 else None
