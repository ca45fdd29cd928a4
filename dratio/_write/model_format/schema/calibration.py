"""The schema of a ratio that was calibrated to means, margins or bounds."""

from dratio._data.targets.terms import Crossing, Cut, Terms
from dratio._learn.calibration.fit import Calibrated, OnMoreColumns
from dratio._write.model_format.kinds import Kind

_CALIBRATED = (
    "base",
    "base_columns",
    "terms",
    "coefficients",
    "score_range",
    "ratio_range",
    "stiffness",
)


def _calibrated(terms: Terms, **fields: object) -> Calibrated:
    """Build a calibrated ratio, and count its coefficients, which compiled code does not."""
    fit = Calibrated(terms=terms, **fields)  # type: ignore[arg-type]
    if fit.coefficients.shape != (terms.starts[-1] + len(terms.columns) + 1,):
        raise ValueError("a calibrated ratio needs one coefficient for each of its terms")
    return fit


KINDS = (
    Kind(
        "column-bands",
        Cut,
        ("column", "lows", "highs", "levels", "missing"),
        rules="column >= 0; lows[n] inf; highs[n] inf; levels[n] int >= -1; missing >= -1",
    ),
    Kind("crossing", Crossing, ("cuts", "cells"), rules="cuts[k]; cells[n, k] int"),
    Kind(
        "calibration-terms",
        Terms,
        ("crossings", "columns", "centers", "scales"),
        rules="columns[k] int >= 0; centers[k]; scales[k] > 0",
    ),
    Kind(
        "calibrated", Calibrated, _CALIBRATED, build=_calibrated, renamed={"stiffness": "quadratic"}
    ),
    Kind("on-more-columns", OnMoreColumns, ("encoding", "fit")),
)
