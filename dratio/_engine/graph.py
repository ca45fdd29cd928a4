"""The one graph shape: a shared node, a task for each chunk, and a fixed merge tree."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._core.records import Array, Block, Matrix
from dratio._engine.blocks import Blocks
from dratio._engine.reduction import FAN_IN, AnyReduction
from dratio._engine.threads import inside_task

Parts: TypeAlias = tuple[object, ...]
"""One part for each reduction of a read."""


def _share(prepares: Sequence[Callable[[], object]]) -> Parts:
    return tuple(prepare() for prepare in prepares)


@inside_task()
def _work(
    steps: tuple[Any, ...],
    shared: Parts,
    rows: Matrix,
    weights: Array | None,
    index: int,
    offset: int,
) -> Parts | None:
    convert, *on_blocks = steps
    block = convert(Block(rows, weights, index, offset))
    if block.size == 0:
        return None
    return tuple(step(x, block) for step, x in zip(on_blocks, shared, strict=True))


@inside_task()
def _fuse(merges: tuple[Any, ...], *parts: Parts | None) -> Parts | None:
    """Merge in order. None is the identity, for a whole block or for one reduction."""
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
        level = -(-level // FAN_IN)
        total += level
    return total


class Graph:
    """The tasks of some reductions that read each block together."""

    def __init__(self, blocks: Blocks, passes: Sequence[AnyReduction]) -> None:
        self.blocks, self.passes = blocks, passes
        self._token = uuid.uuid4().hex
        self.shared_key = self._name("shared")
        self.block_keys = [(self._name(passes[0].name), i) for i in range(len(blocks))]

    def _name(self, stage: str) -> str:
        return f"dratio_{stage}-{self._token}"

    def shared_task(self) -> Task:
        """A task and not scattered data, so that it can be made again if its holders die."""
        prepares = DataNode(None, [step.prepare for step in self.passes])
        return Task(self.shared_key, _share, prepares)

    def tasks(self, shared: Any, done: dict[int, Parts]) -> tuple[dict[Any, Any], Any]:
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
