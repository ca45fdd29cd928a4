"""The memory that a job needs. `--dry-run` and the check of the workers use the same figure."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from dataclasses import dataclass

_IDLE_BYTES = 350 * 2**20
"""What a worker holds with the libraries and compiled code loaded, and no data."""
_USABLE_SHARE = 0.8
"""Beyond this share of its limit, a Dask worker pauses."""
_STEP = 50_000_000
_COPIES_OF_A_CHUNK = 2
"""A task holds each chunk twice: as it is stored, and as it is encoded."""


def rounded_up(size: float) -> int:
    return _STEP * math.ceil(size / _STEP)


def written(size: int) -> str:
    """Format a size as a cluster's `memory` setting takes it, without rounding it down."""
    return f"{size / 1e9:g}GB" if size >= 1e9 else f"{size / 1e6:g}MB"


@dataclass(frozen=True)
class Need:
    shared: int = 0
    """Bytes that a worker's threads share."""
    chunk: int = 0
    """Bytes of the largest chunk or part, of which each thread has one."""
    task: int = 0
    """Bytes that each running task holds in addition to its chunk."""

    def on_worker(self, threads: int) -> int:
        """The least memory limit under which the worker keeps going."""
        each = _COPIES_OF_A_CHUNK * self.chunk + self.task
        return rounded_up((_IDLE_BYTES + self.shared + threads * each) / _USABLE_SHARE)


_EXPECTED: contextvars.ContextVar[tuple[Need, ...]] = contextvars.ContextVar("needs", default=())


@contextlib.contextmanager
def expected(need: Need) -> Iterator[None]:
    """Declare a later pass's need, so that the first pass already refuses workers that lack it."""
    token = _EXPECTED.set((*_EXPECTED.get(), need))
    try:
        yield
    finally:
        _EXPECTED.reset(token)


def required(of_pass: Need, threads: int) -> int:
    return max(need.on_worker(threads) for need in (of_pass, *_EXPECTED.get()))
