"""A sample's rows, copied to an output beside a result for each of them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._engine.row_values import chunks_of, gathered
from dratio._engine.streams import Cursor
from dratio._read.files import readers, statistical
from dratio._read.files.formats import format_of
from dratio._read.names import key
from dratio._read.sample import Sample, finder, with_categories
from dratio._read.stored_tables import marked, renamed, with_labels
from dratio._read.xarrays import labelled
from dratio._write import arrays, destinations, folder, workbook, writers
from dratio._write.cells import note_changes, whole_columns

if TYPE_CHECKING:
    import xarray as xr

_OLD_WEIGHT = re.compile(r"weight( \d+)?")
_REPEATS_ALLOWED = ("csv", "tsv", "excel")
_RESULT_CELLS = 2**22
"""The most results that are written at once."""


def _free_names(names: Sequence[str], results: Sequence[str], may_repeat: bool) -> list[str]:
    """Names under which the input's columns cannot be taken for the results, in any letter case.

    Where weights are written, all earlier weights and replicates are renamed, however many.
    """
    new_keys = set(map(key, results))
    taken, seen, free = {*new_keys, *map(key, names)}, Counter[str](), []
    for name in names:
        is_old = key(name) in new_keys or (
            "weight" in new_keys and _OLD_WEIGHT.fullmatch(key(name))
        )
        seen[name] += 1
        if is_old or (seen[name] > 1 and not may_repeat):
            stem = f"{name}_original" if is_old else name
            spares = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            name = next(spare for spare in spares if key(spare) not in taken)
            taken.add(key(name))
        free.append(name)
    changes = [f"{old} as {new}" for old, new in zip(names, free, strict=True) if old != new]
    note_changes("Wrote the input's own {}, so that each column has a name of its own.", changes)
    return free


def _names_of(results: Mapping[str, Array | None]) -> list[str]:
    """The names of the results' columns. Those of a matrix are numbered from 1."""
    names = []
    for name, own in results.items():
        if own is not None and own.ndim == 2:
            names += [f"{name}{k + 1}" for k in range(own.shape[1])]
        else:
            names.append(name)
    return names


def _appended(table: pa.Table, names: Sequence[str], *results: Array) -> pa.Table:
    """Append the results to a table. `names` are for its own columns and then the results."""
    table = renamed(table, names[: (first := table.num_columns)])
    columns = (column for own in results for column in (own.T if own.ndim == 2 else [own]))
    for name, values in zip(names[first:], columns, strict=True):
        table = table.append_column(name, pa.array(values, from_pandas=True))
    return table


def _part(
    sample: Sample, ids: Sequence[int] | None, names: Sequence[str], chunk: Any, *results: Array
) -> pa.Table:
    table = with_labels(marked(readers.as_table(sample, ids, chunk)), sample)
    return _appended(table, names, *results)


