"""`dratio.drift`: one reference against a stream, window by window."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from dratio._api import options
from dratio._api.base import inputs_of
from dratio._api.job import job
from dratio._checks import windows
from dratio._checks.disclosure import Disclosure
from dratio._checks.verdict import FEW_ROWS
from dratio._core.errors import InputError, note, warn
from dratio._data.columns import MISSING, Column, declared_order
from dratio._data.dataset import Dataset
from dratio._data.problem import Problem
from dratio._engine import progress
from dratio._read.names import listed
from dratio._write import destinations, writers


def _labels(keys: Sequence[float], column: Column) -> list[object]:
    def label(value: float) -> object:
        if value == np.inf:
            return MISSING
        if column.kind == "category":
            return column.levels[int(value)]
        if column.kind == "date":
            return pd.Timestamp(value, unit="s")
        return int(value) if value.is_integer() else value

    return list(map(label, keys))


def _windows(marks: Dataset, period: str | None) -> dict[float, int]:
    column, *others = marks.encoding.columns
    if others or (period is not None and column.kind != "date"):
        needed = "dates, as a period needs" if period else "one value for each row"
        raise InputError(f"Column {column.origin!r} does not hold {needed}. Choose another `by`.")
    counts = windows.counted(marks, period)
    if len(counts) > windows.MOST_WINDOWS:
        mend = 'Give a longer period, such as "week".' if column.kind == "date" else "Group them."
        raise InputError(
            f"Column {column.name!r} gives over {windows.MOST_WINDOWS:,} windows. {mend}"
        )
    return counts


def _note_empty_periods(starts: Sequence[Any], period: str) -> None:
    periods = pd.DatetimeIndex(starts).to_period(windows.PERIODS[period])
    if len(before := np.flatnonzero(np.diff(periods.astype("int64")) > 1)):
        names = listed([windows.written(starts[k]) for k in before.tolist()], 3)
        note(f"The stream has no rows for at least one {period} after the window(s) {names}.")


def _compared(problem: Problem, period: str | None) -> dict[object, tuple[int, list[windows.Row]]]:
    """Each window's size and its rows of the table."""
    mine, marked, marks = (
        problem.source,
        cast(Dataset, problem.grouped_target),
        problem.target_groups,
    )
    size = windows.sample_size(mine.layout.columns)
    fixed = windows.Reference(mine.sample(size), mine.encoding, mine.seed)
    if marks is None or problem.roles.window is None:
        return {"all": (marked.count_rows(), fixed.compared(marked.sample(size)))}
    counts = _windows(marks, period)
    progress.begin("comparing")
    found = zip(counts.values(), windows.compared(fixed, marked, counts, period), strict=True)
    column = marks.encoding.columns[0]
    compared = dict(zip(_labels(list(counts), column), found, strict=True))
    if period is not None:
        _note_empty_periods([label for label in compared if label != MISSING], period)
    declared = [column.levels[k] for k in declared_order(problem.roles.window.sample, column)]
    return {label: compared[label] for label in (*declared, *compared) if label in compared}


def drift(
    reference: Any,
    stream: Any,
    by: str | None = None,
    *,
    period: str | None = None,
    columns: Sequence[str] | None = None,
    reference_weight: Any = None,
    stream_weight: Any = None,
    report: str | os.PathLike[str] | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Which columns of a stream have moved from a reference, and how far, in each window.

    No weights are fitted. A window without drift has a false alarm, in any of its columns, less
    than 5% of the time.

    Parameters
    ----------
    reference, stream
        As `X` and `X_target` in `DensityRatio.fit`: rows in memory, in Dask or in files.
    by
        The stream's column that names each row's window. Without it the stream is one window.
    period : "hour", "day", "week", "month", "quarter" or "year"
        If `by` holds dates, the length of a window. Weeks start on Monday.
    columns
        Those to compare. By default they are all that both tables have.
    reference_weight, stream_weight
        Design weights: a column's name, or one for each row.
    report
        A path for an HTML report, with a heat map and plots over time.
    random_state : int
        The seed of the random rows that are compared.

    Returns
    -------
    A data frame indexed by window and column, or without `by` by column. `distance` is the share
    of rows that would have to move for the column to match, and 0 where chance explains it.
    `differs_in` says in what respect, and `p_value` is the column's own, unadjusted. `role` is
    "follower" if other columns' drift explains this one's, and otherwise "driver". `rows` is the
    window's size.

    Examples
    --------
    >>> import numpy as np, pandas as pd, dratio
    >>> rng = np.random.default_rng(0)
    >>> reference = pd.DataFrame({"price": rng.normal(10, 1, 500)})
    >>> stream = pd.DataFrame({"price": rng.normal([10, 11] * 300, 1), "day": [1, 2] * 300})
    >>> dratio.drift(reference, stream, by="day")["differs_in"].to_dict()
    {(1, 'price'): '', (2, 'price'): 'location'}
    """
    options.choice("period", period, None, *windows.PERIODS)
    if not isinstance(by, str) and (by is not None or period is not None):
        raise InputError("`by` must be the name of the stream's column that gives the windows.")
    if report is not None:
        destinations.check(Path(report), "report")
    seed = options.seed(random_state)
    with job(reading=2, comparing=1) as work:
        inputs = inputs_of(
            reference,
            stream,
            sample_weight=reference_weight,
            target_weight=stream_weight,
            columns=columns,
            sides=("reference", "stream"),
            window=by,
        )
        if inputs.target is None or inputs.margins is not None:
            raise InputError("The stream must be rows, and not margins.")
        work.claim(inputs.identity, {"the windows": period, "random_state": seed})
        problem = Problem.of(inputs, seed, lambda _: windows.sample_size(1))
        found = _compared(problem, period)
        if small := [str(window) for window, (rows, _) in found.items() if rows < FEW_ROWS]:
            warn(
                f"{len(small):,} window(s) have under {FEW_ROWS} rows, too few to show most drift: "
                f"{listed(small, 3)}. Use longer windows."
            )
    rows = [(window, *row, size) for window, (size, own) in found.items() for row in own]
    table = pd.DataFrame(rows, columns=["window", "column", *windows.COLUMNS])
    table = table.set_index(["window", "column"])
    table.attrs["notes"] = list(work.notes)
    if report is not None:
        from dratio._write.pages import drift as page  # Importing matplotlib is slow.

        samples = [side.sample() for side in (problem.source, cast(Dataset, problem.target))]
        notes = Disclosure.of(problem.source.encoding, samples).lines(work.notes)
        writers.write_page(
            Path(report), page.render(table, by, inputs.source, inputs.target, notes)
        )
    return table.droplevel("window") if by is None else table
