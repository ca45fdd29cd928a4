"""Whether the memory that `--dry-run` asks for is enough, and how soon less is refused.

python -m benchmarks.memory [small] [large] [estimate_in_small_workers]
"""

import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster

from benchmarks import harness
from benchmarks.long_files import WIDE, write_samples

JOBS = {
    "weights": ("weights", "source", "target", "-o", "weights.npy", "--exclude", "id", "y"),
    "estimate": ("estimate", "source", "target", "--outcome", "y", "--exclude", "id"),
}
_COMMAND = """
import sys
from benchmarks.harness import peak_bytes
from dratio._cli.main import main
code = main()
print(peak_bytes())
sys.exit(code)
"""


def _run(folder: Path, *words: str) -> tuple[int, dict[str, object], int]:
    """The exit code, the result, and the client's peak memory."""
    words = tuple(str(folder / w) if w in ("source", "target", "weights.npy") else w for w in words)
    command = [sys.executable, "-c", _COMMAND, *words, "--json", "--quiet"]
    done = subprocess.run(command, capture_output=True, text=True)
    result, peak = done.stdout.rsplit("}", 1)
    return done.returncode, json.loads(result + "}"), int(peak)


def _with_limit(folder: Path, job: tuple[str, ...], limit: int) -> list[object]:
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    options = {"host": "127.0.0.1", "silence_logs": logging.CRITICAL, **loopback}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **options) as cluster,
        Client(cluster) as client,
    ):
        start = time.perf_counter()
        code, result, own_peak = _run(folder, *job, "--scheduler", cluster.scheduler_address)
        seconds = time.perf_counter() - start
        peak = max(client.run(harness.peak_bytes).values())
        restarts = len(client.get_events("worker-restart-memory"))
    outcome = str(result["error"]).split(",")[0] if code else "finished"
    return [limit / 1e9, outcome, seconds, peak / 1e9, restarts, own_peak / 1e9]


def _measure(rows: int) -> None:
    table = []
    with tempfile.TemporaryDirectory() as name:
        write_samples(folder := Path(name), rows, WIDE)
        for label, job in JOBS.items():
            need = int(str(_run(folder, *job, "--dry-run")[1]["worker_bytes"]))
            table += [[label, *_with_limit(folder, job, limit)] for limit in (need, need * 2 // 3)]
    _report(rows, table)


def _report(rows: int, table: list[list[object]]) -> None:
    print(f"{rows:,} rows a side of {WIDE.columns} columns, on two workers of one thread.\n")
    header = ["Job", "Limit, GB", "Outcome", "Seconds", "Workers' peak, GB", "Restarts"]
    harness.table([*header, "Client's peak, GB"], table)


def small(_: Path | None) -> None:
    _measure(500_000)


def large(_: Path | None) -> None:
    _measure(5_000_000)


def estimate_in_small_workers(_: Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        write_samples(folder := Path(name), rows := 5_000_000, WIDE)
        _report(rows, [["estimate", *_with_limit(folder, JOBS["estimate"], 1_500_000_000)]])


if __name__ == "__main__":
    harness.main(small, large, estimate_in_small_workers)
