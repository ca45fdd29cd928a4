"""A command's inputs and outputs."""

import os
import zipfile
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dratio
from dratio._cli.column_flags import ColumnFlags
from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data.targets.margins import Margins, read_margins
from dratio._engine import progress
from dratio._read.files import listing, stamps
from dratio._read.files.formats import format_of
from dratio._read.files.location import Location
from dratio._read.files.read import column_names
from dratio._read.names import key
from dratio._read.sample import Sample, open_sample
from dratio._write import destinations, writers
from dratio._write.rows import Rows

_FLAG_FORMATS = {
    "variable": (
        {"npz", "zarr", "netcdf", "excel", "fcs", "root"},
        ".npz, Zarr, NetCDF, Excel, FCS and ROOT",
    ),
    "encoding": ({"csv", "tsv", "spss", "stata"}, "text, SPSS and Stata"),
    "rows": ({"zarr", "netcdf"}, "Zarr and NetCDF"),
    "no_compensation": ({"fcs"}, "FCS"),
}


def is_model(spec: str) -> bool:
    return spec.endswith(".dratio") or (
        format_of(spec) is None and os.path.isfile(spec) and zipfile.is_zipfile(spec)
    )


class Context:
    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.notes: list[str] = []
        self.inputs: dict[str, list[Location]] = {}
        self._column_flags = ColumnFlags(args, self.inputs)
        self.destinations: list[Path] = []
        self.exit_code = 0
        """The exit code, which a command sets if it has written its outputs and still has bad news.
        """
        self._specs: list[str] = []
        self.outputs = destinations.together(self.destinations)
        """Every output takes its place when this closes without an error, and none otherwise."""

    def say(self, line: str) -> None:
        if not self.args.quiet:
            progress.say(line)

    def settings(self) -> dict[str, Any]:
        return {
            name[4:]: value for name, value in vars(self.args).items() if name.startswith("set_")
        }

    @property
    def storage_options(self) -> dict[str, Any]:
        pairs = [text.partition("=") for text in self.args.storage_options or ()]
        if not all(name and mark for name, mark, _ in pairs):
            raise InputError("--storage-options takes NAME=VALUE, such as anon=true.")
        return {name: {"true": True, "false": False}.get(v.lower(), v) for name, _, v in pairs}

    def locate(self, side: str, *specs: str) -> None:
        self._specs += map(os.path.abspath, specs)
        self.inputs[side] = [
            file
            for spec in specs
            for file in listing.find(
                spec, "model" if is_model(spec) else None, self.storage_options
            )
        ]

    def require_unchanged_inputs(self) -> None:
        for files in self.inputs.values():
            stamps.require_unchanged(files)

    @property
    def input_paths(self) -> list[str]:
        return [file.path for files in self.inputs.values() for file in files if file.local]

    def _fitted_from(self) -> set[str]:
        """The fingerprints of the files that the models among the inputs were fitted from."""
        models = [f for files in self.inputs.values() for f in files if f.kind == "model"]
        if not models:
            return set()
        from dratio._write.model_format import file  # It imports every method.

        return {each for model in models for each in file.fitted_from(Path(model.path))}

    def destination(
        self, name: str | None, formats: Sequence[str] = (), endings: Sequence[str] = ()
    ) -> Path | None:
        """Check an output's path now, before the work.

        Data has `formats`, a report or a plot has `endings`, and a model has neither.
        """
        if name is None:
            return None
        path = writers.output_path(name, formats)
        if formats:
            writers.check_format(path, formats)
        if any(destinations.overlap(path, other) for other in self.destinations):
            raise InputError(
                f"Two outputs are both named {path}, or one lies inside the other. "
                "Give each its own name."
            )
        role = "report" if ".html" in endings else "data" if formats or endings else "model"
        destinations.check(path, role, self.input_paths, self._fitted_from())
        if endings and path.suffix.lower() not in endings:
            raise InputError(
                f"Cannot tell how to write {path}. End its name in "
                f"{' or '.join(filter(None, endings))}."
            )
        whole = Path(os.path.abspath(path))
        if writers.kind_of(path) and any(
            whole.is_relative_to(s) or whole.match(s) for s in self._specs
        ):
            raise InputError(
                f"{path} would be read as an input next time. Write it in another folder."
            )
        self.destinations.append(path)
        return path

    def read(self, side: str, path: str) -> Sample:
        args = self.args
        kinds = {file.kind for files in self.inputs.values() for file in files}
        for flag, (formats, names) in _FLAG_FORMATS.items():
            if getattr(args, flag) and not kinds & formats:
                raise InputError(
                    f"--{flag.replace('_', '-')} applies only to {names} files. Leave it out."
                )
        if is_model(path):
            raise InputError(f"{path} is a saved model, and the {side} must be data.")
        ids = getattr(args, "id", None) or []
        sample = dratio.read(
            path,
            columns=getattr(args, "columns", None),
            exclude=[*(getattr(args, "exclude", None) or ()), *ids],
            missing=args.missing,
            decimal=args.decimal,
            dates=args.dates,
            first_year=args.first_year,
            variable=args.variable,
            rows=args.rows,
            compensate=not args.no_compensation,
            encoding=args.encoding,
            storage_options=self.storage_options,
        )
        for line in sample.notes:
            note(line)
        if both := set(map(key, sample.only or ())) & set(map(key, column_names(ids, sample))):
            raise InputError(
                f"{min(both)!r} is in both --columns and --id. Name it in one of them."
            )
        return open_sample(self._column_flags.applied(sample), side)

    def margins(self, rows: Any) -> Margins:
        options = {"decimal": self.args.decimal, "encoding": self.args.encoding}
        return read_margins(
            self.args.margins, rows, **options, storage_options=self.storage_options
        )

    def _rows(self, path: Path, sample: Sample) -> Rows:
        return Rows.of(path, sample, column_names(getattr(self.args, "id", None), sample))

    def check_rows(self, path: Any, sample: Sample, name: str, replicates: int = 0) -> None:
        """Refuse now, before the work, any rows that `write_rows` could not write unchanged."""
        self._rows(path, sample).check(name, replicates)

    def write_rows(
        self,
        path: Any,
        sample: Sample,
        values: Array,
        name: str,
        attributes: dict[str, Any],
        more: dict[str, Array] | None = None,
    ) -> None:
        """Write the sample's rows in order, or its `--id` columns alone, with one more column.

        A table may get `more` results after that, as in `Rows.write`.
        """
        self._rows(path, sample).write({name: values, **(more or {})}, attributes)
