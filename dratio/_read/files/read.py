"""`dratio.read`: files or a table, with what the user says of them, as a sample."""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any, Literal

import pandas as pd

from dratio._core.errors import InputError
from dratio._read.files import listing, readers, stamps
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.metadata import Declared, ReadOptions
from dratio._read.names import key
from dratio._read.sample import Sample, finder, open_sample, with_weights
from dratio._read.text import label

_FORMATS = {".": "dot", ",": "comma", "dmy": "dayfirst", "mdy": "monthfirst"}


def column_names(given: str | Sequence[str] | None, sample: Sample) -> tuple[str, ...]:
    """Split a list of column names.

    They may be given apart or with commas between, and a name may hold a comma itself.
    """
    own, found = set(map(key, sample.names or ())), []
    for text in [given] if isinstance(given, str) else given or ():
        found += [text] if key(text) in own else text.split(",")
    return tuple(filter(None, found))


def _stamp(identity: Callable[[], object] | None, options: object) -> object:
    return options, identity and identity()


def _codes(missing: str | float | Sequence[str | float] | None) -> tuple[str, ...]:
    if missing is None:
        return ()
    codes = [missing] if isinstance(missing, str | int | float) else missing
    return tuple(label(code).strip() for code in codes)


def _meanings(column: str, given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise InputError(
            f"recode needs a dict for each column, as in {{{column!r}: {{'none': 0}}}}."
        )
    meanings = {
        label(old).strip(): "" if pd.isna(new) else label(new).strip() for old, new in given.items()
    }
    # It holds for every sample, so it must leave alone a sample that has the new values already.
    for old, new in meanings.items():
        if meanings.get(new, new) != new:
            raise InputError(
                f"In {column!r}, {old!r} is recoded to {new!r}, which is recoded in turn. "
                "Give each value its final meaning. To swap codes, change them in the data."
            )
    return meanings


def with_statements(
    sample: Sample,
    categorical: Sequence[str],
    numeric: Sequence[str],
    recode: Mapping[str, Mapping[Any, Any]],
) -> Sample:
    """The sample with what the user says of single columns."""
    if not (categorical or numeric or recode):
        return sample
    if not sample.table:
        raise InputError(
            f"--categorical, --numeric and --recode need a table, and {sample.title} is an array."
        )
    found, declared = finder(sample), dict(sample.declared)

    def state(column: str, **fields: Any) -> None:
        name = found.names[found.require(column)]
        about = declared.get(name, Declared())
        if about.stated_kind not in (None, fields.get("stated_kind", about.stated_kind)):
            raise InputError(f"Column {name!r} is both categorical and numeric. Choose one.")
        declared[name] = replace(about, **fields)

    meanings = {str(column): _meanings(column, given) for column, given in recode.items()}
    for column in categorical:
        state(column, is_category=True, stated_kind="category")
    for column in numeric:
        state(column, is_category=False, stated_kind="number")
    for column, own in meanings.items():
        state(column, recode=own)
    stamp = partial(_stamp, sample.stamp, (tuple(categorical), tuple(numeric), meanings))
    return replace(sample, declared=declared, stamp=stamp)


def _missing_ranges(file: Location, encoding: str | None) -> dict[str, Any]:
    read_sav = optional("pyreadstat", "stats").read_sav
    with file.seekable().open() as stream:
        about = read_sav(stream, metadataonly=True, user_missing=True, encoding=encoding)[1]
    return about.missing_ranges


def _with_missing_ranges(sample: Sample, files: Sequence[Location]) -> Sample:
    """The sample with the codes that its SPSS files declare missing, which others may have too."""
    declared, found = dict(sample.declared), None
    for file in (file for file in files if file.kind == "spss"):
        found = found or finder(sample)
        for column, ranges in file.guarded(_missing_ranges, file, sample.options.encoding).items():
            if (position := found.get(column)) is not None:
                about = declared.get(name := found.names[position], Declared())
                own = [(label(each["lo"]), label(each["hi"])) for each in ranges]
                every = tuple(dict.fromkeys([*about.missing_ranges, *own]))
                declared[name] = replace(about, missing_ranges=every)
    return replace(sample, declared=declared)


def _opened_files(
    path: str, options: ReadOptions, storage_options: Mapping[str, Any] | None
) -> Sample:
    files = listing.find(path, storage_options=storage_options)
    sample = _with_missing_ranges(readers.read(files, "input", options), files)
    return replace(sample, stamp=partial(stamps.identity, files))


def read(
    path: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    numeric: Sequence[str] | None = None,
    missing: Sequence[str | float] | None = None,
    recode: Mapping[str, Mapping[Any, Any]] | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    first_year: int | None = None,
    variable: str | None = None,
    rows: str | None = None,
    compensate: bool = True,
    encoding: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Sample:
    """Open a file, folder, glob or URL, or a table in memory, and say how to read it.

    The result can be passed wherever rows can. Its rows are read later, in tasks, and only the
    columns in use. What is said of a column holds for the other sample too, and for `predict`.

    Parameters
    ----------
    columns, exclude
        The only columns to use, or some to leave out.
    categorical
        Columns to read as categories, such as postcodes. "NA" is then a level, and not missing.
    numeric
        Columns to read as the numbers that are written, whatever their units, signs or labels.
        "34 yrs" is then 34, and "45%" is 45.
    missing
        More values that mark a missing value in any column, such as -99.
    recode
        By column, what some values or labels stand for, as in `{"smokes": {"none": 0, 99: None}}`.
        None is a missing value, and a value that stands for itself is confirmed as it is.
    decimal, dates
        The decimal mark and the order of dates, where text could be read in two ways.
    first_year
        The first year that two digits can stand for. With 1930, 30 is 1930 and 29 is 2029.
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
    if first_year is not None and (
        not isinstance(first_year, int) or not 1700 <= first_year <= 2100
    ):
        raise InputError(f"first_year={first_year!r} must be a year from 1700 to 2100.")
    if not isinstance(recode, Mapping | None):
        raise InputError("recode must be a dict, such as {'smokes': {'none': 0}}.")
    options = ReadOptions(
        _codes(missing), formats, encoding, variable, rows, compensate, first_year
    )
    if isinstance(path, str | os.PathLike):
        sample = _opened_files(os.fspath(path), options, storage_options)
    elif isinstance(path, Sample):
        raise InputError(
            "This sample already comes from dratio.read. Give all the options to one dratio.read."
        )
    elif encoding or variable or rows or storage_options or not compensate:
        raise InputError(
            "encoding, variable, rows, compensate and storage_options are for files, and this is "
            f"a {type(path).__name__}. Leave them out."
        )
    else:
        sample = replace(open_sample(path, "input"), options=options)
    if options.missing and not sample.table:
        raise InputError(f"--missing needs a table, and {sample.title} is an array.")
    only, without = column_names(columns, sample), column_names(exclude, sample)
    stamp = partial(_stamp, sample.stamp, (only, without, *astuple(options)))
    sample = replace(sample, only=only or None, without=without, stamp=stamp)
    kinds = column_names(categorical, sample), column_names(numeric, sample)
    return with_statements(sample, *kinds, recode or {})


def opened(data: Any, side: str, weights: Any = None, feature_dim: str | None = None) -> Sample:
    """Whatever a user passed as rows, a path too, with its design weights."""
    data = read(data) if isinstance(data, str | os.PathLike) else data
    return with_weights(open_sample(data, side, feature_dim), weights)
