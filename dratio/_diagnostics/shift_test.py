"""The test for any shift. It joins a kernel test to those of columns, of pairs and of trees."""

from collections.abc import Mapping
from dataclasses import field

import numpy as np

from dratio._core.arrays import spans, stack
from dratio._core.records import Array, record
from dratio._data.units import units_of
from dratio._diagnostics.contrast import combined
from dratio._diagnostics.evidence import Evidence
from dratio._numerics.kernels.tiles import squared_distances

PERMUTATIONS = 999
LEVEL = 0.05
_TEST_ROWS = 1000
_ENOUGH = 40
"""Once so many permutations have matched the statistic, its p-value is plainly large."""
_WEIGHTS = {"columns": 0.4, "pairs": 0.15, "trees": 0.2, "kernel": 0.25}


@record
class ShiftTest:
    statistic: float
    """The squared MMD."""
    p_value: float
    """Of all the tests together."""
    n_permutations: int
    p_values: Mapping[str, float] = field(default_factory=dict)
    """Of "columns", "pairs", "trees" and "kernel". NaN if a test had too little to go on."""


def _gram(evidence: Evidence) -> tuple[Array, Array]:
    """The centred mean of three Gaussian kernels, and each unit's difference in share."""
    kernel = evidence.kernel()
    source, target = evidence.source.features(_TEST_ROWS), evidence.target.features(_TEST_ROWS)
    _, leaders, unit = np.unique(np.concatenate(units_of(source, target)), True, True)
    pooled = stack([source.rows, target.rows])[leaders]
    wide = np.exp(squared_distances(pooled, pooled, kernel.scale) / (-2 * kernel.bandwidth**2))
    middle = np.square(np.square(wide))
    gram = (wide + middle + np.square(np.square(middle))) / 3
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    return gram, np.bincount(unit, np.concatenate([source.shares(), -target.shares()]))


def kernel_test(evidence: Evidence, permutations: int, seed: int) -> tuple[float, float]:
    """The squared MMD, and its p-value.

    Rows that are shared or have unequal weights cannot be permuted, and get random signs instead.
    """
    rng, (gram, contrast) = np.random.default_rng(seed), _gram(evidence)
    equal = len(np.unique(contrast)) == 2
    observed, as_large = float(contrast @ gram @ contrast), 0
    for span in spans(permutations, 128):
        copies = np.tile(contrast, (span.stop - span.start, 1))
        drawn = (
            rng.permuted(copies, axis=1) if equal else copies * rng.choice([-1, 1], copies.shape)
        )
        as_large += int((np.einsum("ij,ij->i", drawn @ gram, drawn) >= observed - 1e-12).sum())
        if as_large >= _ENOUGH:
            break
    return observed, (1 + as_large) / (1 + span.stop)


def _joint(p_values: Mapping[str, float], permutations: int) -> float:
    values = np.array([p_values[name] for name in _WEIGHTS])
    return max(combined(values, np.array([*_WEIGHTS.values()])), 1 / (1 + permutations))


def shift_test(
    evidence: Evidence, others: Mapping[str, float], permutations: int, seed: int
) -> ShiftTest:
    if not evidence.has_rows:
        return ShiftTest(np.nan, others["columns"], 0, dict(others))
    statistic, kernel = kernel_test(evidence, permutations, seed)
    p_values = {**others, "kernel": kernel}
    return ShiftTest(statistic, _joint(p_values, permutations), permutations, p_values)


def p_value(evidence: Evidence, others: Mapping[str, float], seed: int) -> float:
    """That of `shift_test`. The kernel test is skipped if it could not change it."""
    at_most = _joint({**others, "kernel": 1.0}, PERMUTATIONS)
    if at_most <= 1 / (1 + PERMUTATIONS):
        return at_most
    return shift_test(evidence, others, PERMUTATIONS, seed).p_value
