"""The one encoding that turns both samples, and later any new rows, into numeric blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._core.records import Array, Block, Matrix, record
from dratio._data import columns as naming
from dratio._data import text
from dratio._data.columns import MAX_COLUMNS, Column, listed
from dratio._data.gate import Gate
from dratio._data.profile import Profiled
from dratio._data.sample import Sample
from dratio._engine.blocks import Blocks

_DENSE_CELLS = 2**24  # A larger block of mostly one-hot columns is kept sparse.


@record
class Encoding:
    """A model of arrays has a width and perhaps names. A model of tables has columns too."""

    width: int
    names: tuple[str, ...] | None = None
    columns: tuple[Column, ...] = ()
    feature_dim: str | None = None

    def features(self) -> list[str]:
        if self.columns:
            return [name for column in self.columns for name in column.features()]
        return list(self.names or map(str, range(self.width)))

    def origins(self) -> list[str]:
        """The user's column behind each feature."""
        return [c.name for c in self.columns for _ in c.features()] or self.features()

    def positions(self, wanted: Sequence[str | int]) -> Array:
        """The features of some columns, given by name or by position."""
        if any(isinstance(w, bool | np.bool_) for w in wanted):
            raise InputError("Give columns by name or position, and not as a mask of booleans.")
        names = list(self.names or self.features())
        finder = naming.Finder(names, "the fitted columns")
        chosen = {
            names[w]
            if isinstance(w, int | np.integer) and 0 <= w < len(names) and str(w) not in names
            else names[finder.require(str(w))]
            for w in wanted
        }
        return np.array([i for i, name in enumerate(self.origins()) if name in chosen], int)


def _as_frame(names: Sequence[str], block: Block) -> Block:
    return replace(block, rows=pd.DataFrame(dense(block.rows), columns=list(names)))


def _require_width(sample: Sample, width: int, of: str) -> None:
    if sample.width != width:
        hint = " One-dimensional input means one feature. Reshape your data to (1, -1) for one row."
        raise InputError(
            f"Expected {width} features, as {of} has, but {sample.title} has {sample.width}."
            + (hint if sample.width == 1 else " Pass the same columns in the same order.")
        )


def _as_table(sample: Sample, names: Sequence[str], of: str) -> Sample:
    """An array beside a table is read as a table. Without names of its own it takes `names`."""
    if sample.table:
        return sample
    if sample.names is None:
        _require_width(sample, len(names), of)
    own = sample.names or tuple(names)
    return replace(
        sample,
        table=True,
        names=own,
        blocks=replace(sample.blocks, convert=partial(_as_frame, own)),
    )


def _values(series: pd.Series, spelling: str) -> Array:
    stored = text.native(series)
    return (
        stored[1] if stored else text.parse(text.as_text(series), spelling.replace("stored", "dot"))
    )


@dataclass(frozen=True)
class _Encoder:
    """Turns a chunk of a table into a checked numeric block."""

    before: Callable[[Block], Block]
    columns: Sequence[Column]
    positions: Sequence[int]
    spellings: Sequence[dict[str, str]]
    """For each column, then for the weights, its spelling in each file."""
    weight_position: int | None
    gate: Gate

    def _cells(self, frame: pd.DataFrame, file: str) -> list[tuple[Array | int, Array | float]]:
        """(feature, value) pairs, with one entry for each row or one for them all."""
        cells: list[tuple[Array | int, Array | float]] = []
        start = 0
        for column, position, spellings in zip(
            self.columns, self.positions, self.spellings, strict=False
        ):
            series = frame.iloc[:, position]
            if column.kind == "category":
                strings = text.as_levels(series)
                codes = (
                    pc.index_in(strings, pa.array(column.levels, pa.string()))
                    .fill_null(-1)
                    .to_numpy()
                )
                cells.append((start + np.maximum(codes, 0), (codes >= 0).astype(float)))
                gaps = np.asarray(strings.is_null())
            else:
                values = _values(series, spellings.get(file, "dot"))
                gaps = np.isnan(values)
                cells.append((start, np.where(gaps, column.fill, values)))
            start += len(column.features())
            if column.gaps:
                cells.append((start - 1, gaps.astype(float)))
        return cells

    def _matrix(self, frame: pd.DataFrame, file: str) -> Matrix:
        cells, count = self._cells(frame, file), len(frame)
        width = len(self.gate.names or ())
        if count * width > _DENSE_CELLS and 4 * len(cells) < width:
            at, values = (
                np.column_stack([np.broadcast_to(cell[i], count) for cell in cells]) for i in (0, 1)
            )
            starts = np.arange(count + 1) * len(cells)
            return sparse.csr_array((values.ravel(), at.ravel(), starts), shape=(count, width))
        out, rows = np.zeros((count, width)), np.arange(count)
        for feature, value in cells:
            out[slice(None) if isinstance(feature, int) else rows, feature] = value
        return out

    def __call__(self, block: Block) -> Block:
        block = self.before(block)
        file = self.gate.files[block.index] if self.gate.files else ""
        weights = block.weights
        if weights is None and self.weight_position is not None:
            weights = _values(
                block.rows.iloc[:, self.weight_position], self.spellings[-1].get(file, "dot")
            )
        return self.gate(replace(block, rows=self._matrix(block.rows, file), weights=weights))


def _profiled(sample: Sample, names: Sequence[str]) -> Profiled:
    finder, weights = (
        naming.finder(sample),
        [] if sample.weight_column is None else [sample.weight_column],
    )
    return Profiled(sample, [finder.require(name) for name in (*names, *weights)])


