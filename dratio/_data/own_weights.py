"""Telling the weights that dratio wrote from a user's own column, such as a body's weight."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.errors import InputError
from dratio._data.dataset import Dataset
from dratio._engine.summaries import smallest_distinct

_WRITTEN = re.compile(r"(weight|ratio)(_\w+)?|variation_\d+", re.IGNORECASE)
_NUMBERED = re.compile(r"(weight|variation)_\d+(_original\w*)?", re.IGNORECASE)


def _is_unrounded(column: Dataset) -> bool:
    """Whether the values were computed. Measured ones have few decimals, or lie on a grid."""
    values = np.unique(column_of(column.sample().rows, 0))
    if len(values := values[~np.isnan(values)]) < 3 or (values == values.round(6)).mean() > 0.5:
        return False
    steps = np.diff(values) / np.diff(values).min()
    return not np.allclose(steps, steps.round(), 0, 1e-3)


def _is_scaled(column: Dataset) -> bool:
    """Whether the values have a mean of 1, or were scaled to a round total."""
    values = column.apply(partial(column_of, column=0), "column")
    values = values[~np.isnan(values)]
    total, counts = float(values.sum()), np.array([len(values), np.count_nonzero(values)])
    if np.isclose(total, counts, 1e-5).any():
        return len(smallest_distinct(values, 3)[0]) > 2
    stated = round(total, 2 if total < 1e6 else 0)  # A large sum is near some cent by chance.
    return bool(np.isclose(total, stated, 1e-13, 0)) and _is_unrounded(column)


def among(
    names: Sequence[str],
    unused: Collection[str],
    numbers: Callable[[str], Dataset | None],
    asks: bool,
) -> list[str]:
    """Those of a table's columns that dratio wrote, other than the `unused` ones.

    `numbers` reads a column. With `asks`, it is an error if one may or may not be dratio's.
    """
    candidates, found = list(filter(_WRITTEN.fullmatch, names)), list[str]()
    if set(candidates) <= set(unused):
        return []
    for name in candidates:
        if (column := numbers(name)) is None:
            continue
        # `predict` writes a ratio of any scale after the other columns, and then its variations.
        later = list(names[names.index(name) + 1 :])
        is_ratio = name == "ratio" and _is_unrounded(column)
        follows = bool(found and _NUMBERED.fullmatch(name)) and _is_unrounded(column)
        if follows or (is_ratio and later[:1] == ["variation_1"]) or _is_scaled(column):
            found.append(name)
        elif asks and is_ratio and not later and name not in unused:
            raise InputError(
                "Column 'ratio' may be the weights that 'dratio predict' wrote, which must not be "
                "a covariate. List the covariates in columns= (--columns), with it or without."
            )
    return [name for name in found if name not in unused]
