from functools import partial

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dratio
from dratio import InputError
from tests.data.decoded import days, seen

FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"]


def station(path, form, calendar="noleap", rows=4):
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", rows)
        file.createDimension("nv", 2)

        def add(name, kind, values, dims=("time",), **attributes):
            variable = file.createVariable(name, kind, dims)
            variable[: len(values)] = values
            variable.setncatts(attributes)

        since = {"units": "days since 2000-02-27", "calendar": calendar}
        add("time", "f8", np.arange(rows), bounds="edges", **since)
        add("edges", "f8", np.zeros((rows, 2)), ("time", "nv"))
        add("unwritten", "f4", [1, 2, 3], grid_mapping="crs")
        add("packed", "i2", [10, 20, 900], scale_factor=0.5, valid_max=np.int16(100))
        add("sky", "i2", [0, 1, 1], flag_values=np.int16([0, 1]), flag_meanings="clear cloudy")
        add("serviced", "f8", [0, 1, 2], **since)
        file.createVariable("crs", "i4")
    return path


@pytest.mark.parametrize("form", FORMATS)
def test_the_cf_conventions_hold(tmp_path, form):
    sample = dratio.read(station(tmp_path / "t.nc", form))
    frame = seen(sample)
    assert list(frame) == ["unwritten", "packed", "sky", "serviced"]
    assert "'edges', 'crs'" in sample.notes[0]
    np.testing.assert_equal(frame["unwritten"].values, [1, 2, 3, np.nan])
    np.testing.assert_equal(frame["packed"].values, [5, 10, np.nan, np.nan])
    assert list(frame["sky"][:3]) == ["clear", "cloudy", "cloudy"] and frame.iloc[3].isna().all()
    assert days(frame["serviced"][:3]) == ["2000-02-27", "2000-02-28", "2000-03-01"]
    assert str(sample.index()[2].date()) == "2000-03-01"


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_other_calendars(tmp_path, calendar):
    frame = seen(station(tmp_path / "t.nc", "NETCDF4", calendar))
    assert days(frame["serviced"][:3]) == ["2000-02-27", "2000-02-28", "2000-02-29"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("rows", [4, 2000])
def test_a_file_that_is_cut_short_is_refused(tmp_path, form, rows):
    path = station(tmp_path / "t.nc", form, rows=rows)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        seen(path)


@pytest.mark.parametrize(
    "dims, shape",
    [
        (("var", "obs"), (5, 3)),
        (("sample", "time"), (3, 5)),
        (("time", "sample"), (5, 3)),
        (("feature", "time"), (5, 3)),
        (("time", "station"), (3, 5)),
        (("dim_0", "dim_1"), (3, 5)),
    ],
)
def test_the_rows_are_found_by_name(tmp_path, dims, shape):
    xr.Dataset({"v": (dims, np.ones((3, 5)))}).to_netcdf(tmp_path / "t.nc", engine="scipy")
    assert seen(tmp_path / "t.nc").shape == shape


@pytest.mark.parametrize("dims", [("a", "b"), ("station", "time")])
def test_an_unclear_orientation_is_asked_for(tmp_path, dims):
    matrix = np.arange(15.0).reshape(3, 5)
    xr.Dataset({"v": (dims, matrix)}).to_netcdf(tmp_path / "t.nc", engine="scipy")
    with pytest.raises(InputError, match=f"--rows {dims[0]} or --rows {dims[1]}"):
        dratio.read(tmp_path / "t.nc")
    np.testing.assert_array_equal(seen(dratio.read(tmp_path / "t.nc", rows=dims[1])), matrix.T)


def test_a_fill_value_in_a_matrix_is_no_number(tmp_path):
    matrix = np.float32([[1, 2], [3, 9.969209968386869e36], [5, 6]])
    xr.Dataset({"v": (("obs", "var"), matrix)}).to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="row 1 of that chunk, has NaN in column 1"):
        seen(tmp_path / "t.nc")


@pytest.mark.parametrize("limits", [np.float32([255, 300]), np.int16([500, 5000])])
@pytest.mark.parametrize("opener", [str, xr.open_dataset, partial(xr.open_dataset, chunks={})])
def test_a_valid_range_of_packed_values_in_either_unit(tmp_path, limits, opener):
    with netCDF4.Dataset(tmp_path / "t.nc", "w") as file:
        file.createDimension("obs", 4)
        variable = file.createVariable("t", "i2", ("obs",))
        variable[:] = [0, 500, 2000, 9000]
        variable.setncatts({"scale_factor": 0.01, "add_offset": 250.0, "valid_range": limits})
    np.testing.assert_allclose(seen(opener(tmp_path / "t.nc"))["t"], [np.nan, 255, 270, np.nan])


