"""What a release offers its users, measured through the public interface alone.

Run on a release, `python -m tests.released.surface FILE` records it. Records are never rewritten.
"""

import contextlib
import inspect
import io
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd

import dratio
from dratio._cli.main import main
from tests import oracles
from tests.data.people import people

SOURCE, TARGET, _ = oracles.shifted(60, 400, 6)
TABLES = people(60, 0, 0.3), people(200, 1, 0.6)
KMM = {"bandwidth": 2.0, "alpha": 0.01, "scale": "std"}
ULSIF = {"bandwidth": 2.0, "alpha": 0.1, "scale": "std", "n_centers": 20}
MODELS = {
    "kmm": dratio.KMM(**KMM),
    "kmm-l2": dratio.KMM(**KMM, penalty="l2", kernel="matern", max_weight=3),
    "kmm-means": dratio.KMM(**KMM, match_means=[0]),
    "kmm-ess": dratio.KMM(bandwidth=2.0, scale="std", min_ess=0.8),
    "kmm-paper": dratio.KMM.paper(scale="std", bandwidth=1.0),
    "ensemble-kmm": dratio.EnsembleKMM(**KMM, n_members=3),
    "ensemble-paper": dratio.EnsembleKMM.paper(scale="std", bandwidth=1.0),
    "ulsif": dratio.ULSIF(**ULSIF),
    "rulsif": dratio.ULSIF(**ULSIF, relative=0.2),
    "kliep": dratio.KLIEP(bandwidth=2.0, scale="std", n_centers=10),
    "classifier": dratio.ClassifierRatio(),
    "kde-ratio": dratio.KDERatio(bandwidth=2.0, scale="std", n_components=400),
    "ensemble": dratio.Ensemble([dratio.KMM(**KMM), dratio.ULSIF(**ULSIF)], n_members=2),
}
INPUTS = {
    "arrays": (SOURCE, {"X_target": TARGET}),
    "chunks": (SOURCE, {"X_target": da.from_array(TARGET, (100, 6))}),
    "weighted tables": (
        TABLES[0],
        {
            "X_target": TABLES[1],
            "sample_weight": np.linspace(1, 3, 60),
            "target_weight": np.linspace(2, 1, 200),
        },
    ),
}
COMMANDS = {
    "weights": "weights s.csv t.csv -o w.csv --method kmm --model m.dratio",
    "weights, by default": "weights s.csv t.csv -o w.csv",
    "checkpoint": "weights s.csv t.csv -o w.csv --method ulsif --checkpoint saved",
    "dry run": "weights s.csv t.csv -o w.csv --dry-run",
    "predict": "predict m.dratio t.csv -o p.csv",
    "kde": "kde t.csv -o k.dratio --columns age --components 5",
    "compare": "compare s.csv t.csv --columns age --components 5",
    "error": "weights s.csv none.csv -o w.csv",
    "margins": "weights s.csv --margins margins.csv -o raked.csv --weight-bounds 0.1 9",
    "estimate": "estimate s.csv t.csv --outcome income --by member -o e.csv",
    "effect": "effect t.csv --treatment member --outcome age -o f.csv",
}


def _parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, repr(p.default)] for p in found]


def signatures(names):
    """The parameters of these public classes, their methods, and functions."""
    found = {}
    for name in names:
        thing = getattr(dratio, name)
        is_error = isinstance(thing, type) and issubclass(thing, BaseException)
        found[name] = [] if is_error else _parameters(thing)
        for member, value in inspect.getmembers(thing, inspect.isroutine):
            if member[0] != "_" and str(getattr(value, "__module__", "")).startswith("dratio"):
                found[f"{name}.{member}"] = _parameters(value)
    return found


def _attributes(model):
    return sorted(name for name in vars(model) if name.endswith("_") and name[0] != "_")


def fit(name, inputs):
    source, others = INPUTS[inputs]
    model = MODELS[name].fit(source, **others)
    mean = model.weighted_mean(np.arange(60.0))
    return {
        "attributes": _attributes(model),
        "diagnostics": sorted(model.diagnostics_.variables),
        "weights": model.weights_.round(8).tolist(),
        "figures": [
            *(float(model.diagnostics_[f]) for f in ("ess", "mmd_before", "mmd_after")),
            *model.diagnostics_["smd_after"].values.tolist(),
            mean.estimate,
        ],
    }


def density():
    model = dratio.SparseKDE(method="kfs", bandwidth=1.0).fit(SOURCE)
    return {"attributes": _attributes(model), "scores": model.score_samples(TARGET[:20]).tolist()}


def _printed(command):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main(command.split())
    return out.getvalue()


def flags():
    commands = ("demo", "weights", "predict", "kde", "compare", "run", "estimate", "effect")
    pattern = r"(?<![\w-])--?[a-z][a-z-]*"
    return {c: sorted(set(re.findall(pattern, _printed(f"{c} --help")))) for c in commands}


def json_keys():
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, table in zip("st", TABLES, strict=True):
            table.to_csv(f"{name}.csv", index=False)
        Path("margins.csv").write_text("variable,level,value\nmember,true,0.6\nmember,false,0.4\n")
        for name, command in COMMANDS.items():
            found[name] = _keys(json.loads(_printed(f"{command} --json")))
        for name in ("w.csv", "p.csv", "raked.csv", "e.csv", "f.csv"):
            found[name] = list(pd.read_csv(name))
    return found


def _keys(result):
    """The nested keys, and those of the rows of each table."""
    tables = {k: v for k, v in result.items() if isinstance(v, list) and v and type(v[0]) is dict}
    in_rows = [f"{name}[].{key}" for name, rows in tables.items() for key in rows[0]]
    return sorted([*pd.json_normalize(result), *in_rows])


def _names(result):
    if isinstance(result, pd.DataFrame):
        return [*map(str, result.index.names), *result, *(f"attrs.{key}" for key in result.attrs)]
    return [name for name in dir(result) if name[0] != "_"]


def results():
    """The columns of each table, and the fields of each record, that the Python API returns."""
    source, target = TABLES
    margins = dratio.Margins({"member": {True: 0.6, False: 0.4}})
    found = {}
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        for name, population in {"rows": target, "margins": margins}.items():
            model = dratio.DensityRatio().fit(source, X_target=population)
            found[f"{name}: attributes"] = _attributes(model)
            found[f"{name}: diagnostics"] = sorted(model.diagnostics_.variables)
            found[f"{name}: weighted_mean"] = _names(model.weighted_mean(source["age"]))
            for method in ("shifts", "segments", "summary", "shift_test"):
                found[f"{name}: {method}"] = _names(getattr(model, method)())
            table = dratio.estimate(source, population, "region", by="member")
            found[f"{name}: estimate"] = _names(table)
        found["effect"] = _names(dratio.effect(target, "member", "age"))
    return found


if __name__ == "__main__":
    record = {
        "signatures": signatures(dratio.__all__),
        "flags": flags(),
        "json_keys": json_keys(),
        "results": results(),
        "density": density(),
        "fits": {name: {inputs: fit(name, inputs) for inputs in INPUTS} for name in MODELS},
    }
    Path(sys.argv[1]).write_text(json.dumps(record) + "\n")
