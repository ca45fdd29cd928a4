"""The HTML reports of estimates and effects."""

from collections.abc import Mapping

import pandas as pd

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


def sections(table: pd.DataFrame, title: str) -> dict[str, str]:
    effects = pd.Series(table.attrs["design_effects"], dtype=float).to_numpy()
    remarks = "".join(map(paragraph, tables.heterogeneity(table))) + paragraph(_MEANING, "aside")
    questions = tables.by_question(table.banner_) if table.banner_ is not None else {}
    return {
        "Banner": "".join(map(markup.banner, questions, questions.values())),
        title: markup.frame(table.assign(design_effect=effects), design_effect=2) + remarks,
        "Concerns": "".join(map(paragraph, table.attrs["concerns"])),
    }


def balance(differences: pd.DataFrame) -> str:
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
) -> str:
    """For answers that do not rest on one fitted estimator."""
    header = {"Data": markup.described(source), **facts}
    header["Estimator"] = table.attrs["estimator"]
    header["Covariates"] = listed(table.attrs["covariates"], 20) or "none"
    notes = [note for note in table.attrs["notes"] if note not in table.attrs["concerns"]]
    parts = {**body, "Notes": "".join(map(paragraph, notes))}
    return markup.page(title, markup.facts(header), parts.items())
