"""Samples that stand on their own, with no source and no target, such as those to compare."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dratio._core.arrays import dense
from dratio._core.errors import InputError, OverlapWarning
from dratio._core.layout import Layout
from dratio._core.records import Matrix
from dratio._data import encoder
from dratio._data.dataset import Dataset
from dratio._data.targets import counts
from dratio._data.targets.counts import Counts
from dratio._read.files.read import opened
from dratio._read.sample import Sample


def _arcsinh(cofactor: float, layout: Layout, rows: Matrix) -> Matrix:
    """Apply arcsinh(value / cofactor) to the numbers. Codes and missing values stay as they are."""
    return np.where(layout.levels > 0, dense(rows), np.arcsinh(dense(rows) / cofactor))


def rows_or_cells(data: Any, side: str, weights: Any = None) -> Sample:
    if not isinstance(data, Counts):
        return replace(opened(data, side, weights), sparse=False)
    if weights is not None:
        raise InputError("Counts carry their own weights. Leave sample_weight (--weight) out.")
    return rows_or_cells(data.table, side, data.count)


def as_rows(given: Any, encoded: Dataset) -> Dataset:
    return counts.expanded(encoded) if isinstance(given, Counts) else encoded


def encoded_alike(
    samples: Sequence[Any], seed: int, arcsinh: float | None, drawn_rows: int = 0
) -> list[Dataset]:
    """Encode the samples alike, and draw `drawn_rows` random rows of each in the same read."""
    inputs = [rows_or_cells(sample, "sample") for sample in samples]
    # Levels that only some samples have are a difference to measure here, and no fault.
    with warnings.catch_warnings(action="ignore", category=OverlapWarning):
        datasets = encoder.learn(inputs, seed, sample_size=lambda _: drawn_rows)
    if arcsinh:
        datasets = [data.mapped(partial(_arcsinh, arcsinh, data.layout)) for data in datasets]
    return list(map(as_rows, samples, datasets))
