"""What a fitted estimator holds beside its public attributes."""

import pandas as pd

from dratio._core.records import record
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics.evidence import AnyEvidence, Side
from dratio._methods.kde.mixture import Density
from dratio._methods.learner import RatioFit


@record
class RatioState:
    encoding: Encoding
    fit: RatioFit | None
    evidence: AnyEvidence
    index: pd.Index
    seed: int


@record
class DensityState:
    encoding: Encoding
    density: Density
    data: Side
