"""The report: what was weighted to what, the verdict, and the evidence for it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from html import escape

import numpy as np

from dratio._checks import cuts
from dratio._checks.checks import Checks
from dratio._checks.diagnostics import overlap_message
from dratio._checks.evidence import Side
from dratio._checks.histograms import Variable
from dratio._checks.summary import summarise
from dratio._core.records import Array
from dratio._data.columns import code_of
from dratio._engine import summaries
from dratio._learn.calibration.constraints import Constraints
from dratio._write.pages import markup, plots
from dratio._write.pages.markup import image, paragraph, table

_ALL_VARIABLES = 60
"""Up to this many variables are all shown. Beyond that, only the most shifted are."""
_SOME_VARIABLES = 12
_SHIFT_ROWS = 20
_NAME_IN_RULE = re.compile(r"(?:^|(?<= and ))\S+(?: x \S+)*(?= )")
_AT_BOUND = 0.005
"""A weight within this share of a bound is counted as at it."""


def _share(value: float) -> str:
    return "" if np.isnan(value) else f"{100 * value:.1f}"


def _difference(value: float, wanted: float) -> str:
    """The difference of the two figures as they are printed."""
    points = round(float(_share(value)) - float(_share(wanted)), 1)
    return f"{points:+.1f}".replace("-", "\u2212") if points else "0.0"


def _described(side: Side) -> str:
    moments = side.moments
    text = f"{moments.rows:,} rows"
    if moments.effective_rows < 0.999 * moments.rows:
        text += f"; effective size {moments.effective_rows:,.0f} under their design weights"
    return f"{side.name}: {text}" if side.name else text


def _titles(checks: Checks) -> Callable[[str], str]:
    """A function that gives a column's label in its file, or else its name.

    It takes crossings too.
    """
    labels = {column.name: column.label for column in checks.encoding.columns}
    counts = Counter(labels.values())
    titles = {
        name: label if counts[label] == 1 else f"{label} ({name})"
        for name, label in labels.items()
        if label
    }
    return lambda name: " x ".join(titles.get(part, part) for part in name.split(" x "))


def _trimming(constraints: Constraints, weights: Array, by_group: bool) -> str:
    """Describe the bounds on the weights.

    Groups that were weighted on their own each have their own.
    """
    low, high = constraints.weight_bounds or (0.0, np.inf)
    least, most = np.nanmin(weights), np.nanmax(weights)
    mean, said = "its group's mean" if by_group else "the mean", []
    for word, bound in ("below", low), ("above", high):
        if 0 < bound < np.inf:
            rows = int((np.abs(weights / bound - 1) < _AT_BOUND).sum())
            counted = "" if by_group else f" (rows at that bound: {rows:,})"
            said.append(f"No weight may be {word} {bound:g} times {mean}{counted}.")
    if most > constraints.cap / 2:  # A cap that is far above every weight trims nothing.
        said.append(f"The ratio is capped at {constraints.cap:g}.")
    if constraints.min_ess is not None:
        said.append(f"The effective size is kept above {constraints.min_ess:.0%} of the rows.")
    found = f"The weights run from {least:,.2f} to {most:,.2f} times their mean."
    return " ".join([*(said or ["None."]), found])


def margin_of_error(effective_size: float) -> float:
    """The 95% margin of error of a share of one half, in percentage points."""
    return 98 / effective_size**0.5


def survey_facts(
    weights: Array,
    size: float,
    constraints: Constraints,
    total: float | None,
    by_group: bool = False,
) -> dict[str, str]:
    """What a survey's methods statement says of its weights. `size` is their effective size."""
    rows = int((~np.isnan(weights)).sum())
    scale = f"The weights have a mean of 1, and sum to the {rows:,} rows."
    if total is not None:
        scale = (
            f"The weights sum to {total:,.10g}, so their mean is {markup.cell(total / rows)}. "
            "This report shows them as multiples of that mean."
        )
    margin = margin_of_error(size)
    points = f"{margin:.1f}" if margin >= 1 else f"{margin:.2g}"
    return {
        "Margin of error": f"\u00b1{points} points at 95%, for a share of 50% of all rows. It "
        "allows for the weights, but not for clusters or strata.",
        "Trimming": _trimming(constraints, weights, by_group),
        "Scale": scale,
    }


