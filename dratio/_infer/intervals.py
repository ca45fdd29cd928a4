"""An estimate with its sampling error, its interval, and its contrast with another."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from scipy.special import stdtr, stdtrit

from dratio._checks import verdict
from dratio._checks.verdict import Concern, Doubt
from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.design import Design, TargetDesign
from dratio._engine.indexing import appended

Scale: TypeAlias = Literal["difference", "ratio", "odds_ratio"]
Limits: TypeAlias = tuple[float, float, float]
"""The lower limit, the estimate and the upper limit."""

FIGURES = "estimate", "standard_error", "low", "high"
_FEW_EVENTS = 10
"""With fewer events, a share's estimated variance is often far too small, so it gets a floor."""
_FEW_CLUSTERS = 10
_MOST_LEVERAGE = 0.75
_LARGEST_CRITICAL = 100.0


def influence(shares: Array, residuals: Array, leverage: Array) -> Array:
    """Each row's part in the error of the residuals' weighted mean.

    A row with much leverage pulls the fit towards itself, so its residual is scaled up.
    """
    return cast(Array, (1 - leverage.clip(0, _MOST_LEVERAGE)) ** -0.5 * shares * residuals)


@dataclass(frozen=True)
class Answer:
    """One row of a table of answers."""

    figures: dict[str, float]
    rows: int
    design_effect: float
    concerns: tuple[Concern, ...]
    effective_rows: float = np.nan
    """In a banner, Kish's effective size of the group's rows."""
    exceeds: tuple[int, ...] = ()
    """In a banner, the other groups whose answer is significantly lower."""


