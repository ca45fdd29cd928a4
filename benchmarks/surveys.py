"""Weighting surveys to counts and margins: `python -m benchmarks.surveys --data FOLDER`.

The `balance` package needs an environment of its own. Name that interpreter in BALANCE_PYTHON, or
its rows are left out.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dratio
from benchmarks import datasets, harness
from dratio._core.arrays import effective_size

Shares = dict[str, dict[str, float]]

POLL_DRAWS = 5
SCHOOL_DRAWS = 10
RAKED_ROWS = 1_000_000

_SCHOOL_TYPES = {"E": 4421, "H": 755, "M": 1018}
_R_ESTIMATES = {"apiclus1": 642.3108, "apistrat": 662.2874}
"""From R's survey package, after raking to the school types from the design weights."""
_CELLS = (["male", "educ"], ["male", "age", "eth", "educ"], ["male", "age", "eth", "educ", "state"])
_SCHOOL_COLUMNS = ["stype", "meals", "ell", "mobility", "avg.ed", "full", "enroll"]


def _read(folder: Path | None, name: str) -> pd.DataFrame:
    return pd.read_csv(datasets.file(folder, f"{name}.csv.gz"))


def _shares(frame: pd.DataFrame, columns: str | list[str], weights: np.ndarray) -> pd.Series:
    return frame.assign(share=weights / weights.sum()).groupby(columns)["share"].sum()


def _margins(frame: pd.DataFrame, columns: Sequence[str], weights: np.ndarray) -> Shares:
    return {name: _shares(frame, name, weights).to_dict() for name in columns}


def plain_raking(frame: pd.DataFrame, margins: Shares, weights: np.ndarray) -> np.ndarray:
    codes = [pd.Index(list(own)).get_indexer(frame[name]) for name, own in margins.items()]
    goals = [np.array(list(own.values())) / sum(own.values()) for own in margins.values()]
    for _ in range(500):
        for code, goal in zip(codes, goals, strict=True):
            weights = weights * goal[code] / np.bincount(code, weights)[code]
    return weights / weights.mean()


def _balance(
    method: str, draws: Sequence[pd.DataFrame], target: pd.DataFrame | Shares
) -> tuple[np.ndarray, float]:
    """Each draw's weights, and the seconds that they all took."""
    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), Path(__file__).with_name("balance_peer.py")
        rows = pd.concat(frame.assign(draw=number) for number, frame in enumerate(draws))
        rows.to_csv(folder / "source.csv", index=False)
        if isinstance(target, pd.DataFrame):
            target.to_csv(folder / "target.csv", index=False)
        else:
            (folder / "margins.json").write_text(json.dumps(target))
        command = [os.environ["BALANCE_PYTHON"], "-I", script, folder, method]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with np.load(folder / "result.npz") as result:
            return result["weights"], float(result["seconds"])


def _balance_methods(*methods: str) -> tuple[str, ...]:
    if "BALANCE_PYTHON" in os.environ:
        return methods
    print("The balance package is left out: BALANCE_PYTHON is not set.\n")
    return ()


def margins(folder: Path | None) -> None:
    """Margins, against plain raking and against R."""
    rows = []
    for name, expected in _R_ESTIMATES.items():
        schools, given = _read(folder, name), {"stype": _SCHOOL_TYPES}
        model = dratio.DensityRatio()
        model.fit(schools, X_target=dratio.Margins(given), sample_weight="pw")
        gap = np.abs(model.weights_ - plain_raking(schools, given, schools["pw"].to_numpy())).max()
        estimate = np.average(schools["api00"], weights=model.weights_)
        rows.append((name, f"{gap:.1e}", f"{estimate:.4f}", f"{expected:.4f}"))
    poll, census = _read(folder, "cces18"), _read(folder, "acs_poststrat")
    given = _margins(census, _CELLS[-1], census["n"].to_numpy())
    weights = dratio.DensityRatio().fit(poll, X_target=dratio.Margins(given)).weights_
    gap = np.abs(weights - plain_raking(poll, given, np.ones(len(poll)))).max()
    rows.append(("cces18, five margins", f"{gap:.1e}", "", ""))
    harness.table(["Sample", "Largest gap from plain raking", "Estimate", "R's"], rows)


