"""Each reason to doubt a set of weights, with its threshold and its advice."""

import numpy as np

from dratio._checks import kernel, outliers, verdict
from dratio._checks.checks import Checks
from dratio._checks.diagnostics import overlap_message
from dratio._checks.segments import TOO_FAR
from dratio._checks.verdict import Concern, Doubt
from dratio._data.encoding import Encoding
from dratio._read.names import listed

_LARGE_AUC = 0.07
"""Above 0.5. Trees add up many small imbalances, so this is about 10 points in one segment."""
_NOTABLE_AUC = 0.035
"""Above 0.5. It counts if it is also a third of the excess before weighting, since trees that see
only part of a shift see only part of what is left."""
_LARGE_MMD, _MMD_NOISES = 0.05, 1.5
"""With no shift the MMD is under the root of 1/n + 1/m, and seldom this many times that."""
_LEAST_SIZE_SHARE = 0.1
_COSTLY = 0.5
"""Weights that keep less of the effective size than this need a shift to justify them."""
_MANY_COPIES = 1.2
"""Fewer change a standard error by under a tenth."""
_MUCH_UNKNOWN = 0.25
_MOST_NAMED = 3
_MIN_ESS = "DensityRatio's min_ess trades some balance for more."
_COLLECT = "Collect more source rows."
_MATCH = "use match_means (--match-means)."
LOOSEN = "If that matters, loosen any limit on the weights, or collect more source rows."


def without_settings(message: str) -> str:
    """The message with advice that holds where the weights have no settings, as for an effect."""
    collect = "collect more source rows where they are few."
    message = message.replace(_MIN_ESS, _COLLECT).replace(_MATCH, collect)
    return message.replace(LOOSEN, f"If that matters, {collect}")


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _of_size(checks: Checks, is_shifted: bool) -> list[Concern]:
    mine, theirs = checks.effective_rows
    size = checks.size_kept * mine
    noisy = f"The effective sample size is only {size:,.0f}, so estimates will be noisy. " + (
        _MIN_ESS if checks.size_kept < _COSTLY else _COLLECT
    )
    if size < verdict.FEW_ROWS or checks["ess_share"] < _LEAST_SIZE_SHARE:
        return verdict.of_effective_size(size, noisy) or [Concern(Doubt.NOISY_WEIGHTS, noisy)]
    if theirs < verdict.FEW_ROWS:
        few = f"The target is worth only {theirs:,.0f} rows, too few to show a shift. Collect more."
        return [Concern(Doubt.FEW_ROWS, few)]
    if not is_shifted and checks.size_kept < _COSTLY:
        costly = (
            f"No test finds a shift, yet the weights cost {1 - checks.size_kept:.0%} of the "
            "effective size. They may be fitting noise: consider using none."
        )
        return [Concern(Doubt.NOISY_WEIGHTS, costly)]
    return []


def _of_kernel_distance(checks: Checks) -> list[str]:
    """A shift that is spread thinly over very many columns shows only here."""
    before, after = (float(checks[name]) for name in ("mmd_before", "mmd_after"))
    sides = checks.evidence.source.moments, checks.evidence.target.moments
    shares = (min(kernel.ROWS / max(side.used_rows, 1), 1) for side in sides)
    noise = sum(1 / (k * rows) for k, rows in zip(shares, checks.effective_rows, strict=True))
    noise *= checks.evidence.design_effects.max()
    message = f"The kernel distance (MMD) is {after:.3f} after weighting, and was {before:.3f}."
    return (
        [message] if after > max(before / 2, np.hypot(_LARGE_MMD, _MMD_NOISES * noise**0.5)) else []
    )


def _imbalances(checks: Checks, is_calm: bool) -> list[str]:
    """What is left in a segment, in columns and in pairs; or failing those, anywhere.

    A segment is the worst of many, so it is put down to chance where all else is calm.
    """
    found = checks.findings
    messages = [
        f"The rows where {row.rule} are {_percent(row.weighted)} of the weighted source and "
        f"{_percent(row.target)} of the target."
        for row in found.listed[:1]
        if row.is_missed and not is_calm
    ]
    off = {name: found.after[name] for name in found.unbalanced}
    parts = [f"{name!r} by {100 * x.size:.0f} points, in {x.respect}" for name, x in off.items()]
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


def _of_balance(checks: Checks, is_calm: bool) -> list[Concern]:
    if messages := _imbalances(checks, is_calm):
        is_default = checks.estimator == "DensityRatio" or not checks.evidence.has_rows
        messages = [" ".join([*messages, LOOSEN if is_default else "Try dratio.DensityRatio()."])]
    is_named = np.isin(checks["column"], checks.findings.unbalanced)
    sizes = np.where(is_named, 0.0, checks.unequal_means("after"))
    if sizes.any():
        is_covered = not checks["outside_share"][worst := sizes.argmax()] > TOO_FAR / 10
        messages.append(
            f"The mean of {checks['feature'][worst]!r} is still {sizes.max():.2f} standard "
            "deviations from the target's. If it matters, "
            + (_MATCH if is_covered else "narrow the target.")
        )
    return [Concern(Doubt.IMBALANCE, message) for message in messages]


def _of_copies(checks: Checks) -> list[Concern]:
    sides = zip(("source", "target"), checks.findings.copies, checks.effective_rows, strict=True)
    return [
        Concern(
            Doubt.REMARK,
            f"The {side} repeats its rows, and is worth about {rows:,.0f} independent ones. The "
            "checks count a row's copies as its weight. If they are a slip, drop the duplicates.",
        )
        for side, copies, rows in sides
        if copies > _MANY_COPIES
    ]


def _of_columns_left_out(encoding: Encoding) -> list[Concern]:
    found = []
    for why in dict.fromkeys(why for _, why in encoding.left_out):
        names = [name for name, reason in encoding.left_out if reason == why]
        which = f"Columns {listed(names)} were" if names[1:] else f"Column {names[0]!r} was"
        message = (
            f"{which} left out, and so neither weighted nor checked: {why}. "
            "Mend that, or name the columns to use."
        )
        found.append(Concern(Doubt.UNCHECKED_COLUMN, message))
    return found


def _of_unknown_values(checks: Checks) -> list[Concern]:
    shares = checks.diagnostics.get("unknown_share")
    return [
        Concern(
            Doubt.IMBALANCE,
            f"Column {name!r} is missing in {share:.0%} of the source, so only the other rows "
            "could be weighted on it.",
        )
        for name, share in ({} if shares is None else shares.to_series()).items()
        if share > _MUCH_UNKNOWN
    ]


def of(checks: Checks, is_shifted: bool, is_calm: bool) -> list[Concern]:
    """The worst first. All is calm if neither a test nor the fit has found a shift."""
    uncovered = overlap_message(checks.diagnostics)
    return [
        *([Concern(Doubt.NO_OVERLAP, uncovered)] if uncovered else []),
        *_of_size(checks, is_shifted),
        *_of_balance(checks, is_calm),
        *_of_unknown_values(checks),
        *_of_copies(checks),
        *_of_columns_left_out(checks.encoding),
        *(Concern(Doubt.REMARK, m) for m in outliers.messages(checks.evidence, checks.encoding)),
    ]
