"""Rows of a text file that are no data, and cells that only look wrong."""

import json

import pandas as pd
import pytest

import dratio
from dratio import DratioWarning, InputError
from dratio._read.files import delimited, readers
from tests.data.decoded import QUICK, csv, seen

BODY = "".join(f"{20 + i},{'ab'[i % 2]},{i % 3}\n" for i in range(20))
QUESTIONS = 'How old are you?,"Which group, if any?",How many children do you have?\n'
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(3)) + "\n"


def test_a_survey_tools_header_rows_are_skipped_with_a_note(cli, tmp_path):
    csv(tmp_path / "s.csv", "Q1,Q2,Q3\n" + QUESTIONS + IMPORT_IDS + BODY)
    code, out, _ = cli("weights", "s.csv", "s.csv", *QUICK, "-o", "w.csv", "--json")
    result = json.loads(out)
    assert code == 0 and result["n_source"] == len(pd.read_csv("w.csv")) == 20
    assert "Skipped 2 extra header row(s) of s.csv." in result["notes"]


@pytest.mark.parametrize("row", [QUESTIONS, "years,,children\n", "Open-Ended Response,a,\n"])
def test_a_row_of_questions_or_units_is_skipped_with_a_warning(tmp_path, row):
    with pytest.warns(DratioWarning, match="Skipped 1 extra header row"):
        assert len(seen(csv(tmp_path / "t.csv", "Q1,Q2,Q3\n" + row + BODY))) == 20


@pytest.mark.parametrize("row, missing", [("Refused,,Don't know", None), ("k.A.,,k.A.", ["k.A."])])
def test_a_first_row_of_refusals_is_kept(tmp_path, row, missing):
    sample = dratio.read(csv(tmp_path / "t.csv", f"Q1,Q2,Q3\n{row}\n{BODY}"), missing=missing)
    assert len(next(readers.frames(sample))) == 21


def test_a_first_row_of_gaps_is_data(tmp_path):
    assert len(seen(csv(tmp_path / "t.csv", "Q1,Q2,Q3\nN/A,a,null\n" + BODY))) == 21


def test_files_joined_end_to_end_lose_their_repeated_headers(tmp_path):
    sample = dratio.read(csv(tmp_path / "t.csv", ("Q1,Q2,Q3\n" + BODY) * 3))
    assert len(seen(sample)) == 60 and "repeats of the header" in sample.notes[0]


CELLS = {
    "long": "x" * 200_000,
    "long with quotes": 'say, "so" ' * 20_000,
    "address": "Flat 1, Rose Court, x\n2 High St, Leeds, y\nYorkshire, UK, z",
    "lines like rows": "1,2,3\n4,5,6\n7,8,9",
    "total": "Total",
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize("row", [0, 5, 9])
@pytest.mark.parametrize("separator", [",", ";"])
def test_any_valid_cell_is_read(tmp_path, cell, row, separator):
    frame = pd.DataFrame({"a": range(10), "remark": "fine", "b": 1})
    frame.loc[row, "remark"] = cell
    frame.to_csv(tmp_path / "t.csv", index=False, sep=separator)
    sample = dratio.read(tmp_path / "t.csv", exclude=["remark"])
    assert list(seen(sample)["a"]) == list(range(10))
    assert list(next(readers.frames(sample))["remark"]) == list(frame["remark"])


@pytest.mark.parametrize("chunk_bytes", [2**23, 120])
def test_totals_are_refused_even_if_their_label_is_not_used(tmp_path, chunk_bytes, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    path = csv(tmp_path / "t.csv", "Q1,Q2,Q3\n" + BODY + "590,Total,19\n")
    with pytest.raises(InputError, match="'Total', and not data"):
        seen(dratio.read(path, columns=["Q1"]))


def test_a_row_is_blank_by_all_its_columns_and_not_by_those_in_use(tmp_path):
    path = csv(tmp_path / "t.csv", "a,b\n1,x\n,y\n,\n---,---\n2,z\n")
    assert list(seen(dratio.read(path, columns=["a"]))["a"].fillna(0)) == [1, 0, 2]


@pytest.mark.parametrize(
    "encoding, city",
    [("cp1252", "Zürich"), ("cp1251", "Москва"), ("cp932", "東京都"), ("utf-16", "Zürich")],
)
def test_an_encoding_is_detected_and_noted(tmp_path, encoding, city):
    (tmp_path / "t.csv").write_bytes(("city,n\n" + f"{city},1\nBern,2\n" * 3).encode(encoding))
    sample = dratio.read(tmp_path / "t.csv")
    assert seen(sample)["city"][0] == city and f"in the encoding {encoding}" in sample.notes[0]


@pytest.mark.parametrize("encoding, city", [("cp1250", "Plzeň"), ("iso2022_jp", "東京都")])
def test_an_encoding_can_be_named(cli, tmp_path, encoding, city):
    (tmp_path / "t.csv").write_bytes(("city,n\n" + f"{city},1\nBrno,2\n" * 9).encode(encoding))
    assert cli("weights", "t.csv", "t.csv", *QUICK, "--encoding", encoding, "-o", "w.csv")[0] == 0
    assert pd.read_csv("w.csv", encoding=encoding)["city"][0] == city


@pytest.mark.parametrize("chunk_bytes", [2**23, 9000])
@pytest.mark.parametrize(
    "encoding, words, plain_rows",
    [
        ("cp1251", ["Москва", "Казань"], 2000),
        ("cp1252", ["Hélène", "Françoise"], 0),
        ("cp932", ["男性", "女性"], 2000),
    ],
)
def test_digits_and_repeats_do_not_hide_the_encoding(
    tmp_path, monkeypatch, chunk_bytes, encoding, words, plain_rows
):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", min(chunk_bytes, 2**21))
    cells = ["Paul"] * plain_rows + words * 150
    rows = "".join(f"{cell},{i},{i * 0.137:.3f}\n" for i, cell in enumerate(cells))
    (tmp_path / "t.csv").write_bytes(f"word,n,x\n{rows}".encode(encoding))
    assert list(pd.concat(readers.frames(dratio.read(tmp_path / "t.csv")))["word"]) == cells


def test_a_wrong_encoding_names_its_line(tmp_path):
    (tmp_path / "t.csv").write_bytes("city,n\nBern,1\nZürich,2\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 3, is not in the encoding utf-8.*--encoding"):
        dratio.read(tmp_path / "t.csv", encoding="utf-8")
    with pytest.raises(InputError, match="There is no encoding 'klingon'"):
        dratio.read(tmp_path / "t.csv", encoding="klingon")
