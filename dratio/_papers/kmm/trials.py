"""The held-out losses of one kernel along a path of alphas.

The folds share the kernel's values, and work in float32. A few landmarks are tried first; more
are taken only where the features that they leave out could matter at the best alpha.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import blas

from dratio._core.arrays import stack
from dratio._core.records import Array, Matrix, record
from dratio._learn import tuner
from dratio._learn.folds import Folds
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Kernel, single
from dratio._numerics.solvers.dense_rows import DenseRows
from dratio._numerics.solvers.link import Link

_FEW, _MANY = 120, 300
_EXACT_ROWS = 800
"""Up to this many source rows, a fold's many landmarks are all its own training rows."""
_SMALL_ROWS = 300
"""Up to this many, a few landmarks would save nothing."""
_PIVOT_TOLERANCE = 1e-6


@record
class _Values:
    """Kernel values of some landmarks, as landmarks x rows."""

    upper: Array
    """The Cholesky factor of the landmarks' Gram matrix."""
    features: Array
    """Of the source's rows, whitened, with a last feature of 1."""
    at_target: Array
    """Not whitened, since only their means and their combinations are needed."""

    @classmethod
    def of(cls, lower: Array, at_source: Array, at_target: Array) -> "_Values":
        lower = single(lower)
        features = single(lowrank.whitened(lower, at_source))
        ones = np.ones(features.shape[1], np.float32)
        return cls(np.asfortranarray(lower.T, float), np.vstack([features, ones]), at_target)

    def left_out(self) -> tuple[float, float]:
        """The mean square of the strongest feature that was left out, roughly, and of them all."""
        energy = np.square(self.features[:-1]).mean(axis=1)
        return float(energy[-10:].mean()), 1 - float(energy.sum())


def _moments(values: _Values, target_shares: Array) -> Array:
    means = values.at_target @ single(target_shares)
    return np.append(blas.dtrsv(values.upper, means, trans=1), 1.0)


def _pool(folds: Folds, size: int) -> Matrix:
    """Rows to take landmarks from, which all folds share.

    A held-out row may be one of them. So each row has the same chance, whichever sample it is
    from, or being a landmark would tell the samples apart.
    """
    share = size / (folds.source.size + folds.target.size)
    return stack([side.rows[: round(share * side.size)] for side in (folds.source, folds.target)])


class Trials:
    """For one pair of samples and their folds."""

    def __init__(self, folds: Folds, link: Link) -> None:
        self._folds, self._link = folds, link
        self._splits = list(folds.splits())
        self._pools = {rank: _pool(folds, 3 * rank // 2) for rank in (_FEW, _MANY)}

    def _values(self, kernel: Kernel, rank: int, masks: Sequence[Array]) -> list[_Values]:
        """For each mask of the source's training rows."""
        source, target = self._folds.source.rows, self._folds.target.rows
        if rank == _FEW or source.shape[0] > _EXACT_ROWS:
            features = lowrank.exact(kernel, self._pools[rank], _PIVOT_TOLERANCE, rank)
            sides = [features.basis.matrix(rows, np.float32) for rows in (source, target)]
            return [_Values.of(features.lower, *sides)] * len(masks)
        basis = kernel.at(source)
        gram, at_target = basis.gram(), basis.matrix(target, np.float32)
        found = []
        for rows in map(np.flatnonzero, masks):
            pivots, lower = lowrank.greedy_pivots(gram[rows].take(rows, axis=1), _PIVOT_TOLERANCE)
            found.append(_Values.of(lower, single(gram[rows[pivots]]), at_target[rows[pivots]]))
        return found

    def _fold_losses(self, values: _Values, fold: int, alphas: Array) -> Iterator[float]:
        split, link = self._splits[fold], self._link
        source_out, target_out = self._folds.source_fold == fold, self._folds.target_fold == fold
        target_shares = np.zeros(len(target_out))
        target_shares[~target_out] = split.target.shares()
        moments = _moments(values, target_shares)
        training = values.features.compress(~source_out, axis=1)
        at_source = values.features.compress(source_out, axis=1)
        at_target = values.at_target.compress(target_out, axis=1)
        for x in DenseRows.of(training, split.source.shares(), link).path(moments, alphas):
            coefficients = blas.dtrsv(values.upper, x[:-1]).astype(np.float32)
            scores = x.astype(np.float32) @ at_source, coefficients @ at_target + x[-1]
            yield split.loss(*(link.ratio(score.astype(float)) for score in scores))

    def _by_fold(self, kernels: Sequence[Kernel], rank: int) -> list[_Values]:
        masks = [self._folds.source_fold != fold for fold in range(self._folds.count)]
        if len(kernels) == 1:
            return self._values(kernels[0], rank, masks)
        pairs = zip(kernels, masks, strict=True)
        return [self._values(kernel, rank, [mask])[0] for kernel, mask in pairs]

    def _walk(self, values: Sequence[_Values], alphas: Array) -> Array:
        paths = [self._fold_losses(own, fold, alphas) for fold, own in enumerate(values)]
        means = (sum(losses) / len(losses) for losses in zip(*paths, strict=True))
        return tuner.walk(means, self._folds.noise / 4)

    def _with_few(self, kernels: Sequence[Kernel], alphas: Array) -> Array | None:
        """The losses, if the best alpha would hold down the features that were left out."""
        values = self._by_fold(kernels, _FEW)
        strongest, total = values[0].left_out()
        is_small = self._folds.source.size <= _EXACT_ROWS  # Exact losses then cost little more.
        if is_small and total > 0.01:
            return None
        losses = self._walk(values, alphas)
        alpha = alphas[losses.argmin()]
        is_faint = strongest < alpha / 3 and strongest * total < 10 * alpha**2
        return losses if total < alpha or (is_faint and not is_small) else None

    def losses(self, kernels: Sequence[Kernel], alphas: Array) -> Array:
        """The mean loss at each alpha, until it rises. There is one kernel, or one a fold."""
        source = self._folds.source
        tries_few = source.size > _SMALL_ROWS and source.rows.shape[1] < _FEW
        found = self._with_few(kernels, alphas) if tries_few else None
        return self._walk(self._by_fold(kernels, _MANY), alphas) if found is None else found

    def ratio(self, kernel: Kernel, alpha: float) -> Array:
        """At the source's rows, from a fit to both whole samples."""
        source, target = self._folds.source, self._folds.target
        (values,) = self._values(kernel, _MANY, [np.ones(source.size, bool)])
        moments = _moments(values, target.shares())
        rows = DenseRows.of(values.features, source.shares(), self._link)
        (x,) = rows.path(moments, np.array([alpha]))
        return self._link.ratio(rows.scores(x))
