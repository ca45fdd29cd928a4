"""Where a chunk's rows come from, so that a message can point at one."""

from collections.abc import Sequence

from dratio._core.records import record


@record
class Origin:
    files: tuple[str, ...]
    """One file, or several small ones."""
    rows: tuple[int, ...]
    """The rows from each. For a text file it is the lines, some of which may be no rows."""
    dialect: str = ""
    """The separator of a text file."""


def locate(
    origins: Sequence[Origin], sizes: Sequence[int], chunk: int, row: int
) -> tuple[str, int]:
    """A row's file and its number there, from 1. With no files, its number in the whole sample."""
    if not origins:
        return "", sum(sizes[:chunk]) + row + 1
    files = origins[chunk].files
    for file, count in zip(files[:-1], origins[chunk].rows, strict=False):
        if row < count:
            return file, row + 1
        row -= count
    above = sum(
        size for size, origin in zip(sizes[:chunk], origins, strict=False) if origin.files == files
    )
    return files[-1], above + row + 1
