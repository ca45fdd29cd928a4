"""What a fitted model has for each source row, and when that comes to this process."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from dratio._api.stored import Stored, has_rows, per_row, resolved_settings
from dratio._core.records import Array
from dratio._engine.row_values import gathered, is_lazy
from dratio._engine.sealed import seal
from dratio._engine.streams import as_dask_array
from dratio._read.sample import Sample
from dratio._read.xarrays import labelled


def source_labels(source: Sample | None, weights: Array) -> pd.Index:
    found = source and source.labels(is_lazy(weights))
    return pd.RangeIndex(len(weights)) if found is None else found


def settle(model: Stored[Any], source: Sample | None, sizes: Sequence[int]) -> None:
    """Prepare the weights to outlive a cluster, and any change that the user makes to the source.

    They are fetched now if the source is in this process. Otherwise they can be made again.
    """
    both = [per_row(model), per_row(model, "ratio_")]
    if source is not None and source.blocks.in_memory:
        gathered(both)
        return
    for values in both:
        seal(values)
    if source is not None and (is_lazy(both) or not source.files):
        model._chunks = tuple(sizes)


def labelled_weights(model: Stored[Any]) -> xr.DataArray:
    index = gathered(model._state.index if has_rows(model) else model._fitted().index)
    sizes = model._chunks
    values = as_dask_array(per_row(model), sizes) if sizes else model.weights_
    return labelled(values, index, "weight", resolved_settings(model))
