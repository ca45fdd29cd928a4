"""The checks that can be made when a target is known by its margins alone."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from dratio._checks.balance import Balance
from dratio._checks.checks import Checks, ShiftTest
from dratio._checks.contrast import combined
from dratio._checks.deferred_checks import Findings
from dratio._checks.evidence import MEAN, Evidence
from dratio._checks.histograms import Variable, of_levels
from dratio._checks.overlap import Overlap
from dratio._checks.segments import TOO_FAR, Segment
from dratio._checks.shifts import Shift, in_order
from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._read.names import Finder

_SEGMENTS = 5
_MET = 5e-4
"""A share that is off by less prints as 0.0 points."""


def _columns(evidence: Evidence) -> list[Array]:
    names = "variable", "level", "source", "weighted", "target"
    return [evidence.margins[name].to_numpy() for name in names]


def _balance(evidence: Evidence, encoding: Encoding) -> Balance:
    """There is a feature for each level and mean. A number's standard deviation is the source's."""
    variables, levels, source, weighted, target = _columns(evidence)
    variances = dict(zip(encoding.features(), evidence.source.moments.variance, strict=True))
    of_numbers = [variances.get(name, np.nan) for name in variables]
    of_shares = (source * (1 - source) + target * (1 - target)) / 2
    variance = np.where(levels == MEAN, of_numbers, of_shares)
    spread = np.sqrt(np.maximum(variance, 1e-24 + 1e-18 * target**2))
    lacking = np.flatnonzero((levels != MEAN) & (source == 0) & (target > 0))
    by_margin = (target[lacking][variables[lacking] == name].sum() for name in variables[lacking])
    unknown = np.full(len(levels), np.nan)
    return Balance(
        np.where(levels == MEAN, variables, variables + "=" + levels).tolist(),
        list(variables),
        (source, weighted, target),
        ((source - target) / spread, (weighted - target) / spread),
        (unknown, unknown),
        (np.nan, np.nan),
        Overlap(max(by_margin, default=0.0), unknown, lacking),
    )


class MarginChecks(Checks):
    """Every figure is exact, so none is reduced for chance."""

    test_name = "chi-squared tests"
    balance = staticmethod(_balance)
    blind_spot = (
        "With margins alone, the checks cannot judge overlap, the shape of a number, or how "
        "columns go together."
    )

    def _shifts(self, shares: Array, smd: Array, rows: float) -> dict[str, Shift]:
        (variables, levels, *_, target), found = _columns(self.evidence), {}
        for name in dict.fromkeys(variables):
            own = np.flatnonzero(variables == name)
            if levels[own[0]] == MEAN:  # Its size is that of two normal curves so far apart.
                distance = abs(smd[own[0]])
                size, squares, respect = 2 * ndtr(distance / 2) - 1, distance**2, "location"
            else:
                off, respect = np.abs(shares[own] - target[own]), "levels"
                size, squares = off.sum() / 2, off**2 @ (1 / np.maximum(target[own], 1 / rows))
            p_value = float(chdtrc(max(len(own) - 1, 1), rows * squares))
            found[name] = Shift(float(size), respect if size >= _MET else "", p_value)
        return in_order(found)

    @cached_property
    def findings(self) -> Findings:
        variables, levels, source, weighted, target = _columns(self.evidence)
        rows, smd = (
            self.evidence.source.moments.effective_rows,
            _balance(self.evidence, self.encoding).smd,
        )
        before = self._shifts(source, smd[0], rows)
        after = self._shifts(weighted, smd[1], self.size_kept * rows)
        is_missed = np.abs(weighted - target) > TOO_FAR
        widest = np.lexsort([-np.abs(source - target), ~is_missed])
        segments = [
            Segment(
                f"{variables[k]} = {levels[k]}", source[k], weighted[k], target[k], 0, is_missed[k]
            )
            for k in widest[levels[widest] != MEAN][:_SEGMENTS]
        ]
        p_value = combined(np.array([shift.p_value for shift in before.values()]))
        unbalanced = [name for name, left in after.items() if left.size > TOO_FAR]
        return Findings(before, after, unbalanced, segments, {"columns": p_value})

    @cached_property
    def p_value(self) -> float:
        return self.findings.p_values["columns"]

    def shift_test(self, permutations: int) -> ShiftTest:
        return ShiftTest(np.nan, self.p_value, 0, self.findings.p_values)

    def _noise_of_means(self, when: str) -> float:
        """Raking leaves nothing to chance."""
        return 1 / self.effective_rows[0] if when == "before" else 0.0

    def _are_close_shares(self, when: str) -> Array:
        return np.array(False)

    def _variables(self, columns: Sequence[str | int]) -> list[Variable]:
        variables, levels, *figures = _columns(self.evidence)
        finder, found = Finder(list(dict.fromkeys(variables)), "the margins"), []
        for name in (finder.names[finder.require(str(name))] for name in columns):
            own, shares = levels[variables == name], np.transpose(figures)[variables == name]
            mean = Variable(name, [], shares[:0], shares[0])
            found.append(mean if own[0] == MEAN else of_levels(name, list(own), shares))
        return found


def kind_of_checks(evidence: Evidence) -> type[Checks]:
    return Checks if evidence.has_rows else MarginChecks
