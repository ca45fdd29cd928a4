"""The default on a wide table, and on one row at a time, beside LightGBM. One thread each."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import dratio
from benchmarks import peers
from benchmarks.datasets import score
from benchmarks.harness import apart, main, peak_bytes, table, timed


def _chance(t: pd.DataFrame) -> np.ndarray:
    return np.asarray(0.1 + 0.9 * expit(t.c0 - t.c1 * t.c2 + np.sin(2 * t.c3) + (t.c4 > 0.5)))


def _samples(rows: int, columns: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    first = pd.DataFrame(rng.normal(size=(4 * rows, 5))).add_prefix("c")
    sides = first[rows:][rng.random(3 * rows) < _chance(first[rows:])][:rows], first[:rows]
    return tuple(
        pd.DataFrame(np.hstack([side, rng.normal(size=(rows, columns - 5))])).add_prefix("c")
        for side in sides
    )


def _default(source: pd.DataFrame, target: pd.DataFrame) -> np.ndarray:
    return dratio.DensityRatio().fit(source, X_target=target).weights_


def _wide(method, columns: int) -> list[float]:
    method(*_samples(300, columns))
    source, target = _samples(50_000, columns)
    seconds, weights = timed(partial(method, source, target))
    return [score(weights, 1 / _chance(source)), seconds, peak_bytes() / 1e9]


def wide(_: Path | None) -> None:
    """50,000 rows a side, with a shift in 5 columns."""
    cases = [("DensityRatio()", _default, 300), ("LightGBM", peers.lightgbm, 300)]
    table(
        ["Method", "Columns", "Error", "s", "GB"],
        [[n, k, *apart(_wide, m, k)] for n, m, k in cases],
    )


def _one_row(rows: int, columns: int) -> list[float]:
    import lightgbm as lgb

    source, target = _samples(rows, columns)
    model = dratio.DensityRatio().fit(source, X_target=target)
    labelled = lgb.Dataset(pd.concat([source, target]), np.repeat([0, 1], rows))
    peer = lgb.train({"objective": "binary", "num_threads": 1, "verbose": -1}, labelled)
    frame, record, array = source[:1], source.iloc[0].to_dict(), source[:1].to_numpy()
    calls = [(model, record), (model, frame), (peer, frame), (peer, array)]
    times = [1000 * timed(partial(own.predict, row), 200)[0] for own, row in calls]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.dratio", rows=False)
        return [rows, columns, *times, path.stat().st_size / 1e6]


def one_row(_: Path | None) -> None:
    header = ["A dict, ms", "A frame, ms", "LightGBM, a frame, ms", "LightGBM, an array, ms"]
    found = [apart(_one_row, 50_000, 8), apart(_one_row, 10_000, 300)]
    table(["Rows", "Columns", *header, "Saved without rows, MB"], found)


if __name__ == "__main__":
    main(wide, one_row)
