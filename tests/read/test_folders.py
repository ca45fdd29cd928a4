"""Folders as Dask, Spark and Delta write them, and files that change."""

import datetime
import json
import os
from pathlib import Path

import dask.dataframe as dd
import deltalake
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dratio
from dratio import DratioWarning, InputError
from dratio._cli.context import Context
from dratio._engine import holding
from tests.data.decoded import QUICK, learned, seen

FRAME = pd.DataFrame({"x": range(12), "k": list("ab") * 6})


def test_no_writers_bookkeeping_is_a_feature(tmp_path):
    dd.from_pandas(FRAME, npartitions=2).to_parquet(tmp_path / "dask")
    sample = dratio.read(tmp_path / "dask")
    assert list(seen(sample)) == ["x", "k"] and "__null_dask_index__" in sample.notes[0]
    assert list(seen(pq.read_table(tmp_path / "dask"))) == ["x", "k"]
    FRAME.rename_axis("person").assign(_hoodie_commit_time=7)[::-1].iloc[[0, 2, 1]].to_parquet(
        tmp_path / "t.parquet"
    )
    (dataset,) = learned(tmp_path / "t.parquet")
    assert dataset.encoding.names == ("x", "k") and "'person'" in dataset.encoding.notes[0]
    assert list(seen(dratio.read(tmp_path / "t.parquet", columns=["person"]))) == ["person"]
    pd.concat([FRAME, FRAME]).to_csv(tmp_path / "t.csv")
    assert list(seen(tmp_path / "t.csv")) == ["x", "k"]


@pytest.mark.parametrize(
    "spec",
    ["lake", "lake/", "lake/**", "lake/*", "lake/**/*.parquet", "lake/t.parquet/*", "l*/**/*"],
)
def test_each_data_file_is_read_once(cli, spec):
    Path("lake").mkdir()
    FRAME.to_parquet("lake/t.parquet", partition_cols=["k"])
    Path("lake/t.parquet/_temporary").mkdir()
    FRAME.to_parquet("lake/t.parquet/_temporary/part-0.parquet")
    Path("lake/t.parquet/_SUCCESS").touch()
    Path("lake/t.parquet/.part-0.parquet.crc").write_text("crc")
    assert seen(spec).sort_values("x").values.tolist() == FRAME.values.tolist()


def test_links_are_followed_once(cli):
    Path("lake").mkdir()
    Path("elsewhere").mkdir()
    FRAME[:6].to_parquet("lake/a.parquet")
    FRAME[6:].to_parquet("elsewhere/b.parquet")
    Path("lake/latest.parquet").symlink_to("a.parquet")
    Path("lake/more").symlink_to("../elsewhere")
    Path("lake/loop").symlink_to(".")
    assert list(seen("lake")["x"]) == list(range(12))


@pytest.mark.parametrize("spec", ["d", "d/**", "d/*/*.parquet", "."])
def test_a_delta_table_is_its_current_version(cli, spec):
    frame = FRAME.assign(k=["a b", "c%d"] * 6)
    deltalake.write_deltalake("d", frame.assign(x=-1), partition_by=["k"])
    deltalake.write_deltalake("d", frame, partition_by=["k"], mode="overwrite")
    sample = dratio.read(spec)
    assert seen(sample).sort_values("x").values.tolist() == frame.values.tolist()
    assert "version 1 of the Delta table" in sample.notes[0]


def test_part_of_a_delta_table_and_a_column_that_was_added(cli):
    deltalake.write_deltalake("d", FRAME, partition_by=["k"])
    deltalake.DeltaTable("d").delete("x < 4")
    assert sorted(seen("d/k=a")["x"]) == [4, 6, 8, 10]
    os.symlink("d/k=a", "link")
    assert sorted(seen("link")["x"]) == [4, 6, 8, 10]
    more = FRAME.assign(y=1.0)
    deltalake.write_deltalake("d", more, partition_by=["k"], mode="append", schema_mode="merge")
    assert seen("d")["y"].isna().value_counts().to_dict() == {False: 12, True: 8}


@pytest.mark.parametrize(
    "name, mark", [("Iceberg", "metadata/00001-a.metadata.json"), ("Hudi", ".hoodie/1.commit")]
)
@pytest.mark.parametrize("spec", ["t", "t/data", "t/**/*.parquet"])
def test_another_table_format_is_refused_by_name(cli, name, mark, spec):
    for path in (Path("t/data/0.parquet"), Path("t", mark)):
        path.parent.mkdir(parents=True)
        FRAME.to_parquet(path)
    with pytest.raises(InputError, match=f"in the {name} format"):
        dratio.read(spec)


