"""`dratio.read`: files as a sample that any estimator takes."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Literal

from dratio._core.errors import InputError
from dratio._read.files import listing, readers, stamps
from dratio._read.files.location import Location
from dratio._read.metadata import ReadOptions
from dratio._read.names import key
from dratio._read.sample import Sample, open_sample, with_categories, with_weights
from dratio._read.text import label

_FORMATS = {".": "dot", ",": "comma", "dmy": "dayfirst", "mdy": "monthfirst"}


def column_names(given: str | Sequence[str] | None, sample: Sample) -> tuple[str, ...]:
    """Names may be given apart or with commas between, and may hold a comma themselves."""
    own, found = set(map(key, sample.names or ())), []
    for text in [given] if isinstance(given, str) else given or ():
        found += [text] if key(text) in own else text.split(",")
    return tuple(filter(None, found))


def _stamp(files: Sequence[Location], options: object) -> object:
    return options, stamps.identity(files)


def _codes(missing: str | float | Sequence[str | float] | None) -> tuple[str, ...]:
    if missing is None:
        return ()
    codes = [missing] if isinstance(missing, str | int | float) else missing
    return tuple(label(code).strip() for code in codes)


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
    rows: str | None = None,
    compensate: bool = True,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Sample:
    """Open a file, folder, glob or URL. The result can be passed wherever rows can.

    Its rows are read later, in tasks, and only the columns in use.

    Parameters
    ----------
    columns, exclude
        The only columns to use, or some to leave out.
    categorical
        Columns to read as categories, such as postcodes. "NA" is then a level, and not missing.
    missing
        More values that mark a missing value, such as -99. A model keeps them for `predict`.
    decimal, dates
        The decimal mark and the order of dates, where text could be read in two ways.
    variable
        The array, sheet, ROOT tree or number of the FCS data set, in a file that has several.
    rows
        The dimension that counts the rows of a NetCDF or Zarr matrix.
    compensate
        Whether to apply the spillover matrix that an FCS file declares.
    encoding
        That of a text, SPSS or Stata file, such as "cp1250". By default it is detected.
    storage_options
        fsspec's options for a URL, such as `key`, `secret` and `endpoint_url` for S3.
    """
    for name, value, allowed in (("decimal", decimal, ".,"), ("dates", dates, ("dmy", "mdy"))):
        if value not in (None, *allowed):
            raise InputError(f"{name}={value!r} is not allowed. It must be one of {list(allowed)}.")
    try:
        encoding = encoding and codecs.lookup(encoding).name
        "".encode(encoding or "utf-8")  # Some codecs are not for text.
    except LookupError as error:
        raise InputError(
            f"There is no encoding {encoding!r}. Name one such as utf-8, cp1252 or shift_jis."
        ) from error
    formats = tuple(_FORMATS[stated] for stated in (decimal, dates) if stated)
    options = ReadOptions(_codes(missing), formats, encoding, variable, rows, compensate)
    files = listing.find(os.fspath(path), storage_options=storage_options)
    sample = readers.read(files, "input", options)
    only, without = column_names(columns, sample), column_names(exclude, sample)
    coded = column_names(categorical, sample)
    if (coded or options.missing) and not sample.table:
        raise InputError(
            f"--categorical and --missing need a table, and {files[0].name} is an array."
        )
    sample = with_categories(sample, coded) if coded else sample
    stamp = partial(_stamp, files, (only, without, coded, *astuple(options)))
    return replace(sample, only=only or None, without=without, stamp=stamp)


def opened(data: Any, side: str, weights: Any = None, feature_dim: str | None = None) -> Sample:
    """Whatever a user passed as rows, a path too, with its design weights."""
    data = read(data) if isinstance(data, str | os.PathLike) else data
    return with_weights(open_sample(data, side, feature_dim), weights)
