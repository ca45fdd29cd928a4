"""Each reason to doubt a set of weights, with its threshold and its advice."""

from typing import Literal

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import listed
from dratio._diagnostics import outliers, verdict
from dratio._diagnostics.checks import Checks
from dratio._diagnostics.dataset import overlap_message
from dratio._diagnostics.evidence import CHECK_ROWS
from dratio._diagnostics.segments import TOO_FAR
from dratio._diagnostics.verdict import Concern, Problem

_LARGE_SMD = 0.1
"""The usual limit on a standardised mean difference."""
_LARGE_SHARE = 0.03
"""A rare level is many of its small deviations off when it is hardly off at all."""
_LARGE_AUC = 0.07
"""Above 0.5. Trees add up many small imbalances, so this is about 10 points in one segment."""
_NOTABLE_AUC = 0.035
"""Above 0.5. It counts if it is also a third of the excess before weighting, since trees that see
only part of a shift see only part of what is left."""
_MMD_NOISES = 1.5
"""With no shift the MMD is under the root of 1/n + 1/m, and seldom this many times that."""
_LEAST_SIZE_SHARE = 0.1
_COSTLY = 0.5
"""Weights that keep less of the effective size than this need a shift to justify them."""
_MANY_COPIES = 1.2
"""Fewer change a standard error by under a tenth."""
_MOST_NAMED = 3


def _points(share: float) -> str:
    count = round(100 * share)
    return "1 point" if count == 1 else f"{count} points"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"


def unequal_means(checks: Checks, when: Literal["before", "after"]) -> Array:
    """For each feature, its standardised mean difference if that is large and clear, or else 0."""
    evidence, diagnostics = checks.evidence, checks.diagnostics
    sizes = np.nan_to_num(np.abs(diagnostics[f"smd_{when}"].values))
    noise = sum(1 / rows for rows in checks.effective_rows)
    if evidence.has_rows:
        wanted = evidence.target.moments
        is_share = np.isclose(wanted.variance, wanted.mean * (1 - wanted.mean), 1e-6, 0)
        is_near = np.abs(diagnostics[f"mean_{when}"].values - wanted.mean) < _LARGE_SHARE
        sizes = np.where(is_share & is_near, 0.0, sizes)
    elif when == "after":
        noise = 0.0  # Raking leaves nothing to chance.
    # The largest of many differences is not zero even between two samples of one population.
    chance = np.sqrt(2 * np.log(100 * len(sizes)) * noise)
    return np.where(sizes > max(_LARGE_SMD, chance), sizes, 0.0)


def _of_size(checks: Checks, is_shifted: bool) -> list[Concern]:
    mine, theirs = checks.effective_rows
    size = checks.size_kept * mine
    noisy = f"The effective sample size is only {size:,.0f}, so estimates will be noisy. " + (
        "DensityRatio's min_ess trades some balance for more."
        if checks.size_kept < _COSTLY
        else "Collect more source rows."
    )
    if size < verdict.FEW_ROWS or checks.diagnostics["ess_share"] < _LEAST_SIZE_SHARE:
        return verdict.of_effective_size(size, noisy) or [Concern(Problem.NOISY_WEIGHTS, noisy)]
    if theirs < verdict.FEW_ROWS:
        few = f"The target is worth only {theirs:,.0f} rows, too few to show a shift. Collect more."
        return [Concern(Problem.FEW_ROWS, few)]
    if not is_shifted and checks.size_kept < _COSTLY:
        costly = (
            f"No test finds a shift, yet the weights cost {1 - checks.size_kept:.0%} of the "
            "effective size. They may be fitting noise: consider using none."
        )
        return [Concern(Problem.NOISY_WEIGHTS, costly)]
    return []


def _of_kernel_distance(checks: Checks) -> list[str]:
    """A shift that is spread thinly over very many columns shows only here."""
    before, after = (float(checks.diagnostics[name]) for name in ("mmd_before", "mmd_after"))
    if not after > before / 2:
        return []
    sides = zip(
        (checks.evidence.source, checks.evidence.target), checks.findings.copies, strict=True
    )
    noise = (
        sum(k / effective_size(side.sample.head(CHECK_ROWS).shares()) for side, k in sides) ** 0.5
    )
    message = f"The kernel distance (MMD) is {after:.3f} after weighting, and was {before:.3f}."
    return [message] if after > _MMD_NOISES * noise else []


