"""What a calibration must meet: the user's constraints, and the means that they come to."""

from dataclasses import replace
from itertools import compress
from typing import Literal

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.targets import margin_terms
from dratio._data.targets.margin_terms import Matched
from dratio._data.targets.terms import NONE, Crossing, Cut, Terms
from dratio._learn.calibration.features import TermFeatures
from dratio._numerics.trees import bins

_MOST_MATCHED = 5000
"""Each Newton step factorises a square matrix of this size."""


@record
class Constraints:
    """An estimator's options, once they are checked."""

    cap: float = np.inf
    match_means: bool | tuple[str | int, ...] = False
    balance_tol: float | Literal["auto"] | None = None
    weight_bounds: tuple[float, float] | None = None
    min_ess: float | None = None
    design: Array | None = None
    """For resampled rows, the design weights before resampling, to which the limits apply."""

    @property
    def asks_nothing(self) -> bool:
        given = self.balance_tol, self.weight_bounds, self.min_ess
        return self.match_means is False and all(value is None for value in given)


@record
class MeanConstraints:
    """Features of the source's rows, and the weighted mean that each must have."""

    terms: Terms
    features: TermFeatures
    values: Array
    spreads: Array
    """The standard deviation in which each one's imbalance is measured."""
    names: Array
    is_margin: Array
    ridges: Array
    """Above 0 where a constraint is soft."""

    @property
    def variables(self) -> Array:
        """A number for each feature, which the cells of one table share."""
        sizes = np.append(np.diff(self.terms.starts), np.ones(len(self.terms.columns), int))
        return np.repeat(np.arange(len(sizes)), sizes)

    def terms_of_rows(self) -> Terms:
        """Without the margins, whose columns the target's rows may lack."""
        terms, starts = self.terms, self.terms.starts
        crossings = tuple(compress(terms.crossings, ~self.is_margin[starts[:-1]]))
        kept = ~self.is_margin[starts[-1] :]
        return Terms(crossings, terms.columns[kept], terms.centers[kept], terms.scales[kept])


def matched_features(match_means: bool | tuple[str | int, ...], encoding: Encoding) -> Array:
    if isinstance(match_means, bool):
        matched = np.arange(encoding.width if match_means else 0)
    else:
        matched = encoding.positions(match_means)
    if len(matched) > _MOST_MATCHED:
        raise InputError(
            f"match_means takes up to {_MOST_MATCHED} features, not {len(matched)}. List the ones "
            "that matter."
        )
    return matched


def category(column: int, levels: int, has_missing: bool) -> Crossing:
    codes = np.arange(levels)
    cut = Cut(column, 1.0 * codes, 1.0 * codes, codes, levels if has_missing else NONE)
    return Crossing((cut,), np.arange(levels + has_missing)[:, None])


def bands(column: int, values: Array, quantiles: Array, has_missing: bool) -> Crossing:
    """A number cut at these quantiles of some of its values."""
    edges = bins.quantiles(bins.known(values), quantiles)
    lows, highs = np.append(-np.inf, np.nextafter(edges, np.inf)), np.append(edges, np.inf)
    cut = Cut(column, lows, highs, np.arange(len(lows)), len(lows) if has_missing else NONE)
    return Crossing((cut,), np.arange(len(lows) + has_missing)[:, None])


