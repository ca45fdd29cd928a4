"""The checks that every fit gets, as one labelled dataset."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dratio._core.arrays import effective_size
from dratio._core.errors import OverlapWarning, warn
from dratio._core.records import Array
from dratio._data.columns import listed
from dratio._data.encoding import Encoding
from dratio._diagnostics import balance, overlap
from dratio._diagnostics.evidence import Evidence
from dratio._methods.learner import Variable


def build(
    evidence: Evidence, encoding: Encoding, ratio: Array, cap: float, extra: Mapping[str, Variable]
) -> xr.Dataset:
    """`extra` holds the estimator's own variables, in the form that `xarray.Dataset` takes."""
    weights, kernel = evidence.weights, evidence.kernel()
    size, top = effective_size(weights), np.argsort(-weights, kind="stable")[:10]
    discrepancy = balance.Discrepancy(evidence, kernel)
    cover = overlap.measure(evidence, kernel.scale)
    differences, ratios = balance.mean_differences(evidence), balance.variance_ratios(evidence)
    origins = encoding.origins()
    variables = {
        "n_source": len(weights),
        "n_target": evidence.target.moments.rows,
        "ess": size,
        "ess_share": size / len(weights),
        "design_effect": len(weights) / size,
        "largest_weights": ("largest_row", weights[top]),
        "share_at_zero": float((ratio <= 1e-8).mean()),
        "share_at_cap": float((ratio >= cap * (1 - 1e-8)).mean()),
        "mmd_before": discrepancy(discrepancy.source.shares()),
        "mmd_after": discrepancy(evidence.weighted_sample(discrepancy.source.size).shares()),
        "mean_before": ("feature", evidence.source.moments.mean),
        "mean_after": ("feature", evidence.weighted_mean),
        "mean_target": ("feature", evidence.target.moments.mean),
        "smd_before": ("feature", differences[0]),
        "smd_after": ("feature", differences[1]),
        "variance_ratio_before": ("feature", ratios[0]),
        "variance_ratio_after": ("feature", ratios[1]),
        "uncovered_share": cover.uncovered,
        "outside_share": ("feature", cover.outside),
    }
    coordinates = {
        "feature": np.array(encoding.features(), object),
        "column": ("feature", np.array(origins, object)),
        "largest_row": top,
        "uncovered_column": np.array(
            list(dict.fromkeys(origins[i] for i in cover.responsible)), object
        ),
    }
    return xr.Dataset({**variables, **extra}, coordinates)


def overlap_message(diagnostics: xr.Dataset) -> str | None:
    share = float(diagnostics["uncovered_share"])
    if share < overlap.WARNING_SHARE:
        return None
    columns = list(diagnostics["uncovered_column"].values)
    return (
        f"{share:.0%} of the target lies where the source has no rows, so no weights can reach it. "
        f"Columns responsible: {listed(columns)}. Narrow the target, or collect source rows there."
    )


def warn_of_overlap(diagnostics: xr.Dataset) -> None:
    if (message := overlap_message(diagnostics)) is not None:
        warn(message, OverlapWarning)
