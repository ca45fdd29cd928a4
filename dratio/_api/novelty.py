"""`dratio.novelty`: which new rows are unlike a reference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dratio._api import options
from dratio._api.job import job
from dratio._api.rowwise import Rowwise
from dratio._checks.novelty import FEWEST_ROWS, ROWS, Novelty
from dratio._core.errors import InputError
from dratio._core.hashing import distinct
from dratio._data import reference as references
from dratio._data.dataset import bounded, held
from dratio._data.roles import Roles
from dratio._data.units import copied_units
from dratio._read.columns import choice
from dratio._read.files.read import opened
from dratio._read.frames import is_dict
from dratio._read.sample import Sample
from dratio._read.xarrays import feature_dimension, is_instance

COLUMNS = ("score", "p_value")


def scorer(table: Sample, rows: Sample, seed: int, feature_dim: str | None = None) -> Rowwise:
    """The function that scores new rows. Of those `rows`, only the columns' names are used."""
    with job(reading=1, measuring=3):
        if table.table and rows.table and table.only is None:
            table = replace(table, without=(*table.without, *choice.shared([table, rows])[1]))
        data = references.read(references.beside(table, rows), seed, ROWS, feature_dim)
        sample = data.sample(bounded(ROWS, data.layout))
        # A row's copies would be its neighbours, and make every new row look far off.
        if copied_units(held(sample, data.side, data.encoding, data.layout, seed)) is not None:
            sample = sample.take(distinct(sample.rows)[0])
        if sample.size < FEWEST_ROWS:
            raise InputError(
                f"The reference has {sample.size} independent rows, and a p-value under 0.05 "
                f"needs {FEWEST_ROWS}. Collect more."
            )
        encoding = references.for_other_rows(data.encoding)
        return Rowwise(encoding, Novelty.of(sample.rows, encoding), "novelty", None, COLUMNS)


def novelty(
    reference: Any, X: Any, *, columns: Sequence[str] | None = None, random_state: Any = 0
) -> Any:
    """How unlike the reference each row of X is.

    Parameters
    ----------
    reference, X
        The usual rows and the new ones: in memory, in Dask or in files.
    columns
        Those to judge by. By default they are all that both tables have.
    random_state : int
        The seed of the 16,384 random rows that stand for a longer reference.

    Returns
    -------
    A data frame on the index of X, which is lazy for Dask input. `score` is high for a novel row.
    `p_value` is the chance that a row from the reference's distribution would score as high, so a
    limit of 0.01 flags at most 1% of such rows. A row's result depends on no other row of X.

    Examples
    --------
    >>> import numpy as np, dratio
    >>> reference = np.random.default_rng(0).normal(size=(999, 2))
    >>> found = dratio.novelty(reference, np.array([[0.0, 0.5], [6.0, 6.0]]))
    >>> (found["p_value"] <= 0.001).tolist()
    [False, True]
    """
    dim = feature_dimension(reference, X)
    table = opened(reference, "reference", None, dim)
    # A dict or a series may be one row, so it is not opened as a table.
    named = [dict.fromkeys(X, 0)] if is_dict(X) else X
    rows = table if isinstance(X, pd.Series) else opened(named, "input", None, dim)
    table = Roles().covariates(table, columns, rows)
    found = scorer(table, rows, options.seed(random_state), dim)(X)
    if is_instance(found, "dask.array", "Array"):
        return found.to_dask_dataframe(list(COLUMNS))
    return pd.DataFrame(found, columns=list(COLUMNS)) if isinstance(found, np.ndarray) else found
