"""The checks that every fit gets, as one labelled dataset."""

import numpy as np
import xarray as xr

from dratio._checks import outliers, overlap
from dratio._checks.checks import Checks
from dratio._checks.evidence import Evidence, wanted_rows
from dratio._checks.margins import kind_of_checks
from dratio._core.arrays import effective_size
from dratio._core.errors import OverlapWarning, note, warn
from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._data.problem import Problem
from dratio._engine import summaries
from dratio._engine.row_values import summed
from dratio._learn.fit import Settings, Weights
from dratio._read.names import listed

_ROUNDING = 1e-8


def _at_bounds(ratio: Array, cap: float) -> Array:
    return np.array([np.sum(ratio <= _ROUNDING), np.sum(ratio >= cap * (1 - _ROUNDING))])


def _dataset(evidence: Evidence, encoding: Encoding, fitted: Weights) -> xr.Dataset:
    """Margins alone give NaN for what needs rows."""
    found = kind_of_checks(evidence).balance(evidence, encoding)
    weights, learned, ratio = fitted.values, fitted.learned, fitted.learned.ratio
    size, (largest, top) = effective_size(weights), summaries.largest(weights, 10)
    at_zero, at_cap = summed(_at_bounds, ratio, learned.cap) / len(ratio)
    variables = {
        "n_source": len(weights),
        "ess": size,
        "ess_share": size / len(weights),
        "design_effect": len(weights) / size,
        "largest_weights": ("largest_row", largest),
        "share_at_zero": at_zero,
        "share_at_cap": at_cap,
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
    disjoint = np.array(encoding.column_names(), object)[fitted.disjoint]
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


def rows_to_check(settings: Settings, source_rows: int | None) -> int:
    return 0 if settings.checks_few_rows else wanted_rows(source_rows)


def check(
    problem: Problem,
    weights: Weights,
    settings: Settings,
    clusters: tuple[Array | None, Array | None] = (None, None),
) -> Checks:
    """Make the cheap checks, and warn of what cannot wait. The others run when first asked for.

    `clusters` has the cluster of each of the source's rows and of the target's, where known.
    """
    encoding, rows = problem.source.encoding, rows_to_check(settings, len(weights.values))
    evidence = Evidence.gather(problem, weights.values, rows)
    if clusters[0] is not None:
        evidence = evidence.in_clusters(clusters[0], clusters[1])
    diagnostics = _dataset(evidence, encoding, weights)
    if problem.unknown:
        names, shares = np.array([*problem.unknown], object), [*problem.unknown.values()]
        diagnostics["unknown_share"] = xr.DataArray(shares, {"unknown_column": names})
    for line in outliers.messages(evidence, encoding):
        note(line)
    if (message := overlap_message(diagnostics)) is not None:
        warn(message, OverlapWarning)
    kind = kind_of_checks(evidence)
    return kind(evidence, encoding, diagnostics, problem.source.seed, settings.method)
