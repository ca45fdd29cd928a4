"""The Climate and Forecast (CF) conventions: which variables are data, and what they hold."""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data.schema.names import listed

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_FILLS = {
    "f4": np.float32(9.969209968386869e36),
    "f8": np.float64(9.969209968386869e36),
    "i2": np.int16(-32767),
    "i4": np.int32(-2147483647),
    "i8": np.int64(-9223372036854775806),
    "u2": np.uint16(65535),
    "u4": np.uint32(4294967295),
    "u8": np.uint64(18446744073709551614),
}
_REFERENCES = ("bounds", "climatology", "grid_mapping", "ancillary_variables")
_BOUNDS = re.compile(r".*_(bnds|bounds)")
_ROWS = re.compile(
    r"(n_?)?(row|sample|obs|observation|index|case|event|record|cell|point|subject|patient"
    r"|person|respondent|image|document|instance|example|item|id)s?"
)
_FEATURES = re.compile(
    r"(n_?)?(feat|feature|var|variable|col|column|channel|band|gene|marker|pixel|component"
    r"|param|parameter|attribute|dim|dimension|lev|level|wavelength|embedding|word|term)s?"
)
_UNNAMED = re.compile(r"(phony_)?dim_\d+")


def data_variables(dataset: "xr.Dataset") -> list[Hashable]:
    """The variables that hold data, unlike bounds, projections and scalars."""
    described = {
        name
        for variable in dataset.variables.values()
        for key in _REFERENCES
        for name in str(variable.attrs.get(key, "")).split()
    }
    kept = [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim and name not in described and not _BOUNDS.fullmatch(str(name))
    ]
    if skipped := [str(name) for name in dataset.data_vars if name not in kept]:
        note(f"Skipped what only describes the data: {listed(skipped)}.")
    return kept


def row_dimension(array: "xr.DataArray", title: str, asked: str | None) -> Hashable:
    """Which dimension of a stored matrix counts its rows, going by their names and labels."""
    if asked is not None:
        if asked not in array.dims:
            raise InputError(f"There is no dimension {asked!r} in {title}. It has {array.dims}.")
        return asked
    if array.ndim != 2:
        return array.dims[0]

    def likelihood(dim: Hashable) -> int:
        name = str(dim).lower()
        return bool(_ROWS.fullmatch(name)) - bool(_FEATURES.fullmatch(name))

    first, second = array.dims
    if likelihood(first) != likelihood(second):
        return max(first, second, key=likelihood)
    worded = [dim for dim in array.dims if dim in array.coords and array[dim].dtype.kind in "OUST"]
    shorter, longer = sorted(array.dims, key=lambda dim: array.sizes[dim])
    if worded == [shorter] and str(shorter).lower() != "time":
        return longer
    is_tall = array.sizes[first] >= array.sizes[second] and str(second).lower() != "time"
    if is_tall or str(first).lower() == "time" or _UNNAMED.fullmatch(str(first)):
        return first
    raise InputError(
        f"It is not clear which dimension of {title} counts the rows: {first!r} has "
        f"{array.sizes[first]} and {second!r} has {array.sizes[second]}. "
        f"Say which with --rows {first} or --rows {second}."
    )


def invalid(stored: Array, attributes: dict[Hashable, object], default_fill: bool) -> Array | None:
    """The values, as stored, that are outside the valid range or were never written."""
    if stored.dtype.kind not in "iuf":
        return None
    found = np.zeros(stored.shape, bool)
    fill = _DEFAULT_FILLS.get(stored.dtype.str[1:])
    declared = attributes.get("_FillValue")
    # xarray gives every float the fill value NaN, and so keeps default fills that it has read.
    if default_fill and fill is not None and (declared is None or pd.isna(declared)):
        found |= stored == fill
    low, high = np.ravel(np.asarray(attributes.get("valid_range", (-np.inf, np.inf))))
    low, high = attributes.get("valid_min", low), attributes.get("valid_max", high)
    if "_Unsigned" not in attributes and not isinstance(low, str) and not isinstance(high, str):
        found |= (stored < low) | (stored > high)
    return found if found.any() else None


def flags(attributes: dict[Hashable, object]) -> dict[float, str]:
    """The meaning of each code, if the variable holds codes."""
    codes = np.ravel(np.asarray(attributes.get("flag_values", ())))
    meanings = str(attributes.get("flag_meanings", "")).split()
    if "flag_masks" in attributes or len(codes) != len(meanings) or codes.dtype.kind not in "iuf":
        return {}
    return dict(zip(map(float, codes), meanings, strict=True))


def ordinary_dates(values: Array) -> Array:
    """Dates of a model's calendar as the same dates of ours. 30 February runs on into March."""
    if values.dtype != object or not any(hasattr(value, "calendar") for value in values[:100]):
        return values
    dates = np.full(len(values), np.datetime64("NaT", "us"))
    for i, date in enumerate(values):
        if hasattr(date, "calendar"):
            month = np.datetime64(12 * (date.year - 1970) + date.month - 1, "M")
            seconds = ((date.day - 1) * 24 + date.hour) * 3600 + date.minute * 60 + date.second
            dates[i] = month + np.timedelta64(seconds * 10**6 + date.microsecond, "us")
    return dates
