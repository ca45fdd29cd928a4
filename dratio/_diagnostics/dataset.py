"""The checks that every fit gets, as one labelled dataset."""

import numpy as np
import xarray as xr

from dratio._core.arrays import effective_size
from dratio._core.errors import OverlapWarning, note, warn
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import listed
from dratio._diagnostics import outliers, overlap
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.margins import kind_of_checks
from dratio._methods.learner import Learned

_ROUNDING = 1e-8


def build(evidence: Evidence, encoding: Encoding, learned: Learned) -> xr.Dataset:
    """Margins alone give NaN for what needs rows."""
    found = kind_of_checks(evidence).balance(evidence, encoding)
    weights, ratio = evidence.weights, learned.ratio
    size, top = effective_size(weights), np.argpartition(-weights, min(10, len(weights) - 1))[:10]
    top = top[np.lexsort([top, -weights[top]])]
    variables = {
        "n_source": len(weights),
        "ess": size,
        "ess_share": size / len(weights),
        "design_effect": len(weights) / size,
        "largest_weights": ("largest_row", weights[top]),
        "share_at_zero": float((ratio <= _ROUNDING).mean()),
        "share_at_cap": float((ratio >= learned.cap * (1 - _ROUNDING)).mean()),
        "largest_row": top,
        "n_target": evidence.target.moments.rows,
        "mmd_before": found.mmd[0],
        "mmd_after": found.mmd[1],
        "mean_before": ("feature", found.means[0]),
        "mean_after": ("feature", found.means[1]),
        "mean_target": ("feature", found.means[2]),
        "smd_before": ("feature", found.smd[0]),
        "smd_after": ("feature", found.smd[1]),
        "variance_ratio_before": ("feature", found.variance_ratios[0]),
        "variance_ratio_after": ("feature", found.variance_ratios[1]),
        "uncovered_share": found.overlap.uncovered,
        "outside_share": ("feature", found.overlap.outside),
    }
    columns = np.array(found.columns, object)
    disjoint = np.array(encoding.column_names(), object)[found.overlap.disjoint]
    coordinates = {
        "disjoint_column": disjoint,
        "feature": np.array(found.features, object),
        "column": ("feature", columns),
        "uncovered_column": np.array([*dict.fromkeys(columns[found.overlap.responsible])], object),
    }
    return xr.Dataset({**variables, **learned.diagnostics}, coordinates)


def overlap_message(diagnostics: xr.Dataset) -> str | None:
    share = float(diagnostics["uncovered_share"])
    if share < overlap.WARNING_SHARE:
        return None
    text = (
        f"{share:.0%} of the target lies where the source has no rows, so no weights can reach it."
    )
    if disjoint := list(np.array(diagnostics.get("disjoint_column", []))):
        return (
            f"{text} The two samples have no values in common in {listed(disjoint)}. "
            f"Leave {'that column' if len(disjoint) == 1 else 'those columns'} out."
        )
    responsible = list(diagnostics["uncovered_column"].values)
    advice = "Narrow the target, or collect source rows there."
    return f"{text} Columns responsible: {listed(responsible)}. {advice}"


def announce(evidence: Evidence, encoding: Encoding, diagnostics: xr.Dataset) -> None:
    """What a user must hear of without asking for the summary."""
    for line in outliers.messages(evidence, encoding):
        note(line)
    if (message := overlap_message(diagnostics)) is not None:
        warn(message, OverlapWarning)
