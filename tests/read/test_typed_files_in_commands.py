"""Each command gives for a labelled file or a sheet what it gives for the same rows as text."""

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from tests.data.decoded import QUICK

_rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "sex": np.repeat([1, 2], 30),
        "arm": np.arange(60) % 2,
        "trust": _rng.integers(1, 8, 60),
        "took": _rng.integers(1, 40, 60) * 3600,
        "dose": _rng.choice([0.1, 0.7, 3.167], 60),
        "grade": _rng.choice(["F", "N"], 60),
        "age": np.where(np.arange(60) % 10, _rng.integers(20, 80, 60), np.nan),
        "y": _rng.normal(size=60).round(2),
    }
)
COMMANDS = {
    "weights": ["weights", "{}", "target.csv", "--exclude", "y,arm", *QUICK],
    "estimate": [
        "estimate",
        "{}",
        "target.csv",
        "--outcome",
        "trust",
        "took",
        "--exclude",
        "arm",
        *QUICK,
    ],
    "effect": ["effect", "{}", "--treatment", "arm", "--outcome", "y", "--columns", "trust,dose"],
    "drift": ["drift", "target.csv", "{}", "--by", "sex", "--exclude", "arm"],
    "predict": ["predict", "model.dratio", "{}"],
}


def spss():
    labels = {
        "arm": {0: "Waiting list", 1: "Coaching"},
        "trust": {1: "None", **dict.fromkeys(range(2, 7), "Some"), 7: "Full"},
        "age": {99: "Refused"},
    }
    rows = ROWS.fillna(99)
    pyreadstat.write_sav(
        rows, "s.sav", variable_value_labels=labels, variable_format={"took": "TIME8"}
    )
    return "s.sav"


def sheet():
    book = openpyxl.Workbook()
    for row in [list(ROWS), *ROWS.astype(object).fillna("#REF!").values.tolist()]:
        book.active.append(row)
    book.active["E2"] = f"{ROWS['dose'][0]:.4f}".replace(".", ",")
    for cells in ("A2:A31", "A32:A61"):
        book.active.merge_cells(cells)
    book.save("s.xlsx")
    return "s.xlsx"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command(cli, command):
    ROWS.to_csv("s.csv", index=False)
    ROWS.sample(90, replace=True, weights=ROWS["trust"], random_state=0).to_csv(
        "target.csv", index=False
    )
    if command == "predict":
        fit = ["--method", "ulsif", "--model", "model.dratio"]
        assert cli("weights", "s.csv", "target.csv", *fit, "-o", "out.csv")[0] == 0
    results = []
    for file in ("s.csv", spss(), sheet()):
        arguments = [part.format(file) for part in COMMANDS[command]]
        code, _, err = cli(*arguments, "--missing", "99", "-o", "out.csv")
        assert code == 0, err
        result = pd.read_csv("out.csv").drop(columns=[*ROWS], errors="ignore")
        results.append(result.select_dtypes("number").to_numpy(float))
    assert results[0].size
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-6)
