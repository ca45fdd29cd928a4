"""Groups of rows that agree in some columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dratio._checks.overlap import WARNING_SHARE
from dratio._checks.verdict import Concern, Doubt
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.variables import MOST_GROUPS, Variable
from dratio._engine.indexing import looked_up
from dratio._engine.row_values import by_rows, full, is_lazy, kept, reduced
from dratio._read import text
from dratio._read.names import key, listed

_LAST = np.finfo(float).max
_MOST_BEYOND = 0.05
_BEYOND = "of the group has a level that the source lacks, or lies far outside the source."


def _written(label: object) -> str:
    return text.label(label).strip().removesuffix(" 00:00:00")


def _distinct_rows(values: Array) -> tuple[Array, Array]:
    values = np.where(np.isnan(values), _LAST, values)
    places = np.zeros(len(values), np.int64)
    firsts = np.zeros(1, int)
    for column in values.T:
        own, codes = np.unique(column, return_inverse=True)
        _, firsts, places = np.unique(places * len(own) + codes, True, True)
    if len(firsts) > MOST_GROUPS:
        raise InputError(
            f"The columns of `by` (--by) make at least {len(firsts):,} groups, and the limit is "
            f"{MOST_GROUPS:,}. Cut a measurement into bands, or merge levels."
        )
    return np.where(values[firsts] == _LAST, np.nan, values[firsts]), places


def _keys_of(*values: Array) -> Array:
    return _distinct_rows(np.vstack(values))[0]


def _places_among(keys: Array, values: Array) -> Array:
    return _distinct_rows(np.vstack([keys, values]))[1][len(keys) :].astype(np.int16)


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them. Missing values come last."""
    if not is_lazy(values):
        return _distinct_rows(values)
    keys = reduced(_keys_of, _keys_of, values)
    return keys, kept(by_rows(partial(_places_among, keys), values), "groups")


