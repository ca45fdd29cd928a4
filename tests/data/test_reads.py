"""How often a table is parsed, and which of its columns."""

import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import dratio
from dratio import InputError
from dratio._data.variables import variable
from dratio._engine import holding
from dratio._read import text
from dratio._read.columns.whole import typed_table
from dratio._read.files import delimited, parquet
from tests.data.decoded import QUICK, as_frame, learned, opened, seen
from tests.data.people import people

SOURCE, TARGET = people(120, 0, 0.3), people(5000, 1, 0.4)


@pytest.fixture
def large(monkeypatch):
    """No table counts as small."""
    monkeypatch.setattr(holding, "HELD_CELLS", 0)


@pytest.fixture
def reads(monkeypatch):
    """The shape of every table that Arrow parses."""
    shapes = []

    def counting(function):
        def counted(*arguments, **options):
            table = function(*arguments, **options)
            shapes.append(table.shape)
            return table

        return counted

    monkeypatch.setattr(pyarrow.csv, "read_csv", counting(pyarrow.csv.read_csv))

    class Reader(pq.ParquetReader):
        read_row_groups = counting(pq.ParquetReader.read_row_groups)

    monkeypatch.setattr(pq, "ParquetReader", Reader)
    return shapes


def write(ending, source=SOURCE, target=TARGET):
    for name, frame in (("s", source), ("t", target)):
        getattr(frame.assign(unused="x"), f"to_{ending}")(f"{name}.{ending}", index=False)
    return f"s.{ending}", f"t.{ending}"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("held_cells, source_reads", [(600, 1), (0, 6)])
def test_a_default_job_parses_a_large_target_twice(
    cli, reads, monkeypatch, ending, held_cells, source_reads
):
    monkeypatch.setattr(holding, "HELD_CELLS", held_cells)
    files = write(ending, target=TARGET.assign(w=np.linspace(1, 2, 5000)))
    flags = "--exclude unused --target-weight w -o w.parquet"
    assert cli("weights", *files, *flags.split())[0] == 0
    for_the_output = (120, 6)
    assert sorted(reads) == [*[(120, 5)] * source_reads, for_the_output, (5000, 6), (5000, 6)]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_an_outcome_takes_one_read_and_so_does_the_whole_table(cli, reads, large, ending):
    source = dratio.read(write(ending)[0], missing=[SOURCE["age"][0]])
    ages = SOURCE["age"].where(SOURCE["age"] != SOURCE["age"][0])
    np.testing.assert_array_equal(variable(source, "age").values, ages)
    assert reads == [(120, 1)]
    wanted = SOURCE.assign(age=ages, unused="x")
    if ending == "csv":
        wanted = wanted.astype({"member": float})
    pd.testing.assert_frame_equal(typed_table(source), wanted, check_dtype=False)
    assert reads == [(120, 1), (120, 6)]


def test_the_whole_table_of_any_input_is_typed_where_it_can_be():
    columns = {"x": ["1,5", "2,5"], "k": ["a", "NA"], "day": ["01/02/2020", "02/01/2020"]}
    for data in (columns, pyarrow.table(columns)):
        table = typed_table(opened(data))
        assert list(table["x"]) == [1.5, 2.5] and list(table["k"].isna()) == [False, True]
        assert list(table["day"]) == columns["day"]
    assert typed_table(opened(np.eye(2))).values.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_small_tables_are_parsed_once(cli, reads, ending):
    flags = "--columns age region -o w.csv"
    assert cli("weights", *write(ending), *QUICK, *flags.split())[0] == 0
    assert reads == [(120, 2), (5000, 2), (120, 6)]


def test_a_dask_target_is_read_twice_and_only_its_columns_in_use(large):
    calls = []

    def load(part, columns=None):
        calls.append(columns)
        return TARGET.assign(unused=1)[part * 2500 : (part + 1) * 2500][columns]

    target = dd.from_map(load, [0, 1], meta=TARGET.assign(unused=1)[:0])
    dratio.KMM().fit(SOURCE, X_target=target)
    assert calls == [list(TARGET)] * 4


