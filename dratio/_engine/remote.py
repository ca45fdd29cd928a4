"""Running a graph on a cluster, while watching that its workers can do the job."""

import pkgutil
import queue
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import dask
from dask.utils import format_bytes, parse_timedelta
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

import dratio
from dratio._core.errors import ClusterError
from dratio._engine.graph import Graph

IDLE_WORKER_BYTES = 300 * 2**20
"""What a worker holds with the libraries loaded and no data."""

_approved: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()


def memory_needed(graph: Graph, threads: int) -> int:
    """Each thread holds a chunk, and a second copy while it is decoded."""
    return sum(step.memory for step in graph.passes) + 2 * threads * graph.blocks.chunk_bytes


def _require_version(who: str, found: Any) -> None:
    if isinstance(found, OSError):
        return  # It left the cluster while we asked.
    if found != dratio.__version__:
        has = "cannot import dratio" if isinstance(found, BaseException) else f"has dratio {found}"
        raise ClusterError(
            f"{who} {has}, and this process has dratio {dratio.__version__}. "
            "Install the same version on the scheduler and on every worker, then restart them."
        )


class _Watch:
    """Checks the cluster before a run and once a second during it."""

    def __init__(self, client: Client, graph: Graph) -> None:
        self.client, self.graph = client, graph
        self.staffed_at = time.monotonic()
        if client not in _approved:
            try:
                version = client.run_on_scheduler(pkgutil.resolve_name, "dratio:__version__")
            except (ImportError, AttributeError) as error:
                version = error
            _require_version("The scheduler", version)
            _approved[client] = set()
        self.check()

    def check(self) -> None:
        self.checked_at = time.monotonic()
        if self.client.status != "running":
            raise CommClosedError
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        patience = parse_timedelta(dask.config.get("dratio.worker-timeout", "10 minutes"))
        if workers:
            self.staffed_at = self.checked_at
        elif self.checked_at - self.staffed_at > patience:
            raise ClusterError(
                f"The cluster has had no workers for {patience:g} s. Start some, or wait longer "
                "with DASK_DRATIO__WORKER_TIMEOUT=1h."
            )
        if new := sorted(workers.keys() - _approved[self.client]):
            found = self.client.run(
                pkgutil.resolve_name, "dratio:__version__", workers=new, on_error="return"
            )
            for address, version in found.items():
                _require_version(f"The worker {address}", version)
            _approved[self.client].update(new)
        for address, worker in workers.items():
            need = IDLE_WORKER_BYTES + memory_needed(self.graph, worker["nthreads"])
            if 0 < (worker["memory_limit"] or 0) < need:
                raise ClusterError(
                    f"This job needs about {format_bytes(need)} on each worker, and {address} has "
                    f"{format_bytes(worker['memory_limit'])}. Give the workers more memory, or use "
                    "smaller chunks, a smaller source or a lower rank."
                )

    def wait(self, futures: dict[Any, Any], each: Callable[[Any, Any], None]) -> None:
        """Call each(label, future) as the futures finish. The dictionary is emptied."""
        arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for label in futures:
            futures[label].add_done_callback(lambda _, label=label: arrivals.put(label))
        while futures:
            if time.monotonic() - self.checked_at > 1:
                self.check()
            try:
                label = arrivals.get(timeout=0.5)
            except queue.Empty:
                continue
            future = futures.pop(label)
            if future.status in ("error", "cancelled"):
                self.check()
                future.result()
            each(label, future)

    def result(self, future: Any) -> Any:
        """The value, even if its holder dies first and it has to be made again."""
        while True:
            try:
                return future.result(timeout=2)
            except TimeoutError:
                self.check()


def _submit(client: Client, tasks: dict[Any, Any], keys: list[Any], has_data: bool) -> list[Any]:
    with warnings.catch_warnings():
        if has_data:  # The caller's rows are in this process, and have no other way to travel.
            warnings.filterwarnings("ignore", "Sending large graph")
        return client.get(tasks, keys, sync=False)


def _run(
    client: Client, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    watch = _Watch(client, graph)
    # The shared node is made first, or idle workers would load chunks that cannot be used yet.
    (shared,) = _submit(client, {graph.shared_key: graph.shared_task()}, [graph.shared_key], True)
    watch.wait({0: shared}, lambda *_: None)
    tasks, last = graph.tasks(shared, done)
    todo = [key for key in graph.block_keys if key[1] not in done]
    inputs = graph.blocks.chunks, graph.blocks.weights
    has_data = bool(done) or any(chunks and chunks.in_memory for chunks in inputs)
    root, *rest = _submit(client, tasks, [last, *todo], has_data)
    pending = {key[1]: future for key, future in zip(todo, rest, strict=True)}
    del rest
    try:
        watch.wait(pending, lambda index, future: finished(index, lambda: watch.result(future)))
        return watch.result(root)
    except BaseException:
        if client.status == "running":
            client.cancel([root, shared, *pending.values()])
        raise


def run(
    client: Client, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    try:
        return _run(client, graph, done, finished)
    except KilledWorker as error:
        raise ClusterError(
            f"Workers died {error.allowed_failures + 1} times while running {error.task}, most "
            "likely for lack of memory. Give the workers more, or use smaller chunks."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(
            "The scheduler went away or cancelled the job. Check the cluster and run it again."
        ) from error
