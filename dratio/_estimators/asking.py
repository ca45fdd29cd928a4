"""What `estimate` and `effect` share: their columns, their weights and their result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dratio._core.arrays import spans
from dratio._core.errors import InputError, warn
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset, Known
from dratio._data.inputs.sample import Sample, aligned, block_rows, open_sample
from dratio._data.schema.columns import finder
from dratio._data.schema.names import key
from dratio._diagnostics import outliers
from dratio._engine.blocks import Blocks, Chunks
from dratio._estimators.base import RatioEstimator
from dratio._inference import variables
from dratio._inference.answers import Answer, concerns_of
from dratio._inference.design import Design
from dratio._inference.variables import Outcome, Variable
from dratio._io import writers

Destination: TypeAlias = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Named:
    """A column of the user's table, or values that were passed beside it."""

    sample: Sample
    name: str

    def read(self) -> Variable:
        return variables.variable(self.sample, self.name)


def _beside(sample: Sample, values: Any, name: str, role: str) -> Named:
    if hasattr(values, "compute"):
        values = values.compute()
    if isinstance(values, pd.Series) and sample.index:
        values = aligned(values, sample.index())
    rows = sample.counted().blocks.rows
    if np.shape(values) != (rows,):
        raise InputError(
            f"The {role} has shape {np.shape(values)}. Give a column's name, or one value for "
            f"each of the {rows:,} rows of {sample.title}."
        )
    values = values.array if isinstance(values, pd.Series) else np.asarray(values)
    return Named(open_sample(pd.DataFrame({name: values}), sample.side), name)


def named(sample: Sample, given: Any, role: str) -> list[Named]:
    """From a name or a list of names; or from a value for each row, or a table or dict of such."""
    if given is None:
        return []
    if isinstance(given, pd.DataFrame | Mapping):
        return [_beside(sample, values, str(name), role) for name, values in given.items()]
    names = [str(given)] if isinstance(given, str | int) else given
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(n, str) for n in names):
        name = getattr(given, "name", None) if hasattr(given, "iloc") else None
        return [_beside(sample, given, role if name is None else str(name), role)]
    if sample.names is None and len(names):
        raise InputError(
            f"The {role} is a name, but {sample.title} is an array without names. "
            "Pass a data frame, or a value for each row."
        )
    found = finder(sample)
    return [Named(sample, found.names[i]) for i in dict.fromkeys(map(found.require, names))]


def one_named(sample: Sample, given: Any, role: str) -> Named | None:
    found = named(sample, given, role)
    if len(found) > 1:
        raise InputError(f"The {role} must be one column. Combine the {len(found)} into one.")
    return found[0] if found else None


def with_covariates(
    sample: Sample,
    columns: str | Sequence[str] | None,
    barred: Mapping[str, str],
    spare: Sequence[str] = (),
    needed: Sequence[str] = (),
) -> Sample:
    """The sample, set to give only its covariates.

    `barred` columns, each with its role, never are. `spare` ones are only if `columns` has them.
    """
    roles = {key(name): role for name, role in barred.items()}
    only = sample.only
    if columns is not None:
        only = (columns,) if isinstance(columns, str) else tuple(map(str, columns))
        for name in (name for name in only if key(name) in roles):
            raise InputError(
                f"Column {name!r} is the {roles[key(name)]}, so it cannot be a covariate too. "
                "Take it out of the columns."
            )
    elif only is not None:
        skipped = {*roles, *map(key, spare)}
        only = tuple(name for name in only if key(name) not in skipped)
    if only is not None:
        if not only and not needed:
            raise InputError("No column is left for a covariate. Name at least one.")
        return replace(sample, only=(*only, *needed))
    own = [name for name in (*barred, *spare) if finder(sample).get(name) is not None]
    skipped = set(map(key, (*sample.without, *own, sample.weight_column or "")))
    if sample.names and skipped.issuperset(map(key, sample.names)):
        raise InputError(f"No column of {sample.title} is left for a covariate. Add at least one.")
    return replace(sample, without=(*sample.without, *own))


def design_of(rows: int, cluster: Named | None, strata: Named | None) -> Design:
    labels = (each and variables.labels(each.sample, each.name) for each in (cluster, strata))
    return Design.of(rows, *labels)


def outcome_of(column: Named) -> Outcome:
    outcome = variables.as_outcome(column.read())
    if missing := int((~outcome.known).sum()):
        warn(
            f"The outcome {outcome.name!r} is missing in {missing:,} of {len(outcome.values):,} "
            "rows. The others are weighted to stand for them, which is right if the covariates "
            "explain which are missing."
        )
    return outcome


def part(whole: Dataset, rows: Block, which: Array, side: str) -> Dataset:
    """Some of a dataset's collected rows, as a dataset of their own."""
    block = rows if which.all() else rows.take(np.flatnonzero(which))
    parts = [block.take(cut) for cut in spans(block.size, block_rows(*block.rows.shape))]
    weights = None if block.weights is None else Chunks.of_values([p.weights for p in parts])
    chunks, sizes = Chunks.of_values([p.rows for p in parts]), [p.size for p in parts]
    known = Known(Blocks(side, chunks, sizes, weights))
    return Dataset(known, whole.encoding, whole.seed, is_sparse=whole.layout.sparse)


def spread_out(values: Array, which: Array) -> Array:
    """Values for some rows, with 0 for the others."""
    out = np.zeros(len(which))
    out[which] = values
    return out


def with_doubts(answer: Answer, outcome: Outcome) -> Answer:
    """The answer, with what is suspect about the outcome's own values."""
    values = outcome.values[outcome.known]
    if np.ptp(values) == 0:
        return answer.doubted("caution", "The outcome has the same value in every row.")
    distances = np.abs(values - np.median(values))
    if not outcome.is_share and len(values) >= 20 and (count := outliers.count_of(distances)):
        return answer.doubted(
            "caution",
            f"The outcome has {count:,} value(s) far from all others, such as "
            f"{values[distances.argmax()]:g}. If that is a code for a missing value, mend it.",
        )
    return answer


def report_path(report: Destination) -> Path | None:
    if report is None:
        return None
    writers.check_destination(Path(report))
    return Path(report)


def annotate(
    table: pd.DataFrame, outcomes: Sequence[Outcome], concerns: Sequence[str], notes: Sequence[str]
) -> None:
    table.attrs["missing"] = {each.name: int((~each.known).sum()) for each in outcomes}
    table.attrs["concerns"] = list(dict.fromkeys(concerns))
    table.attrs["notes"] = list(notes)


def own_concerns(found: Sequence[Answer], labels: Sequence[tuple[object, ...]]) -> list[str]:
    """What is wrong with single rows of the table. Those without an interval get a warning."""
    lacking = [i for i, answer in enumerate(found) if np.isnan(answer.spread.variance)]
    for line in concerns_of([found[i] for i in lacking], [labels[i] for i in lacking]):
        warn(line)
    return concerns_of(found, labels)


def write_report(
    path: Path,
    model: RatioEstimator,
    table: pd.DataFrame,
    sections: Mapping[str, pd.DataFrame | str],
) -> None:
    """The report on the weights, with these sections and the table's concerns at the top."""
    model.notes_ = tuple(table.attrs["notes"])
    concerns = {"Concerns": " ".join(table.attrs["concerns"])} if table.attrs["concerns"] else {}
    writers.write_text(path, model._report_page({**sections, **concerns}))
