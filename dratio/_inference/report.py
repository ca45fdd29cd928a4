"""The HTML reports of estimates and effects."""

from collections.abc import Mapping
from pathlib import PurePath

import pandas as pd

from dratio._data.inputs.sample import Sample
from dratio._diagnostics import markup, plots
from dratio._diagnostics.markup import paragraph
from dratio._inference.tables import heterogeneity, some

_MEANING = (
    "The verdict judges the balance of the weights and the rows behind each answer, and not its "
    "bias. A design effect is the estimate's variance over that from a simple random sample of as "
    "many rows."
)
_LOVE = (
    "Each covariate's mean in the treated less that in the untreated, in standard deviations, "
    "before and after weighting. The largest come first."
)
_MOST_COVARIATES = 20


def sections(table: pd.DataFrame, title: str, banner: pd.DataFrame | None = None) -> dict[str, str]:
    shown = table.assign(
        design_effect=pd.Series(table.attrs["design_effects"], dtype=float).round(2).to_numpy()
    )
    return {
        "Banner": "" if banner is None else markup.banner(banner),
        title: markup.frame(shown)
        + "".join(map(paragraph, heterogeneity(table)))
        + paragraph(_MEANING, "aside"),
        "Concerns": "".join(map(paragraph, table.attrs["concerns"])),
    }


def balance(differences: pd.DataFrame) -> str:
    largest = differences.abs().max(axis=1).nlargest(_MOST_COVARIATES).index
    shown = differences.loc[largest].rename_axis("covariate")
    figure = plots.love_plot(shown, "Treated mean less untreated mean, in standard deviations")
    picture = markup.image(figure, "A love plot of the treated against the untreated")
    return paragraph(_LOVE) + f'<div class="pair">{markup.frame(shown.round(2))}{picture}</div>'


def page(
    title: str,
    source: Sample,
    table: pd.DataFrame,
    body: Mapping[str, str],
    facts: Mapping[str, object] | None = None,
) -> str:
    """For answers that do not rest on one fitted estimator."""
    names, weights = table.attrs["covariates"], next(iter(table.weights_.values()))
    files = [PurePath(name.partition("?")[0]).name + ": " for name in source.files[:1]]
    header = {"Data": f"{''.join(files)}{len(weights):,} rows", **(facts or {})}
    header["Covariates"] = some(names) or "none"
    notes = [note for note in table.attrs["notes"] if note not in table.attrs["concerns"]]
    parts = {**body, "Notes": "".join(map(paragraph, notes))}
    return markup.page(title, markup.facts(header), parts.items())
