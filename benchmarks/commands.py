"""Whole commands, from start to exit, on two threads."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from benchmarks import released, shifts
from benchmarks.harness import main, table, timed

COLUMNS = ["month", "dep_delay", "arr_delay", "carrier", "origin", "air_time", "distance", "hour"]
_PEER = """
import pandas as pd
from benchmarks.lightgbm_peer import lightgbm
source = pd.read_csv("source.csv")
source.assign(weight=lightgbm(source, pd.read_parquet("target"), 2)).to_csv("w.csv", index=False)
"""


def _seconds(folder: Path, *commands: tuple[Path, list[str]]) -> list[float]:
    """Each one's shortest of three runs, after one that compiles. They take turns, as speed drifts.

    A command is the folder of its code, and Python's arguments.
    """
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "2")

    def run(code: Path, arguments: list[str]) -> None:
        environment = os.environ | threads | {"PYTHONPATH": str(code)}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    rounds = [[timed(partial(run, *command))[0] for command in commands] for _ in range(4)]
    return [min(times) for times in zip(*rounds[1:], strict=True)]


def _weights(target: str) -> tuple[Path, list[str]]:
    return released.ROOT, ["-m", "dratio", "weights", "source.csv", target, "-o", "w.csv"]


def _write(folder: Path, name: str, parts: list[pd.DataFrame]) -> None:
    (folder / name).mkdir()
    for number, part in enumerate(parts):
        part[COLUMNS].to_parquet(folder / name / f"{number}.parquet", index=False)


def flights(data: Path | None) -> None:
    """3,000 flights against 100,000, and against 10 million drawn from those."""
    name = "Flights, smooth"
    source, target, _ = shifts.split(name, shifts.STANDARD[name], 3000, data, 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source[COLUMNS].to_csv(folder / "source.csv", index=False)
        _write(folder, "target", [target])
        _write(
            folder, "large", [target.sample(10**6, replace=True, random_state=i) for i in range(10)]
        )
        peer = released.ROOT, ["-c", _PEER]
        ours, theirs, large = _seconds(folder, _weights("target"), peer, _weights("large"))
        plain = timed(partial(pq.read_table, folder / "large"), 3)[0]
    table(
        ["dratio weights, s", "LightGBM script, s", "Times the script's"],
        [[ours, theirs, ours / theirs]],
    )
    table(
        ["10 million rows, s", "Plain read, s", "Extra, in plain reads"],
        [[large, plain, (large - ours) / plain]],
    )


def _write_small(folder: Path, rows: int, data: Path | None) -> None:
    name = "Flights, smooth"
    source, target, _ = shifts.split(name, shifts.STANDARD[name], rows, data, 0)
    source[COLUMNS].to_csv(folder / "source.csv", index=False)
    target[COLUMNS][:rows].to_csv(folder / "target.csv", index=False)


def small_job(data: Path | None) -> None:
    imports = released.ROOT, ["-c", "import pandas, dask, numba, sklearn.base"]
    with tempfile.TemporaryDirectory() as scratch:
        _write_small(folder := Path(scratch), 60, data)
        found = _seconds(folder, _weights("target.csv"), imports)
    table(["60 rows, s", "Importing pandas, Dask, Numba and scikit-learn, s"], [found])


def first_run(data: Path | None) -> None:
    """With no compiled code, as after installing."""
    with tempfile.TemporaryDirectory() as scratch:
        _write_small(folder := Path(scratch), 1000, data)
        cache = {"NUMBA_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(released.ROOT)}
        command = [sys.executable, *_weights("target.csv")[1]]
        run = partial(
            subprocess.run,
            command,
            cwd=folder,
            env=os.environ | cache,
            check=True,
            capture_output=True,
        )
        table(["First run on 1,000 rows, s", "Second, s"], [[timed(run)[0], timed(run)[0]]])


if __name__ == "__main__":
    main(flights, small_job, first_run)
