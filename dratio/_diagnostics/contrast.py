"""Two weightings of the same rows, and how far apart chance alone would put them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from dratio._core.records import Array

_LEAST_EXPECTED = 4
"""A cell that would hold fewer effective rows than this is too small for a normal approximation."""
_PRIOR_ROWS = 4
"""So many rows of average weight are added to a cell, so that an empty one has a variance."""
CLEAR = 0.01
"""The p-value above which chance is taken to explain an imbalance."""
_BLUR = 0.5
"""In standard errors. With less, a cell's estimated imbalance has less bias and more noise."""


@dataclass(frozen=True)
class Imbalance:
    """How far apart two distributions are over some cells."""

    size: float = 0.0
    """The share of rows in the wrong cell, less what chance adds. It is 0 unless it is clear."""
    p_value: float = np.nan
    """NaN if there were too few rows to test."""

    @classmethod
    def of(cls, difference: Array, variance: Array, p_value: float) -> "Imbalance":
        """Half the sum of the cells' absolute differences would count their noise too.

        So each is multiplied by a smooth step in place of its sign, and Stein's lemma gives what
        noise adds to that product. A cell where nothing differs then adds nothing on average.
        """
        if not p_value <= CLEAR:
            return cls(0.0, p_value)
        error = np.sqrt(np.maximum(variance, 1e-300))
        z = (difference / (_BLUR * error)).clip(-40, 40)
        noise = 2 * error / _BLUR * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return cls(float(np.sum(difference * (2 * ndtr(z) - 1) - noise).clip(0, 2) / 2), p_value)


@dataclass(frozen=True)
class Shares:
    """One sample's share in each unit. With signed weights it may be negative."""

    values: Array

    @classmethod
    def of(cls, shares: Array, unit: Array, count: int) -> "Shares":
        """The shares of a row's copies add up, as a design weight."""
        shares = np.where(np.abs(shares) > 1e-15, shares, 0.0)  # Squares of less could underflow.
        return cls(np.bincount(unit, shares, count))

    def take(self, which: Array | slice) -> "Shares":
        mass = self.values[which].sum()
        return Shares(self.values[which] * (1 / mass if mass > 0 else 0.0))

    @cached_property
    def squares(self) -> Array:
        return self.values**2

    @cached_property
    def noise(self) -> float:
        """One over the effective size."""
        return float(self.squares.sum())


@dataclass(frozen=True, eq=False)
class Contrast:
    source: Shares
    target: Shares

    def take(self, which: Array | slice) -> "Contrast":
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

    @cached_property
    def unsigned(self) -> Array:
        """`pooled`, with negative weights counted as positive. Variances follow these shares."""
        mine, theirs = self.source, self.target
        sizes = theirs.noise * np.abs(mine.values) + mine.noise * np.abs(theirs.values)
        return sizes / sizes.sum()

    def cells(self, cell: Array, count: int = 0) -> tuple[Array, Array, Array]:
        """Each cell's difference and pooled share, and the variance of its total with no shift.

        The variance comes from the pooled share, since a side that has no rows in a cell by
        chance would otherwise seem certain. It follows the weights that the cell's rows have.
        """
        pooled = np.bincount(cell, self.pooled, count).clip(min=0)
        difference, variance, apart = (np.zeros(len(pooled)) for _ in range(3))
        for side, sign in ((self.source, 1), (self.target, -1)):
            parts = side.values, np.abs(side.values), side.squares
            mass, unsigned, squares = (np.bincount(cell, part, count) for part in parts)
            prior = _PRIOR_ROWS * side.noise
            typical_weight = (squares + prior * side.noise) / (unsigned + prior)
            difference += sign * mass
            variance += (pooled + unsigned - mass) * typical_weight
            apart += squares
        prior = self.noise**2  # A unit that both sides hold varies only by its difference.
        shared = (np.bincount(cell, self.squares, count) + prior) / (apart + prior)
        return difference, pooled, variance * shared

    def imbalance(self, cell: Array) -> Imbalance:
        """A chi-squared test over the cells. The rare ones are taken together."""
        is_rare = np.bincount(cell, self.pooled) < _LEAST_EXPECTED * self.noise
        merged = np.where(is_rare, 0, np.cumsum(~is_rare))
        difference, pooled, variance = self.cells(merged[cell])
        tested = pooled >= _LEAST_EXPECTED * self.noise
        if tested.sum() < 2:
            return Imbalance()
        own, expected, noise = difference[tested], pooled[tested], variance[tested]
        common = (own @ (expected / noise)) / (expected @ (expected / noise))
        p_value = chdtrc(len(own) - 1, np.sum((own - common * expected) ** 2 / noise))
        return Imbalance.of(difference, variance * (1 - pooled), float(p_value))

    def sparse_imbalance(self, cell: Array) -> Imbalance:
        """For cells that hold few rows each: their squared differences, less what chance gives."""
        difference = np.bincount(cell, self.difference)
        chance = np.bincount(cell, self.source.squares + self.target.squares)
        scale = np.maximum(np.bincount(cell, self.pooled), _LEAST_EXPECTED * self.noise)
        total, expected = np.sum(difference**2 / scale), np.sum(chance / scale)
        # Satterthwaite's approximation to a sum of chi-squared variables of unequal scales.
        degrees = expected**2 / np.sum((chance / scale) ** 2)
        p_value = float(chdtrc(degrees, degrees * total / expected))
        beyond_chance = np.sqrt(1 - expected / total) if p_value <= CLEAR else 0.0
        return Imbalance(float(np.abs(difference).sum() / 2 * beyond_chance), p_value)

    def share_difference(self, inside: Array) -> tuple[float, float]:
        """The source's share of some units less the target's, and its standard error."""
        difference, pooled, variance = self.cells(inside.astype(np.intp), 2)
        return float(difference[1]), float(np.sqrt(pooled[::-1] ** 2 @ variance))

    def mean_difference(self, values: Array) -> tuple[float, float]:
        """The source's mean of bounded values less the target's, and its variance."""
        centered = values - self.pooled @ values
        squares = centered**2
        # Rows of one side that happen to be alike must not make the difference look certain.
        least = 0.75 * self.squares.sum() * (self.unsigned @ squares)
        return float(self.difference @ centered), float(max(self.squares @ squares, least))


def z_score(difference: float, variance: float) -> float:
    return difference / variance**0.5 if variance > 1e-24 else 0.0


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
