"""Drift: the reference's own windows set the thresholds, and the stream's are held to them."""

from dataclasses import replace

import numpy as np

from dratio._checks import alarms, faults, tallies, windows
from dratio._checks.alarms import ABSENT, Measure, Measures, Thresholds
from dratio._checks.tallies import Cells, Tallies
from dratio._checks.windows import Comparison, Reference, Windows
from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data.windowed import Streams, Windowed
from dratio._read.names import listed

_MOST_OWN_WINDOWS = 200


def windows_of(side: Windowed, period: str | None) -> Windows:
    if side.marks is None:
        return Windows(np.zeros(0), np.array([side.rows.count_rows()]))
    counts = windows.counted(side.marks, period)
    if len(counts) > windows.MOST_WINDOWS:
        is_date = side.column.kind == "date"
        mend = 'Give a longer period, such as "week".' if is_date else "Group them."
        raise InputError(
            f"Column {side.column.name!r} gives over {windows.MOST_WINDOWS:,} windows in the "
            f"{side.rows.side}. {mend}"
        )
    return Windows(np.array(list(counts)), np.array(list(counts.values())), period)


def _ordinary(own: Windows) -> Array:
    """The windows that set thresholds. A short one, such as part of a week, varies too much."""
    sizes = np.sort(own.rows)
    typical = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 4)]
    found = np.flatnonzero((own.rows >= typical / 2) & np.isfinite(own.keys))
    return found[:: max(-(-len(found) // _MOST_OWN_WINDOWS), 1)]


class Monitor:
    """All that is needed of the reference."""

    def __init__(self, streams: Streams, period: str | None) -> None:
        self._streams, self._origins = streams, streams.encoding.column_origins()
        data, width = streams.reference.rows, len(self._origins)
        self._own = own = windows_of(streams.reference, period)
        sample = data.sample(windows.sample_size(width))
        self.sample, self._window_of_row = sample.with_rows(sample.rows[:, :width]), own(sample)
        self._reference = Reference(self.sample, streams.encoding, data.seed)
        self._cells, chosen = None, _ordinary(own) if len(own.keys) else np.zeros(0, int)
        if isinstance(rows := self.sample.rows, np.ndarray):
            slack = tallies.SLACK * (len(chosen) >= alarms.FEWEST_WINDOWS)
            self._cells = Cells.of(rows, streams.encoding.layout().levels, slack)
            self._tallies = Tallies.of(data, self._cells, own, len(own.rows))
            self._usual = self._tallies.in_all()
        self.thresholds = Thresholds()
        self.unusual: dict[str, list[float]] = {}
        """By column, the keys of the reference's windows that had no part in its thresholds."""
        if len(own.keys):
            self._set_thresholds(chosen)

    def _counted(self, usual: Array, found: Array, copies: Array) -> list[tuple[str, Measure]]:
        assert self._cells is not None
        return [
            (self._origins[k], x) for k, x in tallies.measures(self._cells, usual, found, copies)
        ]

    def _of_own_window(self, number: int, comparison: Comparison) -> Measures:
        """Its counts cannot show values that only it has, so its random rows may show more."""
        found = self._tallies.in_window(number)
        counted = self._counted((self._usual - found).round(9), found, comparison.copies)
        return alarms.gathered(
            (n, replace(x, distance=0)) for n, x in (*comparison.measures, *counted)
        )

    def _set_thresholds(self, chosen: Array) -> None:
        side, own = self._streams.reference, self._own
        if len(chosen) < alarms.FEWEST_WINDOWS:
            note(
                f"The reference has under {alarms.FEWEST_WINDOWS} full windows of its own, too few "
                "to set thresholds. So all drift beyond chance is an alarm."
            )
            return
        self._reference = replace(self._reference, seeks_faults=True)
        places = np.full(len(own.rows), -1)
        places[chosen] = np.arange(len(chosen))
        against_rest = replace(self._reference, own_windows=places[self._window_of_row])
        found = windows.compared(against_rest, side.rows, own, chosen)
        measures = list(map(self._of_own_window, chosen, found))
        self.thresholds = Thresholds.of(measures, own.rows[chosen].min())
        self.unusual = {k: own.keys[chosen[x]].tolist() for k, x in self.thresholds.unusual.items()}
        if side.column.kind != "category":
            sample = self.sample.take(is_used := places[self._window_of_row] >= 0)
            is_clock = faults.clocks(np.asarray(sample.rows), self._window_of_row[is_used])
            is_clock &= self._streams.encoding.layout().levels == 0
            self._excuse([self._origins[k] for k in np.flatnonzero(is_clock)])

    def _excuse(self, clocks: list[str]) -> None:
        if clocks:
            note(
                f"Only missing values raise an alarm in {listed(clocks)}, where the reference "
                "counts up like a clock from one window to the next."
            )
        self.unusual = {name: keys for name, keys in self.unusual.items() if name not in clocks}
        steps = self.thresholds.steps
        lifted = {key: np.inf for key in steps if key[0] in clocks and key[1] != tallies.MISSING}
        self.thresholds = replace(self.thresholds, steps={**steps, **lifted})

    def measured(self, theirs: Windows) -> list[tuple[Measures, dict[str, str]]]:
        """The measures of each window of the stream, and its columns' roles."""
        data, count = self._streams.stream.rows, len(theirs.rows)
        found = windows.compared(self._reference, data, theirs, np.arange(count))
        counts = self._cells and Tallies.of(data, self._cells, theirs, count)
        absent = [
            (name, Measure(ABSENT, ABSENT, 1.0, 1.0, 0.0, 0.0)) for name in self._streams.absent
        ]
        measured = []
        for number, own in enumerate(found):
            measures = own.measures
            if counts:
                counted = self._counted(self._usual, counts.in_window(number), own.copies)
                kinds = {measure.kind for _, measure in counted}
                measures = [*(pair for pair in measures if pair[1].kind not in kinds), *counted]
            measured.append((alarms.gathered([*absent, *measures]), own.roles))
        return measured