@dataclass(frozen=True)
class Estimate:
    """An estimate with its sampling error.

    It is held on a scale where that error is nearly normal, and `transform` leads back to the
    statistic's own scale.
    """

    value: float = np.nan
    variance: float = np.nan
    degrees_of_freedom: float = 1.0
    errors: Array = field(default_factory=lambda: np.zeros(0))
    """The parts of the error. The inner product of two estimates' parts is their covariance."""
    correction: float = 0.0
    """The correction for the imbalance that the weights leave.

    The interval covers the estimate both with it and without.
    """
    skew: float = 0.0
    """The third moment of the error, over the variance. It moves one limit outwards."""
    kind: Literal["mean", "share", "quantile"] = "mean"
    transform: Callable[[float], float] = float
    rows: int = 0
    effective_rows: float = np.nan
    simple_variance: float = np.nan
    """The variance that a simple random sample of as many rows would give."""
    concerns: tuple[Concern, ...] = ()

    @classmethod
    def of(cls, value: Any, influence: Array, design: Design, shares: Array) -> "Estimate":
        """An estimate whose error follows from each row's influence and the sampling design.

        `shares` are the weights of the rows that it rests on.
        """
        errors, totals = design.errors(influence), design.totals(shares)
        degrees, size = design.degrees_of_freedom(shares), design.effective_size(shares)
        found = cls(float(value), float(errors @ errors), degrees, errors, effective_rows=size)
        if size == np.inf:  # The rows are their whole population.
            return found
        if np.count_nonzero(totals) == 1:
            unit = "one cluster" if design.clustered else "one row"
            return found.without_interval(f"The answer rests on just {unit}")
        size = effective_size(shares)
        concerns = verdict.of_effective_size(size, f"The effective sample size is only {size:.0f}.")
        if not concerns and design.clustered and effective_size(totals) < _FEW_CLUSTERS:
            few = "The effective number of clusters is under 10, so the interval is rough."
            concerns = [Concern(Doubt.FEW_ROWS, few)]
        return found.doubted(*concerns)

    @classmethod
    def lacking(cls, why: str) -> "Estimate":
        return cls(concerns=(Concern(Doubt.NO_INTERVAL, why),))

    def doubted(self, *concerns: Concern) -> "Estimate":
        return replace(self, concerns=(*self.concerns, *concerns))

    def without_interval(self, why: str) -> "Estimate":
        concern = Concern(Doubt.NO_INTERVAL, f"{why}, so there is no standard error.")
        return replace(self, variance=np.nan).doubted(concern)

    def _plus(self, variance: float, degrees: float) -> "Estimate":
        """Add another, independent error. The degrees of freedom follow Satterthwaite's rule.

        Their gain is bounded, because a variance from few units is often far too small by chance.
        """
        total, joint = self.variance + variance, self.degrees_of_freedom
        if total > 0:
            shares = max(self.variance / total, 0.5), variance / total
            joint = 1 / (shares[0] ** 2 / joint + shares[1] ** 2 / degrees)
        return replace(self, variance=total, degrees_of_freedom=joint)

    def plus_target(self, variance: float, rows: float) -> "Estimate":
        """Add the sampling error of a target with this effective number of independent rows."""
        if rows < 1.5:
            return self.without_interval("The target's effective sample size is just one")
        return self._plus(variance * (1 + 1 / (rows - 1)), rows - 1)

    def plus_survey(self, influence: Array, shares: Array, target: TargetDesign) -> "Estimate":
        """Add the sampling error of a target with clusters or strata.

        The arrays run over its rows.
        """
        design, errors = target.design, target.design.errors(influence)
        degrees = design.degrees_of_freedom(shares)
        found = self._plus(float(errors @ errors), degrees)
        if target.same_units is None:
            found = replace(found, errors=appended(self.errors, errors))
        else:
            both = errors + np.bincount(target.same_units, self.errors, len(errors))
            degrees = min(found.degrees_of_freedom, max(degrees, self.degrees_of_freedom))
            variance = np.nan if np.isnan(self.variance) else float(both @ both)
            found = replace(found, variance=variance, degrees_of_freedom=degrees, errors=both)
        if np.count_nonzero(totals := design.totals(shares)) == 1:
            unit = "one cluster" if design.clustered else "one row"
            return found.without_interval(f"The target's rows are just {unit}")
        if design.clustered and effective_size(totals) < _FEW_CLUSTERS:
            few = "The target's effective number of clusters is under 10, so the interval is rough."
            return found.doubted(Concern(Doubt.FEW_ROWS, few))
        return found

    def corrected(self) -> "Estimate":
        value = self.value + self.correction
        value = value if self.kind == "mean" else float(np.clip(value, 0, 1))
        return replace(self, value=value, correction=0.0)

    def skewed(self) -> "Estimate":
        """Allow for a long-tailed outcome.

        A few rows tend to miss its tail and understate the error.
        """
        return replace(self, skew=(self.errors**3).sum() / (self.variance or 1.0))

    def correlation(self, other: "Estimate") -> float:
        if not (product := self.variance * other.variance) > 0:
            return 0.0
        return float(np.clip(self.errors @ other.errors / product**0.5, -1, 1))

    def _around(self, value: float, critical: float) -> tuple[float, float]:
        """Student's interval around a value.

        For a share it is Wilson's, at the sample size that the variance implies.
        """
        if self.kind != "share":
            half = critical * self.variance**0.5
            shift = self.skew * (2 * critical**2 + 1) / 6  # Cornish and Fisher's first term.
            return value - half + min(shift, 0), value + half + max(shift, 0)
        value = min(max(value, 0.0), 1.0)
        binomial = value * (1 - value)
        per_row = self.variance / binomial if binomial > 1e-12 else 0.0
        if binomial * self.effective_rows < _FEW_EVENTS:
            per_row = max(per_row, 1 / self.effective_rows)
        prior = critical**2 * per_row
        center, half = value + prior / 2, (prior * binomial + prior**2 / 4) ** 0.5
        low, high = (center - half) / (1 + prior), (center + half) / (1 + prior)
        return min(max(low, 0.0), value), max(min(high, 1.0), value)

    def limits(self, critical: float) -> Limits:
        if np.isnan(self.variance):
            return np.nan, self.transform(self.value), np.nan
        low = self._around(self.value + min(self.correction, 0), critical)[0]
        high = self._around(self.value + max(self.correction, 0), critical)[1]
        return self.transform(low), self.transform(self.value), self.transform(high)

    @property
    def standard_error(self) -> float:
        """The standard error on the statistic's own scale.

        It comes from the slope of `transform` over two standard errors each way.
        """
        if self.transform is float or np.isnan(self.variance):
            return float(self.variance**0.5)
        ends = np.array([-2, 2]) * self.variance**0.5 + self.value
        low, high = map(self.transform, ends.clip(0, 1) if self.kind == "quantile" else ends)
        return (high - low) / 4

    def answer(self, level: float) -> Answer:
        low, value, high = self.limits(stdtrit(self.degrees_of_freedom, (1 + level) / 2))
        figures = dict(zip(FIGURES, (value, self.standard_error, low, high), strict=True))
        return Answer(figures, self.rows, _over(self.variance, self.simple_variance), self.concerns)


def _over(a: float, b: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.divide(a, b))


