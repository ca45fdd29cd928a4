"""Chunks that are cut at other rows than they were stored."""

import operator
import uuid
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from dratio._engine.blocks import Chunks, Loadable, runs_of
from dratio._engine.reduction import unchanged


def _joined(*pieces: Any) -> Any:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


@dataclass(frozen=True)
class Recut:
    """The same rows in chunks of new sizes. Only arrays can be joined across the old cuts."""

    source: Loadable
    old_sizes: Sequence[int]
    sizes: Sequence[int]
    take: Callable[[Any, slice], Any] = operator.getitem
    chunk_bytes: int = 0

    @property
    def in_memory(self) -> bool:
        return self.source.in_memory

    @property
    def runs(self) -> list[range]:
        return runs_of(len(self))

    def __len__(self) -> int:
        return len(self.sizes)

    def loaded(self) -> Chunks:
        old, name = self.source.loaded(), f"dratio_whole-{uuid.uuid4().hex}"
        wholes, graph = list(old.nodes), dict(old.graph)
        if not old.in_memory:  # Each is made once, however many pieces are cut from it.
            graph |= {(name, k): Task((name, k), unchanged, n) for k, n in enumerate(old.nodes)}
            wholes = [TaskRef((name, k)) for k in range(len(wholes))]
        starts, nodes = [0, *accumulate(self.old_sizes)], []
        for start, stop in pairwise([0, *accumulate(self.sizes)]):
            first, pieces = min(bisect_right(starts, start), len(wholes)) - 1, []
            for k in range(first, max(bisect_right(starts, stop - 1), first + 1)):
                if self.old_sizes[k] or k == first:
                    cut = slice(max(start - starts[k], 0), stop - starts[k])
                    pieces.append(Task(None, self.take, wholes[k], cut))
            nodes.append(Task(None, _joined, *pieces))
        return Chunks(nodes, graph)
