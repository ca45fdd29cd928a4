"""A sample as a list of chunks that are loaded only inside tasks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef

from dratio._core.records import Array, Block, Matrix
from dratio._engine.reduction import unchanged
from dratio._engine.threads import inside_task

_UNKNOWN_STRIDE = 2**40


@dataclass(frozen=True)
class Chunks:
    """One graph expression for each chunk, and the graph that they refer to."""

    nodes: Sequence[Any]
    graph: Mapping[Any, Any] = field(default_factory=dict)

    @classmethod
    def of_values(cls, values: Sequence[Any]) -> "Chunks":
        return cls([DataNode(None, value) for value in values])

    @classmethod
    def of_loaders(cls, loaders: Sequence[Callable[[], Any]]) -> "Chunks":
        return cls([Task(None, loader) for loader in loaders])

    @classmethod
    def of_delayed(cls, parts: Sequence[Any]) -> "Chunks":
        """The result of a Dask collection's `to_delayed`.

        A chunk's last task is nested in the task that consumes it. The chunk then never waits in
        a worker's memory or crosses the network, and the scheduler has half as much to do.
        """
        graph = dict(parts[0].dask) if len(parts) else {}
        nodes = []
        for part in parts:
            node = graph[part.key]
            while isinstance(node, Alias) and node.target != node.key and node.target in graph:
                node = graph[node.target]
            nodes.append(node if isinstance(node, Task) else TaskRef(part.key))
        return cls(nodes, graph)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(node, DataNode) for node in self.nodes)


@inside_task()
def _loaded(
    convert: Callable[[Block], Block], rows: Matrix, weights: Array | None, index: int, offset: int
) -> Block | None:
    block = convert(Block(rows, weights, index, offset))
    return block if block.size else None


@dataclass(frozen=True)
class Blocks:
    """Chunks of rows with their design weights. `convert` checks each one inside its task."""

    side: str
    chunks: Chunks
    sizes: Sequence[int] | None = None
    weights: Chunks | None = None
    convert: Callable[[Block], Block] = unchanged
    chunk_bytes: int = 0
    """The size of the largest chunk, or 0 if it is not known."""
    verify: Callable[[], None] | None = None
    """Raises an error if a file that the chunks are read from has changed."""

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around a read. A file that has changed is the true cause of any other error."""
        verify = self.verify or (lambda: None)
        try:
            yield
        except Exception:
            verify()
            raise
        verify()

    @classmethod
    def numbered(cls, side: str, count: int) -> "Blocks":
        """Blocks of one blank row, for a pass whose tasks need only their own number."""
        return cls(side, Chunks.of_values([np.zeros(1)] * count))

    def __len__(self) -> int:
        return len(self.chunks.nodes)

    @property
    def rows(self) -> int | None:
        return None if self.sizes is None else sum(self.sizes)

    def offsets(self) -> list[int]:
        return [0, *accumulate(self.sizes or [_UNKNOWN_STRIDE] * len(self))][:-1]

    @property
    def in_memory(self) -> bool:
        return self.chunks.in_memory

    def loaded(self) -> Chunks:
        """An expression for each converted block, which gives None if the block has no rows."""
        convert, weights = DataNode(None, self.convert), self.weights or Chunks([None] * len(self))
        inputs = zip(
            self.chunks.nodes, weights.nodes, range(len(self)), self.offsets(), strict=True
        )
        nodes = [Task(None, _loaded, convert, *arguments) for arguments in inputs]
        return Chunks(nodes, {**self.chunks.graph, **weights.graph})
