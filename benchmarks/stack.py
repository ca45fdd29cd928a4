"""`DensityRatio()` on tables with a known ratio, beside LightGBM and CatBoost."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean

import dratio
from benchmarks import peers, shifts
from benchmarks.datasets import score
from benchmarks.harness import apart, main, peak_bytes, spread, table, timed
from benchmarks.shifts import level_effects, z

SEEDS = 3
CASES = [(name, rows) for name in shifts.STANDARD for rows in (1000, 10_000)]
METHODS = {
    "DensityRatio()": lambda s, t: dratio.DensityRatio().fit(s, X_target=t).weights_,
    "LightGBM": peers.lightgbm,
    "CatBoost": peers.catboost,
}
# No design choice was tried out on these tables, and each shift was written down once.
UNSEEN: dict[str, shifts.Chance] = {
    "Housing, smooth": lambda t, _: (
        0.05
        + 0.9
        * expit(
            -z(np.log(t["median_income"])) + 0.6 * z(t["housing_median_age"]) * z(t["latitude"])
        )
    ),
    "Housing, rules": lambda t, _: (
        0.1 + 0.5 * (t["ocean_proximity"] == "INLAND") + 0.35 * (t["population"] > 1500)
    ),
    "Bikes, smooth": lambda t, _: (
        0.08 + 0.9 * expit(z(t["temp"]) - 0.7 * z(t["hum"]) + 0.8 * np.sin(t["hr"] / 4))
    ),
    "Bikes, mixed": lambda t, _: (
        (0.15 + 0.85 * expit(-z(t["windspeed"]) + 0.5)) * np.where(t["hr"].between(7, 18), 1, 0.35)
    ),
    "Poll, levels": lambda t, rng: (
        0.05 + 0.9 * expit(0.5 * sum(level_effects(t[c], rng) for c in ("state", "age", "educ")))
    ),
}


CENSUS: shifts.Chance = lambda t, rng: (  # noqa: E731
    0.1 + 0.9 * expit(0.8 * sum(level_effects(t[c], rng) for c in ("age", "educ")))
)


SMALL_LEVELS: shifts.Chance = lambda t, _: (  # noqa: E731
    0.12 + 0.55 * (t["c0"] == "b") + 0.3 * ((t["age"] > 50) & (t["c2"] != "a"))
)


def _case(name: str, rows: int, folder: Path | None, seed: int, methods) -> list[list[float]]:
    """For each method on one thread: the error of the ratio, that of a mean, and CPU seconds."""
    chance = (shifts.STANDARD | UNSEEN | {"Census": CENSUS, "Questionnaire": SMALL_LEVELS})[name]
    source, target, ratio = shifts.split(name, chance, rows, folder, seed)
    results = []
    for method in methods:
        start, weights = time.process_time(), METHODS[method](source, target)
        seconds = time.process_time() - start
        results.append(
            [score(weights, ratio), shifts.error_of_means(source, target, weights), seconds]
        )
    return results


def _compare(cases, folder: Path | None, methods=tuple(METHODS), seeds: int = SEEDS) -> None:
    warm_up = [(cases[0][0], 300, folder, 0, methods)] * 2
    runs = [(*case, folder, seed, methods) for case in cases for seed in range(seeds)]
    found = np.reshape(spread(_case, warm_up + runs)[2:], (len(cases), seeds, len(methods), 3))
    errors, means = found[..., 0].mean(axis=1), np.sqrt(np.mean(found[..., 1] ** 2, axis=1))
    seconds = np.median(found[..., 2], axis=1)
    table(
        ["Shift", "Source rows", *methods, *(f"{m}: mean" for m in methods), f"{methods[0]}, s"],
        [[*c, *e, *m, s[0]] for c, e, m, s in zip(cases, errors, means, seconds, strict=True)],
    )
    ratios = [each[:, :1] / each[:, 1:] for each in (errors, means, seconds)]
    figures = {
        "Error of the ratio, geometric mean": gmean(ratios[0]),
        "Error of the ratio, worst case": ratios[0].max(axis=0),
        "Error of a mean, geometric mean": gmean(ratios[1]),
        "Error of a mean, worst case": ratios[1].max(axis=0),
        "Time, median": np.median(ratios[2], axis=0),
        "Time, worst case": ratios[2].max(axis=0),
    }
    table(["Ours over", *methods[1:]], [[name, *row] for name, row in figures.items()])


def census(folder: Path | None) -> None:
    """Many small categories, where the last balancing step trades one error for the other."""
    _compare([("Census", 1000)], folder, seeds=16)


def questionnaire(folder: Path | None) -> None:
    """Fourteen small categories that go together, of which two take part in the shift."""
    _compare([("Questionnaire", 1000)], folder, seeds=8)


def standard(folder: Path | None) -> None:
    _compare(CASES, folder)


def larger(folder: Path | None) -> None:
    """The standard cases whose tables can give so many rows."""
    cases = [(name, 50_000) for name in shifts.STANDARD if name != "CovType, rules"]
    _compare(cases, folder, ("DensityRatio()", "LightGBM"))


def unseen(folder: Path | None) -> None:
    _compare([(name, rows) for name in UNSEEN for rows in (1000, 4000)], folder)


def _people(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    age = rng.uniform(18, 80, rows)
    income = np.exp(9 + age / 60 + 0.6 * rng.normal(size=rows))
    return pd.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(rows) < 0.05, np.nan, income),
            "visits": rng.poisson(3, rows),
            "score": rng.normal(size=rows),
            "region": pd.Categorical.from_codes(
                rng.integers(30, size=rows), [f"r{i}" for i in range(30)]
            ),
            "plan": pd.Categorical.from_codes(rng.integers(3, size=rows), ["basic", "plus", "top"]),
        }
    )


def _chance(t: pd.DataFrame) -> np.ndarray:
    regions = np.random.default_rng(0).normal(size=30)[t["region"].cat.codes]
    wealthy_young = (t["income"] > 20_000) & (t["age"] < 45)
    odds = (
        (t["age"] - 50) / 20
        + 0.5 * regions
        + wealthy_young
        + 0.5 * t["score"] * (t["plan"] == "top")
    )
    return np.asarray(0.1 + 0.9 * expit(odds))


def _grown(rows: int, seeds: int) -> list[Any]:
    target = dd.from_map(partial(_people, 500_000), range(1000, 1020), meta=_people(2, 0)[:0])
    runs = []
    for seed in range(seeds):
        pool = _people(3 * rows, seed)
        source = pool[np.random.default_rng(seed + 99).random(len(pool)) < _chance(pool)][:rows]
        seconds, weights = timed(partial(METHODS["DensityRatio()"], source, target))
        runs.append([score(weights, 1 / _chance(source)), seconds])
    return [rows, *np.mean(runs, axis=0), peak_bytes() / 1e9]


def growth(_: Path | None) -> None:
    """Ten million target rows, made in their tasks, on two threads."""
    rows = [apart(_grown, size, SEEDS, threads=2) for size in (10**3, 10**4, 10**5)]
    table(["Source rows", "Error", "s", "GB"], rows)


def _unshifted(folder: Path | None, seed: int) -> float:
    whole = shifts.load(("Flights", "Cells", "Housing", "Poll")[seed % 4], folder)
    rows = whole.sample(2000, random_state=seed)
    return float(
        dratio.DensityRatio().fit(rows[:500], X_target=rows[500:]).diagnostics_["ess_share"]
    )


def no_shift(folder: Path | None) -> None:
    shares = np.array(spread(_unshifted, [(folder, seed) for seed in range(100)]))
    table(
        ["Runs of 100 above 95% effective size", "Lowest"],
        [[int((shares > 0.95).sum()), shares.min()]],
    )


if __name__ == "__main__":
    main(standard, larger, unseen, census, questionnaire, growth, no_shift)
