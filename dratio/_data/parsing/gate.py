"""The check that every chunk passes inside its task, on its way to becoming float64 rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, Matrix
from dratio._read.metadata import Origin, locate

LARGEST = 1e100  # Beyond this, sums of squares can overflow.


class NotNumeric(InputError, TypeError):
    """NumPy and scikit-learn callers expect a TypeError for an object that is no number."""


def require_one_a_row(place: str, rows: int, weights: int) -> None:
    if rows != weights:
        raise InputError(
            f"{place} has {rows} rows and {weights} weights. "
            "Chunk the weights as the rows are chunked."
        )


@dataclass(frozen=True)
class Gate:
    side: str
    names: Sequence[str] | None = None
    order: Sequence[int] | None = None
    """The columns to take, if they are not already in the model's order."""
    origins: Sequence[Origin] = ()
    sizes: Sequence[int] = ()
    """For a table, whose rows are found by their number in the file."""
    has_missing: bool = False
    """The rows are a table's, and NaN marks a missing value."""

    def place(self, block: Block, row: int | None = None) -> str:
        if self.origins and self.sizes and row is not None:
            file, number = locate(self.origins, self.sizes, block.index, row)
            return f"The {self.side}, in data row {number} of {file},"
        file = f" ({self.origins[block.index].files[0]})" if self.origins else ""
        at = "" if row is None else f", row {row} of that chunk"
        return f"The {self.side}{file}, in chunk {block.index}{at},"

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
                f"{self.place(block)} holds a value that is not a number ({error}). "
                "Pass a data frame to use categories and dates."
            ) from error

    def _require_finite(self, block: Block, rows: Matrix) -> None:
        if self.has_missing:
            low = np.fmin.reduce(rows, axis=None, initial=0.0)
            if -low < LARGEST and np.fmax.reduce(rows, axis=None, initial=0.0) < LARGEST:
                return
            rows = np.where(np.isnan(rows), 0.0, rows)
        values = rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data
        with np.errstate(all="ignore"):
            if values @ values < LARGEST**2 or (good := np.abs(values) < LARGEST).all():
                return
        first = int(good.argmin())
        if not isinstance(rows, np.ndarray):
            row, column = int(np.searchsorted(rows.indptr, first, "right")) - 1, rows.indices[first]
        else:
            row, column = divmod(first, rows.shape[1])
        found = "NaN" if np.isnan(values[first]) else values[first]
        raise InputError(
            f"{self.place(block, row)} has {found} in {self._column(column)}. "
            f"Values must be finite and below {LARGEST:g}: drop or fill that row. "
            "In a data frame, NaN marks a missing value."
        )

    def _weights(self, block: Block) -> Array | None:
        if block.weights is None:
            return None
        try:
            weights = np.asarray(block.weights, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.place(block)} has weights that are not numbers.") from error
        require_one_a_row(self.place(block), block.size, len(weights))
        if not (good := np.abs(weights) < LARGEST).all():
            row = int(good.argmin())
            raise InputError(
                f"{self.place(block, row)} has the weight {weights[row]}. Weights must be finite: "
                "use 0 to leave a row out."
            )
        return weights

    def __call__(self, block: Block) -> Block:
        rows: Any = self._as_float(block)
        if self.order is not None:
            rows = np.ascontiguousarray(rows[:, self.order])
        self._require_finite(block, rows)
        return Block(rows, self._weights(block), block.index, block.offset)
