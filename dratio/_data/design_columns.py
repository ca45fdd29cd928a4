"""Reading each sample's design from its columns of clusters, strata and population counts."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data import roles, variables
from dratio._data.design import Design, TargetDesign
from dratio._data.inputs import Inputs
from dratio._data.roles import Assigned
from dratio._engine.indexing import looked_up
from dratio._engine.row_values import full
from dratio._read.sample import Sample, finder, with_weights


def _labels(column: Assigned | None) -> variables.Labels | None:
    return None if column is None else variables.labels(column.sample, column.name)


def _rows(sample: Sample) -> Sequence[int]:
    return sample.counted().blocks.sizes or ()


def _populations(column: Assigned) -> Array:
    found = column.read()
    if found.column.kind != "number" or not (found.values > 0).all():
        raise InputError(
            f"Column {column.name!r} is `fpc`, so every row needs a number above zero: the number "
            "of clusters, or else of rows, in its stratum's population."
        )
    return found.values


def of_source(inputs: Inputs) -> Design:
    given, table = inputs.roles, inputs.source
    fpc = _populations(given.fpc) if given.fpc else None
    design = Design.of(_rows(table), _labels(given.cluster), _labels(given.strata), fpc)
    if fpc is None or not design.clustered:
        return design
    weights = roles.design_weights(table, inputs.sample_weight)
    return design if weights is None else design.with_second_stage(weights)


def _unit_names(design: Design, columns: list[Assigned | None]) -> pd.Index:
    counts, read = np.bincount(design.units), filter(None, map(_labels, columns))
    # All of a unit's rows have one code, which is therefore their mean.
    names = [own.levels[(design.totals(own.codes) / counts).round().astype(int)] for own in read]
    return pd.MultiIndex.from_arrays(names)


def _same_units(inputs: Inputs, mine: Design, theirs: Design) -> Array | None:
    """The target's number for each of the source's clusters, if it has them all by name."""
    given = inputs.roles
    if not (given.cluster and given.target_cluster) or given.fpc:
        return None
    count = 2 if given.strata and given.target_strata else 1
    own = _unit_names(mine, [given.cluster, given.strata][:count])
    others = _unit_names(theirs, [given.target_cluster, given.target_strata][:count])
    if not (own.is_unique and others.is_unique):
        return None
    places = np.asarray(others.get_indexer(own))
    return places if (places >= 0).all() else None


def of_target(inputs: Inputs, source: Design) -> TargetDesign | None:
    given, table = inputs.roles, inputs.target
    if table is None or not given.has_target_design:
        return None
    try:
        labels = _labels(given.target_cluster), _labels(given.target_strata)
        design = Design.of(_rows(table), *labels)
    except InputError as error:
        raise InputError(f"In the target's design: {error}") from error
    stated = None if inputs.target_weight is False else inputs.target_weight
    weights = roles.design_weights(table, stated)
    weights = full(design.units, 1.0) if weights is None else weights
    return TargetDesign(design, weights, _same_units(inputs, source, design))


def _in_source_too(table: Sample, column: Assigned | None) -> str | None:
    """The source's name for a column of the target's design, if the target has all its values."""
    if column is None or column.place != "target" or not finder(table).has(column.name):
        return None
    name = finder(table).names[finder(table).require(column.name)]
    with contextlib.suppress(InputError):
        theirs = variables.labels(column.sample, column.name)
        if set(variables.labels(table, name).levels) <= set(theirs.levels):
            return name
    return None


def _with_targets_clusters(inputs: Inputs) -> Inputs:
    given, table = inputs.roles, inputs.source
    if given.cluster or given.fpc or not (name := _in_source_too(table, given.target_cluster)):
        return inputs
    note(f"The source's rows lie in the target's clusters, so {name!r} marks its clusters too.")
    given = replace(given, cluster=Assigned("cluster", name, table, "source"))
    if not given.strata and (name := _in_source_too(table, given.target_strata)):
        given = replace(given, strata=Assigned("stratum", name, table, "source"))
    return replace(inputs, roles=given)


def _with_implied_weights(inputs: Inputs) -> Inputs:
    """Derive design weights from `fpc` if none were given, with equal chances in each stratum."""
    if not inputs.roles.fpc or inputs.sample_weight is not None:
        return inputs
    design = of_source(inputs)
    weights = looked_up(1 / (1 - design.corrections), design.strata_of_rows)
    unit = "clusters" if design.clustered else "rows"
    note(
        f"No design weights were given, so each row's is taken to be the number of {unit} in its "
        "stratum's population, divided by the number that were sampled."
    )
    return replace(inputs, source=with_weights(inputs.source, weights), sample_weight=weights)


def completed(inputs: Inputs, implies_weights: bool = True) -> Inputs:
    """The inputs, with those parts of the source's design that follow from the others."""
    inputs = _with_targets_clusters(inputs)
    return _with_implied_weights(inputs) if implies_weights else inputs
