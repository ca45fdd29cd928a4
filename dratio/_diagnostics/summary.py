"""The checks as a verdict and a few lines."""

from dataclasses import dataclass
from html import escape

import numpy as np

from dratio._diagnostics import concerns, verdict
from dratio._diagnostics.checks import Checks
from dratio._diagnostics.shift_test import LEVEL

_HEADLINES = {
    "good": "The weights can be trusted to balance these columns, as far as the checks can tell.",
    "no shift": "No shift was found in these columns, so they call for little or no weighting.",
    "caution": "Use these weights with care.",
    "unreliable": "Do not trust these weights.",
}
_MARGINS_ALONE = (
    "The target is known by its margins alone. The shape of its numbers, how its columns "
    "go together, and its overlap with the source could not be checked."
)
_SCOPE = (
    "This judges balance, not bias: weights cannot see a change in how an outcome depends on "
    "these columns, nor a difference in any other column."
)
_MOST_NAMED = 3
_NEARLY_FLAT = 0.9
"""Weights that keep less of the effective size than this do not agree that there is no shift."""
_BELIEVED = 0.5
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
    found, p_value = checks.findings, checks.findings.p_value
    finding = "differ" if p_value <= LEVEL else "do not clearly differ"
    test = "two-sample test" if checks.evidence.has_rows else "chi-squared tests"
    text = f"Source and target {finding} ({test}, p = {p_value:.2g})."
    parts = [
        f"{name!r} {100 * found.before[name].size:.0f} to {100 * found.after[name].size:.0f}"
        for name in found.columns[:_MOST_NAMED]
        if found.before[name].size > 0 and found.before[name].p_value < LEVEL / len(found.before)
    ]
    if not parts or p_value > LEVEL:
        return text
    return f"{text} Imbalance before and after weighting, in points: {', '.join(parts)}."


def _size(checks: Checks) -> str:
    n, size = int(checks.diagnostics["n_source"]), float(checks.diagnostics["ess"])
    return (
        f"Effective sample size {size:,.0f} of {n:,} rows (Kish design effect of the weights "
        f"{n / size:.2f}). The largest weight is "
        f"{float(checks.diagnostics['largest_weights'][0]):.1f} times the mean."
    )


def _classifier(checks: Checks) -> list[str]:
    before, after = checks.findings.classifier
    if np.isnan(before.auc) or np.isnan(after.auc):
        return []
    text = (
        f"Classifier test on held-out rows: AUC {before.auc:.2f} before weighting and "
        f"{after.auc:.2f} \u00b1 {max(2 * after.error, 0.01):.2f} after."
    )
    if before.is_clear:
        removed, least = (1 - (after.excess + k * after.error) / before.excess for k in (0, 2))
        text += f" The weights removed {max(removed, 0):.0%} of the shift that it detects"
        text += f" (at least {least:.0%})." if least >= 0.005 else " (perhaps none)."
    return [text]


def _blind_spot(checks: Checks) -> str:
    if not checks.evidence.has_rows:
        return _MARGINS_ALONE
    share = checks.findings.smallest_segment
    where = f"a segment under {concerns.percent(share)} of the rows" if share < 0.5 else "any part"
    return f"The rows checked are too few to show weights that are off twofold in {where}."


def _is_shifted(checks: Checks) -> bool:
    return bool(checks.findings.p_value <= LEVEL or concerns.unequal_means(checks, "before").any())


def summarise(checks: Checks) -> Summary:
    """Sizes decide the verdict. A p-value only keeps chance from passing for a size."""
    is_shifted, shares = _is_shifted(checks), checks.diagnostics.get("learner_share")
    found = concerns.of(checks, is_shifted)
    is_fitted = checks.size_kept < _NEARLY_FLAT or (shares is not None and shares.sum() > _BELIEVED)
    return Summary(
        verdict.decide(found, "good" if is_shifted or is_fitted else "no shift"),
        tuple(concern.message for concern in found),
        (_shift(checks), _size(checks), *_classifier(checks), _blind_spot(checks), _SCOPE),
    )
