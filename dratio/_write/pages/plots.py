"""Figures. They are made without pyplot, so they need no display and leave no global state."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dratio._checks import balance
from dratio._checks.checks import Checks
from dratio._checks.histograms import Variable
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._engine import summaries

_BEFORE, _AFTER, _TARGET = "#d55e00", "#0072b2", "#bbbbbb"
_OPEN = {"color": _BEFORE, "markerfacecolor": "white", "markersize": 7}
_FILLED = {"color": _AFTER, "markersize": 5}
_MOST_ROWS = 20


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Render the figure for a notebook, which works even if pyplot was never imported."""
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def _axes(
    width: float = 6.4, height: float = 3.6, rows: int = 1, columns: int = 1
) -> tuple[Figure, Any]:
    figure = _Figure((width, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _label(name: Any, most: int = 32) -> str:
    """Shorten a user's text for a plot, and keep Matplotlib from reading it as mathematics."""
    text = str(name)
    return (text if len(text) <= most else text[: most - 1] + "\u2026").replace("$", r"\$")


def weights(checks: Checks) -> Figure:
    values, size = checks.evidence.weights, float(checks.diagnostics["ess"])
    figure, (axes,) = _axes()
    edges = np.linspace(1.02 * min(values.min(), 0), 1.02 * max(values.max(), 2), 51)
    axes.hist(edges[:-1], edges, weights=summaries.histogram(values, edges), color=_AFTER, log=True)
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Weight (1 is the average)", ylabel="Source rows")
    axes.set_title(f"Weights: effective size {size:,.0f} of {len(values):,}")
    return figure


def _before_and_after(table: pd.DataFrame) -> tuple[Figure, Any]:
    places = np.arange(len(table))
    figure, (axes,) = _axes(height=1.6 + 0.24 * len(places))
    axes.hlines(places, table["before"], table["after"], color=_TARGET)
    axes.plot(table["before"], places, "o", label="Before", clip_on=False, **_OPEN)
    axes.plot(table["after"], places, "o", label="After", clip_on=False, **_FILLED)
    axes.set_yticks(places, list(map(_label, table.index)))
    axes.set_ylim(len(places) - 0.4, -0.6)
    return figure, axes


def largest(differences: pd.DataFrame) -> pd.DataFrame:
    sizes = differences.abs().max(axis=1).to_numpy()
    return differences.iloc[np.argsort(-sizes, kind="stable")[:_MOST_ROWS]]


def love_plot(differences: pd.DataFrame, label: str) -> Figure:
    """Plot the largest standardised differences, from the columns "before" and "after"."""
    figure, axes = _before_and_after(largest(differences))
    axes.axvspan(-0.1, 0.1, color=_TARGET, alpha=0.3, linewidth=0, label="Within 0.1")
    axes.set(xlabel=label, title="Balance")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def overlap(shares: Array) -> Figure:
    """Plot the two arms' propensities, before and after weighting.

    `shares` has the axes stage, arm and bin of the propensity.
    """
    figure, panels = _axes(8.4, 3.4, columns=2)
    edges, top = np.linspace(0, 1, shares.shape[2] + 1), 105 * shares.max()
    for axes, own, stage in zip(panels, 100 * shares, ("Before", "After"), strict=True):
        axes.stairs(own[1], edges, fill=True, color=_AFTER, label="Treated")
        axes.stairs(-own[0], edges, fill=True, color=_BEFORE, label="Untreated")
        axes.set(title=f"{stage} weighting", xlabel="Propensity", xlim=(0, 1), ylim=(-top, top))
        axes.yaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    panels[0].set_ylabel("Share of the arm, %")
    panels[0].legend(frameon=False)
    return figure


def _love(checks: Checks) -> Figure:
    sides = {side: checks.diagnostics[f"smd_{side}"].to_series() for side in ("before", "after")}
    return love_plot(pd.DataFrame(sides), "Source mean less target mean, in standard deviations")


def shifts(checks: Checks, title: Callable[[str], str] = str) -> Figure:
    points = 100 * checks.findings.shifts.set_index("column")[["before", "after"]].head(_MOST_ROWS)
    figure, axes = _before_and_after(points.rename(title))
    axes.set(xlabel="Imbalance, in percentage points", title="Shifts by column")
    axes.set_xlim(0, 1.05 * np.nanmax([5, *points.max()]))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw(axes: Any, variable: Variable) -> None:
    """Draw one variable, with a row for each level or bin.

    A margin that is only a mean has one row, in its own units.
    """
    if variable.labels or variable.means is None:
        labels, values, unit = variable.labels, 100 * variable.shares, "Share, %"
    else:
        labels, values, unit = ["Mean"], variable.means[None], "Mean"
    places = np.arange(len(labels))
    axes.barh(places, values[:, 2], 0.72, color=_TARGET, alpha=0.7, label="Target")
    axes.plot(values[:, 0], places, "o", label="Source", clip_on=False, **_OPEN)
    axes.plot(values[:, 1], places, "o", label="Weighted", clip_on=False, **_FILLED)
    axes.set_yticks(places, list(map(_label, labels)), fontsize=9)
    axes.set(xlabel=unit, ylim=(len(places) - 0.4, -0.6))


def columns(variables: Sequence[Variable], titled: bool = True) -> Figure:
    across = min(len(variables), 3)
    down = -(-len(variables) // across)
    lengths = [len(variable.labels) for variable in variables]
    heights = [0.8 + 0.22 * max(2, *lengths[k * across : (k + 1) * across]) for k in range(down)]
    figure, panels = _axes(max(3.8 * across, 4.8), sum(heights) + 0.3, down, across)
    panels[0].get_gridspec().set_height_ratios(heights)
    for axes, variable in zip(panels, variables, strict=False):
        _draw(axes, variable)
        axes.set_title(_label(variable.name) if titled else "")
    for axes in panels[len(variables) :]:
        axes.set_visible(False)
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=3, frameon=False)
    return figure


def tradeoff(checks: Checks) -> Figure:
    evidence, diagnostics = checks.evidence, checks.diagnostics
    if not evidence.has_rows:
        raise InputError(
            'The "tradeoff" plot needs rows of the target, and this model was given margins alone. '
            'Plot "columns" or "weights".'
        )
    figure, (axes,) = _axes()
    axes.plot(*balance.frontier(evidence), color=_TARGET, label="Best balance at each size")
    start = evidence.source.moments.effective_rows / evidence.source.moments.rows
    axes.plot(start, diagnostics["mmd_before"], "o", label="No weights", **_OPEN)
    axes.plot(diagnostics["ess_share"], diagnostics["mmd_after"], "o", label="This fit", **_FILLED)
    axes.set_xlabel("Effective sample size, as a share of the rows")
    axes.set_ylabel("Distance to the target (MMD)")
    axes.set(title="Balance against effective sample size", xlim=(0, 1.03), ylim=(0, None))
    axes.legend(frameon=False)
    return figure


def embedding(points: Array, names: Sequence[Any], groups: Sequence[Any] | None) -> Figure:
    figure, (axes,) = _axes(height=4.8)
    kinds = np.array([""] * len(points) if groups is None else list(map(_label, groups)))
    for kind in dict.fromkeys(kinds):
        axes.plot(*points[kinds == kind].T, "o", label=kind)
    for name, point in zip(names, points, strict=True):
        axes.annotate(_label(name), point, xytext=(4, 3), textcoords="offset points", fontsize=7)
    axes.set(xlabel="MDS 1", ylabel="MDS 2", title="Samples by symmetric KL divergence")
    axes.set_aspect("equal", adjustable="datalim")
    if groups is not None:
        axes.legend(frameon=False)
    return figure


KINDS = {"weights": weights, "balance": _love, "shifts": shifts, "tradeoff": tradeoff}
