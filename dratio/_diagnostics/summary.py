"""The checks as a verdict in plain words."""

from dataclasses import dataclass
from html import escape

import numpy as np
import xarray as xr

from dratio._diagnostics import concerns
from dratio._diagnostics.concerns import Case, percent, points
from dratio._diagnostics.dataset import overlap_message
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.shift_test import LEVEL

_HEADLINES = {
    "good": "The weights can be trusted to balance these columns, as far as the checks can tell.",
    "no shift": "No shift was found in these columns, so they call for little or no weighting.",
    "caution": "Use these weights with care.",
    "unreliable": "Do not trust these weights.",
}
_UNSEEN = (
    "Weights cannot see a change in how an outcome depends on these columns, "
    "nor a difference in any other column."
)
_NEARLY_FLAT = 0.9
"""Weights that keep less of the effective size than this do not agree that there is no shift."""
_BELIEVED = 0.5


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


def _test(case: Case) -> str:
    p_value = case.findings.p_value
    finding = "differ" if p_value <= LEVEL else "do not clearly differ"
    if not isinstance(case.evidence, Evidence):
        return f"The source and the margins {finding} (chi-squared tests, p = {p_value:.3g})."
    return f"The samples {finding} as wholes (p = {p_value:.3g})."


def _columns(case: Case) -> list[str]:
    shifts = case.findings.shifts
    clear = shifts[(shifts["p_before"] < LEVEL / len(shifts)) & (shifts["before"] > 0)]
    if clear.empty or case.findings.p_value > LEVEL:
        return []
    parts = [
        f"{row.column!r} ({100 * row.before:.0f} to {100 * row.after:.0f})"
        for row in clear.head(3).itertuples()
    ]
    return [f"Largest shifts, in points before and after weighting: {', '.join(parts)}."]


def _size(diagnostics: xr.Dataset) -> str:
    n, size = int(diagnostics["n_source"]), float(diagnostics["ess"])
    return (
        f"The {n:,} weighted rows are worth {size:,.0f} equal ones, a design effect of "
        f"{n / size:.2f}. The largest weight is {float(diagnostics['largest_weights'][0]):.1f} "
        "times the average."
    )


def _of_rows(case: Case, evidence: Evidence) -> list[str]:
    diagnostics, found = case.diagnostics, case.findings
    before, was = concerns.worst_mean(diagnostics, "smd_before")
    after, worst = concerns.worst_mean(diagnostics, "smd_after")
    facts = []
    if not np.isnan(found.p_values["trees"]):
        facts.append(
            f"Trees, judged on new rows, tell the samples apart by "
            f"{points(max(found.trees_before, 0))} before weighting and "
            f"{max(100 * found.trees_after, 0):.0f} after, give or take "
            f"{max(200 * found.trees_error, 1):.0f}."
        )
    return [
        *facts,
        f"Distance to the target (MMD): {float(diagnostics['mmd_before']):.3f} before, "
        f"{float(diagnostics['mmd_after']):.3f} after.",
        f"Largest gap in a mean, in standard deviations: {before:.2f} before ({was!r}), "
        f"{after:.2f} after ({worst!r}).",
        f"{percent(float(diagnostics['uncovered_share']))} of the target "
        f"({evidence.target.moments.rows:,} rows) is clearly beyond the source's reach.",
    ]


def _facts(case: Case) -> tuple[str, ...]:
    if isinstance(case.evidence, Evidence):
        rest = _of_rows(case, case.evidence)
    else:
        rest = [
            "The target is known by its margins alone. The shape of its numbers, how its columns "
            "go together, and its overlap with the source could not be checked."
        ]
    return (_test(case), *_columns(case), _size(case.diagnostics), *rest, _UNSEEN)


def _fit_finds_a_shift(case: Case) -> bool:
    """A stack's learners get shares only for a gain on held-out rows."""
    shares = case.diagnostics.get("learner_share")
    return case.size_kept < _NEARLY_FLAT or (shares is not None and float(shares.sum()) > _BELIEVED)


def summarise(case: Case) -> Summary:
    """Sizes decide the verdict. A p-value only keeps chance from passing for a size."""
    uncovered = overlap_message(case.diagnostics)
    is_shifted = bool(
        case.findings.p_value <= LEVEL or concerns.clear_mean_gaps(case, "before").any()
    )
    found = [uncovered] if uncovered else []
    found += concerns.of_size(case, is_shifted) + concerns.of_balance(case)
    left_out = concerns.of_columns_left_out(case.encoding)
    outliers = concerns.outlier_messages(case.evidence, case.encoding)
    if uncovered or float(case.diagnostics["ess"]) < 10:
        verdict = "unreliable"
    elif found:
        verdict = "caution"
    elif is_shifted or _fit_finds_a_shift(case):
        verdict = "good"
    elif left_out:  # The shift may lie in what was not looked at.
        verdict = "caution"
    else:
        verdict = "no shift"
    return Summary(verdict, (*found, *left_out, *outliers), _facts(case))
