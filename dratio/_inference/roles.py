"""The role of each column in a question: covariate, outcome, group, treatment, weight and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.inputs.sample import Sample, aligned, open_sample
from dratio._data.schema.columns import finder
from dratio._data.schema.names import key
from dratio._inference import variables
from dratio._inference.design import Design
from dratio._inference.variables import Outcome, Variable

Role: TypeAlias = Literal["outcome", "group", "treatment", "weight", "cluster", "stratum"]


@dataclass(frozen=True)
class Given:
    """A column that the user gave a role."""

    role: Role
    name: str
    sample: Sample
    place: Literal["source", "target", "beside"]
    """Values that were passed beside the table take no role from a column with their name."""

    def read(self) -> Variable:
        return variables.variable(self.sample, self.name)


def _is_column(table: Sample, name: str, values: Any) -> bool:
    if not table.table or finder(table).get(name) is None:
        return False
    cells = variables.cells(table, name)
    return cells.astype(object).equals(pd.Series(values).astype(object))


def _of_values(table: Sample, values: Any, name: str, role: Role) -> Given:
    if hasattr(values, "compute"):
        values = values.compute()
    if isinstance(values, pd.Series) and table.index:
        values = aligned(values, table.index(), role)
    rows = table.counted().blocks.rows
    if np.shape(values) != (rows,):
        raise InputError(
            f"The {role} has shape {np.shape(values)}. Give a column's name, or one value for "
            f"each of the {rows:,} rows of {table.title}."
        )
    values = values.array if isinstance(values, pd.Series) else np.asarray(values)
    if _is_column(table, name, values):
        return Given(role, name, table, "source")
    return Given(role, name, open_sample(pd.DataFrame({name: values}), table.side), "beside")


def _of_name(table: Sample, name: str, role: Role, target: Sample | None) -> Given:
    if table.names is None:
        raise InputError(
            f"The {role} is a name, but {table.title} is an array without names. "
            "Pass a data frame, or a value for each row."
        )
    if target and finder(table).get(name) is None and (at := finder(target).get(name)) is not None:
        return Given(role, finder(target).names[at], target, "target")
    return Given(role, table.names[finder(table).require(name)], table, "source")


def _several(table: Sample, given: Any, role: Role, target: Sample | None = None) -> list[Given]:
    """From a name or a list of names; or from a value for each row, or a table or dict of such."""
    if given is None:
        return []
    if isinstance(given, pd.DataFrame | Mapping):
        return [_of_values(table, values, str(name), role) for name, values in given.items()]
    names = [str(given)] if isinstance(given, str | int) else given
    if not isinstance(names, list | tuple | pd.Index) or not all(isinstance(n, str) for n in names):
        name = getattr(given, "name", None) if hasattr(given, "iloc") else None
        return [_of_values(table, given, role if name is None else str(name), role)]
    found = (_of_name(table, name, role, target) for name in names)
    return list({each.name: each for each in found}.values())


def _one(table: Sample, given: Any, role: Role) -> Given | None:
    found = _several(table, given, role)
    if len(found) > 1:
        raise InputError(f"The {role} must be one column. Combine the {len(found)} into one.")
    return found[0] if found else None


@dataclass(frozen=True)
class Roles:
    """Ids are the table's `without`. A column with no role is a covariate."""

    table: Sample
    outcomes: list[Given]
    groupings: list[list[Given]]
    """The columns of each are crossed. Several of them stand side by side, as in a banner."""
    treatment: Given | None
    cluster: Given | None
    strata: Given | None
    is_banner: bool

    @classmethod
    def of(
        cls,
        table: Sample,
        outcome: Any = None,
        by: Any = None,
        treatment: Any = None,
        cluster: Any = None,
        strata: Any = None,
        target: Sample | None = None,
    ) -> "Roles":
        is_nested = isinstance(by, list) and any(isinstance(each, list) for each in by)
        roles = cls(
            table,
            _several(table, outcome, "outcome"),
            [_several(table, each, "group", target) for each in (by if is_nested else [by])],
            _one(table, treatment, "treatment"),
            _one(table, cluster, "cluster"),
            _one(table, strata, "stratum"),
            is_nested,
        )
        outcomes, groups = roles.names("outcome"), roles.names("group")
        for name in roles.names("treatment") & (outcomes | groups):
            other = "an outcome" if name in outcomes else "in `by`"
            raise InputError(f"Column {name!r} is both the treatment and {other}.")
        # A banner may cross every question with every variable, that question among them.
        for name in () if is_nested else outcomes & groups:
            raise InputError(f"Column {name!r} is both an outcome and in `by`. Choose one.")
        return roles

    @property
    def _given(self) -> list[Given]:
        groups = (each for grouping in self.groupings for each in grouping)
        given = *self.outcomes, *groups, self.treatment, self.cluster, self.strata
        return list(filter(None, given))

    def names(self, *roles: Role, place: str = "source") -> set[str]:
        """The table's own columns that have any of these roles."""
        return {each.name for each in self._given if each.role in roles and each.place == place}

    def titles(self) -> dict[str, str]:
        """The label that its file gives each column, such as the wording of a question."""
        return {each.name: each.sample.about(each.name).label for each in self._given}

    def stamp(self) -> object:
        """What a checkpoint must agree with."""
        given = [(e.role, e.name, e.place, (e.sample.stamp or tuple)()) for e in self._given]
        return given, list(map(len, self.groupings)), self.table.only, self.table.without

    def read_outcomes(self, as_numbers: bool = False) -> list[Outcome]:
        if not self.outcomes:
            raise InputError("There is no outcome. Name a column, or give a value for each row.")
        return [variables.as_outcome(each.read(), as_numbers) for each in self.outcomes]

    def read_groups(self) -> list[list[Variable]]:
        """For each grouping, the columns that the source has."""
        return [[each.read() for each in by if each.place != "target"] for by in self.groupings]

    def design(self) -> Design:
        given = self.cluster, self.strata
        labels = (each and variables.labels(each.sample, each.name) for each in given)
        return Design.of(self.table.counted().blocks.rows or 0, *labels)

    def weights(self, given: Any) -> Array:
        """The design weights, on their own scale, for a table that has no covariates to encode."""
        if (column := _one(self.table, given, "weight")) is None:
            return np.ones(self.table.counted().blocks.rows or 0)
        found = column.read()
        if found.column.kind != "number" or np.isnan(found.values).any() or found.values.sum() <= 0:
            raise InputError(
                f"The design weights {column.name!r} must be numbers with a sum above zero, and "
                "none missing. Mend them."
            )
        return found.values

    def covariates(
        self,
        columns: str | Sequence[str] | None = None,
        target: Sample | None = None,
        margins: Sequence[str] = (),
    ) -> Sample:
        """The table, set to give only its covariates.

        Outcomes and the treatment never are. Clusters are only if `columns` or a margin names them.
        Groups and strata are if the target has them too, and groups then whatever `columns` says.
        """
        table, barred = self.table, self.names("outcome", "treatment")
        shared = {
            name
            for name in self.names("group", "stratum") - barred
            if target and finder(target).get(name) is not None
            if key(name) not in map(key, table.without)
        }
        spare = self.names("cluster") | (self.names("group", "stratum") - shared)
        unused = sorted(barred | {name for name in spare if key(name) not in map(key, margins)})
        needed = sorted(shared & self.names("group"))
        only = table.only and [name for name in table.only if key(name) not in map(key, unused)]
        if columns is not None:
            only = [columns] if isinstance(columns, str) else list(map(str, columns))
            for name in (name for name in barred if key(name) in map(key, only)):
                role = "outcome" if name in self.names("outcome") else "treatment"
                raise InputError(
                    f"Column {name!r} is the {role}, so it cannot be a covariate too. "
                    "Take it out of the columns."
                )
        if only is not None:
            if not only and not needed:
                raise InputError("No column is left for a covariate. Name at least one.")
            return replace(table, only=(*only, *needed))
        skipped = set(map(key, (*table.without, *unused, table.weight_column or "")))
        if table.names and not margins and skipped.issuperset(map(key, table.names)):
            raise InputError(f"No column of {table.title} is left for a covariate. Add one.")
        return replace(table, without=(*table.without, *unused))
