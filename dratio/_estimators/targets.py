"""The things that a user may pass as a target."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._data import encoder
from dratio._data.columns import Finder
from dratio._data.dataset import Dataset, SummarisedTarget
from dratio._data.sample import Sample
from dratio._data.target import Target
from dratio._engine.reduction import unchanged
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import opened


@dataclass(frozen=True)
class OpenTarget:
    rows: Sample
    """These are encoded together with the source."""
    complete: Callable[[Dataset], Target] = unchanged
    """Turns them, once encoded, into the target that they stand for."""


def _from_density(density: SparseKDE, centers: Dataset) -> Target:
    """A few weighted centres are no random sample, so tuning and the checks use the data's own."""
    state, encoding = density._fitted(), centers.encoding
    kept, original = state.data.sample, state.data.moments
    rows = opened(density._labelled(kept.rows), "target", kept.weights)
    encoded = encoder.apply(encoding, rows, centers.seed, centers.layout.sparse)
    sample = replace(encoded.collect(), numbers=np.arange(kept.size))
    mean, variance = encoded.moments().mean.copy(), encoded.moments().variance.copy()
    finder = Finder(state.encoding.names, "") if state.encoding.names and encoding.names else None
    for feature, name in enumerate(encoding.features()):
        place = finder.get(name) if finder else feature
        if place is not None and place < len(original.mean):
            mean[feature], variance[feature] = original.mean[place], original.variance[place]
    exact = replace(original, chunks=1, mean=mean, variance=variance, between=0 * mean)
    return SummarisedTarget(centers, exact, sample)


def open_target(data: Any, weights: Any, feature_dim: str | None) -> OpenTarget:
    if not isinstance(data, SparseKDE):
        return OpenTarget(opened(data, "target", weights, feature_dim))
    if weights is not None:
        raise InputError("A SparseKDE carries its own weights. Leave target_weight out.")
    data._fitted()
    centers = opened(data._labelled(data.centers_), "target", data.weights_)
    return OpenTarget(centers, partial(_from_density, data))
