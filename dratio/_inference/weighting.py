"""The weights behind an answer, with their verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dratio._core.records import Array


@dataclass(frozen=True)
class Weighting:
    weights: Array
    """For every row of the table."""
    verdict: str = "no shift"
    concerns: tuple[str, ...] = ()
    model: Any = None
    """The fitted estimator, if there is one."""

    @classmethod
    def of(cls, model: Any, rows: Array | None = None) -> "Weighting":
        """`rows` are those that the model was fitted to, if not all."""
        summary, weights = model.summary(), model.weights_
        if np.isnan(weights).any():  # A group that `Grouped` could not weight.
            weights = np.nan_to_num(weights)
        if rows is not None and not rows.all():
            weights = np.zeros(len(rows))
            weights[rows] = model.weights_
        return cls(weights, summary.verdict, summary.concerns, model)
