"""The ratio as the quotient of two sparse KDEs with one bandwidth."""

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix, record
from dratio._data.dataset import Dataset, bounded
from dratio._learn import tuner
from dratio._learn.fits import normalised
from dratio._learn.folds import Folds
from dratio._learn.learner import Learned, Learner, RatioFit
from dratio._learn.scaling import Bandwidth, Scale
from dratio._learn.tuner import Choice
from dratio._numerics.kernels.tiles import Kernel
from dratio._papers.kde import fitting
from dratio._papers.kde.mixture import Density

_MOST_FEATURES = 5000
_TUNING_ROWS = 2000
_FLOOR_QUANTILE = 0.02
"""The floor of a `Quotient` is the source's density at this quantile of its own rows."""


@record
class Quotient(RatioFit):
    """(target + floor) / (source + floor). Where both densities vanish it tends to 1."""

    target: Density
    source: Density
    log_floor: float

    def __call__(self, rows: Matrix) -> Array:
        top = np.logaddexp(self.target(rows), self.log_floor)
        bottom = np.logaddexp(self.source(rows), self.log_floor)
        return np.exp(np.clip(top - bottom, -100, 100))


def _held_out_loss(kernel: Kernel, folds: Folds) -> float:
    """Of the quotient of two full KDEs."""
    losses = []
    for split in folds.splits():
        bases = kernel.at(split.source_out.rows), kernel.at(split.target_out.rows)
        bottoms = [basis.sums(split.source.rows, split.source.shares()) for basis in bases]
        tops = [basis.sums(split.target.rows, split.target.shares()) for basis in bases]
        floor = np.quantile(bottoms[0], _FLOOR_QUANTILE) + 1e-300
        at_source = (tops[0] + floor) / (bottoms[0] + floor)
        at_target = (tops[1] + floor) / (bottoms[1] + floor)
        mean = split.source_out.shares() @ at_source
        losses.append(split.loss(at_source / mean, at_target / mean))
    return float(np.mean(losses))


@record
class QuotientLearner(Learner[Choice]):
    components: int
    bandwidth: Bandwidth
    scale: Scale
    cap: float

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return fitting.WORKER_BYTES

    def tune(self, source: Dataset, target: Dataset) -> Choice:
        if (width := source.layout.columns) > _MOST_FEATURES:
            raise InputError(
                f"KDERatio takes up to {_MOST_FEATURES} features, not {width}. Use KMM."
            )
        size = bounded(_TUNING_ROWS, source.layout)
        folds = Folds.of(source.sample(size), target.sample(size), source.seed)
        grid = tuner.gaussian_grid(self.scale, self.bandwidth, folds)
        return tuner.best_of_grid(
            grid, lambda kernel: _held_out_loss(kernel, folds), folds, margin=folds.noise / 2
        )

    def fit(self, source: Dataset, target: Dataset, settings: Choice) -> Learned:
        kernel = settings.kernel
        bandwidth = kernel.bandwidth * np.asarray(kernel.scale)
        options = fitting.DensityOptions(self.components, bandwidth)
        below, above = (fitting.fit(options, side).density for side in (source, target))
        floor = float(np.quantile(below(source.sample().rows), _FLOOR_QUANTILE))
        fit, path = Quotient(above, below, floor), tuner.path(settings.trials)
        return normalised(source, fit, self.cap, settings.attributes(), path)
