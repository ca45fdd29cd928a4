"""Values that local tasks keep on disk, when all of their kind would not fit in memory.

A cluster needs none of this: its workers spill by themselves.
"""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.sizeof import sizeof

_MOST_BYTES = 2**30
"""What the values of one step may take in memory, together."""


@dataclass(frozen=True)
class Spilled:
    path: str
    position: int


class Folder:
    """A private temporary folder, which lasts as long as this object."""

    def __init__(self) -> None:
        parent = dask.config.get("temporary-directory", None)
        self.path = tempfile.mkdtemp(prefix="dratio-", dir=parent)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(frozen=True)
class Keeper:
    """Keeps the results of one of `tasks` tasks. With no folder, nothing is spilled."""

    folder: str | None
    tasks: int

    def keep(self, values: Sequence[object]) -> list[object]:
        if self.folder is None or sum(map(sizeof, values)) * self.tasks <= _MOST_BYTES:
            return list(values)
        kept: list[object] = []
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            for value in values:
                kept.append(Spilled(file.name, file.tell()))
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return kept


def restored(kept: object) -> Any:
    if not isinstance(kept, Spilled):
        return kept
    with open(kept.path, "rb") as file:
        file.seek(kept.position)
        return pickle.load(file)
