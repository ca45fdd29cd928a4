"""Learning the one encoding of both samples, and applying it to them and to any new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._core.layout import UNSEEN
from dratio._core.records import Array, Block
from dratio._data import columns as naming
from dratio._data import text
from dratio._data.columns import MAX_COLUMNS, Column, listed
from dratio._data.dataset import Dataset, Known
from dratio._data.encoding import Encoding
from dratio._data.gate import Gate
from dratio._data.profile import Profiled
from dratio._data.sample import Sample
from dratio._engine.blocks import Blocks

SampleSize: TypeAlias = Callable[[int | None], int]
"""How many random rows a method will ask for: of the first sample, given None, and of the
others, given the first one's rows."""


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

    def _matrix(self, frame: pd.DataFrame, file: str) -> Array:
        out = np.empty((len(frame), len(self.columns)))
        for k, column in enumerate(self.columns):
            series = frame.iloc[:, self.positions[k]]
            if column.kind == "category":
                strings = text.as_levels(series)
                codes = pc.index_in(strings, pa.array(column.levels, pa.string()))
                values = codes.fill_null(int(UNSEEN)).to_numpy()
                if column.gaps:
                    values = np.where(np.asarray(strings.is_null()), np.nan, values)
            else:
                values = _values(series, self.spellings[k].get(file, "dot"))
                if not column.gaps:
                    values = np.where(np.isnan(values), column.fill, values)
            out[:, k] = values
        return out

    def __call__(self, block: Block) -> Block:
        block = self.before(block)
        file = self.gate.files[block.index] if self.gate.files else ""
        weights = block.weights
        if weights is None and self.weight_position is not None:
            weights = _values(
                pd.DataFrame(block.rows).iloc[:, self.weight_position],
                self.spellings[-1].get(file, "dot"),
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
    gate = Gate(
        sample.side,
        encoding.column_names(),
        None,
        sample.files,
        table.sizes,
        encoding.layout().gaps,
    )
    encoder = _Encoder(
        sample.blocks.convert,
        encoding.columns,
        positions,
        spellings,
        positions[-1] if weights else None,
        gate,
    )
    size = 8 * max(table.sizes, default=0) * len(encoding.columns)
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


def _dataset(
    encoding: Encoding, sample: Sample, blocks: Blocks, seed: int, is_sparse: bool
) -> Dataset:
    weighted = sample.weight_column is not None
    return Dataset(Known(blocks), encoding, seed, weighted=weighted, is_sparse=is_sparse)


def learn(
    samples: Sequence[Sample],
    seed: int = 0,
    feature_dim: str | None = None,
    sample_size: SampleSize | None = None,
) -> list[Dataset]:
    """The samples under the encoding that they share. A table takes one read."""
    encoding, all_blocks = _learn(samples, feature_dim)
    return [
        _dataset(encoding, sample, blocks, seed, samples[0].sparse)
        for sample, blocks in zip(samples, all_blocks, strict=True)
    ]


def apply(encoding: Encoding, sample: Sample, seed: int = 0, is_sparse: bool = False) -> Dataset:
    """New rows under a fitted encoding. A level that it has not met gets no feature."""
    return _dataset(encoding, sample, _apply(encoding, sample), seed, is_sparse)


def _learn(samples: Sequence[Sample], feature_dim: str | None) -> tuple[Encoding, list[Blocks]]:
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


def _apply(encoding: Encoding, sample: Sample) -> Blocks:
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
