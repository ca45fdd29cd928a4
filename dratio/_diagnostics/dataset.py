"""The checks that every fit gets, as one labelled dataset."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dratio._core.arrays import effective_size
from dratio._core.errors import OverlapWarning, warn
from dratio._core.records import Array
from dratio._data.schema.columns import listed
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import balance, margins, overlap
from dratio._diagnostics.evidence import Evidence, MarginEvidence
from dratio._methods.learner import Variable


def _of_weights(weights: Array, ratio: Array, cap: float) -> dict[str, Variable]:
    size, top = effective_size(weights), np.argsort(-weights, kind="stable")[:10]
    return {
        "n_source": len(weights),
        "ess": size,
        "ess_share": size / len(weights),
        "design_effect": len(weights) / size,
        "largest_weights": ("largest_row", weights[top]),
        "share_at_zero": float((ratio <= 1e-8).mean()),
        "share_at_cap": float((ratio >= cap * (1 - 1e-8)).mean()),
        "largest_row": top,
    }


def build(
    evidence: Evidence, encoding: Encoding, ratio: Array, cap: float, extra: Mapping[str, Variable]
) -> xr.Dataset:
    """`extra` holds the estimator's own variables, in the form that `xarray.Dataset` takes."""
    kernel = evidence.kernel()
    discrepancy = balance.Discrepancy(evidence, kernel)
    cover = overlap.measure(evidence, kernel.scale)
    differences, ratios = balance.mean_differences(evidence), balance.variance_ratios(evidence)
    origins = encoding.origins()
    variables = {
        **_of_weights(evidence.weights, ratio, cap),
        "n_target": evidence.target.moments.rows,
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
        "uncovered_column": np.array(
            list(dict.fromkeys(origins[i] for i in cover.responsible)), object
        ),
    }
    return xr.Dataset({**variables, **extra}, coordinates)


def of_margins(
    evidence: MarginEvidence,
    encoding: Encoding,
    ratio: Array,
    cap: float,
    extra: Mapping[str, Variable],
) -> xr.Dataset:
    """As `build`, with a feature for each level and mean. What needs the target's rows is NaN."""
    table, spreads = evidence.table, margins.spreads(evidence, encoding)
    source, weighted, target = (table[s].to_numpy() for s in ("source", "weighted", "target"))
    unreached, unknown = margins.unreached(evidence), ("feature", np.full(len(table), np.nan))
    variables = {
        **_of_weights(evidence.weights, ratio, cap),
        "n_target": 0,
        "mmd_before": np.nan,
        "mmd_after": np.nan,
        "mean_before": ("feature", source),
        "mean_after": ("feature", weighted),
        "mean_target": ("feature", target),
        "smd_before": ("feature", (source - target) / spreads),
        "smd_after": ("feature", (weighted - target) / spreads),
        "variance_ratio_before": unknown,
        "variance_ratio_after": unknown,
        "uncovered_share": max(unreached, default=0.0),
        "outside_share": unknown,
    }
    coordinates = {
        "feature": np.array(margins.labels(table), object),
        "column": ("feature", table["variable"].to_numpy(object)),
        "uncovered_column": unreached.index.to_numpy(object),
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