def _inputs(checks: Checks, constraints: Constraints, total: float | None) -> str:
    evidence, diagnostics = checks.evidence, checks.diagnostics
    target, method = _described(evidence.target), checks.estimator
    title = _titles(checks)
    if not evidence.has_rows:
        names = evidence.margins["variable"].unique()
        target = f"Margins of {'; '.join(map(title, names))}"
        method = f"Raking to {len(names)} margin{'s' * (len(names) > 1)}"
    columns = list(map(title, dict.fromkeys(checks.encoding.column_origins())))
    more = f" and {len(columns) - 20:,} more" if len(columns) > 20 else ""
    rows = {
        "Source": _described(evidence.source),
        "Target": target,
        "Columns": "; ".join(columns[:20]) + more if checks.encoding.names else f"{len(columns):,}",
        "Method": method,
        "Effective sample size": f"{float(diagnostics['ess']):,.0f} rows",
        "Kish design effect of the weights": f"{float(diagnostics['design_effect']):.2f}",
    }
    size = float(diagnostics["ess"])
    return markup.facts(rows | survey_facts(evidence.weights, size, constraints, total))


def _shifts(checks: Checks) -> str:
    shifts, title = checks.findings.shifts, _titles(checks)
    shown = shifts if len(shifts) <= _ALL_VARIABLES else shifts.head(_SHIFT_ROWS)
    text = "Imbalance is the share of rows that must move for a column to match the target."
    if checks.evidence.has_rows:
        text += " It is corrected for sampling noise, and is 0 where chance could explain it."
    if len(shown) < len(shifts):
        text += f" These are the {len(shown)} most shifted of {len(shifts):,} columns."
    rows = (
        (title(row.column), _share(row.before), row.differs_in, _share(row.after), row.left_in)
        for row in shown.itertuples()
    )
    header = ["Column", "Before, points", "Differs in", "After, points", "Still differs in"]
    picture = image(
        plots.shifts(checks, title), "Each column's imbalance before and after weighting"
    )
    return paragraph(text) + table(header, rows, (0, 2, 4)) + picture


def _segments(checks: Checks) -> str:
    segments, title = checks.findings.segments, _titles(checks)
    if segments.empty:
        return paragraph("No short rule picks out rows whose share clearly differs.")
    header = ["Rows where", "Source, %", "Weighted, %", "Target, %", "Off by, points"]
    rows = [
        [
            _NAME_IN_RULE.sub(lambda name: title(name[0]), checks.disclosure.text(r.rule)),
            *map(_share, (r.source, r.weighted, r.target)),
            _difference(r.weighted, r.target),
        ]
        for r in segments.itertuples()
    ]
    if not checks.evidence.has_rows:
        return paragraph("The levels that were furthest from their margins.") + table(header, rows)
    for row, margin in zip(rows, segments["margin"], strict=True):
        row[-1] += f" \u00b1 {_share(margin)}"
    text = (
        "Half of the rows picked these rules, and the other half measured them. "
        "The margins of error are for 95%."
    )
    return paragraph(text) + table(header, rows)


def _means(variable: Variable) -> str:
    if variable.means is None:
        return ""
    texts = [markup.cell(mean) or "none" for mean in variable.means]
    if variable.is_date:
        texts = [cuts.written(mean, True)[:10] for mean in variable.means]
    text = "Mean: source {}, weighted {}, target {}.".format(*texts)
    if variable.is_sampled:
        text += " The means are of all rows, and the shares of a random sample."
    return paragraph(text, "aside")


def _variable(variable: Variable) -> str:
    header = ["", "Source %", "Weighted %", "Target %", "Off before", "Off after"]
    rows = [
        [label, *map(_share, shares), *(_difference(own, shares[2]) for own in shares[:2])]
        for label, shares in zip(variable.labels, variable.shares, strict=True)
    ]
    body = ""
    if rows:
        picture = image(plots.columns([variable], titled=False), f"Shares of {variable.name}")
        body = f'<div class="pair">{table(header, rows)}{picture}</div>'
    return f"<section><h3>{escape(variable.name)}</h3>{_means(variable)}{body}</section>"


