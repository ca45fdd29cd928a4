"""The finished chunks of a job, kept on the client's disk so that the job can resume."""

import contextlib
import contextvars
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MethodType

import locket
from dask.tokenize import tokenize

import dratio
from dratio._core import archive
from dratio._core.atomic import atomic, errors_naming
from dratio._core.errors import InputError, warn
from dratio._core.records import Array, is_record
from dratio._engine.graph import Node, Partials, is_within
from dratio._engine.reduction import AnyReduction
from dratio._engine.threads import INSIDE_TASK

_PRIVATE = 0o700
"""A checkpoint holds rows of the data, so only its owner may enter its folders."""


def _split(value: object) -> tuple[str, Mapping[str, object]]:
    if not is_record(cls := type(value)):
        raise TypeError(f"a {cls.__name__} is not plain data")
    return f"{cls.__module__}:{cls.__name__}", vars(value)


def _build(name: str, fields: archive.Fields) -> object:
    """Rebuild a saved record. Its module must be loaded already, so that a file can run no code."""
    module, class_name = name.split(":")
    if not is_record(cls := vars(sys.modules[module])[class_name]):
        raise TypeError(f"{name} is not a record")
    return cls(**fields)


def _describe(value: object) -> tuple[str, Mapping[str, object]]:
    if isinstance(value, partial):
        return "partial", {"function": value.func, "args": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return value.__qualname__, {"of": value.__self__}
    if is_record(type(value)):
        return _split(value)
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__), {}
    return tokenize(value), {}


def token_of(value: object) -> str:
    """A hash that is the same in every process."""
    arrays: list[Array] = []
    return tokenize(json.dumps(archive.encode(value, _describe, arrays)), arrays)


class Stage:
    """The saved results of one pass. Once the pass has ended, only its final result is kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Node, Path] = {}
        self._can_save = True
        folder.mkdir(_PRIVATE, exist_ok=True)

    def load(self) -> dict[Node, Partials]:
        """Load the saved results.

        A file that fails its checksum is skipped, and its work redone.
        """
        values = {}
        for path in self._folder.glob("*.part"):
            with contextlib.suppress(*archive.DAMAGE, OSError):
                node = range(*map(int, path.stem.split("-")))
                self._files[node] = path
                values[node] = archive.read(path, _build)
        return values

    def save(self, node: Node, value: Partials) -> None:
        if not self._can_save:
            return
        path = self._folder / f"{node.start}-{node.stop}.part"
        try:
            with atomic(path) as draft, errors_naming(path):
                archive.write(draft, {}, value, _split)
        except TypeError as error:
            self._can_save = False
            warn(f"One step cannot be kept in the checkpoint, because {error}. It will be redone.")
            return
        self._files[node] = path
        for below in [key for key in self._files if key != node and is_within(key, node)]:
            self._files.pop(below).unlink()


class Checkpoint:
    """A folder of one job's saved passes. `reused` counts the chunks that were not done again."""

    def __init__(self, folder: Path) -> None:
        self.reused = 0
        self._folder = folder
        self._jobs = 0
        self._stages = 0
        self._token = ""

    def _claim(self, job: Mapping[str, object]) -> str:
        """Refuse a job that differs from the one that was here before it."""
        self._jobs += 1
        label = self._folder / ("job.json" if self._jobs == 1 else f"job-{self._jobs}.json")
        tokens = {name: token_of(value) for name, value in job.items()}
        tokens["the version of dratio"] = dratio.__version__
        if not any(self._folder.glob("*/*.part")):
            label.unlink(missing_ok=True)  # Nothing was done, so any job may have it.
        try:
            saved = json.loads(label.read_text())
        except (FileNotFoundError, ValueError):
            saved = tokens  # New, or cut short. Each stage's name still ties it to its own job.
            with atomic(label) as draft, errors_naming(label):
                draft.write_text(json.dumps(tokens, indent=1))
        if differing := sorted(k for k in tokens | saved if tokens.get(k) != saved.get(k)):
            raise InputError(
                f"The checkpoint {self._folder} belongs to another job: it differs in "
                f"{', '.join(differing)}. Name a new folder, or delete this one to start again."
            )
        return tokenize(tokens)

    def next_stage(self, reductions: Sequence[AnyReduction]) -> Stage:
        self._stages += 1
        token = token_of([self._token, *(reduction.prepare for reduction in reductions)])
        return Stage(self._folder / f"{self._stages:03}-{reductions[0].name}-{token[:12]}")


_ACTIVE: contextvars.ContextVar[Checkpoint | None] = contextvars.ContextVar(
    "dratio_checkpoint", default=None
)


@contextlib.contextmanager
def checkpoint(folder: str | os.PathLike[str]) -> Iterator[Checkpoint]:
    """Keep the finished chunks of the fits inside in a folder, and resume from them.

    A fit whose inputs or settings differ from those that the folder was made for is refused.
    """
    folder = Path(folder)
    if folder.is_file():
        raise InputError(f"The checkpoint {folder} is a file. Name a folder.")
    folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
    visible = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    if visible and "job.json" not in visible:
        raise InputError(f"{folder} is not a checkpoint and is not empty. Name a new folder.")
    with contextlib.suppress(OSError):  # In a folder of someone else's, each stage is private.
        folder.chmod(_PRIVATE)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locket.lock_file(str(folder / ".lock"), timeout=0))
        except locket.LockError as error:
            raise InputError(
                f"The checkpoint {folder} is in use by another job. Wait for it, or name a new "
                "folder."
            ) from error
        stack.callback(_ACTIVE.reset, _ACTIVE.set(saved := Checkpoint(folder)))
        yield saved


@contextlib.contextmanager
def resumable(describe_job: Callable[[], Mapping[str, object]]) -> Iterator[None]:
    """Let the passes inside use the checkpoint, if there is one.

    `describe_job` gives the job's inputs and settings, which must match the checkpoint's.
    """
    if (saved := _ACTIVE.get()) is None:
        yield
        return
    outer = saved._token
    saved._token = saved._claim(describe_job())
    try:
        yield
    finally:
        saved._token = outer


def active() -> Checkpoint | None:
    """The checkpoint in which passes are saved, if any. A fit inside a task saves none."""
    saved = _ACTIVE.get()
    return saved if saved and saved._token and not INSIDE_TASK.get() else None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Passes inside are neither saved nor reused."""
    token = _ACTIVE.set(None)
    try:
        yield
    finally:
        _ACTIVE.reset(token)
