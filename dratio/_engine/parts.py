"""Rows regrouped into parts, which stay on the workers over many rounds.

`shuffle` and `map` only describe work. The first `reduce` that a checkpoint cannot answer does it.
On a cluster a part is a future, which the scheduler makes again if its worker dies.

As in a reduction, functions are module-level, or partials of such, and change no argument. Pieces
and parts are records or arrays, whose sizes Dask can see; what `reduce` returns is plain data.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
Next = TypeVar("Next")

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


@inside_task()
def _map(function: Callable[[Any], object], keeper: Keeper, part: object) -> object:
    return keeper.keep([function(restored(part))])[0]


def _listed(work: Callable[[Shared, State], Result], shared: Shared, part: State) -> list[Result]:
    return [work(shared, part)]


class _Step:
    """The tasks that make one generation of parts, and once they have run, the parts."""

    def __init__(self, name: str, stay_local: bool) -> None:
        self.get, self.client = scheduler(stay_local)
        self.tasks: dict[Any, Any] = {}
        self.folder = None if self.client else Folder()
        self._name, self._token = name, uuid.uuid4().hex

    def keeper(self, tasks: int, folder: Folder | None = None) -> Keeper:
        return Keeper((folder or self.folder).path if self.folder else None, tasks)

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

    def started(self, parts: list[TaskRef]) -> Chunks:
        """Run the tasks here, or hand them to the cluster without waiting."""
        keys = [part.key for part in parts]
        tasks, self.tasks = cull(self.tasks, keys)[0], {}
        if self.client is None:
            return Chunks.of_values(self.get(tasks, keys))
        from dratio._engine import remote  # Importing distributed is slow.

        return Chunks(parts, dict(zip(keys, remote.submit(self.client, tasks, keys), strict=True)))


class Parts(Generic[State]):
    """Keep a reference only to the generation that is still needed: it holds the memory."""

    def __init__(
        self,
        name: str,
        count: int,
        make: Callable[[_Step], Chunks],
        stay_local: bool,
        part_bytes: int,
    ) -> None:
        self._name, self._count, self._stay_local = name, count, stay_local
        self._part_bytes = part_bytes
        self._kept: Chunks | Callable[[_Step], Chunks] = make

    def __len__(self) -> int:
        return self._count

    def _made(self) -> Chunks:
        if not isinstance(self._kept, Chunks):
            step = _Step(self._name, self._stay_local)
            self._kept, self._folder = self._kept(step), step.folder
        return self._kept

    def chunks(self, indices: Sequence[int], function: Callable[[State], Any]) -> Chunks:
        """A function of each of these parts, as the chunks of a sample. It makes the parts now."""
        kept = self._made()
        parts = (Task(None, restored, kept.nodes[i]) for i in indices)
        return Chunks([Task(None, function, part) for part in parts], kept.graph)

    def map(
        self, name: str, shared: Shared, function: Callable[[Shared, State], Next]
    ) -> "Parts[Next]":
        """A new state for each part."""

        def make(step: _Step) -> Chunks:
            before, keeper = self._made(), step.keeper(len(self))
            step.tasks.update(before.graph)
            bound = step.share(partial(function, shared))
            return step.started([step.add("map", _map, bound, keeper, p) for p in before.nodes])

        return Parts(name, len(self), make, self._stay_local, self._part_bytes)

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
        indices = range(len(self)) if only is None else only
        chosen = _Chosen(self, indices, self._part_bytes, self._stay_local)
        reduction: Any = Reduction(name, given(shared), cast(Any, work), merge, unchanged)
        with expected(Need(0, self._part_bytes, memory)):
            return cast(Result, run(chosen, reduction, self._stay_local))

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


@dataclass(frozen=True)
class _Chosen:
    """Some parts, as the input of a graph."""

    parts: Parts[Any]
    indices: Sequence[int]
    chunk_bytes: int
    in_memory: bool

    def __len__(self) -> int:
        return len(self.indices)

    def loaded(self) -> Chunks:
        return self.parts.chunks(self.indices, unchanged)


def shuffle(
    name: str,
    inputs: Sequence[tuple[Blocks, Split]],
    count: int,
    build: Callable[..., State],
    part_bytes: int = 0,
    light: bool = False,
) -> Parts[State]:
    """Regroup the inputs' rows into `count` parts, in one read of each.

    `build(index, *pieces)` makes a part from a list for each input, in the order of its blocks.
    `part_bytes` is the size of the largest, for the check of the workers' memory. `light` parts of
    rows that are in this process stay in it.
    """

    def make(step: _Step) -> Chunks:
        scratch = step.folder and Folder()  # The pieces go as soon as the parts are built.
        keeper, bundles = step.keeper(sum(len(blocks) for blocks, _ in inputs), scratch), []
        for number, (blocks, split) in enumerate(inputs):
            chunks, shared = blocks.loaded(), step.share(split)
            step.tasks.update(chunks.graph)
            bundles += [step.add("split", _split, shared, number, keeper, c) for c in chunks.nodes]
        builder, keeper = step.share(build), step.keeper(count)
        routes = enumerate(step.routed(bundles, range(count)))
        return step.started(
            [step.add("build", _build, builder, i, len(inputs), keeper, *own) for i, own in routes]
        )

    stay_local = light and all(blocks.in_memory for blocks, _ in inputs)
    return Parts(name, count, make, stay_local, part_bytes)
