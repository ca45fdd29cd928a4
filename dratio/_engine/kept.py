"""Results that are computed once for each chunk, and stay where they were computed.

On a cluster they are futures, which the scheduler makes again if their worker dies. On local
threads they are in memory or in a scratch folder. If the cluster that held them is gone, they are
made again from their inputs.
"""

import contextlib
import operator
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dratio._engine import checkpoint
from dratio._engine.blocks import Chunks, Zipped
from dratio._engine.graph import Input, one_by_one
from dratio._engine.memory import Need
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.run import current_client, files_unchanged, run, run_each
from dratio._engine.spill import Folder, Keeper, restored
from dratio._engine.threads import inside_task, single_blas


class Tasks:
    """A graph that is being built."""

    def __init__(self, name: str) -> None:
        self.tasks: dict[Any, Any] = {}
        self._name, self._token = name, uuid.uuid4().hex

    def add(self, role: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = f"dratio_{self._name}_{role}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, value: object) -> TaskRef:
        """Put a value in a task of its own, so that each worker gets it only once."""
        return self.add("shared", unchanged, DataNode(None, value))

    def for_each_run(
        self, role: str, function: Callable[..., object], source: Input, *arguments: object
    ) -> list[TaskRef]:
        """Add a task for each run of chunks, which calls the function with that run last."""
        chunks = source.loaded()
        self.tasks.update(chunks.graph)
        runs = ([chunks.nodes[k] for k in own] for own in source.runs)
        return [self.add(role, function, *arguments, one_by_one(own)) for own in runs]


def listed(name: str, source: Input, function: Callable[[Any], object]) -> list[Any]:
    """A function's result at each chunk, in an ordinary pass. The results must be small."""
    reduction: Any = Reduction(name, given(function), _listed, join, unchanged)
    boxed = Zipped(_boxed, [source], source.chunk_bytes)
    with checkpoint.suspended(), files_unchanged(source):
        return run(boxed, reduction) or []


def _boxed(chunk: object) -> list[object]:
    """Wrap a chunk in a list, so that a pass does not skip it if it is None."""
    return [chunk]


def _listed(function: Callable[[Any], object], box: Any) -> list[object]:
    return [function(box[0])]


def _is_visible(path: str, _: int) -> bool:
    return os.path.isdir(path)


def is_shared(folder: str) -> bool:
    """Whether the tasks can see a folder that this process has just made."""
    if (client := current_client()) is None:
        return True
    with checkpoint.suspended():
        count = max(1, 2 * len(client.nthreads()))
        return run_each("folder", given(folder), _is_visible, operator.and_, count)


def _shared_folder() -> Folder | None:
    """A scratch folder that the workers can see: in the working directory, or a temporary one."""
    for parent in (os.getcwd(), None):
        with contextlib.suppress(OSError):
            if is_shared((folder := Folder(parent)).path):
                return folder
    return None


@dataclass(frozen=True)
class _Made:
    chunks: Chunks
    client: Any


class Stored(ABC):
    """Values that are made when a pass first needs them, and last as long as this object."""

    def __init__(self, name: str, count: int, chunk_bytes: int) -> None:
        self.name, self.chunk_bytes, self._count = name, chunk_bytes, count
        self._made: _Made | None = None

    @property
    @abstractmethod
    def holders(self) -> Sequence[Sequence[int]]:
        """The values that each holder keeps. A holder is one task's result on a worker."""

    @abstractmethod
    def _add_tasks(self, graph: Tasks) -> list[TaskRef]:
        """Add a task for each holder, which gives a list of its values."""

    @abstractmethod
    def _in_folder(self, folder: Folder, is_local: bool) -> list[object]:
        """Make the values in ordinary passes, and give what a `Keeper` made of each."""

    def __len__(self) -> int:
        return self._count

    @property
    def in_memory(self) -> bool:
        return self._made is not None and self._made.client is None

    def loaded(self) -> Chunks:
        client = current_client()
        if self._made is None or self._made.client not in (None, client):
            self._made = self._make(client)
        return self._made.chunks

    def _make(self, client: Any) -> _Made:
        folder: Folder | None = Folder() if client is None else None
        if folder is None:
            if (made := self._on_workers(client, may_give_up=True)) is not None:
                return made
            if (folder := _shared_folder()) is None:
                return self._on_workers(client, may_give_up=False) or self._make(client)
        kept = self._in_folder(folder, client is None)
        return _Made(
            Chunks([Task(None, restored, DataNode(None, k), folder) for k in kept]), client
        )

    def _on_workers(self, client: Any, may_give_up: bool) -> _Made | None:
        """Make the values on the workers. Give None if the workers die before the work can end."""
        from dratio._engine import remote  # Importing distributed is slow.

        def described() -> tuple[dict[Any, Any], list[Any]]:
            graph = Tasks(self.name)
            keys = [holder.key for holder in self._add_tasks(graph)]
            return cull(graph.tasks, keys)[0], keys

        futures = remote.keep(client, self.name, described, Need(0, self.chunk_bytes), may_give_up)
        if futures is None:
            return None
        nodes: list[Any] = [None] * len(self)
        for future, own in zip(futures, self.holders, strict=True):
            for place, number in enumerate(own):
                nodes[number] = Task(None, operator.getitem, TaskRef(future.key), place)
        return _Made(Chunks(nodes, {future.key: future for future in futures}), client)


@inside_task()
@single_blas()
def _applied(function: Callable[[Any], object], chunks: Iterator[object]) -> list[object]:
    return list(map(function, chunks))


@dataclass(frozen=True)
class _Keeping:
    function: Callable[[Any], object]
    keeper: Keeper

    def __call__(self, chunk: object) -> object:
        return self.keeper.keep([self.function(chunk)])[0]


class Kept(Stored):
    """A function's result at each chunk of an input. An empty block reaches it as None."""

    def __init__(
        self, name: str, source: Input, function: Callable[[Any], object] = unchanged
    ) -> None:
        super().__init__(name, len(source), source.chunk_bytes)
        self._source, self._function = source, function

    @property
    def holders(self) -> Sequence[range]:
        return self._source.runs

    def _add_tasks(self, graph: Tasks) -> list[TaskRef]:
        return graph.for_each_run("keep", _applied, self._source, graph.share(self._function))

    def _on_workers(self, client: Any, may_give_up: bool) -> _Made | None:
        with files_unchanged(self._source):
            return super()._on_workers(client, may_give_up)

    def _in_folder(self, folder: Folder, is_local: bool) -> list[object]:
        keeper = Keeper(folder.path, len(self) if is_local else None)
        return listed(self.name, self._source, _Keeping(self._function, keeper))
