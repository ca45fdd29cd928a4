"""An output destroys nothing: no input, no other data, and no access rights."""

import os
import stat
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr

import dratio
from dratio import InputError
from tests.data.decoded import QUICK

ROWS = pd.DataFrame({"x": np.linspace(0, 1, 40), "arm": [0, 1] * 20, "y": np.arange(40.0) % 7})
JOB = "weights", "s.csv", "t.csv", *QUICK


@pytest.fixture
def run(cli):
    ROWS.to_csv("s.csv", index=False)
    ROWS.to_csv("t.csv", index=False)
    return cli


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(run, *arguments):
    before = contents()
    code, _, err = run(*arguments)
    assert code == 2 and "Fitting" not in err and contents() == before
    return err


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def quick():
    return dratio.KMM(bandwidth="median", alpha=0.01, scale="std")


def test_python_never_replaces_a_file_of_data(run):
    fitted = quick().fit(pd.read_csv("s.csv"), X_target="t.csv")
    fitted.save("m.dratio")
    grouped = dratio.Grouped(quick(), by="arm").fit("s.csv", X_target="t.csv")
    os.symlink("s.csv", "link")
    before = contents()
    writers = [
        *(model.report for model in (fitted, grouped, dratio.load("m.dratio"))),
        *(model.save for model in (fitted, grouped, dratio.SparseKDE().fit("s.csv"))),
        lambda path: dratio.estimate("s.csv", "t.csv", "y", report=path),
        lambda path: dratio.effect("s.csv", "arm", "y", report=path),
        lambda path: dratio.drift("s.csv", "t.csv", report=path),
    ]
    for write in writers:
        for path in ("s.csv", "t.csv", "link"):
            with pytest.raises(InputError, match="an input"):
                write(path)
    with pytest.raises(InputError, match="not a report"):
        fitted.report("m.dratio")
    assert contents() == before


def test_a_model_never_replaces_the_density_that_was_its_target(run):
    dratio.SparseKDE().fit("t.csv").save("t.dratio")
    target = dratio.load("t.dratio")
    with pytest.raises(InputError, match="was fitted from that file"):
        quick().fit("s.csv", X_target=target).save("t.dratio")
    target.save("t.dratio")


def test_a_saved_model_still_knows_its_inputs(run):
    assert run(*JOB, "-o", "w.csv", "--model", "m.dratio")[0] == 0
    os.rename("t.csv", "moved.csv")
    for name in ("s.csv", "moved.csv"):
        assert "fitted from" in refused(run, "predict", "m.dratio", "w.csv", "-o", name)


def test_reports_and_models_replace_their_own_kind_under_any_name(run):
    Path("job.toml").write_text("# notes")
    assert "not a model" in refused(run, *JOB, "-o", "w.csv", "--model", "job.toml")
    Path("report").touch()
    for _ in range(2):
        assert run(*JOB, "-o", "w.csv", "--model", "model", "--report", "report")[0] == 0


def add_sheet(path):
    book = openpyxl.load_workbook(path) if os.path.exists(path) else openpyxl.Workbook()
    book.create_sheet("budget").append([1])
    book.save(path)


def add_cell(path):
    book = openpyxl.load_workbook(path) if os.path.exists(path) else openpyxl.Workbook()
    book.active["H2"] = "call back"
    book.save(path)


def add_array(path, **options):
    more = xr.Dataset({"depth": ("z", [1.0, 2.0])})
    if path.endswith(".zarr"):
        more.to_zarr(path, mode="a", consolidated=False, **options)
    else:
        more.to_netcdf(path, mode="a" if os.path.exists(path) else "w", **options)


def add_group(path):
    add_array(path, group="more")


def add_file(path):
    Path(path).mkdir(exist_ok=True)
    Path(path, "notes.txt").write_text("mine")


@pytest.mark.parametrize(
    "name, add",
    [
        *[("w.xlsx", add) for add in (add_sheet, add_cell)],
        *[("w.zarr", add) for add in (add_array, add_group, add_file)],
        *[("w.nc", add) for add in (add_array, add_group)],
    ],
)
def test_a_workbook_or_store_is_replaced_only_if_all_of_it_is_dratios(run, name, add):
    add(f"other-{name}")
    assert "did not write" in refused(run, *JOB, "-o", f"other-{name}")
    for _ in range(2):
        assert run(*JOB, "-o", name)[0] == 0
    add(name)
    assert "did not write" in refused(run, *JOB, "-o", name)


def test_one_output_cannot_lie_in_another(run):
    assert run(*JOB, "-o", "w.zarr")[0] == 0
    assert "inside the other" in refused(run, *JOB, "-o", "w.zarr", "--model", "w.zarr/m.dratio")


@pytest.mark.parametrize("name, rights", [("w.csv", 0o600), ("w.sav", 0o640), ("w.zarr", 0o700)])
def test_a_rerun_keeps_the_access_rights(run, name, rights):
    job = *JOB, "-o", name, "--model", "m.dratio"
    assert run(*job)[0] == 0
    for path in (name, "m.dratio"):
        os.chmod(path, rights)
    assert run(*job)[0] == 0
    assert mode(name) == mode("m.dratio") == rights


def test_a_write_protected_file_stays(run):
    Path("w.csv").write_text("final")
    os.chmod("w.csv", 0o444)
    assert "write-protected" in refused(run, *JOB, "-o", "w.csv")


def test_a_link_stays_a_link(run):
    Path("store").mkdir()
    os.symlink("store/kept.csv", "w.csv")
    for _ in range(2):
        assert run(*JOB, "-o", "w.csv")[0] == 0
        assert os.path.islink("w.csv") and len(pd.read_csv("store/kept.csv")) == len(ROWS)


@pytest.mark.parametrize("exists", [True, False])
def test_a_checkpoint_is_private(run, exists):
    if exists:
        os.mkdir("saved", 0o755)
    assert run(*JOB, "-o", "w.csv", "--checkpoint", "saved")[0] == 0
    assert {mode(path) for path in Path().glob("saved/**/")} == {0o700}
