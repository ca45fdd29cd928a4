"""Groups of rows that agree in some columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._inference.variables import Variable

MOST_GROUPS = 2000
_GAP = np.finfo(float).max


def keys_of(values: Array) -> tuple[Array, Array]:
    """The distinct rows in order, and each row's place among them. Gaps are equal, and last."""
    values = np.where(np.isnan(values), _GAP, values)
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
    return np.where(values[firsts] == _GAP, np.nan, values[firsts]), places


@dataclass(frozen=True)
class Groups:
    """Without columns, there is one group of every row."""

    variables: Sequence[Variable]
    keys: Array
    of_row: Array
    positions: tuple[int, ...] | None
    """Where the columns are among the covariates, if the target has them all."""

    @classmethod
    def of(
        cls, variables: Sequence[Variable], rows: int, positions: tuple[int, ...] | None
    ) -> "Groups":
        values = np.array([variable.values for variable in variables]).reshape(-1, rows).T
        return cls(variables, *keys_of(values), positions)

    def including(self, keys: Array) -> tuple["Groups", Array]:
        """With these groups too, and the place of each of them."""
        joined, places = keys_of(np.vstack([self.keys, keys]))
        more = Groups(self.variables, joined, places[self.of_row], self.positions)
        return more, places[len(self.keys) :]

    def labels(self) -> list[tuple[object, ...]]:
        columns = []
        for variable, values in zip(self.variables, self.keys.T, strict=True):
            own, places = np.unique(values, return_inverse=True)
            names = [variable.label(float(value)) for value in own]
            columns.append([names[place] for place in places])
        return list(zip(*columns, strict=True)) or [()]
