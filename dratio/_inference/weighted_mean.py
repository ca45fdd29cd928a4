"""A fitted estimator's weighted mean, with an interval from the rows that it has kept."""

from dataclasses import replace

import numpy as np

from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import held
from dratio._data.schema.encoding import Encoding
from dratio._data.targets.terms import Terms
from dratio._diagnostics.evidence import Evidence, Side
from dratio._inference import outcome_model
from dratio._inference.design import Design
from dratio._inference.intervals import Estimate, influence
from dratio._inference.regression import Regression

_MOST_FEATURES = 300


@record
class WeightedMean:
    estimate: float
    low: float
    high: float
    standard_error: float
    bias: float
    """What the imbalance that the weights leave is estimated to add to `estimate`."""


def margin_means(evidence: Evidence, terms: Terms, side: str) -> Array:
    """The means of the features of raked weights' `terms`, on a side of the margins' table."""
    means, first = evidence.margins[side].to_numpy(float), terms.starts[-1]
    return np.append(means[:first], (means[first:] - terms.centers) / terms.scales)


def _mean_of_all(side: Side, kept: Block, values: Array, means: Array) -> tuple[float, float]:
    """The mean over all rows of what is known at the kept ones, and its variance from that.

    The features' `means` are over all rows, so only what is not linear in them is in doubt.
    """
    shares, left_out = kept.shares(), 1 - kept.size / side.moments.used_rows
    mean = float(shares @ values)
    residuals = values - mean
    if left_out > 0 and side.layout.features <= _MOST_FEATURES:
        mean, residuals = Regression(side.layout.expand(kept.rows), shares).fit(values, means)
    return mean, max(left_out, 0) * float(shares**2 @ residuals**2)


def weighted_mean(
    evidence: Evidence, encoding: Encoding, terms: Terms | None, y: Array, level: float
) -> WeightedMean:
    """As `estimate` with a weighter. `terms` are those of weights that were raked to margins."""
    kept, overall = (
        evidence.reweighted(evidence.source.kept()),
        evidence.weights / evidence.weights.sum(),
    )
    values, shares, design = y[row_numbers(kept)], kept.shares(), Design.of(kept.size, None, None)
    leverage, target_variance, target_rows = shares, 0.0, np.inf
    if terms is not None:
        regression = Regression(terms(kept.rows), shares)
        shortfall = margin_means(evidence, terms, "target") - margin_means(
            evidence, terms, "weighted"
        )
        mean, residuals = regression.fit(values, regression.center + shortfall)
        correction, leverage = mean - shares @ values, regression.leverage
    else:
        source = held(Block(kept.rows), "source", encoding, evidence.source.layout, 0)
        model = outcome_model.fit(source, values, shares, design, with_trees=False)
        residuals, side, target = (
            values - model.out_of_fold,
            evidence.target,
            evidence.target.kept(),
        )
        predicted, target_rows = model.predict(target.rows), side.moments.effective_rows
        here = _mean_of_all(evidence.source, kept, model.out_of_fold, evidence.weighted_mean)
        there = _mean_of_all(side, target, predicted, side.moments.mean)
        spread = target.shares() @ (predicted - target.shares() @ predicted) ** 2
        correction, target_variance = there[0] - here[0], here[1] + there[1] + spread / target_rows
    errors = influence(shares, residuals - shares @ residuals, leverage)
    errors *= np.sqrt((overall @ overall) / (shares @ shares))
    found = Estimate.of(overall @ y, errors, design, shares).plus_target(
        target_variance, target_rows
    )
    figures = replace(found, correction=correction).answer(level).figures
    return WeightedMean(**figures, bias=-float(correction))
