"""Reading a file of margins."""

import os
from typing import Any

import pandas as pd

from dratio._core.errors import InputError
from dratio._data.targets import margin_rows
from dratio._data.targets.margins import Margins
from dratio._io import readers
from dratio._io.read import read

_FORMATS = {".": "dot", ",": "comma"}


def read_margins(
    path: str | os.PathLike[str], rows: Any = None, decimal: str | None = None
) -> Margins:
    """What `--margins` names: a table of variable, level and value, in any format of tables.

    `rows` is the target's rows, if there are any, and `decimal` is the value of `--decimal`.
    """
    sample = read(path)
    suggested = "comma" if any(origin.dialect == ";" for origin in sample.storage.origins) else None
    frames = list(readers.frames(sample))
    frame = pd.concat(frames) if frames else pd.DataFrame(columns=list(sample.names or ()))
    frame.attrs[margin_rows.NUMBER_FORMATS] = _FORMATS.get(decimal or ""), suggested
    try:
        return Margins(frame, rows)
    except InputError as error:
        raise InputError(f"In {os.fspath(path)}: {error}") from error
