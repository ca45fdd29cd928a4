"""A sample as a list of chunks that are loaded only inside tasks."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef

from dratio._core.records import Array, Block, Matrix
from dratio._engine.reduction import tupled, unchanged
from dratio._engine.threads import inside_task

_UNKNOWN_STRIDE = 2**40
_MOST_SINGLE_CHUNKS = 1024


def runs_of(chunks: int) -> list[range]:
    """Divide the chunks into runs, each of which one task reads in turn.

    With many chunks, the number of runs grows only with their square root.
    """
    size = max(1, math.ceil(math.sqrt(chunks / _MOST_SINGLE_CHUNKS)))
    return [range(chunks)[start : start + size] for start in range(0, chunks, size)]


class Loadable(Protocol):
    """Anything that can give its chunks when a pass needs them."""

    @property
    def in_memory(self) -> bool: ...

    def __len__(self) -> int: ...

    def loaded(self) -> "Chunks": ...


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
        """Make chunks from the result of a Dask collection's `to_delayed`.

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

    def __len__(self) -> int:
        return len(self.nodes)

    def loaded(self) -> "Chunks":
        return self


@dataclass(frozen=True)
class Zipped:
    """A function of the matching chunks of several inputs. It is applied inside each task."""

    function: Callable[..., object]
    inputs: Sequence[Loadable]
    chunk_bytes: int = 0
    is_local: bool = False
    """Whether the inputs are in this process, which their expressions do not show."""

    @property
    def in_memory(self) -> bool:
        return self.is_local or all(each.in_memory for each in self.inputs)

    @property
    def runs(self) -> list[range]:
        return runs_of(len(self))

    def __len__(self) -> int:
        return len(self.inputs[0])

    def loaded(self) -> Chunks:
        inputs = [each.loaded() for each in self.inputs]
        matching = zip(*(each.nodes for each in inputs), strict=True)
        graph = {key: task for each in inputs for key, task in each.graph.items()}
        return Chunks([Task(None, self.function, *nodes) for nodes in matching], graph)


@dataclass(frozen=True)
class Chained:
    """The chunks of several inputs, one input after another."""

    inputs: Sequence[Loadable]

    @property
    def in_memory(self) -> bool:
        return all(each.in_memory for each in self.inputs)

    def __len__(self) -> int:
        return sum(map(len, self.inputs))

    def loaded(self) -> Chunks:
        inputs = [each.loaded() for each in self.inputs]
        graph = {key: task for each in inputs for key, task in each.graph.items()}
        return Chunks([node for each in inputs for node in each.nodes], graph)


@dataclass(frozen=True)
class Chosen:
    """Some chunks of an input."""

    source: Loadable
    indices: Sequence[int]
    in_memory: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    def loaded(self) -> Chunks:
        chunks = self.source.loaded()
        return Chunks([chunks.nodes[k] for k in self.indices], chunks.graph)


@inside_task()
def _loaded(
    convert: Callable[[Block], Block], rows: Matrix, weights: Array | None, index: int, offset: int
) -> Block | None:
    block = convert(Block(rows, weights, index, offset))
    return block if block.size else None


@dataclass(frozen=True)
class Blocks:
    """A sample's chunks of rows, with their design weights.

    `convert` checks each chunk inside its task.
    """

    side: str
    chunks: Loadable
    sizes: Sequence[int] | None = None
    weights: Loadable | None = None
    convert: Callable[[Block], Block] = unchanged
    chunk_bytes: int = 0
    """The size of the largest chunk, or 0 if it is not known."""
    verify: Callable[[], None] | None = None
    """A function that raises an error if a file behind the chunks has changed."""
    is_held: bool = False
    """Whether the rows are kept, here or on the workers, so that another pass is cheap."""

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Check that the files do not change during the read inside.

        A changed file is reported in place of any other error, since it is the likely cause.
        """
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
        return len(self.chunks)

    @property
    def runs(self) -> list[range]:
        return runs_of(len(self))

    @property
    def rows(self) -> int | None:
        return None if self.sizes is None else sum(self.sizes)

    def offsets(self) -> list[int]:
        return [0, *accumulate(self.sizes or [_UNKNOWN_STRIDE] * len(self))][:-1]

    @property
    def in_memory(self) -> bool:
        return self.chunks.in_memory and (self.weights is None or self.weights.in_memory)

    def with_own_weights(self, *more: Loadable) -> Loadable:
        """Chunks that are tuples of the rows, their design weights or None, and any more values."""
        weights = Chunks.of_values([None] * len(self)) if self.weights is None else self.weights
        return Zipped(tupled, [self.chunks, weights, *more])

    def loaded(self) -> Chunks:
        """An expression for each converted block, which gives None if the block has no rows."""
        chunks, convert = self.chunks.loaded(), DataNode(None, self.convert)
        weights = Chunks([None] * len(self)) if self.weights is None else self.weights.loaded()
        inputs = zip(chunks.nodes, weights.nodes, range(len(self)), self.offsets(), strict=True)
        nodes = [Task(None, _loaded, convert, *arguments) for arguments in inputs]
        return Chunks(nodes, {**chunks.graph, **weights.graph})