def test_a_file_that_xarray_has_opened_reads_the_same(tmp_path):
    path = station(tmp_path / "t.nc", "NETCDF4")
    with xr.open_dataset(path, decode_times=False) as dataset:
        pd.testing.assert_frame_equal(seen(dataset), seen(path))


@pytest.mark.parametrize("calendar", ["360_day", "standard"])
def test_months_since(tmp_path, calendar):
    since = {"units": "months since 2000-01-01", "calendar": calendar}
    xr.Dataset({"on": ("obs", [0, 1, 14], since)}).to_netcdf(tmp_path / "t.nc")
    assert days(seen(tmp_path / "t.nc")["on"]) == ["2000-01-01", "2000-02-01", "2001-03-01"]


@pytest.mark.parametrize("kind", ["i4", "f8"])
def test_the_fill_value_0_of_zarr_2_masks_nothing(tmp_path, kind):
    group = zarr.open_group(tmp_path / "t.zarr", mode="w", zarr_format=2)
    array = group.create_array("n", shape=(3,), dtype=kind, fill_value=0)
    array[:] = [0, 1, 0]
    array.attrs["_ARRAY_DIMENSIONS"] = ["obs"]
    assert list(seen(tmp_path / "t.zarr")["n"]) == [0, 1, 0]
    assert "the fill value 0 is read as a number" in dratio.read(tmp_path / "t.zarr").notes[0]


@pytest.mark.parametrize("version, packing", [(3, {}), (2, {"scale_factor": 0.5})])
def test_a_fill_value_of_0_that_was_chosen_holds(tmp_path, version, packing):
    xr.Dataset({"x": ("obs", [1, np.nan, 3])}).to_zarr(
        tmp_path / "t.zarr",
        zarr_format=version,
        consolidated=False,
        encoding={"x": {"_FillValue": 0, "dtype": "i2", **packing}},
    )
    np.testing.assert_array_equal(seen(tmp_path / "t.zarr")["x"], [1, np.nan, 3])


VARIABLES = {
    "signed": ("i1", [-100, -5, 5, 100], {"_Unsigned": "false", "valid_range": np.int8([-9, 9])}),
    "unsigned": ("i1", [-100, -5, 5, 100], {"_Unsigned": "true", "valid_range": np.int8([9, -9])}),
    "scaled": ("f4", [0, 0.7, 5, 9], {"scale_factor": 0.1, "valid_range": np.float32([0.7, 5])}),
    "shifted": (
        "f8",
        [0, 1, 5, 9],
        {"scale_factor": -20.0, "add_offset": 3.0, "valid_min": np.int32(1), "valid_max": 5.0},
    ),
    "since an event": ("f8", [0, 1, 5, 9], {"units": "days since diagnosis"}),
    "since an ordinal": ("i4", [0, 1, 5, 9], {"units": "years since 1st visit"}),
    "an amount since a date": ("f8", [0, 1, 5, 9], {"units": "mm since 2000-01-01"}),
    "a duration": ("f8", [0, 1, 5, 9], {"units": "days"}),
}


@pytest.mark.filterwarnings("ignore:Ambiguous reference date")  # xarray says so of any "since".
@pytest.mark.parametrize("kind, values, attributes", VARIABLES.values(), ids=VARIABLES)
def test_values_are_those_that_the_netcdf_library_gives(tmp_path, kind, values, attributes):
    with netCDF4.Dataset(path := tmp_path / "t.nc", "w") as file:
        file.createDimension("obs", 4)
        variable = file.createVariable("v", kind, ("obs",), fill_value=77)
        variable[:] = values
        variable.setncatts(attributes)
    with netCDF4.Dataset(path) as file:
        wanted = file["v"][:].astype(float).filled(np.nan)
    assert np.isfinite(wanted).sum() >= 2
    with xr.open_dataset(path, decode_times=False) as opened:
        for data in (path, opened):
            np.testing.assert_allclose(seen(data)["v"], wanted, rtol=1e-6)
