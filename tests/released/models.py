"""A model of each kind, and every answer that it gives.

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


def new_rows(name):
    return {"wide": _wide(12, 2, 0.2), "sparse": _sparse(12, 2, 0.2)}.get(name, NEW)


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


def answers(name, model):
    rows = new_rows(name)
    if isinstance(model, dratio.SparseKDE):
        return {"weights": model.weights_, "scores": model.score_samples(rows)}
    values = np.cos(np.arange(len(model.weights_)))
    mean = model.weighted_mean(values)
    figures = ("ess", "mmd_before", "mmd_after", "smd_before", "smd_after", "n_target")
    found = {
        "weights": model.weights_,
        "ratio": model.ratio_,
        "predict": model.predict(rows),
        "mean": [mean.estimate],
        "standard_error": [mean.standard_error],
        "diagnostics": np.hstack([model.diagnostics_.get(f, np.nan) for f in figures]),
    }
    if name != "margins-beside-rows":
        found["conformal"] = model.conformal(values, rows, 0.8)
    assert isinstance(model.shifts(), pd.DataFrame) and isinstance(model.segments(), pd.DataFrame)
    assert model.summary().verdict in ("good", "no shift", "caution", "unreliable")
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", dratio.DratioWarning)
    (folder := Path(sys.argv[1])).mkdir()
    record = {}
    for name, model in fits():
        model.save(folder / f"{name}.dratio")
        found = answers(name, dratio.load(folder / f"{name}.dratio"))
        record[name] = {key: np.asarray(value).tolist() for key, value in found.items()}
    (folder / "answers.json").write_text(json.dumps(record) + "\n")
