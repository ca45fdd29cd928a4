"""Reading a file of margins."""

import os
from typing import Any

import pandas as pd

from dratio._core.errors import InputError, note
from dratio._data.inputs.sample import Sample
from dratio._data.parsing.text import FORMATS
from dratio._data.targets import margin_rows
from dratio._data.targets.margins import Margins
from dratio._io import readers
from dratio._io.read import read


def table_of(file: str | os.PathLike[str] | Sample) -> pd.DataFrame:
    """The cells of a table in any format, with what is known of its decimal mark."""
    sample = file if isinstance(file, Sample) else read(file)
    stated = next((name for name in sample.options.formats if name in FORMATS["number"]), None)
    suggested = "comma" if any(origin.dialect == ";" for origin in sample.storage.origins) else None
    for line in sample.notes:
        note(line)
    frame = pd.concat(readers.frames(sample))
    frame.attrs[margin_rows.NUMBER_FORMATS] = stated, suggested
    return frame


def read_margins(path: str | os.PathLike[str], rows: Any = None, **options: Any) -> Margins:
    """What `--margins` names. `rows` is the target's, and the options are those of `read`."""
    frame = table_of(read(path, **options))
    try:
        return Margins(frame, rows)
    except InputError as error:
        raise InputError(f"In {os.fspath(path)}: {error}") from error
