"""How parallel a whole job is, from a simulated schedule of its real tasks.

    python -m benchmarks.task_graph [fit] [long_fit] [estimate] [billion]

The jobs read Parquet files. `schedule.py` says what the simulation charges for.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import add
from pathlib import Path
from typing import Any

import dask.system

import dratio
from benchmarks import harness, schedule
from benchmarks.long_files import write_samples
from benchmarks.schedule import Recording
from dratio._engine.blocks import Blocks
from dratio._engine.parts import shuffle
from dratio._engine.reduction import Reduction
from dratio._engine.run import run
from dratio._learn.rounds import parts
from dratio._learn.rounds.fitting import Schedule

WORKERS = 64
_CHUNK_ROWS = 250_000


def _fit(folder: Path) -> None:
    source = dratio.read(folder / "source", exclude=["id", "y"])
    dratio.DensityRatio().fit(source, X_target=folder / "target")


def _estimate(folder: Path) -> None:
    dratio.estimate(dratio.read(folder / "source", exclude=["id"]), folder / "target", "y")


def _on_cluster(
    job: Callable[[Path], None], rows: int, workers: int, measure: Callable[..., Any]
) -> Any:
    with tempfile.TemporaryDirectory() as name, schedule.cluster(workers) as client:
        for label, count in (("few", 100_000), ("all", rows)):
            (folder := Path(name, label)).mkdir()
            write_samples(folder, count)
        job(Path(name, "few"))  # This loads the libraries and the compiled code.
        return measure(partial(job, folder), client)


def _report(job: Callable[[Path], None], rows: int) -> Recording:
    found = _on_cluster(job, rows, 1, Recording.of)
    tasks, seconds = sum(map(len, found.graphs)), found.seconds(WORKERS)
    header = ["Rows a side", "One core, s", "Graphs", "Tasks", f"{WORKERS} workers, s", "Speed-up"]
    harness.table(
        header, [[rows, found.work, len(found.graphs), tasks, seconds, found.work / seconds]]
    )
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0.0, 0.0])
    for name, own, span in zip(found.names(), found.graphs, found.makespans(WORKERS), strict=True):
        added = 1, sum(task.seconds for task in own.values()), span
        totals[name] = [a + b for a, b in zip(totals[name], added, strict=True)]
    lines = [[name, *own] for name, own in totals.items()]
    lines.append(["the client", "", found.client, found.client])
    harness.table(["Pass", "Graphs", "One core, s", f"{WORKERS} workers, s"], lines)
    print(
        "An empty task takes the scheduler {:.2f} ms, and a worker {:.2f}.\n".format(
            *(1e3 * x for x in found.overheads)
        )
    )
    return found


def fit(_: Path | None) -> None:
    """The simulation is checked against a real run on as many workers as there are cores."""
    found, cores = _report(_fit, rows := 1_000_000), dask.system.CPU_COUNT
    real = _on_cluster(_fit, rows, cores, lambda job, _: harness.timed(job)[0])
    harness.table(["Workers", "Simulated, s", "Real, s"], [[cores, found.seconds(cores), real]])


def long_fit(_: Path | None) -> None:
    _report(_fit, 10_000_000)


def estimate(_: Path | None) -> None:
    _report(_estimate, 3_000_000)


def _nothing(*_: object) -> dict[int, None]:
    return {}


def _one(*_: object) -> int:
    return 1


def billion(_: Path | None) -> None:
    """The graphs of a billion rows a side, on a real scheduler, with tasks that do nothing.

    The round takes every part here, though a fit's early rounds take only some.
    """
    side = Blocks.numbered("source", 10**9 // _CHUNK_ROWS)
    count, rounds = parts.count_for(2e9), Schedule.of(2e9, 8).rounds
    shuffled = shuffle("parts", [(side, _nothing)] * 2, count, _one, 30 * parts.PART_ROWS)
    steps = {
        "Making the parts": shuffled.loaded,
        f"One of {rounds} rounds": lambda: shuffled.reduce("round", 0, _one, add),
        "One pass over a sample": lambda: run(side, Reduction("pass", int, _one, add, int)),
    }
    lines = []
    with schedule.cluster(2) as client:
        for name, step in steps.items():
            client.register_plugin(schedule.Recorder())
            before, start = schedule.cpu_seconds(client), time.time()
            step()
            seconds = (schedule.cpu_seconds(client) - before)[0]
            lines.append([name, *client.run_on_scheduler(schedule.counted, start=start), seconds])
    harness.table(["Step", "Tasks", "First graph submitted, s", "The scheduler's CPU, s"], lines)


if __name__ == "__main__":
    harness.main(fit, long_fit, estimate, billion)
