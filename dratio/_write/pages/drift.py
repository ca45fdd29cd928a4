"""The report on drift: which windows moved, a heat map, and plots over time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dratio._checks import alarms
from dratio._read.sample import Sample
from dratio._write.pages import markup, plots

_MAPPED_COLUMNS = 40
_PLOTTED_COLUMNS = 6
_LISTED_WINDOWS = 200
_ALARM = "#d55e00"


def _mark_windows(axes: Any, labels: pd.Index, by: str | None, most: int = 12) -> None:
    places = np.arange(0, len(labels), -(-len(labels) // most))
    texts = [plots._label(alarms.written(labels[k])) for k in places]
    axes.set_xticks(places, texts, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(xlabel=plots._label(by or ""), xlim=(-0.5, len(labels) - 0.5))


def _heat_map(points: pd.DataFrame, has_alarm: pd.DataFrame, by: str | None) -> Figure:
    figure, (axes,) = plots._axes(10, 1.8 + 0.24 * points.shape[1])
    shown = points.T.where(points.T > 0).to_numpy(float)
    highest = max(points.max(axis=None), 5)
    image = axes.imshow(shown, "Blues", vmin=0, vmax=highest, aspect="auto", interpolation="none")
    axes.plot(*np.nonzero(has_alarm.to_numpy()), "o", color=_ALARM, mec="white", markersize=7)
    axes.set_yticks(range(points.shape[1]), list(map(plots._label, points)))
    _mark_windows(axes, points.index, by)
    figure.colorbar(image, label="Distance, in points")
    return figure


def _over_time(own: pd.DataFrame, name: str) -> Figure:
    figure, (axes,) = plots._axes(5.1, 2.5)
    places, points = np.arange(len(own)), 100 * own["distance"].to_numpy()
    edges, has_alarm = np.arange(len(own) + 1) - 0.5, own["alarm"].to_numpy(bool)
    axes.stairs(100 * own["threshold"], edges, fill=True, color="#e4e4e4")
    axes.plot(places, points, ".-", color=plots._AFTER, linewidth=1, clip_on=False)
    axes.plot(places[has_alarm], points[has_alarm], "o", color=_ALARM, clip_on=False)
    axes.set(ylabel="Distance, in points", ylim=(0, None))
    axes.set_title(plots._label(name), loc="left")
    _mark_windows(axes, own.index, None, 5)
    return figure


def _sizes(rows: pd.Series, by: str | None) -> Figure:
    figure, (axes,) = plots._axes(10, 2)
    axes.bar(range(len(rows)), rows, color=plots._TARGET)
    axes.set_ylabel("Rows")
    _mark_windows(axes, rows.index, by)
    return figure


def _thresholds(table: pd.DataFrame, names: pd.Index, thresholds: Mapping[str, float]) -> str:
    text = (
        "The reference's own windows set these thresholds for each column's whole distribution. "
        "Faults such as missing values, or values beyond the reference's range, have thresholds "
        "of their own, which are usually far lower. A window that passes such a threshold is "
        "shown against it."
    )
    if not thresholds:
        text = (
            "The reference has no windows to set thresholds, so all drift beyond chance is an "
            "alarm. To allow for the usual variation, give it the windows' column too."
        )
    columns = table.groupby("column")
    largest, counts = columns["distance"].max(), columns["alarm"].sum()
    rows = (
        (name, f"{100 * thresholds.get(name, 0):.1f}", f"{100 * largest[name]:.1f}", counts[name])
        for name in names
    )
    header = ["Column", "Threshold, points", "Largest distance, points", "Alarms"]
    return markup.paragraph(text) + markup.table(header, rows)


def render(
    table: pd.DataFrame,
    thresholds: Mapping[str, float],
    by: str | None,
    reference: Sample,
    stream: Sample,
    notes: Sequence[str],
) -> str:
    rows = table["rows"].groupby("window", sort=False).first()
    worst = table.groupby("column", sort=False).agg({"alarm": "sum", "distance": "max"})
    worst = worst.sort_values(["alarm", "distance"], ascending=False).head(_MAPPED_COLUMNS)
    points, has_alarm = (
        table[k].unstack().loc[rows.index, worst.index] for k in ("distance", "alarm")
    )
    headline, lines = alarms.described(table, _LISTED_WINDOWS)
    explained = (
        "Distance is the share of rows, in percentage points, that would have to move for a column "
        "to match the reference. A blank is within chance, and a dot is an alarm."
    )
    if len(worst) < len(table.index.unique("column")):
        explained += f" These are the {_MAPPED_COLUMNS} columns that moved most."
    over_time = ""
    if len(rows) > 1:
        text = (
            "Grey is within the threshold, and a large dot is an alarm. Where a fault passes a "
            "threshold of its own, the line and the grey drop to that fault's size and threshold."
        )
        over_time = (
            markup.paragraph(text)
            + markup.gallery(
                markup.image(_over_time(table.xs(name, level="column"), name), f"{name} over time")
                for name in worst.index[worst["distance"] > 0][:_PLOTTED_COLUMNS]
            )
            + markup.image(_sizes(rows, by), "The rows in each window")
        )
    sections = {
        "Alarms": markup.paragraph("\n".join(lines)) if lines else "",
        "Windows by columns": markup.paragraph(explained)
        + markup.image(_heat_map(100 * points, has_alarm, by), "A heat map of windows by columns"),
        "Over time": over_time,
        "Thresholds": _thresholds(table, worst.index, thresholds),
        "Notes": "".join(map(markup.paragraph, notes)),
    }
    sides = markup.described(reference), markup.described(stream, rows.sum())
    top = markup.facts({"Reference": sides[0], "Stream": sides[1]})
    return markup.page("Drift report", top + markup.paragraph(headline), sections.items())