def _imbalances(checks: Checks) -> list[str]:
    """What is left in a segment, in columns and in pairs; or failing those, anywhere."""
    found = checks.findings
    messages = [
        f"The rows where {row.rule} are {percent(row.weighted)} of the weighted source and "
        f"{percent(row.target)} of the target."
        for row in found.listed[:1]
        if row.is_missed
    ]
    off = sorted(found.unbalanced, key=lambda name: found.after[name].order())
    parts = [f"{n!r} by {_points(found.after[n].size)}, in {found.after[n].respect}" for n in off]
    if parts:
        more = f"; and {len(parts) - _MOST_NAMED} more" if len(parts) > _MOST_NAMED else ""
        messages.append(f"Still off the target: {'; '.join(parts[:_MOST_NAMED])}{more}.")
    before, after = found.classifier
    large = min(_LARGE_AUC + after.error, max(_NOTABLE_AUC, before.excess / 3))
    if not messages and after.is_clear and after.excess > large:
        messages.append(
            f"A classifier still tells the weighted source from the target (AUC {after.auc:.2f})."
        )
    return messages or _of_kernel_distance(checks)


def _of_balance(checks: Checks) -> list[Concern]:
    diagnostics, messages = checks.diagnostics, _imbalances(checks)
    if messages:
        is_default = checks.estimator == "DensityRatio" or not checks.evidence.has_rows
        loosen = "If that matters, loosen any limit on the weights, or collect more source rows."
        messages = [" ".join([*messages, loosen if is_default else "Try dratio.DensityRatio()."])]
    is_named = np.isin(diagnostics["column"].values, checks.findings.unbalanced)
    sizes = np.where(is_named, 0.0, unequal_means(checks, "after"))
    if sizes.any():
        worst = diagnostics.isel(feature=sizes.argmax())
        is_covered = not worst["outside_share"] > TOO_FAR / 10
        messages.append(
            f"The mean of {worst['feature'].item()!r} is still {sizes.max():.2f} standard "
            "deviations from the target's. If it matters, "
            + ("use match_means (--match-means)." if is_covered else "narrow the target.")
        )
    return [Concern(Problem.IMBALANCE, message) for message in messages]


def _of_copies(checks: Checks) -> list[Concern]:
    sides = zip(("source", "target"), checks.findings.copies, checks.effective_rows, strict=True)
    return [
        Concern(
            Problem.REMARK,
            f"The {side} repeats its rows, and is worth about {rows:,.0f} independent ones. The "
            "checks count a row's copies as its weight. If they are a slip, drop the duplicates.",
        )
        for side, copies, rows in sides
        if copies > _MANY_COPIES
    ]


def _of_columns_left_out(encoding: Encoding) -> list[Concern]:
    by_reason: dict[str, list[str]] = {}
    for name, why in encoding.left_out:
        by_reason.setdefault(why, []).append(name)
    messages = (
        f"Column {names[0]!r} was left out, and so neither weighted nor checked: {why}."
        if len(names) == 1
        else f"Columns {listed(names)} were left out, and so neither weighted nor checked. "
        f"For each, {why}."
        for why, names in by_reason.items()
    )
    advice = "Mend that, or name the columns to use."
    return [Concern(Problem.UNCHECKED_COLUMN, f"{message} {advice}") for message in messages]


def of(checks: Checks, is_shifted: bool) -> list[Concern]:
    """The worst first."""
    uncovered = overlap_message(checks.diagnostics)
    return [
        *([Concern(Problem.NO_OVERLAP, uncovered)] if uncovered else []),
        *_of_size(checks, is_shifted),
        *_of_balance(checks),
        *_of_copies(checks),
        *_of_columns_left_out(checks.encoding),
        *(Concern(Problem.REMARK, m) for m in outliers.messages(checks.evidence, checks.encoding)),
    ]
