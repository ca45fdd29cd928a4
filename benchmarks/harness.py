"""Timing, fresh processes and tables."""

import argparse
import itertools
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dask
import dask.system

OUT = Path(__file__).parent / "out"
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "DASK_NUM_WORKERS",
)


def main(*sections: Callable[[Path | None], None]) -> None:
    """Run the sections that are named on the command line, or all of them."""
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(named)}")
    parser.add_argument("--data", type=Path, help="the folder of benchmark data")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(named):
        parser.error(f"no such section: {', '.join(unknown)}")
    OUT.mkdir(exist_ok=True)
    _quieten()
    for name in args.sections or named:
        print(f"\n## {name}\n", flush=True)
        try:
            named[name](args.data)
        except FileNotFoundError as error:
            print(f"Skipped: {error}")


def _quieten() -> None:
    warnings.simplefilter("ignore")
    dask.config.set({"dratio.progress": False})


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The shortest time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_bytes() -> int:
    """This process's peak resident memory. Linux only; getrusage would count the parent's too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


def _pool(processes: int, threads: int) -> ProcessPoolExecutor:
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), _quieten)


def apart(function: Callable[..., Any], *args: Any, threads: int = 1) -> Any:
    """Call it in a new process, so that memory, thread counts and a peer's globals stay there."""
    with _pool(1, threads) as pool:
        return pool.submit(function, *args).result()


def spread(function: Callable[..., Any], cases: Iterable[tuple[Any, ...]]) -> list[Any]:
    """Share untimed work among the cores."""
    with _pool(dask.system.CPU_COUNT, 1) as pool:
        return list(pool.map(function, *zip(*cases, strict=True)))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
    print(flush=True)
