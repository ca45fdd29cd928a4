"""The HTML report of an effect: the answers, Table 1, the love plot and the arms' overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, cast

import numpy as np
import pandas as pd

from dratio._checks.disclosure import FEWEST_ROWS, Disclosure
from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.columns import declared_order
from dratio._data.problem import Problem
from dratio._data.variables import Variable
from dratio._infer import arm_balance
from dratio._infer.arm_balance import ARM_NAMES, STAGES
from dratio._infer.arms import ARMS, Study
from dratio._read.names import listed
from dratio._read.sample import Sample
from dratio._write.pages import answers, markup, plots
from dratio._write.pages.markup import paragraph

DIFFERENCE = "Treated mean less untreated mean, in standard deviations"
_MOST_ROWS = 200
_BINS = 20


@dataclass(frozen=True)
class Described:
    """What the report says of the call."""

    sample: Sample
    treated: object
    scale: str
    level: float


def _shown(row: Any, name: str) -> str:
    """A share in percent, or a mean with its standard deviation."""
    arm, _, stage = name.partition("_")
    mean, deviation = row[name], row.get(f"{arm}_sd_{stage}", np.nan)
    if np.isnan(mean):
        return ""
    if row["kind"] == "share":
        return f"{100 * mean:z.1f}%"
    if row["kind"] == "date":
        return str(pd.Timestamp(mean, unit="s").date())
    spread = np.nan_to_num(row[["untreated_sd_before", "treated_sd_before"]].astype(float)).max()
    decimals = int(np.clip(1 - np.floor(np.log10(spread or 1.0)), spread < 100, 8))
    return f"{mean:z,.{decimals}f}" + f" ({deviation:,.{decimals}f})" * (not np.isnan(deviation))


def _in_declared_order(table: pd.DataFrame, problem: Problem, sample: Sample) -> pd.DataFrame:
    ranks = {
        (column.name, column.levels[k]): rank
        for column in problem.source.encoding.columns
        for rank, k in enumerate(declared_order(sample, column) if column.levels else ())
    }
    within = [ranks.get(name, len(table)) for name in table.index]
    return table.iloc[np.lexsort((within, pd.factorize(table.index.get_level_values(0))[0]))]


def _table_one(table: pd.DataFrame, sample: Sample, sizes: Sequence[Sequence[str]]) -> str:
    names = [f"{part}_{stage}" for stage in STAGES for part in (*ARM_NAMES, "difference")]
    has_target = "target" in table
    rows, last = [f"<tr><th>Rows, or effective size</th>{''.join(_sizes(sizes))}</tr>"], None
    for (covariate, level), row in table.head(_MOST_ROWS).iterrows():
        title = escape(sample.about(covariate).label or covariate)
        if level and covariate != last:
            rows.append(f'<tr><th colspan="{7 + has_target}">{title}</th></tr>')
        cells = [
            f"{row[name]:z.2f}".replace("nan", "") if "difference" in name else _shown(row, name)
            for name in names + ["target"] * has_target
        ]
        head = f'<th class="level">{escape(level)}</th>' if level else f"<th>{title}</th>"
        rows.append(f"<tr>{head}{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
        last = covariate
    stages = "".join(f'<th colspan="3">{stage.capitalize()} weighting</th>' for stage in STAGES)
    arms = "<th>Untreated</th><th>Treated</th><th>Difference</th>" * 2
    head = f"<tr><th></th>{stages}</tr><tr><th></th>{arms}{'<th>Target</th>' * has_target}</tr>"
    text = (
        "Numbers have their mean (and standard deviation). A difference is the treated less the "
        "untreated, over the arms' pooled standard deviation before weighting."
    )
    if len(table) > _MOST_ROWS:
        text += f" These are the first {_MOST_ROWS} of {len(table):,} rows."
    body = f"<table><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"
    return f'<div class="wide banner">{body}</div>{paragraph(text, "aside")}'


def _sizes(sizes: Sequence[Sequence[str]]) -> list[str]:
    return [f"<td>{untreated}</td><td>{treated}</td><td></td>" for untreated, treated in sizes]


def _balance(
    table: pd.DataFrame, problem: Problem, sample: Sample, disclosure: Disclosure
) -> tuple[pd.DataFrame, str]:
    """Table 1 without its rare levels, and its love plot."""
    table = _in_declared_order(table, problem, sample)
    table = table[~arm_balance.differences(table).index.isin(disclosure.features)]
    titled = table.rename(lambda name: sample.about(name).label or name, level=0)
    figure = plots.love_plot(arm_balance.differences(titled), DIFFERENCE)
    text = paragraph("The largest differences come first. Under 0.1 is usually taken for balance.")
    return table, text + markup.image(figure, "A love plot of the two arms")


def _overlap(study: Study, problem: Problem, weights: Sequence[Array]) -> str:
    if min(arm.sum() for arm in study.arms) < 2 * FEWEST_ROWS:
        return ""
    bins = np.minimum(study.propensity * _BINS, _BINS - 1).astype(int)
    design = problem.source.design_weights()
    shares = [
        [np.bincount(bins, own, _BINS) / own.sum() for own in stage]
        for stage in ([design * arm for arm in study.arms], weights)
    ]
    text = (
        "The propensity is a row's chance of being treated, given its covariates. Where one arm "
        "has no rows, the data cannot say what the treatment does."
    )
    return paragraph(text) + markup.image(plots.overlap(np.array(shares)), "The arms' overlap")


def page(
    result: pd.DataFrame,
    balance: pd.DataFrame,
    study: Study,
    problem: Problem,
    weights: Sequence[Array],
    call: Described,
) -> str:
    """The report of an effect.

    `problem` is the study's before any weighting, and `weights` are those of the two arms.
    """
    sample, name = call.sample, cast(Variable, problem.treatment).name
    name = sample.about(name).label or name
    estimand = study.estimand if study.transport is None else "The mean effect in the target"
    facts = {"Treatment": f"{name} is {call.treated}"}
    facts["Estimand"] = f"{estimand}, as the {call.scale.replace('_', ' ')}"
    if study.transport is not None:
        facts["Weighted to the target on"] = listed(study.transport.problem.covariates, 20)
    rows = [f"{arm.sum():,}" for arm in study.arms]
    sizes = [f"{effective_size(own):,.0f}" for own in weights]
    for arm, count, size in zip(ARMS, rows, sizes, strict=True):
        facts[arm.capitalize()] = f"{count} rows; effective sample size {size}"
    disclosure = answers.disclosure_of(problem)
    heading = f"Effect on {study.whom}, at {100 * call.level:g}%"
    body = answers.sections(result, heading, disclosure)
    shown, love_plot = _balance(balance, problem, sample, disclosure)
    body["Table 1"] = _table_one(shown, sample, [rows, sizes])
    body |= {"Balance": love_plot, "Overlap": _overlap(study, problem, weights)}
    return answers.page(f"The effect of {name}", sample, result, body, facts, disclosure)
