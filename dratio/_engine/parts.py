"""Rows regrouped into parts, which stay on the workers over many rounds.

`shuffle` only describes work. The first `reduce` that a checkpoint cannot answer does it.
Many parts share a holder, which is one task's result, so that the tasks of a round grow only with
the square root of the rows.

As in a reduction, functions are module-level, or partials of such, and change no argument. Pieces
and parts are records or arrays, whose sizes Dask can see; what `reduce` returns is plain data.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, Generic, TypeAlias, TypeVar, cast

import numpy as np
from dask.task_spec import TaskRef

from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block
from dratio._engine.blocks import Blocks, Chosen, Chunks, Zipped
from dratio._engine.kept import Stored, Tasks, listed
from dratio._engine.memory import Need, expected
from dratio._engine.reduction import Reduction, Result, Shared, given, join, unchanged
from dratio._engine.run import run
from dratio._engine.spill import Folder, Keeper, restored
from dratio._engine.threads import inside_task

State = TypeVar("State")

Split: TypeAlias = Callable[[Block], Mapping[int, Any]]
"""A function that splits a block into pieces, by the part that each goes to."""
Bundle: TypeAlias = list[tuple[int, int, object]]
"""Pieces in transit, in the order of their blocks. Each is (part, input, piece)."""

_MOST_BRANCHES = 16
"""The most branches in one step of a shuffle.

