"""Tables of any length, whose true ratio has much fine structure.

The target is a table's own population. A row joins the source by a chance that is a sum of many
overlapping rules, waves and ridges, so the ratio is one over that chance.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from benchmarks import shifts

CHUNK_ROWS = 250_000
_REFERENCE_ROWS = 20_000


@dataclass(frozen=True)
class Recipe:
    population: str
    """A real table, whose rows are drawn again with a little noise, or "Normal" or "Mixed"."""
    columns: int
    rules: int
    waves: int
    ridges: int
    seed: int


DESIGN = {
    "Rules": Recipe("Normal", 8, rules=150, waves=0, ridges=4, seed=1),
    "Waves": Recipe("Normal", 6, rules=10, waves=14, ridges=10, seed=2),
    "Flights": Recipe("Flights", 11, rules=60, waves=6, ridges=4, seed=3),
}
KEPT_ASIDE = {
    "Cells": Recipe("Cells", 6, rules=30, waves=10, ridges=10, seed=4),
    "CovType": Recipe("CovType", 20, rules=100, waves=4, ridges=6, seed=5),
    "Mixed": Recipe("Mixed", 10, rules=80, waves=8, ridges=0, seed=6),
}


def population(recipe: Recipe, rows: int, rng: np.random.Generator, folder: Path | None):
    if recipe.population in ("Normal", "Mixed"):
        values = rng.normal(size=(rows, recipe.columns))
        values[:, 1:] += 0.3 * values[:, :-1]
        table = pd.DataFrame(values).add_prefix("c")
        if recipe.population == "Mixed":
            table["c0"] = np.where(rng.random(rows) < 0.1, np.nan, np.exp(table["c0"]))
            for name, levels in {"c1": 4, "c2": 30, "c3": 500}.items():
                codes = (levels * rng.random(rows) ** 2).astype(int)
                table[name] = pd.Categorical.from_codes(codes, [f"L{i}" for i in range(levels)])
        return table
    real = _real(recipe.population, recipe.columns, folder)
    table = real.iloc[rng.integers(len(real), size=rows)].reset_index(drop=True)
    for name in real.select_dtypes("number"):
        if real[name].nunique() > 2:
            table[name] = table[name] + 0.15 * real[name].std() * rng.normal(size=rows)
    return table


@functools.cache
def _real(name: str, columns: int, folder: Path | None) -> pd.DataFrame:
    table = shifts.load(name, folder).iloc[:, :columns]
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def _scores(recipe: Recipe, table: pd.DataFrame, reference: pd.DataFrame) -> np.ndarray:
    """A number's normal score, or a random one for each level. Each row here is a column."""
    rng, out = np.random.default_rng(recipe.seed), []
    for name, column in table.items():
        if column.dtype == "category":
            out.append(rng.normal(size=len(column.cat.categories))[column.cat.codes])
            continue
        shares = np.linspace(0.005, 0.995, 60)
        knots = np.nanquantile(reference[name], shares)
        out.append(np.nan_to_num(np.interp(column, knots, ndtri(shares)), nan=1.0))
    return np.array(out, np.float32)


def _structure(recipe: Recipe, z: np.ndarray) -> np.ndarray:
    rng, total = np.random.default_rng(recipe.seed), np.zeros(z.shape[1], np.float32)

    def direction(size: int) -> np.ndarray:
        slopes = rng.normal(size=size).astype(np.float32)
        return slopes / np.linalg.norm(slopes) @ z[rng.choice(len(z), size, replace=False)]

    for _ in range(recipe.rules):
        inside = np.ones(len(total), bool)
        for column in rng.choice(len(z), rng.integers(2, 5), replace=False):
            inside &= (z[column] > rng.normal(0, 0.6)) == (rng.random() < 0.5)
        total += np.float32(rng.normal()) * inside
    for _ in range(recipe.waves):
        total += 0.5 * np.sin(rng.uniform(1.5, 4) * direction(2) + rng.uniform(0, 6))
    for _ in range(recipe.ridges):
        total += 1.5 * rng.normal() * np.exp(-(((direction(3) - rng.normal(0, 0.7)) / 0.3) ** 2))
    return total


@functools.cache
def _reference(recipe: Recipe, folder: Path | None) -> tuple[pd.DataFrame, float, float]:
    table = population(recipe, _REFERENCE_ROWS, np.random.default_rng(0), folder)
    total = _structure(recipe, _scores(recipe, table, table))
    return table, total.mean(), total.std()


def chance(recipe: Recipe, table: pd.DataFrame, folder: Path | None) -> np.ndarray:
    reference, mean, spread = _reference(recipe, folder)
    total = _structure(recipe, _scores(recipe, table, reference))
    return 0.08 + 0.92 * expit(1.2 * (total.astype(float) - mean) / spread)


def chunk(recipe: Recipe, is_target: bool, rows: int, folder: Path | None, number: int):
    rng, parts = np.random.default_rng([recipe.seed, is_target, number]), []
    while sum(map(len, parts)) < rows:
        table = population(recipe, rows, rng, folder)
        joins = is_target or rng.random(rows) < chance(recipe, table, folder)
        parts.append(table if is_target else table[joins])
    return pd.concat(parts, ignore_index=True)[:rows]


def side(recipe: Recipe, is_target: bool, rows: int, folder: Path | None) -> pd.DataFrame:
    make = functools.partial(chunk, recipe, is_target, min(rows, CHUNK_ROWS), folder)
    return pd.concat(map(make, range(-(-rows // CHUNK_ROWS))), ignore_index=True)[:rows]
