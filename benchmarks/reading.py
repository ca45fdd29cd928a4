"""What reading a table costs, against a plain read of the same file.

    python -m benchmarks.reading --data FOLDER

The environment variable DRATIO_BENCH_SCALE multiplies every number of rows.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet as pq

import dratio
from benchmarks import datasets
from benchmarks.harness import apart, main, peak_bytes, table, timed
from dratio._core.records import Block
from dratio._data.encoder import learn
from dratio._engine.reduction import Reduction, given, unchanged

SCALE = float(os.environ.get("DRATIO_BENCH_SCALE", "1"))
COLUMNS = ["month", "dep_delay", "arr_delay", "carrier", "origin", "air_time", "distance", "hour"]


def _flights(folder: Path | None, rows: int, seed: int = 0) -> pd.DataFrame:
    flights = pd.read_parquet(datasets.file(folder, "nyc_flights_2013.parquet"))
    return flights.sample(int(rows * SCALE), replace=True, random_state=seed, ignore_index=True)


def _size(_: None, block: Block) -> int:
    return block.size


def both_passes(path: Path) -> int:
    """Profile the columns and draw the sample, then encode every row."""
    (dataset,) = learn([dratio.read(path)])
    return dataset.scan_once(Reduction("count", given(None), _size, int.__add__, unchanged))


def _plain(path: Path) -> None:
    for file in sorted(path.iterdir()):
        if file.suffix == ".csv":
            pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(use_threads=False))
        else:
            pq.read_table(file, use_threads=False)


def passes(folder: Path | None) -> None:
    """Eight columns of flights, drawn with replacement, a million rows to a file."""
    rows = []
    for ending, files in (("parquet", 10), ("csv", 2)):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch)
            for i in range(files):
                frame = _flights(folder, 10**6, i)[COLUMNS]
                getattr(frame, f"to_{ending}")(path / f"{i}.{ending}", index=False)
            plain = timed(partial(_plain, path), 3)[0]
            with dask.config.set(scheduler="synchronous"):
                single, count = timed(partial(both_passes, path), 3)
            threaded = timed(partial(both_passes, path), 3)[0]
        rows.append([ending, count, plain, single, single / plain, threaded])
    table(
        ["Format", "Rows", "Plain read, s", "Both passes, s", "Plain reads", "All cores, s"], rows
    )


def small_files(folder: Path | None) -> None:
    """A whole default fit, with the same target in one file and in many."""
    source, target = _flights(folder, 2000, 1)[COLUMNS], _flights(folder, 100_000)[COLUMNS]
    rows = []
    for files in (1, max(2, int(1000 * SCALE))):
        with tempfile.TemporaryDirectory() as scratch:
            for i, part in enumerate(np.array_split(np.arange(len(target)), files)):
                target.iloc[part].to_parquet(Path(scratch, f"{i}.parquet"), index=False)
            reading = timed(partial(both_passes, Path(scratch)), 3)[0]
            fits = [partial(kind().fit, source, X_target=scratch) for kind in _estimators()]
            rows.append([files, reading, *(timed(fit, 2)[0] for fit in fits)])
    table(["Files", "Reading, s", *(f"{kind.__name__}, s" for kind in _estimators())], rows)


def _estimators() -> list[type]:
    return [dratio.KMM, dratio.DensityRatio]


def _fit_levels(kind: type, columns: int, levels: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    source, target = (
        pd.DataFrame(rng.integers(0, levels, (int(rows * SCALE), columns))).astype("category")
        for rows in (5000, 20_000)
    )
    return timed(partial(kind().fit, source, X_target=target))[0], peak_bytes() / 1e9


def levels(_: Path | None) -> None:
    """5,000 against 20,000 rows of categories, each fit in a new process."""
    rows = [
        [kind.__name__, columns, count, *apart(_fit_levels, kind, columns, count)]
        for kind in _estimators()
        for columns, count in ((1, 3000), (5, 900))
    ]
    table(["Estimator", "Columns", "Levels in each", "s", "Peak GB"], rows)


if __name__ == "__main__":
    main(passes, small_files, levels)