def test_columns_that_pass_through_come_out_as_they_went_in(cli):
    table = pa.table(
        {
            "x": range(12),
            "until": pa.array([datetime.datetime(9999, 12, 31), None] * 6, pa.timestamp("us")),
            "exact": pa.array(range(10**18, 10**18 + 12), pa.timestamp("ns")),
            "tags": pa.array([[("a", 1)], []] * 6, pa.map_(pa.string(), pa.int8())),
            "price": pa.array(["1.10", None] * 6).cast(pa.decimal128(5, 2)),
            "blob": [b"\xff", b""] * 6,
            "list": [[1, 2], [3]] * 6,
        }
    )
    pq.write_table(table, "s.parquet", use_deprecated_int96_timestamps=True)
    job = "weights", "s.parquet", "s.parquet", *QUICK, "--columns", "x", "-o"
    assert cli(*job, "w.parquet")[0] == cli(*job, "w.csv")[0] == 0
    assert pq.read_table("w.parquet").drop_columns("weight").equals(table)
    first = pd.read_csv("w.csv").iloc[0]
    assert first["until"].startswith("9999-12-31") and first["tags"] == '[["a", 1]]'


CHANGES = {"reordered": FRAME[::-1], "shorter": FRAME[:5], "longer": pd.concat([FRAME] * 2)}


@pytest.mark.parametrize("changed", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("name", ["s.csv", "t.parquet"])
def test_an_input_that_is_rewritten_stops_the_run(cli, monkeypatch, changed, name):
    def save(frame, path):
        (frame.to_csv if path == "s.csv" else frame.to_parquet)(path, index=False)

    def rewrite_first(*arguments):
        before = os.stat(name)
        save(changed, name)
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
        write_rows(*arguments)

    save(FRAME, "s.csv")
    save(FRAME, "t.parquet")
    write_rows = Context.write_rows
    monkeypatch.setattr(Context, "write_rows", rewrite_first)
    code, _, err = cli("weights", "s.csv", "t.parquet", *QUICK, "-o", "w.csv")
    assert code == 2 and f"{name} changed" in err
    assert sorted(os.listdir()) == ["s.csv", "t.parquet"]


@pytest.mark.parametrize("changed", CHANGES.values(), ids=CHANGES)
def test_a_file_that_changes_between_two_reads_is_named(tmp_path, monkeypatch, changed):
    monkeypatch.setattr(holding, "HELD_CELLS", 0)
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    (dataset,) = learned(tmp_path / "t.csv")
    changed.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"t\.csv changed"):
        dataset.collect()


