"""A model of each kind, and the answers that it must give ever after.

Run on a release, `python -m tests.released.models FOLDER` stores them. They are never rewritten.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import dratio
from tests.data.people import people

SOURCE, TARGET, NEW = people(150, 0, 0.2), people(300, 1, 0.65), people(12, 2, 0.5)
MARGINS = {"region": {"north": 0.5, "süd": 0.3, "east": 0.2}, "age": 52.0}


def _wide(rows, seed, shift):
    """Values in eighths, which are exact and compress well."""
    return np.round(8 * np.random.default_rng(seed).normal(shift, 1, (rows, 20))) / 8


def _sparse(rows, seed, shift):
    return sparse.csr_array(np.maximum(_wide(rows, seed, shift) - 0.5, 0))


def _long(rows, seed, concentration):
    """Two angles that go together, which a network learns better than trees do."""
    rng = np.random.default_rng(seed)
    first = rng.uniform(0, 2 * np.pi, rows)
    second = (first + rng.vonmises(np.pi, concentration, rows)) % (2 * np.pi)
    return pd.DataFrame({"x": np.floor(8 * first), "y": np.floor(8 * second)})


def new_rows(name):
    others = {"wide": _wide(12, 2, 0.2), "sparse": _sparse(12, 2, 0.2), "long": _long(12, 2, 1.0)}
    return others.get(name, NEW)


def fits():
    cells = TARGET.groupby(["region", "member"]).size().rename("n").reset_index()
    counts = dratio.Counts(cells.assign(n=40 * cells["n"]), "n")
    beside = dratio.Margins(MARGINS, rows=TARGET.drop(columns="age"))
    design = {"sample_weight": np.linspace(1, 3, 150), "target_weight": np.linspace(2, 1, 300)}
    default = dratio.DensityRatio
    yield "rows", default().fit(SOURCE, X_target=TARGET)
    yield "design-weights", default().fit(SOURCE, X_target=TARGET, **design)
    yield "counts", default().fit(SOURCE[["region", "member"]], X_target=counts)
    yield "margins", default().fit(SOURCE, X_target=dratio.Margins(MARGINS))
    bounded = default(weight_bounds=(0.3, 3), balance_tol=0.02)
    yield "margins-bounded", bounded.fit(SOURCE, X_target=dratio.Margins(MARGINS))
    yield "margins-beside-rows", default().fit(SOURCE, X_target=beside)
    yield "wide", default().fit(_wide(100, 0, 0), X_target=_wide(150, 1, 0.3))
    yield "sparse", default().fit(_sparse(100, 0, 0), X_target=_sparse(150, 1, 0.4))
    others = {
        "matched": default(match_means=["age", "region"], min_ess=0.3),
        "kmm": dratio.KMM(),
        "kmm-paper": dratio.KMM.paper(scale="std"),
        "ensemble-kmm": dratio.EnsembleKMM(n_members=2),
        "ulsif": dratio.ULSIF(n_centers=10),
        "kliep": dratio.KLIEP(n_centers=10),
        "classifier": dratio.ClassifierRatio(),
        "kde-ratio": dratio.KDERatio(n_components=8),
        "ensemble": dratio.Ensemble([dratio.KMM(), dratio.ULSIF(n_centers=10)], n_members=2),
    }
    for name, model in others.items():
        yield name, model.fit(SOURCE[:60], X_target=TARGET[:100])
    yield "sparse-kde", dratio.SparseKDE(8).fit(SOURCE)
    with_rounds = default(learners=["trees"])
    yield "long", with_rounds.fit(_long(52_000, 0, 0.5), X_target=_long(52_000, 1, 1.5))
    yield "no-rows", default(weight_bounds=(0.3, 3)).fit(SOURCE, X_target=TARGET)
    scaled = dratio.Grouped(by="member", scale_to_target=True)
    yield "grouped", scaled.fit(SOURCE, X_target=TARGET)
    for name in ("grouped-margins", "grouped-no-rows"):
        raked = dratio.Grouped(by="member", scale_to_target=False)
        yield name, raked.fit(SOURCE, X_target=dratio.Margins(MARGINS))


def answers(name, model):
    rows = new_rows(name)
    if isinstance(model, dratio.SparseKDE):
        return {"weights": model.weights_, "scores": model.score_samples(rows)}
    found = {} if name == "kmm-paper" else {"predict": model.predict(rows)}
    if name.endswith("no-rows"):
        return found
    step = 1 + len(model.weights_) // 1000
    found |= {"weights": model.weights_[::step], "ratio": model.ratio_[::step]}
    if isinstance(model, dratio.Grouped):
        first = model[model.groups_.index[0]]
        return found | {"sizes": model.groups_["ess"], "first_group": first.weights_}
    values = np.cos(np.arange(len(model.weights_)))
    figures = ("ess", "mmd_before", "mmd_after", "smd_before", "smd_after", "n_target")
    found["diagnostics"] = np.hstack([model.diagnostics_.get(f, np.nan) for f in figures])
    mean = model.weighted_mean(values)
    found["mean"] = [mean.estimate]
    is_unreliable = model.summary().verdict == "unreliable"
    assert np.isnan(mean.low) if is_unreliable else mean.low < mean.estimate < mean.high
    if name not in ("margins-beside-rows", "kmm-paper"):
        found["conformal"] = model.conformal(values, rows, 0.8)
    assert isinstance(model.shifts(), pd.DataFrame) and isinstance(model.segments(), pd.DataFrame)
    assert model.summary().verdict in ("good", "no shift", "caution", "unreliable")
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", dratio.DratioWarning)
    (folder := Path(sys.argv[1])).mkdir()
    record = {}
    for name, model in fits():
        model.save(folder / f"{name}.dratio", rows=not name.endswith("no-rows"))
        found = answers(name, dratio.load(folder / f"{name}.dratio"))
        record[name] = {key: np.asarray(value).tolist() for key, value in found.items()}
    (folder / "answers.json").write_text(json.dumps(record) + "\n")
