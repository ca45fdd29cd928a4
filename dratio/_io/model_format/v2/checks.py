"""What a model keeps of the data, for its checks."""

from types import NoneType
from typing import Any

from dratio._core.records import Block
from dratio._data.moments import Moments
from dratio._diagnostics.evidence import Evidence, Side
from dratio._io.model_format.kinds import Kind

_MOMENTS = ("rows", "used_rows", "chunks", "mass", "square_mass", "mean", "variance", "between")
_EVIDENCE = ("source", "target", "weights", "weighted_mean", "weighted_variance", "margins")
_FINDINGS = ("shifts", "segments", "missed", "p_values", "p_value", "crossed")
_TREES = ("trees_before", "trees_after", "trees_error")


def _evidence(cache: None = None, **fields: Any) -> Evidence:
    return Evidence(**fields)


def _split(evidence: Evidence) -> tuple[object, ...]:
    return (*(getattr(evidence, name) for name in _EVIDENCE), None)


KINDS = (
    Kind("moments", Moments, _MOMENTS),
    Kind("rows", Block, ("rows", "weights", "numbers")),
    Kind("side", Side, ("layout", "moments", "sample", "more", "name")),
    Kind("evidence", Evidence, (*_EVIDENCE, "cache"), _split, _evidence),
    # These are only read. What the costlier checks found is worked out again from the rows.
    Kind("margin-evidence", NoneType, ("source", "weights", "table"), build=Evidence.of_margins),
    Kind("cache", NoneType, ("findings",), build=lambda **_: None),
    Kind("findings", NoneType, (*_FINDINGS, *_TREES), build=lambda **_: None),
)
