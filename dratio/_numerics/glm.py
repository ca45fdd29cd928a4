"""The generalised linear model: a response's loss, and a ridge penalty that sets itself.

The coefficients come in groups, each with a Gaussian prior whose precision maximises the marginal
likelihood (MacKay's updates, under Laplace's approximation). A group that explains no more than
chance goes to zero. No rows are held out for this, so a fold's model knows nothing of its fold.

A category is a group too. Its levels never share a row, so each is solved on its own, in turn with
the dense features, and any number of levels costs the same.

Features that are too many for a Hessian take `ridge_path`.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix, record
from dratio._numerics.response import Response

_SPARSITY = 0.7
"""Added to a group's degrees of freedom. It drops a lone coefficient whose |z| is under 2."""
_FEW_CANDIDATES = 16
"""Beyond these, that bar on z squared rises by twice the log of their number."""
_LARGEST_PRECISION = 1e9
_HESSIAN_ROWS = 24_000
_STEPS = 8
_STALE = 0.08
"""A Hessian serves until the rows' curvatures have changed by this share."""
_LEVEL_VARIANCES = np.append(0.0, 10 ** np.arange(-4, 1.01, 0.125))


@record
class Coefficients:
    dense: Array
    intercept: float
    effects: tuple[Array, ...]
    """For each category, by level, with the missing values last."""


def hessian_of(features: Array, curvature: Array, rows: int = _HESSIAN_ROWS) -> Array:
    """From the first rows alone, if there are many. It steers the steps, and not their end."""
    count = min(len(curvature), rows)
    roots = np.sqrt(curvature[:count]).astype(np.float32)
    total = np.zeros((features.shape[1],) * 2)
    for span in spans(count, 2048):
        scaled = features[span] * roots[span, None]
        total += scaled.T @ scaled
    return total * (curvature.sum() / curvature[:count].sum())


def evidence(sums: Array, curvatures: Array, variances: Array) -> Array:
    """Twice the log Bayes factor of each coefficient on its own, for each variance of its prior."""
    variances = variances.reshape(-1, *[1] * sums.ndim)
    spread = 1 + variances * curvatures
    return np.asarray(variances * sums**2 / spread - np.log(spread))


def level_effects(sums: Array, curvatures: Array) -> Array:
    """The posterior mode of effects that have one variance, given each level's Newton sums."""
    found = evidence(sums, curvatures, _LEVEL_VARIANCES).sum(axis=1)
    found[0] += 2  # A category must beat chance.
    variance = _LEVEL_VARIANCES[found.argmax()]
    return np.asarray(variance * sums / (1 + variance * curvatures))


def _posterior(hessian: Array, precision: Array, linear: Array) -> tuple[Array, Array]:
    """The mode, and how far the data determine each coefficient. Dropped ones cost nothing."""
    mode, determined = np.zeros((2, len(linear)))
    kept = np.flatnonzero(precision < _LARGEST_PRECISION)
    matrix = hessian[np.ix_(kept, kept)]
    ridge = precision[kept] + 1e-6 * abs(matrix.diagonal())  # The sums are in single precision.
    failed = True
    while failed:
        lower, failed = lapack.dpotrf(matrix + np.diag(ridge), lower=1, clean=1)
        ridge = ridge * 10 if failed else ridge
    inverse = lapack.dtrtri(lower, lower=1)[0]
    mode[kept] = (inverse @ linear[kept]) @ inverse
    determined[kept] = 1 - ridge * np.einsum("ij,ij->j", inverse, inverse)
    return mode, determined


def tuned_mode(
    hessian: Array, linear: Array, groups: Array, precisions: Array, sparsity: float = _SPARSITY
) -> tuple[Array, Array, float]:
    """Of a quadratic loss whose last coefficient is the intercept: the mode after a few of
    MacKay's updates, the groups' precisions, and the degrees of freedom."""
    for _ in range(4):
        mode, determined = _posterior(hessian, np.append(precisions[groups], 1e-6), linear)
        used = np.bincount(groups, determined[:-1], len(precisions))
        squares = np.maximum(np.bincount(groups, mode[:-1] ** 2, len(precisions)), 1e-12)
        updated = np.maximum((used + sparsity) / squares, 1e-3)
        precisions = np.where(used < 0.01, _LARGEST_PRECISION, updated)
    return mode, precisions, float(determined.sum())


