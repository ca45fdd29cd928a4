"""`dratio.read`: files as a sample that any estimator takes."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from dratio._core.errors import InputError, collected_notes
from dratio._data.columns import key
from dratio._data.recode import recoded
from dratio._data.sample import Sample
from dratio._io import location, readers
from dratio._io.location import Location

_SPELLINGS = {".": "dot", ",": "comma", "dmy": "dayfirst", "mdy": "monthfirst"}


def column_names(given: str | Sequence[str] | None, sample: Sample) -> tuple[str, ...]:
    """Names may be given apart or with commas between, and may hold a comma themselves."""
    own, found = set(map(key, sample.names or ())), []
    for text in [given] if isinstance(given, str) else given or ():
        found += [text] if key(text) in own else text.split(",")
    return tuple(filter(None, found))


def _stamps(files: Sequence[Location], options: object) -> object:
    listings = [file.fs.find(file.path, detail=True) for file in files]
    marks = "size", "mtime", "LastModified", "ETag", "updated"
    return options, [
        [path, *(str(info.get(mark)) for mark in marks)]
        for found in listings
        for path, info in sorted(found.items())
    ]


def read(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    missing: Sequence[str | float] | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    variable: str | None = None,
) -> Sample:
    """Open a file, folder, glob or URL. Its rows are read later, in tasks.

    The options are those of the command line, and the result can be passed wherever rows can.
    """
    for name, value, allowed in (("decimal", decimal, ".,"), ("dates", dates, ("dmy", "mdy"))):
        if value not in (None, *allowed):
            raise InputError(f"{name}={value!r} is not allowed. It must be one of {list(allowed)}.")
    with collected_notes() as notes:
        files = location.find(os.fspath(path))
        sample = readers.read(files, "input", variable)
    only, without = column_names(columns, sample), column_names(exclude, sample)
    coded, codes = column_names(categorical, sample), tuple(map(str, missing or ()))
    spellings = tuple(_SPELLINGS[stated] for stated in (decimal, dates) if stated)
    return replace(
        recoded(sample, coded, codes),
        only=only or None,
        without=without,
        spellings=spellings,
        notes=tuple(notes),
        stamp=partial(_stamps, files, (only, without, coded, codes, spellings, variable)),
    )
