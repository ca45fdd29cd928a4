"""What is kept of a fit when its rows are not, and its weights made again from that."""

import numpy as np
import xarray as xr

from dratio._checks import seen_rows
from dratio._checks.checks import Checks
from dratio._checks.summary import summarise
from dratio._core.hashing import fingerprints, row_numbers
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._write.model_format.states import Conclusions, Predictor, RatioState

_ORDERED_ROWS = 200
_OF_SINGLE_ROWS = ("largest_row", "row")
"""The dimensions of the diagnostics that run over single rows."""


def _order(sample: Block) -> int:
    head = sample.head(_ORDERED_ROWS)
    return int(
        (fingerprints(head.rows) * (2 * row_numbers(head) + 1).astype(np.uint64)).sum() >> 12
    )


def _within_bounds(ratio: Array, design: Array, constraints: Constraints) -> Array:
    """Apply `weight_bounds`, which need the design weights that `predict` cannot know."""
    if constraints.weight_bounds is None:
        return ratio
    (low, high), sizes = constraints.weight_bounds, np.where(design, np.abs(design), 1.0)
    return np.clip(ratio, low / sizes, np.minimum(high / sizes, constraints.cap))


def _gives_the_ratio(state: RatioState, ratio: Array, constraints: Constraints) -> bool:
    """Whether the function gives the source's own ratio. A cross-fitted one does not."""
    if state.fit is None:
        return False
    if isinstance(state.fit, OnMoreColumns):  # The kept rows lack its columns.
        return constraints.min_ess is None
    sample, source = state.evidence.source.sample, state.evidence.source.moments
    design = sample.row_weights() * source.rows / source.mass
    found = _within_bounds(state.fit(sample.rows), design, constraints)
    return np.allclose(found, ratio[row_numbers(sample)], 1e-6, 1e-9)


def of(state: RatioState, checks: Checks, ratio: Array, constraints: Constraints) -> Conclusions:
    evidence, segments = state.evidence, checks.findings.segments
    is_given = _gives_the_ratio(state, ratio, constraints)
    return Conclusions(
        summary=summarise(checks).disclosed(checks.disclosure),
        shifts=checks.findings.shifts,
        segments=segments.assign(rule=segments["rule"].map(checks.disclosure.text)),
        source=evidence.source.moments,
        target=evidence.target.moments,
        margins=evidence.margins,
        squares=float(evidence.weights @ evidence.weights),
        seed=state.seed,
        weight_column=state.weight_column,
        ratio=None if is_given else ratio,
        order=0 if is_given else _order(evidence.source.sample),
        sketch=seen_rows.sketch(evidence.source.sample),
    )


def diagnostics_of(checks: Checks) -> xr.Dataset:
    found = checks.diagnostics.drop_dims(_OF_SINGLE_ROWS, errors="ignore")
    return found.isel(feature=~np.isin(found["feature"], list(checks.disclosure.features)))


def weights_at(predictor: Predictor, source: Dataset, constraints: Constraints) -> Array | None:
    """The weights that the fit gave, or None if these are not its rows and design weights."""
    kept, exact = predictor.conclusions, source.moments()
    assert kept is not None
    features = len(kept.source.mean)
    if exact.rows != kept.source.rows:
        return None
    tolerance = 1e-6 * np.sqrt(kept.source.variance.clip(0)) + 1e-9 * np.abs(kept.source.mean)
    if (np.abs(exact.mean[:features] - kept.source.mean) > tolerance + 1e-300).any():
        return None
    design = source.design_weights()
    if kept.ratio is not None:
        is_narrow = source.layout.features == features
        is_in_order = not is_narrow or _order(source.sample()) == kept.order
        return kept.ratio * design if is_in_order else None
    assert predictor.fit is not None
    weights = design * _within_bounds(source.apply(predictor.fit), design, constraints)
    return weights if np.isclose(weights @ weights, kept.squares, 1e-5) else None
