"""Local threads, and the settings of the whole process that must come back after them."""

import contextlib
import contextvars
import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import dask
import dask.system
import dask.threaded
import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded to be limited.
from threadpoolctl import LibController, ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")
Map: TypeAlias = Callable[..., Iterator[Any]]

INSIDE_TASK = contextvars.ContextVar("dratio_inside_task", default=False)
"""Set while a task runs. Its work must not start tasks or threads of its own."""


@contextlib.contextmanager
def inside_task() -> Iterator[None]:
    token = INSIDE_TASK.set(True)
    try:
        yield
    finally:
        INSIDE_TASK.reset(token)


@functools.cache
def _blas_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: LibController, count: int) -> None:
    """Set a BLAS library's number of threads, in a way that any thread can undo.

    Since 3.8, threadpoolctl lets only the thread that last set OpenBLAS's limit change it.

    A fit may end in another thread than the one that set the limit, so none is left as its owner.
    """
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


def _limit_reaches_other_threads(library: LibController) -> bool:
    with ThreadPoolExecutor(1) as other:
        return bool(other.submit(library.get_num_threads).result() == 1)


class _ProcessSettings:
    """The process-wide settings that overlapping fits share. The last to end restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limits: dict[LibController, int] = {}
        self._filters: list[object] = []

    def enter(self) -> dict[LibController, int]:
        """Limit BLAS to one thread.

        Return the former limits that are private to this thread, as those of OpenMP builds are.
        """
        own_limits = {}
        with self._lock:
            if self._callers == 0:
                self._filters = list(warnings.filters)
            for library in _blas_libraries():
                count = library.get_num_threads()
                if count in (None, 1):
                    continue
                _set_threads(library, 1)
                if _limit_reaches_other_threads(library):
                    self._limits[library] = count
                else:
                    own_limits[library] = count
            self._callers += 1
        return own_limits

    def leave(self, own_limits: dict[LibController, int]) -> None:
        with self._lock:
            self._callers -= 1
            limits = own_limits
            if self._callers == 0:
                limits = own_limits | self._limits
                self._limits = {}
                self._drop_new_filters()
            for library, count in limits.items():
                if library.get_num_threads() == 1:  # Otherwise the user has chosen anew.
                    _set_threads(library, count)

    def _drop_new_filters(self) -> None:
        """Remove the warning filters that were added during the fits.

        `catch_warnings`, which scikit-learn and pandas use, leaks filters between threads.
        """
        kept = [entry for entry in warnings.filters if entry in self._filters]
        if len(kept) < len(warnings.filters):
            warnings.resetwarnings()
            warnings.filters.extend(kept)  # type: ignore[attr-defined]


_settings = _ProcessSettings()


@contextlib.contextmanager
def single_blas() -> Iterator[None]:
    """Give BLAS one thread, so that tasks and not BLAS fill the cores.

    Afterwards the limits and the warning filters are as they were, however callers overlapped.
    """
    own_limits = _settings.enter()
    try:
        yield
    finally:
        _settings.leave(own_limits)


def _thread_count() -> int:
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


@contextlib.contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(_thread_count())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def threaded_get(tasks: Any, keys: Any, **options: Any) -> Any:
    """Dask's threaded scheduler, on threads that end with the call. Dask's own pool never ends."""
    if dask.config.get("pool", None) is not None:
        return dask.threaded.get(tasks, keys, **options)
    with _pool() as pool:
        return dask.threaded.get(tasks, keys, pool=pool, **options)


@contextlib.contextmanager
def local_map() -> Iterator[Map]:
    """`map` on as many local threads as Dask would use, for work on bounded samples."""
    serial = INSIDE_TASK.get() or dask.config.get("scheduler", None) in ("sync", "synchronous")
    if serial or _thread_count() == 1:
        yield map
        return
    with _pool() as pool:
        yield pool.map


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with local_map() as spread:
        return list(spread(function, items))
