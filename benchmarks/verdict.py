"""How often the checks find a shift, cry wolf, or pass weights that are wrong; and their cost.

    python -m benchmarks.verdict --data FOLDER [SECTION ...]

The sections are broken, no_shift, flat, against_truth, hard and cost.
The variable DRATIO_BENCHMARK_SHARE, such as 0.1, runs that share of the repeats.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import dratio
from benchmarks import datasets, harness, long_tables, shifts

SHARE = float(os.environ.get("DRATIO_BENCHMARK_SHARE", "1"))

BREAKS: dict[str, Callable[[pd.Series, np.random.Generator], Any]] = {
    "clipped at its first quartile": lambda x, _: x.clip(lower=x.quantile(0.25)),
    "stuck at its mean in 30% of rows": lambda x, rng: x.mask(rng.random(len(x)) < 0.3, x.mean()),
    "rounded to half a deviation": lambda x, _: (2 * x / x.std()).round() * x.std() / 2,
    "shuffled": lambda x, rng: rng.permutation(x),
    "in other units (x 1.6)": lambda x, _: 1.6 * x,
    "missing in 10% of rows": lambda x, rng: x.mask(rng.random(len(x)) < 0.1),
}
TABLES = ("Flights", "Housing", "CovType", "Cells")


def _repeats(count: int) -> range:
    return range(max(1, round(SHARE * count)))


def _quick_fit(source: pd.DataFrame, target: pd.DataFrame, **weights: Any) -> Any:
    """The tests for a shift do not depend on the estimator, so a cheap one serves."""
    return dratio.KMM(bandwidth="median", alpha=1.0, rank=10).fit(
        source, X_target=target, **weights
    )


def _two_samples(name: str, folder: Path | None, n: int, m: int, rng: Any) -> list[pd.DataFrame]:
    table = shifts.load(name, folder)
    rows = table.iloc[rng.choice(len(table), n + m, replace=False)]
    return [rows.iloc[:n], rows.iloc[n:].copy()]


def breakable(table: pd.DataFrame, fault: str) -> list[str]:
    """Measurements. Shuffling one that goes with no other column changes nothing, so it is out."""
    numbers = table.select_dtypes("number")
    names = [name for name in numbers if numbers[name].nunique() > 30]
    if fault != "shuffled":
        return names
    related = (numbers.corr("spearman").abs() - np.eye(numbers.shape[1])).max() > 0.3
    return [name for name in names if related[name]]


def _by_ks(source: pd.DataFrame, target: pd.DataFrame) -> pd.Series:
    names = source.select_dtypes("number").columns
    tests = (stats.ks_2samp(source[c].dropna(), target[c].dropna(), method="asymp") for c in names)
    return pd.Series([test.pvalue for test in tests], names).sort_values()


def _one_break(fault: str, name: str, folder: Path | None, seed: int) -> list[bool]:
    rng = np.random.default_rng([seed, list(BREAKS).index(fault)])
    source, target = _two_samples(name, folder, 500, 1000, rng)
    column = rng.choice(breakable(source, fault))
    target[column] = BREAKS[fault](target[column].astype(float), rng)
    model, ks = _quick_fit(source, target), _by_ks(source, target)
    test, means = model.shift_test(199), abs(model.diagnostics_["smd_before"])
    by_means = means.groupby("column").max().to_series().nlargest(2).index
    return [
        test.p_value <= 0.05,
        column in model.shifts().index[:2],
        ks.iloc[0] <= 0.05 / len(ks),
        column in ks.index[:2],
        test.p_values["kernel"] <= 0.05,
        column in by_means,
    ]


def broken(folder: Path | None) -> None:
    """500 source rows against 1,000 target rows of a real table, with one column broken."""
    shifts.load(TABLES[0], folder)
    rows = []
    for fault in BREAKS:
        cases = [(fault, name, folder, seed) for name in TABLES for seed in _repeats(8)]
        rows.append([fault, len(cases), *np.mean(harness.spread(_one_break, cases), axis=0)])
    rows.append(["all", sum(row[1] for row in rows), *np.mean([row[2:] for row in rows], axis=0)])
    header = ["Fault", "Runs", "Found", "In the first two", "KS finds", "KS names"]
    harness.table([*header, "The kernel alone finds", "Means name"], rows)


def _one_null(design: str, folder: Path | None, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    source, target = _two_samples(TABLES[seed % len(TABLES)], folder, 700, 400, rng)
    weights = {}
    if design == "design weights":  # Rows are drawn by a column, and the weights undo that.
        chance = 0.1 + 0.5 * source.select_dtypes("number").iloc[:, 0].rank(pct=True)
        taken = rng.random(len(source)) < chance
        source = source[taken]
        weights = {"sample_weight": 1 / chance[taken].to_numpy()}
        weights["target_weight"] = rng.lognormal(0, 0.5, len(target))
    else:
        source = target.iloc[:200] if design == "shared rows" else source.iloc[:200]
    model = _quick_fit(source, target, **weights)
    test = model.shift_test()
    alarms = [p <= 0.05 for p in (test.p_value, *test.p_values.values())]
    return [*alarms, model.summary().verdict != "no shift"]


def no_shift(folder: Path | None) -> None:
    """False alarms at the 5% level, between about 200 and 400 rows of one real table."""
    shifts.load(TABLES[0], folder)
    rows = []
    for design in ("plain", "design weights", "shared rows"):
        found = harness.spread(_one_null, [(design, folder, seed) for seed in _repeats(500)])
        low, high = stats.binomtest(sum(run[0] for run in found), len(found)).proportion_ci()
        together, *parts = np.mean(found, axis=0)
        rows.append([design, len(found), together, f"{low:.3f} to {high:.3f}", *parts])
    header = ["Samples", "Runs", "False alarms", "95% interval", "Columns", "Pairs", "Trees"]
    harness.table([*header, "Kernel", 'Verdict is not "no shift"'], rows)


def _one_half(name: str, folder: Path | None, seed: int) -> tuple[bool, float]:
    source, target = _two_samples(name, folder, 400, 1000, np.random.default_rng(seed))
    model = dratio.DensityRatio().fit(source, X_target=target)
    return model.summary().verdict == "no shift", float(model.diagnostics_["ess_share"])


def flat(folder: Path | None) -> None:
    """The default on 400 against 1,000 random rows of one real table. Flat weights keep 99% of
    the effective size."""
    shifts.load(TABLES[0], folder)
    names = (*TABLES, "Bikes", "Poll")
    cases = [(name, folder, seed) for name in names for seed in _repeats(40)]
    runs = pd.DataFrame(harness.spread(_one_half, cases), columns=["calm", "size"])
    groups = [*runs.groupby([case[0] for case in cases], sort=False), ("all", runs)]
    rows = (
        [name, len(x), x["calm"].mean(), (x["calm"] & (x["size"] > 0.99)).mean(), x["size"].min()]
        for name, x in groups
    )
    harness.table(["Table", "Draws", '"no shift"', "And flat", "Least effective size"], rows)


ESTIMATORS = ("DensityRatio", "KMM", "EnsembleKMM", "ULSIF", "KLIEP", "ClassifierRatio")


def _planted(name: str, table: pd.DataFrame, folder: Path | None, seed: int) -> list[np.ndarray]:
    """The rules that made the shift, the rows that meet none, and the ends of the true ratio."""
    whole = shifts.load(name.split(",")[0], folder)
    chance = np.asarray(shifts.STANDARD[name](whole, np.random.default_rng(seed)), float)
    own = chance[whole.index.get_indexer(table.index)]
    if name == "Flights, rules":
        evening = (table["origin"] == "JFK") & (table["hour"] >= 17)
        rules = [table["dep_delay"] > 15, evening, table["carrier"].isin(["UA", "B6", "WN"])]
    elif name == "CovType, rules":
        rules = [(table["c0"] > 3000) & (table["c2"] < 15), table["c5"] < 1200]
    else:
        return [own < np.quantile(chance, 0.25), own > np.quantile(chance, 0.75)]
    return [*(rule.to_numpy() for rule in rules), ~np.any(rules, axis=0)]


def _judged(model: Any, ratio: np.ndarray) -> dict[str, Any]:
    summary = model.summary()
    removed = re.search(r"removed (\d+)%", str(summary))
    return {
        "Error": datasets.score(model.weights_, ratio),
        "Size": float(model.diagnostics_["ess_share"]),
        "Verdict": summary.verdict,
        "Removed": int(removed[1]) / 100 if removed else np.nan,
        "Says what it could miss": "can miss" in str(summary),
    }


def _by_verdict(fits: pd.DataFrame, groups: dict[str, pd.Series]) -> None:
    harness.table(list(fits), fits.itertuples(index=False))
    verdicts = ["good", "no shift", "caution", "unreliable"]
    is_silent = fits["Verdict"].isin(verdicts[:2]) & ~fits["Says what it could miss"]
    counts = (
        [
            title,
            int(which.sum()),
            *(int((fits["Verdict"][which] == verdict).sum()) for verdict in verdicts),
            int(is_silent[which].sum()),
            fits["Removed"][which].median(),
        ]
        for title, which in groups.items()
    )
    harness.table(["Fits", "Count", *verdicts, "Passed in silence", "Median removed"], counts)


def _one_fit(kind: str, name: str, rows: int, folder: Path | None, seed: int) -> dict[str, Any]:
    source, target, ratio = shifts.split(name, shifts.STANDARD[name], rows, folder, seed)
    target = target.iloc[:20_000]
    model = getattr(dratio, kind)().fit(source, X_target=target)
    shares, worst, is_off = model.weights_ / model.weights_.sum(), 0.0, False
    segments = (_planted(name, table, folder, seed) for table in (source, target))
    for mine, theirs in zip(*segments, strict=True):
        wanted = theirs.mean()
        off = abs(shares @ mine - wanted)
        error = np.sqrt(shares**2 @ (mine - wanted) ** 2 + theirs.var() / len(theirs))
        worst, is_off = max(worst, off), is_off or off > 0.05 + 2 * error
    return {
        "Estimator": kind,
        "Shift": name,
        "Rows": len(source),
        "Worst segment": worst,
        "Off": bool(is_off),
        **_judged(model, ratio),
    }


def against_truth(folder: Path | None) -> None:
    """Each estimator's verdict against its true error. A segment is off if it is more than 5
    points and two standard errors from the target's share."""
    shifts.load(TABLES[0], folder)
    cases = [
        (kind, name, rows, folder, 0)
        for kind in ESTIMATORS
        for name in shifts.STANDARD
        for rows in (1000, 10_000)
    ]
    chosen = np.random.default_rng(0).permutation(len(cases))[: len(_repeats(len(cases)))]
    fits = pd.DataFrame(harness.spread(_one_fit, [cases[k] for k in sorted(chosen)]))
    groups = {
        "a planted segment is off": fits["Off"],
        "error under 0.1, effective size over 30%": (fits["Error"] < 0.1) & (fits["Size"] > 0.3),
        "error 0.1 to 0.3": fits["Error"].between(0.1, 0.3),
        "error over 0.3": fits["Error"] > 0.3,
    }
    _by_verdict(fits, groups)


