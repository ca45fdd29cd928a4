"""Each learner's share of the stack, from the log ratios at rows that it did not see."""

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

from dratio._core.records import Array, record
from dratio._numerics.response import Response

_PRIOR_STRENGTH = 30.0
"""The factors are drawn towards the learners that do best alone, as if by this many rows."""
_CALIBRATED_STRENGTH = 3000.0
"""The same, for a sum of 1, where each learner is known to have the right scale."""
_SMALLEST_SHARE = 0.02
_CHANCE_GAIN, _CERTAIN_GAIN = 4.0, 10.0
"""Between these falls in held-out deviance, a shift goes from ignored to fully believed."""


@record
class Shares:
    factors: Array
    losses: Array
    """Each learner's held-out loss, over that of no weights."""
    stack_loss: float
    highest: float
    """The largest log ratio, before any intercept, that the target's rows bear out."""


def _non_negative(hessian: Array, linear: Array) -> Array:
    values, vectors = np.linalg.eigh(hessian)
    roots = np.sqrt(np.maximum(values, 1.0))
    return np.asarray(nnls((vectors * roots).T, vectors.T @ linear / roots)[0])


def _fit(
    scores: Array, scatter: Array, labels: Response, prior: Array, strength: Array
) -> tuple[Array, float]:
    """Non-negative logistic regression: the factors and the intercept.

    The stack averages each learner's folds, which removes their `scatter`. So that part of the
    scores' variance is not held against them. Rows count by the root of their ratio, since errors
    in large weights cost most.
    """
    factors, intercept = prior, 0.0
    probes = slice(len(scatter[0, 0]))
    for _ in range(5):
        score = scores @ factors + intercept
        chance = expit(score + labels.prior)
        weights = labels.weights * np.exp(np.clip(score / 2, -1.5, 1.5))
        weights *= labels.masses[0] / weights[~labels.values].sum()
        curvature = weights * (chance * (1 - chance) + 1e-4)
        working = weights * (labels.values - chance) + curvature * score
        center = curvature @ scores / curvature.sum()
        centered = scores - center
        at_probes = curvature[probes] * curvature.sum() / curvature[probes].sum()
        noise = np.einsum("akn,bkn->ab", scatter * at_probes, scatter) / scatter.shape[1]
        hessian = centered.T @ (centered * curvature[:, None]) - noise
        factors = _non_negative(hessian + strength, working @ centered + strength @ prior)
        factors *= min(1.0, 1.5 / max(factors.sum(), 1e-9))
        intercept = float(working.sum() / curvature.sum() - center @ factors)
    return factors, intercept


def _highest(score: Array, labels: Response) -> float:
    """A source row with ratio r stands for r / n of the target, which should then be as high.

    The cap is where a tenth of that is left, so that no lone spike survives.
    """
    order = np.argsort(-score[labels.values])
    ordered = score[labels.values][order]
    shares = np.cumsum(labels.weights[labels.values][order]) / labels.masses[1]
    shares = np.maximum(shares, 1e-12)  # Negative weights may come first.
    return float(np.minimum(ordered, np.log(10 * labels.masses[0] * shares)).max())


def of(scores: Array, at_probes: Array, labels: Response, are_calibrated: bool = False) -> Shares:
    """`scores` has a column for each learner. `at_probes` is by learner, fold and first row."""
    scores, at_probes = np.clip(scores, -12, 12), np.clip(at_probes, -12, 12)
    flat = labels.deviance(np.zeros(len(scores)))
    deviances = np.array([labels.deviance(column) for column in scores.T])
    prior = (np.maximum(flat - deviances, 1e-3) / max(flat - deviances.min(), 1e-3)) ** 10
    scatter = at_probes - at_probes.mean(axis=1, keepdims=True)
    strength = _PRIOR_STRENGTH * np.eye(len(prior)) + _CALIBRATED_STRENGTH * are_calibrated
    factors, intercept = _fit(scores, scatter, labels, prior / prior.sum(), strength)
    stacked = labels.deviance(scores @ factors + intercept)
    gain = flat - min(stacked, labels.deviance((scores @ factors + intercept) / 2))
    belief = float(np.clip((gain - _CHANCE_GAIN) / (_CERTAIN_GAIN - _CHANCE_GAIN), 0, 1))
    kept = np.where(factors >= _SMALLEST_SHARE * factors.sum(), factors, 0.0)
    kept *= factors.sum() / max(kept.sum(), 1e-12)
    highest = _highest(scores @ kept + intercept, labels) - intercept
    return Shares(belief * kept, deviances / flat, stacked / flat, belief * highest)
