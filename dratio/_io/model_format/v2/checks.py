"""What a model keeps of the data, for its checks."""

from dratio._core.records import Block
from dratio._data.moments import Moments
from dratio._diagnostics.evidence import Cache, Evidence, Findings, MarginEvidence, Side
from dratio._io.model_format.kinds import Kind

_MOMENTS = ("rows", "used_rows", "chunks", "mass", "square_mass", "mean", "variance", "between")
_EVIDENCE = ("source", "target", "weights", "weighted_mean", "weighted_variance", "cache")
_FINDINGS = ("shifts", "segments", "missed", "p_values", "p_value", "crossed")
_TREES = ("trees_before", "trees_after", "trees_error")

KINDS = (
    Kind("moments", Moments, _MOMENTS),
    Kind("rows", Block, ("rows", "weights", "numbers")),
    Kind("side", Side, ("layout", "moments", "sample", "more", "name")),
    Kind("evidence", Evidence, _EVIDENCE),
    Kind("margin-evidence", MarginEvidence, ("source", "weights", "table")),
    Kind("cache", Cache, ("findings",)),
    Kind("findings", Findings, (*_FINDINGS, *_TREES)),
)
