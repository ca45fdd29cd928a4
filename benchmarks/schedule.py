"""A job's tasks, recorded on one real worker, and their simulated schedule on many.

The simulation charges each task the scheduler's and the worker's own time for it, which are
measured on empty tasks. An input on another worker arrives at `BANDWIDTH`, after `LATENCY`.
Whatever time passes while the cluster has no graph is the client's, and no worker can share it.
"""

import contextlib
import heapq
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dask.utils
import numpy as np
from distributed import Client, SchedulerPlugin

BANDWIDTH = 1.25e9
"""In bytes a second, which is 10 Gbit/s."""
LATENCY = 0.001


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[Client]:
    """The scheduler and each worker have a process of their own, on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    own = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["dask_worker", address, "--nthreads", "1", "--no-nanny", "--host", "127.0.0.1"]
    worker += ["--memory-limit", "8GB"]
    with contextlib.ExitStack() as stack:
        for name, *words in [["dask_scheduler", "--host", address], *[worker] * workers]:
            argv = [sys.executable, "-m", f"distributed.cli.{name}", *words, *own]
            process = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        client = stack.enter_context(Client(address, timeout=60))
        client.wait_for_workers(workers)
        yield client


@dataclass(frozen=True)
class Task:
    seconds: float
    size: int
    needs: frozenset[Any]


class Recorder(SchedulerPlugin):
    name = "recorder"

    def start(self, scheduler: Any) -> None:
        self.scheduler, self.graphs, self.spans = scheduler, [], []

    def update_graph(self, *_: Any, **__: Any) -> None:
        self.graphs.append({})
        self.spans.append([time.time()] * 2)

    def transition(self, key: Any, start: str, finish: str, *_: Any, **found: Any) -> None:
        if (start, finish) == ("processing", "memory"):
            state = self.scheduler.tasks[key]
            steps = (step for step in found["startstops"] if step["action"] == "compute")
            seconds = sum(step["stop"] - step["start"] for step in steps)
            needs = frozenset(each.key for each in state.dependencies)
            self.graphs[-1][key] = Task(seconds, state.nbytes, needs)
            self.spans[-1][1] = time.time()


def _recorded(dask_scheduler: Any) -> tuple[list[dict[Any, Task]], float]:
    recorder = dask_scheduler.plugins["recorder"]
    return recorder.graphs, sum(stop - start for start, stop in recorder.spans)


def counted(dask_scheduler: Any, start: float) -> tuple[int, float]:
    """The tasks that were recorded, and how long after `start` the first graph had arrived."""
    recorder = dask_scheduler.plugins["recorder"]
    return sum(map(len, recorder.graphs)), recorder.spans[0][0] - start


def cpu_seconds(client: Client) -> np.ndarray:
    """The scheduler's so far, and the workers' in all."""
    workers = sum(client.run(time.process_time).values())
    return np.array([client.run_on_scheduler(time.process_time), workers])


def overheads(client: Client, count: int = 3000) -> tuple[float, float]:
    """The seconds that the scheduler and a worker spend on an empty task."""
    before = cpu_seconds(client)
    client.gather(client.map(abs, range(count), pure=False))
    scheduler, worker = (cpu_seconds(client) - before) / count
    return scheduler, worker


@dataclass
class Recording:
    graphs: list[dict[Any, Task]]
    """Each is waited for before the next begins."""
    client: float
    overheads: tuple[float, float]

    @classmethod
    def of(cls, job: Callable[[], object], client: Client) -> "Recording":
        measured = overheads(client)
        client.register_plugin(Recorder())
        start = time.perf_counter()
        job()
        seconds = time.perf_counter() - start
        graphs, busy = client.run_on_scheduler(_recorded)
        return cls([graph for graph in graphs if graph], seconds - busy, measured)

    @property
    def work(self) -> float:
        """The time on one core, with no cluster to pay for."""
        return self.client + sum(task.seconds for own in self.graphs for task in own.values())

    def makespans(self, workers: int) -> list[float]:
        places: dict[Any, tuple[int, set[int]]] = {}
        return [_makespan(tasks, workers, places, *self.overheads) for tasks in self.graphs]

    def seconds(self, workers: int) -> float:
        return self.client + sum(self.makespans(workers))

    def names(self) -> list[str]:
        """Each graph is named after its longest task."""
        longest = (max(own, key=lambda key: own[key].seconds) for own in self.graphs)
        return [dask.utils.key_split(key).removeprefix("dratio_") for key in longest]


def _makespan(
    tasks: dict[Any, Task],
    workers: int,
    places: dict[Any, tuple[int, set[int]]],
    dispatch: float,
    overhead: float,
) -> float:
    """As each task becomes ready, it goes to the worker on which it would end first.

    `places` has the size of every result so far, and the workers that hold it.
    """
    waiting = {key: len(task.needs & tasks.keys()) for key, task in tasks.items()}
    feeds, ready_at = defaultdict(list), defaultdict(float)
    for key, task in tasks.items():
        for need in task.needs:
            feeds[need].append(key)
    order = {key: place for place, key in enumerate(tasks)}
    ready = [(0.0, order[key], key) for key in tasks if not waiting[key]]
    free, scheduler = np.zeros(workers), 0.0
    while ready:
        when, _, key = heapq.heappop(ready)
        scheduler = max(scheduler, when) + dispatch
        lacking = np.zeros(workers)
        for size, holders in (places[need] for need in tasks[key].needs if need in places):
            lacking += size + 1
            lacking[list(holders)] -= size + 1
        arrivals = scheduler + LATENCY + lacking / BANDWIDTH + LATENCY * (lacking > 0)
        worker = int((starts := np.maximum(free, arrivals)).argmin())
        free[worker] = end = starts[worker] + overhead + tasks[key].seconds
        places[key] = tasks[key].size, {worker}
        for need in tasks[key].needs & places.keys():
            places[need][1].add(worker)
        for later in feeds[key]:
            waiting[later] -= 1
            ready_at[later] = max(ready_at[later], end)
            if not waiting[later]:
                heapq.heappush(ready, (ready_at[later], order[later], later))
    return float(free.max())
