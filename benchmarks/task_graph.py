"""How parallel a whole job is, from the CPU time and the dependencies of each of its tasks.

    python -m benchmarks.task_graph [fit] [estimate]

The job reads Parquet files, and runs on one thread. Whatever runs outside a task is the client's
work, which no worker can share. The speed-up is that of a simulated schedule, with no cost for
moving data.
"""

import heapq
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import numpy as np
import pandas as pd

import dratio
from benchmarks import harness
from benchmarks.long_files import error, write_samples
from dratio._engine import graph, run

WORKERS = 64


@dataclass
class Recording:
    """Each graph is waited for before the next begins."""

    graphs: list[dict[Any, tuple[float, set[Any]]]] = field(default_factory=list)
    """Each task's seconds and dependencies, in an order in which they can run."""
    total: float = 0.0
    result: Any = None

    def get(self, tasks: Any, keys: Any, **_: Any) -> Any:
        timed, started = {}, [0.0]

        def before(*_: Any) -> None:
            started[0] = time.process_time()

        def after(key: Any, _: Any, __: Any, state: Any, ___: Any) -> None:
            needs = state["dependencies"][key] & timed.keys()
            timed[key] = time.process_time() - started[0], needs

        self.graphs.append(timed)
        return dask.get(tasks, keys, callbacks=[(None, None, before, after, None)])

    def tasks(self) -> list[tuple[float, str]]:
        return [(seconds, _name(key)) for own in self.graphs for key, (seconds, _) in own.items()]

    @property
    def client(self) -> float:
        return self.total - sum(seconds for seconds, _ in self.tasks())

    def speed_up(self, workers: int = WORKERS) -> float:
        return self.total / (self.client + sum(_makespan(own, workers) for own in self.graphs))


def _name(key: Any) -> str:
    return dask.utils.key_split(key).removeprefix("dratio_")


def _makespan(tasks: dict[Any, tuple[float, set[Any]]], workers: int) -> float:
    """Each task goes to the first free worker, in the order in which the tasks become ready."""
    waiting = {key: len(needs) for key, (_, needs) in tasks.items()}
    feeds, ready_at = defaultdict(list), defaultdict(float)
    for key, (_, needs) in tasks.items():
        for need in needs:
            feeds[need].append(key)
    places = {key: place for place, key in enumerate(tasks)}
    ready = [(0.0, places[key], key) for key in tasks if not waiting[key]]
    free = [0.0] * workers
    while ready:
        when, _, key = heapq.heappop(ready)
        end = max(when, heapq.heappop(free)) + tasks[key][0]
        heapq.heappush(free, end)
        for later in feeds[key]:
            waiting[later] -= 1
            ready_at[later] = max(ready_at[later], end)
            if not waiting[later]:
                heapq.heappush(ready, (ready_at[later], places[later], later))
    return max(free)


def recorded(job: Callable[[], object]) -> Recording:
    """As on a cluster, what a pass shares is one task, and light work on rows in this process is
    the client's."""
    recording, local = Recording(), run._run_locally

    def scheduler(stay_local: bool) -> tuple[Any, None]:
        return (dask.get if stay_local or run.INSIDE_TASK.get() else recording.get), None

    def run_locally(get: Any, tasks: graph.Graph, done: Any, *rest: Any) -> Any:
        if get != recording.get:
            return local(get, tasks, done, *rest)
        return get(tasks.tasks(tasks.shared_task(), done)[0], tasks.key(tasks.root))

    with (
        dask.config.set(num_workers=1),
        mock.patch.object(run, "scheduler", scheduler),
        mock.patch("dratio._engine.parts.scheduler", scheduler),
        mock.patch.object(run, "_run_locally", run_locally),
    ):
        start = time.process_time()
        recording.result = job()
        recording.total = time.process_time() - start
    return recording


def by_pass(recording: Recording) -> None:
    """Each graph is named after its longest task."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0.0, 0.0])
    for tasks in recording.graphs:
        own = totals[_name(max(tasks, key=lambda key: tasks[key][0]))]
        own[0] += 1
        own[1] += sum(seconds for seconds, _ in tasks.values())
        own[2] += _makespan(tasks, WORKERS)
    rows = [[name, *own] for name, own in totals.items()]
    rows.append(["the client", "", recording.client, recording.client])
    harness.table(["Pass", "Graphs", "CPU, s", f"On {WORKERS} workers, s"], rows)


def _fit(folder: Path) -> np.ndarray:
    source = dratio.read(folder / "source", exclude=["id", "y"])
    return dratio.DensityRatio().fit(source, X_target=folder / "target").weights_


def _estimate(folder: Path) -> None:
    dratio.estimate(dratio.read(folder / "source", exclude=["id"]), folder / "target", "y")


def _measure(job: Callable[[Path], Any], rows: int) -> tuple[Recording, float]:
    """The recording, and for a fit the error of its weights."""
    with tempfile.TemporaryDirectory() as name:
        write_samples(folder := Path(name), rows)
        few = (pd.read_parquet(path)[:500] for path in sorted(folder.glob("*/0000.parquet")))
        dratio.estimate(*few, "y")  # Imports, and most of the compiled code
        recording = recorded(partial(job, folder))
        return recording, np.nan if recording.result is None else error(recording.result, folder)


def _report(job: Callable[[Path], Any], *sizes: int) -> None:
    lines = []
    for rows in sizes:
        own, found = _measure(job, rows)
        longest, which = max(own.tasks())
        shares = [f"{longest / own.total:.1%} ({which})", f"{own.client / own.total:.1%}"]
        lines.append([rows, found, own.total, len(own.tasks()), *shares, own.speed_up()])
    header = ["Rows a side", "Error", "CPU, s", "Tasks", "Longest task", "Client"]
    harness.table([*header, f"Speed-up on {WORKERS}"], lines)
    by_pass(own)


def fit(_: Path | None) -> None:
    _report(_fit, 100_000, 1_000_000, 10_000_000)


def estimate(_: Path | None) -> None:
    _report(_estimate, 3_000_000)


if __name__ == "__main__":
    harness.main(fit, estimate)