def _poll_draw(folder: Path | None, columns: list[str], seed: int) -> dict[str, list[float]]:
    """For each method: the worst margin and the age x education table in points, and the size."""
    poll, census = (
        _read(folder, "cces18").sample(2000, random_state=seed),
        _read(folder, "acs_poststrat"),
    )
    cells = census.groupby(columns, as_index=False)["n"].sum()
    people = cells.loc[cells.index.repeat(np.rint(cells["n"] / 100).astype(int)), columns]
    # Raking cannot reach a state that the draw lacks, and the bar is on the other margins.
    checked, counts = [name for name in columns if name != "state"], census["n"].to_numpy()
    given = _margins(census, checked, counts)
    targets = {
        "Counts": dratio.Counts(cells, "n"),
        "Expanded rows, 1 in 100": people,
        "Raking": dratio.Margins(given),
    }
    found = {}
    for name, target in targets.items():
        weights = dratio.DensityRatio().fit(poll[columns], X_target=target).weights_
        gaps = [
            _shares(poll, by, weights).sub(_shares(census, by, counts), fill_value=0).abs()
            for by in (*checked, ["age", "educ"])
        ]
        worst = max(gap.max() for gap in gaps[:-1])
        found[name] = [100 * worst, 50 * gaps[-1].sum(), effective_size(weights)]
    return found


def poll(folder: Path | None) -> None:
    """2,000 respondents to a census table, with defaults. Age is not among the 10 cells."""
    datasets.file(folder, "cces18.csv.gz")
    rows = []
    for columns, size in zip(_CELLS, (10, 240, 12_000), strict=True):
        draws = harness.spread(_poll_draw, [(folder, columns, seed) for seed in range(POLL_DRAWS)])
        for name in draws[0]:
            worst, table, ess = np.array([draw[name] for draw in draws]).T
            rows.append((size, name, float(worst.max()), float(table.mean()), float(ess.mean())))
    header = ["Worst margin, points", "Age x education, points misplaced", "Effective size"]
    harness.table(["Cells", "Target", *header], rows)


def _school_weights(draw: pd.DataFrame, census: pd.DataFrame) -> dict[str, np.ndarray]:
    numeric = [name for name in census if name != "stype"]
    edges = {name: [-np.inf, *census[name].quantile([0.25, 0.5, 0.75]), np.inf] for name in numeric}
    quartiles = census.assign(**{name: pd.cut(census[name], edges[name]) for name in numeric})
    banded = dratio.Margins({name: quartiles[name].value_counts() for name in census})
    means = dratio.Margins({"stype": census["stype"].value_counts(), **census[numeric].mean()})
    fits = {
        "Raking to quartiles": (dratio.DensityRatio(), banded),
        "Raking to means": (dratio.DensityRatio(), means),
        "KMM()": (dratio.KMM(), census),
        "DensityRatio()": (dratio.DensityRatio(), census),
        "DensityRatio(match_means=True)": (dratio.DensityRatio(match_means=True), census),
    }
    found = {
        name: model.fit(draw, X_target=given).weights_ for name, (model, given) in fits.items()
    }
    return {"No weights": np.ones(len(draw)), **found}


def _school_estimate(draw: pd.DataFrame, census: pd.DataFrame) -> float:
    return float(dratio.estimate(draw, census, outcome="api00")["estimate"].iloc[0])