def _table_blocks(encoding: Encoding, table: Profiled) -> Blocks:
    sample, finder = table.sample, naming.finder(table.sample)
    weights = [] if sample.weight_column is None else [Column(sample.weight_column, "number")]
    positions, spellings = [], []
    for column in (*encoding.columns, *weights):
        positions.append(position := finder.require(column.name))
        if column.kind != "category" and not table.reads_as(position, column.kind):
            where = table.misfit(position, column.kind)[1]
            raise InputError(
                f"Column {column.name!r} must hold {column.kind}s, but {where}. Correct that value."
            )
        spellings.append(
            {} if column.kind == "category" else table.spellings(position, column.kind)
        )
    gate = Gate(sample.side, encoding.features(), None, sample.files, table.sizes)
    encoder = _Encoder(
        sample.blocks.convert,
        encoding.columns,
        positions,
        spellings,
        positions[-1] if weights else None,
        gate,
    )
    size = 8 * min(max(table.sizes, default=0) * encoding.width, 4 * _DENSE_CELLS)
    return replace(sample.blocks, convert=encoder, chunk_bytes=size)


def _array_blocks(encoding: Encoding, sample: Sample, of: str) -> Blocks:
    order = None
    if encoding.names and sample.names and sample.names != encoding.names:
        order = list(map(naming.finder(sample).require, encoding.names))
    else:
        _require_width(sample, encoding.width, of)
    return replace(sample.blocks, convert=Gate(sample.side, encoding.names, order, sample.files))


def require_rows(sample: Sample, rows: int | None) -> None:
    if rows == 0:
        raise InputError(f"There are no rows in {sample.title}. Check its filter or its file.")


def _learn_tables(samples: Sequence[Sample]) -> tuple[Encoding, list[Blocks]]:
    model = next(sample for sample in samples if sample.table)
    own = [name for name in model.names or () if name != model.weight_column]
    samples = [_as_table(sample, own, model.title) for sample in samples]
    names = naming.shared_names(samples)
    tables = [_profiled(sample, names) for sample in samples]
    for table in tables:
        require_rows(table.sample, sum(table.sizes))
    finders = [naming.finder(sample) for sample in samples]
    columns, left_out = [], []
    for name in names:
        places = [
            (table, finder.require(name)) for table, finder in zip(tables, finders, strict=True)
        ]
        column = naming.decide(name, places, samples[0].only is not None)
        if isinstance(column, str):
            left_out.append(f"{name!r}, which looks like {column}")
            continue
        columns.append(column)
        source, *others = (table.whole(position) for table, position in places)
        for other in others if column.kind == "category" else ():
            naming.warn_of_new_levels(name, set(source.levels or ()), other, "target")
    advice = (
        "To use one, name it in --columns."
        if samples[0].files
        else "To use one, rename it or give it a categorical type."
    )
    if not columns:
        raise InputError(f"No column is left to use. Left out {'; '.join(left_out)}. {advice}")
    if left_out:
        warn(f"Left out {'; '.join(left_out)}. {advice}")
    width = sum(len(column.features()) for column in columns)
    if width > MAX_COLUMNS:
        widest = [c.name for c in sorted(columns, key=lambda c: -len(c.levels))]
        raise InputError(
            f"The columns expand to {width} features, and the limit is {MAX_COLUMNS}. Group the "
            f"levels of {listed(widest, 3)}, or leave them out."
        )
    encoding = Encoding(width, tuple(column.name for column in columns), tuple(columns))
    return encoding, [_table_blocks(encoding, table) for table in tables]


def learn(
    samples: Sequence[Sample], feature_dim: str | None = None
) -> tuple[Encoding, list[Blocks]]:
    """The encoding that the samples share, and their blocks under it. A table takes one pass."""
    first = samples[0]
    for sample in samples:
        require_rows(sample, sample.blocks.rows)
    if any(sample.table for sample in samples):
        return _learn_tables(samples)
    if first.only is not None or first.without:
        names = [sample.names or tuple(map(str, range(sample.width))) for sample in samples]
        return _learn_tables([_as_table(s, own, "") for s, own in zip(samples, names, strict=True)])
    encoding = Encoding(first.width, first.names, (), feature_dim)
    return encoding, [_array_blocks(encoding, sample, first.title) for sample in samples]


def apply(encoding: Encoding, sample: Sample) -> Blocks:
    """New rows under a fitted encoding. A level that it has not met gets no feature."""
    if not encoding.columns and not sample.table:
        return _array_blocks(encoding, sample, "the fitted model")
    if not encoding.columns:
        if encoding.names is None:
            _require_width(sample, encoding.width, "the fitted model")
        names = encoding.names or sample.names or ()
        encoding = Encoding(
            encoding.width, names, tuple(Column(name, "number", fill=np.nan) for name in names)
        )
    names = encoding.names or ()
    if (
        sample.files
        and sample.names is None
        and all(name.isdigit() for name in names)
        and sample.width > max(map(int, names))
    ):
        sample = replace(sample, names=tuple(map(str, range(sample.width))))
    table = _profiled(_as_table(sample, names, "the fitted model"), names)
    finder = naming.finder(table.sample)
    for column in encoding.columns:
        if column.kind == "category":
            naming.warn_of_new_levels(
                column.name,
                set(column.levels),
                table.whole(finder.require(column.name)),
                sample.side,
            )
    return _table_blocks(encoding, table)
