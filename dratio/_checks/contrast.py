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
_CLEAR = 0.01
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


@dataclass(frozen=True, eq=False)
class Contrast:
    """The source against the target, over independent units or over cells of them."""

    sums: Array
    """Seven lines that add up over units: the source's and the target's shares, their absolute
    values, their squares, and the squared difference. Signed weights give negative shares."""
    design_effect: float = 1.0
    """The factor by which clusters raise variances. The lines of squares include it."""

    @classmethod
    def of(cls, source: Array, target: Array) -> "Contrast":
        """From each unit's weights."""
        weights = np.array([source, target])
        totals = weights.sum(axis=1, keepdims=True)
        shares = weights / np.where(totals > 0, totals, np.inf)
        shares[np.abs(shares) < 1e-15] = 0.0  # Squares of less could underflow.
        return cls(np.vstack([shares, np.abs(shares), shares**2, (shares[0] - shares[1]) ** 2]))

    def take(self, units: Array) -> "Contrast":
        return Contrast.of(*self.shares[:, units]).clustered(self.design_effect)

    def clustered(self, design_effect: float) -> "Contrast":
        if design_effect == self.design_effect:
            return self
        factors = np.repeat([1.0, design_effect / self.design_effect], [4, 3])
        return Contrast(self.sums * factors[:, None], design_effect)

    def by(self, cell: Array, count: int = 0) -> "Contrast":
        sums = np.array([np.bincount(cell, line, count) for line in self.sums])
        return Contrast(sums, self.design_effect)

    @property
    def shares(self) -> Array:
        return self.sums[:2]

    @property
    def squares(self) -> Array:
        return self.sums[6]

    @cached_property
    def difference(self) -> Array:
        return self.sums[0] - self.sums[1]

    @cached_property
    def noises(self) -> Array:
        """One over each side's effective size."""
        return self.sums[4:6].sum(axis=1)

    @property
    def noise(self) -> float:
        return float(self.noises[0] + self.noises[1])

    @cached_property
    def pooled(self) -> Array:
        """The best guess at the distribution, if it is the same on both sides."""
        return self.noises[::-1] @ self.shares / self.noise

    @cached_property
    def unsigned(self) -> Array:
        """`pooled`, with negative weights counted as positive. Variances follow these shares."""
        sizes = self.noises[::-1] @ self.sums[2:4]
        return sizes / sizes.sum()

    @cached_property
    def variance(self) -> Array:
        """Of each cell's difference, with no shift.

        It comes from the pooled share, since a side that has no rows in a cell by chance would
        otherwise seem certain. It follows the weights that the cell's rows have.
        """
        unsigned, squares, noises = self.sums[2:4], self.sums[4:6], self.noises[:, None]
        typical_weight = (squares + _PRIOR_ROWS * noises**2) / (unsigned + _PRIOR_ROWS * noises)
        apart = ((self.pooled.clip(min=0) + unsigned - self.shares) * typical_weight).sum(axis=0)
        prior = self.noise**2  # A unit that both sides hold varies only by its difference.
        return apart * (self.squares + prior) / (squares.sum(axis=0) + prior)

    def sized(self, p_value: float) -> Imbalance:
        """Half the sum of the cells' absolute differences would count their noise too.

        So each is multiplied by a smooth step in place of its sign, and Stein's lemma gives what
        noise adds to that product. A cell where nothing differs then adds nothing on average.
        """
        if not p_value <= _CLEAR:
            return Imbalance(0.0, p_value)
        error = np.sqrt(np.maximum(self.variance * (1 - self.pooled), 1e-300))
        z = (self.difference / (_BLUR * error)).clip(-40, 40)
        noise = 2 * error / _BLUR * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        total = np.sum(self.difference * (2 * ndtr(z) - 1) - noise)
        return Imbalance(float(total.clip(0, 2) / 2), p_value)

    def imbalance(self) -> Imbalance:
        """A chi-squared test over the cells. The rare ones are taken together."""
        is_common = self.pooled >= _LEAST_EXPECTED * self.noise
        cells = self if is_common.all() else self.by(is_common * np.cumsum(is_common))
        tested = cells.pooled >= _LEAST_EXPECTED * self.noise
        if tested.sum() < 2:
            return Imbalance()
        own, expected, noise = (x[tested] for x in (cells.difference, cells.pooled, cells.variance))
        common = (own @ (expected / noise)) / (expected @ (expected / noise))
        chi_squared = np.sum((own - common * expected) ** 2 / noise)
        return cells.sized(float(chdtrc(len(own) - 1, chi_squared)))

    def sparse_imbalance(self) -> Imbalance:
        """For cells that hold few rows each: their squared differences, less what chance gives."""
        scale = np.maximum(self.pooled, _LEAST_EXPECTED * self.noise)
        total, chance = np.sum(self.difference**2 / scale), self.sums[4:6].sum(axis=0) / scale
        # Satterthwaite's approximation to a sum of chi-squared variables of unequal scales.
        degrees = chance.sum() ** 2 / (chance @ chance)
        p_value = float(chdtrc(degrees, degrees * total / chance.sum()))
        beyond_chance = np.sqrt(1 - chance.sum() / total) if p_value <= _CLEAR else 0.0
        return Imbalance(float(np.abs(self.difference).sum() / 2 * beyond_chance), p_value)

    def share_difference(self, inside: Array) -> tuple[float, float]:
        """The source's share of some units less the target's, and its standard error."""
        cells = Contrast(np.column_stack([self.sums @ ~inside, self.sums @ inside]))
        return float(cells.difference[1]), float(np.sqrt(cells.pooled[::-1] ** 2 @ cells.variance))

    def mean_difference(self, values: Array) -> tuple[float, float]:
        """The source's mean of bounded values less the target's, and its standard error."""
        centered = values - self.pooled @ values
        # Rows of one side that happen to be alike must not make the difference look certain.
        least = 0.75 * self.squares.sum() * (self.unsigned @ centered**2)
        variance = max(self.squares @ centered**2, least, 1e-24)
        return float(self.difference @ centered), float(variance**0.5)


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
