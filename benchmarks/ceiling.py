"""Whether anything grows with the source's rows: the client's memory, or the scheduler's traffic.

    python -m benchmarks.ceiling [fit] [others] [replicates] [longest]

Each job is a whole command in a new process, on two workers of one thread and 1.5 GB. The source
is Parquet files of six normal columns, and the target has 100,000 rows of shifted ones.
"""

import contextlib
import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.dataset
from distributed import Client, LocalCluster
from distributed.comm import tcp
from distributed.utils import nbytes

from benchmarks import harness

FILE_ROWS, TARGET_ROWS = 1_000_000, 100_000
SHIFT = np.array([0.4, -0.3, 0.2, 0.0, 0.0, 0.0])
COLUMNS = [f"x{k}" for k in range(len(SHIFT))]
_COMMAND = """
import sys
from benchmarks.harness import peak_bytes
from dratio._cli.main import main
code = main()
print(peak_bytes())
sys.exit(code)
"""
_JOB = """
[inputs]
source = "source"
target = "target.parquet"
exclude = ["y", "treated", "wave"]
[outputs]
weights = "weights/"
"""
_HEADER = ["Job", "Source rows", "Seconds", "Client's peak, MB", "Dry run, MB"]
_HEADER += ["Worker's peak, MB", "Dry run, MB", "Scheduler's bytes a row"]


def _table(rows: int, number: int, shift: Any) -> pd.DataFrame:
    rng = np.random.default_rng(number)
    table = pd.DataFrame(rng.normal(shift, 1, (rows, len(SHIFT))), columns=COLUMNS, dtype="f4")
    table["treated"] = rng.random(rows) < 1 / (1 + np.exp(-table["x0"] / 2))
    table["y"] = (table["x0"] + table["treated"] + rng.normal(size=rows)).astype("f4")
    return table.assign(wave=rng.integers(40, size=rows, dtype="i1"))


def _write(path: Path, number: int) -> None:
    draft = path.with_suffix(".draft")
    _table(FILE_ROWS, number + 1, 0.0).to_parquet(draft, row_group_size=250_000)
    draft.rename(path)


@contextlib.contextmanager
def samples(rows: int) -> Iterator[Path]:
    """A folder with `source`, `target.parquet`, `margins.csv` and a job file."""
    (kept := harness.OUT / "ceiling").mkdir(exist_ok=True)
    paths = [kept / f"{number:04}.parquet" for number in range(-(-rows // FILE_ROWS))]
    if lacking := [(path, k) for k, path in enumerate(paths) if not path.exists()]:
        harness.spread(_write, lacking)
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name, "source")).mkdir()
        if rows < FILE_ROWS:
            pd.read_parquet(paths.pop())[:rows].to_parquet(source / "all.parquet")
        for path in paths:
            (source / path.name).symlink_to(path.resolve())
        _table(TARGET_ROWS, 0, SHIFT)[COLUMNS].to_parquet(Path(name, "target.parquet"))
        Path(name, "margins.csv").write_text("variable,level,value\nx0,mean,0.4\nx1,mean,-0.3\n")
        Path(name, "job.toml").write_text(_JOB)
        yield Path(name)


def command(folder: Path, words: str) -> tuple[dict[str, Any], int]:
    """A command's result, and its peak memory."""
    argv = [sys.executable, "-c", f"import sys; sys.path[0] = {str(Path.cwd())!r}{_COMMAND}"]
    done = subprocess.run(
        [*argv, *words.split(), "--json", "--quiet"], capture_output=True, text=True, cwd=folder
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    result, peak = done.stdout.rsplit("}", 1)
    return json.loads(result + "}"), int(peak)


@contextlib.contextmanager
def _received() -> Iterator[list[int]]:
    """The size of each message that this process gets. It holds the scheduler."""
    sizes, read = [], tcp.from_frames

    async def counted(frames: Any, **options: Any) -> Any:
        sizes.append(sum(map(nbytes, frames)))
        return await read(frames, **options)

    with mock.patch.object(tcp, "from_frames", counted):
        yield sizes


def _measure(name: str, folder: Path, rows: int, words: str, limit: float = 1.5e9) -> list[Any]:
    planned = command(folder, f"{words} --dry-run --workers 2")[0]
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    options = {"host": "127.0.0.1", "silence_logs": logging.CRITICAL, **loopback}
    limit = limit or planned["worker_bytes"]
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **options) as cluster:
        with _received() as sizes:
            start = time.perf_counter()
            _, peak = command(folder, f"{words} --scheduler {cluster.scheduler_address}")
            seconds = time.perf_counter() - start
        with Client(cluster) as client:
            theirs = max(client.run(harness.peak_bytes).values())
            assert not client.get_events("worker-restart-memory")
    sizes_in_mb = peak, planned["client_bytes"], theirs, planned["worker_bytes"]
    return [name, rows, seconds, *(round(size / 1e6) for size in sizes_in_mb), sum(sizes) / rows]


def _error(folder: Path) -> float:
    """The mean squared error of the written weights, over that of equal weights."""
    errors = np.zeros(2)
    for batch in pyarrow.dataset.dataset(folder / "weights").to_batches():
        table = batch.to_pandas()
        true = np.exp(table[COLUMNS].to_numpy() @ SHIFT - SHIFT @ SHIFT / 2)
        errors += ((table["weight"] - true) ** 2).sum(), ((1 - true) ** 2).sum()
    return float(errors[0] / errors[1])


def _fits(*sizes: int) -> None:
    lines = []
    for rows in sizes:
        with samples(rows) as folder:
            lines.append([*_measure("`dratio run`", folder, rows, "run job.toml"), _error(folder)])
    harness.table([*_HEADER, "Error"], lines)


def fit(_: Path | None) -> None:
    _fits(3_000_000, 12_000_000)


def longest(_: Path | None) -> None:
    _fits(100_000_000)


def others(_: Path | None) -> None:
    """The workers have just the memory that the dry run asks for."""
    raked = "source --margins margins.csv"
    jobs = {
        "Additive, to one file": "weights source target.parquet --learners additive -o w.parquet",
        "Raked in 40 groups": f"weights {raked} --by wave -o weights/",
        "`estimate`, with margins": f"estimate {raked} --outcome y",
        "`effect`": "effect source --treatment treated --outcome y --columns x0 x1",
    }
    lines = []
    for rows in (3_000_000, 12_000_000):
        with samples(rows) as folder:
            lines += [_measure(name, folder, rows, words, 0) for name, words in jobs.items()]
    harness.table(_HEADER, sorted(lines))


def replicates(_: Path | None) -> None:
    words = "weights source --margins margins.csv --replicates 200 -o w.parquet"
    with samples(rows := 800_000) as folder:
        harness.table(_HEADER, [_measure("200 replicates", folder, rows, words, 1e9)])


if __name__ == "__main__":
    harness.main(fit, others, replicates, longest)
