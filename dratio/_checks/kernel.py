"""The checks that compare every row with every other, on a small sample of each side."""

import numpy as np

from dratio._checks.evidence import Evidence
from dratio._core.arrays import spans, stack
from dratio._core.records import Array
from dratio._data.units import units_of
from dratio._numerics.kernels.scales import tempered_deviation
from dratio._numerics.kernels.tiles import Kernel, squared_distances

ROWS = 1024
_MEDIAN_ROWS = 256
_ENOUGH = 20
"""Once so many permutations have matched the statistic, its p-value is plainly large."""


class Distances:
    """Between the rows of both samples, with the source's first.

    The scales and the bandwidth are the same for every estimator, and blind to a row's sample.
    """

    def __init__(self, evidence: Evidence) -> None:
        sides = evidence.source, evidence.target
        self.source, self.target = (side.features(ROWS) for side in sides)
        mine, theirs = units_of(*(side.kept() for side in sides))
        self.units = np.concatenate([mine[: self.source.size], theirs[: self.target.size]])
        self._clusters = None
        if evidence.clusters is not None:
            mine, theirs = np.split(evidence.clusters.numbers, [len(mine)])
            self._clusters = np.concatenate([mine[: self.source.size], theirs[: self.target.size]])
        self.rows = rows = stack([self.source.rows, self.target.rows])
        self._kept = [min(ROWS / side.moments.used_rows, 1.0) for side in sides]
        self._scale = tempered_deviation(rows)
        if isinstance(rows, np.ndarray):  # One product in float32 then gives a tile of distances.
            scaled = ((rows - np.median(rows[:_MEDIAN_ROWS], 0)) / self._scale).astype(np.float32)
            norms, ones = np.einsum("ij,ij->i", scaled, scaled), np.ones(len(rows), np.float32)
            self._left = np.column_stack([-2 * scaled, ones, norms])
            self._right = np.column_stack([scaled, norms, ones])
        some = np.unique(np.linspace(0, rows.shape[0] - 1, _MEDIAN_ROWS).astype(int))
        squares = self.squared(some, some)[np.tri(len(some), k=-1, dtype=bool)]
        if 2 * np.count_nonzero(squares) <= len(squares):
            squares = squares[squares > 0]
        bandwidth = float(np.median(np.sqrt(squares))) if len(squares) else 1.0
        self.kernel = Kernel("gaussian", bandwidth, self._scale)

    def squared(self, these: Array | slice, those: Array | slice) -> Array:
        if not isinstance(self.rows, np.ndarray):
            return squared_distances(self.rows[these], self.rows[those], self._scale)
        squares = self._left[these] @ self._right[those].T
        squares *= squares > 1e-5 * self._left[these, -1:]  # What is left of a zero is rounding.
        return squares

    def _gaussian(self, these: Array | slice, those: Array | slice) -> Array:
        values = self.squared(these, those)
        values *= -0.5 / self.kernel.bandwidth**2
        return np.exp(np.maximum(values, -20.0, out=values), out=values)

    def mmd(self, weightings: Array) -> Array:
        """From the target, for each line of weights of the source's sample."""
        mine, theirs = weightings / weightings.sum(axis=1, keepdims=True), self.target.shares()
        n, count = self.source.size, len(mine)
        shares = np.zeros((len(self.units), count + 1), np.float32)
        shares[:n, :count], shares[n:, count] = mine.T, theirs
        products = np.zeros((count + 1, count + 1))
        for span in spans(len(shares), 128):  # The Gram matrix is symmetric.
            values = self._gaussian(span, onwards := slice(span.start, None))
            values[:, : span.stop - span.start] /= 2
            products += shares[span].T.astype(float) @ (values @ shares[onwards])
        products += products.T
        # Pairs of a row with itself are commoner in a sample than among all the rows.
        own, selves = products.diagonal(), np.square(shares).sum(axis=0, dtype=float)
        left_out = 1 - np.repeat(self._kept, [count, 1])
        own = own - left_out * selves * (1 - own) / np.maximum(1 - selves, 0.01)
        return np.sqrt(np.maximum(own[:-1] + own[-1] - 2 * products[:-1, -1], 0.0))

    def test(self, permutations: int, seed: int) -> tuple[float, float]:
        """The squared MMD under the mean of three Gaussian kernels, and its p-value.

        Rows that are shared or have unequal weights cannot be permuted, and get random signs.
        The rows of a cluster share one.
        """
        _, leaders, unit = np.unique(self.units, True, True)
        contrast = np.bincount(unit, np.append(self.source.shares(), -self.target.shares()))
        gram = self._gaussian(leaders, leaders)
        for span in spans(len(gram), 128):
            middle = np.square(np.square(gram[span].clip(min=0.01)))
            gram[span] = (gram[span] + middle + np.square(np.square(middle))) / 3
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        rng, contrast = np.random.default_rng(seed), contrast.astype(gram.dtype)
        observed, as_large = float(contrast @ gram @ contrast), 0
        for span in spans(permutations, 64):
            drawn = np.tile(contrast, (span.stop - span.start, 1))
            if self._clusters is not None:
                signs = rng.choice([-1, 1], (len(drawn), self._clusters.max() + 1))
                drawn *= signs[:, self._clusters[leaders]]
            elif len(np.unique(contrast)) == 2:
                drawn = rng.permuted(drawn, axis=1)
            else:
                drawn *= rng.choice([-1, 1], drawn.shape)
            statistics = np.einsum("ij,ij->i", drawn @ gram, drawn)
            as_large += int(np.sum(statistics >= observed - 1e-5 * (contrast @ contrast)))
            if as_large >= _ENOUGH:
                break
        return observed, (1 + as_large) / (1 + span.stop)
