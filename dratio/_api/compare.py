"""Divergences between samples, or between their fitted densities."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dratio._api import options
from dratio._api.divergences import between
from dratio._api.sparse_kde import SparseKDE
from dratio._api.stored import state_of
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._papers.kde.mixture import Density, kl
from dratio._read.names import key, listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS = 10_000


def _aligned(models: Mapping[Any, SparseKDE]) -> list[Density]:
    """The densities, with their features in the first one's order."""
    densities: list[Density] = []
    wanted: list[str] = []
    for label, model in models.items():
        if not isinstance(model, SparseKDE):
            raise InputError(
                f"Model {label!r} is a {type(model).__name__}. Pass fitted SparseKDE models."
            )
        density, encoding = state_of(model).density, state_of(model).encoding
        names = list(map(key, encoding.features()))
        wanted = wanted or names
        if sorted(names) != sorted(wanted):
            raise InputError(
                f"Model {label!r} has the features {listed(names)}, and the first has "
                f"{listed(wanted)}. Fit them on the same columns."
            )
        order = [names.index(name) for name in wanted] if names != wanted else slice(None)
        densities.append(
            Density(density.centers[:, order], density.shares, density.bandwidth[order])
        )
    return densities


def _row(shared: tuple[list[Density], int, int], row: int) -> list[Array]:
    densities, draws, seed = shared
    p = densities[row]
    return [np.array([0.0 if q is p else kl(p, q, draws, seed) for q in densities])]


def kl_divergence(
    p: SparseKDE,
    q: SparseKDE,
    *,
    symmetric: bool = False,
    n_samples: int = 10_000,
    random_state: Any = 0,
) -> float:
    """KL(p, q) between two fitted `SparseKDE`, estimated from `n_samples` draws of p.

    The `symmetric` form is KL(p, q) + KL(q, p). `random_state` seeds the draws.
    """
    options.count("n_samples", n_samples, low=2)
    (first, second), seed = _aligned({"p": p, "q": q}), options.seed(random_state)
    forward = kl(first, second, n_samples, seed)
    return forward + kl(second, first, n_samples, seed) if symmetric else forward


def labelled(matrix: Array, names: Sequence[Any], symmetric: bool = True) -> xr.DataArray:
    coordinates = {"p": list(names), "q": list(names)}
    if symmetric:
        return xr.DataArray(matrix + matrix.T, coordinates, ("p", "q"), "symmetric_kl")
    return xr.DataArray(matrix, coordinates, ("p", "q"), "kl")


def pairwise_kl(
    models: Mapping[Any, Any] | Sequence[Any],
    *,
    symmetric: bool = True,
    n_samples: int = ROWS,
    random_state: Any = 0,
) -> xr.DataArray:
    """The KL divergence between every two samples, with dimensions p and q.

    Samples of rows, in memory, in Dask or in files, are compared by the density ratio at held-out
    rows, from `n_samples` random rows of each. Fitted `SparseKDE` models are compared by
    `kl_divergence`, which suits a few columns only. Either way each sample is one task.
    `symmetric` and `random_state` are as in that function.
    """
    options.count("n_samples", n_samples, low=2)
    named = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    if len(named) < 2:
        raise InputError(f"Comparing needs at least 2 models or samples, and got {len(named)}.")
    seed = options.seed(random_state)
    if any(hasattr(each, "fit") for each in named.values() if not hasattr(each, "columns")):
        shared = given((_aligned(named), n_samples, seed))
        matrix = np.array(run_each("kl", shared, _row, join, len(named)))
    else:
        matrix = between(named, n_samples, seed)
    return labelled(matrix, list(named), symmetric)


def plot_mds(divergences: xr.DataArray, groups: Sequence[Any] | None = None) -> "Figure":
    """A map of samples by classical scaling of their `divergences`, as `pairwise_kl` gives them.

    `groups` has a label for each sample, which sets its colour.
    A symmetric KL divergence acts as a squared distance, so it is used as one.
    """
    from dratio._write.pages import plots  # Importing matplotlib is slow.

    divergences = xr.DataArray(divergences)
    squares = (divergences.values + divergences.values.T) / 2
    if groups is not None and len(groups) != len(squares):
        raise InputError(
            f"There are {len(groups)} groups for {len(squares)} samples. Give one for each."
        )
    centered = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    values, vectors = np.linalg.eigh(-centered / 2)
    points = (vectors * np.sqrt(np.maximum(values, 0.0)))[:, :-3:-1]
    return plots.embedding(points, list(divergences[divergences.dims[0]].values), groups)
