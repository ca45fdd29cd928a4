"""What a model keeps of the data, for its checks."""

from dratio._core.records import Block
from dratio._data.moments import Moments
from dratio._diagnostics.evidence import Evidence, Side
from dratio._io.model_format.kinds import Kind

_MOMENTS = ("rows", "used_rows", "chunks", "mass", "square_mass", "mean", "variance", "between")

KINDS = (
    Kind("moments", Moments, _MOMENTS),
    Kind("rows", Block, ("rows", "weights", "numbers")),
    Kind("side", Side, ("layout", "moments", "sample")),
    Kind(
        "evidence", Evidence, ("source", "target", "weights", "weighted_mean", "weighted_variance")
    ),
)
