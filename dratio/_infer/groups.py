"""Groups of rows that agree in some columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dratio._checks.overlap import WARNING_SHARE
from dratio._checks.verdict import Concern, Doubt
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.variables import MOST_GROUPS, Variable
from dratio._read import text
from dratio._read.names import listed

_LAST = np.finfo(float).max
_MOST_BEYOND = 0.05
_BEYOND = "of the group has a level that the source lacks, or lies far outside the source."


def distinct_rows(values: Array) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them. Missing values come last."""
    values = np.where(np.isnan(values), _LAST, values)
    places = np.zeros(len(values), np.int64)
    firsts = np.zeros(1, int)
    for column in values.T:
        own, codes = np.unique(column, return_inverse=True)
        _, firsts, places = np.unique(places * len(own) + codes, True, True)
    if len(firsts) > MOST_GROUPS:
        raise InputError(
            f"The columns of `by` (--by) make more than {MOST_GROUPS:,} groups. Cut a measurement "
            "into bands, or merge levels."
        )
    return np.where(values[firsts] == _LAST, np.nan, values[firsts]), places


@dataclass(frozen=True)
class Groups:
    """Without columns, there is one group of every row."""

    variables: Sequence[Variable]
    keys: Array
    of_row: Array
    """The group of each source row. It is empty if only the target has the columns."""
    positions: tuple[int, ...] = ()
    """Where the columns are in the target's rows. This and the rest are set if it has them all."""
    places: Mapping[int, int] = field(default_factory=dict)
    """The place of each group that the target has, in the arrays of a pass over it."""
    target_shares: Array = field(default_factory=lambda: np.ones(1))
    hidden: frozenset[int] = frozenset()
    """The groups that are not shown."""
    beyond: Array = field(default_factory=lambda: np.zeros(1))
    """The share of each of the target's groups that lies where the source has no rows."""

    @classmethod
    def of(cls, variables: Sequence[Variable], rows: int) -> "Groups":
        if not variables:
            return cls((), np.zeros((1, 0)), np.zeros(rows, np.int16))
        keys, places = distinct_rows(np.column_stack([variable.values for variable in variables]))
        return cls(variables, keys, places.astype(np.int16))

    def including(self, keys: Array) -> tuple["Groups", Array]:
        """These groups joined by those with the given keys, and the number of each key."""
        joined, places = distinct_rows(np.vstack([self.keys, keys]))
        more = replace(self, keys=joined, of_row=places.astype(np.int16)[self.of_row])
        return more, places[len(self.keys) :]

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

    def find(self, label: object) -> int:
        """The group that `versus` names."""

        def written(parts: Sequence[object]) -> str:
            return ", ".join(text.label(p).strip().removesuffix(" 00:00:00") for p in parts)

        names = {written(parts): group for group, parts in self.labels().items()}
        wanted = written(label if isinstance(label, list | tuple) else [label])
        codes = {code: level for v in self.variables[:1] for level, code in v.codes.items()}
        wanted = wanted if wanted in names else str(codes.get(wanted, wanted))
        alike = [group for name, group in names.items() if name.lower() == wanted.lower()]
        if not alike or len(names) < 2:
            has = f"which has {listed(list(names))}" if self.variables else "which is not given"
            raise InputError(f"versus={wanted!r} must be one of several groups of `by`, {has}.")
        return names.get(wanted, alike[0])
