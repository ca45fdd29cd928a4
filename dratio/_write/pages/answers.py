"""The HTML reports of estimates and effects."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pandas as pd

from dratio._checks.disclosure import FEWEST_ROWS, Disclosure
from dratio._data.problem import Problem
from dratio._infer import tables
from dratio._read.names import listed
from dratio._read.sample import Sample
from dratio._write.pages import markup, plots
from dratio._write.pages.markup import paragraph

_MEANING = (
    "The verdict judges the balance of the weights and the rows behind each answer, and not its "
    "bias. A design effect is the estimate's variance over that from a simple random sample of as "
    "many rows."
)
_LOVE = "Treated mean less untreated mean, in standard deviations"


def disclosure_of(problem: Problem) -> Disclosure:
    """Beside the covariates' rare levels, those of the outcomes and of the groups."""
    samples = [side.sample() for side in (problem.source, problem.target) if side is not None]
    found = Disclosure.of(problem.source.encoding, samples)
    for variable in (*problem.outcomes, *(each for by in problem.groupings for each in by)):
        if variable.column.levels:
            values, counts = np.unique(variable.values[variable.values >= 0], return_counts=True)
            found = found.also(map(variable.label, values[counts < FEWEST_ROWS]))
    return found


def _disclosed(table: pd.DataFrame, disclosure: Disclosure) -> pd.DataFrame:
    """An answer for a group of under 5 rows, or for a level of so few, would tell of those rows."""
    is_hidden = table["n"].between(1, FEWEST_ROWS - 1).to_numpy()
    hidden = table.index[is_hidden].to_frame()
    shown = table.index[~is_hidden].to_frame()
    disclosure = disclosure.also(x for name in hidden for x in {*hidden[name]} - {*shown[name]})
    labels = table.index.to_frame().iloc[:, 1:].astype(str)
    is_hidden = is_hidden | labels.isin(disclosure.rare).any(axis=1).to_numpy()
    found = table[~is_hidden].copy()
    found.attrs["design_effects"] = list(compress(table.attrs["design_effects"], ~is_hidden))
    found.attrs["concerns"] = disclosure.lines(table.attrs["concerns"])
    if table.banner_ is not None:
        wide, bases = table.banner_, table.banner_.xs(tables.BASE, level="answer")
        is_small = bases.reindex(wide.index, level="question").to_numpy() < FEWEST_ROWS
        wide = wide.mask(is_small).dropna(axis=1, how="all")
        answers = wide.index.get_level_values("answer").str.removesuffix(", %")
        found.banner_ = wide[~answers.isin(disclosure.rare)]
    return found


def sections(table: pd.DataFrame, title: str, disclosure: Disclosure) -> dict[str, str]:
    rows, table = len(table), _disclosed(table, disclosure)
    effects = pd.Series(table.attrs["design_effects"], dtype=float).to_numpy()
    remarks = "".join(map(paragraph, tables.heterogeneity(table))) + paragraph(_MEANING, "aside")
    if len(table) < rows:
        few = (
            f"{rows - len(table):,} answer(s) rest on under {FEWEST_ROWS} rows, and are not shown."
        )
        remarks = paragraph(few) + remarks
    questions = tables.by_question(table.banner_) if table.banner_ is not None else {}
    return {
        "Banner": "".join(map(markup.banner, questions, questions.values())),
        title: markup.frame(table.assign(design_effect=effects), design_effect=2) + remarks,
        "Concerns": "".join(map(paragraph, table.attrs["concerns"])),
    }


def balance(differences: pd.DataFrame, disclosure: Disclosure) -> str:
    differences = differences[~differences.index.isin(disclosure.features)]
    shown = plots.largest(differences).rename_axis("covariate")
    picture = markup.image(plots.love_plot(shown, _LOVE), "A love plot of the two arms")
    text = paragraph(f"{_LOVE}, before and after weighting. The largest come first.")
    return f'{text}<div class="pair">{markup.frame(shown, before=2, after=2)}{picture}</div>'


def page(
    title: str,
    source: Sample,
    table: pd.DataFrame,
    body: Mapping[str, str],
    facts: Mapping[str, object],
    disclosure: Disclosure,
) -> str:
    """For answers that do not rest on one fitted estimator."""
    header = {"Data": markup.described(source), **facts}
    header["Estimator"] = table.attrs["estimator"]
    header["Covariates"] = listed(table.attrs["covariates"], 20) or "none"
    notes = disclosure.lines(x for x in table.attrs["notes"] if x not in table.attrs["concerns"])
    parts = {**body, "Notes": "".join(map(paragraph, notes))}
    return markup.page(title, markup.facts(header), parts.items())
