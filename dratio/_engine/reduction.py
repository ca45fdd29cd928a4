"""A reduction: the only way in which rows are read."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from dratio._core.records import Array, Block, Matrix

Shared = TypeVar("Shared")
Part = TypeVar("Part")
Result = TypeVar("Result")

FAN_IN = 8


@dataclass(frozen=True)
class Reduction(Generic[Shared, Part, Result]):
    """The functions are module-level, or partials of such, and change no argument."""

    name: str
    prepare: Callable[[], Shared]
    """Makes what every block needs, once, in a task. It is the place for large inputs."""
    on_block: Callable[[Shared, Block], Part | None]
    """Runs in a task for each block. None is the identity."""
    merge: Callable[[Part, Part], Part]
    """Joins parts in the order of their blocks, in a fixed tree of tasks."""
    finish: Callable[[Part], Result]
    """Runs on the client."""
    memory: int = 0
    """Bytes that a worker needs beyond the chunk."""
    fan_in: int = FAN_IN


AnyReduction: TypeAlias = Reduction[Any, Any, Any]


def unchanged(value: Part) -> Part:
    return value


def tupled(*values: object) -> tuple[object, ...]:
    return values


def given(value: Shared) -> Callable[[], Shared]:
    """The `prepare` of a shared value that is ready as it is."""
    return partial(unchanged, value)


def join(a: list[Part], b: list[Part]) -> list[Part]:
    """The merge that keeps every block's part, in order."""
    return a + b


def _apply(function: Callable[[Matrix], Array], block: Block) -> list[Array]:
    return [function(block.rows)]


def per_row(
    name: str, function: Callable[[Matrix], Array]
) -> Reduction[Callable[[Matrix], Array], list[Array], Array]:
    """A function's value at each row."""
    return Reduction(name, given(function), _apply, join, np.concatenate)
