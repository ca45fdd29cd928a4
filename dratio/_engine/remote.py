"""Running a graph on a cluster, while watching that its workers can do the job."""

import asyncio
import concurrent.futures
import contextlib
import functools
import itertools
import pkgutil
import queue
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import dask
from dask.utils import format_bytes, parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

import dratio
from dratio._core.errors import ClusterError
from dratio._engine import memory
from dratio._engine.graph import Graph
from dratio._engine.salvage import Key, Salvage

_CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)
_RETRIES = 2

_COPY_SECONDS = 2
"""The least time between two rounds of copying finished parts to the client."""

_PAUSED_SECONDS = 30
"""Workers that are all paused and idle for so long have nothing left to spill."""

_approved: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()


def _require_version(who: str, found: object) -> None:
    if isinstance(found, OSError):
        return  # It left the cluster while we asked.
    if found != dratio.__version__:
        has = "cannot import dratio" if isinstance(found, BaseException) else f"has dratio {found}"
        raise ClusterError(
            f"{who} {has}, and this process has dratio {dratio.__version__}. "
            "Install the same version on the scheduler and on every worker, then restart them."
        )


def _is_stuck(worker: dict[str, Any]) -> bool:
    counts = worker["metrics"].get("task_counts", {})
    return worker.get("status") == "paused" and not counts.get("executing")


class _WorkersLostError(Exception):
    """No worker is left, and the client has parts that the scheduler would compute again."""


