import io
import json
import re
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dratio
from tests import oracles
from tests.data.people import people

FIXTURES = Path(__file__).parents[1] / "fixtures"
SOURCE, TARGET = people(40, 0, 0.3), people(60, 1, 0.6)
KINDS = {
    "kmm": dratio.KMM(match_means=["age"]),
    "kmm-paper": dratio.KMM.paper(scale="std"),
    "ensemble-kmm": dratio.EnsembleKMM(n_members=2),
    "ulsif": dratio.ULSIF(n_centers=10),
    "kliep": dratio.KLIEP(n_centers=10),
    "classifier": dratio.ClassifierRatio(),
    "kde-ratio": dratio.KDERatio(n_components=8),
    "ensemble": dratio.Ensemble([dratio.KMM(), dratio.ULSIF(n_centers=10)], n_members=2),
    "sparse-kde": dratio.SparseKDE(8, centers="rows"),
}


NEWER = {
    "auto": dratio.DensityRatio(),
    "auto-own": dratio.DensityRatio(learners=["linear", dratio.ULSIF(n_centers=9)]),
}

pytestmark = pytest.mark.filterwarnings(
    "ignore:Categories and missing",
    "ignore:The model is far",
    "ignore:.* lie far outside the source",
)


def fitted(name):
    return (
        KINDS[name].fit(SOURCE)
        if name == "sparse-kde"
        else (KINDS | NEWER)[name].fit(SOURCE, X_target=TARGET)
    )


def outputs(model, rows):
    """All that a user can get from a model."""
    if isinstance(model, dratio.SparseKDE):
        return np.r_[
            model.weights_, model.indices_, model.score_samples(rows), model.error_
        ].tolist()
    ratio = [] if getattr(model, "penalty_", "") is None else model.predict(rows)
    mean = model.weighted_mean(np.arange(len(model.weights_))).estimate
    assert model.summary().verdict in ("good", "no shift", "caution", "unreliable")
    assert f"of {len(model.weights_)} rows" in str(model.summary())
    return np.r_[model.to_xarray(), ratio, model.diagnostics_["smd_after"], mean].tolist()


@pytest.mark.parametrize("name", KINDS | NEWER)
def test_a_round_trip_loses_nothing(name, tmp_path):
    (model := fitted(name)).save(tmp_path / "m", rows=True)
    loaded = dratio.load(tmp_path / "m")
    assert repr(loaded) == repr(model) and vars(loaded).keys() == vars(model).keys()
    np.testing.assert_allclose(outputs(loaded, TARGET), outputs(model, TARGET), rtol=1e-9)


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("v*/*.dratio")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_the_files_of_each_format_still_open(file):
    wanted = json.loads(file.with_name("outputs.json").read_text())[file.stem]
    model = dratio.load(file)
    np.testing.assert_allclose(
        outputs(model, pd.read_csv(FIXTURES / "v1" / "rows.csv")), wanted, rtol=1e-6, atol=1e-9
    )


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_product([list("ab"), range(20)], names=["u", "v"]),
        pd.date_range("2020", periods=40, tz="Asia/Tokyo", name="t"),
        pd.Index([f"p{i}" for i in range(40)]),
    ],
)
def test_labels_are_kept(index, tmp_path):
    model = dratio.KMM().fit(SOURCE.set_axis(index), X_target=TARGET)
    model.save(tmp_path / "m", rows=True)
    assert dratio.load(tmp_path / "m").to_xarray().to_series().index.equals(index)


def test_settings_of_other_types_are_kept(tmp_path):
    for model in (
        dratio.KMM(dtype=np.float32),
        dratio.ULSIF(centers=TARGET[TARGET.columns[::-1]][:9]),
    ):
        model.fit(SOURCE, X_target=TARGET).save(tmp_path / "m")
        refitted = dratio.load(tmp_path / "m").fit(SOURCE, X_target=TARGET)
        np.testing.assert_array_equal(refitted.weights_, model.weights_)


def test_a_sparse_model(tmp_path):
    source, target = (sparse.csr_array(np.maximum(x, 0)) for x in oracles.shifted()[:2])
    (model := dratio.KMM().fit(source, X_target=target)).save(tmp_path / "m")
    np.testing.assert_allclose(dratio.load(tmp_path / "m").predict(target), model.predict(target))