@dataclass(frozen=True)
class Rows:
    """All of a sample's columns, or only those that identify its rows, on their way to `path`."""

    path: Path
    sample: Sample
    ids: Sequence[int]

    @classmethod
    def of(cls, path: Path, sample: Sample, ids: Sequence[str]) -> "Rows":
        if ids and format_of(path.name) == "npy":
            raise InputError(
                f"{path} cannot hold the --id columns. Write .csv or .parquet, or leave --id out."
            )
        positions = list(dict.fromkeys(map(finder(sample).require, ids))) if ids else []
        # Ids in a text file are codes, and not amounts: 1.10 is not 1.1.
        is_text = bool(ids and sample.storage.styles)
        return cls(path, with_categories(sample, ids) if is_text else sample, positions)

    @property
    def _kind(self) -> str | None:
        return writers.kind_of(self.path)

    def _labels(self, with_index: bool) -> pa.Table:
        """The columns that name the rows, where the file keeps them apart from its data."""
        sample, columns = self.sample, {}
        index = sample.index() if sample.index and with_index else pd.RangeIndex(0)
        if not isinstance(index, pd.RangeIndex) and index.name not in (sample.names or ()):
            columns[str(index.name)] = pa.array(index)
        if sample.storage.row_labels:
            labels = sample.storage.row_labels()
            columns |= dict(zip(labels.column_names, labels.columns, strict=True))
        return pa.table(columns)

    def _copied(self) -> Iterator[pa.Table]:
        """The input's chunks to copy.

        A sparse matrix could make a huge table, so it gives row numbers.
        """
        sample = self.sample
        if sample.sparse:
            yield pa.table({"row": np.arange(sample.blocks.rows or 0)})
            return
        if self._kind == "root" and not self.ids:  # A friend tree repeats none of the branches.
            blocks = sample.counted().blocks
            for first, size in zip(blocks.offsets(), blocks.sizes or (), strict=True):
                yield pa.table({"entry": np.arange(first, first + size)})
            return
        start, labels = 0, pa.table({}) if self.ids else self._labels(with_index=True)
        for table in readers.tables(sample, self.ids or None):
            for place, name in enumerate(labels.column_names):
                table = table.add_column(place, name, labels[name][start : start + len(table)])
            start += len(table)
            table = marked(table)
            yield table if self._kind in writers.LABELLED_FORMATS else with_labels(table, sample)

    def _beside(self, results: Mapping[str, Array | None]) -> Iterator[pa.Table]:
        """Yield each chunk with its part of the results. A result that is None is not known yet."""
        cursors = {name: Cursor(own) for name, own in results.items() if own is not None}
        names, added = None, _names_of(results)
        for table in self._copied():
            may_repeat = self._kind in _REPEATS_ALLOWED
            names = names or _free_names(table.column_names, added, may_repeat)
            for run in (
                spans(len(table), _RESULT_CELLS // len(added)) if len(table) else [slice(0, 0)]
            ):
                rows = run.stop - run.start
                own = (cursors[n].take(rows) if n in cursors else np.ones(rows) for n in results)
                yield _appended(table[run], [*names, *added], *own)

    def _write_in_tasks(self, draft: Path, results: Mapping[str, Array]) -> bool:
        """Have the workers write the output, and say whether they did.

        They do not if the rows' labels are kept apart, or if there are very many results.
        """
        sample, added = self.sample, _names_of(results)
        if sample.sparse or (not self.ids and (sample.index or sample.storage.row_labels)):
            return False
        if max(sizes := sample.counted().blocks.sizes or (0,)) * len(added) > 4 * _RESULT_CELLS:
            return False
        own = list(sample.names or map(str, range(sample.width)))
        names = _free_names([own[k] for k in self.ids] or own, added, may_repeat=False)
        make = partial(_part, folder.described(sample), self.ids or None, [*names, *added])
        inputs = [sample.blocks.chunks, *(chunks_of(each, sizes) for each in results.values())]
        with sample.blocks.unchanged():
            return folder.write_in_tasks(draft, self.path, make, inputs, sample)

    def _array(self, name: str, values: Array | None, attributes: dict[str, Any]) -> "xr.DataArray":
        sample = self.sample
        tables = list(self._copied()) if self.ids else [self._labels(with_index=False)]
        names = _free_names(tables[0].column_names, [name], may_repeat=False)
        columns = list(whole_columns((renamed(table, names) for table in tables), sample))
        if values is None:
            values = np.ones(len(columns[0].values) if columns else sample.blocks.rows or 0)
        if self.ids or not sample.index:
            index = pd.RangeIndex(len(values), name="rows" if "row" in names else "row")
        else:
            index = sample.index()
        array = labelled(values, index, name, attributes)
        return arrays.with_coordinates(array.drop_vars(array.dims) if self.ids else array, columns)

    def check(self, name: str, more: int = 0) -> None:
        """Raise an InputError now, before the work, if the format cannot hold these rows.

        `name` is the first result's, and a table may get `more` results after it.
        """
        sample = self.sample
        if self._kind == "excel":
            width = 1 if sample.sparse else len(self.ids) or sample.width
            workbook.require_room(sample.blocks.rows or 0, width + 1 + more)
        if self._kind in writers.TABLE_FORMATS:
            writers.check_chunks(self.path, self._beside({name: None}), sample)
        elif self._kind != "npy":
            arrays.encoded(self.path, self._array(name, None, {}))

    def _note_missing_codes(self) -> None:
        """Note that declared missing values become empty cells, so as not to pass for answers."""
        names, encoding = self.sample.names or (), self.sample.options.encoding
        files = (f for f in self.sample.storage.locations if f.kind in writers.LABELLED_FORMATS)
        coded = {name for file in files for name in statistical.with_missing_codes(file, encoding)}
        note_changes(
            "The declared missing values of {} are empty cells. A .sav or .dta file keeps them.",
            [names[i] for i in self.ids or range(len(names)) if names[i] in coded],
        )

    def write(self, results: Mapping[str, Array], attributes: dict[str, Any]) -> None:
        """Write the rows with their results.

        A result that is a matrix gives several columns, and an output in an array format holds only
        the first result.
        """
        if self._kind in writers.TABLE_FORMATS:
            if self._kind not in writers.LABELLED_FORMATS:
                self._note_missing_codes()
            if not isinstance(self.path, folder.PartsFolder):
                writers.write_chunks(self.path, self._beside(results), self.sample)
                return
            with destinations.writing(self.path, "data") as draft:
                if not self._write_in_tasks(draft, results):
                    folder.write(draft, self._beside(results), self.sample)
            return
        name, values = next(iter(results.items()))
        with destinations.writing(self.path, "data") as draft:
            if self._kind == "npy":
                arrays.write_npy(draft, values)
            else:
                arrays.write(draft, self._array(name, gathered(values), attributes))
