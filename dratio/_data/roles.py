"""The role of each column in a question: covariate, outcome, group, treatment, weight and so on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, cast

import numpy as np
import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data import variables
from dratio._data.variables import Variable
from dratio._engine.row_values import is_lazy
from dratio._read.names import key
from dratio._read.sample import Sample, aligned, finder, open_sample

Role: TypeAlias = Literal[
    "outcome",
    "group",
    "treatment",
    "weight",
    "cluster",
    "stratum",
    "fpc",
    "target's cluster",
    "target's stratum",
    "weighting group",
    "window",
]


@dataclass(frozen=True)
class Assigned:
    """A column to which the user gave a role."""

    role: Role
    name: str
    sample: Sample
    place: Literal["source", "target", "beside"]
    """Where the column is. Values passed beside the table leave a column of the same name alone."""

    def read(self) -> Variable:
        return variables.variable(self.sample, self.name)


def _is_column(table: Sample, name: str, values: Any) -> bool:
    if not table.table or finder(table).get(name) is None:
        return False
    cells = variables.cells(table, name)
    return cells.astype(object).equals(pd.Series(values).astype(object))


def _of_values(table: Sample, values: Any, name: str, role: Role) -> Assigned:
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
        return Assigned(role, name, table, "source")
    return Assigned(role, name, open_sample(pd.DataFrame({name: values}), table.side), "beside")


def _of_name(table: Sample, name: str, role: Role, target: Sample | None) -> Assigned:
    if table.names is None:
        raise InputError(
            f"The {role} is a name, but {table.title} is an array without names. "
            "Pass a data frame, or a value for each row."
        )
    if target and finder(table).get(name) is None and (at := finder(target).get(name)) is not None:
        return Assigned(role, finder(target).names[at], target, "target")
    return Assigned(role, table.names[finder(table).require(name)], table, "source")


def _several(table: Sample, given: Any, role: Role, target: Sample | None = None) -> list[Assigned]:
    """The columns for a role.

    They may be given as a name or a list of names, as a value for each row, or as a table or dict
    of such values.
    """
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


def _one(table: Sample, given: Any, role: Role) -> Assigned | None:
    found = _several(table, given, role)
    if len(found) > 1:
        raise InputError(f"The {role} must be one column. Combine the {len(found)} into one.")
    return found[0] if found else None


def _of_target(target: Sample | None, given: Any, role: Role) -> Assigned | None:
    found = _one(target, given, role) if target else None
    return found and (replace(found, place="target") if found.place == "source" else found)


def design_weights(table: Sample, given: Any) -> Array | None:
    """The design weights on their own scale, for a table that has no covariates to encode."""
    if is_lazy(given):  # dratio made them itself.
        return cast(Array, given)
    if (column := _one(table, given, "weight")) is None:
        return None
    found = column.read()
    if found.column.kind != "number" or np.isnan(found.values).any() or found.values.sum() <= 0:
        raise InputError(
            f"The design weights {column.name!r} must be numbers with a sum above zero, and none "
            "missing. Correct them, or drop those rows."
        )
    return found.values


@dataclass(frozen=True)
class Roles:
    """The columns that have a role. Every other column may be a covariate."""

    outcomes: tuple[Assigned, ...] = ()
    groupings: tuple[tuple[Assigned, ...], ...] = ((),)
    """The groupings, whose columns are crossed within each. A banner has several side by side."""
    is_banner: bool = False
    treatment: Assigned | None = None
    cluster: Assigned | None = None
    strata: Assigned | None = None
    fpc: Assigned | None = None
    """The column with the number of clusters, or else of rows, in each stratum's population."""
    target_cluster: Assigned | None = None
    target_strata: Assigned | None = None
    weight_by: tuple[Assigned, ...] = ()
    """The columns whose groups are each weighted on their own."""
    window: Assigned | None = None
    """The column of a stream that cuts it into windows."""

    @classmethod
    def of(
        cls,
        table: Sample,
        target: Sample | None,
        *,
        outcome: Any = None,
        by: Any = None,
        treatment: Any = None,
        cluster: Any = None,
        strata: Any = None,
        fpc: Any = None,
        target_cluster: Any = None,
        target_strata: Any = None,
        window: str | None = None,
    ) -> "Roles":
        is_banner = isinstance(by, list) and any(isinstance(each, list) for each in by)
        groupings = (_several(table, each, "group", target) for each in (by if is_banner else [by]))
        roles = cls(
            outcomes=tuple(_several(table, outcome, "outcome")),
            groupings=tuple({tuple(c.name for c in by): tuple(by) for by in groupings}.values()),
            is_banner=is_banner,
            treatment=_one(table, treatment, "treatment"),
            cluster=_one(table, cluster, "cluster"),
            strata=_one(table, strata, "stratum"),
            fpc=_one(table, fpc, "fpc"),
            target_cluster=_of_target(target, target_cluster, "target's cluster"),
            target_strata=_of_target(target, target_strata, "target's stratum"),
        )
        if window is not None and target is not None:
            name = finder(target).names[finder(target).require(window)]
            roles = replace(roles, window=Assigned("window", name, target, "target"))
        outcomes, groups = roles.names("outcome"), roles.names("group")
        for name in roles.names("treatment") & (outcomes | groups):
            other = "an outcome" if name in outcomes else "in `by`"
            raise InputError(f"Column {name!r} is both the treatment and {other}.")
        # A banner may cross every question with every variable, that question among them.
        for name in () if is_banner else outcomes & groups:
            raise InputError(f"Column {name!r} is both an outcome and in `by`. Choose one.")
        return roles

    def weighted_by(self, table: Sample, by: Any) -> "Roles":
        """The same roles, with each group of these columns weighted on its own."""
        names = [by] if isinstance(by, str) else by
        if not isinstance(names, list | tuple) or not names:
            raise InputError('by must name the columns of the groups, as in by="state".')
        if not table.names:
            raise InputError("Groups are found by a column's name. Pass the source as a table.")
        groups = _several(table, list(map(str, names)), "weighting group")
        return replace(self, weight_by=tuple(groups))

    @property
    def has_target_design(self) -> bool:
        return bool(self.target_cluster or self.target_strata)

    @property
    def _assigned(self) -> list[Assigned]:
        groups = (each for grouping in self.groupings for each in grouping)
        design = self.cluster, self.strata, self.fpc, self.target_cluster, self.target_strata
        single = self.treatment, *design, self.window
        return [*self.outcomes, *groups, *self.weight_by, *filter(None, single)]

    def names(self, *roles: Role, place: str = "source") -> set[str]:
        """The names of the columns that have a role, by default those in the source."""
        return {each.name for each in self._assigned if each.role in roles and each.place == place}

    def require_outcomes(self) -> None:
        if not self.outcomes:
            raise InputError("There is no outcome. Name a column, or give a value for each row.")

    def titles(self) -> dict[str, str]:
        """Each column's label in its file, such as the wording of a question."""
        return {each.name: each.sample.about(each.name).label for each in self._assigned}

    def identity(self) -> object:
        """Plain data by which a checkpoint recognises these roles."""
        beside = [(e.sample.stamp or tuple)() for e in self._assigned if e.place == "beside"]
        assigned = [(each.role, each.name, each.place) for each in self._assigned]
        return assigned, beside, list(map(len, self.groupings))

    def covariates(
        self,
        table: Sample,
        columns: str | Sequence[str] | None,
        other: Sample | None,
        margins: Sequence[str] = (),
        with_clusters: bool = True,
    ) -> Sample:
        """The table, set to give only its covariates. `other` is what it will be compared with.

        Outcomes, the treatment, windows and weighting groups never are covariates. Groups, strata
        and clusters are if the other sample has them too, and groups then whatever `columns` says.
        The target's clusters were sampled, so they are none. A column that `columns` or a margin
        names is used, even if it marks the clusters.
        """
        barred = self.names("outcome", "treatment")
        constant = self.names("weighting group") | self.names("window", place="target")
        if columns is None and table.only is None and not table.without and not self._assigned:
            return table
        optional = self.names("group", "stratum", "cluster") - barred
        shared = {
            name
            for name in optional - (set() if with_clusters else self.names("cluster"))
            if other and finder(other).get(name) is not None
            if key(name) not in map(key, table.without)
        }
        sampled = set(map(key, self.names("target's cluster", place="target")))
        optional |= self.names("fpc") | {name for name in table.names or () if key(name) in sampled}
        spare = {name for name in optional - shared if key(name) not in map(key, margins)}
        unused, needed = (
            sorted(barred | constant | spare),
            sorted(shared & self.names("group") - constant),
        )
        only = table.only and [name for name in table.only if key(name) not in map(key, unused)]
        if columns is not None:
            named = [columns] if isinstance(columns, str) else list(map(str, columns))
            for name in (name for name in barred if key(name) in map(key, named)):
                role = "outcome" if name in self.names("outcome") else "treatment"
                raise InputError(
                    f"Column {name!r} is the {role}, so it cannot be a covariate too. "
                    "Take it out of the columns."
                )
            only = [name for name in named if key(name) not in map(key, constant)]
        if only is not None and (only or needed or not margins):
            if not only and not needed:
                raise InputError("No column is left for a covariate. Name at least one.")
            return replace(table, only=(*only, *needed))
        skipped = set(map(key, (*table.without, *unused, table.weight_column or "")))
        if table.names and not margins and skipped.issuperset(map(key, table.names)):
            raise InputError(f"No column of {table.title} is left for a covariate. Add one.")
        return replace(table, only=None, without=(*table.without, *unused))
