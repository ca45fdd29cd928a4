"""The check that every chunk passes inside its task, before any method sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, Matrix
from dratio._read.cells import LARGEST
from dratio._read.design_weights import require_one_a_row
from dratio._read.metadata import Origin, locate

AS_INFINITE = LARGEST / 10
"""What stands for an infinite value, in rows that are judged against a reference."""


class NotNumeric(InputError, TypeError):
    """An error for a value that is not a number.

    NumPy and scikit-learn callers expect a TypeError.
    """


@dataclass(frozen=True)
class RowCheck:
    """Makes a block's rows float64, and refuses values and weights that are not finite."""

    side: str
    names: Sequence[str] | None = None
    order: Sequence[int] | None = None
    """The columns to take, if they are not already in the model's order."""
    origins: Sequence[Origin] = ()
    sizes: Sequence[int] = ()
    """The rows in each chunk of a table, by which a message finds a row's number in its file."""
    has_missing: bool = False
    """Whether NaN is allowed as a missing value, as it is in a table's rows."""
    is_open: bool = False
    """Whether an infinite value passes as a very large one, as it does against a reference."""

    def _place(self, chunk: int, row: int | None = None) -> str:
        if self.origins and self.sizes and row is not None:
            file, number = locate(self.origins, self.sizes, chunk, row)
            return f"The {self.side}, in data row {number} of {file},"
        file = f" ({self.origins[chunk].files[0]})" if self.origins else ""
        at = "" if row is None else f", row {row} of that chunk"
        return f"The {self.side}{file}, in chunk {chunk}{at},"

    def _column(self, number: int) -> str:
        return f"column {self.names[number]!r}" if self.names else f"column {number}"

    def _as_float(self, block: Block) -> Matrix:
        rows = block.rows
        if np.iscomplexobj(rows):
            raise InputError(f"Complex data not supported: split the {self.side} into two parts.")
        if sparse.issparse(rows):
            rows = sparse.csr_array(rows, dtype=np.float64, copy=True)
            rows.sum_duplicates()
            return rows
        if np.ma.isMA(rows):
            rows = np.ma.filled(rows.astype(float), np.nan)
        try:
            return np.ascontiguousarray(rows, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise NotNumeric(
                f"{self._place(block.index)} holds a value that is not a number ({error}). "
                "Pass a data frame to use categories and dates."
            ) from error

    def bounded(self, rows: Matrix) -> Matrix:
        if not self.is_open:
            return rows
        if isinstance(rows, np.ndarray):
            return rows.clip(-AS_INFINITE, AS_INFINITE)
        return sparse.csr_array((self.bounded(rows.data), rows.indices, rows.indptr), rows.shape)

    def require_finite(self, rows: Matrix, chunk: int = 0) -> None:
        if self.has_missing:
            low = np.fmin.reduce(rows, axis=None, initial=0.0)
            if -low < LARGEST and np.fmax.reduce(rows, axis=None, initial=0.0) < LARGEST:
                return
            rows = np.where(np.isnan(rows), 0.0, rows)
        values = rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data
        # Unlike the @ operator, vdot does not warn when it overflows.
        if np.vdot(values, values) < LARGEST**2 or (good := np.abs(values) < LARGEST).all():
            return
        first = int(good.argmin())
        if not isinstance(rows, np.ndarray):
            row, column = int(np.searchsorted(rows.indptr, first, "right")) - 1, rows.indices[first]
        else:
            row, column = divmod(first, rows.shape[1])
        found = "NaN" if np.isnan(values[first]) else values[first]
        raise InputError(
            f"{self._place(chunk, row)} has {found} in {self._column(column)}. "
            f"Values must be finite and below {LARGEST:g}: drop or fill that row. "
            "In a data frame, NaN marks a missing value."
        )

    def _weights(self, block: Block) -> Array | None:
        if block.weights is None:
            return None
        try:
            weights = np.asarray(block.weights, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._place(block.index)} has weights that are not numbers."
            ) from error
        require_one_a_row(self._place(block.index), block.size, len(weights))
        if not (good := np.abs(weights) < LARGEST).all():
            row = int(good.argmin())
            raise InputError(
                f"{self._place(block.index, row)} has the weight {weights[row]}. "
                "Weights must be finite: use 0 to leave a row out."
            )
        return weights

    def __call__(self, block: Block) -> Block:
        rows: Any = self.bounded(self._as_float(block))
        if self.order is not None:
            rows = np.ascontiguousarray(rows[:, self.order])
        self.require_finite(rows, block.index)
        return Block(rows, self._weights(block), block.index, block.offset, block.numbers)
