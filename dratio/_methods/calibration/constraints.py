"""What a calibration must meet: the user's constraints, and the means that they come to."""

from dataclasses import replace

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.schema.encoding import Encoding
from dratio._data.targets import margin_terms
from dratio._data.targets.margin_terms import Matched
from dratio._data.targets.target import Target
from dratio._data.targets.terms import NONE, Crossing, Cut, Terms
from dratio._methods.calibration.features import Features

_MOST_MATCHED = 5000
"""Each Newton step factorises a square matrix of this size."""


@record
class Constraints:
    """An estimator's options, once they are checked."""

    cap: float = np.inf
    match_means: bool | tuple[str | int, ...] = False
    balance_tol: float | None = None
    weight_bounds: tuple[float, float] | None = None
    min_ess: float | None = None

    @property
    def asks_nothing(self) -> bool:
        given = self.balance_tol, self.weight_bounds, self.min_ess
        return self.match_means is False and all(value is None for value in given)


@record
class MeanConstraints:
    """Features of the source's rows, and the weighted mean that each must have."""

    terms: Terms
    features: Features
    values: Array
    spreads: Array
    """The standard deviation in which each one's imbalance is measured."""
    names: Array
    is_margin: Array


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


def _category(column: int, levels: int, has_missing: bool) -> Crossing:
    codes = np.arange(levels)
    cut = Cut(column, 1.0 * codes, 1.0 * codes, codes, levels if has_missing else NONE)
    return Crossing((cut,), np.arange(levels + has_missing)[:, None])


def of_means(
    match_means: bool | tuple[str | int, ...],
    source: Dataset,
    target: Target | None,
    without: list[int],
) -> MeanConstraints:
    """The target's means of some columns. Imbalance is measured as the diagnostics measure it."""
    layout, starts = source.layout, source.layout.starts
    wanted = matched_features(match_means, source.encoding)
    columns = np.setdiff1d(np.searchsorted(starts, wanted, "right") - 1, without)
    if target is None or not len(columns):
        return _nothing(source.count_rows())
    mine, theirs = source.moments(), target.moments()
    spreads = np.sqrt((mine.variance + theirs.variance) / 2)
    sizes = np.maximum(np.abs(mine.mean), np.abs(theirs.mean))
    spreads = np.where(spreads > 1e-12 * sizes, spreads, np.maximum(sizes, 1.0))
    crossed = [c for c in columns if layout.levels[c] or layout.has_missing[c]]
    crossings = tuple(
        _category(int(c), int(layout.levels[c]), layout.has_missing[c]) for c in crossed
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
        features=Features(*margin_terms.read(terms, source), terms.starts),
        values=np.append(theirs.mean[at_cells], offsets),
        spreads=np.append(spreads[at_cells], np.ones(len(numeric))),
        names=names,
        is_margin=np.zeros(len(names), bool),
    )


def _nothing(rows: int) -> MeanConstraints:
    none = np.zeros(0)
    terms = Terms((), none.astype(int), none, none)
    features = Features(np.zeros((rows, 0), np.int32), np.zeros((rows, 0)), terms.starts)
    return MeanConstraints(terms, features, none, none, none.astype(object), none.astype(bool))


def of_margins(margins: Matched, shares: Array) -> MeanConstraints:
    features, first = Features(margins.cells, margins.numbers, margins.terms.starts), margins.first
    before, after = features.sums(shares)[:first], margins.goals[:first]
    variances = np.maximum((before * (1 - before) + after * (1 - after)) / 2, 1e-18)
    return MeanConstraints(
        terms=margins.terms,
        features=features,
        values=margins.goals,
        spreads=np.append(np.sqrt(variances), np.ones(len(margins.goals) - first)),
        names=np.array(margins.names(), object),
        is_margin=np.ones(len(margins.goals), bool),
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
    cells = np.hstack([a.features.cells, b.features.cells])
    features = Features(cells, np.hstack([a.features.numbers, b.features.numbers]), terms.starts)
    return MeanConstraints(
        terms, features, *map(in_order, ("values", "spreads", "names", "is_margin"))
    )