def _one_hard(name: str, folder: Path | None, seed: int) -> dict[str, Any]:
    if name in long_tables.KEPT_ASIDE:
        recipe = long_tables.KEPT_ASIDE[name]
        source, target = (long_tables.side(recipe, side, 50_000, folder) for side in (False, True))
        ratio = 1 / long_tables.chance(recipe, source, folder)
    else:
        rng = np.random.default_rng(seed)
        ratios = rng.lognormal(0, 0.4 + 0.1 * (seed % 5), 625)
        cells = rng.choice(625, 2000), rng.choice(625, 2000, p=ratios / ratios.sum())
        source, target = (
            pd.DataFrame({"a": x // 25, "b": x % 25}).astype(str) + "L" for x in cells
        )
        ratio = ratios[cells[0]]
    return {"Shift": name, **_judged(dratio.DensityRatio().fit(source, X_target=target), ratio)}


def hard(folder: Path | None) -> None:
    """The default on much fine structure at 50,000 rows a side, and on a random ratio in each cell
    of two categories of 25 levels at 2,000."""
    names = list(long_tables.KEPT_ASIDE)[: len(_repeats(3))]
    cases = [(name, folder, 0) for name in names] + [
        ("Cells of 25 x 25", folder, k) for k in range(10)
    ]
    fits = pd.DataFrame(harness.spread(_one_hard, cases))
    is_fine = fits["Shift"].isin(names)
    _by_verdict(fits, {"fine structure": is_fine, "25 x 25 levels": ~is_fine})


def _one_cost(name: str, rows: int, folder: Path | None) -> list[Any]:
    source, target, _ = shifts.split(name, shifts.STANDARD[name], rows, folder, 0)
    dratio.DensityRatio().fit(source[:300], X_target=target[:600]).summary()
    model, in_fit = dratio.DensityRatio(), []
    check = model._keep

    def timed_check(*args: Any) -> Any:
        seconds, result = harness.timed(lambda: check(*args))
        in_fit.append(seconds)
        return result

    model._keep = timed_check
    fitting = harness.timed(lambda: model.fit(source, X_target=target))[0] - in_fit[0]
    asked = harness.timed(model.summary)[0]
    return [name, len(source), fitting, in_fit[0], asked, (in_fit[0] + asked) / fitting]


def cost(folder: Path | None) -> None:
    """Seconds on one core: DensityRatio without checks, those in `fit`, and those on request."""
    shifts.load(TABLES[0], folder)
    sizes = (1000, 10_000, 50_000)[: len(_repeats(3))]
    cases = [(name, rows) for name in ("Flights, rules", "Cells, smooth") for rows in sizes]
    header = ["Shift", "Rows", "Fit", "Checks in fit", "summary()", "Checks over fit"]
    harness.table(header, (harness.apart(_one_cost, *case, folder) for case in cases))


if __name__ == "__main__":
    harness.main(broken, no_shift, flat, against_truth, hard, cost)
