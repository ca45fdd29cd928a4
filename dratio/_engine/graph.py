"""The shape of every pass's graph.

It has one shared node, a task for each run of chunks, and a fixed tree of merges.
"""

import functools
import uuid
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._engine.blocks import Loadable, runs_of
from dratio._engine.reduction import FAN_IN, AnyReduction
from dratio._engine.threads import inside_task, single_blas

Partials: TypeAlias = tuple[object, ...]
"""One partial result for each of the reductions that share a read."""
Node: TypeAlias = range
"""A node of the merge tree, as the runs of chunks that it stands for."""


class Input(Loadable, Protocol):
    """What a pass reads: a sample's blocks, values for each row, or parts that workers keep."""

    @property
    def chunk_bytes(self) -> int: ...

    @property
    def runs(self) -> Sequence[range]:
        """The chunks that each task takes in turn."""


def _in_turn(nodes: Sequence[Any], keys: Sequence[Any], *values: object) -> Iterator[object]:
    inputs = dict(zip(keys, values, strict=True))
    return (inputs[node.key] if isinstance(node, TaskRef) else node(inputs) for node in nodes)


def one_by_one(nodes: Sequence[Any]) -> Task:
    """An expression that yields these chunks in turn, so that a task holds only one at a time."""
    needs = ([node.key] if isinstance(node, TaskRef) else node.dependencies for node in nodes)
    keys = list(dict.fromkeys(key for own in needs for key in own))
    return Task(None, _in_turn, DataNode(None, nodes), DataNode(None, keys), *map(TaskRef, keys))


@single_blas()
def _share(prepares: Sequence[Callable[[], object]]) -> Partials:
    return tuple(prepare() for prepare in prepares)


@inside_task()
@single_blas()
def _work(on_blocks: tuple[Any, ...], shared: Partials, block: object) -> Partials:
    pairs = zip(on_blocks, shared, strict=True)
    return tuple(None if block is None else step(own, block) for step, own in pairs)


@inside_task()
def _fuse(merges: tuple[Any, ...], *parts: Partials) -> Partials:
    """Merge each reduction's partial results in order, skipping any that is None."""
    fused = []
    for number, merge in enumerate(merges):
        values = [part[number] for part in parts if part[number] is not None]
        fused.append(functools.reduce(merge, values) if values else None)
    return tuple(fused)


def _work_on_run(
    on_blocks: tuple[Any, ...], merges: tuple[Any, ...], shared: Partials, blocks: Iterator[object]
) -> Partials:
    parts = map(functools.partial(_work, on_blocks, shared), blocks)
    return functools.reduce(functools.partial(_fuse, merges), parts)


def is_within(node: Node, other: Node) -> bool:
    return other.start <= node.start and node.stop <= other.stop


def children(node: Node, fan_in: int) -> list[Node]:
    width = 1
    while width * fan_in < len(node):
        width *= fan_in
    return [node[i : i + width] for i in range(0, len(node), width)] if len(node) > 1 else []


def nodes_from(top: Node, fan_in: int, done: Container[Node] = ()) -> list[Node]:
    """List the merge tree's nodes, parents first, without those below a finished node."""
    nodes = [top]
    for node in nodes:
        if node not in done:
            nodes += children(node, fan_in)
    return nodes


def task_count(chunks: int) -> int:
    """The number of tasks in a pass: the shared node, the chunks' tasks and the merges."""
    return 1 + len(nodes_from(range(len(runs_of(chunks))), FAN_IN))


class Graph:
    """The tasks of some reductions that read each block together."""

    def __init__(
        self, blocks: Input, passes: Sequence[AnyReduction], is_light: bool = False
    ) -> None:
        self.blocks, self.passes, self._runs = blocks, passes, blocks.runs
        self.is_light = is_light
        self.root, self.fan_in = range(len(self._runs)), passes[0].fan_in
        self._token = uuid.uuid4().hex
        self.shared_key = f"dratio_shared-{self._token}"

    def key(self, node: Node) -> tuple[str, int, int]:
        name = self.passes[0].name if len(node) == 1 else "fuse"
        return f"dratio_{name}-{self._token}", node.start, node.stop

    def shared_task(self) -> Task:
        """The task that makes the shared values.

        Unlike scattered data, it can be run again if the workers that hold its result die.
        """
        prepares = DataNode(None, [step.prepare for step in self.passes])
        return Task(self.shared_key, _share, prepares)

    def of_one_chunk(self) -> Partials:
        """Compute the result without a graph, for a single chunk that is in this process."""
        (chunk,) = self.blocks.loaded().nodes
        shared = _share([step.prepare for step in self.passes])
        return _work(tuple(step.on_block for step in self.passes), shared, chunk())

    def tasks(
        self, shared: Any, done: Mapping[Node, Partials]
    ) -> tuple[dict[Any, Any], dict[Any, Node]]:
        """All tasks, and the nodes that are left, by key. `shared` is that node's entry."""
        chunks = self.blocks.loaded()
        tasks, left = {**chunks.graph, self.shared_key: shared}, {}
        steps = DataNode(None, tuple(step.on_block for step in self.passes))
        merges = DataNode(None, tuple(step.merge for step in self.passes))
        for node in reversed(nodes_from(self.root, self.fan_in, done)):
            key = self.key(node)
            if node in done:
                tasks[key] = DataNode(key, done[node])
                continue
            inputs: tuple[Any, ...]
            if len(node) > 1:
                inputs = _fuse, merges, *(TaskRef(self.key(c)) for c in children(node, self.fan_in))
            elif len(own := [chunks.nodes[k] for k in self._runs[node.start]]) == 1:
                inputs = _work, steps, TaskRef(self.shared_key), own[0]
            else:
                inputs = _work_on_run, steps, merges, TaskRef(self.shared_key), one_by_one(own)
            tasks[key], left[key] = Task(key, *inputs), node
        return cull(tasks, [self.key(self.root)])[0], left
