"""Flow cytometry files. FlowIO parses the keywords, and the events are decoded here by chunks.

FlowIO's own decoder reads a whole file through Python's arrays, and only 8, 16 and 32 bits.
"""

import re
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._io.arrays import row_pieces
from dratio._io.formats import optional
from dratio._io.location import Location
from dratio._io.opened import Opened, Options, Positions

_CLOCK = re.compile(r"(?i)time([\W_].*|lsw|msw|stamp)?|hdr-t|event[\W_]*(#|no|number|count|id)?")
_MOST_DATA_SETS = 1000


@dataclass(frozen=True)
class _Channel:
    offset: int
    """Bytes from the start of an event."""
    size: int
    is_integer: bool
    range: float
    decades: float
    start: float
    """The value at zero, on a logarithmic scale."""
    gain: float

    def values(self, events: Array, order: str) -> Array:
        stored = events[:, self.offset : self.offset + self.size]
        if self.is_integer:
            padded = np.zeros((len(events), 8), np.uint8)
            padded[:, : self.size] = stored[:, ::-1] if order == ">" else stored
            bits = min(max(int(self.range) - 1, 0).bit_length() or 64, 64)
            values = (padded.view("<u8")[:, 0] & np.uint64(2**bits - 1)).astype(float)
        else:
            values = np.ascontiguousarray(stored).view(f"{order}f{self.size}")[:, 0].astype(float)
        if self.decades > 0 and self.is_integer:
            values = self.start * 10 ** (self.decades * values / self.range)
        return values / self.gain


@dataclass(frozen=True)
class _Events:
    file: Location
    start: int
    order: str
    channels: tuple[_Channel, ...]
    names: tuple[str, ...]
    spilling: tuple[int, ...]
    unmixing: Array | None

    def __call__(self, rows: slice, positions: Positions) -> pa.Table:
        size = sum(channel.size for channel in self.channels)
        data = self.file.read(self.start + rows.start * size, self.start + rows.stop * size)
        events = np.frombuffer(data, np.uint8).reshape(-1, size)
        wanted = range(len(self.names)) if positions is None else positions
        values = {i: self.channels[i].values(events, self.order) for i in {*wanted, *self.spilling}}
        if self.unmixing is not None:
            unmixed = self.unmixing.T @ np.array([values[i] for i in self.spilling])
            values |= dict(zip(self.spilling, unmixed, strict=True))
        return pa.table([values[i] for i in wanted], [self.names[i] for i in wanted])


def _data_sets(file: Location) -> list[tuple[int, Any]]:
    """The offset and keywords of each."""
    flowio, offset = optional("flowio", "fcs"), 0
    found: list[tuple[int, Any]] = []
    while len(found) < _MOST_DATA_SETS:
        with file.open() as stream, warnings.catch_warnings(action="ignore"):
            head = flowio.FlowData(
                stream, only_text=True, ignore_offset_discrepancy=True, nextdata_offset=offset
            )
        found.append((offset, head))
        step = int(head.text.get("nextdata", "0").strip() or 0)
        offset += step
        if step <= 0 or offset >= (file.size or 0):
            break
    return found


def _data_set(file: Location, variable: str | None) -> tuple[int, Any]:
    found = _data_sets(file)
    if variable is not None and variable not in map(str, range(1, len(found) + 1)):
        raise InputError(
            f"{file.name} holds {len(found)} data set(s). Give --variable a number from 1."
        )
    if variable is None and len(found) > 1:
        warn(
            f"Read the first of the {len(found)} data sets in {file.name}. "
            "For another, give --variable its number."
        )
    return found[int(variable or 1) - 1]


def _unsupported(file: Location, what: str) -> InputError:
    return InputError(
        f"{file.name} holds {what}, which dratio does not read. Export it as FCS 3.1 list mode."
    )


