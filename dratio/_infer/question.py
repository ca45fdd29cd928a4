"""What an estimate asks: a statistic of an outcome, in some groups."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add, mul
from typing import cast

import numpy as np

from dratio._core.records import Array
from dratio._data.variables import Outcome
from dratio._engine.row_values import full, is_lazy, kept
from dratio._engine.summaries import Distribution
from dratio._infer.groups import Groups
from dratio._infer.intervals import Estimate
from dratio._infer.outcome_model import Fitted
from dratio._infer.replicates import Replicates


def _quantile(distribution: Distribution, share: float) -> float:
    if not 0 <= share <= 1:  # The rows are too few to bound the quantile on this side.
        return share * np.inf
    return distribution.at(share - 1e-12)


def _quantile_function(values: Array, shares: Array) -> Callable[[float], float]:
    return partial(_quantile, Distribution(values, shares))


@dataclass(frozen=True)
class Statistic:
    """The statistic to estimate.

    A mean, a total or a quantile is expressed as the weighted mean of some variable. Anything else
    is the user's function.
    """

    quantile: float | None = None
    is_total: bool = False
    function: Callable[[Array, Array], float] | None = None
    """The user's own statistic. It takes the mask of a group's rows, and all rows' weights."""

    def variable(self, values: Array, shares: Array) -> Array:
        """The variable whose weighted mean gives the statistic.

        For a quantile it is whether each row is below a cut, as in Woodruff's interval.

        The cut is on whichever side of the quantile's own value has nearer the share that is
        wanted, which matters where many rows have that value. The variable is scaled to the
        variance that a cut at exactly that share would have.
        """
        if (wanted := self.quantile) is None or not shares.any():
            return values
        quantile = _quantile_function(values, shares)(wanted)
        cuts = [(shares @ cut, cut) for cut in (values <= quantile, values < quantile)]
        if not (inner := [each for each in cuts if 1e-9 < each[0] < 1 - 1e-9]):
            return full(values, 0.0)
        share, is_below = min(inner, key=lambda each: abs(each[0] - wanted))
        return cast(Array, is_below * np.sqrt(wanted * (1 - wanted) / (share * (1 - share))))

    def of_mean(self, mean: Estimate, values: Array, shares: Array, size: float) -> Estimate:
        """Turn the estimate of the variable's mean into that of the statistic.

        `size` is the population's, for a total.
        """
        if self.is_total:
            return replace(mean, transform=partial(mul, size))
        if self.quantile is None:
            return mean
        mean = replace(mean, kind="quantile", transform=_quantile_function(values, shares))
        return replace(mean, value=self.quantile, correction=-mean.correction)


MEAN = Statistic()


@dataclass(frozen=True)
class Question:
    """One statistic of one outcome, in each of some groups, under some weights."""

    outcome: Outcome
    weights: Array
    """A weight for each source row. If rows without an outcome have one, they are left out."""
    groups: Groups
    statistic: Statistic = MEAN
    references: Array | None = None
    """The group that each group is compared with, or -1 for none. A reference group has itself."""
    population: float | None = None
    """The population's size, if the statistic is a total."""
    replicates: Replicates | None = None
    """Replicates of the weights, for a statistic that is a function."""

    @cached_property
    def overall(self) -> Array:
        return cast(Array, self.weights / self.weights.sum())

    @property
    def order(self) -> list[int]:
        """The groups, with each reference followed by those that are compared with it."""
        groups = np.arange(len(self.groups.keys))
        if self.references is not None:
            groups = np.lexsort((groups != self.references, self.references))
        return list(groups.tolist())

    @property
    def is_for_some(self) -> bool:
        """Whether the answer is for people like those who have the outcome, and not for all."""
        return not self.outcome.known.all() and self.count(~self.outcome.known) > 0

    def inside(self, group: int) -> Array:
        of_row, known = self.groups.of_row, self.outcome.known
        return known & (of_row == group) if len(of_row) else known

    def count(self, rows: Array) -> int:
        """How many of the rows in this mask have a weight."""
        return int(np.count_nonzero(rows & (self.weights != 0)))

    def shares(self, group: int) -> Array:
        """The weights of a group's rows, scaled to sum to 1. All are 0 if that cannot be."""
        if (shares := self._lazy_shares.get(group)) is None:
            weights = self.weights * self.inside(group)
            shares = weights / total if (total := weights.sum()) > 0 else 0 * weights
        if is_lazy(shares):
            self._lazy_shares[group] = shares
        return shares

    @cached_property
    def _lazy_shares(self) -> dict[int, Array]:
        """A cache of the groups' lazy weights, which take no memory and remember their own sums."""
        return {}

    def effective_size(self, group: int) -> float:
        """Kish's effective sample size of a group's rows."""
        squares = (shares := self.shares(group)) @ shares
        return float(1 / squares) if squares > 0 else 0.0

    def variable(self, column: int) -> Array:
        """The variable that one model of all groups learns. Each group has its own quantile."""
        values, variable = self.outcome.column(column), self.statistic.variable
        if self.statistic.quantile is None:
            return values
        return kept(
            reduce(add, (self.inside(g) * variable(values, self.shares(g)) for g in self.order))
        )

    def described(self, mean: Estimate, values: Array, shares: Array) -> Estimate:
        """The estimate with its kind, and the variance that simple random sampling would give."""
        rows = int(np.count_nonzero(shares))
        simple = shares @ (values - shares @ values) ** 2 / max(rows - 1, 1)
        is_share = self.outcome.is_share and not (self.statistic.is_total and mean.value > 0.5)
        variance = mean.variance * (mean.variance > 1e-20 * simple)  # Less is only rounding.
        mean = replace(mean, variance=variance, simple_variance=simple, rows=rows)
        return replace(mean, kind="share") if is_share else mean

    def in_target(self, group: int, mean: Estimate, model: Fitted) -> Estimate:
        """Add the sampling error of the target's rows in a group, and of their number."""
        place = self.groups.places[group]
        if model.surveyed is not None:
            return model.surveyed.added_to(mean, place, self.population)
        variance, rows = model.variances[place], model.target_rows[place]
        if self.statistic.is_total:
            variance += mean.value**2 * (1 - self.groups.target_shares[place]) / rows
        return mean.plus_target(variance, rows)
