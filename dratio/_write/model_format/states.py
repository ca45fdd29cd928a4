"""What a fitted estimator holds beside its public attributes."""

from functools import cached_property
from typing import Any

import pandas as pd

from dratio._checks.evidence import Evidence, Side
from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._data.columns import Column
from dratio._data.encoding import Encoding
from dratio._data.support import Reach
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._learn.learner import RatioFit
from dratio._papers.kde.mixture import Density


@record
class Predictor:
    """All that `predict` needs."""

    encoding: Encoding
    fit: RatioFit
    reach: Reach | None


@record
class RatioState:
    encoding: Encoding
    fit: RatioFit | None
    evidence: Evidence
    index: pd.Index
    seed: int

    @cached_property
    def predictor(self) -> Predictor:
        if self.fit is None:
            raise InputError(
                "This model has weights for the source's rows, but no function to predict at new "
                "ones. That is so for KMM with no penalty, as in paper(), and for an ensemble with "
                "a member that cannot predict. Use DensityRatio(), or set a penalty."
            )
        if isinstance(self.fit, OnMoreColumns):
            return Predictor(self.fit.encoding, self.fit.fit, None)
        reach = Reach.of(self.evidence.source.kept().rows, self.encoding)
        return Predictor(self.encoding, self.fit, reach)


@record
class DensityState:
    encoding: Encoding
    density: Density
    data: Side


@record
class GroupedState:
    encoding: Encoding
    """The columns that the groups' models read, and then `by`."""
    by: tuple[Column, ...]
    keys: Array
    """Each group's number, from its codes."""
    factors: Array
    models: tuple[Any, ...]
    """Estimators, or in a file the bytes of their own files. None for a group that failed."""
    index: pd.Index
    absent: tuple[str, ...] = ()
    """The groups that only the target has."""
    absent_share: float = 0.0
    """Their share of the target, or NaN if it is not known."""
