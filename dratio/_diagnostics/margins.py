"""The checks that can be made when a target is known by its margins alone."""

import numpy as np
from scipy.special import chdtrc, ndtr

from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics.balance import Balance
from dratio._diagnostics.contrast import combined
from dratio._diagnostics.evidence import MEAN, Evidence
from dratio._diagnostics.overlap import Overlap
from dratio._diagnostics.results import Findings, Segment, Shift
from dratio._diagnostics.segments import TOO_FAR

_SEGMENTS = 5
_MET = 5e-4
"""A share that is off by less prints as 0.0 points."""


def _columns(evidence: Evidence) -> list[Array]:
    names = "variable", "level", "source", "weighted", "target"
    return [evidence.margins[name].to_numpy() for name in names]


def balance(evidence: Evidence, encoding: Encoding) -> Balance:
    """A number's standard deviation is the source's."""
    variables, levels, source, weighted, target = _columns(evidence)
    variances = dict(zip(encoding.features(), evidence.source.moments.variance, strict=True))
    of_numbers = [variances.get(name, np.nan) for name in variables]
    of_levels = (source * (1 - source) + target * (1 - target)) / 2
    variance = np.where(levels == MEAN, of_numbers, of_levels)
    spread = np.sqrt(np.maximum(variance, 1e-24 + 1e-18 * target**2))
    lacking = np.flatnonzero((levels != MEAN) & (source == 0) & (target > 0))
    by_margin = (target[lacking][variables[lacking] == name].sum() for name in variables[lacking])
    unknown = np.full(len(levels), np.nan)
    return Balance(
        [
            v if level == MEAN else f"{v}={level}"
            for v, level in zip(variables, levels, strict=True)
        ],
        list(variables),
        (source, weighted, target),
        ((source - target) / spread, (weighted - target) / spread),
        (unknown, unknown),
        (np.nan, np.nan),
        Overlap(max(by_margin, default=0.0), unknown, lacking),
    )


def _of_mean(smd: float, rows: float) -> Shift:
    """Its size is that of two normal curves whose means are so far apart."""
    size = float(2 * ndtr(abs(smd) / 2) - 1)
    return Shift(size, "location" if size >= _MET else "", float(chdtrc(1, rows * smd**2)))


def _of_levels(shares: Array, wanted: Array, rows: float) -> Shift:
    size = float(np.abs(shares - wanted).sum() / 2)
    chi_squared = rows * np.sum((shares - wanted) ** 2 / np.maximum(wanted, 1 / rows))
    p_value = float(chdtrc(max(len(shares) - 1, 1), chi_squared))
    return Shift(size, "levels" if size >= _MET else "", p_value)


def findings(evidence: Evidence, encoding: Encoding) -> Findings:
    """Every figure is exact, so none is reduced for chance."""
    variables, levels, source, weighted, target = _columns(evidence)
    margins = {name: np.flatnonzero(variables == name) for name in dict.fromkeys(variables)}
    sizes = evidence.source.moments.effective_rows, effective_size(evidence.weights)
    before, after = (
        {
            name: _of_mean(smd[own[0]], rows)
            if levels[own[0]] == MEAN
            else _of_levels(shares[own], target[own], rows)
            for name, own in margins.items()
        }
        for shares, smd, rows in zip(
            (source, weighted), balance(evidence, encoding).smd, sizes, strict=True
        )
    )
    is_missed = np.abs(weighted - target) > TOO_FAR
    widest = [k for k in np.lexsort([-np.abs(source - target), ~is_missed]) if levels[k] != MEAN]
    segments = tuple(
        Segment(
            f"{variables[k]} = {levels[k]}", source[k], weighted[k], target[k], 0.0, is_missed[k]
        )
        for k in widest[:_SEGMENTS]
    )
    p_value = combined(np.array([shift.p_value for shift in before.values()]))
    unbalanced = tuple(name for name, left in after.items() if left.size > TOO_FAR)
    return Findings(before, after, unbalanced, segments, {"columns": p_value}, p_value)
