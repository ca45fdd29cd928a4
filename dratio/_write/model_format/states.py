"""What a fitted estimator holds beside its public attributes."""

from functools import cached_property
from typing import Any

import pandas as pd

from dratio._checks.evidence import Evidence, Side
from dratio._checks.summary import Summary
from dratio._core.records import Array, record
from dratio._data.columns import Column
from dratio._data.encoding import Encoding
from dratio._data.moments import Moments
from dratio._data.support import Reach
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._learn.learner import RatioFit
from dratio._papers.kde.mixture import Density

NO_FUNCTION = (
    "This model has weights for the source's rows, but no function to predict at new ones. That is "
    "so for KMM with no penalty, as in paper(), and for an ensemble with a member that cannot "
    "predict. Use DensityRatio(), or set a penalty."
)


@record
class Conclusions:
    """What a fit found, in summary figures that reveal no single row."""

    summary: Summary
    shifts: pd.DataFrame
    segments: pd.DataFrame
    source: Moments
    target: Moments
    margins: pd.DataFrame
    """The table of margins, as in `Evidence.margins`."""
    squares: float
    """The sum of the squared weights, by which weights that are made again are recognised."""
    seed: int
    weight_column: str | None = None
    """The source's column of design weights."""
    ratio: Array | None = None
    """The ratio at the source's rows, only if the fitted function does not give it."""
    order: int = 0
    """A checksum of the order of the source's rows, which goes with `ratio`."""
    sketch: Array | None = None
    """Sums of hashes of the source's rows, by which a closure test knows a part of them."""


@record
class Predictor:
    """A model without its rows: all that `predict` needs, and what was concluded."""

    encoding: Encoding
    fit: RatioFit | None
    reach: Reach | None
    conclusions: Conclusions | None = None
    """What the fit found. Files of format 3 lack it."""
    variations: tuple[RatioFit, ...] = ()
    """The ratios that were refitted to resampled rows."""


@record
class RatioState:
    encoding: Encoding
    fit: RatioFit | None
    evidence: Evidence
    index: pd.Index
    seed: int
    weight_column: str | None = None
    variations: tuple[RatioFit, ...] = ()

    @cached_property
    def predictor(self) -> Predictor:
        if isinstance(self.fit, OnMoreColumns):
            return Predictor(self.fit.encoding, self.fit.fit, None, None, self.variations)
        reach = Reach.of(self.evidence.source.kept().rows, self.encoding)
        return Predictor(self.encoding, self.fit, reach, None, self.variations)


@record
class DensityState:
    encoding: Encoding
    density: Density
    data: Side
    """The data's moments and random rows.

    A model that was saved without rows has an empty sample.
    """


@record
class GroupedState:
    encoding: Encoding
    """The columns that the groups' models read, and then `by`."""
    by: tuple[Column, ...]
    keys: Array
    """Each group's number, from its codes."""
    factors: Array
    models: tuple[Any, ...]
    """Each group's estimator, or in a file its bytes. It is None for a group that failed."""
    index: pd.Index
    absent: tuple[str, ...] = ()
    """The groups that only the target has."""
    absent_share: float = 0.0
    """The absent groups' share of the target, or NaN if it is not known."""
