"""The pieces of an HTML page that needs nothing else, and runs no script."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import groupby
from pathlib import PurePath

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dratio._checks.summary import Summary
from dratio._read.sample import Sample

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 67em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
h3 { margin-bottom: .2em; overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .6em 0 }
th, td { padding: .15em .6em; text-align: right; border-bottom: 1px solid #eee }
th { vertical-align: bottom; border-color: #bbb }
td { white-space: nowrap; vertical-align: top }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 40em }
.facts th { white-space: nowrap; vertical-align: top; border-color: #eee }
.wide { overflow-x: auto; font-size: 14px }
.banner { font-size: 13px }
.banner table { width: 100% }
.banner td { min-width: 3.2em }
.banner th, .banner td { padding: .15em .4em }
.banner tbody th { text-align: left; font-weight: normal; border-color: #eee }
.banner tbody th { vertical-align: top; min-width: 10em }
.banner small { display: block; color: #0050a0; font-weight: bold; white-space: normal }
.banner thead tr:first-child th { text-align: center; border-left: 8px solid white }
.banner tbody th.level { padding-left: 1.6em }
img { max-width: 100% }
p { white-space: pre-line }
.aside { color: #666; font-size: 13px; margin: .2em 0 }
.pair { display: flex; flex-wrap: wrap; gap: 0 1.5em; align-items: flex-start }
.gallery { row-gap: 1.5em }
.pair .wide { flex: 0 1 auto; min-width: min(24em, 100%); max-width: 35em }
.pair table { font-size: 13px; line-height: 16px; width: 100%; margin-top: 0 }
.pair td, .pair th { padding: 2px .4em }
.pair td.text { min-width: 10em }
@media print { .wide { overflow: visible } .banner { font-size: 9px } }
section { break-inside: avoid }
.verdict { padding: .1em 1.2em; border-left: 6px solid #009e73; background: #f6f8f8 }
.caution { border-color: #e69f00 } .unreliable { border-color: #d55e00 }
"""


def cell(value: object) -> str:
    if not isinstance(value, float | np.floating):
        return str(value).removesuffix(" 00:00:00")
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value + 0.0:.4g}"


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], text: Sequence[int] = (0,)
) -> str:
    """An HTML table. The columns in `text` hold words, and the others figures."""

    def line(tag: str, values: Sequence[object]) -> str:
        kinds = (' class="text"' if k in text else "" for k in range(len(values)))
        cells = (
            f"<{tag}{kind}>{escape(cell(value))}</{tag}>"
            for kind, value in zip(kinds, values, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line("th", header), "".join(line("td", row) for row in rows)
    return f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def facts(values: Mapping[str, object]) -> str:
    rows = (
        f'<tr><th class="text">{escape(name)}</th><td class="text">{escape(cell(value))}</td></tr>'
        for name, value in values.items()
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def frame(data: pd.DataFrame, **decimals: int) -> str:
    """A data frame as an HTML table. `decimals` fixes the number of decimals of some columns."""
    if any(data.index.names) or not pd.api.types.is_integer_dtype(data.index):
        data = data.reset_index(names=[name or "" for name in data.index.names])
    text = [k for k, kind in enumerate(data.dtypes) if not pd.api.types.is_numeric_dtype(kind)]
    for name, count in decimals.items():
        data = data.assign(**{name: data[name].map(f"{{:z,.{count}f}}".format, "ignore")})
    header = [str(name).replace("_", " ") for name in data.columns]
    return table(header, data.itertuples(index=False), text)


def _spanned(data: pd.DataFrame) -> str:
    spans = ((name, len(list(own))) for name, own in groupby(data.columns.get_level_values(0)))
    head = ["".join(f'<th colspan="{count}">{escape(name)}</th>' for name, count in spans)]
    for depth in range(1, data.columns.nlevels):
        names = data.columns.get_level_values(depth)
        head.append("".join(f"<th>{escape(name)}</th>" for name in names))
    body = ""
    for label, *cells in data.itertuples():
        parts = (escape(cell).partition("\n") for cell in cells)
        figures = "".join(f"<td>{figure}<small>{under}</small></td>" for figure, _, under in parts)
        body += f"<tr><th>{escape(label)}</th>{figures}</tr>"
    heading = "".join(f"<tr><th></th>{line}</tr>" for line in head)
    return f"<table><thead>{heading}</thead><tbody>{body}</tbody></table>"


def banner(title: str, data: pd.DataFrame, parts: Iterable[Sequence[int]]) -> str:
    """A banner as HTML. The first level of its columns spans the others, and its parts are stacked.

    The second line of a cell is set small, under its figure.
    """
    tables = "".join(_spanned(data.iloc[:, part]) for part in parts)
    return f'<section><h3>{escape(title)}</h3><div class="wide banner">{tables}</div></section>'


def described(sample: Sample, rows: int | None = None) -> str:
    file = "".join(PurePath(name.partition("?")[0]).name + ": " for name in sample.files[:1])
    return f"{file}{rows or sample.counted().blocks.rows:,} rows"


def verdict(summary: Summary) -> str:
    return f'<div class="verdict {summary.verdict}">{summary._repr_html_()}</div>'


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>' if kind else f"<p>{escape(text)}</p>"


def image(figure: Figure, description: str) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=144, metadata={"Software": None})
    data, width = base64.b64encode(buffer.getvalue()).decode(), round(96 * figure.get_figwidth())
    return f'<img alt="{escape(description)}" width="{width}" src="data:image/png;base64,{data}">'


def gallery(images: Iterable[str]) -> str:
    """Lay images side by side, as far as the window allows."""
    return f'<div class="pair gallery">{"".join(images)}</div>'


def page(title: str, top: str, sections: Iterable[tuple[str, str]]) -> str:
    """A whole HTML page. A section with no body is left out."""
    body = "".join(f"<h2>{escape(name)}</h2>{markup}" for name, markup in sections if markup)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
        f"<h1>{escape(title)}</h1>{top}{body}</html>\n"
    )
