"""Running a graph on a cluster, while watching that its workers can do the job."""

import asyncio
import concurrent.futures
import pkgutil
import queue
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import dask
from dask.utils import format_bytes, parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

import dratio
from dratio._core.errors import ClusterError
from dratio._engine import memory
from dratio._engine.copies import Copies
from dratio._engine.graph import Graph, Node, Partials, children

_CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)
_RETRIES = 2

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

    def __init__(self, client: Client, graph: Graph, copies: Copies) -> None:
        self.client = client
        self.loop: Any = client.loop
        self.copies, self.earlier_copies = copies, copies.count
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
        elif self.copies.count > self.earlier_copies:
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


def _attempt(
    client: Client,
    graph: Graph,
    done: dict[Node, Partials],
    copies: Copies,
    advance: Callable[[Node], None],
) -> Partials:
    watch = _Watch(client, graph, copies)
    # The shared node is made first, or idle workers would load chunks that cannot be used yet.
    (shared,) = submit(client, {graph.shared_key: graph.shared_task()}, [graph.shared_key])
    pending: dict[Any, Future] = {}
    try:
        for _ in watch.arrivals({graph.shared_key: shared}):
            pass
        tasks, left = graph.tasks(shared, done)
        pending.update(zip(left.values(), submit(client, tasks, list(left)), strict=True))
        root = pending[graph.root]
        for arrival in watch.arrivals(pending):
            if graph.root not in pending:
                break
            if arrival is not None:
                node, future = arrival
                copies.offer(node, children(node, graph.fan_in), partial(watch.result, future))
                advance(node)
            copies.take()
        return cast(Partials, watch.result(root))
    except BaseException:
        if client.status == "running":
            client.cancel([shared, *pending.values()])
        raise
    finally:
        copies.withdraw()


def run(
    client: Client,
    graph: Graph,
    done: dict[Node, Partials],
    copies: Copies,
    advance: Callable[[Node], None],
) -> Partials:
    """Dask never runs a cancelled task again, so each attempt has keys of its own."""
    retries = _RETRIES
    while True:
        try:
            return _attempt(client, graph, done, copies, advance)
        except _WorkersLostError:
            pass
        except KilledWorker as error:
            raise ClusterError(
                f"Workers died {error.allowed_failures + 1} times while running {error.task}, "
                "most likely for lack of memory or at the end of a batch job's walltime. "
                "Give the workers more, or use smaller chunks."
            ) from error
        except (*_CANCELLED, CommClosedError) as error:
            if isinstance(error, CommClosedError) or (retries := retries - 1) < 0:
                raise ClusterError(
                    "The scheduler went away or cancelled the job. Check the cluster and run it "
                    "again."
                ) from error
        graph, done = Graph(graph.blocks, graph.passes), copies.load()
