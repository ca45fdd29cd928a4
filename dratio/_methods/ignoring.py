"""Learning without some columns, such as one that only says which sample a row is from."""

import numpy as np
from scipy import sparse

from dratio._core.records import Array, Matrix, record
from dratio._methods.learner import RatioFit


def blanked(columns: Array, rows: Matrix) -> Matrix:
    """With these columns set to 0."""
    is_kept = ~np.isin(np.arange(rows.shape[1]), columns)
    if isinstance(rows, np.ndarray):
        return np.where(is_kept, rows, 0.0)
    return sparse.csr_array(rows.multiply(is_kept))


@record
class Ignoring(RatioFit):
    """A fit to rows that were `blanked`."""

    columns: Array
    fit: RatioFit

    def __call__(self, rows: Matrix) -> Array:
        return self.fit(blanked(self.columns, rows))
