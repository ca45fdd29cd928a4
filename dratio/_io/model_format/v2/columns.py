"""How a model's columns are read and encoded."""

from dratio._core.layout import Layout
from dratio._data.schema.columns import Column
from dratio._data.schema.encoding import Encoding
from dratio._io.model_format.kinds import Kind

_READING = "spelling", "is_firm", "missing", "vector", "channel", "compensate"
_RENAMED = {"gaps": "has_missing"}

KINDS = (
    Kind("encoding", Encoding, ("width", "names", "columns", "feature_dim", "left_out", "notes")),
    Kind("column", Column, ("name", "kind", "levels", "fill", "gaps", *_READING), renamed=_RENAMED),
    Kind("layout", Layout, ("levels", "gaps", "fills", "sparse"), renamed=_RENAMED),
)
