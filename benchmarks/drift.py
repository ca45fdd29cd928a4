"""What `drift` finds, how often it cries wolf, and what it costs.

python -m benchmarks.drift --data FOLDER [broken] [drivers] [cost] [large]
"""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit

import dratio
from benchmarks import harness, shifts
from benchmarks.verdict import BREAKS, SHARE, TABLES, breakable

_CLEAN_WINDOWS = 6


def _one_stream(name: str, folder: Path | None, seed: int) -> list[tuple[str, bool, bool]]:
    """For each window: its fault, whether drift was found, and whether a driver is the column."""
    rng, table = np.random.default_rng(seed), shifts.load(name, folder)
    faults = [*BREAKS, *["none"] * _CLEAN_WINDOWS]
    rows = table.iloc[rng.choice(len(table), 5000 + 1000 * len(faults), replace=False)]
    reference, parts, broken = rows[:5000], [], []
    for number, fault in enumerate(faults):
        part = rows[5000 + 1000 * number :][:1000].assign(window=number)
        broken.append(column := rng.choice(breakable(reference, fault)))
        if fault in BREAKS:
            part[column] = BREAKS[fault](part[column].astype(float), rng)
        parts.append(part)
    found = dratio.drift(reference, pd.concat(parts), by="window")
    return [
        (fault, found["distance"][k].any(), found.loc[(k, broken[k]), "role"] == "driver")
        for k, fault in enumerate(faults)
    ]


def broken(folder: Path | None) -> None:
    """A reference of 5,000 rows of a real table, and windows of 1,000 with one column broken."""
    seeds = range(100, 100 + max(1, round(15 * SHARE)))
    runs = [_one_stream(name, folder, seed) for name in TABLES for seed in seeds]
    found = pd.DataFrame([row for run in runs for row in run], columns=["fault", "found", "named"])
    groups = [*found.groupby("fault", sort=False), ("any", found[found["fault"] != "none"])]
    rows = ([name, len(own), own["found"].mean(), own["named"].mean()] for name, own in groups)
    harness.table(["Fault", "Windows", "Drift is found", "The column is a driver"], rows)


def drivers(folder: Path | None) -> None:
    """Each window of 4,000 rows is selected by two random columns. The reference has 8,000."""
    rows = []
    for name in TABLES:
        rng, table = np.random.default_rng(100), shifts.load(name, folder)
        table = table.iloc[rng.permutation(len(table))]
        reference, rest = table[:8000], table[8000:]
        pairs = [rng.choice(breakable(reference, ""), 2, replace=False) for _ in range(20)]
        parts = []
        for number, pair in enumerate(pairs):
            ranks = rest[pair].rank(pct=True).fillna(0.5).to_numpy() - 0.5
            is_taken = rng.random(len(rest)) < expit(2.5 * ranks.sum(axis=1))
            parts.append(rest[is_taken].sample(4000, random_state=number).assign(window=number))
        found = dratio.drift(reference, pd.concat(parts), by="window")
        true = [(number, column) for number, pair in enumerate(pairs) for column in pair]
        named = (found.loc[true, "role"] == "driver").sum()
        flagged, called = (found["distance"] > 0).sum(), (found["role"] == "driver").sum()
        rows.append([name, table.shape[1], flagged / 20, called / 20, named / len(true)])
    harness.table(["Table", "Columns", "Drifted", "Called drivers", "True drivers named"], rows)


def _cpu_seconds(function: Any) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def cost(folder: Path | None) -> None:
    """CPU seconds for 30 windows of 10 days of flights, against 10,000 flights of January."""
    table = shifts.load("Flights", folder)
    days = pd.to_datetime(table[["month", "day"]].assign(year=2013)).dt.dayofyear
    table = table.drop(columns=["month", "day"])
    reference = table[days <= 31].sample(10_000, random_state=0)
    stream = table.assign(window=(days - 32) // 10).query("0 <= window < 30")

    def fit(window: int) -> None:
        rows = stream[stream["window"] == window]
        dratio.DensityRatio().fit(reference, X_target=rows).shifts()

    fit(0)
    each = np.mean([_cpu_seconds(lambda k=k: fit(k)) for k in (5, 15, 25)])
    whole = _cpu_seconds(lambda: dratio.drift(reference, stream, by="window"))
    harness.table(["drift", "One fit and its shifts()", "In fits"], [[whole, each, whole / each]])


def _chunk(number: int, rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    table = pd.DataFrame(rng.standard_normal((rows, 8), np.float32)).add_prefix("x")
    return table.assign(window=rng.integers(0, 100, rows))


_READS: Counter[int] = Counter()


def _counted_read(number: int, folder: str) -> pd.DataFrame:
    _READS[number] += 1
    return pd.read_parquet(f"{folder}/{number}.parquet")


def _one_size(folder: str, chunks: int) -> list[Any]:
    meta = _chunk(0, 1)[:0]
    stream = dd.from_map(_counted_read, range(chunks), folder=folder, meta=meta)
    seconds, _ = harness.timed(lambda: dratio.drift(_chunk(999, 20_000), stream, by="window"))
    return [chunks * 250_000, _READS[chunks - 1], harness.peak_bytes() / 2**20, seconds]


def large(_: Path | None) -> None:
    """100 windows of 8 columns, mixed through every file of 250,000 rows. Two threads."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(40):
            _chunk(number, 250_000).to_parquet(f"{folder}/{number}.parquet", use_dictionary=False)
        rows = (harness.apart(_one_size, folder, chunks, threads=2) for chunks in (10, 40))
        harness.table(["Rows", "Reads of a file", "Peak memory, MiB", "Seconds"], rows)


if __name__ == "__main__":
    harness.main(broken, drivers, cost, large)
