"""The finished chunks of a job, kept on the client's disk so that the job can resume."""

import contextlib
import contextvars
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dask.tokenize import tokenize

from dratio._core import archive
from dratio._core.errors import InputError
from dratio._engine.graph import Pass


class Stage:
    """The saved parts of one pass over the data."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def load(self) -> dict[int, Any]:
        """A part that fails its checksum is left out, and so is done again."""
        parts = {}
        for path in self.folder.glob("*.part"):
            with contextlib.suppress(*archive.DAMAGE, OSError):
                parts[int(path.stem)] = archive.read(path)
        return parts

    def save(self, index: int, part: Any) -> None:
        archive.write(self.folder / f"{index}.part", {}, part)


class Checkpoint:
    def __init__(self, folder: Path, job: dict[str, Any]) -> None:
        self.folder, self.reused, self._stages = folder, 0, 0
        if folder.is_file():
            raise InputError(f"The checkpoint {folder} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        job = json.loads(json.dumps(job))
        label = folder / "job.json"
        if not label.exists() and any(not p.name.startswith(".") for p in folder.iterdir()):
            raise InputError(f"{folder} is not a checkpoint and is not empty. Name a new folder.")
        if not any(folder.glob("*/*.part")):
            label.unlink(missing_ok=True)  # Nothing was done, so any job may have it.
        try:
            saved = json.loads(label.read_text())
        except (FileNotFoundError, ValueError):
            saved = job  # New, or cut short. Each stage's name still ties it to its own job.
            with archive.atomic(label) as draft:
                draft.write_text(json.dumps(job, indent=1))
        if differing := sorted(k for k in job.keys() | saved.keys() if job.get(k) != saved.get(k)):
            raise InputError(
                f"The checkpoint {folder} belongs to another job: it differs in "
                f"{', '.join(differing)}. Name a new folder, or delete this one to start again."
            )
        self._job = tokenize(job)

    def next_stage(self, passes: Sequence[Pass]) -> Stage:
        self._stages += 1
        token = tokenize(self._job, [_plain(step.given) for step in passes])[:12]
        return Stage(self.folder / f"{self._stages:03}-{passes[0].name}-{token}")


def _plain(value: Any) -> Any:
    """A form whose token is the same in every process."""
    arrays: list[Any] = []
    return json.dumps(archive.encode(value, arrays)), arrays


ACTIVE: contextvars.ContextVar[Checkpoint | None] = contextvars.ContextVar(
    "dratio_checkpoint", default=None
)


@contextlib.contextmanager
def checkpointing(folder: Path, job: dict[str, Any]) -> Iterator[Checkpoint]:
    """Save and reuse the parts of every pass run inside. `job` identifies inputs and settings."""
    token = ACTIVE.set(checkpoint := Checkpoint(folder, job))
    try:
        yield checkpoint
    finally:
        ACTIVE.reset(token)
