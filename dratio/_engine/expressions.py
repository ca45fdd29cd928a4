"""Calculations on each row's values that are written down now, and run later on each chunk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dratio._core.records import record
from dratio._engine.blocks import Loadable


@dataclass(frozen=True, eq=False)
class Leaf:
    """An input of an expression: values for each row that are stored or read."""

    chunks: Loadable


@dataclass(frozen=True, eq=False)
class Call:
    """A function of leaves, of other calls and of constants."""

    function: Callable[..., object]
    arguments: tuple[object, ...]


@record
class _Slot:
    number: int


@record
class Program:
    """Some expressions as a list of steps, in which whatever they share is computed once.

    The first slots hold a chunk of each leaf, and each step fills the next one.
    """

    steps: tuple[tuple[Callable[..., object], tuple[object, ...]], ...]
    spent: tuple[tuple[int, ...], ...]
    """The slots that are no longer needed after each step."""
    results: tuple[object, ...]

    def __call__(self, *leaves: object) -> list[Any]:
        slots = list(leaves)

        def values(arguments: Sequence[object]) -> list[object]:
            return [slots[each.number] if isinstance(each, _Slot) else each for each in arguments]

        with np.errstate(all="ignore"):  # The caller's own setting cannot reach a task.
            for (function, arguments), spent in zip(self.steps, self.spent, strict=True):
                slots.append(function(*values(arguments)))
                for number in spent:
                    slots[number] = None
        return values(self.results)


def _in_order(expressions: Sequence[object]) -> list[Leaf | Call]:
    """List each leaf and call once, after everything that it depends on."""
    found: dict[Leaf | Call, None] = {}
    stack = [(each, False) for each in reversed(expressions)]
    while stack:
        node, is_ready = stack.pop()
        if not isinstance(node, Leaf | Call) or node in found:
            continue
        if is_ready or isinstance(node, Leaf):
            found[node] = None
        else:
            stack += [(node, True), *((each, False) for each in reversed(node.arguments))]
    return list(found)


def compiled(expressions: Sequence[object]) -> tuple[Program, list[Loadable]]:
    """The program that computes these expressions, and the chunks that it takes."""
    nodes = _in_order(expressions)
    leaves = [node for node in nodes if isinstance(node, Leaf)]
    calls = [node for node in nodes if isinstance(node, Call)]
    slots = {node: _Slot(number) for number, node in enumerate([*leaves, *calls])}

    def placed(arguments: Sequence[object]) -> tuple[object, ...]:
        return tuple(slots[each] if isinstance(each, Leaf | Call) else each for each in arguments)

    steps = tuple((call.function, placed(call.arguments)) for call in calls)
    uses = [*(arguments for _, arguments in steps), results := placed(expressions)]
    last = {each.number: k for k, own in enumerate(uses) for each in own if isinstance(each, _Slot)}
    spent: list[list[int]] = [[] for _ in uses]
    for number, step in last.items():
        spent[step].append(number)
    return Program(steps, tuple(map(tuple, spent[:-1])), results), [leaf.chunks for leaf in leaves]
