"""A table as a folder of Parquet files, one for each chunk, which the workers write themselves."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dratio._core.atomic import errors_naming
from dratio._engine.blocks import Blocks, Chunks, Loadable, Zipped
from dratio._engine.kept import is_shared, listed
from dratio._engine.reduction import tupled
from dratio._read.sample import Sample, Storage
from dratio._write import parquet

_MARK, _SIGNATURE = "_SUCCESS", "Written by dratio.\n"
"""The file that marks the folder as dratio's, and its text.

Other programs skip a file of this name, and Spark takes it to say that a folder is whole.
"""
_PART = re.compile(r"part-\d+\.parquet")

if TYPE_CHECKING:
    _Path = Path
else:
    _Path = type(Path())


class PartsFolder(_Path):
    """An output whose name was given with a slash at its end."""


def is_own(path: Path) -> bool:
    others = set(os.listdir(path)) - {_MARK}
    return all(map(_PART.fullmatch, others)) and (path / _MARK).read_text() == _SIGNATURE


def _write_part(folder: Path, number: int, digits: int, table: pa.Table, sample: Any) -> None:
    """Write one part. A task may run twice or die halfway, so each try has a folder of its own."""
    with tempfile.TemporaryDirectory(prefix=".try-", dir=folder.parent) as scratch:
        name = f"part-{number:0{digits}}.parquet"
        parquet.write(draft := Path(scratch, name), [table], sample)
        with draft.open("ab") as stream:
            os.fsync(stream.fileno())
        draft.replace(folder / name)


def _digits(count: int) -> int:
    return max(5, len(str(count)))


def write(folder: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    """Write the parts in this process."""
    folder.mkdir(exist_ok=True)
    for number, table in enumerate(chunks):
        _write_part(folder, number, _digits(len(sample.blocks) if sample else 0), table, sample)
    (folder / _MARK).write_text(_SIGNATURE)


def _on_chunk(
    folder: Path, shown: Path, count: int, make: Callable[..., pa.Table], sample: Sample, own: Any
) -> None:
    number, *inputs = own
    table = make(*inputs)
    with errors_naming(shown):
        _write_part(folder, number, _digits(count), table, sample)


def write_in_tasks(
    folder: Path,
    shown: Path,
    make: Callable[..., pa.Table],
    inputs: Sequence[Loadable],
    sample: Sample,
) -> bool:
    """Write the parts in tasks, each of which makes a table from its chunk of each input.

    The answer is False, and nothing is written, if the workers cannot reach the folder.
    """
    folder.mkdir(exist_ok=True)
    if not is_shared(str(folder := folder.resolve())):
        return False
    count = len(inputs[0])
    chunks = Zipped(tupled, [Chunks.of_values(range(count)), *inputs], sample.blocks.chunk_bytes)
    listed("writing", chunks, partial(_on_chunk, folder, shown, count, make, described(sample)))
    (folder / _MARK).write_text(_SIGNATURE)
    return True


def described(sample: Sample) -> Sample:
    """A copy of a sample that describes its columns and its files' style, but cannot read them."""
    storage = Storage(styles=sample.storage.styles[:1])
    kept = {name: getattr(sample, name) for name in ("names", "table", "declared", "options")}
    return Sample(Blocks(sample.side, Chunks([])), sample.width, storage=storage, **kept)
