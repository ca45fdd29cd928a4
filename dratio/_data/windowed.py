"""A reference and a stream, under the reference's columns, and the column that cuts each."""

from dataclasses import dataclass, replace

from dratio._core.errors import InputError, note
from dratio._data import encoder, reference
from dratio._data.columns import Column, declared_order
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.inputs import Inputs
from dratio._read import local_times
from dratio._read.names import listed
from dratio._read.sample import Sample, finder


@dataclass(frozen=True)
class Windowed:
    rows: Dataset
    """The encoded rows. If there are windows, their column comes last."""
    marks: Dataset | None = None
    """The column of the windows, on its own."""
    order: tuple[str, ...] = ()
    """The windows' levels, in the order that the column's type or codes give them."""

    @property
    def column(self) -> Column:
        assert self.marks is not None
        return self.marks.encoding.columns[0]


def _cut(table: Sample, encoding: Encoding, by: str, has_period: bool, seed: int) -> Windowed:
    table = local_times.of(table, finder(table).require(by), has_period)
    (marks,) = encoder.learn([replace(table, only=(by,), without=())], seed)
    column, *others = marks.encoding.columns
    if others:
        raise InputError(
            f"Column {by!r} does not hold one value for each row. Choose another `by`."
        )
    if has_period and column.kind != "date":
        raise InputError(
            f"Column {by!r} does not hold dates in {table.title}, as a period needs. Write them "
            "like 2024-03-25 or 20240325; pandas.to_datetime(values, unit='s') converts seconds "
            "since 1970. Or leave the period out, so that each value is a window."
        )
    rows = encoder.apply(encoding.beside(marks.encoding), table, seed)
    return Windowed(rows, marks, tuple(column.levels[k] for k in declared_order(table, column)))


def _narrowed(encoding: Encoding, stream: Sample) -> tuple[Encoding, list[str]]:
    """The reference's columns that the stream has too, and the names of the others."""
    if not encoding.columns or stream.names is None:
        return encoding, []
    found = finder(stream)
    kept = tuple(c for c in encoding.columns if found.has(c.origin) or c.channel in found.names)
    if not kept:
        raise InputError(
            f"There are no columns in common to use: the reference has "
            f"{listed(encoding.names or ())}, and {stream.title} has {listed(stream.names)}. "
            "Give matching columns the same name."
        )
    names, width = (
        tuple(dict.fromkeys(c.origin for c in kept)),
        sum(len(c.features()) for c in kept),
    )
    absent = [name for name in encoding.names or () if name not in names]
    return replace(encoding, width=width, names=names, columns=kept), absent


@dataclass(frozen=True)
class Streams:
    reference: Windowed
    """The reference. It has windows only if the stream has, and both have their column."""
    stream: Windowed
    encoding: Encoding
    """The columns to compare."""
    absent: list[str]
    """The reference's columns that the stream lacks."""

    @classmethod
    def of(cls, inputs: Inputs, has_period: bool, seed: int, drawn_rows: int) -> "Streams":
        table, stream, window = inputs.covariates(), inputs.target, inputs.roles.window
        assert stream is not None
        table = reference.beside(table, stream)
        learned = reference.read(table, seed, drawn_rows, inputs.feature_dim)
        encoding, absent = _narrowed(reference.for_other_rows(learned.encoding), stream)
        for line in stream.notes:
            note(line)
        if window and table.table and finder(table).has(window.name):
            mine = _cut(table, encoding, window.name, has_period, seed)
        else:
            mine = Windowed(encoder.apply(encoding, table, seed) if absent else learned)
        if window:
            theirs = _cut(stream, encoding, window.name, has_period, seed)
        else:
            theirs = Windowed(encoder.apply(encoding, stream, seed, learned.layout.sparse))
        return cls(mine, replace(theirs, rows=inputs.stands_for(theirs.rows)), encoding, absent)
