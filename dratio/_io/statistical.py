"""Stata and SPSS files, with their value labels and their codes for missing values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._core.arrays import spans
from dratio._core.errors import warn
from dratio._data.parsing.text import label
from dratio._data.schema.names import listed
from dratio._io.formats import optional
from dratio._io.location import Location
from dratio._io.opened import Opened, Options, Piece, Positions

CHUNK_CELLS = 2**22

Labels = Mapping[float | str, str]


def _read(file: Location, **options: object) -> tuple[pd.DataFrame, Any]:
    library = optional("pyreadstat", "stats")
    return (library.read_dta if file.kind == "stata" else library.read_sav)(file.path, **options)


def _rows(file: Location, rows: slice, names: Sequence[str]) -> pd.DataFrame:
    limit = rows.stop - rows.start
    return _read(file, usecols=list(names), row_offset=rows.start, row_limit=limit)[0]


@dataclass(frozen=True)
class _Loader:
    file: Location
    rows: slice
    names: tuple[str, ...]
    labels: Mapping[str, Labels]

    def __call__(self, positions: Positions) -> pa.Table:
        names = self.names if positions is None else [self.names[i] for i in positions]
        frame = _rows(self.file, self.rows, names)
        return pa.table([self._column(frame[name], name) for name in names], list(names))

    def _column(self, values: pd.Series, name: str) -> pa.Array:
        if labels := self.labels.get(name):
            words = values.map(lambda code: labels.get(code) or label(code), na_action="ignore")
            return pa.array(words.astype(object), pa.string(), from_pandas=True)
        return pa.array(values, from_pandas=True)


def _categories(file: Location, about: Any, cuts: list[slice]) -> dict[str, Any]:
    """Labels make a category of a column if all its values have one, or if it is nominal.

    An age with a label on 99 alone, or a scale with labels at its ends, stays a number.
    """
    labels = about.variable_value_labels
    seen: dict[str, set[object]] = {name: set() for name in labels}
    for rows in cuts if labels else ():
        for name, values in _rows(file, rows, list(labels)).items():
            seen[str(name)].update(values.dropna().unique()[:10_000])
    categories = {}
    for name, values in seen.items():
        used = [code for code in labels[name] if code in values]
        unlabelled = len(values) - len(used)
        is_nominal = about.variable_measure.get(name) == "nominal" and unlabelled < len(used)
        if used and (is_nominal or not unlabelled):
            categories[name] = labels[name]
        elif used:
            pairs = listed([f"{label(code)} = {labels[name][code]}" for code in used], 4)
            warn(
                f"Only some values of {name!r} have labels ({pairs}), so it is read without them. "
                "If they mean no answer, name them with --missing."
            )
    return categories


def read(file: Location, _: Options) -> Opened:
    file = file.downloaded()
    about = _read(file, metadataonly=True)[1]
    names = tuple(about.column_names)
    count = about.number_rows
    if count is None or count < 0:  # Some writers leave the count out.
        count = len(_read(file, usecols=[names[0]])[0])
    cuts = list(spans(count, max(256, CHUNK_CELLS // len(names))))
    labels = _categories(file, about, cuts)
    pieces = []
    for rows in cuts:
        size = rows.stop - rows.start
        pieces.append(Piece(_Loader(file, rows, names, labels), size, 8 * size * len(names)))
    return Opened(pieces, len(names), names, table=True, categorical=tuple(labels))
