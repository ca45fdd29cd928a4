"""The closure report: the verdict on independent rows, their histograms, and the worst pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dratio._checks import closure
from dratio._checks.checks import Checks
from dratio._checks.closure import Binning, Histogram, Pair
from dratio._checks.contrast import Contrast
from dratio._checks.summary import Summary
from dratio._data.problem import Problem
from dratio._write.pages import markup, plots, weights
from dratio._write.pages.plots import _AFTER, _BEFORE, _TARGET, _label

_FIT = "\u03c7\u00b2 / degrees of freedom"
_EDGE_TICKS = 15
"""The most edges that an axis marks, which is enough for all those of uneven bins."""
_LARGEST_PULL = 5


def _mark_bins(axis: Any, binning: Binning) -> None:
    """Mark every level on the axis, and every edge of a number's bins, or every few if many."""
    edges = [place for place in binning.ticks if place % 1]
    step = max(-(-len(edges) // _EDGE_TICKS), 1)
    named = [place for place in binning.ticks if not place % 1]
    places = [*edges[::step], *named]
    texts = [_label(binning.ticks[place], 18) for place in places]
    is_crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts), default=0) > 44
    axis.set_ticks(places, texts, rotation=90 * is_crowded, fontsize=8)
    axis.set_label_text(_label(binning.name))


def _fit(cells: Contrast) -> str:
    statistic, degrees = closure.chi_squared(cells)
    return f"{statistic:,.0f} / {degrees}"


def _histogram(found: Histogram) -> Figure:
    figure, (top, bottom) = plots._axes(5.1, 4.2, rows=2)
    top.get_gridspec().set_height_ratios([5, 2])
    places, edges = np.arange(found.binning.count), np.arange(found.binning.count + 1) - 0.5
    (source, target), weighted = found.before.shares, found.after.shares[0]
    error, target_error = np.sqrt(found.after.sums[4:6])
    points = {"fmt": "o", "color": _AFTER, "markersize": 3, "linewidth": 1}
    top.stairs(100 * target, edges, fill=True, color=_TARGET, alpha=0.7, label="Target")
    top.stairs(100 * source, edges, color=_BEFORE, baseline=None, label="Source")
    top.errorbar(places, 100 * weighted, 100 * error, label="Weighted", **points)
    top.set(ylabel="Share, %", xticks=[], xlim=edges[[0, -1]])
    top.set_title(
        f"{_FIT}: {_fit(found.before)} before, {_fit(found.after)} after",
        fontsize=9,
    )
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)

    base = np.where(target > 0, target, np.nan)
    ratio, band = weighted / base, np.nan_to_num(target_error / base)
    reach = np.clip(1.3 * np.quantile(np.nan_to_num(abs(ratio - 1) + error / base), 0.9), 0.05, 1)
    bottom.stairs(1 + band, edges, baseline=1 - band, fill=True, color=_TARGET, alpha=0.7)
    bottom.axhline(1, color="black", linewidth=0.6)
    bottom.stairs(source / base, edges, color=_BEFORE, baseline=None)
    bottom.errorbar(places, ratio, error / base, **points)
    for side, marker in ((1, "^"), (-1, "v")):
        is_beyond = side * (ratio - 1) > reach
        height = np.full(is_beyond.sum(), 1 + 0.93 * side * reach)
        bottom.plot(places[is_beyond], height, marker, color=_AFTER, markersize=5)
    bottom.set(ylabel="Over target", xlim=edges[[0, -1]], ylim=(1 - reach, 1 + reach))
    _mark_bins(bottom.xaxis, found.binning)
    return figure


def _pair(pair: Pair) -> Figure:
    figure, (axes,) = plots._axes(5.1, 3.8)
    pulls = closure.pulls(pair.cells).reshape(pair.down.count, pair.across.count)
    limits = {"vmin": -_LARGEST_PULL, "vmax": _LARGEST_PULL}
    axes.set_facecolor(_TARGET)
    image = axes.imshow(pulls, "RdBu_r", origin="lower", aspect="auto", **limits)
    _mark_bins(axes.xaxis, pair.across)
    _mark_bins(axes.yaxis, pair.down)
    axes.set_title(f"{_FIT}: {_fit(pair.cells)}", fontsize=9)
    figure.colorbar(image, label="Standard errors", extend="both")
    return figure


def _histograms(checks: Checks, problem: Problem) -> str:
    assert problem.target is not None
    found = closure.of_columns(checks, problem.source, problem.target)
    text = (
        "The columns that are furthest off come first. Each lower panel has the ratio to the "
        "target. Bars are the standard error of the weighted source, and the grey band is that of "
        "the target. A triangle marks a ratio beyond the panel. The end bins hold all rows beyond."
    )
    if len(found) < len(checks.findings.after):
        text += f" These are the first {len(found)} of {len(checks.findings.after):,} columns."
    images = (markup.image(_histogram(x), f"Histogram of {x.binning.name}") for x in found)
    return markup.paragraph(text) + markup.gallery(images)


def _pairs(checks: Checks) -> str:
    if not (found := closure.worst_pairs(checks)):
        return ""
    text = (
        "These pairs are furthest off, beyond what each column is alone. Red cells have more of "
        "the weighted source than of the target, blue cells less, and grey cells too few rows to "
        "tell. Chance alone puts about one cell in twenty beyond 2 standard errors."
    )
    images = (markup.image(_pair(x), f"{x.down.name} by {x.across.name}") for x in found)
    return markup.paragraph(text) + markup.gallery(images)


def render(checks: Checks, problem: Problem, summary: Summary, notes: Sequence[str]) -> str:
    """The closure report.

    For a target of margins alone, it shows margins in place of histograms.
    """
    summary, notes = summary.disclosed(checks.disclosure), checks.disclosure.lines(notes)
    has_rows = checks.evidence.has_rows
    sections = {
        "Verdict": markup.verdict(summary),
        "Notes": "".join(markup.paragraph(note) for note in notes if note not in summary.concerns),
        "Histograms": _histograms(checks, problem) if has_rows else weights._variables(checks),
        "Worst pairs": _pairs(checks) if has_rows else "",
        "Shifts": weights._shifts(checks),
        "Segments": weights._segments(checks),
    }
    source, target = checks.evidence.source, checks.evidence.target
    sides = {
        "Source": weights._described(source),
        "Target": weights._described(target) if has_rows else "Margins",
    }
    return markup.page("Closure report", markup.facts(sides), sections.items())
