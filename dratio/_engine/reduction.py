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
    """A pass over the rows: a function of each block, and a way to merge the results.

    Its functions are module-level, or partials of such, and change no argument.
    """

    name: str
    prepare: Callable[[], Shared]
    """Makes what every block needs, once, in a task. Large inputs belong here."""
    on_block: Callable[[Shared, Block], Part | None]
    """Gives a block's partial result, in a task. A result of None is skipped in merging."""
    merge: Callable[[Part, Part], Part]
    """Merges two partial results, in the order of their blocks, in a fixed tree of tasks."""
    finish: Callable[[Part], Result]
    """Turns the merged result into the final one, on the client."""
    memory: int = 0
    """Bytes that a worker needs beyond the chunk."""
    fan_in: int = FAN_IN


AnyReduction: TypeAlias = Reduction[Any, Any, Any]


def unchanged(value: Part) -> Part:
    return value


def tupled(*values: object) -> tuple[object, ...]:
    return values


def given(value: Shared) -> Callable[[], Shared]:
    """Return the value unchanged. This is the `prepare` of a shared value that needs no work."""
    return partial(unchanged, value)


def join(a: list[Part], b: list[Part]) -> list[Part]:
    """Merge two partial results by keeping both, in order."""
    return a + b


def _apply(function: Callable[[Matrix], Array], block: Block) -> list[Array]:
    return [function(block.rows)]


def per_row(
    name: str, function: Callable[[Matrix], Array]
) -> Reduction[Callable[[Matrix], Array], list[Array], Array]:
    """The reduction that gathers a function's value at each row."""
    return Reduction(name, given(function), _apply, join, np.concatenate)
