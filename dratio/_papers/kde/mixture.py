"""Weighted Gaussian kernels: their density, draws from it, and distances between them.

Points here are in bandwidths from a common origin, so every kernel is a unit Gaussian. The
integral of a product of two such kernels is a constant times `OVERLAP` at their centres.
"""

import numpy as np
from scipy.special import logsumexp

from dratio._core.arrays import dense, spans
from dratio._core.hashing import distinct
from dratio._core.records import Array, Matrix, record
from dratio._numerics.kernels.tiles import Kernel

UNIT = Kernel("gaussian", 1.0)
OVERLAP = Kernel("gaussian", float(np.sqrt(2)))


@record
class Mixture:
    points: Array
    weights: Array
    numbers: Array
    """The data row that each point is, where it is one."""

    @property
    def size(self) -> int:
        return len(self.weights)

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    def take(self, which: Array, shares: Array | None = None) -> "Mixture":
        """Some of the points. With `shares`, they stand for the whole and keep its mass."""
        weights = self.weights[which] if shares is None else shares * self.weights.sum()
        kept = which[weights > 0]
        return Mixture(self.points[kept], weights[weights > 0], self.numbers[kept])

    def without_copies(self) -> "Mixture":
        firsts, group = distinct(self.points)
        return Mixture(self.points[firsts], np.bincount(group, self.weights), self.numbers[firsts])

    def norm(self) -> float:
        return inner(self, self)


def inner(a: Mixture, b: Mixture) -> float:
    return float(a.shares @ OVERLAP.at(a.points).sums(b.points, b.shares, "float64"))


def union(a: Mixture, b: Mixture) -> Mixture:
    """The size-weighted mixture (Eq. 7 of the ensemble paper), since weights carry their mass."""
    return Mixture(
        points=np.concatenate([a.points, b.points]),
        weights=np.concatenate([a.weights, b.weights]),
        numbers=np.concatenate([a.numbers, b.numbers]),
    )


def nearest(points: Array, queries: Array) -> Array:
    """The position of the point that is closest to each query."""
    from scipy.spatial import cKDTree  # Importing it is slow.

    return np.asarray(cKDTree(points).query(queries)[1])


def thin(mixture: Mixture, size: int, rng: np.random.Generator) -> Mixture:
    """An unbiased sample of at most `size` points, spread evenly along a k-d tree's order."""
    from scipy.spatial import cKDTree  # Importing it is slow.

    if mixture.size <= size:
        return mixture
    # The tree cuts the first of equally wide columns, so their order must follow from their values.
    columns = np.argsort(np.arange(mixture.size) @ mixture.points)
    order = cKDTree(mixture.points[:, columns], leafsize=4).indices
    ticks = (np.arange(size) + rng.random()) / size
    picks = np.minimum(np.searchsorted(np.cumsum(mixture.shares[order]), ticks), mixture.size - 1)
    chosen, counts = np.unique(order[picks], return_counts=True)
    return mixture.take(chosen, counts / size)


def draw(points: Array, shares: Array, count: int, rng: np.random.Generator) -> Array:
    centers = points[rng.choice(len(shares), count, p=shares)]
    return centers + rng.normal(size=centers.shape)


def log_sums(points: Array, weights: Array, queries: Array) -> Array:
    """The log of the sum of weight * exp(-|query - point|^2 / 2), finite however far the query."""
    from scipy.spatial.distance import cdist  # Importing it is slow.

    if len(queries) == 0:
        return np.zeros(0)
    if 4 * len(points) <= len(queries):
        sums = UNIT.at(points).expand(queries, weights)
    else:
        sums = UNIT.at(queries).sums(points, weights, "float64")
    out = np.log(np.maximum(sums, 1e-280))
    far = np.flatnonzero(sums < 1e-250)
    for span in spans(len(far), max(1, 2**20 // len(points))):
        exponents = np.log(weights) - 0.5 * cdist(queries[far[span]], points, "sqeuclidean")
        out[far[span]] = logsumexp(exponents, axis=1)
    return out


def divergence(log_p: Array, log_q: Array) -> float:
    """KL(p, q) from draws of p. The added term has mean 0; it cuts the noise and keeps it >= 0."""
    log_ratio = log_q - log_p
    return float(np.mean(np.expm1(np.minimum(log_ratio, 3.0)) - np.minimum(log_ratio, 3.0)))


@record
class Density:
    """A mixture in the data's own units."""

    centers: Array
    shares: Array
    bandwidth: Array

    def _whiten(self, rows: Matrix) -> Array:
        return (dense(rows) - self.centers[0]) / self.bandwidth

    def __call__(self, rows: Matrix) -> Array:
        """The log density. The constant is added as a logarithm, so it cannot underflow."""
        constant = np.log(self.bandwidth * np.sqrt(2 * np.pi)).sum()
        return log_sums(self._whiten(self.centers), self.shares, self._whiten(rows)) - constant

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        whitened = draw(self._whiten(self.centers), self.shares, count, rng)
        return self.centers[0] + self.bandwidth * whitened


def kl(p: Density, q: Density, draws: int, seed: int) -> float:
    """KL(p, q). The term of mean 0 is added only as far as it lowers the estimate's variance."""
    points = p.draw(draws, np.random.default_rng(seed))
    log_ratio = p(points) - q(points)
    control = np.expm1(np.minimum(-log_ratio, 50.0))
    # Where the densities barely overlap, the draws miss the rows that give the term its mean of 0.
    usable = control.std() > 0 and abs(control.mean()) < 4 * control.std() / np.sqrt(draws)
    slope = np.mean((log_ratio - log_ratio.mean()) * control) / control.var() if usable else 0.0
    return max(float(log_ratio.mean() - slope * control.mean()), 0.0)
