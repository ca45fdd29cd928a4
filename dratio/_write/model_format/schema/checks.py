"""The schema of what a model keeps of the data for its checks."""

from types import NoneType
from typing import Any

from dratio._checks.evidence import Evidence, Side
from dratio._core.records import Block
from dratio._data.moments import Moments
from dratio._write.model_format.kinds import Kind

_MOMENTS = ("rows", "used_rows", "chunks", "mass", "square_mass", "mean", "variance", "between")
_EVIDENCE = ("source", "target", "weights", "weighted_mean", "weighted_variance", "margins")
_FINDINGS = ("shifts", "segments", "missed", "p_values", "p_value", "crossed")
_TREES = ("trees_before", "trees_after", "trees_error")


def _evidence(cache: None = None, **fields: Any) -> Evidence:
    return Evidence(**fields)


def _split(evidence: Evidence) -> tuple[object, ...]:
    return (*(getattr(evidence, name) for name in _EVIDENCE), None)


def _fits_its_layout(side: Side) -> bool:
    is_as_wide = side.kept().rows.shape[1] == side.layout.columns
    return is_as_wide and len(side.moments.mean) == side.layout.features


def _has_a_weight_for_each_row(evidence: Evidence) -> bool:
    source = evidence.source
    counts = source.moments.rows, source.layout.features, evidence.target.layout.features
    features = len(evidence.weighted_mean)
    return counts == (len(evidence.weights), features, features)


KINDS = (
    Kind(
        "moments",
        Moments,
        _MOMENTS,
        rules="rows >= 0; used_rows >= 0; chunks >= 0; mass >= 0 inf; square_mass >= 0; "
        "mean[d] nan; variance[d] nan; between[d] nan",
    ),
    Kind(
        "rows",
        Block,
        ("rows", "weights", "numbers"),
        rules="rows[n, d] nan; weights[n]; numbers[n] int >= 0",
    ),
    Kind("side", Side, ("layout", "moments", "sample", "more", "name"), holds=_fits_its_layout),
    Kind(
        "evidence",
        Evidence,
        (*_EVIDENCE, "cache"),
        _split,
        _evidence,
        rules="weights[n]; weighted_mean[d] nan; weighted_variance[d] nan",
        holds=_has_a_weight_for_each_row,
    ),
    # These are only read. What the costlier checks found is worked out again from the rows.
    Kind("margin-evidence", NoneType, ("source", "weights", "table"), build=Evidence.of_margins),
    Kind("cache", NoneType, ("findings",), build=lambda **_: None),
    Kind("findings", NoneType, (*_FINDINGS, *_TREES), build=lambda **_: None),
)
