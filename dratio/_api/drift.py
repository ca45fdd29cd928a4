"""`dratio.drift`: one reference against a stream, window by window."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dratio._api import options
from dratio._api.base import inputs_of
from dratio._api.job import job
from dratio._checks import alarms, windows
from dratio._checks.disclosure import Disclosure
from dratio._checks.monitor import Monitor, windows_of
from dratio._checks.verdict import FEW_ROWS
from dratio._core.errors import InputError, note, warn
from dratio._data.columns import MISSING, Column
from dratio._data.windowed import Streams
from dratio._engine import progress
from dratio._read.names import listed
from dratio._write.pages import inline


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


def _note_empty_periods(starts: Sequence[Any], period: str) -> None:
    periods = pd.DatetimeIndex(starts).to_period(windows.PERIODS[period])
    if len(before := np.flatnonzero(np.diff(periods.astype("int64")) > 1)):
        names = listed([alarms.written(starts[k]) for k in before.tolist()], 3)
        note(f"The stream has no rows for at least one {period} after the window(s) {names}.")


def _note_unusual_windows(streams: Streams, monitor: Monitor) -> None:
    columns: dict[tuple[float, ...], list[str]] = {}
    for name, own in monitor.unusual.items():
        columns.setdefault(tuple(own), []).append(name)
    for keys, names in columns.items():
        labels = list(map(alarms.written, _labels(keys, streams.reference.column)))
        note(
            f"The reference's window(s) {listed(labels, 3)} are far from its others in "
            f"{listed(names)}, and so do not set those thresholds. If that was a fault, drop those "
            "rows from the reference."
        )


def _table(streams: Streams, monitor: Monitor, period: str | None) -> pd.DataFrame:
    side, labels = streams.stream, list[object](["all"])
    theirs = windows_of(side, period)
    if side.marks is not None:
        labels = _labels(theirs.keys.tolist(), side.column)
    if period is not None:
        _note_empty_periods([label for label in labels if label != MISSING], period)
    sizes = dict(zip(labels, theirs.rows.tolist(), strict=True))
    if small := [str(window) for window, rows in sizes.items() if rows < FEW_ROWS]:
        warn(
            f"{len(small):,} window(s) have under {FEW_ROWS} rows, too few to show most drift: "
            f"{listed(small, 3)}. Use longer windows."
        )
    measured = dict(zip(labels, monitor.measured(theirs), strict=True))
    rows = [
        (label, *row)
        for label in dict.fromkeys([*side.order, *labels])
        if label in measured
        for row in monitor.thresholds.rows_of(*measured[label], sizes[label])
    ]
    table = pd.DataFrame(rows, columns=["window", "column", *alarms.COLUMNS])
    return table.set_index(["window", "column"])


def drift(
    reference: Any,
    stream: Any,
    by: str | None = None,
    *,
    period: str | None = None,
    columns: Sequence[str] | None = None,
    reference_weight: Any = None,
    stream_weight: Any = None,
    report: inline.Destination = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Which columns of a stream have moved from a reference, and how far, in each window.

    If the reference has the `by` column too, its own windows set each column's threshold, so that
    an alarm means more than the usual variation. Otherwise all drift beyond chance is an alarm, and
    a window without drift has one less than 5% of the time. No weights are fitted.

    Parameters
    ----------
    reference, stream
        As `X` and `X_target` in `DensityRatio.fit`: rows in memory, in Dask or in files.
    by
        The stream's column that names each row's window. Without it the stream is one window.
    period : "hour", "day", "week", "month", "quarter" or "year"
        If `by` holds dates, the length of a window. Weeks start on Monday, and days in the
        column's own time zone.
    columns
        Those to compare. By default they are the reference's. One that the stream lacks is drift.
    reference_weight, stream_weight
        Design weights: a column's name, or one for each row.
    report
        A path for an HTML report, with a heat map and plots over time. True shows it in a notebook.
    random_state : int
        The seed of the random rows that are compared.

    Returns
    -------
    A data frame indexed by window and column, or without `by` by column. `distance` is the share
    of rows that would have to move for the column to match, and 0 where chance explains it.
    `differs_in` says in what respect, and `p_value` is the column's own, unadjusted. `role` is
    "follower" if other columns' drift explains this one's, and otherwise "driver". `rows` is the
    window's size. `alarm` says whether `distance` is over `threshold`.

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
    inline.check(report)
    seed = options.seed(random_state)
    with job(reading=2, thresholds=1, comparing=1) as work:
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
        streams = Streams.of(inputs, period is not None, seed, windows.sample_size(1))
        progress.begin("thresholds")
        monitor = Monitor(streams, period)
        _note_unusual_windows(streams, monitor)
        progress.begin("comparing")
        table = _table(streams, monitor, period)
    table.attrs["notes"] = list(work.notes)
    if report:
        from dratio._write.pages import drift as page  # Importing matplotlib is slow.

        notes = Disclosure.of(streams.encoding, [monitor.sample]).lines(work.notes)
        whole = monitor.thresholds.of_whole_columns()
        inline.deliver(page.render(table, whole, by, inputs.source, inputs.target, notes), report)
    return table.droplevel("window") if by is None else table