@dataclass(frozen=True)
class Groups:
    """The groups of some columns. Without columns, there is one group of every row."""

    variables: Sequence[Variable]
    keys: Array
    of_row: Array
    """The group of each source row. It is empty if only the target has the columns."""
    positions: tuple[int, ...] = ()
    """The columns' positions in the target's rows.

    This and the later fields are set only if the target has all the columns.
    """
    places: Mapping[int, int] = field(default_factory=dict)
    """The place of each group that the target has, in the arrays of a pass over it."""
    target_shares: Array = field(default_factory=lambda: np.ones(1))
    hidden: frozenset[int] = frozenset()
    """The groups that are not shown."""
    beyond: Array = field(default_factory=lambda: np.zeros(1))
    """The share of each of the target's groups that lies where the source has no rows."""

    @classmethod
    def of(cls, variables: Sequence[Variable], sizes: Sequence[int]) -> "Groups":
        """Find the groups of these variables. `sizes` are those of the source's chunks."""
        if not variables:
            return cls((), np.zeros((1, 0)), full(sizes, np.int16(0)))
        keys, places = distinct_rows(np.column_stack([variable.values for variable in variables]))
        return cls(variables, keys, places.astype(np.int16))

    def including(self, keys: Array) -> tuple["Groups", Array]:
        """These groups joined by those with the given keys, and the number of each key."""
        joined, places = distinct_rows(np.vstack([self.keys, keys]))
        more = replace(self, keys=joined, of_row=looked_up(places.astype(np.int16), self.of_row))
        return more, places[len(self.keys) :]

    def without_missing(self) -> "Groups":
        """Hide the groups that lack a value. Their rows still count in the weights."""
        lacking = np.flatnonzero(np.isnan(self.keys).any(axis=1)).tolist()
        return replace(self, hidden=self.hidden.union(lacking))

    def concerns(self, group: int) -> list[Concern]:
        if (beyond := self.beyond[self.places[group]]) <= _MOST_BEYOND:
            return []
        if beyond < WARNING_SHARE:
            return [Concern(Doubt.IMBALANCE, f"Over {_MOST_BEYOND:.0%} {_BEYOND}")]
        return [Concern(Doubt.NO_OVERLAP, f"Over {WARNING_SHARE:.0%} {_BEYOND}")]

    def labels(self) -> dict[int, tuple[object, ...]]:
        """The label of each group, in the order in which they are shown."""

        def ranks(group: int) -> list[float]:
            return list(map(Variable.rank, self.variables, self.keys[group].tolist()))

        return {
            group: tuple(map(Variable.label, self.variables, self.keys[group].tolist()))
            for group in sorted(range(len(self.keys)), key=ranks)
            if group not in self.hidden
        }

    def _levels_named(self, label: object, column: int) -> list[float]:
        """The values of one column that `versus` may mean: by label, or else by code."""
        variable, wanted = self.variables[column], _written(label)
        values = np.unique(self.keys[:, column]).tolist()
        names = {_written(variable.label(value)): value for value in values}
        codes = {code: level for level, code in variable.codes.items()}
        wanted = wanted if wanted in names else str(codes.get(wanted, wanted))
        alike = [value for name, value in names.items() if name.lower() == wanted.lower()]
        return [names[wanted]] if wanted in names else alike[:1]

    def _levels_of(self, versus: object, preferred: Collection[str]) -> dict[int, float]:
        """The level that `versus` gives each of some columns, by the column's position."""
        names, count = [key(each.name) for each in self.variables], len(self.variables)
        parts = list(versus) if isinstance(versus, list | tuple) else [versus]
        if len(parts) == 1 and str(parts[0]).count(", ") == count - 1 > 0:
            parts = list(str(parts[0]).split(", "))
        pairs = [str(part).partition("=") for part in parts]
        if isinstance(versus, Mapping):
            stated = {key(str(name)): level for name, level in versus.items()}
        elif all(mark and key(name) in names for name, mark, _ in pairs):
            stated = {key(name): level for name, _, level in pairs}
        elif len(parts) == count:
            stated = dict(zip(names, parts, strict=True))
        else:
            fitting = [names[k] for k in range(count) if self._levels_named(parts[0], k)]
            fitting = [name for name in fitting if name in map(key, preferred)] or fitting
            if len(fitting) > 1:
                shown = [self.variables[names.index(name)].name for name in fitting]
                raise InputError(
                    f"versus={parts[0]!r} is a level of each of {listed(shown)}. Say which, as in "
                    f"versus={{{shown[0]!r}: {parts[0]!r}}} (--versus {shown[0]}={parts[0]})."
                )
            stated = dict.fromkeys(fitting if len(parts) == 1 else (), parts[0])
        if not stated.keys() <= set(names):
            return {}
        found = {names.index(n): self._levels_named(v, names.index(n)) for n, v in stated.items()}
        return {k: own[0] for k, own in found.items()} if all(found.values()) else {}

    def references(self, versus: object, preferred: Collection[str] = ()) -> Array:
        """For each group, the group that `versus` says to compare it with.

        It is -1 where there is no such group. A level that several columns have is taken for that
        of a `preferred` one.
        """
        levels, keys = self._levels_of(versus, preferred), self.keys.copy()
        keys[:, list(levels)] = list(levels.values())
        numbers = {
            row.tobytes(): group for group, row in enumerate(np.nan_to_num(self.keys, nan=_LAST))
        }
        found = np.array([numbers.get(row.tobytes(), -1) for row in np.nan_to_num(keys, nan=_LAST)])
        if not ((found >= 0) & (found != np.arange(len(found)))).any():
            names = [", ".join(map(_written, parts)) for parts in self.labels().values()]
            has = f"which has {listed(names)}" if self.variables else "which is not given"
            parts = versus if isinstance(versus, list | tuple) else [versus]
            wanted = ", ".join(map(_written, parts))
            raise InputError(f"versus={wanted!r} must be one of several groups of `by`, {has}.")
        return found