def _of_means(
    match_means: bool | tuple[str | int, ...],
    source: Dataset,
    target: Dataset | None,
    without: list[int],
) -> MeanConstraints:
    """The target's means of some columns. Imbalance is measured as the diagnostics measure it."""
    layout, starts = source.layout, source.layout.starts
    wanted = matched_features(match_means, source.encoding)
    columns = np.setdiff1d(np.searchsorted(starts, wanted, "right") - 1, without)
    if target is None or not len(columns):
        return _nothing(source)
    mine, theirs = source.moments(), target.moments()
    spreads = np.sqrt((mine.variance + theirs.variance) / 2)
    sizes = np.maximum(np.abs(mine.mean), np.abs(theirs.mean))
    spreads = np.where(spreads > 1e-12 * sizes, spreads, np.maximum(sizes, 1.0))
    crossed = [c for c in columns if layout.levels[c] or layout.has_missing[c]]
    crossings = tuple(
        category(int(c), int(layout.levels[c]), layout.has_missing[c]) for c in crossed
    )
    cells = [np.arange(starts[c] + (layout.levels[c] == 0), starts[c + 1]) for c in crossed]
    numeric = columns[layout.levels[columns] == 0]
    at_cells, at_numbers = np.concatenate([np.zeros(0, int), *cells]), starts[numeric]
    centers = np.where(layout.has_missing[numeric], layout.fills[numeric], theirs.mean[at_numbers])
    terms = Terms(crossings, numeric, centers, spreads[at_numbers])
    offsets = (theirs.mean[at_numbers] - centers) / terms.scales
    names = np.array(source.encoding.features(), object)[np.append(at_cells, at_numbers)]
    return MeanConstraints(
        terms=terms,
        features=TermFeatures(*margin_terms.read(terms, source), terms.starts),
        values=np.append(theirs.mean[at_cells], offsets),
        spreads=np.append(spreads[at_cells], np.ones(len(numeric))),
        names=names,
        is_margin=np.zeros(len(names), bool),
        ridges=np.zeros(len(names)),
    )


def _nothing(source: Dataset) -> MeanConstraints:
    none = np.zeros(0)
    terms = Terms((), none.astype(int), none, none)
    features = TermFeatures(*margin_terms.read(terms, source), terms.starts)
    return MeanConstraints(
        terms, features, none, none, none.astype(object), none.astype(bool), none
    )


def _of_margins(margins: Matched, shares: Array) -> MeanConstraints:
    features, first = (
        TermFeatures(margins.cells, margins.numbers, margins.terms.starts),
        margins.first,
    )
    before, after = features.sums(shares)[:first], margins.goals[:first]
    variances = np.maximum((before * (1 - before) + after * (1 - after)) / 2, 1e-18)
    return MeanConstraints(
        terms=margins.terms,
        features=features,
        values=margins.goals,
        spreads=np.append(np.sqrt(variances), np.ones(len(margins.goals) - first)),
        names=np.array(margins.names(), object),
        is_margin=np.ones(len(margins.goals), bool),
        ridges=np.zeros(len(margins.goals)),
    )


def together(a: MeanConstraints, b: MeanConstraints) -> MeanConstraints:
    if not len(a.values):
        return b

    def in_order(name: str) -> Array:
        """Both sides' cells, and then both sides' numbers."""
        parts = [np.split(getattr(side, name), [side.terms.starts[-1]]) for side in (a, b)]
        return np.concatenate([parts[0][0], parts[1][0], parts[0][1], parts[1][1]])

    terms = replace(
        a.terms,
        crossings=a.terms.crossings + b.terms.crossings,
        columns=np.append(a.terms.columns, b.terms.columns),
        centers=np.append(a.terms.centers, b.terms.centers),
        scales=np.append(a.terms.scales, b.terms.scales),
    )
    cells = np.column_stack([a.features.cells, b.features.cells])
    features = TermFeatures(
        cells, np.column_stack([a.features.numbers, b.features.numbers]), terms.starts
    )
    return MeanConstraints(
        terms, features, *map(in_order, ("values", "spreads", "names", "is_margin", "ridges"))
    )


def _settled_columns(margins: Matched, source: Dataset) -> list[int]:
    """Bands of a number leave its mean free."""
    levels, terms = source.layout.levels, margins.terms
    cuts = (cut for crossing in terms.crossings for cut in crossing.cuts)
    shared = (cut for cut in cuts if cut.column < len(levels))
    by_value = (c for c in shared if levels[c.column] or np.allclose(c.lows, c.highs))
    return [*(cut.column for cut in by_value), *terms.columns]


def mean_constraints(
    constraints: Constraints, source: Dataset, target: Dataset | None, margins: Matched | None
) -> MeanConstraints:
    """Where a margin and the target's rows both speak of a column's mean, the margin holds."""
    if margins is None:
        columns = constraints.match_means or constraints.balance_tol == "auto"
        return _of_means(columns, source, target, [])
    of_rows = _of_means(constraints.match_means, source, target, _settled_columns(margins, source))
    return together(of_rows, _of_margins(margins, source.design_weights() / source.count_rows()))
