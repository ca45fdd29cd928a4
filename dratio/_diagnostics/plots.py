"""Figures. They are made without pyplot, so they need no display and leave no global state."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dratio._core.arrays import dense
from dratio._core.records import Array
from dratio._diagnostics import balance
from dratio._diagnostics.evidence import Evidence

_BEFORE, _AFTER, _TARGET = "#d55e00", "#0072b2", "#bbbbbb"


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook can then show the figure even if pyplot was never imported."""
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


def _label(name: Any) -> str:
    """Users' text is never read as mathematics."""
    text = str(name)
    return (text if len(text) <= 32 else text[:31] + "\u2026").replace("$", r"\$")


def weights(evidence: Evidence, diagnostics: xr.Dataset) -> Figure:
    figure, (axes,) = _axes()
    axes.hist(
        evidence.weights,
        np.linspace(0, 1.02 * max(evidence.weights.max(), 2), 51),
        color=_AFTER,
        log=True,
    )
    axes.axvline(1, color="black", linewidth=0.8, linestyle=":")
    size = f"{float(diagnostics['ess']):,.0f} of {len(evidence.weights):,}"
    axes.set(
        xlabel="Weight (1 is the average)",
        ylabel="Source rows",
        title=f"Weights: effective size {size}",
    )
    return figure


def most_shifted(diagnostics: xr.Dataset, count: int) -> Array:
    sizes = np.maximum(
        np.abs(diagnostics["smd_before"].values), np.abs(diagnostics["smd_after"].values)
    )
    return np.argsort(-sizes, kind="stable")[:count]


def love(evidence: Evidence, diagnostics: xr.Dataset) -> Figure:
    shown = diagnostics.isel(feature=most_shifted(diagnostics, 20)[::-1])
    places = np.arange(shown.sizes["feature"])
    figure, (axes,) = _axes(height=1.6 + 0.24 * len(places))
    axes.axvspan(-0.1, 0.1, color=_TARGET, alpha=0.3, linewidth=0, label="Within 0.1")
    axes.hlines(places, shown["smd_before"], shown["smd_after"], color=_TARGET)
    axes.plot(
        shown["smd_before"], places, "o", color=_BEFORE, markerfacecolor="white", label="Before"
    )
    axes.plot(shown["smd_after"], places, "o", color=_AFTER, label="After")
    axes.set_yticks(places, list(map(_label, shown["feature"].values)))
    axes.set(
        xlabel="Source mean less target mean, in standard deviations",
        title="Balance",
        ylim=(-0.6, len(places) - 0.4),
    )
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def columns(
    evidence: Evidence, diagnostics: xr.Dataset, chosen: Sequence[int] | None = None
) -> Figure:
    shown = most_shifted(diagnostics, 6) if chosen is None else chosen
    across = min(len(shown), 3)
    down = -(-len(shown) // across)
    figure, panels = _axes(max(3.2 * across, 4.8), 2.4 * down + 0.5, down, across)
    samples = evidence.target.features(), evidence.source.features(), evidence.weighted_sample()
    styles: list[dict[str, Any]] = [
        {"label": "Target", "color": _TARGET, "fill": True},
        {"label": "Source", "color": _BEFORE, "linewidth": 1.3},
        {"label": "Weighted source", "color": _AFTER, "linewidth": 1.8},
    ]
    for axes, feature in zip(panels, shown, strict=False):
        values = [dense(block.rows[:, [feature]]).ravel() for block in samples]
        pooled = np.concatenate(values[:2])
        levels, (low, high) = np.unique(pooled), np.quantile(pooled, [0.005, 0.995])
        if (levels == levels.round()).all() and np.ptp(levels) <= 40:
            edges = np.arange(levels[0] - 0.5, levels[-1] + 1)
            axes.xaxis.get_major_locator().set_params(integer=True)
        else:
            edges = np.linspace(low, high, 21) if high > low else np.array([low - 0.5, low + 0.5])
        for column, block, style in zip(values, samples, styles, strict=True):
            axes.stairs(
                np.histogram(column.clip(edges[0], edges[-1]), edges, weights=block.shares())[0],
                edges,
                **style,
            )
        axes.set(title=_label(diagnostics["feature"].values[feature]), ylabel="Share")
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def tradeoff(evidence: Evidence, diagnostics: xr.Dataset) -> Figure:
    figure, (axes,) = _axes()
    axes.plot(*balance.frontier(evidence), color=_TARGET, label="Best balance at each size")
    start = evidence.source.moments.effective_rows / evidence.source.moments.rows
    axes.plot(
        start,
        diagnostics["mmd_before"],
        "o",
        color=_BEFORE,
        markerfacecolor="white",
        label="No weights",
    )
    axes.plot(
        diagnostics["ess_share"], diagnostics["mmd_after"], "o", color=_AFTER, label="This fit"
    )
    axes.set(
        xlabel="Effective sample size, as a share of the rows",
        ylabel="Distance to the target (MMD)",
    )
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


KINDS = {"weights": weights, "balance": love, "columns": columns, "tradeoff": tradeoff}