def _level_step(codes: Array, effects: Array, descent: Array, curvature: Array) -> Array:
    curvatures = np.bincount(codes, curvature, len(effects))
    sums = np.bincount(codes, descent, len(effects)) + curvatures * effects
    common = sums.sum() / curvatures.sum()
    return np.clip(level_effects(sums - common * curvatures, curvatures) - effects, -1.5, 1.5)


def fit(
    features: Array,
    groups: Array,
    response: Response,
    categories: Sequence[tuple[Array, int]] = (),
    start: Array | None = None,
    offset: Array | None = None,
    candidates: int = 0,
) -> Coefficients:
    """`features` is float32 with a last column of ones, and `groups` numbers its other columns.

    Each category is (codes, levels). `start` is a rough score, which saves steps. The first step
    is at fixed precisions, the next three tune them, and the rest converge. The fit adds to
    `offset`. Groups that were picked from many `candidates` must beat a larger chance.
    """
    precisions = np.ones(int(groups.max(initial=-1)) + 1)
    sparsity = _SPARSITY + np.log(max(candidates / _FEW_CANDIDATES, 1)) / 2
    theta, used = np.zeros(features.shape[1]), 0.0
    score = np.zeros(len(features)) if offset is None else offset.copy()
    effects = [np.zeros(levels + 1) for _, levels in categories]
    hessian, known = np.zeros(0), np.ones(1)
    for step in range(_STEPS):
        around, before = start if step == 0 and start is not None else score, score.copy()
        if is_fresh := step in (0, 1, 3):
            scaled = response.in_units_of(response.dispersion(around, used))
        descent, curvature = scaled.newton_terms(around)
        descent += curvature * (around - score)
        for (codes, _), own in zip(categories, effects, strict=True):
            change = _level_step(codes, own, descent, curvature)
            own += change
            score += (moved := change[codes])
            descent -= curvature * moved
        if is_fresh:
            scale = curvature.sum() / known.sum()
            if step == 0 or np.abs(curvature - scale * known).sum() > _STALE * curvature.sum():
                hessian, known = hessian_of(features, curvature), curvature
            else:
                hessian, known = scale * hessian, scale * known
        linear = descent.astype(np.float32) @ features + hessian @ theta
        if step in (1, 2, 3):
            mode, precisions, used = tuned_mode(hessian, linear, groups, precisions, sparsity)
        else:
            mode, _ = _posterior(hessian, np.append(precisions[groups], 1e-6), linear)
        change = features @ (mode - theta).astype(np.float32)
        length = min(1.0, 3 / max(float(np.quantile(np.abs(change[:5000]), 0.99)), 1e-9))
        theta += length * (mode - theta)
        score += length * change
        if step >= 3 and curvature @ (score - before) ** 2 < 0.3:
            break
    return Coefficients(theta[:-1], float(theta[-1]), tuple(effects))


def ridge_path(
    features: Matrix, response: Response, ridges: Iterable[float], steps: int, tolerance: float
) -> Iterator[Array]:
    """The coefficients and last the intercept, at each ridge. Each starts from the one before."""

    def objective(theta: Array, ridge: float) -> tuple[float, Array]:
        score = features @ theta[:-1].astype(features.dtype) + theta[-1]
        descent, _ = response.newton_terms(score)
        gradient = ridge * theta[:-1] - descent.astype(features.dtype) @ features
        loss = response.deviance(score) + ridge * theta[:-1] @ theta[:-1]
        return float(loss) / 2, np.append(gradient, -descent.sum())

    theta, limits = np.zeros(features.shape[1] + 1), {"maxiter": steps, "ftol": tolerance}
    for ridge in ridges:
        yield (theta := minimize(objective, theta, (ridge,), "L-BFGS-B", True, options=limits).x)
