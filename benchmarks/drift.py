"""What `drift` finds, how often it cries wolf, and what it costs.

python -m benchmarks.drift --data FOLDER [streams] [broken] [drivers] [cost] [large]
"""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit

import dratio
from benchmarks import datasets, harness, shifts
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
        (fault, found["alarm"][k].any(), found.loc[(k, broken[k]), "role"] == "driver")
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


FAULTS = BREAKS | {
    "4% in other units (x 1,609)": lambda x, rng: x.mask(rng.random(len(x)) < 0.04, 1609 * x),
    "all 0": lambda x, _: 0 * x,
}


def real_streams(folder: Path | None) -> Iterator[tuple[str, pd.DataFrame, bool]]:
    """A name; rows with their `window`; and whether the held-out windows are the later ones."""
    bikes = pd.read_parquet(datasets.file(folder, "bike_hourly.parquet"))
    days = pd.to_datetime(bikes.pop("dteday"))
    bikes["window"] = days.dt.to_period("W").dt.start_time
    for year in (2011, 2012):
        yield f"Bikes of {year}, weeks", bikes[days.dt.year == year], False
    yield (
        "Bikes without the counts, 2012 after 2011",
        bikes.drop(columns=["yr", "casual", "registered", "cnt"], errors="ignore"),
        True,
    )
    flights = shifts.load("Flights", folder)
    days = pd.to_datetime(flights[["month", "day"]].assign(year=2013))
    weekly = flights.assign(window=days.dt.to_period("W").dt.start_time)
    yield "Flights, weeks", weekly, False
    yield "Flights, every third day", flights.assign(window=days)[days.dt.dayofyear % 3 == 0], False
    yield "Flights, July to December after January to June", weekly, True
    cover = np.load(datasets.file(folder, "covtype_first20k.npz"))["X"][:, :10]
    yield (
        "CovType, runs of 400 rows",
        pd.DataFrame(cover).add_prefix("c").assign(window=np.arange(len(cover)) // 400),
        False,
    )


def one_real_stream(
    table: pd.DataFrame, is_later: bool, seed: int
) -> tuple[pd.Series, pd.DataFrame]:
    """Whether each held-out window has an alarm, and whether each broken column has."""
    rng, (number, _) = np.random.default_rng(seed), pd.factorize(table["window"], sort=True)
    count = number.max() + 1
    is_held_out = (np.arange(count) if is_later else rng.permutation(count))[number] >= count // 2
    reference, stream = (table.assign(window=number)[own] for own in (~is_held_out, is_held_out))
    names = [
        n
        for n in reference.select_dtypes("number")
        if reference[n].nunique() > 40 and n != "window"
    ]
    parts, cases = [stream], []
    for fault in [*FAULTS] * 5:
        part = stream[stream["window"] == rng.choice(stream["window"])].assign(
            window=count + len(cases)
        )
        column = rng.choice(names)
        part[column] = FAULTS[fault](part[column].astype(float), rng)
        parts.append(part)
        cases.append((fault, count + len(cases), column))
    alarm = dratio.drift(reference, pd.concat(parts), by="window")["alarm"]
    found = pd.DataFrame([(fault, alarm[k, column], column) for fault, k, column in cases])
    return alarm.groupby("window").any().loc[: count - 1], found


def streams(folder: Path | None) -> None:
    """Half of a real stream's windows are the reference. 40 copies of the others are broken."""
    rows, faults = [], []
    for name, table, is_later in real_streams(folder):
        ordinary, found = one_real_stream(table, is_later, 300)
        rows.append([name, len(ordinary), int(ordinary.sum()), len(found), int(found[1].sum())])
        faults.append(found)
    harness.table(
        ["Stream", "Held-out windows", "With an alarm", "Broken columns", "With an alarm"], rows
    )
    harness.table(
        ["Fault", "Share with an alarm"], pd.concat(faults).groupby(0, sort=False)[1].mean().items()
    )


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
    harness.main(streams, broken, drivers, cost, large)
