"""Unconstrained least-squares importance fitting, and its relative form."""

from functools import partial

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._learn import tuner
from dratio._learn.fits import KernelSum, normalised
from dratio._learn.learner import Learned, Learner
from dratio._learn.scaling import Bandwidth, Scale
from dratio._learn.tuner import Choice
from dratio._numerics.kernels.tiles import Basis
from dratio._papers.centers import SAMPLE_ROWS, Centers

_ALPHAS = 10.0 ** np.arange(1, -4.1, -0.5)


def products(basis: Basis, square: bool, block: Block) -> Array:
    """Weighted sums of the kernel values, in row 0, and below it of their products if wanted."""
    if not square:
        return basis.sums(block.rows, block.weights, "float64")[None]
    out, roots = np.zeros((basis.size + 1, basis.size)), np.sqrt(block.row_weights())
    for span in spans(block.size, 2048):
        values = basis.matrix(block.rows[span]) * roots[span]
        out[0] += values @ roots[span]
        out[1:] += values @ values.T
    return out


def ridge_solution(source: Array, target: Array, relative: float, alpha: float) -> Array:
    """The ridge solution with negative entries set to 0, from the means of `products`."""
    square = (1 - relative) * source[1:] + (relative * target[1:] if relative else 0.0)
    return np.maximum(np.linalg.solve(square + alpha * np.eye(len(square)), target[0]), 0.0)


def leave_one_out(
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


def _means(side: Dataset, basis: Basis, square: bool) -> Array:
    memory = 32 * basis.size * (basis.size + 2048)
    return side.mean("products", partial(products, basis, square), memory)


@record
class UlsifLearner(Learner[Choice]):
    bandwidth: Bandwidth
    alphas: Array | None
    """None asks for the usual grid."""
    relative: float
    centers: Centers
    rescale: bool
    scale: Scale
    cap: float

    def sample_size(self, source_rows: int | None) -> int:
        return max(SAMPLE_ROWS, self.centers.count)

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return 32 * self.centers.count * (self.centers.count + 2048)

    def tune(self, source: Dataset, target: Dataset) -> Choice:
        centers, folds = self.centers.draw(source, target)
        alphas = _ALPHAS if self.alphas is None else self.alphas
        return tuner.best_of_grid(
            tuner.gaussian_grid(self.scale, self.bandwidth, folds),
            lambda kernel: leave_one_out(
                kernel.at(centers), folds.source, folds.target, self.relative, alphas
            ),
            folds,
            margin=2 * folds.noise if isinstance(self.bandwidth, str) else 0.0,
            alphas=alphas,
        )

    def fit(self, source: Dataset, target: Dataset, settings: Choice) -> Learned:
        basis = settings.kernel.at(self.centers.draw(source, target)[0])
        means = _means(source, basis, True), _means(target, basis, self.relative > 0)
        theta = ridge_solution(*means, self.relative, settings.alpha or 0.0)
        attributes = {**settings.attributes(), "centers": basis.points, "coef": theta}
        fit, path = KernelSum(basis, theta), tuner.path(settings.trials)
        return normalised(source, fit, self.cap, attributes, path, rescale=self.rescale)
