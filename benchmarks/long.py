"""`DensityRatio()` on millions of rows, beside boosting on all of them. Each has one thread."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import dratio
from benchmarks import large_peers, long_tables
from benchmarks.datasets import score
from benchmarks.harness import main, spread, table
from benchmarks.long_tables import KEPT_ASIDE, chance, side


def _default(source, target, target_weight=None):
    return dratio.DensityRatio().fit(source, X_target=target, target_weight=target_weight).weights_


METHODS = {
    "DensityRatio()": _default,
    "LightGBM": large_peers.lightgbm,
    "CatBoost": large_peers.catboost,
}


def _case(name: str, method: str, rows: int, folder: Path | None) -> tuple[float, float]:
    """The error, and the seconds of CPU."""
    recipe = (long_tables.DESIGN | KEPT_ASIDE)[name]
    source, target = (side(recipe, is_target, rows, folder) for is_target in (False, True))
    start = time.process_time()
    weights = METHODS[method](source, target)
    seconds = time.process_time() - start
    return score(weights, 1 / chance(recipe, source, folder)), seconds


def _compare(methods: list[str], folder: Path | None) -> None:
    found = spread(_case, [(name, m, 2_000_000, folder) for m in methods for name in KEPT_ASIDE])
    errors, seconds = np.reshape(found, (len(methods), len(KEPT_ASIDE), 2)).T
    rows = [[name, *e, *s] for name, e, s in zip(KEPT_ASIDE, errors, seconds, strict=True)]
    table(["Table", *methods, *(f"{method}, s" for method in methods)], rows)


def two_million(folder: Path | None) -> None:
    _compare(["LightGBM", "DensityRatio()"], folder)


def catboost(folder: Path | None) -> None:
    _compare(["CatBoost"], folder)


def _subtracted(recipe, rows: int, folder: Path | None, is_in_tail: bool):
    """The target, some background, and as much again with a weight of -1: 15% of all the rows.

    The background is a little narrower than the population, or lies in one column's top twentieth.
    """
    count, rng = int(rows * 0.15 / 0.7), np.random.default_rng(7)
    background = long_tables.population(recipe, 2 * count, rng, folder)
    first = background.columns[:2]
    if is_in_tail:
        background[first[0]] = np.quantile(background[first[0]], rng.uniform(0.95, 1, 2 * count))
    else:
        background[first] = 0.7 * background[first] + 0.3 * background[first].quantile(0.2)
    target = pd.concat([side(recipe, True, rows, folder), background], ignore_index=True)
    return target, np.repeat([1.0, -1.0], [rows + count, count])


BACKGROUNDS = ("None", "Broad", "In a tail")


def _signed(method: str, background: str, name: str, rows: int, folder: Path | None) -> float:
    recipe = (long_tables.DESIGN | KEPT_ASIDE)[name]
    target, weights = _subtracted(recipe, rows, folder, background == "In a tail")
    source, kept = side(recipe, False, rows, folder), slice(rows if background == "None" else None)
    fit = large_peers.hep_ml if method == "GBReweighter" else _default
    return score(fit(source, target[kept], weights[kept]), 1 / chance(recipe, source, folder))


def signed(folder: Path | None) -> None:
    methods = ["DensityRatio()", "GBReweighter"]
    found = spread(
        _signed, [(m, b, "Cells", 100_000, folder) for m in methods for b in BACKGROUNDS]
    )
    table(["Background", *methods], zip(BACKGROUNDS, found[:3], found[3:], strict=True))


if __name__ == "__main__":
    main(two_million, catboost, signed)
