"""Ratios that are sums of kernels at target rows: uLSIF, RuLSIF and KLIEP."""

import numpy as np
from scipy.optimize import Bounds, minimize

from dratio._core.arrays import spans
from dratio._core.records import Array, Block, Matrix, record
from dratio._methods import held_out
from dratio._numerics.kernels.tiles import Basis


@record
class KernelSum:
    basis: Basis
    theta: Array

    def __call__(self, rows: Matrix) -> Array:
        return self.basis.expand(rows, self.theta)


def products(shared: tuple[Basis, bool], block: Block) -> Array:
    """Weighted sums of the kernel values, in row 0, and below it of their products if wanted."""
    basis, square = shared
    if not square:
        return basis.sums(block.rows, block.weights, "float64")[None]
    out, roots = np.zeros((basis.size + 1, basis.size)), np.sqrt(block.row_weights())
    for span in spans(block.size, 2048):
        values = basis.matrix(block.rows[span]) * roots[span]
        out[0] += values @ roots[span]
        out[1:] += values @ values.T
    return out


def ulsif(source: Array, target: Array, relative: float, alpha: float) -> Array:
    """The ridge solution with negative entries set to 0, from the means of `products`."""
    square = (1 - relative) * source[1:] + (relative * target[1:] if relative else 0.0)
    return np.maximum(np.linalg.solve(square + alpha * np.eye(len(square)), target[0]), 0.0)


def ulsif_leave_one_out(
    basis: Basis, source: Block, target: Block, relative: float, alphas: Array
) -> Array:
    """The squared loss at each alpha when row i of each sample is left out together.

    Leaving out a pair changes the matrix by rank two, so Woodbury's identity gives every refit
    from one eigendecomposition. Memory is centres x rows.
    """
    pairs = min(source.size, target.size)
    u, v = basis.matrix(source.rows), basis.matrix(target.rows)
    p, q = source.row_weights(), target.row_weights()
    p, q = p / (p.sum() - p.mean()), q / (q.sum() - q.mean())
    square = (1 - relative) * (u * p) @ u.T + (relative * (v * q) @ v.T if relative else 0.0)
    values, vectors = np.linalg.eigh(square)
    mean = vectors.T @ (v @ q)
    u, v, p, q = u[:, :pairs], v[:, :pairs], p[:pairs], q[:pairs]
    a, b = (1 - relative) * p, relative * q
    ru, rv = vectors.T @ u, vectors.T @ v
    uu, uv, vv = ru * ru, ru * rv, rv * rv
    losses = []
    for alpha in alphas:
        inverse = 1 / (np.maximum(values, 0.0) + alpha)
        suu, suv, svv = inverse @ uu, inverse @ uv, inverse @ vv
        at_u, at_v = (inverse * mean) @ ru - q * suv, (inverse * mean) @ rv - q * svv
        determinant = (1 - a * suu) * (1 - b * svv) - a * b * suv**2
        cu = a * ((1 - b * svv) * at_u + b * suv * at_v) / determinant
        cv = b * ((1 - a * suu) * at_v + a * suv * at_u) / determinant
        right = ru * cu
        right += rv * (cv - q)
        right += mean[:, None]
        theta = np.maximum((vectors * inverse) @ right, 0.0)
        on_source, on_target = np.einsum("ij,ij->j", theta, u), np.einsum("ij,ij->j", theta, v)
        source_part = (1 - relative) * p @ on_source**2 / (2 * p.sum())
        losses.append(source_part + q @ (relative * on_target**2 / 2 - on_target) / q.sum())
    return np.array(losses)


def kliep(
    at_target: Array, shares: Array, source_means: Array, floor: float
) -> tuple[Array, float]:
    """Maximise the target's mean log ratio with the source's mean ratio at 1.

    Returns theta, and a bound on how far its likelihood is from the best. With beta = theta x
    source_means this is a mixture's likelihood, and the constraint can be a linear penalty. A
    centre with no source near it would take any weight for free, so the means have a floor.
    """
    means = np.maximum(source_means, floor)
    scaled = at_target / means[:, None]

    def objective(beta: Array) -> tuple[float, Array]:
        ratio = beta @ scaled + 1e-9
        return beta.sum() - shares @ np.log(ratio), 1 - scaled @ (shares / ratio)

    beta = np.full(len(means), 1 / len(means))
    for _ in range(10):  # EM steps bring L-BFGS to where the curvature is tame.
        beta *= 1 - objective(beta)[1]
    limits = {"maxiter": 1000, "ftol": 1e-13, "gtol": 1e-5}
    best = minimize(
        objective, beta, jac=True, method="L-BFGS-B", bounds=Bounds(0, np.inf), options=limits
    )
    return best.x / means, max(0.0, -float(best.jac.min()))


def kliep_loss(basis: Basis, source: Block, target: Block) -> float:
    """The held-out logistic loss. Likelihood alone would reward centres that the source misses."""
    losses = []
    for (inner, inner_out), (outer, outer_out) in zip(
        held_out.splits(source), held_out.splits(target), strict=True
    ):
        means = basis.sums(inner.rows, inner.shares())
        ratio = KernelSum(
            basis, kliep(basis.matrix(outer.rows), outer.shares(), means, 0.1 / inner.size)[0]
        )
        losses.append(
            held_out.loss(ratio(inner_out.rows), inner_out, ratio(outer_out.rows), outer_out)
        )
    return float(np.mean(losses))
