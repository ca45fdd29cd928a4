"""Table 1 of a study: each covariate in each arm, before and after weighting."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dratio._core.records import Array
from dratio._data.columns import MISSING
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.moments import Moments
from dratio._data.problem import Problem

STAGES = "before", "after"
ARM_NAMES = "untreated", "treated"


def _features(encoding: Encoding) -> pd.DataFrame:
    """The covariate, the level and the kind of each feature."""
    rows = [] if encoding.columns else [(name, "", "number") for name in encoding.features()]
    for column in encoding.columns:
        if column.kind == "category":
            rows += [(column.name, level, "share") for level in column.levels]
        else:
            rows.append((column.name, "", column.kind))
        rows += [(column.origin, MISSING, "share")] * column.has_missing
    return pd.DataFrame(rows, columns=["covariate", "level", "kind"]).set_index(
        ["covariate", "level"]
    )


@np.errstate(all="ignore")
def _among_known(table: Dataset, moments: Moments) -> tuple[Array, Array]:
    """Each feature's mean and standard deviation among the rows where its value is known."""
    layout, mean, variance = table.layout, moments.mean.copy(), moments.variance.copy()
    columns = np.flatnonzero(layout.has_missing & (layout.levels == 0))
    at, fill = layout.starts[columns], layout.fills[columns]
    known = np.where(mean[at + 1] < 1 - 1e-9, 1 - mean[at + 1], np.nan)
    square = (variance[at] + (mean[at] - fill) ** 2) / known
    mean[at] = fill + (mean[at] - fill) / known
    variance[at] = square - (mean[at] - fill) ** 2
    return mean, np.sqrt(np.maximum(variance, 0))


def table_one(table: Dataset, arms: Sequence[Array], weights: Sequence[Array]) -> pd.DataFrame:
    """Make Table 1 from the masks of the untreated and the treated (`arms`), and their `weights`.

    A difference is the treated mean less the untreated, over the arms' pooled standard deviation
    before weighting.
    """
    found, design = _features(table.encoding), table.design_weights()
    stages = [
        [_among_known(table, table.reweighted(own).moments()) for own in stage]
        for stage in ([design * rows for rows in arms], weights)
    ]
    means, deviations = np.nan_to_num(stages[0]).transpose(1, 0, 2)
    pooled = np.sqrt((deviations**2).mean(axis=0))
    least = np.maximum(np.abs(means[1] - means[0]) / 1e3, 1e-9 * np.abs(means[0])) + 1e-300
    for stage, own in zip(STAGES, stages, strict=True):
        for arm, (mean, deviation) in zip(ARM_NAMES, own, strict=True):
            found[f"{arm}_{stage}"] = mean
            found[f"{arm}_sd_{stage}"] = np.where(found["kind"] == "share", np.nan, deviation)
        found[f"difference_{stage}"] = (own[1][0] - own[0][0]) / np.maximum(pooled, least)
    return found


def with_target(table: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    """Add the target's own mean or share to each row of Table 1 for which it has one."""
    known: dict[tuple[str, str], float] = {}
    if (target := problem.target) is not None:
        means = _among_known(target, target.moments())[0]
        known |= dict(zip(_features(target.encoding).index, means, strict=True))
    if (margins := problem.margins) is not None:
        names = zip(margins.variables, margins.levels, strict=True)
        known |= dict(zip(names, margins.in_own_units(margins.goals), strict=True))
    return table.assign(target=[known.get(name, np.nan) for name in table.index])


def differences(table: pd.DataFrame) -> pd.DataFrame:
    """The standardised differences of a Table 1, before and after, under their features' names."""
    names = [
        f"{name} {level}" if level == MISSING else f"{name}={level}" if level else name
        for name, level in table.index
    ]
    return pd.DataFrame({s: table[f"difference_{s}"].to_numpy() for s in STAGES}, names)
