"""The Kullback-Leibler importance estimation procedure."""

from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize

from dratio._core.errors import SolverError
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset, bounded
from dratio._learn import tuner
from dratio._learn.fits import KernelSum, normalised
from dratio._learn.folds import Folds
from dratio._learn.learner import Learned, Learner
from dratio._learn.scaling import Bandwidth, Scale
from dratio._learn.tuner import Choice
from dratio._numerics.kernels.tiles import Basis
from dratio._papers.centers import SAMPLE_ROWS, Centers

_TUNING_ROWS = 2000
_FLOOR_ROWS = 0.1
"""A centre counts as having at least this much of a distinct source row under it."""
_MOST_SHORTFALL = 0.05
"""Of the log likelihood a row. Nearer than this, the weights hardly differ from the best."""


def likeliest(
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


def _held_out_loss(basis: Basis, folds: Folds) -> float:
    """The logistic loss. Likelihood alone would reward centres that the source misses."""
    losses = []
    for split in folds.splits():
        means = basis.sums(split.source.rows, split.source.shares())
        at_target, floor = basis.matrix(split.target.rows), _FLOOR_ROWS / split.source.size
        fit = KernelSum(basis, likeliest(at_target, split.target.shares(), means, floor)[0])
        losses.append(split.loss(fit(split.source_out.rows), fit(split.target_out.rows)))
    return float(np.mean(losses))


def _kernel_sums(basis: Basis, block: Block) -> Array:
    return basis.sums(block.rows, block.weights, "float64")


@record
class KliepLearner(Learner[Choice]):
    bandwidth: Bandwidth
    centers: Centers
    scale: Scale
    cap: float

    def sample_size(self, source_rows: int | None) -> int:
        return max(SAMPLE_ROWS, self.centers.count)

    def tune(self, source: Dataset, target: Dataset) -> Choice:
        centers, folds = self.centers.draw(source, target)
        rows, count = folds.target.size, self.centers.count
        if self.centers.given is None and rows >= 2 * count:
            rows -= count
        folds = folds.head(source.sample().size, min(rows, bounded(_TUNING_ROWS, target.layout)))
        return tuner.best_of_grid(
            tuner.gaussian_grid(self.scale, self.bandwidth, folds),
            lambda kernel: _held_out_loss(kernel.at(centers), folds),
            folds,
            margin=folds.noise / 2,
        )

    def fit(self, source: Dataset, target: Dataset, settings: Choice) -> Learned:
        centers, folds = self.centers.draw(source, target)
        basis, sample = settings.kernel.at(centers), folds.target
        means = source.mean("products", partial(_kernel_sums, basis))
        copies = source.sample(bounded(SAMPLE_ROWS, source.layout)).size / folds.source.size
        floor = _FLOOR_ROWS * copies / source.count_rows()
        theta, shortfall = likeliest(basis.matrix(sample.rows), sample.shares(), means, floor)
        if not shortfall < _MOST_SHORTFALL:
            raise SolverError(
                f"KLIEP stopped {shortfall:.2g} short of the best likelihood. Widen the bandwidth, "
                "or use fewer centres."
            )
        attributes = {**settings.attributes(), "centers": basis.points, "coef": theta}
        diagnostics = {**tuner.path(settings.trials), "residual": shortfall}
        return normalised(source, KernelSum(basis, theta), self.cap, attributes, diagnostics)
