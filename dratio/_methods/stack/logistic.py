"""Ridge logistic regression that sets its own penalties.

The coefficients come in groups, each with a Gaussian prior whose precision maximises the marginal
likelihood (MacKay's updates, under Laplace's approximation). A group that explains no more than
chance goes to zero. No rows are held out for this, so a fold's model knows nothing of its fold.

A category is a group too. Its levels never share a row, so each is solved on its own, in turn with
the dense features, and any number of levels costs the same.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from dratio._core.arrays import spans
from dratio._core.records import Array, record
from dratio._methods.stack.training import Labels

_SPARSITY = 0.7
"""Added to a group's degrees of freedom. It drops a lone coefficient whose |z| is under 2."""
_FEW_CANDIDATES = 16
"""Beyond these, that bar on z squared rises by twice the log of their number."""
_LARGEST_PRECISION = 1e9
_HESSIAN_ROWS = 24_000
_STEPS = 8


@record
class Fitted:
    coefficients: Array
    intercept: float
    effects: tuple[Array, ...]
    """For each category, by level, with the gaps last."""


def hessian_of(features: Array, curvature: Array, rows: int = _HESSIAN_ROWS) -> Array:
    """From the first rows alone, if there are many. It steers the steps, and not their end."""
    count = min(len(curvature), rows)
    roots = np.sqrt(curvature[:count]).astype(np.float32)
    total = np.zeros((features.shape[1],) * 2)
    for span in spans(count, 2048):
        scaled = features[span] * roots[span, None]
        total += scaled.T @ scaled
    return total * (curvature.sum() / curvature[:count].sum())


def _posterior(hessian: Array, precision: Array, pull: Array) -> tuple[Array, Array]:
    """The mode, and how far the data determine each coefficient. Dropped ones cost nothing."""
    mode, determined = np.zeros((2, len(pull)))
    kept = np.flatnonzero(precision < _LARGEST_PRECISION)
    matrix = hessian[np.ix_(kept, kept)]
    ridge = precision[kept] + 1e-6 * matrix.diagonal()  # The sums were made in single precision.
    failed = True
    while failed:
        lower, failed = lapack.dpotrf(matrix + np.diag(ridge), lower=1, clean=1)
        ridge = ridge * 10 if failed else ridge
    inverse = lapack.dtrtri(lower, lower=1)[0]
    mode[kept] = (inverse @ pull[kept]) @ inverse
    determined[kept] = 1 - ridge * np.einsum("ij,ij->j", inverse, inverse)
    return mode, determined


def _level_effects(sums: Array, curvatures: Array) -> Array:
    """The posterior mode of effects that have one variance, given each level's Newton sums."""
    variances = np.append(0.0, 10 ** np.arange(-4, 1.01, 0.125))[:, None]
    spread = 1 + variances * curvatures
    evidence = (variances * sums**2 / spread - np.log(spread)).sum(axis=1)
    evidence[0] += 2  # A category must beat chance.
    return variances[evidence.argmax()] * sums / spread[evidence.argmax()]


def level_codes(column: Array, levels: int) -> Array:
    """Gaps, and levels that the fit did not meet, share the code after the last."""
    return np.where((column >= 0) & (column < levels), column, levels).astype(np.intp)


def _tuned_mode(
    hessian: Array, pull: Array, groups: Array, precisions: Array, sparsity: float
) -> tuple[Array, Array]:
    """The mode after a few of MacKay's updates of the groups' precisions, and those."""
    for _ in range(4):
        mode, determined = _posterior(hessian, np.append(precisions[groups], 1e-6), pull)
        freedom = np.bincount(groups, determined[:-1], len(precisions))
        squares = np.maximum(np.bincount(groups, mode[:-1] ** 2, len(precisions)), 1e-12)
        updated = np.maximum((freedom + sparsity) / squares, 1e-3)
        precisions = np.where(freedom < 0.01, _LARGEST_PRECISION, updated)
    return mode, precisions


def newton_terms(labels: Labels, around: Array, score: Array) -> tuple[Array, Array]:
    """Each row's pull on the score and its curvature, in the quadratic loss about `around`."""
    chance = expit(around + labels.prior)
    curvature = labels.weights * (chance * (1 - chance) + 1e-4)
    return labels.weights * (labels.is_target - chance) + curvature * (around - score), curvature


def _level_step(codes: Array, effects: Array, pull: Array, curvature: Array) -> Array:
    curvatures = np.bincount(codes, curvature, len(effects))
    sums = np.bincount(codes, pull, len(effects)) + curvatures * effects
    common = sums.sum() / curvatures.sum()
    return np.clip(_level_effects(sums - common * curvatures, curvatures) - effects, -1.5, 1.5)


def fit(
    features: Array,
    groups: Array,
    labels: Labels,
    categories: Sequence[tuple[Array, int]] = (),
    start: Array | None = None,
    offset: Array | None = None,
    candidates: int = 0,
) -> Fitted:
    """`features` is float32 with a last column of ones, and `groups` numbers its other columns.

    Each category is (codes, levels). `start` is a rough log ratio, which saves steps. The first
    step is at fixed precisions, the next three tune them, and the rest converge. The fit adds to
    `offset`. Groups that were picked from many `candidates` must beat a larger chance.
    """
    precisions = np.ones(int(groups.max(initial=-1)) + 1)
    sparsity = _SPARSITY + np.log(max(candidates / _FEW_CANDIDATES, 1)) / 2
    theta = np.zeros(features.shape[1])
    score = np.zeros(len(features)) if offset is None else offset.copy()
    effects = [np.zeros(levels + 1) for _, levels in categories]
    for step in range(_STEPS):
        around, before = start if step == 0 and start is not None else score, score.copy()
        for (codes, _), own in zip(categories, effects, strict=True):
            change = _level_step(codes, own, *newton_terms(labels, around, score))
            own += change
            score += change[codes]
        pull, curvature = newton_terms(labels, around, score)
        if step in (0, 1, 3):
            hessian = hessian_of(features, curvature)
        pull = pull.astype(np.float32) @ features + hessian @ theta
        if step in (1, 2, 3):
            mode, precisions = _tuned_mode(hessian, pull, groups, precisions, sparsity)
        else:
            mode, _ = _posterior(hessian, np.append(precisions[groups], 1e-6), pull)
        change = features @ (mode - theta).astype(np.float32)
        length = min(1.0, 3 / max(float(np.quantile(np.abs(change[:5000]), 0.99)), 1e-9))
        theta += length * (mode - theta)
        score += length * change
        if step >= 3 and curvature @ (score - before) ** 2 < 0.3:
            break
    return Fitted(theta[:-1], float(theta[-1]), tuple(effects))
