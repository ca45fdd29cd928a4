"""Running a graph on a cluster, while watching that its workers can do the job."""

import asyncio
import concurrent.futures
import contextlib
import pkgutil
import queue
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TypeVar, cast

import dask
from dask.base import normalize_token
from dask.utils import format_bytes, parse_timedelta
from distributed import Client, Future, KilledWorker, rejoin, secede
from distributed.comm import CommClosedError

import dratio
from dratio._core.errors import ClusterError
from dratio._engine import memory, progress
from dratio._engine.copies import Copies
from dratio._engine.graph import Graph, Node, Partials, children

Result = TypeVar("Result")

_CANCELLED = (asyncio.CancelledError, concurrent.futures.CancelledError)
_RETRIES = 2

_PAUSED_SECONDS = 30
"""Workers that are all paused and idle for this long have nothing left to spill to disk."""

_approved: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()
_workers = weakref.WeakKeyDictionary[Client, tuple[float, dict[str, Any]]]()
"""Each scheduler's last report on its workers, and its time. Short passes in a row share one."""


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


@contextlib.contextmanager
def _asking_the_scheduler() -> Iterator[None]:
    """Report a system error inside as a failure of the connection, and not of a file."""
    try:
        yield
    except (OSError, TimeoutError) as error:
        raise ClusterError(
            f"The scheduler went away or stopped answering ({error or 'no reply'}). Check the "
            "cluster and run the job again."
        ) from error


class _Watch:
    """Checks the cluster before a run and once a second during it."""

    @_asking_the_scheduler()
    def __init__(self, client: Client, need: memory.Need, copies: Copies) -> None:
        self.client = client
        self.loop: Any = client.loop
        self.copies, self.earlier_copies = copies, copies.count
        self.staffed_at = self.running_at = time.monotonic()
        self.need = need
        self.first_workers: set[str] = set()
        self.is_all_new = False
        """Whether every worker that was there at the start has gone."""
        self.earlier_restarts: int | None = None
        if client not in _approved:
            try:
                version = client.run_on_scheduler(pkgutil.resolve_name, "dratio:__version__")
            except (ImportError, AttributeError) as error:
                version = error
            _require_version("The scheduler", version)
            _approved[client] = set()
        self.check(may_reuse=True)

    @_asking_the_scheduler()
    def check(self, may_reuse: bool = False) -> dict[str, Any]:
        self.checked_at = time.monotonic()
        if self.client.status != "running":
            raise CommClosedError("the connection is closed")
        asked_at, workers = _workers.get(self.client, (0.0, {}))
        if not (may_reuse and workers and self.checked_at - asked_at < 1):
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
            _workers[self.client] = self.checked_at, workers
        self.first_workers = self.first_workers or set(workers)
        self.is_all_new = bool(self.first_workers) and self.first_workers.isdisjoint(workers)
        patience = parse_timedelta(dask.config.get("dratio.worker-timeout", "10 minutes"))
        if self.is_all_new and self.copies.count > self.earlier_copies:
            raise _WorkersLostError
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
                    f"This job needs about {memory.written(need)} on each worker, and {address} "
                    f"has {format_bytes(worker['memory_limit'])}. Give the workers more memory or "
                    "fewer threads, or use smaller chunks."
                )
        return dict(workers)

    @_asking_the_scheduler()
    def _check_exhaustion(self, workers: dict[str, Any]) -> None:
        """Raise an error if the workers keep restarting, or stay paused, for lack of memory.

        Dask would otherwise go on for ever when the job's need was underestimated.
        """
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
        """Yield futures as they finish, and take them out of `pending`.

        After a short wait in which none finishes, yield None.
        """
        labels: queue.SimpleQueue[Any] = queue.SimpleQueue()

        async def announce(label: Any, future: Future) -> None:
            """Report that a future has ended. `add_done_callback` would leave a thread behind."""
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
        """Fetch a future's value, even if its worker dies first and it has to be made again.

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


class _Unhashed(dict[Any, Any]):
    """A graph with a random name. Hashing all of it would take Dask longer than sending it."""


normalize_token.register(_Unhashed, lambda _: uuid.uuid4().hex)


def submit(client: Client, tasks: dict[Any, Any], keys: list[Any]) -> list[Future]:
    with warnings.catch_warnings():
        # What is large in a graph is in this process, and has no other way to travel.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.get(_Unhashed(tasks), keys, sync=False)


@contextlib.contextmanager
def _cancelled_on_failure(client: Client, futures: Callable[[], list[Future]]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        is_unreachable = isinstance(error.__cause__, OSError) and isinstance(error, ClusterError)
        if client.status == "running" and not is_unreachable:
            with contextlib.suppress(OSError):
                client.cancel(futures())
        raise


def _attempt(
    client: Client,
    graph: Graph,
    done: dict[Node, Partials],
    copies: Copies,
    advance: Callable[[Node], None],
) -> Partials:
    need = memory.Need(sum(step.memory for step in graph.passes), graph.blocks.chunk_bytes)
    watch, pending = _Watch(client, need, copies), dict[Any, Future]()
    shared: list[Future] = []
    try:
        with _cancelled_on_failure(client, lambda: [*shared, *pending.values()]):
            if not graph.is_light:  # Idle workers would load chunks that cannot be used yet.
                shared += submit(
                    client, {graph.shared_key: graph.shared_task()}, [graph.shared_key]
                )
                for _ in watch.arrivals({graph.shared_key: shared[0]}):
                    pass
            tasks, left = graph.tasks(shared[0] if shared else graph.shared_task(), done)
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
    finally:
        copies.withdraw()


@contextlib.contextmanager
def _off_the_workers_thread() -> Iterator[None]:
    """A fit inside a user's task gives up its thread while it waits, so that its own tasks run."""
    try:
        secede()
    except (ValueError, KeyError):  # This is no worker's thread, or it was given up before.
        has_seceded = False
    else:
        has_seceded = True
    try:
        yield
    finally:
        if has_seceded:
            rejoin()


@_off_the_workers_thread()
def _retried(attempt: Callable[[], Result]) -> Result:
    """Run an attempt again if the scheduler cancels it.

    Dask never reruns a cancelled task, so each attempt must have keys of its own.
    """
    retries = _RETRIES
    while True:
        try:
            return attempt()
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


def run(
    client: Client,
    graph: Graph,
    done: dict[Node, Partials],
    copies: Copies,
    advance: Callable[[Node], None],
) -> Partials:
    """Run a pass on the cluster. If all workers are lost, resume from the client's copies."""
    starts = chain([done], iter(copies.load, None))
    return _retried(
        lambda: _attempt(
            client, Graph(graph.blocks, graph.passes, graph.is_light), next(starts), copies, advance
        )
    )


def keep(
    client: Client,
    name: str,
    described: Callable[[], tuple[dict[Any, Any], list[Any]]],
    need: memory.Need,
    may_give_up: bool,
) -> list[Future] | None:
    """Compute some keys of a graph, and leave their values on the workers.

    It may give up, with None, if every worker is replaced before the work is done.
    """

    def attempt() -> list[Future] | None:
        tasks, keys = described()
        watch, futures = _Watch(client, need, Copies(None)), submit(client, tasks, keys)
        with (
            _cancelled_on_failure(client, lambda: futures),
            progress.one_pass(name, len(keys), ()) as advance,
        ):
            for arrival in watch.arrivals(dict(enumerate(futures))):
                if may_give_up and watch.is_all_new:
                    client.cancel(futures)
                    return None
                if arrival is not None:
                    advance(range(arrival[0], arrival[0] + 1))
        return futures

    return _retried(attempt)
