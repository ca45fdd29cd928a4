"""What a model is fitted to: a value for each row, a weight, and a loss."""

from dataclasses import replace
from typing import Literal

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.records import Array, Block, record

_LEAST_CURVATURE = 1e-4
"""Keeps a Newton step finite where the samples are told apart with certainty."""
_LEAST_DISPERSION = 1e-5
"""Of a standardised outcome, which a model may fit exactly."""


@record
class Response:
    """Under the logistic loss, a value says whether the row is the target's, and a score is a log
    ratio. Under the squared loss, a value is a standardised outcome, and a score predicts it.

    A weight of 1 stands for one independent row. Weights may be negative.
    """

    values: Array
    weights: Array
    loss: Literal["logistic", "squared"] = "logistic"
    prior: float = 0.0
    """The log odds of the target where the ratio is 1."""

    @classmethod
    def of_samples(cls, source: Block, target: Block) -> "Response":
        """Each side's weights sum to its effective size."""
        weights = [b.shares() * effective_size(b.shares()) for b in (source, target)]
        is_target = np.repeat([False, True], [source.size, target.size])
        prior = float(np.log(weights[1].sum() / weights[0].sum()))
        return cls(is_target, np.concatenate(weights), prior=prior)

    def take(self, which: Array | slice) -> "Response":
        return replace(self, values=self.values[which], weights=self.weights[which])

    @property
    def masses(self) -> Array:
        """Of the source and of the target."""
        return np.bincount(self.values, self.weights, 2)

    @property
    def information(self) -> float:
        """About the inverse variance of a mean score. For two samples it is 1 / (1/n + 1/m)."""
        if self.loss == "squared":
            return float(self.weights.sum())
        return float(1 / (1 / np.maximum(self.masses, 1e-9)).sum())

    def newton_terms(self, score: Array) -> tuple[Array, Array]:
        """Each row's negative gradient and its curvature, which is positive at any weight."""
        if self.loss == "squared":
            return self.weights * (self.values - score), np.abs(self.weights)
        twice = np.tanh((score + self.prior).astype(np.float32) * 0.5)  # Twice the chance, less 1.
        curvature = np.abs(self.weights) * (0.25 + _LEAST_CURVATURE - 0.25 * twice * twice)
        return self.weights * (self.values - (0.5 + 0.5 * twice)), curvature

    def deviance(self, score: Array) -> float:
        """Twice the negative log likelihood, at a dispersion of 1."""
        if self.loss == "squared":
            return float(self.weights @ (self.values - score) ** 2)
        odds = score + self.prior
        softplus = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
        return 2 * float(self.weights @ (softplus - self.values * odds))

    def dispersion(self, score: Array, degrees_of_freedom: float = 0.0) -> float:
        """The variance of the noise about a fit. The logistic loss fixes it at 1."""
        if self.loss == "logistic":
            return 1.0
        left = max(self.information - degrees_of_freedom, self.information / 10)
        return self.dispersion_from(self.deviance(score), left)

    def dispersion_from(self, deviance: float, rows: float) -> float:
        return 1.0 if self.loss == "logistic" else max(deviance / rows, _LEAST_DISPERSION)

    def in_units_of(self, dispersion: float) -> "Response":
        return self if dispersion == 1 else replace(self, weights=self.weights / dispersion)