@pytest.mark.parametrize(
    "member, old, new, message",
    [
        ("header.json", b'"version": 1', b'"version": 5', "format 5.*upgrade"),
        ("body.json", b'"KmmRatio"', b'"Popen"', "damaged"),
        ("body.json", b'"name": "KMM"', b'"name": "load"', "damaged"),
        ("0.npy", b"<f8", b"|O8", "damaged"),
    ],
)
def test_altered_files_are_refused(member, old, new, message, tmp_path):
    def change(name, data):
        return data.replace(old, new) if name == member else data

    with pytest.raises(dratio.InputError, match=message):
        dratio.load(edited(FIXTURES / "v1" / "kmm.dratio", tmp_path / "m", change))


def test_damaged_files_are_refused(tmp_path):
    whole = (FIXTURES / "v1" / "kmm.dratio").read_bytes()
    for data in (b"", whole[:-30], whole[:900] + bytes(50) + whole[950:]):
        (tmp_path / "m").write_bytes(data)
        with pytest.raises(dratio.InputError, match="damaged"):
            dratio.load(tmp_path / "m")


@pytest.mark.parametrize("name", ["ensemble", "sparse-kde"])
def test_a_model_predicts_first_thing_in_a_new_process(name, tmp_path):
    old, rows = FIXTURES / "v1" / f"{name}.dratio", FIXTURES / "v1" / "rows.csv"
    command = [sys.executable, "-m", "dratio", "predict", old, rows, "-o", tmp_path / "p.npy"]
    subprocess.run(command, check=True, capture_output=True)
    model = dratio.load(old)
    wanted = (model.score_samples if name == "sparse-kde" else model.predict)(pd.read_csv(rows))
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), wanted, rtol=1e-6)


@pytest.mark.parametrize("name", KINDS)
def test_a_migrated_model_saves_in_the_current_format_which_names_no_class(name, tmp_path):
    (model := dratio.load(FIXTURES / "v1" / f"{name}.dratio")).save(tmp_path / "m", rows=True)
    loaded = dratio.load(tmp_path / "m")
    np.testing.assert_allclose(outputs(loaded, TARGET), outputs(model, TARGET), rtol=1e-9)
    with zipfile.ZipFile(tmp_path / "m") as file:
        body = file.read("body.json").decode()
        assert json.loads(file.read("header.json"))["version"] == 4
    kinds = set(re.findall(r'"record": \["([^"]+)"', body))
    assert "model" in kinds and all(kind.islower() for kind in kinds) and "packed" not in body


def edited(file, path, change):
    """A copy whose checksums are right. `change` takes a member's name and bytes."""
    with zipfile.ZipFile(file) as good, zipfile.ZipFile(path, "w") as bad:
        for name in good.namelist():
            bad.writestr(name, change(name, good.read(name)))
    return path


@pytest.mark.parametrize(
    "stem, field, value",
    [
        ("ulsif", "cap", "-1"),
        ("ulsif", "factor", '{"float": "nan"}'),
        ("ulsif", "bandwidth", "0"),
        ("kmm", "cap", '"high"'),
        ("kmm", "width", "3"),
        ("kmm", "kind", '"colour"'),
        ("auto", "intercept", '"0.5"'),
        ("auto", "scores", '{"tuple": ["a"]}'),
        ("auto", "column", "-1"),
        ("auto", "column", "99"),
        ("auto", "tilt", "null"),
        ("auto", "used_rows", "-1"),
        ("auto", "seed", "-1"),
    ],
)
def test_a_value_of_the_wrong_type_or_range_is_damage(stem, field, value, tmp_path):
    def change(name, data):
        if name != "body.json":
            return data
        body = data.decode()
        start = body.rindex(f'"{field}": ') + len(field) + 4
        return body[:start] + value + body[json.JSONDecoder().raw_decode(body, start)[1] :]

    with pytest.raises(dratio.InputError, match="damaged"):
        dratio.load(edited(FIXTURES / "v2" / f"{stem}.dratio", tmp_path / "m", change))


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
@pytest.mark.parametrize("stem", ["kmm", "kliep", "classifier", "raked", "sparse-kde"])
def test_an_array_that_is_cut_is_damage_or_changes_no_prediction(stem, tmp_path):
    file, rows = FIXTURES / "v2" / f"{stem}.dratio", TARGET[:5]
    method = "score_samples" if stem == "sparse-kde" else "predict"
    wanted = getattr(dratio.load(file), method)(rows)

    def cut(member, name, data):
        if name != member:
            return data
        np.save(stream := io.BytesIO(), np.atleast_1d(np.load(io.BytesIO(data)))[:-1])
        return stream.getvalue()

    for member in zipfile.ZipFile(file).namelist()[2:]:
        try:
            model = dratio.load(edited(file, tmp_path / "m", partial(cut, member)))
        except dratio.InputError as error:
            assert "damaged" in str(error)
        else:
            np.testing.assert_array_equal(getattr(model, method)(rows), wanted, member)
