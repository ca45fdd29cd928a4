"""Replacing a file or a folder all at once, so that a failure leaves the old one as it was."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Make any system error inside name this path, in place of a scratch file or no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _copy_access(old: Path, new: Path) -> None:
    """Give the new file the old one's owner, group, mode and access list, where that is allowed."""
    before = old.stat()
    for owner, group in ((-1, before.st_gid), (before.st_uid, -1)) if os.name == "posix" else ():
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != before.st_gid:  # The rights of one group must not pass to another.
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block succeeds.

    A symbolic link stays, and the file that it leads to is replaced.
    """
    real = path.resolve()
    with errors_naming(path):
        scratch = Path(tempfile.mkdtemp(prefix=".dratio-", dir=real.parent))
    draft, old = scratch / path.name, scratch / ".replaced"
    try:
        yield draft
        with errors_naming(path):
            if real.exists():
                _copy_access(real, draft)
            if draft.is_dir() and real.is_dir():
                real.rename(old)
            os.replace(draft, real)
    finally:
        if old.exists() and not real.exists():
            old.rename(real)
        shutil.rmtree(scratch, ignore_errors=True)
