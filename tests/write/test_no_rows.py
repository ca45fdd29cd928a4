"""What dratio writes holds no one's row."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

import dratio

pytestmark = pytest.mark.filterwarnings("ignore::dratio.DratioWarning")


def people(rows, seed, shift):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.normal(45 + shift, 10, rows), "income": rng.lognormal(9, 0.4, rows)}
    )
    table["diagnosis"] = rng.choice(["flu", "none", "asthma"], rows)
    return table.set_axis([f"person{seed}.{k}@example.org" for k in range(rows)])


SOURCE, TARGET = people(403, 0, 0), people(701, 1, 4)
SOURCE.iloc[7, 1:] = 987654321.25, "kuru"
DESIGN = np.linspace(0.5, 3, 403)
MARGINS = dratio.Margins({"age": {"<45": 0.35, ">=45": 0.65}})


def contents(path):
    """All the text and all the arrays of a model file, and of any files inside it."""
    text, arrays = b"", []
    with zipfile.ZipFile(path) as file:
        for name in file.namelist():
            data = file.read(name)
            array = np.load(io.BytesIO(data)) if name.endswith(".npy") else np.zeros(0)
            inner = (
                contents(io.BytesIO(array.tobytes()))
                if array.tobytes()[:2] == b"PK"
                else (data, [array])
            )
            text, arrays = text + inner[0], arrays + inner[1]
    return text, arrays


@pytest.mark.parametrize(
    "model, target",
    [
        (dratio.DensityRatio(), TARGET),
        (dratio.DensityRatio(weight_bounds=(0.3, 2.5)), MARGINS),
        (dratio.DensityRatio(weight_bounds=(0.3, 2.5)), TARGET),
        (dratio.Grouped(dratio.DensityRatio(learners=["additive"]), "half"), TARGET),
    ],
    ids=["rows", "margins", "bounded", "grouped"],
)
def test_a_saved_model_holds_no_row_and_gives_the_same_weights(model, target, tmp_path):
    source = SOURCE.assign(half=np.arange(403) % 2, w=DESIGN)
    model.fit(source, X_target=target, sample_weight="w").save(tmp_path / "m")
    text, arrays = contents(tmp_path / "m")
    assert b"example.org" not in text and b"987654321" not in text and b"kuru" not in text
    assert not any(403 in array.shape or 701 in array.shape for array in arrays)
    assert not any(987654321.25 in array for array in arrays if array.dtype.kind == "f")
    loaded = dratio.load(tmp_path / "m")
    assert loaded.summary().verdict == model.summary().verdict and not hasattr(loaded, "weights_")
    np.testing.assert_allclose(loaded.predict(source), model.predict(source))
    asked = source.assign(y=source["age"] + np.cos(np.arange(403)))
    table, whole = (dratio.estimate(asked, None, "y", weighter=each) for each in (loaded, model))
    np.testing.assert_allclose(table.weights_["y"], model.weights_, 1e-6)
    assert table["standard_error"].item() == pytest.approx(whole["standard_error"].item(), 0.3)
    with pytest.raises(dratio.InputError, match="other rows"):
        dratio.estimate(asked.assign(age=asked["age"] + 1), None, "y", weighter=loaded)


@pytest.mark.parametrize(
    "model", [dratio.KMM(), dratio.KMM.paper(scale="std"), dratio.ClassifierRatio(), dratio.ULSIF()]
)
def test_other_methods_keep_no_label_and_no_random_rows(model, tmp_path):
    model.fit(SOURCE[["age"]], X_target=TARGET).save(tmp_path / "m")
    text, arrays = contents(tmp_path / "m")
    assert b"example.org" not in text and not any(701 in array.shape for array in arrays)
    table = dratio.estimate(SOURCE, None, "income", weighter=dratio.load(tmp_path / "m"))
    np.testing.assert_allclose(table.weights_["income"], model.weights_, 1e-5, 1e-8)


def test_the_default_keeps_no_row_of_a_wide_table_even_as_a_centre(tmp_path):
    rng = np.random.default_rng(0)
    source, target = rng.normal(0, 1, (300, 70)), rng.normal(0, 0.85, (600, 70))
    model = dratio.DensityRatio(learners=["kernel"]).fit(source, X_target=target)
    assert model.diagnostics_["learner_share"].sel(learner="round kernel") > 0.5
    model.save(tmp_path / "m")
    for centers in (a for a in contents(tmp_path / "m")[1] if a.ndim == 2 and a.shape[1] == 70):
        assert (
            np.corrcoef(centers, np.vstack([source, target]))[: len(centers), len(centers) :].max()
            < 0.9
        )


def test_a_density_keeps_its_centres_alone_and_is_still_a_target(tmp_path):
    (density := dratio.SparseKDE(30).fit(TARGET[["age"]])).save(tmp_path / "m")
    assert max(array.size for array in contents(tmp_path / "m")[1]) <= 30
    fits = (
        dratio.KMM().fit(SOURCE[["age"]], X_target=x)
        for x in (density, dratio.load(tmp_path / "m"))
    )
    first, second = (np.average(SOURCE["age"], weights=fit.weights_) for fit in fits)
    assert second == pytest.approx(first, abs=0.4)


def test_a_pickle_that_serves_predictions_holds_no_row():
    rows = SOURCE[["age", "income"]]
    model = dratio.ImportanceWeighted(DummyRegressor()).fit(rows, rows["age"], X_target=TARGET)
    scorer = dratio.weighted_scorer("r2", model.weighter_)
    for stored in map(pickle.dumps, (model, scorer)):
        assert b"example.org" not in stored and np.float64(987654321.25).tobytes() not in stored
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(rows), model.predict(rows)
    )
    assert len(model.weighter_.weights_) == 403


def test_reports_and_saved_summaries_name_no_rare_level_and_quote_no_row(cli):
    names = [f"Patient {chr(65 + k % 26)}{k}" for k in range(150)]
    source = SOURCE.assign(name=np.resize(names, 403), y=SOURCE["age"], z=np.arange(403) % 2)
    source.to_csv("s.csv", index=False)
    TARGET.assign(name=np.resize(names + [f"{x}b" for x in names], 701)).to_csv(
        "t.csv", index=False
    )
    lines = {
        "weights": "s.csv t.csv -o w.csv --model m.dratio",
        "estimate": "s.csv t.csv --outcome income --by diagnosis --exclude name",
        "effect": "s.csv --treatment z --outcome income --columns name diagnosis",
        "drift": "s.csv t.csv",
    }
    printed = ""
    for command, line in lines.items():
        code, out, _ = cli(command, *line.split(), "--report", f"{command}.html", "--json")
        assert code in (0, 8), out
        printed += json.dumps(json.loads(out))
    assert all(secret in printed for secret in ("kuru", "987654321", "Patient"))
    saved = dratio.load("m.dratio")
    pages = [open(f"{command}.html", encoding="utf-8").read() for command in lines]  # noqa: SIM115
    for text in (*pages, f"{saved.summary()} {saved.notes_} {saved.segments().to_string()}"):
        for secret in ("kuru", "987654321", "9.87654e", "987,654", "Patient", "in row"):
            assert secret not in text


def test_rare_levels_are_saved_as_hashes_and_read_as_before(tmp_path):
    def rows(counts):
        return pd.DataFrame({"ill": np.repeat(["flu", "none", "Kuru", "Pica"], counts)})

    source = rows([100, 100, 1, 4])
    model = dratio.DensityRatio(learners=["additive"], match_means=True)
    model.fit(source, X_target=rows([150, 50, 4, 1])).save(tmp_path / "m")
    text, arrays = contents(tmp_path / "m")
    text = b"".join([text, *(a.tobytes() for a in arrays)]).replace(b"\0", b"").lower()
    assert b"flu" in text and b"kuru" not in text and b"pica" not in text
    dratio.load(tmp_path / "m").save(tmp_path / "again")
    new = pd.DataFrame({"ill": ["Kuru", "kuru.", "Pica", "flu", "gout"]})
    assert model.predict(new).round(3).nunique() == 4
    for own in (new, new.iloc[np.arange(2000) % 5]):
        assert dratio.load(tmp_path / "again").predict(own).equals(model.predict(own))
