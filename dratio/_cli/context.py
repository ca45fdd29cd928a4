"""A command's inputs and outputs."""

import contextlib
import os
import sys
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dratio._core.archive import atomic
from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._data.columns import finder, key
from dratio._data.recode import recoded
from dratio._data.sample import Sample, labelled
from dratio._io import location, readers, writers
from dratio._io.formats import format_of
from dratio._io.location import Location

_SPELLINGS = {".": "dot", ",": "comma", "dmy": "dayfirst", "mdy": "monthfirst"}


def is_model(spec: str) -> bool:
    return spec.endswith(".dratio") or (
        format_of(spec) is None and os.path.isfile(spec) and zipfile.is_zipfile(spec)
    )


class Context:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.notes: list[str] = []
        self.inputs: dict[str, list[Location]] = {}
        self.destinations: list[Path] = []
        self._specs: list[str] = []
        self.outputs = contextlib.ExitStack()
        """Every draft takes its place when this closes without an error, and none otherwise."""

    def say(self, line: str) -> None:
        if not self.args.quiet:
            print(line, file=sys.stderr, flush=True)

    def settings(self) -> dict[str, Any]:
        return {
            name[4:]: value for name, value in vars(self.args).items() if name.startswith("set_")
        }

    def locate(self, side: str, *specs: str) -> None:
        self._specs += map(os.path.abspath, specs)
        self.inputs[side] = [
            file
            for spec in specs
            for file in location.find(spec, "model" if is_model(spec) else None)
        ]

    def stamps(self, side: str) -> list[Any]:
        """What changes when an input does."""
        listings = [file.fs.find(file.path, detail=True) for file in self.inputs[side]]
        marks = "size", "mtime", "LastModified", "ETag", "updated"
        return [
            [path, *(str(info.get(mark)) for mark in marks)]
            for found in listings
            for path, info in sorted(found.items())
        ]

    def destination(
        self, name: str | None, formats: Sequence[str] = (), endings: Sequence[str] = ()
    ) -> Path | None:
        """Check an output's path now, before the work."""
        if name is None:
            return None
        path = Path(name)
        writers.check_destination(
            path, [f.path for files in self.inputs.values() for f in files if f.local], formats
        )
        if endings and path.suffix.lower() not in endings:
            raise InputError(
                f"Cannot tell how to write {path}. End its name in "
                f"{' or '.join(filter(None, endings))}."
            )
        whole = Path(os.path.abspath(path))
        if format_of(name) and any(whole.is_relative_to(s) or whole.match(s) for s in self._specs):
            raise InputError(
                f"{path} would be read as an input next time. Write it in another folder."
            )
        if path.resolve() in [other.resolve() for other in self.destinations]:
            raise InputError(f"Two outputs are both named {path}. Give each its own name.")
        self.destinations.append(path)
        return path

    def draft(self, path: Any) -> Path:
        return self.outputs.enter_context(atomic(path))

    def read(self, side: str, files: Sequence[Location] | None = None) -> Sample:
        args, files = self.args, files or self.inputs[side]
        if args.variable and not any(
            f.kind in ("npz", "zarr", "netcdf") for fs in self.inputs.values() for f in fs
        ):
            raise InputError(
                "--variable applies only to .npz, Zarr and NetCDF files. Use --columns for a table."
            )
        if files[0].kind == "model":
            raise InputError(f"{files[0].name} is a saved model, and the {side} must be data.")
        sample = readers.read(files, side, args.variable)
        flags = "columns", "exclude", "id", "categorical"
        only, left_out, ids, coded = (names(getattr(args, flag, None), sample) for flag in flags)
        if both := set(map(key, only)) & set(map(key, ids)):
            raise InputError(
                f"{min(both)!r} is in both --columns and --id. Name it in one of them."
            )
        sample = recoded(sample, coded, args.missing or ())
        spellings = tuple(_SPELLINGS[stated] for stated in (args.decimal, args.dates) if stated)
        return replace(sample, only=only or None, without=left_out + ids, spellings=spellings)

    def kept_columns(self, sample: Sample, path: Any) -> list[int] | None:
        """The positions of the `--id` columns, checked before the work."""
        ids = names(self.args.id, sample)
        if ids and format_of(path.name) == "npy":
            raise InputError(
                f"{path} cannot hold the --id columns. Write .csv or .parquet, or use --exclude."
            )
        if {"weight", "ratio", "log_density"} & set(ids) and format_of(
            path.name
        ) not in writers.TABLE_FORMATS:
            raise InputError(
                f"An --id column has the result's own name. Write {path.stem}.csv instead."
            )
        return list(map(finder(sample).require, ids)) or None

    def write_rows(
        self, path: Any, sample: Sample, values: Array, name: str, attributes: dict[str, Any]
    ) -> None:
        """The sample's rows in order, or its `--id` columns alone, with one more column."""
        kept = self.kept_columns(sample, path)
        if format_of(path.name) in writers.TABLE_FORMATS:
            writers.write_table(self.draft(path), partial(_beside, sample, kept, values, name))
            return
        index = sample.index() if sample.index else pd.RangeIndex(len(values), name="row")
        if kept:
            index = pd.MultiIndex.from_frame(
                pd.concat(frame.iloc[:, kept] for frame in readers.frames(sample))
            )
        writers.write_array(self.draft(path), labelled(values, index, name, attributes))


def names(given: Sequence[str] | None, sample: Sample) -> tuple[str, ...]:
    """Names may be given apart or with commas between, and may hold a comma themselves."""
    own = set(map(key, sample.names or ()))
    return tuple(
        part
        for text in given or ()
        for part in ([text] if key(text) in own else text.split(","))
        if part
    )


def _beside(
    sample: Sample, kept: list[int] | None, values: Array, name: str
) -> Iterator[pd.DataFrame]:
    start, index = 0, sample.index() if sample.index and not kept else None
    # The columns of a sparse matrix would make a table of any size, so its rows are only numbered.
    for frame in (
        [pd.DataFrame({"row": np.arange(len(values))})] if sample.sparse else readers.frames(sample)
    ):
        frame = frame if kept is None else frame.iloc[:, kept]
        if index is not None and not isinstance(index, pd.RangeIndex) and index.name not in frame:
            frame.insert(0, index.name, index[start : start + len(frame)])
        if name in frame:
            spare = f"{name}_original"
            while spare in frame:
                spare += "_"
            warn(f"The input has its own column {name!r}, which is written as {spare!r}.")
            frame = frame.rename(columns={name: spare})
        yield frame.assign(**{name: values[start : start + len(frame)]})
        start += len(frame)
