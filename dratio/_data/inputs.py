"""What the user passed to an entry point: opened and given roles, but not yet read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from dask.tokenize import tokenize
from scipy import sparse

from dratio._core.errors import InputError
from dratio._data.dataset import Dataset
from dratio._data.roles import Roles
from dratio._data.targets import bands, counts
from dratio._data.targets.condensed import Condensing
from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins
from dratio._engine.reduction import unchanged
from dratio._read import text
from dratio._read.columns import whole
from dratio._read.files.read import opened
from dratio._read.names import key
from dratio._read.sample import Sample, finder
from dratio._read.xarrays import feature_dimension

_NONE_SHARED = "The target has none of the study's covariates. Give them the same names in both."


def _rows_of_target(
    target: Any, side: str, weights: Any, feature_dim: str | None
) -> tuple[Sample | None, Callable[[Dataset], Dataset]]:
    weights = None if weights is False else weights  # The user says that there are none.
    if isinstance(target, dict) and not sparse.issparse(target) and side == "target":
        raise InputError(
            "The target is a dict. For shares, totals or means, pass dratio.Margins of it. "
            "For columns of rows, pass a data frame."
        )
    if isinstance(target, Margins) and target.rows is not None:
        return _rows_of_target(target.rows, side, weights, feature_dim)
    if target is None:
        if weights is not None:
            raise InputError("Without a target, `target_weight` means nothing. Give a target.")
        return None, unchanged
    if not isinstance(target, Condensing | Counts | Margins):
        may_be_cells = weights is not None and side == "target"
        rows = opened(target, side, weights, feature_dim)
        return rows, counts.recognised if may_be_cells else unchanged
    if weights is not None:
        raise InputError(
            f"A {type(target).__name__} carries its own weights. Leave target_weight out."
        )
    if isinstance(target, Margins):
        return None, unchanged
    if isinstance(target, Counts):
        return opened(target.table, side, target.count, feature_dim), counts.expanded
    condensed = target.__dratio_target__()
    return condensed.rows(), condensed.target


def _in_bands_of(cells: Sample, table: Sample) -> Sample:
    """The source, set to read its numbers as bands wherever the target's counts have those."""
    if not (cells.table and table.table):
        return table
    declared, loaded = dict(table.declared), cells.loaded()
    for position, name in enumerate(cells.names or ()):
        if name != cells.weight_column and (at := finder(table).get(name)) is not None:
            own = finder(table).names[at]
            values = whole.stored_cells(loaded.only_column(position).loaded()).dropna()
            if cells.about(name).value_labels or pd.api.types.is_numeric_dtype(values):
                continue
            written = {value.strip() for value in values.map(text.label).unique()}
            if found := bands.of_levels(name, sorted(written)):
                declared[own] = replace(table.about(own), bands=found)
    return replace(table, declared=declared)


def _require_a_survey(cells: Any, labelled: Any) -> None:
    """Refuse a target that cannot have clusters or strata."""
    what = "target_cluster and target_strata (--target-cluster, --target-strata)"
    if cells is None or isinstance(cells, Condensing | Counts | Margins):
        raise InputError(
            f"{what} describe a target that is a survey's rows. Give those rows, or leave them "
            "out: counts and margins have no clusters."
        )
    if labelled is not None:
        raise InputError(
            f"Labelled rows are taken to be independent, so they cannot go with {what}. Estimate "
            "from the labelled rows alone, with their own `cluster` and `strata`."
        )


def identity_of(sample: Sample, weights: Any) -> dict[str, object]:
    """Plain data by which a checkpoint recognises a sample's rows and design weights."""
    name = f"the {sample.side} files" if sample.files else f"the {sample.side}"
    return {name: sample.stamp and sample.stamp(), f"the {sample.side}'s weights": weights}


