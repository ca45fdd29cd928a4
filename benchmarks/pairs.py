"""Pairs of distributions whose log ratio is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import logsumexp

Array = np.ndarray


@dataclass(frozen=True)
class Mixture:
    """An even mixture of normal distributions, each given by its mean and covariance."""

    parts: tuple[tuple[Array, Array], ...]

    def draw(self, rows: int, rng: np.random.Generator) -> Array:
        drawn = np.array([rng.multivariate_normal(*part, rows) for part in self.parts])
        return drawn[rng.integers(len(self.parts), size=rows), np.arange(rows)]

    def log_density(self, rows: Array) -> Array:
        each = [stats.multivariate_normal(*part).logpdf(rows) for part in self.parts]
        return logsumexp(each, axis=0) - np.log(len(each))


def normal(columns: int, mean: Array | float = 0.0, covariance: Array | None = None) -> Mixture:
    covariance = np.eye(columns) if covariance is None else covariance
    return Mixture(((mean * np.ones(columns), covariance),))


def _first(columns: int) -> Array:
    return np.eye(columns)[0]


def _correlated(columns: int) -> Array:
    covariance = np.eye(columns)
    covariance[0, 1] = covariance[1, 0] = 0.5
    return covariance


TARGETS: dict[str, Callable[[int], Mixture]] = {
    "No shift": normal,
    "One mean": lambda d: normal(d, 0.7 * _first(d)),
    "Every mean": lambda d: normal(d, d**-0.5),
    "Every variance": lambda d: normal(d, 0.0, np.eye(d) * np.exp(-0.9 * d**-0.5)),
    "A correlation": lambda d: normal(d, 0.0, _correlated(d)),
    "Two peaks": lambda d: Mixture(
        tuple((side * _first(d), np.diag(1 - 0.75 * _first(d))) for side in (-1, 1))
    ),
}
"""Each is a function of the number of columns. The source is a standard normal distribution."""


def divergences(source: Mixture, target: Mixture) -> Array:
    """KL, Pearson, Hellinger and total variation, from 400,000 draws of the target."""
    rows = target.draw(400_000, np.random.default_rng(0))
    ratio = np.exp(target.log_density(rows) - source.log_density(rows))
    terms = np.log(ratio), ratio - 1, 1 - ratio**-0.5, np.maximum(1 - 1 / ratio, 0)
    return np.mean(terms, axis=1)
