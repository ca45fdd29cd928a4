"""Rows regrouped into parts, which stay on the workers over many rounds.

`shuffle` only describes work. The first `reduce` that a checkpoint cannot answer does it.
On a cluster a part is a future, which the scheduler makes again if its worker dies.

As in a reduction, functions are module-level, or partials of such, and change no argument. Pieces
and parts are records or arrays, whose sizes Dask can see; what `reduce` returns is plain data.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.memory import Need, expected
from dratio._engine.reduction import Reduction, Result, Shared, given, join, unchanged
from dratio._engine.run import run, scheduler
from dratio._engine.spill import Folder, Keeper, restored
from dratio._engine.threads import inside_task

State = TypeVar("State")

Split: TypeAlias = Callable[[Block], Mapping[int, Any]]
"""A block's piece for each part that gets one."""
Bundle: TypeAlias = list[tuple[int, int, object]]
"""Pieces on their way, in the order of their blocks: the part, the input, and the piece."""

_MOST_BRANCHES = 16
"""Of one step of a shuffle. More make more tasks, and fewer move each row more often."""


def split_by(block: Block, labels: Array) -> dict[int, Block]:
    """The rows with each label, in order and with their row numbers. A label below 0 is dropped."""
    numbered = replace(block, numbers=row_numbers(block))
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    groups = zip(found.tolist(), np.split(order, starts[1:]), strict=False)
    return {label: numbered.take(rows) for label, rows in groups if label >= 0}


@inside_task()
def _split(split: Split, number: int, keeper: Keeper, block: Block | None) -> Bundle:
    pieces = {} if block is None else split(block)
    kept = keeper.keep(list(pieces.values()))
    return [(int(part), number, piece) for part, piece in zip(pieces, kept, strict=True)]


def _pick(parts: range, *bundles: Bundle) -> Bundle:
    return [entry for bundle in bundles for entry in bundle if entry[0] in parts]


@inside_task()
def _build(
    build: Callable[..., object], index: int, inputs: int, keeper: Keeper, *bundles: Bundle
) -> object:
    pieces: list[list[object]] = [[] for _ in range(inputs)]
    for _, number, piece in _pick(range(index, index + 1), *bundles):
        pieces[number].append(restored(piece))
    return keeper.keep([build(index, *pieces)])[0]


def _listed(work: Callable[[Shared, State], Result], shared: Shared, part: State) -> list[Result]:
    return [work(shared, part)]


class _Tasks:
    """The graph of a shuffle."""

    def __init__(self, name: str) -> None:
        self.tasks: dict[Any, Any] = {}
        self._name, self._token = name, uuid.uuid4().hex

    def add(self, role: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = f"dratio_{self._name}_{role}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, value: object) -> TaskRef:
        """A task of its own, so that each worker gets the value once."""
        return self.add("shared", unchanged, DataNode(None, value))

    def gathered(self, bundles: list[TaskRef], parts: range, size: int) -> list[TaskRef]:
        """Each run of `size` bundles as one."""
        runs = [bundles[i : i + size] for i in range(0, len(bundles), size)]
        return [self.add("join", _pick, parts, *run) if run[1:] else run[0] for run in runs]

    def routed(self, bundles: list[TaskRef], parts: range) -> list[list[TaskRef]]:
        """The bundles of each part. Each step cuts the parts into branches and joins as many
        bundles, so none outgrows a part, and there is no task for each pair of block and part."""
        if len(parts) == 1:
            return [bundles]
        bundles = self.gathered(bundles, parts, max(1, math.ceil(len(bundles) / len(parts))))
        steps = math.ceil(math.log2(len(parts)) / math.log2(_MOST_BRANCHES))
        width = math.ceil(len(parts) / math.ceil(len(parts) ** (1 / steps)))
        routes = []
        for branch in (parts[i : i + width] for i in range(0, len(parts), width)):
            picked = [self.add("pick", _pick, branch, bundle) for bundle in bundles]
            routes += self.routed(picked, branch)
        return routes


def _made(
    name: str, inputs: Sequence[tuple[Blocks, Split]], count: int, build: Callable[..., object]
) -> tuple[Chunks, Folder | None]:
    """Make the parts here, where a folder may hold them, or start a cluster on them."""
    (get, client), graph, bundles = scheduler(stay_local=False), _Tasks(name), []
    scratch, folder = (None, None) if client else (Folder(), Folder())
    keeper = Keeper(scratch.path if scratch else None, sum(len(blocks) for blocks, _ in inputs))
    for number, (blocks, split) in enumerate(inputs):
        chunks, shared = blocks.loaded(), graph.share(split)
        graph.tasks.update(chunks.graph)
        bundles += [graph.add("split", _split, shared, number, keeper, c) for c in chunks.nodes]
    builder, keeper = graph.share(build), Keeper(folder.path if folder else None, count)
    routes = enumerate(graph.routed(bundles, range(count)))
    parts = [graph.add("build", _build, builder, i, len(inputs), keeper, *own) for i, own in routes]
    keys = [part.key for part in parts]
    tasks = cull(graph.tasks, keys)[0]
    if client is None:
        return Chunks.of_values(get(tasks, keys)), folder
    from dratio._engine import remote  # Importing distributed is slow.

    return Chunks(parts, dict(zip(keys, remote.submit(client, tasks, keys), strict=True))), None


@dataclass(frozen=True)
class Parts(Generic[State]):
    """They take memory or disk for as long as this object lasts."""

    made: Callable[[], tuple[Chunks, Folder | None]]
    indices: Sequence[int]
    chunk_bytes: int
    in_memory: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    def loaded(self) -> Chunks:
        return self.chunks(self.indices, unchanged)

    def chunks(self, indices: Sequence[int], function: Callable[[State], Any]) -> Chunks:
        """A function of each of these parts, as the chunks of a sample. It makes the parts now."""
        kept = self.made()[0]
        parts = (Task(None, restored, kept.nodes[i]) for i in indices)
        return Chunks([Task(None, function, part) for part in parts], kept.graph)

    def reduce(
        self,
        name: str,
        shared: Shared,
        work: Callable[[Shared, State], Result | None],
        merge: Callable[[Result, Result], Result],
        only: Sequence[int] | None = None,
        memory: int = 0,
    ) -> Result:
        """A task for each part, or for those in `only`, merged in order in a fixed tree.

        None is the identity. `memory` is what a task needs beside its part.
        """
        chosen = self if only is None else replace(self, indices=only)
        reduction: Any = Reduction(name, given(shared), cast(Any, work), merge, unchanged)
        with expected(Need(0, self.chunk_bytes, memory)):
            return cast(Result, run(chosen, reduction))

    def each(
        self,
        name: str,
        shared: Shared,
        work: Callable[[Shared, State], Result],
        only: Sequence[int] | None = None,
        memory: int = 0,
    ) -> list[Result]:
        """One result for each part, or for those in `only`, in order."""
        return self.reduce(name, shared, partial(_listed, work), join, only, memory) or []


def shuffle(
    name: str,
    inputs: Sequence[tuple[Blocks, Split]],
    count: int,
    build: Callable[..., State],
    part_bytes: int = 0,
) -> Parts[State]:
    """Regroup the inputs' rows into `count` parts, in one read of each.

    `build(index, *pieces)` makes a part from a list for each input, in the order of its blocks.
    `part_bytes` is the size of the largest, for the check of the workers' memory.
    """
    return Parts(cache(partial(_made, name, inputs, count, build)), range(count), part_bytes)
