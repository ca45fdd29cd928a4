"""The checks as a verdict and a few lines."""

from dataclasses import dataclass
from html import escape

import numpy as np

from dratio._checks import concerns, verdict
from dratio._checks.checks import Checks
from dratio._checks.disclosure import Disclosure

_HEADLINES = {
    "good": "The weights can be trusted to balance these columns, as far as the checks can tell.",
    "no shift": "No shift was found in these columns, so they call for little or no weighting.",
    "caution": "Use these weights with care.",
    "unreliable": "Do not trust these weights.",
}
_SCOPE = "They cannot see other columns, nor a change in how an outcome depends on these."
_LEVEL = 0.05
_MOST_NAMED = 3
_NEARLY_FLAT = 0.9
"""Weights that keep less of the effective size than this do not agree that there is no shift."""
_BELIEVED = 0.75
"""A stack's learners get shares only for a gain on held-out rows. So much of one is a shift."""


@dataclass(frozen=True, repr=False)
class Summary:
    verdict: str
    """One of "good", "no shift", "caution" and "unreliable"."""
    concerns: tuple[str, ...]
    facts: tuple[str, ...]

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]

    def disclosed(self, disclosure: Disclosure) -> "Summary":
        return Summary(self.verdict, disclosure.lines(self.concerns), disclosure.lines(self.facts))

    def __repr__(self) -> str:
        lines = [
            *(f"  ! {line}" for line in self.concerns),
            *(f"  - {line}" for line in self.facts),
        ]
        return "\n".join([self.headline, *lines])

    def _repr_html_(self) -> str:
        items = [f"<li><strong>{escape(line)}</strong></li>" for line in self.concerns]
        items += [f"<li>{escape(line)}</li>" for line in self.facts]
        return f"<h3>{self.headline}</h3><ul>{''.join(items)}</ul>"


def _shift(checks: Checks) -> str:
    found, p_value = checks.findings, checks.p_value
    finding = "differ" if p_value <= _LEVEL else "do not clearly differ"
    shown = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    text = f"Source and target {finding} ({checks.test_name}, {shown})."
    parts = [
        f"{name!r} {100 * shift.size:.0f} points before, {100 * found.after[name].size:.0f} after"
        for name, shift in list(found.before.items())[:_MOST_NAMED]
        if shift.size > 0 and shift.p_value < _LEVEL / len(found.before) and p_value <= _LEVEL
    ]
    return f"{text} Imbalance: {'; '.join(parts)}." if parts else text


def _size(checks: Checks) -> str:
    n, size = int(checks["n_source"]), float(checks["ess"])
    return (
        f"Effective sample size {size:,.0f} of {n:,} rows (Kish design effect of the weights "
        f"{n / size:.2f}). The largest weight is "
        f"{checks['largest_weights'][0]:.1f} times the mean."
    )


def _removed(checks: Checks) -> list[str]:
    """The shift is the AUC's excess over one half. "At least" allows two standard errors."""
    before, after = checks.findings.classifier
    if not before.is_clear or np.isnan(after.auc):
        return []
    removed, least = (1 - (after.excess + k * after.error) / before.excess for k in (0, 2))
    return [
        f"The weights removed {max(removed, 0):.0%} "
        f"({f'at least {least:.0%}' if least >= 0.005 else 'perhaps none'}) of the shift that a "
        f"classifier detects on held-out rows: AUC {before.auc:.2f} before, {after.auc:.2f} after."
    ]


def summarise(checks: Checks) -> Summary:
    """Sizes decide the verdict. A p-value only keeps chance from passing for a size."""
    is_shifted = bool(checks.p_value <= _LEVEL or checks.unequal_means("before").any())
    shares = checks.diagnostics.get("learner_share")
    is_fitted = checks.size_kept < _NEARLY_FLAT or (shares is not None and shares.sum() > _BELIEVED)
    found = concerns.of(checks, is_shifted, is_calm := not (is_shifted or is_fitted))
    return Summary(
        verdict.decide(found, "no shift" if is_calm else "good"),
        tuple(concern.message for concern in found),
        (_shift(checks), *_removed(checks), _size(checks), f"{checks.blind_spot} {_SCOPE}"),
    )
