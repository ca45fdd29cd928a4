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


@functools.cache
def load(name: str, folder: Path | None) -> pd.DataFrame:
    if name == "Flights":
        return pd.read_parquet(datasets.file(folder, "nyc_flights_2013.parquet"))[FLIGHTS]
    if name == "Housing":
        return pd.read_csv(datasets.file(folder, "california_housing.csv"))
    if name == "Bikes":
        table = pd.read_parquet(datasets.file(folder, "bike_hourly.parquet"))
        return table.drop(columns=["dteday", "casual", "registered"], errors="ignore")
    if name == "Poll":
        return pd.read_csv(datasets.file(folder, "cces18.csv.gz")).select_dtypes(exclude="number")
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
