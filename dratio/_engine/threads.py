"""One BLAS thread for each task, so that tasks and not BLAS fill the cores."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import dask.system
import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be limited.
from threadpoolctl import ThreadpoolController

INSIDE_TASK = contextvars.ContextVar("dratio_inside_task", default=False)
"""Set while a task runs a whole fit, which must then not start tasks or threads of its own."""

_lock = threading.Lock()
_holders: list[Any] = []


@contextlib.contextmanager
def inside_task() -> Iterator[None]:
    token = INSIDE_TASK.set(True)
    try:
        yield
    finally:
        INSIDE_TASK.reset(token)


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def single_blas() -> Iterator[None]:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""
    with _lock:
        _holders.append(None if _holders else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if (limit := _holders.pop()) is not None:
                limit.restore_original_limits()


def parallel_map(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """`map` on as many local threads as Dask would use, for work on bounded samples."""
    serial = INSIDE_TASK.get() or dask.config.get("scheduler", None) in ("sync", "synchronous")
    workers = 1 if serial else dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    if workers == 1:
        return list(map(function, items))
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
