"""The schema of how a model's columns are read and encoded."""

from typing import Any

from dratio._core.layout import Layout
from dratio._data.columns import Column
from dratio._data.encoding import Encoding
from dratio._read.text import FORMATS
from dratio._write.model_format.kinds import Kind

_READING = "spelling", "is_firm", "missing", "vector", "channel", "compensate", "value_labels"
_MEANING = "recode", "is_numeric", "signs", "magnitude", "no_answers", "years", "bands", "label"
_BITS = 16, 32, 64
_RENAMED = {"gaps": "has_missing", "spelling": "format"}


def _agrees(encoding: Encoding) -> bool:
    origins = tuple(dict.fromkeys(column.origin for column in encoding.columns))
    is_named = not origins or tuple(encoding.names or ()) == origins
    return encoding.width == len(encoding.features()) > 0 and is_named and encoding.bits in _BITS


def _column(**fields: Any) -> Column:
    """Build a column. Before format 4 no `magnitude` was stored, so the column's mean stands in."""
    return Column(**{"magnitude": abs(fields.get("fill", 0.0)), **fields})


def _is_known(column: Column) -> bool:
    if column.kind == "category":
        return 0 < len(column.levels) == len(set(column.levels))
    return (
        column.format in (None, *FORMATS[column.kind])
        and not column.levels
        and column.bits in _BITS
        and len(column.years) in (0, 2)
        and list(column.years) == sorted(column.years)
    )


KINDS = (
    Kind(
        "encoding",
        Encoding,
        ("width", "names", "columns", "feature_dim", "left_out", "notes", "bits"),
        holds=_agrees,
    ),
    Kind(
        "column",
        Column,
        ("name", "kind", "levels", "fill", "gaps", *_READING, "bits", *_MEANING),
        build=_column,
        renamed=_RENAMED,
        rules="fill; magnitude >= 0",
        holds=_is_known,
    ),
    Kind(
        "layout",
        Layout,
        ("levels", "gaps", "fills", "sparse"),
        renamed=_RENAMED,
        rules="levels[d] int >= 0; gaps[d] bool; fills[d]",
    ),
)
