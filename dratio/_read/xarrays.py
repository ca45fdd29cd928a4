"""xarray's objects as inputs and results. xarray is imported only if one is met or made."""

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import pandas as pd

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._read import cf

if TYPE_CHECKING:
    import xarray as xr


def is_instance(data: object, module: str, name: str) -> bool:
    """Test an object's class without importing its module.

    If that is not loaded, the answer is no.
    """
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _decoded(array: "xr.DataArray") -> "xr.DataArray":
    if not array.attrs and "source" not in array.encoding:
        return array
    values = cf.decoded(array.variable, default_fill="source" in array.encoding)
    # The attributes that say how to decode it have been used up.
    kept = {k: v for k, v in array.attrs.items() if str(k).startswith(("flag_", "long_name"))}
    return type(array)(values.data, array.coords, array.dims, array.name, kept)


def unwrap(data: Any) -> Any:
    """Reduce a Dataset to its data variables, or to its matrix if that is all it has."""
    if not is_instance(data, "xarray", "Dataset"):
        return data
    names = cf.data_variables(data)
    return data[names[0]] if [data[name].ndim for name in names] == [2] else data[names]


def decoded(data: Any) -> Any:
    """Decode an xarray object by the CF conventions, as its file would be read."""
    if is_instance(data := unwrap(data), "xarray", "Dataset"):
        return data.assign({name: _decoded(array) for name, array in data.data_vars.items()})
    return _decoded(data) if is_instance(data, "xarray", "DataArray") else data


def feature_dimension(*samples: Any) -> str | None:
    """The one dimension that two DataArrays share by name and size, if there is just one."""
    arrays = [unwrap(sample) for sample in samples]
    if not all(is_instance(array, "xarray", "DataArray") and array.ndim == 2 for array in arrays):
        return None
    first, second = (array.sizes for array in arrays)
    shared = [dim for dim in first if first[dim] == second.get(dim)]
    if len(shared) == 2 and list(first) != list(second):
        return str(shared[1])
    if len(shared) == 2:  # The samples have as many rows. Features are few, and named in words.
        short = min(shared, key=lambda dim: first[dim])
        shared = [short] if arrays[0][short].dtype.kind in "OUT" else []
    return str(shared[0]) if shared else None


def labelled(
    values: Array, index: pd.Index, name: str, attributes: dict[str, Any]
) -> "xr.DataArray":
    import xarray as xr

    if isinstance(index, pd.MultiIndex):
        dim = "rows" if "row" in index.names else "row"
        coordinates = xr.Coordinates.from_pandas_multiindex(index, dim)
    else:
        dim = "row" if index.name is None else index.name
        coordinates = xr.Coordinates({dim: index.rename(dim)})
    return xr.DataArray(values, coordinates, [dim], name, attributes)


def rows_first(data: "xr.DataArray", features: str | None) -> "xr.DataArray":
    return data.transpose(..., features) if data.ndim == 2 and features in data.dims else data


def index_of(data: "xr.Dataset | xr.DataArray", dim: Hashable) -> pd.Index:
    index = data.get_index(dim).copy()
    return index if isinstance(index, pd.MultiIndex) else index.rename(dim)


def table_dimension(data: "xr.Dataset", title: str) -> Hashable:
    dims = {variable.dims for variable in data.data_vars.values()}
    if len(dims) != 1 or len(along := dims.pop()) != 1:
        raise InputError(
            f"The variables {list(data.data_vars)} of {title} do not all lie along one dimension. "
            "Select one rows x features variable, or variables along the rows alone."
        )
    return along[0]


def dataset_frame(data: "xr.Dataset", side: str) -> Any:
    """Turn a Dataset into a pandas frame, or a Dask one if its variables are in chunks."""
    dim = table_dimension(data, f"the {side}")
    if any(variable.chunks for variable in data.data_vars.values()):
        return data.unify_chunks().to_dask_dataframe()[list(data.data_vars)]
    columns = {name: cf.ordinary_dates(values.values) for name, values in data.data_vars.items()}
    return pd.DataFrame(columns, index_of(data, dim))
