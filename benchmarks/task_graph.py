"""How parallel a whole job is, from the CPU time and the dependencies of each of its tasks.

    python -m benchmarks.task_graph [trial] [shares] [speed_up]

The job runs on one thread. Whatever runs outside a task is the client's work, which no worker can
share. The speed-up is that of a simulated schedule, with no cost for moving data.
"""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np

import dratio
from benchmarks import harness
from dratio._engine import graph, run

WORKERS = 64
CHUNK_ROWS = 100_000
COLUMNS = 8


@dataclass
class Recording:
    """Each graph is waited for before the next begins."""

    graphs: list[dict[Any, tuple[float, set[Any]]]] = field(default_factory=list)
    """Each task's seconds and dependencies, in an order in which they can run."""
    total: float = 0.0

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
        job()
        recording.total = time.process_time() - start
    return recording


def report(recordings: dict[str, Recording]) -> None:
    rows = []
    for name, own in recordings.items():
        longest, which = max(own.tasks())
        shares = [f"{longest / own.total:.1%} ({which})", f"{own.client / own.total:.1%}"]
        rows.append([name, own.total, len(own.graphs), len(own.tasks()), *shares, own.speed_up()])
    header = ["Job", "CPU, s", "Graphs", "Tasks", "Longest task", "Client"]
    harness.table([*header, f"Speed-up on {WORKERS}"], rows)


def _chunk(shifted: bool, block_id: tuple[int, int] = (0, 0)) -> np.ndarray:
    rng = np.random.default_rng([shifted, block_id[0]])
    rows = rng.normal(size=(CHUNK_ROWS, COLUMNS))
    if shifted:
        rows[:, :3] += 0.3 * np.sin(2 * rows[:, 3:6]) + 0.2
    return rows


def sample(rows: int, shifted: bool) -> da.Array:
    chunks = (CHUNK_ROWS,) * (rows // CHUNK_ROWS), (COLUMNS,)
    return da.map_blocks(partial(_chunk, shifted), chunks=chunks, meta=np.empty((0, 0)))


def _fit(rows: int) -> None:
    dratio.DensityRatio().fit(sample(rows, False), X_target=sample(rows, True))


def _estimate(rows: int) -> None:
    names = [f"x{number}" for number in range(COLUMNS)]
    source, target = (sample(rows, shifted).to_dask_dataframe(names) for shifted in (False, True))
    dratio.estimate(source.assign(y=source["x0"] * source["x3"] + source["x1"]), target, "y")


def _measure(rows: int, *jobs: Callable[[int], None]) -> None:
    for job in jobs:
        job(CHUNK_ROWS)  # Imports and compiled code
    report({f"{job.__name__[1:]}, {rows:,} a side": recorded(partial(job, rows)) for job in jobs})


def trial(_: Path | None) -> None:
    _measure(400_000, _fit, _estimate)


def shares(_: Path | None) -> None:
    _measure(3_000_000, _fit, _estimate)


def speed_up(_: Path | None) -> None:
    _measure(10_000_000, _fit)


if __name__ == "__main__":
    harness.main(trial, shares, speed_up)
