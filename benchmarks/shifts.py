"""Real tables split into a source and a target by a chance of selection that is known."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import datasets

FLIGHTS = [
    "month",
    "day",
    "hour",
    "minute",
    "dep_delay",
    "arr_delay",
    "carrier",
    "origin",
    "dest",
    "air_time",
    "distance",
]


def _questionnaire(rows: int) -> pd.DataFrame:
    """Made up: an age, an income, and 14 answers that follow the age and one hidden trait."""
    rng = np.random.default_rng(0)
    age, trait = rng.normal(size=(2, rows))
    table = pd.DataFrame({"age": 45 + 12 * age, "income": np.exp(trait + rng.normal(size=rows))})
    for k in range(14):
        leaning = rng.uniform(-1, 1) * age + trait + rng.normal(size=rows)
        table[f"c{k}"] = pd.qcut(leaning, levels := 2 + k % 7, list("abcdefgh"[:levels]))
    return table


@functools.cache
def load(name: str, folder: Path | None) -> pd.DataFrame:
    if name == "Questionnaire":
        return _questionnaire(40_000)
    if name == "Flights":
        return pd.read_parquet(datasets.file(folder, "nyc_flights_2013.parquet"))[FLIGHTS]
    if name == "Housing":
        return pd.read_csv(datasets.file(folder, "california_housing.csv"))
    if name == "Bikes":
        table = pd.read_parquet(datasets.file(folder, "bike_hourly.parquet"))
        return table.drop(columns=["dteday", "casual", "registered"], errors="ignore")
    if name == "Poll":
        return pd.read_csv(datasets.file(folder, "cces18.csv.gz")).select_dtypes(exclude="number")
    if name == "Census":
        cells = pd.read_csv(datasets.file(folder, "acs_poststrat.csv.gz"))
        people = cells.sample(60_000, replace=True, weights=cells.pop("n"), random_state=0)
        return people.astype(str).reset_index(drop=True)
    file = {"CovType": "covtype_random93k.npz", "Cells": "flow_lymphoma.npz"}[name]
    rows = np.load(datasets.file(folder, file))["X"]
    return pd.DataFrame(rows.astype(float)).add_prefix("c")


def z(values: pd.Series) -> pd.Series:
    return (values - values.mean()) / values.std()


def level_effects(column: pd.Series, rng: np.random.Generator) -> np.ndarray:
    codes, levels = pd.factorize(column, sort=True)
    return rng.normal(size=len(levels))[codes]


Chance = Callable[[pd.DataFrame, np.random.Generator], pd.Series]

STANDARD: dict[str, Chance] = {
    "Flights, rules": lambda t, _: (
        0.08
        + 0.5 * (t["dep_delay"] > 15)
        + 0.3 * ((t["origin"] == "JFK") & (t["hour"] >= 17))
        + 0.12 * t["carrier"].isin(["UA", "B6", "WN"])
    ),
    "Flights, smooth": lambda t, _: (
        0.05
        + 0.95
        * expit(-1 + z(np.log(t["distance"])) - 0.8 * z(t["hour"]) + 0.7 * np.sin(t["month"] / 2))
    ),
    "Flights, levels": lambda t, rng: (
        0.05
        + 0.95
        * expit(-1 + level_effects(t["dest"], rng) + 0.8 * np.tanh(t["dep_delay"].fillna(0) / 30))
    ),
    "CovType, rules": lambda t, _: (
        0.1 + 0.5 * ((t["c0"] > 3000) & (t["c2"] < 15)) + 0.4 * (t["c5"] < 1200)
    ),
    "CovType, smooth": lambda t, _: (
        0.07 + 0.93 * expit(z(t["c0"]) * z(t["c5"]) + 0.8 * z(t["c7"]) - 0.5)
    ),
    "Cells, smooth": lambda t, _: (
        0.07 + 0.93 * expit(1.5 * z(t["c0"] - t["c3"]) - z(t["c1"]) ** 2 + 0.3)
    ),
}
"""At 1,000, 10,000 and 50,000 source rows (or all there are), these make the 17 standard cases."""


def split(
    name: str, chance: Chance, rows: int, folder: Path | None, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """The source, the target and the true ratio. `name` starts with that of a table.

    Half the rows, at most 100,000, are the target. Each other row joins the source by its chance.
    """
    table, rng = load(name.split(",")[0], folder), np.random.default_rng(seed)
    chances = np.asarray(chance(table, rng), float)
    target, rest = np.split(rng.permutation(len(table)), [min(len(table) // 2, 100_000)])
    source = rest[rng.random(len(rest)) < chances[rest]][:rows]
    return table.iloc[source], table.iloc[target], 1 / chances[source]


def error_of_means(source: pd.DataFrame, target: pd.DataFrame, weights: np.ndarray) -> float:
    """The RMSE of a weighted mean, in standard deviations, over 30 made-up outcomes.

    Half of an outcome's variance is noise. The rest is a random effect of every column, and the
    products of a few pairs of those.
    """
    both, rng = pd.concat([source, target[:20_000]]), np.random.default_rng(0)
    shares, misses = weights / weights.sum(), []
    ranks = {name: column.rank(pct=True).fillna(0.5).to_numpy() for name, column in both.items()}
    for _ in range(30):
        effects = [
            np.cos(np.pi * np.outer(ranks[name], [1, 2])) @ rng.normal(0, [1.2, 0.6])
            if pd.api.types.is_numeric_dtype(column)
            else level_effects(column, rng)
            for name, column in both.items()
        ]
        pairs = rng.integers(len(effects), size=(len(effects) // 3, 2))
        outcome = z(sum(effects) + sum(effects[a] * effects[b] for a, b in pairs))
        misses.append(shares @ outcome[: len(source)] - outcome[len(source) :].mean())
    return float(np.sqrt((np.mean(np.square(misses)) + shares @ shares) / 2))