class _Watch:
    """Checks the cluster before a run and once a second during it."""

    def __init__(self, client: Client, graph: Graph) -> None:
        self.client = client
        self.loop: Any = client.loop
        self.graph = graph
        self.has_new_copies = False
        self.staffed_at = self.running_at = time.monotonic()
        self.need = memory.Need(sum(step.memory for step in graph.passes), graph.blocks.chunk_bytes)
        self.earlier_restarts: int | None = None
        if client not in _approved:
            try:
                version = client.run_on_scheduler(pkgutil.resolve_name, "dratio:__version__")
            except (ImportError, AttributeError) as error:
                version = error
            _require_version("The scheduler", version)
            _approved[client] = set()
        self.check()

    def check(self) -> dict[str, Any]:
        self.checked_at = time.monotonic()
        if self.client.status != "running":
            raise CommClosedError
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        patience = parse_timedelta(dask.config.get("dratio.worker-timeout", "10 minutes"))
        if workers:
            self.staffed_at = self.checked_at
        elif failure := getattr(self.client.cluster, "failure", None):
            raise ClusterError(failure)
        elif self.has_new_copies:
            self.has_new_copies = False
            raise _WorkersLostError
        elif self.checked_at - self.staffed_at > patience:
            raise ClusterError(
                f"The cluster has had no workers for {patience:g} s. "
                "Start some, or wait longer with DASK_DRATIO__WORKER_TIMEOUT=1h."
            )
        if new := sorted(workers.keys() - _approved[self.client]):
            found = self.client.run(
                pkgutil.resolve_name, "dratio:__version__", workers=new, on_error="return"
            )
            for address, version in found.items():
                _require_version(f"The worker {address}", version)
            _approved[self.client].update(new)
        for address, worker in workers.items():
            need = memory.required(self.need, worker["nthreads"])
            if 0 < (worker["memory_limit"] or 0) < need:
                raise ClusterError(
                    f"This job needs about {format_bytes(need)} on each worker, and {address} has "
                    f"{format_bytes(worker['memory_limit'])}. Give the workers more memory or "
                    "fewer threads, or use smaller chunks, a lower max_rows or a lower rank."
                )
        return dict(workers)

    def _check_exhaustion(self, workers: dict[str, Any]) -> None:
        """Where the need was put too low, Dask would restart or pause its workers without end."""
        restarts = len(self.client.get_events("worker-restart-memory"))
        if self.earlier_restarts is None:
            self.earlier_restarts = restarts
        restarts -= self.earlier_restarts
        if not workers or not all(map(_is_stuck, workers.values())):
            self.running_at = self.checked_at
        if workers and restarts > len(workers):
            symptom = f"were restarted {restarts} times in one step"
        elif self.checked_at - self.running_at > _PAUSED_SECONDS:
            symptom = f"have been paused for {_PAUSED_SECONDS} s"
        else:
            return
        limit = min(worker["memory_limit"] or 0 for worker in workers.values())
        raise ClusterError(
            f"The workers {symptom} for lack of memory: this job needs more than the "
            f"{format_bytes(limit)} that each has. Give them {format_bytes(2 * limit)}, or use "
            "smaller chunks."
        )

    def _check_if_due(self) -> None:
        if time.monotonic() - self.checked_at > 1:
            self._check_exhaustion(self.check())

    def arrivals(self, pending: dict[Any, Future]) -> Iterator[tuple[Any, Future] | None]:
        """Take the futures out of `pending` as they finish. None comes after a quiet moment."""
        labels: queue.SimpleQueue[Any] = queue.SimpleQueue()

        async def announce(label: Any, future: Future) -> None:
            """`add_done_callback` would start a thread that never ends."""
            try:
                await future.exception()
            finally:
                labels.put(label)

        for label in pending:
            self.loop.add_callback(announce, label, pending[label])
        while pending:
            self._check_if_due()
            try:
                label = labels.get(timeout=0.5)
            except queue.Empty:
                yield None
                continue
            if pending[label].status in ("error", "cancelled"):
                self.check()
                self.result(pending[label])
            yield label, pending.pop(label)

    def result(self, future: Future) -> Any:
        """The value, even if its holder dies first and it has to be made again.

        Dask's own timeout would abandon the transfer, so a slow one would never arrive.
        """

        async def fetch() -> Any:
            return await future

        transfer = asyncio.run_coroutine_threadsafe(fetch(), self.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([transfer], timeout=0.5).done:
                if transfer.cancelled():
                    break
                self._check_if_due()
            return transfer.result()
        finally:
            transfer.cancel()


def submit(client: Client, tasks: dict[Any, Any], keys: list[Any]) -> list[Future]:
    with warnings.catch_warnings():
        # What is large in a graph is in this process, and has no other way to travel.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.get(tasks, keys, sync=False)


def _follow(
    watch: _Watch,
    salvage: Salvage,
    pending: dict[Key, Future],
    report: Callable[[Key, Future], None],
) -> tuple[Any, ...]:
    """Wait for the root of the merge tree, and now and then copy what is finished."""
    unmerged: dict[Key, Future] = {}

    def fetch(node: Key) -> object:
        value = watch.result(unmerged[node])
        watch.has_new_copies = True
        return value

    copy_at = time.monotonic() + _COPY_SECONDS
    for arrival in watch.arrivals(pending):
        if arrival is not None:
            node, future = arrival
            report(node, future)
            for child in salvage.children[node]:
                unmerged.pop(child, None)
            if node == salvage.root or salvage.parents[node] in pending:
                unmerged[node] = future
        if salvage.root in pending and (start := time.monotonic()) > copy_at:
            salvage.copy([key for key in unmerged if unmerged[key].status == "finished"], fetch)
            now = time.monotonic()
            copy_at = now + max(_COPY_SECONDS, 10 * (now - start))
    return watch.result(unmerged[salvage.root])


def _run(
    client: Client, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    watch = _Watch(client, graph)
    saved = {key for key in graph.block_keys if key[1] in done}
    todo = set(graph.block_keys) - saved

    def report(node: Key, future: Future) -> None:
        if node in todo:
            finished(node[1], functools.partial(watch.result, future))

    # The shared node is made first, or idle workers would load chunks that cannot be used yet.
    (shared,) = submit(client, {graph.shared_key: graph.shared_task()}, [graph.shared_key])
    with _cancelled_on_error(client, {graph.shared_key: shared}):
        for _ in watch.arrivals({graph.shared_key: shared}):
            pass
        salvage = Salvage(*graph.tasks(shared, done), graph.block_keys)
        attempts = itertools.count()
        while True:
            tasks, names = salvage.remaining(next(attempts))
            nodes = [node for node in names if node not in saved]
            keys = [names[node] for node in nodes]
            pending = dict(zip(nodes, submit(client, tasks, keys), strict=True))
            with contextlib.suppress(_WorkersLostError), _cancelled_on_error(client, pending):
                return _follow(watch, salvage, pending, report)


@contextlib.contextmanager
def _cancelled_on_error(client: Client, futures: dict[Any, Future]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if client.status == "running":
            client.cancel(list(futures.values()))
        raise


def _run_until_done(
    client: Client, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    """Dask never runs a cancelled task again, so a scheduler that is still there gets new ones."""
    reported: set[int] = set()

    def finished_once(index: int, fetch: Callable[[], Any]) -> None:
        if index not in reported:
            finished(index, fetch)
            reported.add(index)

    for _ in range(_RETRIES):
        try:
            return _run(client, graph, done, finished_once)
        except _CANCELLED:
            graph = Graph(graph.blocks, graph.passes)
    return _run(client, graph, done, finished_once)


def run(
    client: Client, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    try:
        return _run_until_done(client, graph, done, finished)
    except KilledWorker as error:
        raise ClusterError(
            f"Workers died {error.allowed_failures + 1} times while running {error.task}, "
            "most likely for lack of memory or at the end of a batch job's walltime. "
            "Give the workers more, or use smaller chunks."
        ) from error
    except (*_CANCELLED, CommClosedError) as error:
        raise ClusterError(
            "The scheduler went away or cancelled the job. Check the cluster and run it again."
        ) from error
