"""A population that is known by its margins.

`Margins.over` lays them over a source, and `_io.margins.read_margins` reads a file of them.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy import sparse

from dratio._core.errors import InputError
from dratio._data.dataset import Dataset
from dratio._data.schema.names import key
from dratio._data.targets import margin_rows, margin_tables, margin_terms


class Margins:
    """A population given by its shares, totals or means. Pass it as `X_target`.

    With margins alone, any estimator rakes: the weights are the closest to the design weights,
    in entropy, that meet every margin.

    Parameters
    ----------
    margins : dict or data frame
        For a column, its levels' shares, percentages or totals. For a tuple of columns, the same
        for each tuple of levels. For a numeric column, its mean, or levels that are its values or
        bands of them, such as "18-29", "65+" or a `pandas.Interval`. The level `None` is a gap.
        A data frame has the columns variable, level and value.
    rows : optional
        Rows of the target, or `Counts`. The estimator is fitted to them, and its weights are then
        moved as little as possible to meet the margins.

    Examples
    --------
    >>> import pandas as pd, dratio
    >>> poll = pd.DataFrame({"sex": list("fffm"), "age": [20, 50, 70, 40]})
    >>> census = Margins({"sex": {"f": 0.5, "m": 0.5}, "age": {"18-44": 6e6, "45+": 4e6}})
    >>> dratio.DensityRatio().fit(poll, X_target=census).weights_.round(2)
    array([0.4, 0.8, 0.8, 2. ])
    """

    def __init__(self, margins: Any, rows: Any = None) -> None:
        self.rows = rows
        self.means: dict[str, float] = {}
        tables = []
        for name, given in _pairs(margins):
            variables = tuple(map(str, name)) if isinstance(name, tuple) else (str(name),)
            if isinstance(given, Mapping | pd.Series):
                tables.append(margin_tables.table_of(variables, given))
            elif len(variables) == 1 and margin_tables.is_finite_number(given):
                if variables[0] in self.means:
                    raise InputError(f"The margins give two means of {name!r}. Keep one of them.")
                self.means[variables[0]] = float(given)
            else:
                raise InputError(
                    f"The margin of {name!r} is {given!r}. Give a dict of each level's share or "
                    "total, or for one numeric column its mean."
                )
        if not tables and not self.means:
            raise InputError('The margins are empty. Give some: {"sex": {"f": 0.5, "m": 0.5}}.')
        self.tables, self.notes = margin_tables.as_shares(tables)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the margins speak of, each once."""
        names = [*(name for table in self.tables for name in table.variables), *self.means]
        return tuple({key(name): name for name in names}.values())

    def __repr__(self) -> str:
        parts = [f"{table.title} ({len(table.cells)} levels)" for table in self.tables]
        return f"Margins of {', '.join([*parts, *(f'{name!r} (mean)' for name in self.means)])}"

    def __dask_tokenize__(self) -> object:
        return [(t.variables, t.cells, t.values.tolist()) for t in self.tables], self.means

    def over(self, source: Dataset) -> margin_terms.Matched:
        """The margins as features of the source's rows. Levels that do not fit it are refused."""
        return margin_terms.matched(self.tables, self.means, source)


def _pairs(margins: Any) -> list[tuple[Any, Any]]:
    if isinstance(margins, pd.DataFrame):
        return margin_rows.as_pairs(margins)
    if isinstance(margins, Mapping):
        return list(margins.items())
    if isinstance(margins, list) and all(isinstance(p, tuple) and len(p) == 2 for p in margins):
        return margins
    raise InputError(
        f"Margins was given a {type(margins).__name__}. Give a dict, or a data frame of variable, "
        "level and value. For a file, pass pandas.read_csv(path)."
    )


def calibration_features(margins: Margins, source: Dataset) -> sparse.csr_array:
    """The features that raking balances, with a row for each row of the source, in order.

    `source` is encoded and has the margins' columns, as `_estimators.targets.encoded` gives it.
    There is a column of 0 and 1 for each cell of each table, and a standardised column for each
    mean. There is no intercept, and the columns are collinear, so regress by least squares of
    least norm. A calibration estimator's variance is that of the residuals on these.
    """
    return margins.over(source).features()
