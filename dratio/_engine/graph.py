"""The one graph shape: a shared node, a task for each chunk, and a fixed merge tree."""

import functools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._core.records import Block
from dratio._engine.blocks import Blocks

_FAN_IN = 8


@dataclass(frozen=True)
class Pass:
    """A reduction over the blocks of a sample. The functions must change no argument."""

    name: str
    on_block: Callable[[Any, Block], Any]
    merge: Callable[[Any, Any], Any]
    given: Any = None
    """What every block needs, or what `prepare` makes it from."""
    prepare: Callable[[Any], Any] | None = None
    memory: int = 0
    """Bytes that a worker needs beyond the chunk."""
    fan_in: int = _FAN_IN


def _share(
    prepares: Sequence[Callable[[Any], Any] | None], given: Sequence[Any]
) -> tuple[Any, ...]:
    return tuple(x if step is None else step(x) for step, x in zip(prepares, given, strict=True))


def _work(
    steps: tuple[Any, ...],
    shared: tuple[Any, ...],
    rows: Any,
    weights: Any,
    index: int,
    offset: int,
) -> tuple[Any, ...] | None:
    convert, *on_blocks = steps
    block = convert(Block(rows, weights, index, offset))
    if block.size == 0:
        return None
    return tuple(step(x, block) for step, x in zip(on_blocks, shared, strict=True))


def _fuse(merges: tuple[Any, ...], *parts: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Merge in order. None is the identity, for a whole block or for one pass."""
    present = [part for part in parts if part is not None]
    fused = []
    for number, merge in enumerate(merges):
        values = [part[number] for part in present if part[number] is not None]
        fused.append(functools.reduce(merge, values) if values else None)
    return tuple(fused)


def task_count(chunks: int) -> int:
    """The shared node, the chunks' tasks and the merge tree."""
    total, level = 1 + chunks, max(chunks, 2)
    while level > 1:
        level = -(-level // _FAN_IN)
        total += level
    return total


class Graph:
    """The tasks of some passes that read each block together."""

    def __init__(self, blocks: Blocks, passes: Sequence[Pass]) -> None:
        self.blocks, self.passes = blocks, passes
        self._token = uuid.uuid4().hex
        self.shared_key = self._name("shared")
        self.block_keys = [(self._name(passes[0].name), i) for i in range(len(blocks))]

    def _name(self, stage: str) -> str:
        return f"dratio_{stage}-{self._token}"

    def shared_task(self) -> Task:
        """A task and not scattered data, so that it can be made again if its holders die."""
        given = DataNode(None, [step.given for step in self.passes])
        return Task(
            self.shared_key, _share, DataNode(None, [s.prepare for s in self.passes]), given
        )

    def tasks(self, shared: Any, done: dict[int, Any]) -> tuple[dict[Any, Any], Any]:
        """All tasks and the final key. `shared` is that node's entry; `done` has saved parts."""
        blocks = self.blocks
        tasks = {**blocks.chunks.graph, **(blocks.weights.graph if blocks.weights else {})}
        tasks[self.shared_key] = shared
        steps = DataNode(None, (blocks.convert, *(step.on_block for step in self.passes)))
        for (i, key), offset in zip(enumerate(self.block_keys), blocks.offsets(), strict=True):
            if i in done:
                tasks[key] = DataNode(key, done[i])
                continue
            inputs = blocks.chunks.nodes[i], blocks.weights.nodes[i] if blocks.weights else None
            tasks[key] = Task(key, _work, steps, TaskRef(self.shared_key), *inputs, i, offset)
        merges = DataNode(None, tuple(step.merge for step in self.passes))
        level, depth, fan_in = self.block_keys, 0, self.passes[0].fan_in
        while depth == 0 or len(level) > 1:
            groups = [level[i : i + fan_in] for i in range(0, len(level), fan_in)] or [[]]
            level = [(self._name(f"fuse{depth}"), i) for i in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                tasks[key] = Task(key, _fuse, merges, *map(TaskRef, group))
            depth += 1
        return cull(tasks, [level[0]])[0], level[0]
