"""Flow cytometry files, in list mode, as the FCS standard has them. Events are read by chunks.

FlowIO would read a whole file, and only 8, 16 and 32 bits. It also skips the supplemental
keywords, and loses its place at an empty value.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, row_chunks
from dratio._read.metadata import Declared, ReadOptions

_CLOCK = re.compile(r"(?i)time([\W_].*|lsw|msw|stamp)?|hdr-t|event[\W_]*(#|no|number|count|id)?")
_MOST_DATA_SETS = 1000

Keywords = dict[str, str]
"""A data set's keywords, in lower case and without the $. Those with no value are left out."""


@dataclass(frozen=True)
class _Channel:
    offset: int
    """The channel's position within an event, in bytes."""
    size: int
    is_integer: bool
    range: float
    decades: float
    start: float
    """The value that a stored 0 stands for, on a logarithmic scale."""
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


def _keywords(segment: bytes) -> Keywords:
    """Parse a text segment's keywords.

    A doubled delimiter is an escape within a value, and after a keyword it marks an empty value.
    """
    mark, text = chr(segment[0]), segment[1:].decode(errors="replace")
    pairs = re.findall("([^{0}]+){0}((?:[^{0}]|{0}{0})*)".format(re.escape(mark)), text)
    values = ((key, value.replace(2 * mark, mark).strip()) for key, value in pairs)
    return {key.strip().lower().removeprefix("$"): value for key, value in values if value}


def _data_sets(file: Location) -> list[tuple[int, Keywords]]:
    """The offset and the keywords of each data set in the file."""
    found: list[tuple[int, Keywords]] = []
    offset = 0
    while len(found) < _MOST_DATA_SETS:
        if (header := file.read(offset, offset + 42))[:3] != b"FCS":
            raise ValueError("it has no FCS header")
        start, stop, *data = (int(header[at : at + 8].strip() or 0) for at in (10, 18, 26, 34))
        text = _keywords(segment := file.read(offset + start, offset + stop + 1))
        start, stop = int(text.get("beginstext", 0)), int(text.get("endstext", 0))
        more = file.read(offset + start, offset + stop + 1) if 0 < start < stop else b""
        if more[:1] == segment[:1]:  # Some cytometers keep other things there.
            text = _keywords(more) | text
        found.append((offset, text | {"header": f"{data[0]},{data[1]}"}))
        offset += (step := int(text.get("nextdata", 0)))
        if step <= 0 or offset >= (file.size or 0):
            break
    return found


def _data_set(file: Location, variable: str | None) -> tuple[int, Keywords]:
    found = _data_sets(file)
    if variable is not None and variable not in map(str, range(1, len(found) + 1)):
        raise InputError(
            f"{file.name} holds {len(found)} data set(s). Give --variable (variable=) a number "
            "from 1."
        )
    if variable is None and len(found) > 1:
        # A Coulter .lmd file holds its events twice, at two resolutions.
        counts = [keywords.get("tot") for _, keywords in found]
        if not file.name.lower().endswith(".lmd") or counts != [counts[0]] * 2:
            raise InputError(
                f"{file.name} holds {len(found)} data sets. Give the number of one with "
                f"--variable (variable=), or after a colon, as in {file.name}:1."
            )
        note(
            f"Read the first of the two forms of the events in {file.name}. To read the other, "
            "use --variable (variable=)."
        )
    return found[int(variable or 1) - 1]


def _unsupported(file: Location, what: str) -> InputError:
    return InputError(
        f"{file.name} holds {what}, which dratio does not read. Export it as FCS 3.1 list mode."
    )


