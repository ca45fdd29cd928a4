"""Where an output may go, and how it gets there. Every file that dratio writes passes through here.

An output never replaces an input, a write-protected file, a file of another kind, or a workbook or
store that holds anything but dratio's own earlier result. It is checked before the work and again
when it is written, and it takes its place only once it is whole.
"""

import contextlib
import contextvars
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dratio._core import archive
from dratio._core.atomic import atomic, errors_naming
from dratio._core.errors import InputError
from dratio._read.files.formats import format_of
from dratio._write import folder, signatures

PAGE_ENDINGS = (".html", ".htm")
_MODEL_ENDING = ".dratio"
_SIGNED = {
    "excel": signatures.is_own_workbook,
    "netcdf": signatures.is_own_netcdf,
    "root": signatures.is_own_tree,
    "zarr": signatures.is_own_zarr,
}
_PENDING: contextvars.ContextVar[tuple[Collection[Path], contextlib.ExitStack] | None] = (
    contextvars.ContextVar("dratio_pending_outputs", default=None)
)


def fingerprint(path: str | os.PathLike[str]) -> str:
    """A hash that recognises this very file for as long as it is unchanged, under any name.

    A model keeps those of its inputs. They tell nothing of a file's name or contents.
    """
    status = os.stat(path)
    identity = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def overlap(first: Path, second: Path) -> bool:
    """Whether two paths lead to one place, or one of them lies inside the other."""
    first, second = first.resolve(), second.resolve()
    is_one_file = first.exists() and second.exists() and first.samefile(second)
    return is_one_file or first.is_relative_to(second) or second.is_relative_to(first)


def _require_own(path: Path, role: str) -> None:
    """Refuse to replace a file that holds more than an earlier output in the same role."""
    ending = path.suffix.lower()
    if isinstance(path, folder.PartsFolder):
        is_own, found = folder.is_own, "it holds something that dratio did not write"
    elif role == "report" and ending not in PAGE_ENDINGS:
        is_own, found = signatures.is_page, "it is not a report, and may be an input"
    elif role == "model" and ending != _MODEL_ENDING:
        is_own, found = signatures.is_model, "it is not a model, and may be an input"
    elif role == "data" and (kind := format_of(path.name)) in _SIGNED:
        is_own, found = _SIGNED[kind], "it holds something that dratio did not write"
    else:
        return
    with contextlib.suppress(*archive.DAMAGE, OSError):
        is_empty = not os.listdir(path) if path.is_dir() else not path.stat().st_size
        if is_empty or is_own(path):
            return
    raise InputError(
        f"Writing {path} would destroy what is there: {found}. "
        "Choose another name, or delete it first."
    )


def check(
    path: Path, role: str, inputs: Iterable[str] = (), fingerprints: Collection[str] = ()
) -> None:
    """Raise an InputError unless a "report", a "model" or "data" can be written without loss.

    `inputs` are the paths that are being read. `fingerprints` are of the files that a model in
    use was fitted from.
    """
    real = path.resolve()
    parent = real.parent if path.is_symlink() else path.parent
    if not parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {parent}. Make it first.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: no permission for {parent}. Choose another folder.")
    for name in inputs:
        if overlap(path, Path(name)):
            raise InputError(
                f"Writing {path} would change the input {name}. Choose another name or folder."
            )
    if not path.exists():
        return
    if fingerprint(path) in fingerprints:
        raise InputError(
            f"Writing {path} would change an input: the model was fitted from that file. "
            "Choose another name."
        )
    is_store = role == "data" and format_of(path.name) == "zarr"
    is_store |= isinstance(path, folder.PartsFolder)
    if not (path.is_dir() if is_store else path.is_file()):
        raise InputError(
            f"Cannot write {path}: a folder or another kind of file has that name. Choose another."
        )
    if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise InputError(
            f"Cannot write {path}: it is write-protected. Choose another name, or delete it first."
        )
    _require_own(path, role)


@contextlib.contextmanager
def together(paths: Collection[Path]) -> Iterator[None]:
    """These outputs all take their places if the block succeeds, and otherwise none does."""
    with contextlib.ExitStack() as drafts:
        drafts.callback(_PENDING.reset, _PENDING.set((paths, drafts)))
        yield


def _flush(draft: Path) -> None:
    """Some file systems report a full disk only now, and the old file is still there to keep."""
    for file in filter(Path.is_file, [draft, *draft.glob("**/*")]):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())


@contextlib.contextmanager
def writing(path: Path, role: str) -> Iterator[Path]:
    """Yield a scratch path of the same name, to which the output is to be written."""
    check(path, role)
    with contextlib.ExitStack() as own:
        paths, shared = _PENDING.get() or ((), own)
        draft = (shared if path in paths else own).enter_context(atomic(path))
        with errors_naming(path):
            yield draft
            _flush(draft)