@dataclass(frozen=True)
class Inputs:
    """The arguments that state a problem. `Problem.of` reads them."""

    source: Sample
    """The source's whole table, with its design weights."""
    target: Sample | None
    """The target's rows, its cells or its centres. It is None for margins alone."""
    stands_for: Callable[[Dataset], Dataset]
    """A function that turns the encoded `target` into the rows that it stands for."""
    margins: Margins | None
    roles: Roles
    columns: Sequence[str] | None
    population: float | None
    """The population's size, if the user stated it."""
    labelled: Sample | None
    """Random rows of the target whose outcome is known."""
    feature_dim: str | None
    sample_weight: Any
    target_weight: Any

    @classmethod
    def of(
        cls,
        source: Any,
        target: Any,
        *,
        sample_weight: Any = None,
        target_weight: Any = None,
        columns: Sequence[str] | None = None,
        population: float | None = None,
        labelled: Any = None,
        sides: tuple[str, str] = ("source", "target"),
        **roles: Any,
    ) -> "Inputs":
        """Open the user's arguments.

        `sides` are what messages call the samples, and `roles` are the arguments of `Roles.of`.
        """
        dim = feature_dimension(source, target)
        table = opened(source, sides[0], sample_weight, dim)
        rows, stands_for = _rows_of_target(target, sides[1], target_weight, dim)
        if labelled is not None:
            if not isinstance(target_weight, str | bool | None):
                raise InputError(
                    "Labelled rows need their target_weight too. Name a column of both."
                )
            labelled = opened(labelled, "labelled table", target_weight or None, dim)
        cells = target.rows if isinstance(target, Margins) else target
        if any(roles.get(name) is not None for name in ("target_cluster", "target_strata")):
            _require_a_survey(cells, labelled)
            stands_for = unchanged  # Its rows are people, even if no two are alike.
        return cls(
            source=_in_bands_of(rows, table) if rows and isinstance(cells, Counts) else table,
            target=rows,
            stands_for=stands_for,
            margins=target if isinstance(target, Margins) else None,
            roles=Roles.of(table, rows, **roles),
            columns=columns,
            population=population,
            labelled=labelled,
            feature_dim=dim,
            sample_weight=sample_weight,
            target_weight=cells.count if isinstance(cells, Counts) else target_weight,
        )

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.margins is not None

    @property
    def compared_with(self) -> Sample | None:
        """The sample that a column must also be in, to be a covariate."""
        return self.source if self.roles.treatment and not self.has_target else self.target

    def covariates(self, margins: Sequence[str] = (), with_clusters: bool = True) -> Sample:
        """The source, set to give only its covariates."""
        other = self.compared_with
        return self.roles.covariates(self.source, self.columns, other, margins, with_clusters)

    def limited_to(self, columns: Sequence[str]) -> "Inputs":
        return replace(self, source=replace(self.source, only=tuple(columns)))

    def without_target(self) -> "Inputs":
        """The inputs of a study without its target, for comparing the arms with each other."""
        roles = replace(self.roles, target_cluster=None, target_strata=None)
        return replace(self, target=None, margins=None, target_weight=None, roles=roles)

    def on_shared_columns(self) -> "Inputs":
        """The inputs of a study with only the covariates that its target has too."""
        if (named := self.columns or self.source.only) is None:
            known = set(map(key, self.margins.variables if self.margins else ()))
            lacking = [
                name
                for name in self.source.names or ()
                if key(name) not in known and not (self.target and finder(self.target).has(name))
            ]
            if self.margins is None and len(lacking) == self.source.width:
                raise InputError(_NONE_SHARED)
            without = *self.source.without, *lacking
            return replace(self, source=replace(self.source, without=without))
        shared = [
            name
            for name in ([named] if isinstance(named, str) else map(str, named))
            if self.target is not None and finder(self.target).get(name) is not None
        ]
        if not shared and self.margins is None:
            raise InputError(_NONE_SHARED)
        return replace(self, columns=shared or None, source=replace(self.source, only=None))

    def identity(self) -> dict[str, object]:
        """Plain data by which a checkpoint recognises these inputs."""
        found = identity_of(self.source, self.sample_weight)
        found["the columns"] = self.roles.identity(), self.columns, self.source.only
        if self.target is not None:
            found |= identity_of(self.target, self.target_weight)
            found["the target's counts"] = self.stands_for is counts.expanded
        if self.labelled is not None:
            found |= identity_of(self.labelled, None)
        return found | ({"the margins": tokenize(self.margins)} if self.margins else {})
