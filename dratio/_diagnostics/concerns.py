"""Each reason to doubt a set of weights, with its threshold and its advice."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.schema.columns import listed
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import outliers
from dratio._diagnostics.evidence import CHECK_ROWS, AnyEvidence, Evidence, Findings
from dratio._diagnostics.segments import TOO_FAR

_MEAN_GAP = 0.1
_SHARE_GAP = 0.03
_TREES_GAP = 0.1
"""Trees add up many small gaps, so they are allowed more than one segment is."""
_MOST_NAMED = 2


@dataclass(frozen=True)
class Case:
    """All that is known of one fit."""

    evidence: AnyEvidence
    encoding: Encoding
    diagnostics: xr.Dataset
    findings: Findings
    estimator: str

    @property
    def size_kept(self) -> float:
        """The effective size, as a share of that under the design weights alone."""
        return float(self.diagnostics["ess"]) / self.evidence.source.moments.effective_rows

    @property
    def advice(self) -> str:
        if self.estimator == "DensityRatio" or not isinstance(self.evidence, Evidence):
            return "If that matters, loosen any limit on the weights, or collect more source rows."
        return "Try dratio.DensityRatio()."


def points(share: float) -> str:
    count = round(100 * share)
    return "1 point" if count == 1 else f"{count} points"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"


def worst_mean(diagnostics: xr.Dataset, name: str) -> tuple[float, str]:
    sizes = np.nan_to_num(np.abs(diagnostics[name].values))
    return float(sizes.max()), str(diagnostics["feature"].values[sizes.argmax()])


def clear_mean_gaps(case: Case, when: Literal["before", "after"]) -> Array:
    """For each feature, its gap in standard deviations if that is large and clear, or else 0."""
    evidence, diagnostics = case.evidence, case.diagnostics
    sizes = np.nan_to_num(np.abs(diagnostics[f"smd_{when}"].values))
    noise = 1 / evidence.source.moments.effective_rows
    if isinstance(evidence, Evidence):
        wanted = evidence.target.moments
        noise += 1 / wanted.effective_rows
        # A rare level is many of its small deviations off when it is hardly off at all.
        is_share = np.isclose(wanted.variance, wanted.mean * (1 - wanted.mean), 1e-6, 0)
        is_near = np.abs(diagnostics[f"mean_{when}"].values - wanted.mean) < _SHARE_GAP
        sizes = np.where(is_share & is_near, 0.0, sizes)
    elif when == "after":
        noise = 0.0
    # The largest of many differences is not zero even between two samples of one population.
    chance = np.sqrt(2 * np.log(100 * len(sizes)) * noise)
    return np.where(sizes > max(_MEAN_GAP, chance), sizes, 0.0)


def of_size(case: Case, is_shifted: bool) -> list[str]:
    n, size = int(case.diagnostics["n_source"]), float(case.diagnostics["ess"])
    if size < 30 or size < 0.1 * n:
        message = f"The weighted sample is worth only {size:,.0f} rows, so estimates will be noisy."
        if case.size_kept < 0.5:
            message += " DensityRatio's min_ess trades some balance for more."
        return [message]
    if isinstance(case.evidence, Evidence):
        target_size = case.evidence.target.moments.effective_rows
        if target_size < 30:
            return [f"The target is worth only {target_size:,.0f} rows, too few to show a shift."]
    if not is_shifted and case.size_kept < 0.5:
        return [
            f"No test finds a shift, yet the weights cost {1 - case.size_kept:.0%} of the "
            "effective size. They may be fitting noise."
        ]
    return []


def _of_segments(found: Findings) -> list[str]:
    return [
        f"The rows where {row.rule} are {percent(row.weighted)} of the weighted source and "
        f"{percent(row.target)} of the target."
        for row in found.segments.iloc[list(found.missed[:_MOST_NAMED])].itertuples()
    ]


def _of_columns(case: Case) -> tuple[list[str], list[str]]:
    """The messages, and the columns that they cover."""
    shifts = case.findings.shifts
    is_off = shifts["after"] > TOO_FAR
    if isinstance(case.evidence, Evidence):
        is_off &= shifts["p_after"] < 0.02 / len(shifts)
    off = shifts[is_off].sort_values("after", ascending=False, kind="stable")
    covered = list(off["column"])
    # Both columns of a pair have its gap, and one message serves.
    off = off[~(off["left_in"].str.startswith("how it goes") & off["after"].round(9).duplicated())]
    messages = [
        f"Column {row.column!r} still differs from the target by {points(row.after)}, "
        f"in {row.left_in}."
        for row in off.head(_MOST_NAMED).itertuples()
    ]
    if len(off) > _MOST_NAMED:
        messages.append(f"Also still off: {listed(list(off['column'][_MOST_NAMED:]), 5)}.")
    return messages, covered


def _of_crossed(found: Findings, covered: list[str]) -> list[str]:
    return [
        f"The table of {first!r} by {second!r} still differs from the target's by about "
        f"{points(gap)}."
        for first, second, gap in found.crossed
        if first not in covered and second not in covered
    ][:1]


def _of_means(case: Case, covered: list[str]) -> list[str]:
    diagnostics = case.diagnostics
    is_covered = diagnostics["column"].to_series().isin(covered).to_numpy()
    sizes = np.where(is_covered, 0.0, clear_mean_gaps(case, "after"))
    if not sizes.any():
        return []
    worst = int(sizes.argmax())
    size, name = sizes[worst], str(diagnostics["feature"].values[worst])
    message = f"Column {name!r} still differs from the target by {size:.2f} standard deviations."
    if diagnostics["outside_share"].values[worst] < 0.005:
        message += " If its mean matters, use match_means (--match-means)."
    return [message]


def _of_wholes(case: Case, evidence: Evidence) -> list[str]:
    found, messages = case.findings, []
    # Trees that see only part of a shift also see only part of what is left of it.
    large = min(_TREES_GAP + found.trees_error, max(TOO_FAR, found.trees_before / 3))
    if found.trees_after > max(large, 3 * found.trees_error):
        messages.append(
            "Trees can still tell the weighted source from the target, "
            f"by {points(found.trees_after)}."
        )
    before, after = (float(case.diagnostics[name]) for name in ("mmd_before", "mmd_after"))
    samples = (side.sample.head(CHECK_ROWS) for side in (evidence.source, evidence.target))
    noise = sum(1 / effective_size(block.shares()) for block in samples) ** 0.5
    if after > 1.1 * before + noise / 2:
        messages.append("The weights move the sample away from the target.")
    elif after > max(before / 2, 1.5 * noise):
        messages.append("Most of the distance to the target remains.")
    return messages


def of_balance(case: Case) -> list[str]:
    """What the weights leave. The advice comes once, after the first."""
    of_columns, covered = _of_columns(case)
    messages = [*_of_segments(case.findings), *of_columns, *_of_crossed(case.findings, covered)]
    if isinstance(case.evidence, Evidence):
        messages += _of_wholes(case, case.evidence)
    if messages:
        messages[0] += f" {case.advice}"
    return messages + _of_means(case, covered)


def of_columns_left_out(encoding: Encoding) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, why in encoding.left_out:
        by_reason.setdefault(why, []).append(name)
    return [
        f"Column {names[0]!r} was left out, and so neither weighted nor checked: {why}."
        if len(names) == 1
        else f"Columns {listed(names)} were left out, and so neither weighted nor checked. "
        f"For each, {why}."
        for why, names in by_reason.items()
    ]


def outlier_messages(evidence: AnyEvidence, encoding: Encoding) -> list[str]:
    found = outliers.messages(evidence.source, "source", encoding)
    if isinstance(evidence, Evidence):
        found += outliers.messages(evidence.target, "target", encoding)
    return found
