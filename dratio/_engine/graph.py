"""The one graph shape: a shared node, a task for each chunk, and a fixed merge tree."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._engine.blocks import Chunks
from dratio._engine.reduction import FAN_IN, AnyReduction
from dratio._engine.threads import inside_task

Partials: TypeAlias = tuple[object, ...]
"""One part for each reduction of a read."""


class Input(Protocol):
    """What a graph has one task for each of: a sample's blocks, or parts that workers keep."""

    @property
    def chunk_bytes(self) -> int: ...

    @property
    def in_memory(self) -> bool: ...

    def __len__(self) -> int: ...

    def loaded(self) -> Chunks: ...


def _share(prepares: Sequence[Callable[[], object]]) -> Partials:
    return tuple(prepare() for prepare in prepares)


@inside_task()
def _work(on_blocks: tuple[Any, ...], shared: Partials, block: object) -> Partials | None:
    if block is None:
        return None
    return tuple(step(x, block) for step, x in zip(on_blocks, shared, strict=True))


@inside_task()
def _fuse(merges: tuple[Any, ...], *parts: Partials | None) -> Partials | None:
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

    def __init__(self, blocks: Input, passes: Sequence[AnyReduction]) -> None:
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

    def tasks(self, shared: Any, done: dict[int, Partials]) -> tuple[dict[Any, Any], Any]:
        """All tasks and the final key. `shared` is that node's entry; `done` has saved parts."""
        chunks = self.blocks.loaded() if len(done) < len(self.blocks) else Chunks([])
        tasks = {**chunks.graph, self.shared_key: shared}
        steps = DataNode(None, tuple(step.on_block for step in self.passes))
        for i, key in enumerate(self.block_keys):
            if i in done:
                tasks[key] = DataNode(key, done[i])
            else:
                tasks[key] = Task(key, _work, steps, TaskRef(self.shared_key), chunks.nodes[i])
        merges = DataNode(None, tuple(step.merge for step in self.passes))
        level, depth, fan_in = self.block_keys, 0, self.passes[0].fan_in
        while depth == 0 or len(level) > 1:
            groups = [level[i : i + fan_in] for i in range(0, len(level), fan_in)] or [[]]
            level = [(self._name(f"fuse{depth}"), i) for i in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                tasks[key] = Task(key, _fuse, merges, *map(TaskRef, group))
            depth += 1
        return cull(tasks, [level[0]])[0], level[0]