More branches make more tasks, and fewer move each row more often.
"""
_MOST_SINGLE_PARTS = 64
_MOST_HOLDER_BYTES = 2**26


def split_by(block: Block, labels: Array) -> dict[int, Block]:
    """The rows with each label, in order and with their row numbers. A label below 0 is dropped."""
    numbered = replace(block, numbers=row_numbers(block))
    order = np.argsort(labels, kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    groups = zip(found.tolist(), np.split(order, starts[1:]), strict=False)
    return {label: numbered.take(rows) for label, rows in groups if label >= 0}


@inside_task()
def _split(split: Split, number: int, blocks: Iterable[Block | None]) -> Bundle:
    pieces = (split(block).items() for block in blocks if block is not None)
    return [(int(part), number, piece) for part, piece in chain.from_iterable(pieces)]


def _split_and_keep(split: Split, number: int, keeper: Keeper, block: Block | None) -> Bundle:
    bundle = _split(split, number, [block])
    kept = keeper.keep([piece for *_, piece in bundle])
    return [(part, number, piece) for (part, *_), piece in zip(bundle, kept, strict=True)]


def _pick(holders: range, count: int, *bundles: Bundle) -> Bundle:
    """Join some bundles, keeping the pieces that belong to `holders`, out of `count` in all."""
    return [entry for bundle in bundles for entry in bundle if entry[0] % count in holders]


def _by_part(parts: Iterable[int], inputs: int, bundles: Iterable[Bundle]) -> dict[int, Any]:
    """For each of these parts, a list of its pieces from each input."""
    pieces: dict[int, list[list[object]]] = {part: [[] for _ in range(inputs)] for part in parts}
    for part, number, piece in chain.from_iterable(bundles):
        if part in pieces:
            pieces[part][number].append(piece)
    return pieces


@inside_task()
def _build(build: Callable[..., object], parts: range, inputs: int, *bundles: Bundle) -> object:
    return [build(part, *own) for part, own in _by_part(parts, inputs, bundles).items()]


def _build_and_keep(build: Callable[..., object], keeper: Keeper, entry: Any) -> object:
    part, pieces = entry
    return keeper.keep([build(part, *(list(map(restored, own)) for own in pieces))])[0]


def _listed(work: Callable[[Shared, State], Result], shared: Shared, part: State) -> list[Result]:
    return [work(shared, part)]


def _routed(graph: Tasks, bundles: list[TaskRef], own: range, count: int) -> list[list[TaskRef]]:
    """Add tasks that route the bundles to the holders in `own`, and give each holder's bundles.

    Each step cuts the holders into branches and joins as many bundles. So no bundle outgrows a
    holder, and there is no task for each pair of block and holder.
    """
    if len(own) == 1:
        return [bundles]
    size = max(1, math.ceil(len(bundles) / len(own)))
    groups = [bundles[i : i + size] for i in range(0, len(bundles), size)]
    bundles = [
        graph.add("join", _pick, own, count, *each) if each[1:] else each[0] for each in groups
    ]
    steps = math.ceil(math.log2(len(own)) / math.log2(_MOST_BRANCHES))
    width = math.ceil(len(own) / math.ceil(len(own) ** (1 / steps)))
    routes = []
    for branch in (own[i : i + width] for i in range(0, len(own), width)):
        picked = [graph.add("pick", _pick, branch, count, bundle) for bundle in bundles]
        routes += _routed(graph, picked, branch, count)
    return routes


class _Shuffled(Stored):
    """The parts that a shuffle makes.

    They are dealt out to the holders in turn, so that neighbouring parts are worked on at the same
    time.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[tuple[Blocks, Split]],
        count: int,
        build: Callable[..., object],
        part_bytes: int,
    ) -> None:
        each = math.ceil(math.sqrt(count / _MOST_SINGLE_PARTS))
        each = max(1, min(each, _MOST_HOLDER_BYTES // max(part_bytes, 1)))
        super().__init__(name, count, each * part_bytes)
        self._inputs, self._build, self.stride = inputs, build, math.ceil(count / each)

    @property
    def holders(self) -> list[range]:
        return [range(first, len(self), self.stride) for first in range(self.stride)]

    def _add_tasks(self, graph: Tasks) -> list[TaskRef]:
        bundles, inputs = [], len(self._inputs)
        for number, (blocks, split) in enumerate(self._inputs):
            bundles += graph.for_each_run("split", _split, blocks, graph.share(split), number)
        routes = _routed(graph, bundles, range(self.stride), self.stride)
        build, pairs = graph.share(self._build), zip(self.holders, routes, strict=True)
        return [graph.add("build", _build, build, parts, inputs, *own) for parts, own in pairs]

    def _in_folder(self, folder: Folder, is_local: bool) -> list[object]:
        scratch, bundles = Folder(folder.path), []
        chunks = sum(len(blocks) for blocks, _ in self._inputs)
        keeper = Keeper(scratch.path, chunks if is_local else None)
        for number, (blocks, split) in enumerate(self._inputs):
            bundles += listed(self.name, blocks, partial(_split_and_keep, split, number, keeper))
        pieces = _by_part(range(len(self)), len(self._inputs), bundles)
        keeper = Keeper(folder.path, len(self) if is_local else None)
        entries = Zipped(unchanged, [Chunks.of_values(list(pieces.items()))])
        return listed(self.name, entries, partial(_build_and_keep, self._build, keeper))


@dataclass(frozen=True)
class Parts(Generic[State]):
    """Regrouped rows, which take memory or disk for as long as this object lasts."""

    stored: _Shuffled
    indices: Sequence[int]
    in_memory: bool = False

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def chunk_bytes(self) -> int:
        return self.stored.chunk_bytes

    @cached_property
    def _order(self) -> list[int]:
        """The positions in `indices`, ordered so that the parts of one holder come together."""
        return sorted(range(len(self)), key=lambda k: self.indices[k] % self.stored.stride)

    @property
    def runs(self) -> list[range]:
        holders = groupby(self.indices[k] % self.stored.stride for k in self._order)
        ends = accumulate((len(list(own)) for _, own in holders), initial=0)
        return [range(*pair) for pair in pairwise(ends)]

    def loaded(self) -> Chunks:
        return self.chunks([self.indices[k] for k in self._order], unchanged).loaded()

    def chunks(self, indices: Sequence[int], function: Callable[[State], Any]) -> Zipped:
        """A function of each of these parts, as the chunks of a sample."""
        return Zipped(function, [Chosen(self.stored, indices)], self.chunk_bytes)

    def reduce(
        self,
        name: str,
        shared: Shared,
        work: Callable[[Shared, State], Result | None],
        merge: Callable[[Result, Result], Result],
        only: Sequence[int] | None = None,
        memory: int = 0,
    ) -> Result:
        """The work on each part, or on those in `only`, merged in a fixed order.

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
        chosen = self if only is None else replace(self, indices=only)
        found = chosen.reduce(name, shared, partial(_listed, work), join, None, memory) or []
        return [found[k] for k in np.argsort(chosen._order)]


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
    return Parts(_Shuffled(name, inputs, count, build, part_bytes), range(count))
