import gzip
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

import dratio
from dratio import KMM, InputError
from dratio._read.files import delimited, parquet, readers
from tests import oracles
from tests.data.people import people

SOURCE, TARGET = people(150, 0, 0.3), people(400, 1, 0.6)
ARRAYS = oracles.shifted(100, 9000)[:2]
CLEAN = TARGET.to_csv(index=False)


def read(path):
    return dratio.read(path)


def weights(source, target):
    return KMM(bandwidth="median", alpha=0.01, scale="std").fit(source, X_target=target).weights_


def as_csv(**options):
    return TARGET.to_csv(index=False, **options)


SAVED = {
    "clean": CLEAN.encode(),
    "semicolons": as_csv(sep=";", decimal=",", date_format="%d.%m.%Y").encode("cp1252"),
    "excel-hint": ("sep=;\n" + as_csv(sep=";")).encode(),
    "tabs-utf16": as_csv(sep="\t").encode("utf-16"),
    "mark-crlf": as_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "cr": as_csv(lineterminator="\r").encode(),
    "title": ("Panel 2024\nExported by someone,,,,\n\n" + CLEAN).encode(),
    "empty-rows": (CLEAN.replace("\n", "\n\n,,,,\n", 9) + " \n").encode(),
    "rule": CLEAN.replace("\n", "\n---,-,,,\n", 1).encode(),
    "accents-apart": CLEAN.replace("ü", "u\u0308").encode(),
    "headers": CLEAN.replace("age,income", " AGE , Income").encode(),
    "spellings": as_csv(na_rep="N/A", date_format="%m/%d/%Y")
    .replace("True", "yes")
    .replace("False", "NO")
    .encode(),
    "month-names": as_csv(na_rep="#N/A", date_format="%d %b %Y", quoting=1).encode(),
    "spaces": as_csv(quoting=1).replace('","', '", "').encode(),
    "trailing": CLEAN.replace("\n", ",\n").encode(),
    "thousands": as_csv(float_format="{:,.2f}".format).encode(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED.keys())
@pytest.mark.parametrize("chunk_bytes", [2**23, 3000])
def test_files_as_people_save_them(data, chunk_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    (tmp_path / "t.csv").write_bytes(data)
    np.testing.assert_allclose(
        weights(SOURCE, read(tmp_path / "t.csv")), weights(SOURCE, TARGET), rtol=1e-6
    )


def test_line_ends_inside_quotes_do_not_cut_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 200)
    frame = pd.DataFrame({"a": list(map(str, range(99))), "b": ['two\nlines, "quoted"'] * 99})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert (
        pd.concat(readers.frames(read(tmp_path / "t.csv"))).values.tolist() == frame.values.tolist()
    )


def test_a_gap_in_a_file_of_one_column_is_a_row(tmp_path):
    TARGET[["income"]].to_csv(tmp_path / "t.csv", index=False)
    assert sum(map(len, readers.frames(read(tmp_path / "t.csv")))) == len(TARGET)


def test_other_table_formats(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 16 * 90)
    (tmp_path / "parts").mkdir()
    TARGET[:100].to_csv(tmp_path / "parts/p2.csv", index=False, sep=";", decimal=",")
    TARGET[100:][TARGET.columns[::-1]].to_parquet(
        tmp_path / "parts/p10.parquet", row_group_size=200
    )
    (tmp_path / "parts/_SUCCESS").touch()
    for ending in ("gz", "bz2", "xz", "zip"):
        TARGET.to_csv(tmp_path / f"t.csv.{ending}", index=False)
    TARGET.to_parquet(tmp_path / "hive", partition_cols=["member", "region"])
    dataset = TARGET.astype({"region": object}).to_xarray()
    dataset.to_netcdf(tmp_path / "t.nc", engine="h5netcdf")
    dataset.to_zarr(tmp_path / "t.zarr", consolidated=False)
    fsspec.filesystem("memory").pipe("/bucket/t.csv", CLEAN.encode())
    paths = [tmp_path / name for name in ("parts", "parts/p*", "t.nc", "t.zarr")] + list(
        tmp_path.glob("t.csv.*")
    )
    for path in [*paths, "memory://bucket/*.csv"]:
        np.testing.assert_allclose(weights(SOURCE, read(path)), weights(SOURCE, TARGET), rtol=1e-6)
    np.testing.assert_allclose(
        weights(SOURCE, read(tmp_path / "hive")), weights(SOURCE, TARGET), rtol=1e-6
    )


def test_array_formats(tmp_path):
    source, target = ARRAYS
    np.save(tmp_path / "c.npy", target)
    np.save(tmp_path / "f.npy", np.asfortranarray(target))
    np.savez_compressed(tmp_path / "z.npz", X=target, y=target[:, 0])
    sparse.save_npz(tmp_path / "csr.npz", sparse.csr_matrix(target))
    sparse.save_npz(tmp_path / "coo.npz", sparse.coo_matrix(target))
    zarr.create_array(tmp_path / "a.zarr", data=target, chunks=(1000, 2))
    xr.Dataset({"x": (("feature", "sample"), target.T)}).to_netcdf(
        tmp_path / "classic.nc", engine="scipy"
    )
    for path in tmp_path.iterdir():
        assert len(read(path).blocks) > 1
        np.testing.assert_allclose(weights(source, read(path)), weights(source, target), rtol=1e-6)


def test_fcs(tmp_path):
    import flowio

    with (tmp_path / "cells.fcs").open("wb") as stream:
        flowio.create_fcs(stream, ARRAYS[0].ravel().tolist(), ["FS", "SS", "CD45"])
    (frame,) = readers.frames(read(tmp_path / "cells.fcs"))
    assert list(frame) == ["FS", "SS", "CD45"]
    np.testing.assert_allclose(frame, ARRAYS[0], rtol=1e-6)


def cut(write):
    def make(path):
        write(path)
        path.write_bytes(path.read_bytes()[:-200])

    return make


def two_members(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CLEAN)
        archive.writestr("b.csv", CLEAN)


BAD = {
    "absent.csv": (lambda path: None, "No file matches"),
    "empty.csv": (lambda path: path.touch(), "is empty"),
    "header.csv": (lambda path: path.write_text("age,income\n"), "no rows"),
    "headless.csv": (lambda path: path.write_text("1.5,2\n3,4\n"), "no header"),
    "ragged.csv": (
        lambda path: path.write_bytes((CLEAN + "1,2\n" + CLEAN.split("\n", 1)[1]).encode()),
        "line 402, has 2 fields",
    ),
    "quote.csv": (
        lambda path: path.write_bytes((CLEAN + '1,2,a,True,"2020').encode()),
        "line 402, opens a quote",
    ),
    "dates.csv": (
        lambda path: TARGET.assign(joined="03/04/2020").to_csv(path, index=False),
        "ambiguous.*--dates",
    ),
    "decimal.tsv": (
        lambda path: TARGET.assign(income="1,250").to_csv(path, index=False, sep="\t"),
        "ambiguous.*--decimal",
    ),
    "totals.csv": (lambda path: path.write_text("region,age\na,1\nb,2\nTotal,3\n"), "'Total'"),
    "stray.csv": (
        lambda path: path.write_text('age,n\n1,a\n2,"b\n3,c\n4,d\n5,"e"\n'),
        "line 3, opens a quote",
    ),
    "inf.csv": (
        lambda path: TARGET.assign(income=np.inf).to_csv(path, index=False),
        "data row 1 of",
    ),
    "binary.csv": (lambda path: path.write_bytes(b"PK\3\4\0\0" * 9), "not a text file"),
    "wide.csv": (
        lambda path: path.write_text(",".join(f"c{i}" for i in range(20_001))),
        "limit is 20000",
    ),
    "sheet.xlsx": (lambda path: path.write_text("x"), "damaged"),
    "sheet.docx": (lambda path: path.write_text("x"), "format"),
    "cut.csv.gz": (cut(lambda path: path.write_bytes(gzip.compress(CLEAN.encode()))), "cut short"),
    "cut.parquet": (cut(TARGET.to_parquet), "cut short"),
    "cut.npy": (cut(lambda path: np.save(path, ARRAYS[1])), "ends at byte"),
    "pickled.npy": (lambda path: np.save(path, np.array([{}])), "type object"),
    "two.npz": (lambda path: np.savez(path, a=ARRAYS[0], b=ARRAYS[0]), "--variable"),
    "two.zip": (two_members, "holds 2 files"),
    "junk.fcs": (lambda path: path.write_text("junk"), "damaged"),
}


@pytest.mark.parametrize("name", BAD)
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_bad_file_is_named(name, tmp_path):
    make, message = BAD[name]
    make(tmp_path / name)
    with pytest.raises(InputError, match=message) as caught:
        weights(SOURCE, read(tmp_path / name))
    assert name in str(caught.value)
