"""A table of `long_tables` as folders of Parquet files, which are kept for the next run."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import harness, long_tables
from benchmarks.datasets import score
from benchmarks.long_tables import Recipe

CHUNK_ROWS = 100_000
NARROW = Recipe("Normal", 8, rules=120, waves=6, ridges=6, seed=8)


def _write(recipe: Recipe, path: Path, number: int) -> None:
    table = long_tables.chunk(recipe, path.parent.name == "target", CHUNK_ROWS, None, number)
    if path.parent.name == "source":
        noise = np.random.default_rng(number).normal(size=len(table))
        table["id"] = number * CHUNK_ROWS + table.index
        table["y"] = table["c0"] * table["c3"] + table["c1"] + noise
    table.to_parquet(draft := path.with_suffix(".draft"))
    draft.rename(path)


def write_samples(folder: Path, rows: int, recipe: Recipe = NARROW) -> None:
    """Link them into `source` and `target`. The source also has an `id` and an outcome `y`."""
    lacking = []
    for side in ("source", "target"):
        (kept := harness.OUT / f"long-{recipe.seed}" / side).mkdir(parents=True, exist_ok=True)
        (folder / side).mkdir()
        for number in range(rows // CHUNK_ROWS):
            path = kept / f"{number:04}.parquet"
            (folder / side / path.name).symlink_to(path.resolve())
            lacking += [] if path.exists() else [(recipe, path, number)]
    if lacking:
        harness.spread(_write, lacking)


def error(weights: np.ndarray, folder: Path, recipe: Recipe = NARROW) -> float:
    """Of weights for the source in this folder."""
    parts = (pd.read_parquet(path) for path in sorted(folder.glob("source/*")))
    chances = [long_tables.chance(recipe, t.drop(columns=["id", "y"]), None) for t in parts]
    return score(weights, 1 / np.concatenate(chances))
