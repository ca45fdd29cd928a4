"""Two weightings of the same rows, and how far apart chance alone would put them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from dratio._core.hashing import fingerprints
from dratio._core.records import Array, Matrix

_LEAST_EXPECTED = 4
"""A cell that would hold fewer effective rows than this is too small for a normal approximation."""
_PRIOR_ROWS = 4
_CLEAR = 0.01


@dataclass(frozen=True)
class Gap:
    """How far apart two distributions are over some cells."""

    size: float = 0.0
    """The share of rows in the wrong cell, less what chance adds. It is 0 unless it is clear."""
    p_value: float = np.nan
    """NaN if there were too few rows to test."""

    @classmethod
    def of(cls, share: float, chi_squared: float, freedom: int) -> "Gap":
        p_value = float(chdtrc(freedom, chi_squared))
        if p_value > _CLEAR:
            return cls(0.0, p_value)
        return cls(share * (1 - freedom / chi_squared) ** 0.5, p_value)


def units(rows: Matrix) -> tuple[Array, Array]:
    """The first row of each independent unit, and the unit of each row.

    A few equal rows may be one row that both samples hold, or that one holds twice, so they count
    as one unit. That is safe even if they are not. Many equal rows are a cell of a table, and
    each stands alone.
    """
    count = rows.shape[0]
    _, firsts, group, sizes = np.unique(fingerprints(rows), True, True, True)
    is_few = sizes[group] <= min(max(count // 100, 2), 10)
    leaders, unit = np.unique(np.where(is_few, firsts[group], np.arange(count)), False, True)
    return leaders, unit


@dataclass(frozen=True)
class Shares:
    """One sample's share in each unit."""

    values: Array
    squares: Array
    """The sum of the squared shares of the unit's rows."""

    @classmethod
    def of(cls, shares: Array, unit: Array, count: int) -> "Shares":
        shares = np.where(shares > 1e-15, shares, 0.0)  # Squares of less could underflow.
        return cls(np.bincount(unit, shares, count), np.bincount(unit, shares**2, count))

    def take(self, which: Array) -> "Shares":
        mass = self.values[which].sum() or 1.0
        return Shares(self.values[which] / mass, self.squares[which] / mass**2)

    @cached_property
    def noise(self) -> float:
        """One over the effective size."""
        return float(self.squares.sum())


@dataclass(frozen=True)
class Contrast:
    source: Shares
    target: Shares

    def take(self, which: Array) -> "Contrast":
        return Contrast(self.source.take(which), self.target.take(which))

    @property
    def is_usable(self) -> bool:
        return self.source.noise > 0 and self.target.noise > 0

    @cached_property
    def difference(self) -> Array:
        return self.source.values - self.target.values

    @cached_property
    def squares(self) -> Array:
        return self.difference**2

    @property
    def noise(self) -> float:
        """1/n + 1/m, in effective rows."""
        return self.source.noise + self.target.noise

    @cached_property
    def pooled(self) -> Array:
        """The best guess at the distribution, if it is the same on both sides."""
        mine, theirs = self.source, self.target
        return (theirs.noise * mine.values + mine.noise * theirs.values) / self.noise

    def cells(self, cell: Array, count: int = 0) -> tuple[Array, Array, Array]:
        """Each cell's difference and pooled share, and the variance of its total with no shift.

        The variance comes from the pooled share, since a side that has no rows in a cell by
        chance would otherwise seem certain. It follows the weights that the cell's rows have.
        """
        pooled = np.bincount(cell, self.pooled, count)
        difference, variance, apart = (np.zeros(len(pooled)) for _ in range(3))
        for side, sign in ((self.source, 1), (self.target, -1)):
            mass, squares = (np.bincount(cell, v, count) for v in (side.values, side.squares))
            prior = _PRIOR_ROWS * side.noise
            difference += sign * mass
            variance += pooled * (squares + prior * side.noise) / (mass + prior)
            apart += squares
        prior = self.noise**2
        as_units = (np.bincount(cell, self.squares, count) + prior) / (apart + prior)
        return difference, pooled, variance * as_units

    def gap(self, cell: Array) -> Gap:
        """A chi-squared test over the cells. The rare ones are taken together."""
        is_rare = np.bincount(cell, self.pooled) < _LEAST_EXPECTED * self.noise
        merged = np.where(is_rare, 0, np.cumsum(~is_rare))
        difference, pooled, variance = self.cells(merged[cell])
        share = float(np.abs(difference).sum() / 2)
        tested = pooled >= _LEAST_EXPECTED * self.noise
        if tested.sum() < 2:
            return Gap()
        difference, pooled, variance = difference[tested], pooled[tested], variance[tested]
        common = (difference @ (pooled / variance)) / (pooled @ (pooled / variance))
        chi_squared = float(np.sum((difference - common * pooled) ** 2 / variance))
        return Gap.of(share, chi_squared, len(pooled) - 1)

    def share_gap(self, inside: Array) -> tuple[float, float]:
        """The source's share of some units less the target's, and its standard error."""
        difference, pooled, variance = self.cells(inside.astype(np.intp), 2)
        return float(difference[1]), float(np.sqrt(pooled[::-1] ** 2 @ variance))

    def mean_gap(self, values: Array) -> tuple[float, float]:
        """The source's mean of bounded values less the target's, and its variance."""
        centered = values - self.pooled @ values
        squares = centered**2
        # Rows of one side that happen to be alike must not make the difference look certain.
        least = 0.75 * self.squares.sum() * (self.pooled @ squares)
        return float(self.difference @ centered), float(max(self.squares @ squares, least))


def z_score(gap: float, variance: float) -> float:
    return gap / variance**0.5 if variance > 1e-24 else 0.0


def upper_tail(z: float) -> float:
    return float(ndtr(-z))


def combined(p_values: Array, weights: Array | None = None) -> float:
    """One p-value from several that may depend on each other, by Liu and Xie's Cauchy rule.

    NaN stands for a test that could not be made. Weights that sum to less than 1 leave room for
    tests that were skipped after a look at the data.
    """
    made = ~np.isnan(p_values)
    if not made.any():
        return np.nan
    shares = np.ones(len(p_values)) / len(p_values) if weights is None else weights
    shares = shares[made] * shares.sum() / shares[made].sum()
    # A p-value near 1 would otherwise cancel one as near to 0.
    total = shares @ (1 / np.tan(np.pi * p_values[made].clip(1e-250, 0.98)))
    return float(np.arctan2(1, total) / np.pi)
