"""A population that is known by its margins."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from dratio._core.errors import InputError
from dratio._data.dataset import Dataset
from dratio._data.targets import margin_rows, margin_tables, margin_terms
from dratio._read.files.read import read
from dratio._read.names import key
from dratio._read.sample import Sample


class Margins:
    """A population given by its shares, totals or means. Pass it as `X_target`.

    With margins alone, any estimator rakes: the weights are the closest to the design weights,
    in entropy, that meet every margin.

    Parameters
    ----------
    margins : dict, data frame or path
        For a column, its levels' shares, percentages or totals. For a tuple of columns, the same
        for each tuple of levels. For a numeric column, its mean, or levels that are its values or
        bands of them, such as "18-29", "65+" or a `pandas.Interval`. The level `None` is missing.
        A data frame has the columns variable, level and value, and for `Grouped` perhaps the group.
        So has a file, in any format of tables. For options such as `decimal`, use `dratio.read`.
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
        if isinstance(margins, str | os.PathLike | Sample):
            margins = margin_rows.of_file(margins)
        self.rows = rows
        self.means: dict[str, float] = {}
        self.frame = margins if isinstance(margins, pd.DataFrame) else None
        self.repeats = self.frame is not None and margin_rows.repeats_by_group(self.frame)
        self.tables: list[margin_tables.Table] = []
        self.notes: list[str] = []
        self.total: float | None = None
        if self.repeats:
            return  # `GroupMargins` reads the frame, group by group.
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
        self.tables, self.notes, self.total = margin_tables.as_shares(tables)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns that have a margin, each once."""
        if self.repeats:
            raise InputError(
                "The table of margins gives a level more than once. If it has a column for groups, "
                "name that column in dratio.Grouped (--by of 'dratio weights', --weight-by of "
                "'dratio estimate'). Otherwise keep each level once."
            )
        names = [*(name for table in self.tables for name in table.variables), *self.means]
        return tuple({key(name): name for name in names}.values())

    def __repr__(self) -> str:
        parts = [f"{table.title} ({len(table.cells)} levels)" for table in self.tables]
        parts += [f"{name!r} (mean)" for name in self.means]
        return f"Margins of {', '.join(parts) or 'groups'}"

    def __dask_tokenize__(self) -> object:
        tables = [(t.variables, t.cells, t.values.tolist()) for t in self.tables]
        return tables, self.means, None if self.frame is None else self.frame.to_csv()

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
        f"Margins was given a {type(margins).__name__}. Give a dict, a data frame of variable, "
        "level and value, or the path of a file with those columns."
    )


def read_margins(path: str | os.PathLike[str], rows: Any = None, **options: Any) -> Margins:
    """Read the file that `--margins` names.

    `rows` are the target's rows, and the options are those of `dratio.read`.
    """
    frame = margin_rows.of_file(read(path, **options))
    try:
        return Margins(frame, rows)
    except InputError as error:
        raise InputError(f"In {os.fspath(path)}: {error}") from error