def schools(folder: Path | None) -> None:
    """Draws of 400 from the schools where 95% of parents answered, weighted to all schools."""
    whole = _read(folder, "apipop").dropna(subset=_SCHOOL_COLUMNS)
    census, keen = whole[_SCHOOL_COLUMNS], whole[whole["pct.resp"] >= 95]
    draws = [keen.sample(400, random_state=seed) for seed in range(SCHOOL_DRAWS)]
    sources = [draw[_SCHOOL_COLUMNS] for draw in draws]
    own = harness.spread(_school_weights, [(source, census) for source in sources])
    weights = {name: np.array([found[name] for found in own]) for name in own[0]}
    for method in _balance_methods("ipw", "cbps"):
        weights[f"balance, {method}"] = _balance(method, sources, census)[0]
    outcomes, rows = np.array([draw["api00"] for draw in draws]), []
    for name, found in weights.items():
        errors = np.average(outcomes, axis=1, weights=found) - whole["api00"].mean()
        size = float(np.mean(list(map(effective_size, found))))
        rows.append((name, float(np.sqrt(np.mean(errors**2))), float(errors.mean()), size))
    pairs = [(draw[[*_SCHOOL_COLUMNS, "api00"]], census) for draw in draws]
    errors = np.array(harness.spread(_school_estimate, pairs)) - whole["api00"].mean()
    rows.append(("estimate()", float(np.sqrt(np.mean(errors**2))), float(errors.mean()), np.nan))
    harness.table(["Method", "RMSE of the mean of api00", "Bias", "Effective size"], rows)


def _big_survey(rows: int, columns: int) -> tuple[pd.DataFrame, Shares]:
    """Columns that depend on one another, with 100 levels among them."""
    rng, levels = np.random.default_rng(0), 100 // columns
    trait, names = rng.normal(size=rows), np.array([f"level {i}" for i in range(levels)])
    frame, given = pd.DataFrame(), {}
    for name in map("q{}".format, range(columns)):
        frame[name] = names[pd.qcut(trait + rng.normal(0, 1.5, rows), levels, labels=False)]
        shares = rng.dirichlet(np.full(levels, 8.0))
        given[name] = dict(zip(names.tolist(), shares.tolist(), strict=True))
    return frame, given


def _ipfn_on_rows(frame: pd.DataFrame, given: Shares) -> np.ndarray:
    from ipfn.ipfn import ipfn

    totals = [len(frame) * pd.Series(own).rename_axis(name) for name, own in given.items()]
    fitted = ipfn(frame.assign(total=1.0), totals, [[name] for name in given]).iteration()
    return fitted["total"].to_numpy()


def _ipfn_on_a_table(frame: pd.DataFrame, given: Shares) -> np.ndarray:
    from ipfn.ipfn import ipfn

    shape = tuple(map(len, given.values()))
    codes = [pd.Index(list(own)).get_indexer(frame[name]) for name, own in given.items()]
    cells = np.ravel_multi_index(codes, shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).astype(float)
    totals = [len(frame) * np.array(list(own.values())) for own in given.values()]
    fitted = ipfn(
        counts.reshape(shape).copy(), totals, [[k] for k in range(len(shape))]
    ).iteration()
    return fitted.ravel()[cells] / counts[cells]


def _dratio_raking(frame: pd.DataFrame, given: Shares) -> np.ndarray:
    return dratio.DensityRatio().fit(frame, X_target=dratio.Margins(given)).weights_


def speed(_: Path | None) -> None:
    """From a data frame of text to weights. dratio's time includes its diagnostics."""
    rows, peers = [], _balance_methods("rake")
    for columns in (5, 10):
        frame, given = _big_survey(RAKED_ROWS, columns)
        _dratio_raking(frame[:5000], given)  # Loads the compiled code.
        methods = {"dratio": _dratio_raking, "ipfn, on the rows": _ipfn_on_rows}
        # These two hold the table of all combinations, which ten columns would make 80 GB.
        if columns == 5:
            methods["ipfn, on a table built for it"] = _ipfn_on_a_table
        found = {name: harness.timed(partial(rake, frame, given)) for name, rake in methods.items()}
        if columns == 5 and peers:
            weights, seconds = _balance("rake", [frame], given)
            found["balance"] = seconds, weights[0]
        for name, (seconds, weights) in found.items():
            gap = max((_shares(frame, c, weights) - pd.Series(given[c])).abs().max() for c in given)
            rows.append((columns, name, seconds, seconds / found["dratio"][0], f"{gap:.0e}"))
    harness.table(["Columns", "Method", "Seconds", "Times dratio's", "Worst margin's gap"], rows)


if __name__ == "__main__":
    harness.main(margins, poll, schools, speed)