def test_a_hidden_data_file_is_noted_unless_a_glob_asks_for_it(tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    FRAME.to_csv(tmp_path / "_b.csv", index=False)
    assert len(seen(tmp_path)) == 12 and "'_b.csv'" in dratio.read(tmp_path).notes[0]
    assert len(seen(tmp_path / "*.csv")) == 24


@pytest.mark.parametrize("spec", ["lake", "lake/*/*.csv", "lake/**"])
def test_a_folder_that_cannot_be_listed_is_named(cli, monkeypatch, spec):
    def scandir(path, listing=os.scandir):
        if "locked" in path:
            raise PermissionError(13, "Permission denied", path)
        return listing(path)

    for name in ("open", "locked"):
        Path("lake", name).mkdir(parents=True)
        FRAME.to_csv(f"lake/{name}/t.csv", index=False)
    monkeypatch.setattr(os, "scandir", scandir)  # Access rights do not stop the superuser.
    with pytest.raises(InputError, match=r"no permission to read .*lake/locked"):
        dratio.read(spec)


def test_a_partition_whose_table_cannot_be_listed_is_warned_of(cli, monkeypatch):
    def scandir(path, listing=os.scandir):
        if "k=" not in path:
            raise PermissionError(13, "Permission denied", path)
        return listing(path)

    FRAME.to_parquet("t", partition_cols=["k"])
    with monkeypatch.context() as patch, pytest.warns(DratioWarning, match="deleted rows"):
        patch.setattr(os, "scandir", scandir)
        assert len(seen("t/k=a")) == 6


@pytest.mark.parametrize("spec", ["lake/*/*.csv", "lake/**/*.csv"])
def test_a_glob_follows_a_link_and_names_a_broken_one(cli, spec):
    for name in ("lake/a", "elsewhere"):
        Path(name).mkdir(parents=True)
        FRAME.to_csv(f"{name}/t.csv", index=False)
    Path("lake/b").symlink_to("../elsewhere")
    assert len(seen(spec)) == 24
    Path("elsewhere").rename("moved")
    with pytest.raises(InputError, match="lake/b"):
        dratio.read(spec)


@pytest.mark.parametrize("spec", ["out", "out/**/*.parquet"])
def test_sparks_log_says_which_files_are_committed(cli, spec):
    Path("out/_spark_metadata").mkdir(parents=True)
    Path("out/k=a").mkdir()
    for name, rows in (("0", FRAME[:4]), ("1", FRAME[4:6]), ("stale", FRAME)):
        rows[["x"]].to_parquet(f"out/k=a/part-{name}.parquet", index=False)
    for batch in "01":
        entry = {"path": f"hdfs://old/out/k=a/part-{batch}.parquet", "action": "add"}
        Path("out/_spark_metadata", batch).write_text(f"v1\n{json.dumps(entry)}")
    assert seen(spec).values.tolist() == [[x, "a"] for x in range(6)]


@pytest.mark.parametrize("is_delta", [True, False])
def test_partition_columns_keep_their_types(cli, is_delta):
    parts = {"year": [2023, 2024], "day": [datetime.date(2020, 1, 2), None], "zip": ["007", "7"]}
    table = pa.table({"x": [1.0, 2.0], **parts})
    if is_delta:
        deltalake.write_deltalake("t", table, partition_by=list(parts))
    else:
        pq.write_to_dataset(table, "t", partition_cols=list(parts))
    assert cli("weights", "t", "t", *QUICK, "--columns", "x", "-o", "w.parquet")[0] == 8  # 2 rows
    assert pq.read_table("w.parquet").drop_columns("weight").sort_by("x").equals(table)
    with pytest.raises(InputError, match="both '007' and '7'"):
        seen("t")
    assert set(seen(dratio.read("t", categorical=["zip"]))["zip"]) == {"007", "7"}


def test_a_page_whose_checksum_is_wrong_is_an_error(tmp_path):
    path, marker = tmp_path / "t.parquet", 0x0102030405060708
    options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": [marker]}), path, write_page_checksum=True, **options)
    path.write_bytes(path.read_bytes().replace(marker.to_bytes(8, "little"), bytes(8)))
    with pytest.raises(InputError, match=r"t\.parquet cannot be read.*checksum"):
        seen(path)


@pytest.mark.parametrize("prefix", ["file://{}/d/", "{}/d/", "file:{}/else%20where/"])
def test_a_delta_log_may_name_its_files_in_full(cli, prefix):
    deltalake.write_deltalake("d", FRAME, partition_by=["k"])
    if "else" in prefix:
        for folder in Path("d").glob("k=*"):
            os.renames(folder, Path("else where", folder.name))
    (log,) = Path("d/_delta_log").glob("*.json")
    log.write_text(log.read_text().replace('"path":"', '"path":"' + prefix.format(Path.cwd())))
    assert seen("d").sort_values("x").values.tolist() == FRAME.values.tolist()


def test_integers_of_128_bits(tmp_path):
    frame = polars.DataFrame({"x": polars.Series([-1, 2, 10**20], dtype=polars.Int128)})
    frame.write_parquet(tmp_path / "t.parquet")
    for data in (frame, frame.lazy(), tmp_path / "t.parquet"):
        assert list(seen(data)["x"]) == [-1, 2, 1e20]


def test_a_column_that_some_files_lack_is_missing_in_their_rows(tmp_path):
    FRAME[:6].to_csv(tmp_path / "1.csv", index=False)
    FRAME[6:].assign(q2=5)[["q2", "k", "x"]].to_csv(tmp_path / "2.csv", index=False)
    FRAME[:2].to_csv(tmp_path / "3.csv", index=False)
    frame = seen(tmp_path)
    assert list(frame["x"]) == [*range(12), 0, 1]
    assert list(frame["q2"].fillna(0)) == [0] * 6 + [5] * 6 + [0] * 2


def test_a_column_that_may_have_been_renamed_is_asked_about_if_it_is_used(tmp_path):
    FRAME.to_parquet(tmp_path / "1.parquet")
    FRAME.rename(columns={"k": "kind"}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(InputError, match=r"no column 'k' in .*2\.parquet, which has 'kind'"):
        seen(tmp_path)
    assert len(seen(dratio.read(tmp_path, columns=["x"]))) == 24


def test_a_folder_takes_in_no_other_table_and_passes_over_no_rows(tmp_path):
    FRAME.to_csv(tmp_path / "1.csv", index=False)
    codebook = pd.DataFrame({"variable": ["x", "k"], "meaning": ["A number", "A kind"]})
    codebook.to_excel(tmp_path / "codebook.xlsx", index=False)
    FRAME.to_excel(tmp_path / "1.xlsx", index=False)
    (tmp_path / "README.md").write_text("Waves")
    assert len(seen(tmp_path)) == 12
    FRAME.to_excel(tmp_path / "2.xlsx", index=False)
    with pytest.raises(InputError, match=r"2\.xlsx has the columns of .*1\.csv"):
        dratio.read(tmp_path)
    codebook.to_csv(tmp_path / "codebook.csv", index=False)
    with pytest.raises(InputError, match=r"codebook\.csv has 'variable', 'meaning'"):
        dratio.read(tmp_path / "*.csv")
