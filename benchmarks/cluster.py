"""Whether a Slurm job uses all of its cores, and a large job from the shipped file.

    .ci/with-slurm python -m benchmarks.cluster

A job is one worker with a thread for each core, so work that holds Python's lock would leave cores
idle. One job with every core is compared with one core, and with a job of one core for each.
"""

import contextlib
import io
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import dask.system
import numpy as np
import pandas as pd
from distributed import get_client

import dratio
from benchmarks import harness
from benchmarks.long_files import error, write_samples
from dratio._cli.main import main
from dratio._clusters.connect import connected
from dratio._clusters.spec import cluster_spec

FILES = 16
ROWS_PER_FILE = 100_000
SOURCE_ROWS = 1_000
COLUMNS = 10
LARGE_ROWS = 2_000_000


def _table(rows: int, seed: int, shift: float) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(shift, size=(rows, COLUMNS - 2)).round(4)).add_prefix("x")
    table["region"] = random.choice(["north", "east", "south", "west"], rows)
    table["product"] = random.choice([f"item {number}" for number in range(20)], rows)
    return table


def _array_fit() -> Callable[[], object]:
    random = da.random.default_rng(0)
    source = np.random.default_rng(1).normal(size=(SOURCE_ROWS, COLUMNS))
    target = random.normal(0.2, size=(FILES * ROWS_PER_FILE, COLUMNS), chunks=(ROWS_PER_FILE, -1))
    return lambda: dratio.KMM(bandwidth=3, alpha=0.01).fit(source, X_target=target)


def _file_fit(folder: Path, ending: str) -> Callable[[], object]:
    (target := folder / ending).mkdir()
    _table(SOURCE_ROWS, FILES, 0).to_csv(folder / "source.csv", index=False)
    for number in range(FILES):
        table = _table(ROWS_PER_FILE, number, 0.2)
        write = table.to_csv if ending == "csv" else table.to_parquet
        write(target / f"{number}.{ending}", index=False)
    keys = folder / "keys"
    keys.mkdir(exist_ok=True)

    def fit() -> None:
        (private,) = keys.iterdir()
        command = ["weights", folder / "source.csv", target, "-o", folder / "weights.npy"]
        command += ["--method", "kmm", "--bandwidth", 3, "--alpha", 0.01, "--quiet"]
        command += ["--scheduler", get_client().scheduler.address]
        command += ["--tls-ca-file", private / "cert.pem", "--tls-cert", private / "cert.pem"]
        command += ["--tls-key", private / "key.pem"]
        with contextlib.redirect_stdout(io.StringIO()):
            if main(list(map(str, command))):
                raise RuntimeError("The command failed.")

    return fit


def _measure(fit: Callable[[], object]) -> tuple[float, float]:
    """The seconds of a fit after a first one, and how many cores the workers kept busy in it."""
    client: Any = get_client()
    fit()
    before = sum(client.run(time.process_time).values())
    seconds, _ = harness.timed(fit)
    return seconds, (sum(client.run(time.process_time).values()) - before) / seconds


def _require_slurm() -> None:
    if shutil.which("sbatch") is None or "SLURM_CONF" not in os.environ:
        raise FileNotFoundError("this needs the Slurm of .ci/with-slurm")


def large_job(_data: Path | None) -> None:
    """The shipped file, with as many workers as the node has cores."""
    _require_slurm()
    job = (Path(__file__).parents[1] / "deploy" / "slurm" / "large.toml").read_text()
    job = job.replace("jobs = 8", f"jobs = {max(1, dask.system.CPU_COUNT // 2)}")
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        write_samples(Path(), LARGE_ROWS)
        Path("large.toml").write_text(job + 'interface = "lo"\n')
        seconds, code = harness.timed(lambda: main(["run", "large.toml"]))
        if code:
            raise RuntimeError("The command failed.")
        found = error(pd.read_parquet("weights.parquet")["weight"].to_numpy(), Path())
    harness.table(["Rows a side", "Seconds", "Error"], [[LARGE_ROWS, seconds, found]])


def cores(_data: Path | None) -> None:
    _require_slurm()
    count = min(dask.system.CPU_COUNT, 8)
    rows = []
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        folder = Path(name)
        fits = {
            "Dask array": _array_fit(),
            "Parquet": _file_fit(folder, "parquet"),
            "CSV": _file_fit(folder, "csv"),
        }
        one_core = {}
        for jobs, each in [(1, 1), (1, count), (count, 1)]:
            settings = {"kind": "slurm", "jobs": jobs, "cores": each, "memory": f"{2 * each}GB"}
            settings |= {"interface": "lo", "shared_folder": str(folder / "keys")}
            with connected(cluster_spec(settings)):
                get_client().wait_for_workers(jobs, timeout=120)
                for target, fit in fits.items():
                    seconds, busy = _measure(fit)
                    speed_up = one_core.setdefault(target, seconds) / seconds
                    rows.append([target, jobs, each, seconds, speed_up, busy])
    print(f"KMM with fixed settings: {SOURCE_ROWS:,} against {FILES * ROWS_PER_FILE:,} rows.\n")
    header = ["Target", "Jobs", "Cores each", "Seconds", "Speed-up", "Busy cores on the workers"]
    harness.table(header, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    harness.main(cores, large_job)
