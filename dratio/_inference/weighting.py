"""The weights behind an answer, with their verdict."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dratio._core.errors import warn
from dratio._core.records import Array
from dratio._diagnostics.verdict import Concern, decide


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
        if missing := np.isnan(weights).sum():
            warn(f"{missing:,} rows are in groups that have no weights, so they are left out.")
            weights = np.nan_to_num(weights)
        if rows is not None and not rows.all():
            weights = np.zeros(len(rows))
            weights[rows] = model.weights_
        return cls(weights, summary.verdict, summary.concerns, model)

    def doubted(self, concerns: list[Concern]) -> "Weighting":
        messages = (*self.concerns, *(concern.message for concern in concerns))
        return replace(self, verdict=decide(concerns, self.verdict), concerns=messages)
