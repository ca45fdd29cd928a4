"""The report: one HTML file that needs nothing else, and runs no script."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import xarray as xr

from dratio._diagnostics import plots
from dratio._diagnostics.dataset import overlap_message
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.summary import Summary

_TABLE_ROWS = 40
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 60em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .7em; text-align: right; border-bottom: 1px solid #eee }
th:first-child, td:first-child { text-align: left; min-width: 17em; overflow-wrap: anywhere }
img { max-width: 100% }
.verdict { padding: .1em 1.2em; border-left: 6px solid #009e73; background: #f6f8f8 }
.caution { border-color: #e69f00 } .unreliable { border-color: #d55e00 }
"""


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            ""
            if value != value
            else f"{value:,.0f}"
            if abs(value) >= 1000
            else f"{round(value, 9) + 0:.3g}"
        )
    return escape(str(value))


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    lines += ["".join(f"<td>{_cell(value)}</td>" for value in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _balance(diagnostics: xr.Dataset) -> str:
    shown = diagnostics.isel(feature=plots.most_shifted(diagnostics, _TABLE_ROWS))
    headers = {
        "feature": "Column",
        "mean_target": "Target mean",
        "mean_before": "Source mean",
        "mean_after": "Weighted mean",
        "smd_before": "Gap before",
        "smd_after": "Gap after",
        "variance_ratio_before": "Variance ratio before",
        "variance_ratio_after": "Variance ratio after",
    }
    values = (shown[name].round(2) if name[0] in "sv" else shown[name] for name in headers)
    rows = zip(*(column.values.tolist() for column in values), strict=True)
    count = f"{shown.sizes['feature']} of {diagnostics.sizes['feature']}"
    return f"<p>The {count} features with the largest gaps, in standard deviations.</p>" + _table(
        list(headers.values()), rows
    )


def _overlap(diagnostics: xr.Dataset) -> str:
    share = float(diagnostics["uncovered_share"])
    text = (
        overlap_message(diagnostics)
        or f"{share:.1%} of the target lies in regions that the source does not reach."
    )
    outside = diagnostics["outside_share"].to_series().nlargest(8)
    rows = [(name, f"{value:.1%}") for name, value in outside.items() if value >= 0.001]
    return f"<p>{escape(text)}</p>" + (
        _table(["Column", "Target beyond the source's range"], rows) if rows else ""
    )


def render(
    evidence: Evidence,
    diagnostics: xr.Dataset,
    summary: Summary,
    settings: Mapping[str, Any],
    notes: Sequence[str],
) -> str:
    def image(kind: str) -> str:
        figure = plots.KINDS[kind](evidence, diagnostics)
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=144)
        data, width = (
            base64.b64encode(buffer.getvalue()).decode(),
            round(96 * figure.get_figwidth()),
        )
        return f'<p><img alt="Plot: {kind}" width="{width}" src="data:image/png;base64,{data}"></p>'

    sections = {
        "Notes": "".join(f"<p>{escape(note)}</p>" for note in notes),
        "Balance": image("balance") + image("columns") + _balance(diagnostics),
        "Overlap": _overlap(diagnostics),
        "Weights": image("weights") + image("tradeoff"),
        "Settings": _table(["Setting", "Value"], settings.items()),
    }
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>dratio report</title><style>{_STYLE}</style><h1>Weighting report</h1>"
        f'<div class="verdict {summary.verdict}">{summary._repr_html_()}</div>'
        + "".join(f"<h2>{title}</h2>{body}" for title, body in sections.items() if body)
        + "</html>\n"
    )
