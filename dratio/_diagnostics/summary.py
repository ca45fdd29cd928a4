"""The diagnostics as a verdict in plain words."""

from dataclasses import dataclass
from html import escape

import numpy as np
import xarray as xr

from dratio._diagnostics.dataset import overlap_message
from dratio._diagnostics.evidence import CHECK_ROWS
from dratio._diagnostics.shift_test import ShiftTest

_HEADLINES = {
    "good": "The weights can be trusted, for the columns that they were given.",
    "no shift": "No shift was found, so the sample needs little or no weighting.",
    "caution": "Use these weights with care.",
    "unreliable": "Do not trust these weights.",
}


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


def _worst(diagnostics: xr.Dataset, name: str) -> tuple[float, str]:
    sizes = np.abs(diagnostics[name].values)
    return float(sizes.max()), str(diagnostics["feature"].values[sizes.argmax()])


def summarise(diagnostics: xr.Dataset, test: ShiftTest) -> Summary:
    n, m = int(diagnostics["n_source"]), int(diagnostics["n_target"])
    size, largest = float(diagnostics["ess"]), float(diagnostics["largest_weights"][0])
    (before, was), (after, worst) = (
        _worst(diagnostics, "smd_before"),
        _worst(diagnostics, "smd_after"),
    )
    distances = float(diagnostics["mmd_before"]), float(diagnostics["mmd_after"])
    # The largest of many differences is not zero even between two samples of one population.
    chance = np.sqrt(2 * np.log(40 * diagnostics.sizes["feature"]) * (1 / n + 1 / m))
    uncovered = overlap_message(diagnostics)
    concerns = [uncovered] if uncovered else []
    if size < 30 or size < 0.1 * n:
        advice = " With a penalty, KMM's min_ess trades some balance for more." * (size < 0.5 * n)
        concerns.append(
            f"The weighted sample is worth only {size:,.0f} rows, so estimates will be "
            f"noisy.{advice}"
        )
    if after > max(0.1, chance):
        movable = (
            diagnostics["outside_share"].values[np.abs(diagnostics["smd_after"].values).argmax()]
            < 0.005
        )
        advice = " If its mean matters, use KMM's match_means (--match-means)." * bool(movable)
        concerns.append(
            f"Column {worst!r} still differs from the target by {after:.2f} standard "
            f"deviations.{advice}"
        )
    noise = (1 / min(n, CHECK_ROWS) + 1 / min(m, CHECK_ROWS)) ** 0.5
    if distances[1] > 1.1 * distances[0] + noise / 2:
        concerns.append("The weights move the sample away from the target.")
    elif distances[1] > max(distances[0] / 2, 1.5 * noise):
        concerns.append(
            "Most of the distance to the target remains. Try KMM's defaults, or its min_ess."
        )
    shifted = test.p_value <= 0.05 or before > chance
    verdict = (
        "unreliable"
        if uncovered or size < 10
        else "caution"
        if concerns
        else "good"
        if shifted
        else "no shift"
    )
    facts = (
        f"The samples {'differ' if test.p_value <= 0.05 else 'do not clearly differ'} as wholes "
        f"(permutation test, p = {test.p_value:.3g}).",
        f"Distance to the target (MMD): {distances[0]:.3f} before, {distances[1]:.3f} after.",
        f"Largest gap in a mean, in standard deviations: {before:.2f} before ({was!r}), "
        f"{after:.2f} after ({worst!r}).",
        f"The {n:,} weighted rows are worth {size:,.0f} equal ones. The largest weight is "
        f"{largest:.1f} times the average.",
        f"{float(diagnostics['uncovered_share']):.0%} of the target's {m:,} rows are clearly "
        "beyond the source's reach.",
    )
    return Summary(verdict, tuple(concerns), facts)