def _channels(file: Location, text: Keywords) -> list[_Channel]:
    if text.get("mode", "L").upper() != "L":
        raise _unsupported(file, "histograms")
    channels, offset = [], 0
    for p in (f"p{number}" for number in range(1, int(text["par"]) + 1)):
        kind = text.get(f"{p}datatype", text["datatype"]).upper()
        if kind not in ("I", "F", "D"):
            raise _unsupported(file, "events written as text")
        bits = {"F": 32, "D": 64}.get(kind) or int(text[f"{p}b"])
        if bits % 8 or bits > 64:
            raise _unsupported(file, f"packed integers of {bits} bits")
        decades, start = map(float, text.get(f"{p}e", "0,0").split(","))
        gain = float(text.get(f"{p}g", 1)) or 1.0
        if text.get(f"{p}n", "").lower() == "time":
            gain = 1 / (float(text.get("timestep", 1)) or 1.0)
        limit = float(text[f"{p}r"]) if kind == "I" else 0.0
        channels.append(
            _Channel(offset, bits // 8, kind == "I", limit, decades, start or 1.0, gain)
        )
        offset += bits // 8
    return channels


def _byte_order(file: Location, text: Keywords) -> str:
    order = [int(place) for place in text["byteord"].split(",")]
    if order not in (sorted(order), sorted(order, reverse=True)):
        raise _unsupported(file, f"the byte order {text['byteord']}")
    return "<" if order == sorted(order) else ">"


def _extent(file: Location, offset: int, text: Keywords, size: int) -> tuple[int, int]:
    """Where the events start, and their number. `size` is the bytes in one.

    The header and the keywords both place them. Either may be off by a byte at the end.
    """
    stated = (text.get("begindata", 0), text.get("enddata", 0)), text["header"].split(",")
    places = [(int(a), int(b) + 1 - int(a)) for a, b in stated if int(a)] or [(0, 0)]
    count = int(text.get("tot", (places[0][1] + 1) // size))  # FCS 2.0 may leave it out.
    start, length = min(places, key=lambda place: abs(place[1] - count * size))
    start, spare = offset + start, length - count * size
    if start + min(length, count * size) > (file.size or 0):
        raise EOFError(f"it ends at byte {file.size} of {start + length}")
    end = start + count * size
    has_more = spare + 1 >= size > 1 and file.read(end, end + size - 1).strip(b"\0 ")
    if spare < -1 or has_more:
        raise InputError(
            f"{file.name} declares {count} events, but its data segment holds "
            f"{(length + 1) // size}. Export it again from the cytometer's software."
        )
    return start, count


def _spillover(
    file: Location, text: Keywords, labels: list[str]
) -> tuple[tuple[int, ...], Array | None]:
    """The channels that spill into each other, and the matrix that undoes it."""
    fields = [field.strip() for field in text.get("spillover", text.get("spill", "")).split(",")]
    if fields[0] in ("", "0"):
        return (), None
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
            "To read the events as they are, add --no-compensation (compensate=False)."
        ) from error


def _names(markers: list[str], channels: list[str]) -> tuple[str, ...]:
    """Name each channel by its marker, or by marker and channel where several share a marker."""
    plain = [marker or channel for marker, channel in zip(markers, channels, strict=True)]
    counts = Counter(plain)
    return tuple(
        name if counts[name] == 1 or name == channel else f"{name} {channel}"
        for name, channel in zip(plain, channels, strict=True)
    )


def read(file: Location, options: ReadOptions) -> Opened:
    offset, text = _data_set(file, file.member or options.variable)
    channels = _channels(file, text)
    labels, markers, types = (
        [text.get(f"p{number}{key}", "") for number in range(1, len(channels) + 1)]
        for key in ("n", "s", "type")
    )
    names = _names(markers, labels)
    spilling, unmixing = _spillover(file, text, labels) if options.compensate else ((), None)
    start, count = _extent(file, offset, text, sum(channel.size for channel in channels))
    order = _byte_order(file, text)
    events = _Events(file, start, order, tuple(channels), names, spilling, unmixing)
    declared = {
        name: Declared(
            channel=label,
            is_bookkeeping=bool(_CLOCK.fullmatch(label))
            or name.lower() == "time"
            or kind.lower() in ("time", "index"),
        )
        for name, label, kind in zip(names, labels, types, strict=True)
    }
    chunks = row_chunks(events, count, len(names))
    return Opened.of_table(chunks, names, declared, is_compensated=bool(spilling))
