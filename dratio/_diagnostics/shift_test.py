"""A test for any shift."""

import numpy as np

from dratio._core.arrays import spans, stack
from dratio._core.records import record
from dratio._diagnostics.evidence import Evidence
from dratio._numerics.kernels.tiles import squared_distances

_TEST_ROWS = 1000


@record
class ShiftTest:
    statistic: float
    p_value: float
    n_permutations: int


def shift_test(evidence: Evidence, permutations: int, seed: int) -> ShiftTest:
    """The statistic is the squared MMD under the mean of three Gaussian kernels.

    Rows with unequal design weights cannot be permuted, so they get random signs instead.
    """
    rng, kernel = np.random.default_rng(seed), evidence.kernel()
    source, target = evidence.source.features(_TEST_ROWS), evidence.target.features(_TEST_ROWS)
    pooled = stack([source.rows, target.rows])
    wide = np.exp(squared_distances(pooled, pooled, kernel.scale) / (-2 * kernel.bandwidth**2))
    middle = np.square(np.square(wide))
    gram = (wide + middle + np.square(np.square(middle))) / 3
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    contrast = np.concatenate([source.shares(), -target.shares()])
    equal = len(np.unique(contrast)) == 2
    observed, as_large = float(contrast @ gram @ contrast), 0
    for span in spans(permutations, 256):
        copies = np.tile(contrast, (span.stop - span.start, 1))
        drawn = (
            rng.permuted(copies, axis=1) if equal else copies * rng.choice([-1, 1], copies.shape)
        )
        as_large += int((np.einsum("ij,ij->i", drawn @ gram, drawn) >= observed - 1e-12).sum())
    return ShiftTest(observed, (1 + as_large) / (1 + permutations), permutations)
