"""Learning the one encoding of both samples, and applying it to them and to any new rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from dratio._core.errors import InputError, collected_notes
from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data.columns import Column
from dratio._data.dataset import SAMPLE_ROWS, Dataset, Known, bounded
from dratio._data.encoding import Encoding
from dratio._data.parsing import tables
from dratio._data.parsing.gate import Gate
from dratio._read import design_weights, frames
from dratio._read.cells import rounded
from dratio._read.sample import Sample, finder

SampleSize: TypeAlias = Callable[[int | None], int]
"""How many random rows a method will ask for: of the first sample, given None, and of the
others, given the first one's rows."""

_MOST_DRAWN_CELLS = 2**26
_MODEL = "the fitted model"


def _dataset(
    encoding: Encoding, sample: Sample, known: Known, seed: int, is_sparse: bool
) -> Dataset:
    return Dataset(
        known,
        encoding,
        seed,
        weighted=sample.weight_column is not None,
        is_sparse=is_sparse and not encoding.columns,
        in_chunks=not sample.blocks.chunks.in_memory,
    )


def _require_width(sample: Sample, width: int, of: str) -> None:
    if sample.width == width:
        return
    mend = "Pass the same columns in the same order."
    if sample.width == 1:
        mend = "One-dimensional input means one feature. Reshape your data to (1, -1) for one row."
    raise InputError(
        f"Expected {width} features, as {of} has, but {sample.title} has {sample.width}. {mend}"
    )


def _as_table(sample: Sample, names: Sequence[str], of: str, is_one_vector: bool = False) -> Sample:
    """An array beside a table is read as a table. Without names of its own it takes `names`."""
    if is_one_vector and sample.is_one_vector:
        return replace(sample, names=tuple(names))
    if sample.table:
        return sample
    if is_one_vector:
        select = partial(frames.columns_of, sample.blocks.chunks, as_vectors=True)
        return replace(sample, table=True, width=1, names=tuple(names), select=select)
    if sample.names is None:
        _require_width(sample, len(names), of)
    return replace(sample, table=True, names=sample.names or tuple(names))


def _as_tables(samples: Sequence[Sample]) -> list[Sample]:
    model = next((sample for sample in samples if sample.table), None)
    if model is None:  # Columns are chosen from arrays by their numbers.
        return [_as_table(s, s.names or tuple(map(str, range(s.width))), "") for s in samples]
    names = [name for name in model.names or () if name != model.weight_column]
    return [_as_table(sample, names, model.title, model.is_one_vector) for sample in samples]


def _rounded(gate: Gate, bits: int, block: Block) -> Block:
    rows = (block := gate(block)).rows
    if isinstance(rows, np.ndarray):
        return block.with_rows(rounded(rows, bits))
    rows.data = rounded(rows.data, bits)  # The gate has made a copy.
    return block


def _array(encoding: Encoding, sample: Sample, of: str) -> Known:
    order = None
    if encoding.names and sample.names and sample.names != encoding.names:
        order = list(map(finder(sample).require, encoding.names))
    else:
        _require_width(sample, encoding.width, of)
    gate = Gate(sample.side, encoding.names, order, sample.storage.origins)
    is_finer = sample.about("").bits > encoding.bits
    convert = partial(_rounded, gate, encoding.bits) if is_finer else gate
    return Known(replace(design_weights.rescaled(sample.blocks), convert=convert))


def _rows_to_draw(wanted: SampleSize | None, columns: int, source_rows: int | None) -> int:
    usual = bounded(SAMPLE_ROWS, Layout.of_numbers(columns))
    return max(usual, min(wanted(source_rows), _MOST_DRAWN_CELLS // columns)) if wanted else usual


def learn(
    samples: Sequence[Sample],
    seed: int = 0,
    feature_dim: str | None = None,
    sample_size: SampleSize | None = None,
) -> list[Dataset]:
    """The samples under the encoding that they share. A table takes one read."""
    first = samples[0]
    for sample in samples:
        sample.require_rows(sample.blocks.rows)
    if any(sample.table for sample in samples) or first.only is not None or first.without:
        with collected_notes() as notes:
            size = partial(_rows_to_draw, sample_size)
            encoding, found = tables.learn(_as_tables(samples), size, seed)
        encoding = replace(encoding, notes=tuple(notes))
    else:
        bits = min(sample.about("").bits for sample in samples)
        encoding = Encoding(first.width, first.names, (), feature_dim, bits=bits)
        found = [_array(encoding, sample, first.title) for sample in samples]
    return [
        _dataset(encoding, sample, known, seed, first.sparse)
        for sample, known in zip(samples, found, strict=True)
    ]


def _columns_of_array(encoding: Encoding, sample: Sample) -> list[Column]:
    """How a model of arrays reads a table. It has nothing to fill a missing value with."""
    names = encoding.names or sample.names or ()
    number = partial(Column, kind="number", fill=np.nan, bits=encoding.bits)
    if sample.is_one_vector and sample.names:
        return [number(name, vector=sample.names[0]) for name in encoding.features()]
    if encoding.names is None:
        _require_width(sample, encoding.width, _MODEL)
    return list(map(number, names))


def _applied(encoding: Encoding, sample: Sample, seed: int) -> Known:
    if not encoding.columns and not sample.table:
        return _array(encoding, sample, _MODEL)
    if not encoding.columns:
        return tables.apply(_columns_of_array(encoding, sample), sample, seed)
    names, sample = encoding.names or (), tables.as_in_fit(encoding.columns, sample)
    are_numbers = sample.files and sample.names is None and all(map(str.isdigit, names))
    if are_numbers and sample.width > max(map(int, names)):
        sample = replace(sample, names=tuple(map(str, range(sample.width))))
    is_one_vector = len(names) == 1 and encoding.columns[0].vector is not None
    return tables.apply(encoding.columns, _as_table(sample, names, _MODEL, is_one_vector), seed)


def apply(encoding: Encoding, sample: Sample, seed: int = 0, is_sparse: bool = False) -> Dataset:
    """New rows under a fitted encoding. A level that it has not met gets no feature."""
    return _dataset(encoding, sample, _applied(encoding, sample, seed), seed, is_sparse)
