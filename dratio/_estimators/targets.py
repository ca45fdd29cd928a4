"""The things that a user may pass as a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from dratio._core.errors import InputError, note
from dratio._data.dataset import Dataset, SummarisedTarget
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import encoder
from dratio._data.schema.names import Finder, key, listed
from dratio._data.targets import counts
from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins, MarginTarget
from dratio._data.targets.target import Target
from dratio._engine.reduction import unchanged
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import opened


@dataclass(frozen=True)
class OpenTarget:
    rows: Sample | None
    """These are encoded together with the source. Margins alone have none."""
    complete: Callable[[Dataset], Target] = unchanged
    """Turns them, once encoded, into the target that they stand for."""
    margins: Margins | None = None


def _from_density(density: SparseKDE, centers: Dataset) -> Target:
    """A few weighted centres are no random sample, so tuning and the checks use the data's own."""
    state, encoding = density._fitted(), centers.encoding
    kept, original = state.data.sample, state.data.moments
    rows = opened(density._labelled(kept.rows), "target", kept.weights)
    encoded = encoder.apply(encoding, rows, centers.seed, centers.layout.sparse)
    sample = replace(encoded.collect(), numbers=np.arange(kept.size))
    mean, variance = encoded.moments().mean.copy(), encoded.moments().variance.copy()
    finder = Finder(state.encoding.names, "") if state.encoding.names and encoding.names else None
    for feature, name in enumerate(encoding.features()):
        place = finder.get(name) if finder else feature
        if place is not None and place < len(original.mean):
            mean[feature], variance[feature] = original.mean[place], original.variance[place]
    exact = replace(original, chunks=1, mean=mean, variance=variance, between=0 * mean)
    return SummarisedTarget(centers, exact, sample)


def open_target(data: Any, weights: Any, feature_dim: str | None) -> OpenTarget:
    if isinstance(data, dict) and not sparse.issparse(data):
        raise InputError(
            "The target is a dict. For shares, totals or means, pass dratio.Margins of it. "
            "For columns of rows, pass a data frame."
        )
    if isinstance(data, Margins) and data.rows is not None:
        return replace(open_target(data.rows, weights, feature_dim), margins=data)
    if not isinstance(data, SparseKDE | Counts | Margins):
        rows = opened(data, "target", weights, feature_dim)
        return OpenTarget(rows, unchanged if weights is None else counts.recognised)
    if weights is not None:
        raise InputError(
            f"A {type(data).__name__} carries its own weights. Leave target_weight out."
        )
    if isinstance(data, Margins):
        return OpenTarget(None, margins=data)
    if isinstance(data, Counts):
        return OpenTarget(opened(data.table, "target", data.count, feature_dim), counts.expanded)
    data._fitted()
    centers = opened(data._labelled(data.centers_), "target", data.weights_)
    return OpenTarget(centers, partial(_from_density, data))


def only(source: Sample, names: Sequence[str], seed: int) -> Dataset:
    return encoder.learn([replace(source, only=tuple(names), without=())], seed)[0]


def _for_margins_alone(source: Sample, variables: Sequence[str], seed: int) -> Dataset:
    mine = only(source, variables, seed)
    mine.count_rows()
    mine.hold_if_small()
    spoken_for = set(map(key, (*variables, *source.without, *source.bookkeeping)))
    spoken_for.add(key(source.weight_column or ""))
    if others := [n for n in source.only or source.names or () if key(n) not in spoken_for]:
        note(f"No margin speaks of {listed(others)}: neither weighted nor checked.")
    return mine


def _with_columns(variables: Sequence[str], source: Sample, mine: Dataset) -> Dataset:
    """A margin may speak of a column that the target's rows lack. Such columns come last."""
    finder = Finder(mine.encoding.column_names(), "the source")
    mine.count_rows()
    if not (extra := [name for name in variables if finder.get(name) is None]):
        return mine
    wide = mine.encoding.beside(only(source, extra, mine.seed).encoding)
    return encoder.apply(wide, source, mine.seed)


def sides(
    source: Sample,
    target: OpenTarget,
    variables: Sequence[str],
    seed: int,
    feature_dim: str | None = None,
    sample_size: encoder.SampleSize | None = None,
) -> tuple[Dataset, Dataset, Dataset | None]:
    """The source, the source with all the margins' `variables`, and the target's rows, encoded."""
    for message in target.margins.notes if target.margins else ():
        note(message)
    if (rows := target.rows) is None:
        mine = _for_margins_alone(source, variables, seed)
        return mine, mine, None
    theirs = set(map(key, rows.names or variables))
    lacking = (name for name in variables if key(name) not in theirs)
    fitted_on = replace(source, without=(*source.without, *lacking))
    mine, encoded_rows = encoder.learn([fitted_on, rows], seed, feature_dim, sample_size)
    if rows.names and not encoded_rows.weighted:
        counts.warn_if_uncounted(encoded_rows, rows.names)
    return mine, _with_columns(variables, source, mine) if variables else mine, encoded_rows


def joined(wide: Dataset, rows: Target | None, margins: Margins | None) -> Target:
    """The target that its rows and its margins make. `wide` is the second result of `sides`."""
    if rows is None:
        return MarginTarget(cast(Margins, margins), wide)
    if margins is not None:
        rows.margins, rows.margin_encoding = margins.over(wide), wide.encoding
    return rows


def encoded(
    source: Sample,
    target: OpenTarget,
    seed: int,
    feature_dim: str | None = None,
    sample_size: encoder.SampleSize | None = None,
) -> tuple[Dataset, Target]:
    """Both sides, as `RatioEstimator._fit_encoded` takes them.

    With margins alone, the source has only the margins' columns.
    """
    variables = target.margins.variables if target.margins else ()
    mine, wide, rows = sides(source, target, variables, seed, feature_dim, sample_size)
    return mine, joined(wide, rows and target.complete(rows), target.margins)
