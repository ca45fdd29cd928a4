"""A column of times as the clock and the calendar of its own place have them."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, cast

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.task_spec import DataNode, Task

from dratio._engine.blocks import Chunks
from dratio._read.sample import Sample

_ZONE = r"(\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)\s*$"
_PACKED_DATE = r"^\s*((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:\.0)?\s*$"


def _local(column: Any, are_dates: bool) -> Any:
    """The Arrow column in local time without its zone, or None if there is nothing to change."""
    if pa.types.is_dictionary(column.type):
        if not are_dates:
            return None
        column = column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type):
        return pc.local_timestamp(column)
    if are_dates and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        column = column.cast(pa.string())
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column if are_dates else None
    column = pc.replace_substring_regex(column, _ZONE, r"\1")
    return pc.replace_substring_regex(column, _PACKED_DATE, r"\1-\2-\3") if are_dates else column


def _without_zone(value: object) -> object:
    return value.replace(tzinfo=None) if isinstance(value, datetime) else value


def _in_chunk(chunk: Any, position: int, are_dates: bool) -> Any:
    if isinstance(chunk, pa.Table):
        found = _local(chunk.column(position), are_dates)
        return (
            chunk
            if found is None
            else chunk.set_column(position, chunk.column_names[position], found)
        )
    column = chunk.iloc[:, position]
    if column.dtype == object and pd.api.types.infer_dtype(column) == "datetime":
        column = column.map(_without_zone)  # Arrow would put them all in the first one's zone.
    try:
        found = _local(pa.array(column, from_pandas=True), are_dates)
    except pa.ArrowException:  # Its values are of several types.
        return chunk
    if found is not None:
        chunk = chunk.copy(deep=False)
        chunk.isetitem(position, found.to_pandas().array)
    return chunk


def _in_chunks(chunks: Chunks, position: int, are_dates: bool) -> Chunks:
    if chunks.in_memory:
        return Chunks.of_values(
            [_in_chunk(node.value, position, are_dates) for node in chunks.nodes]
        )
    settings = DataNode(None, position), DataNode(None, are_dates)
    return Chunks([Task(None, _in_chunk, node, *settings) for node in chunks.nodes], chunks.graph)


def _selected(table: Sample, position: int, are_dates: bool, positions: tuple[int, ...]) -> Chunks:
    chunks = cast(Chunks, table.columns(positions).chunks)
    if position not in positions:
        return chunks
    return _in_chunks(chunks, positions.index(position), are_dates)


def of(table: Sample, position: int, are_dates: bool) -> Sample:
    """The table, with this column's times in their own zone, and not in UTC.

    If the column is known to hold dates, they may also be categories, or numbers like 20240325.
    """
    name, declared = (table.names or ())[position], table.declared
    if are_dates:
        declared = {**declared, name: replace(table.about(name), is_category=False, order=())}
    return replace(table, select=partial(_selected, table, position, are_dates), declared=declared)
