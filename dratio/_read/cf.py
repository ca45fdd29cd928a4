"""The Climate and Forecast (CF) conventions: which variables are data, and what they hold."""

import operator
import re
from collections.abc import Hashable
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._read.metadata import Declared
from dratio._read.names import listed
from dratio._read.text import label

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -32767,
    "i4": -2147483647,
    "i8": -9223372036854775806,
    "u2": 65535,
    "u4": 4294967295,
    "u8": 18446744073709551614,
}
"""The values that NetCDF leaves where nothing was written, by type."""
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
_MONTHS = {"month": 1, "year": 12}
_SINCE = re.compile(
    r"(?i)(?P<unit>(nano|micro|milli)?second|minute|hour|day|month|year|common_year|sec|min|hr"
    r"|[shd])s? since +(?P<start>[+-]?\d+-\d.*|\d{4}|\d{8}([ T].*)?)"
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
        note(f"Skipped the variables that only describe the data: {listed(skipped)}.")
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


def _valid(variable: "xr.Variable", default_fill: bool) -> "xr.Variable | None":
    """Whether each value was written and lies in the valid range. xarray tests neither."""
    stored, attributes = variable.encoding, variable.attrs
    dtype = np.dtype(stored.get("dtype", variable.dtype))
    scale, offset = stored.get("scale_factor", 1), stored.get("add_offset", 0)
    tests = []
    # xarray gives every float the fill value NaN, and so keeps default fills that it has read.
    if default_fill and dtype.str[1:] in _DEFAULT_FILLS and pd.isna(stored.get("_FillValue")):
        fill = np.array(_DEFAULT_FILLS[dtype.str[1:]], dtype).astype(variable.dtype)
        tests.append(variable != (fill * scale + offset).astype(variable.dtype))
    low, high = np.ravel(attributes.get("valid_range", (None, None)))
    limits = attributes.get("valid_min", low), attributes.get("valid_max", high)
    is_unsigned = dtype.kind == "i" and str(stored.get("_Unsigned")).lower() == "true"
    for limit, sign in zip(map(np.asarray, limits), (1, -1), strict=True):
        if limit.dtype.kind in "iu" and dtype.kind in "iu":  # It is in the stored units.
            if is_unsigned and limit < 0:
                limit = limit.astype(dtype).view(f"u{dtype.itemsize}")
            tests.append(sign * (variable - float(offset)) / scale > sign * float(limit) - 0.5)
        elif limit.dtype.kind in "iuf":
            edge = limit.astype(variable.dtype) if variable.dtype.kind == "f" else limit
            if dtype.kind == "f":  # It is in the stored units too, and is unpacked as they were.
                edge = np.array(limit.astype(dtype), variable.dtype)
                edge *= scale
                edge += offset
                sign *= np.sign(scale)
            tests.append(variable >= edge if sign > 0 else variable <= edge)
    return reduce(operator.and_, tests) if tests else None


def time_units(variable: "xr.Variable") -> tuple[str, str] | None:
    """The unit and the start of a variable of dates. "days since diagnosis" is only a number."""
    found = _SINCE.fullmatch(str(variable.attrs.get("units", "")).strip())
    return (found["unit"].lower(), found["start"]) if found else None


def decoded(variable: "xr.Variable", default_fill: bool) -> "xr.Variable":
    """The values that a variable stands for, whether or not xarray has decoded it already."""
    import xarray as xr

    alone = xr.Dataset({"v": variable})
    variable = xr.decode_cf(alone, decode_times=False, decode_timedelta=False)["v"].variable
    if variable.dtype.kind not in "iuf":
        return variable
    valid, attributes = _valid(variable, default_fill), dict(variable.attrs)
    if valid is not None and (variable.chunks or not valid.all()):
        variable = variable.where(valid)
    if (since := time_units(variable)) is None:
        return variable
    unit, start = since
    is_known, counts = variable.notnull(), variable.fillna(0)
    if months := _MONTHS.get(unit):  # Only one calendar has equal months.
        counts = 30.0 * months * counts
        attributes |= {"units": f"days since {start}", "calendar": "360_day"}
    times = xr.Dataset({"v": (counts.dims, counts.data, attributes)})
    return xr.decode_cf(times)["v"].variable.where(is_known)


def declared(variable: "xr.Variable") -> Declared:
    """A variable's long name, and its flags as codes with labels."""
    attributes = variable.attrs
    codes = np.ravel(attributes.get("flag_values", ()))
    meanings = str(attributes.get("flag_meanings", "")).split()
    are_flags = "flag_masks" not in attributes and len(codes) == len(meanings)
    labels = dict(zip(map(label, codes), meanings, strict=True)) if are_flags else {}
    return Declared(str(attributes.get("long_name", "")), bool(labels), value_labels=labels)


def ordinary_dates(values: Array) -> Array:
    """Convert dates of a climate model's calendar to ordinary ones. 30 February runs into March."""
    if values.dtype != object or not any(
        hasattr(value, "calendar") for value in values[pd.notna(values)][:1]
    ):
        return values
    dates = np.full(len(values), np.datetime64("NaT", "us"))
    for i, date in enumerate(values):
        if hasattr(date, "calendar"):
            month = np.datetime64(12 * (date.year - 1970) + date.month - 1, "M")
            seconds = ((date.day - 1) * 24 + date.hour) * 3600 + date.minute * 60 + date.second
            dates[i] = month + np.timedelta64(seconds * 10**6 + date.microsecond, "us")
    return dates
