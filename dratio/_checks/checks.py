"""All that is known of one fit. The summary, the plots and the report draw on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr

from dratio._checks import balance, deferred_checks, histograms
from dratio._checks.contrast import combined
from dratio._checks.deferred_checks import Findings
from dratio._checks.disclosure import Disclosure
from dratio._checks.evidence import Evidence
from dratio._checks.histograms import Variable
from dratio._checks.kernel import Distances
from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._data.encoding import Encoding
from dratio._data.support import feature_columns
from dratio._engine.threads import single_blas

_PERMUTATIONS = 999
_TEST_WEIGHTS = {"columns": 0.4, "pairs": 0.15, "trees": 0.2, "kernel": 0.25}
_SHOWN_COLUMNS = 6
_ROWS_TO_SHOW = 50
"""The effective rows that a segment needs for a twofold error to be picked out by half of them,
at about four standard errors."""
_LARGE_SMD = 0.1
"""The usual limit on a standardised mean difference."""
_LARGE_SHARE = 0.03
"""A rare level is many of its small deviations off when it is hardly off at all."""


@record
class ShiftTest:
    statistic: float
    """The squared MMD."""
    p_value: float
    """Of all the tests together."""
    n_permutations: int
    p_values: Mapping[str, float] = field(default_factory=dict)
    """Of "columns", "pairs", "trees" and "kernel". NaN if a test had too little to go on."""


def joint_p_value(p_values: Mapping[str, float], permutations: int) -> float:
    weights = np.array([_TEST_WEIGHTS[name] for name in p_values])
    return max(combined(np.array([*p_values.values()]), weights), 1 / (1 + permutations))


@dataclass(frozen=True, eq=False)
class Checks:
    """Against a target's rows. `MarginChecks` is for one that has none."""

    evidence: Evidence
    encoding: Encoding
    diagnostics: xr.Dataset
    seed: int
    estimator: str

    test_name = "two-sample test"
    balance = staticmethod(balance.of)

    def __getitem__(self, name: str) -> Array:
        """The values of a variable of the diagnostics."""
        return self.diagnostics.variables[name].values

    @cached_property
    def findings(self) -> Findings:
        with single_blas():
            return deferred_checks.of(self.evidence, self.encoding, self.seed)

    @cached_property
    def disclosure(self) -> Disclosure:
        """The levels of margins are public, however few of the source's rows have them."""
        if not self.evidence.has_rows:
            return Disclosure()
        return Disclosure.of(
            self.encoding, [self.evidence.source.kept(), self.evidence.target.kept()]
        )

    def shift_test(self, permutations: int) -> ShiftTest:
        statistic, kernel = Distances(self.evidence).test(permutations, self.seed)
        p_values = {**self.findings.p_values, "kernel": kernel}
        return ShiftTest(statistic, joint_p_value(p_values, permutations), permutations, p_values)

    @cached_property
    def p_value(self) -> float:
        """That of `shift_test`. The kernel test is skipped if it could not change it."""
        at_most = joint_p_value({**self.findings.p_values, "kernel": 1.0}, 10**15)
        is_settled = at_most <= (floor := 1 / (1 + _PERMUTATIONS))
        return floor if is_settled else self.shift_test(_PERMUTATIONS).p_value

    @property
    def size_kept(self) -> float:
        """The effective size, as a share of that under the design weights alone."""
        return float(self["ess"]) / self.evidence.source.moments.effective_rows

    @property
    def effective_rows(self) -> tuple[float, float]:
        """Of the unweighted source and of the target, with each row's copies counted once."""
        source, target, copies = self.evidence.source, self.evidence.target, self.findings.copies
        return source.moments.effective_rows / copies[0], target.moments.effective_rows / copies[1]

    def _noise_of_means(self, when: str) -> float | Array:
        effects = self.evidence.design_effects[feature_columns(self.evidence.source.layout)]
        return np.asarray(sum(1 / rows for rows in self.effective_rows) * effects)

    def unequal_means(self, when: str) -> Array:
        """Each feature's standardised difference "before" or "after", if large and clear."""
        sizes = np.nan_to_num(np.abs(self[f"smd_{when}"]))
        # The largest of many differences is not zero even between two samples of one population.
        chance = np.sqrt(2 * np.log(100 * len(sizes)) * self._noise_of_means(when))
        return sizes * (sizes > np.maximum(_LARGE_SMD, chance)) * ~self._are_close_shares(when)

    def _are_close_shares(self, when: str) -> Array:
        wanted = self.evidence.target.moments
        is_share = np.isclose(wanted.variance, wanted.mean * (1 - wanted.mean), 1e-6, 0)
        return is_share & (abs(self[f"mean_{when}"] - wanted.mean) < _LARGE_SHARE)

    @property
    def blind_spot(self) -> str:
        """What the checks could miss."""
        share = _ROWS_TO_SHOW * self.findings.noise
        where = (
            f"groups smaller than {100 * share:.2g}% of the sample" if share < 0.5 else "any group"
        )
        return f"The checks can miss a twofold error in {where}."

    def variables(self, columns: Sequence[str | int] | None = None) -> list[Variable]:
        """The user's columns or margins, by name or position. By default, the most shifted."""
        if columns is None:
            columns = list(self.findings.before)[:_SHOWN_COLUMNS]
        if not len(columns):
            raise InputError("No columns were given. Name some, or leave `columns` out.")
        return self._variables([columns] if isinstance(columns, str) else columns)

    def _variables(self, columns: Sequence[str | int]) -> list[Variable]:
        origins = self.encoding.origins()
        wanted = (origins[k] for name in columns for k in self.encoding.positions([name]))
        return histograms.of(self.evidence, self.encoding, list(dict.fromkeys(wanted)))
