"""Values that local tasks keep on disk, when all of their kind would not fit in memory.

A cluster's workers spill by themselves. They use a folder only if they do not live long enough to
keep anything.
"""

import contextlib
import functools
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.sizeof import sizeof

from dratio._core.atomic import errors_naming

_MOST_BYTES = 2**27
"""What the values of one step may take in memory, together."""


@dataclass(frozen=True)
class Spilled:
    path: str
    position: int


class Folder:
    """A private temporary folder, which lasts as long as this object."""

    def __init__(self, parent: str | None = None) -> None:
        prefix = ".dratio-" if parent else "dratio-"
        parent = parent or dask.config.get("temporary-directory", None)
        self.path = tempfile.mkdtemp(prefix=prefix, dir=parent)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@functools.cache
def _own_folder() -> Folder:
    return Folder()


def process_folder() -> str:
    """A scratch folder that lasts as long as this process. Dask removes a dead worker's."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return str(sys.modules["distributed"].get_worker().local_directory)
    return _own_folder().path


@dataclass(frozen=True)
class Keeper:
    """Stores the results of one of `tasks` tasks, in memory while they fit and then on disk.

    If `tasks` is None, they all go to disk.
    """

    folder: str
    tasks: int | None = None

    def keep(self, values: Sequence[object]) -> list[object]:
        if self.tasks and sum(map(sizeof, values)) * self.tasks <= _MOST_BYTES:
            return list(values)
        kept: list[object] = []
        scratch = tempfile.NamedTemporaryFile(dir=self.folder, delete=False)  # noqa: SIM115
        with errors_naming(Path(self.folder)), scratch as file:
            for value in values:
                kept.append(Spilled(file.name, file.tell()))
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return kept


def restored(kept: object, folder: Folder | None = None) -> Any:
    """Load a value that was spilled to disk, or return one that was not.

    A graph passes `folder` only to keep that folder alive for as long as the graph.
    """
    if not isinstance(kept, Spilled):
        return kept
    with open(kept.path, "rb") as file:
        file.seek(kept.position)
        return pickle.load(file)