def test_text_is_parsed_once_and_only_its_distinct_values(monkeypatch):
    sizes, parse = [], text.parse
    monkeypatch.setattr(
        text, "parse", lambda cells, how: sizes.append(len(cells)) or parse(cells, how)
    )
    (dataset,) = learned(pd.DataFrame({"x": ["$1", "$2", "$3"] * 1000}))
    assert dataset.collect().rows.sum() == 6000 and sizes == [3]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_sample_of_the_first_read_is_the_one_that_a_scan_draws(
    cli, ending, request, monkeypatch
):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 16 * 700)
    wanted = learned(TARGET)[0].sample()
    request.getfixturevalue("large")
    (dataset,) = learned(dratio.read(write(ending)[1], exclude=["unused"]))
    assert len(dataset.known.blocks) > 5 and not dataset.in_memory
    np.testing.assert_array_equal(dataset.known.drawn.block.numbers, wanted.numbers)
    np.testing.assert_allclose(dataset.sample().rows, wanted.rows)


def test_a_sample_of_unknown_partitions_has_true_row_numbers(large):
    (dataset,) = learned(dd.from_pandas(TARGET, npartitions=7))
    sample = dataset.known.drawn.block
    assert sample.size == len(set(sample.numbers)) == 4096
    np.testing.assert_array_equal(sample.rows, dataset.collect().rows[sample.numbers])


def test_small_files_share_a_chunk_and_rows_are_still_found(tmp_path):
    for i in range(40):
        TARGET[10 * i : 10 * i + 10].to_parquet(tmp_path / f"{i}.parquet", index=False)
    (dataset,) = learned(tmp_path)
    assert len(dataset.known.blocks) == 1
    pd.testing.assert_frame_equal(as_frame(dataset), as_frame(learned(TARGET[:400])[0]))
    TARGET[:3].assign(income=[1, np.inf, 2]).to_parquet(tmp_path / "17.parquet", index=False)
    with pytest.raises(InputError, match=r"data row 2 of .*17\.parquet"):
        learned(tmp_path)


def test_a_large_table_resumes_from_a_checkpoint(cli, large, reads):
    job = "weights", *write("csv"), *QUICK, "--checkpoint", "saved", "--exclude", "unused", "-o"
    assert cli(*job, "first.csv")[0] == 0
    reads.clear()
    code, _, err = cli(*job, "second.csv")
    assert code == 0 and "warning" not in err and reads == [(120, 6)]
    pd.testing.assert_frame_equal(pd.read_csv("first.csv"), pd.read_csv("second.csv"))


def test_reading_a_csv_imports_nothing_heavy(tmp_path):
    SOURCE.to_csv(tmp_path / "t.csv", index=False)
    script = (
        "import sys; from dratio._read.files.read import read;"
        "from dratio._data.encoder import learn;"
        "import dratio._cli.context; learn([read(sys.argv[1])]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, os.fspath(tmp_path / "t.csv")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    heavy = {"xarray", "zarr", "dask.array", "dask.dataframe", "matplotlib"}
    assert "pyarrow" in loaded and not heavy.intersection(loaded)


def test_row_groups_with_dictionaries_of_their_own(tmp_path):
    frame = TARGET.sort_values("region", ignore_index=True)
    frame.loc[4000:, "region"] = None
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=900)
    pd.testing.assert_frame_equal(seen(tmp_path / "t.parquet"), seen(frame))


def test_codes_that_are_numbers_in_their_first_chunks_are_still_levels():
    codes = [*map(str, range(300)), *map("A{}".format, range(300))]
    frame = pd.DataFrame({"code": np.repeat(codes, 3)})
    assert list(seen(dd.from_pandas(frame, npartitions=2))["code"]) == list(frame["code"])