def _channels(file: Location, head: Any) -> list[_Channel]:
    if head.text.get("mode", "L").strip().upper() != "L":
        raise _unsupported(file, "histograms")
    channels, offset = [], 0
    for number in range(1, head.channel_count + 1):
        kind = head.text.get(f"p{number}datatype", head.data_type).strip().upper()
        if kind not in ("I", "F", "D"):
            raise _unsupported(file, "events written as text")
        bits = {"F": 32, "D": 64}.get(kind) or int(head.text[f"p{number}b"])
        if bits % 8 or bits > 64:
            raise _unsupported(file, f"packed integers of {bits} bits")
        stated = head.channels[number]
        decades, start = stated["pne"]
        gain = stated["png"] or 1.0
        if number - 1 == head.time_index:
            gain = 1 / (float(head.text.get("timestep", "").strip() or 1) or 1)
        channels.append(
            _Channel(offset, bits // 8, kind == "I", stated["pnr"], decades, start, gain)
        )
        offset += bits // 8
    return channels


def _byte_order(file: Location, head: Any) -> str:
    order = [int(place) for place in head.text["byteord"].split(",")]
    if order not in (sorted(order), sorted(order, reverse=True)):
        raise _unsupported(file, f"the byte order {head.text['byteord']}")
    return "<" if order == sorted(order) else ">"


def _start(file: Location, offset: int, head: Any, size: int) -> int:
    """The header and the keywords both place the events. Either may be off by a byte at the end."""
    places = [(head.header["data_start"], head.header["data_stop"])]
    if "begindata" in head.text:
        places.insert(0, (int(head.text["begindata"]), int(head.text["enddata"])))
    places = [(start, stop) for start, stop in places if start]
    exact = [start for start, stop in places if abs(stop + 1 - start - size) <= 1]
    roomy = [start for start, stop in places if stop + 1 - start > size]
    if size and not exact and not roomy:
        raise InputError(
            f"{file.name} declares {head.event_count} events, which its data segment is too "
            "short to hold. Export it again from the cytometer's software."
        )
    start = offset + next(iter(exact + roomy), 0)
    if start + size > (file.size or 0):
        raise EOFError(f"it ends at byte {file.size} of {start + size}")
    return start


def _spillover(file: Location, head: Any) -> tuple[tuple[int, ...], Array | None]:
    """The channels that spill into each other, and the matrix that undoes it."""
    stated = head.text.get("spillover") or head.text.get("spill") or ""
    fields = [field.strip() for field in stated.split(",")]
    if fields[0] in ("", "0"):
        return (), None
    labels = [label.strip() for label in head.pnn_labels]
    try:
        count = int(fields[0])
        spilling = tuple(
            int(name) - 1 if name.isdigit() and name not in labels else labels.index(name)
            for name in fields[1 : count + 1]
        )
        spillover = np.array(fields[count + 1 :], float).reshape(count, count)
        if np.array_equal(spillover, np.eye(count)):
            return (), None
        return spilling, np.linalg.inv(spillover)
    except ValueError as error:
        raise InputError(
            f"The spillover matrix of {file.name} cannot be applied: {error}. "
            "To read the events as they are, add --no-compensation."
        ) from error


def _names(head: Any) -> tuple[str, ...]:
    """A channel goes by its marker. Where channels share one, by both."""
    markers = [marker.strip() for marker in head.pns_labels]
    channels = [channel.strip() for channel in head.pnn_labels]
    plain = [marker or channel for marker, channel in zip(markers, channels, strict=True)]
    counts = Counter(plain)
    return tuple(
        name if counts[name] == 1 or name == channel else f"{name} {channel}"
        for name, channel in zip(plain, channels, strict=True)
    )


def read(file: Location, options: Options) -> Opened:
    offset, head = _data_set(file, options.variable)
    channels, names = _channels(file, head), _names(head)
    spilling, unmixing = _spillover(file, head) if options.compensate else ((), None)
    start = _start(file, offset, head, head.event_count * sum(c.size for c in channels))
    order = _byte_order(file, head)
    events = _Events(file, start, order, tuple(channels), names, spilling, unmixing)
    labels = [label.strip() for label in head.pnn_labels]
    clocks = [
        name
        for number, (name, label) in enumerate(zip(names, labels, strict=True), 1)
        if _CLOCK.fullmatch(label)
        or name.lower() == "time"
        or head.text.get(f"p{number}type", "").lower() in ("time", "index")
    ]
    return Opened(
        row_pieces(events, head.event_count, len(names)),
        len(names),
        names,
        table=True,
        is_compensated=bool(spilling),
        bookkeeping=tuple(clocks),
        channels=dict(zip(labels, names, strict=True)),
    )
