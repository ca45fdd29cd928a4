"""The report on drift: which windows moved, a heat map, and plots over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dratio._checks import windows
from dratio._read.sample import Sample
from dratio._write.pages import markup, plots

_MAPPED_COLUMNS = 40
_PLOTTED_COLUMNS = 6
_LISTED_WINDOWS = 200
_TICKS = 12


def _mark_windows(axes: Any, labels: pd.Index, by: str | None) -> None:
    places = np.arange(0, len(labels), -(-len(labels) // _TICKS))
    texts = [plots._label(windows.written(labels[k])) for k in places]
    axes.set_xticks(places, texts, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(xlabel=plots._label(by or ""), xlim=(-0.5, len(labels) - 0.5))


def _heat_map(points: pd.DataFrame, is_driver: pd.DataFrame, by: str | None) -> Figure:
    figure, (axes,) = plots._axes(10, 1.8 + 0.24 * points.shape[1])
    shown = points.T.where(points.T > 0).to_numpy(float)
    highest = max(points.max(axis=None), 5)
    image = axes.imshow(shown, "YlOrRd", vmin=0, vmax=highest, aspect="auto", interpolation="none")
    axes.plot(*np.nonzero(is_driver.to_numpy()), "o", color="black", mec="white", markersize=4)
    axes.set_yticks(range(points.shape[1]), list(map(plots._label, points)))
    _mark_windows(axes, points.index, by)
    figure.colorbar(image, label="Distance, in points")
    return figure


def _over_time(points: pd.DataFrame, rows: pd.Series, by: str | None) -> Figure:
    figure, (top, bottom) = plots._axes(10, 5.4, rows=2)
    top.get_gridspec().set_height_ratios([3, 1])
    lines = top.plot(points.to_numpy(), marker=".", clip_on=False)
    top.set(ylabel="Distance, in points", ylim=(0, None), xlim=(-0.5, len(rows) - 0.5), xticks=[])
    figure.legend(lines, map(plots._label, points), loc="outside right upper", frameon=False)
    bottom.bar(range(len(rows)), rows, color="#bbbbbb")
    bottom.set_ylabel("Rows")
    _mark_windows(bottom, points.index, by)
    return figure


def render(
    table: pd.DataFrame, by: str | None, reference: Sample, stream: Sample, notes: Sequence[str]
) -> str:
    rows = table["rows"].groupby("window", sort=False).first()
    points = 100 * table["distance"].unstack().reindex(rows.index)
    points = points[
        points.max().sort_values(ascending=False, kind="stable").index[:_MAPPED_COLUMNS]
    ]
    is_driver = (table["role"] == "driver").unstack().reindex_like(points)
    moved = points.loc[:, points.max() > 0].iloc[:, :_PLOTTED_COLUMNS]
    headline, lines = windows.described(table, _LISTED_WINDOWS)
    explained = (
        "Distance is the share of rows, in percentage points, that would have to move for a column "
        "to match the reference. A blank is within chance. A dot marks a driver: a column whose "
        f"drift the others do not explain. At most {_MAPPED_COLUMNS} columns are shown."
    )
    over_time = ""
    if len(rows) > 1 and len(moved.columns):
        over_time = markup.image(_over_time(moved, rows, by), "The columns that moved furthest")
    sections = {
        "Windows by columns": markup.paragraph(explained)
        + markup.image(_heat_map(points, is_driver, by), "A heat map of windows by columns"),
        "Over time": over_time,
        "Windows with drift": "".join(map(markup.paragraph, lines)),
        "Notes": "".join(map(markup.paragraph, notes)),
    }
    sides = markup.described(reference), markup.described(stream, rows.sum())
    top = markup.facts({"Reference": sides[0], "Stream": sides[1]})
    return markup.page("Drift report", top + markup.paragraph(headline), sections.items())
