"""The HTML reports of estimates and effects."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dratio._checks.disclosure import FEWEST_ROWS, Disclosure
from dratio._core.records import Array
from dratio._data.problem import Problem
from dratio._data.variables import options_of
from dratio._infer import tables
from dratio._infer.banner import Banner
from dratio._read.names import listed
from dratio._read.sample import Sample
from dratio._write.pages import markup
from dratio._write.pages.markup import paragraph

_MEANING = (
    "The verdict judges the balance of the weights and the number of rows behind each answer. It "
    "cannot judge bias. A design effect is the estimate's variance over that from a simple "
    "random sample of as many rows."
)
_BANNER_COLUMNS = 14
"""The most columns of a banner that fit across the page."""


def disclosure_of(problem: Problem) -> Disclosure:
    """The rare levels that a report must not name, among the covariates, outcomes and groups."""
    samples = [side.sample() for side in (problem.source, problem.target) if side is not None]
    found = Disclosure.of(problem.source.encoding, samples)
    variables = [*problem.outcomes, *(each for by in problem.groupings for each in by)]
    for k, variable in enumerate(variables):
        if k < len(problem.outcomes) and (options := options_of(variable)):
            chosen = {name: np.isin(variable.values, own).sum() for name, own in options.items()}
            found = found.also(name for name, rows in chosen.items() if rows < FEWEST_ROWS)
        elif variable.column.levels:
            values, counts = np.unique(variable.values[variable.values >= 0], return_counts=True)
            found = found.also(map(variable.label, values[counts < FEWEST_ROWS]))
    return found


def _is_hidden(table: pd.DataFrame, disclosure: Disclosure) -> tuple[Array, Disclosure]:
    """Which answers to hide, because they would reveal a group or level of under 5 rows."""
    is_hidden = table["n"].between(1, FEWEST_ROWS - 1).to_numpy()
    hidden = table.index[is_hidden].to_frame()
    shown = table.index[~is_hidden].to_frame()
    disclosure = disclosure.also(x for name in hidden for x in {*hidden[name]} - {*shown[name]})
    labels = table.index.to_frame().iloc[:, 1:].astype(str)
    return is_hidden | labels.isin(disclosure.rare).any(axis=1).to_numpy(), disclosure


def _banner(banner: Banner) -> str:
    parts = banner.parts(_BANNER_COLUMNS)
    tables = (
        markup.banner(own.title, own.as_text(banner.measure_of(own), "\n"), parts)
        for own in banner.tables()
    )
    return "".join([*tables, *(paragraph(line, "aside") for line in banner.key())])


def sections(
    table: pd.DataFrame, title: str, disclosure: Disclosure, banner: Banner | None = None
) -> dict[str, str]:
    is_hidden, disclosure = _is_hidden(table, disclosure)
    effects = pd.Series(table.attrs["design_effects"], dtype=float).to_numpy()
    shown = table.assign(design_effect=effects)[~is_hidden]
    shown = shown.drop(columns=["effective_n", "letter", "higher_than"], errors="ignore")
    if "p_value" in shown:
        shown["p_value"] = shown["p_value"].map(tables.p_text)
    remarks = "".join(map(paragraph, tables.heterogeneity(table))) + paragraph(_MEANING, "aside")
    if hidden := is_hidden.sum():
        few = f"{hidden:,} answer(s) rest on under {FEWEST_ROWS} rows, and are not shown."
        remarks = paragraph(few) + remarks
    return {
        "Banner": _banner(replace(banner, cells=banner.cells[~is_hidden])) if banner else "",
        title: markup.frame(shown, design_effect=2) + remarks,
        "Concerns": "".join(map(paragraph, disclosure.lines(table.attrs["concerns"]))),
    }


def page(
    title: str,
    source: Sample,
    table: pd.DataFrame,
    body: Mapping[str, str],
    facts: Mapping[str, object],
    disclosure: Disclosure,
) -> str:
    """The report for answers that do not rest on one fitted estimator."""
    header = {"Data": markup.described(source), **facts}
    header["Estimator"] = table.attrs["estimator"]
    header["Covariates"] = listed(table.attrs["covariates"], 20) or "none"
    notes = disclosure.lines(x for x in table.attrs["notes"] if x not in table.attrs["concerns"])
    parts = {**body, "Notes": "".join(map(paragraph, notes))}
    return markup.page(title, markup.facts(header), parts.items())
