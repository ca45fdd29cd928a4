"""Weights for a study whose clusters were treated whole.

A covariate of the cluster has only as many values as there are clusters. A learner that counts rows
would take each value for a sure sign of its arm, and put nearly all the weight on a few clusters.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dratio._checks.clusters import Clusters
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._learn.fits import Ignoring, blanked
from dratio._learn.learner import Learned, Learner

_CHANCE = 3.0
"""The largest difference that is put down to chance, in standard errors that count clusters.

Those rest on few clusters, so the bound is wide.
"""
_LEAST_DESIGN_EFFECT = 3.0


@record
class Blind(Learner[None]):
    """The default learner, without these columns."""

    reads_codes = True

    inner: Learner[None]
    columns: Array

    def takes_signed(self) -> bool:
        return self.inner.takes_signed()

    def tune(self, source: Dataset, target: Dataset) -> None:
        return None

    def fit(self, source: Dataset, target: Dataset, settings: None) -> Learned:
        sides = (side.mapped(partial(blanked, self.columns)) for side in (source, target))
        learned = self.inner.learn(*sides)
        return replace(learned, fit=learned.fit and Ignoring(self.columns, learned.fit))


def idle_columns(table: Dataset, treated: Array, clusters: Array | None) -> Array:
    """The cluster-level covariates in which the arms differ by no more than chance.

    The weights can leave those to the outcome model. The checks still look at them.
    """
    none = np.zeros(0, int)
    if clusters is None:
        return none
    sample = table.sample()
    if len(np.unique(is_treated := treated[row_numbers(sample)])) < 2:
        return none
    own, arms = clusters[row_numbers(sample)], (sample.take(~is_treated), sample.take(is_treated))
    if (found := Clusters.of(*arms, own[~is_treated], own[is_treated])) is None:
        return none
    return np.flatnonzero(
        (found.design_effects > _LEAST_DESIGN_EFFECT) & (found.z_scores < _CHANCE)
    )
