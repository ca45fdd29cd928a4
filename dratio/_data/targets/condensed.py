"""A sample that was condensed into a few weighted centres, as a target."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from dratio._core.records import Array, Block, Matrix
from dratio._data import encoder
from dratio._data.dataset import Dataset, condensed
from dratio._data.moments import Moments
from dratio._read.files.read import opened
from dratio._read.names import Finder
from dratio._read.sample import Sample


@dataclass(frozen=True)
class Condensed:
    names: tuple[str, ...] | None
    centers: Array
    shares: Array
    sample: Block
    """Random rows of the data, for tuning and the checks, which the centres cannot serve."""
    moments: Moments

    def _opened(self, rows: Matrix, weights: Array | None) -> Sample:
        labelled: Any = rows
        if self.names:
            import xarray as xr  # Importing it is slow.

            labelled = xr.DataArray(rows, {"feature": list(self.names)}, ("row", "feature"))
        return opened(labelled, "target", weights)

    def rows(self) -> Sample:
        return self._opened(self.centers, self.shares)

    def target(self, centers: Dataset) -> Dataset:
        """The encoded centres, with the sample and the moments of the data that they stand for."""
        encoding, kept = centers.encoding, self._opened(self.sample.rows, self.sample.weights)
        encoded = encoder.apply(encoding, kept, centers.seed, centers.layout.sparse)
        sample = replace(encoded.collect(), numbers=np.arange(self.sample.size))
        mean, variance = encoded.moments().mean.copy(), encoded.moments().variance.copy()
        finder = Finder(self.names, "") if self.names and encoding.names else None
        for feature, name in enumerate(encoding.features()):
            place = finder.get(name) if finder else feature
            if place is not None and place < len(self.moments.mean):
                mean[feature] = self.moments.mean[place]
                variance[feature] = self.moments.variance[place]
        exact = replace(self.moments, chunks=1, mean=mean, variance=variance, between=0 * mean)
        return condensed(centers, exact, sample)


@runtime_checkable
class Condensing(Protocol):
    """A fitted density that can stand as a target."""

    def __dratio_target__(self) -> Condensed: ...
