"""A reference: the sample that alone decides the columns, against which other rows are judged."""

from dataclasses import replace

from dratio._core.errors import note
from dratio._data import encoder
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._read.sample import Sample, finder


def beside(table: Sample, other: Sample) -> Sample:
    """Set the reference to skip the other sample's column of weights.

    A column that the user excludes need only be in the other sample.
    """
    if not table.table:
        return encoder.as_tables([table, other])[0] if other.table else table
    mine, theirs = finder(table), finder(other)
    skipped = filter(None, (*table.without, other.weight_column))
    return replace(table, without=tuple(n for n in skipped if mine.has(n) or not theirs.has(n)))


def read(table: Sample, seed: int, drawn_rows: int, feature_dim: str | None = None) -> Dataset:
    """Encode the reference on its own, and draw `drawn_rows` random rows in the same read."""
    (found,) = encoder.learn([table], seed, feature_dim, lambda _: drawn_rows)
    for line in (*table.notes, *found.encoding.notes):
        note(line)
    return found


def for_other_rows(encoding: Encoding) -> Encoding:
    """The reference's encoding, such that new levels and missing values stay as they are.

    As in a fit, the last number of a vector marks whether the vector is missing.
    """
    lasts = {column.origin: column for column in encoding.columns}
    columns = tuple(
        replace(column, is_open=True, has_missing=column is lasts[column.origin])
        for column in encoding.columns
    )
    width = sum(len(column.features()) for column in columns) or encoding.width
    return replace(encoding, width=width, columns=columns, is_open=True)