def _lowest_difference(a: Limits, b: Limits, correlation: float) -> float:
    below, above = a[1] - a[0], b[2] - b[1]
    if np.isinf(below + above):
        return -np.inf
    return a[1] - b[1] - float(np.sqrt(abs(below**2 + above**2 - 2 * correlation * below * above)))


def _lowest_ratio(a: Limits, b: Limits, correlation: float) -> float:
    """The r at which the lower limit of a - r b is 0. For symmetric limits it is Fieller's."""
    if a[0] <= 0:
        return 0.0
    middle = a[1] * b[1] - correlation * (a[1] - a[0]) * (b[2] - b[1])
    first, last = a[0] * (2 * a[1] - a[0]), b[2] * (2 * b[1] - b[2])
    return _over(first, middle + np.sqrt(np.maximum(middle**2 - first * last, 0.0)))


def _odds(share: Limits, of_others: bool) -> Limits:
    low, value, high = (_over(1 - p, p) if of_others else _over(p, 1 - p) for p in share)
    return (high, value, low) if of_others else (low, value, high)


def contrast_limits(a: Limits, b: Limits, correlation: float, scale: Scale) -> Limits:
    """The interval of a contrast, by Zou and Donner's method, which keeps each interval's skew."""
    if scale == "difference":
        low, high = _lowest_difference(a, b, correlation), -_lowest_difference(b, a, correlation)
        return low, a[1] - b[1], high
    if scale == "odds_ratio":  # The odds of the rarer result stay finite.
        of_others = a[1] + b[1] > 1
        a, b = _odds(b if of_others else a, of_others), _odds(a if of_others else b, of_others)
    low, high = _lowest_ratio(a, b, correlation), _over(1, _lowest_ratio(b, a, correlation))
    return low, _over(a[1], b[1]), high


def slope(value: float, scale: Scale) -> float:
    """The derivative of the function that makes a contrast a difference: identity, log or logit."""
    return _over(1, {"difference": 1, "ratio": value, "odds_ratio": value * (1 - value)}[scale])


def _joint_degrees(a: Estimate, b: Estimate) -> float:
    """The degrees of freedom of a contrast.

    Both estimates may rest on the same clusters, which then count only once.
    """
    parts = np.array([a.variance, b.variance]) + 1e-300
    own = np.array([a.degrees_of_freedom, b.degrees_of_freedom])
    return float(np.minimum(1 / ((parts / parts.sum()) ** 2 @ (1 / own)), own.max()))


def sign_of_difference(a: Estimate, b: Estimate, level: float) -> int:
    """Give 1 if the interval of `a` less `b` lies above 0, -1 if it lies below, and otherwise 0."""
    critical = stdtrit(_joint_degrees(a, b), (1 + level) / 2)
    ends = a.limits(critical), b.limits(critical)
    low, _, high = contrast_limits(*ends, a.correlation(b), "difference")
    rounding = 1e-9 * abs(ends[0][1])
    return int(low > rounding) - int(high < -rounding)


def contrast(
    a: Estimate, b: Estimate, correlation: float, level: float, scale: Scale = "difference"
) -> Answer:
    """Compare `a` with `b`.

    The p-value is the level at which the interval just reaches no effect.
    """
    parts, degrees = np.array([a.variance, b.variance]), _joint_degrees(a, b)

    def limits(critical: float) -> Limits:
        return contrast_limits(a.limits(critical), b.limits(critical), correlation, scale)

    low, value, high = limits(stdtrit(degrees, (1 + level) / 2))
    null, below, above = float(scale != "difference"), 0.0, _LARGEST_CRITICAL
    for _ in range(40):
        ends = limits(critical := (below + above) / 2)
        below, above = (below, critical) if ends[0] <= null <= ends[2] else (critical, above)

    def variance(first: float, second: float) -> float:
        return abs(first**2 + second**2 - 2 * correlation * first * second)

    errors = (each.standard_error * slope(each.value, scale) for each in (a, b))
    error = variance(*errors) ** 0.5 * (value if null else 1)
    low, high = (np.nan, np.nan) if np.isnan(degrees) else (low, high)
    figures = dict(zip(FIGURES, (value, error, low, high), strict=True))
    figures["p_value"] = 2 * stdtr(degrees, -below)
    design_effect = _over(variance(*parts**0.5), a.simple_variance + b.simple_variance)
    concerns = tuple(dict.fromkeys(a.concerns + b.concerns))
    return Answer(figures, a.rows + b.rows, design_effect, concerns)