def _as_in_its_file(variable: Variable, checks: Checks) -> Variable:
    """The variable with its column's label, and its levels labelled and in their codes' order."""
    columns = (each for each in checks.encoding.columns if each.name == variable.name)
    labels = dict(column.value_labels) if (column := next(columns, None)) else {}
    names = [x if x in labels.values() else labels.get(x, x) for x in variable.labels]
    ranks = {label: rank for rank, label in enumerate(labels.values())}
    is_category = column is not None and column.kind == "category"
    if column is not None and is_category:
        codes = {level: code_of(column, level) for level in column.levels}
        if not np.isnan(list(codes.values())).any():
            ranks = {level: k for k, level in enumerate(sorted(codes, key=codes.__getitem__))}
    order = sorted(range(len(names)), key=lambda k: is_category * ranks.get(names[k], len(ranks)))
    title, shares = _titles(checks)(variable.name), variable.shares[order]
    return replace(variable, name=title, labels=[names[k] for k in order], shares=shares)


def _variables(checks: Checks) -> str:
    names = list(checks.findings.shifts["column"])
    text = "The most shifted come first. Differences are from the target, in percentage points."
    if len(names) > _ALL_VARIABLES:
        text += f" These are the first {_SOME_VARIABLES} of {len(names):,}."
        names = names[:_SOME_VARIABLES]
    if len(checks.encoding.column_origins()) > len(set(checks.encoding.column_origins())):
        text += " A vector is shown by its most shifted part."
    shown = (_as_in_its_file(each, checks) for each in checks.variables(names))
    return paragraph(text) + "".join(map(_variable, shown))


def _overlap(checks: Checks) -> str:
    diagnostics = checks.diagnostics
    text = overlap_message(diagnostics)
    if not checks.evidence.has_rows:
        return paragraph(
            text or "Margins cannot show whether the source has rows wherever the target does."
        )
    share = float(diagnostics["uncovered_share"])
    text = text or f"{share:.1%} of the target lies in regions that the source does not reach."
    outside = diagnostics["outside_share"].to_series()
    outside = outside[~outside.index.isin(checks.disclosure.features)].nlargest(8)
    rows = [(name, _share(value)) for name, value in outside.items() if value >= 0.005]
    header = ["Column", "Target beyond the source's range, %"]
    return paragraph(text) + (table(header, rows) if rows else "")


def _weights(checks: Checks) -> str:
    evidence = checks.evidence
    quantiles = summaries.quantiles(evidence.weights, [0, 0.05, 0.5, 0.95, 1])
    header = ["Smallest", "5th percentile", "Median", "95th percentile", "Largest"]
    body = table(header, [[f"{value:,.2f}" for value in quantiles]], ())
    body += image(plots.weights(checks), "A histogram of the weights")
    if evidence.has_rows:
        body += image(plots.tradeoff(checks), "Balance against effective size")
    return body


def render(
    checks: Checks,
    settings: Mapping[str, str | float],
    notes: Sequence[str],
    title: str,
    first: Mapping[str, str],
    constraints: Constraints,
    total: float | None = None,
) -> str:
    """A fit's report. `first` are sections before the verdict, and `total` is the weights' sum."""
    summary, notes = summarise(checks).disclosed(checks.disclosure), checks.disclosure.lines(notes)
    sections = {
        "Verdict": markup.verdict(summary),
        "Notes": "".join(paragraph(note) for note in notes if note not in summary.concerns),
        "Shifts": _shifts(checks),
        "Segments": _segments(checks),
        "Variables": _variables(checks),
        "Overlap": _overlap(checks),
        "Weights": _weights(checks),
        "Settings": markup.facts(settings),
    }
    top = _inputs(checks, constraints, total)
    return markup.page(title, top, [*first.items(), *sections.items()])
