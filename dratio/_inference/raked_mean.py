"""A weighted mean of an outcome, with an interval, for weights that were raked to margins."""

import numpy as np
from scipy import stats

from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data.targets.terms import Terms
from dratio._diagnostics.evidence import Evidence
from dratio._inference.weighted_mean import WeightedMean


def raked_mean(evidence: Evidence, terms: Terms, y: Array, level: float) -> WeightedMean:
    """What the margins explain of the outcome is fixed by them, so only the residuals vary.

    The regression is on the source's sample, with leave-one-out residuals. It also gives the bias
    from any margin that `balance_tol` left short.
    """
    shares, sample = evidence.weights / evidence.weights.sum(), evidence.source.sample
    numbers = row_numbers(sample)
    sampled, estimate = shares[numbers], float(shares @ y)
    features = np.column_stack([terms(sample.rows).toarray(), np.ones(sample.size)])
    weighted = features * sampled[:, None]
    inverse = np.linalg.pinv(features.T @ weighted, 1e-12, hermitian=True)
    beta = inverse @ (weighted.T @ (y[numbers] - estimate))
    leverage = np.einsum("ij,ij->i", weighted @ inverse, features)
    residuals = (y[numbers] - estimate - features @ beta) / np.maximum(1 - leverage, 0.1)
    error = float(np.sqrt(np.average(residuals**2, weights=sampled**2) * (shares @ shares)))
    gaps = (evidence.margins["weighted"] - evidence.margins["target"]).to_numpy(float)
    bias = float(beta[:-1] @ (gaps / np.append(np.ones(terms.starts[-1]), terms.scales)))
    margin = float(stats.t.ppf((1 + level) / 2, max(effective_size(shares) - 1, 1))) * error
    low, high = estimate - max(bias, 0) - margin, estimate - min(bias, 0) + margin
    return WeightedMean(estimate, low, high, error, bias)
