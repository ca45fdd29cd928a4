"""Reading a column of numbers as the bands that they fall in, such as "18-29" and "65+"."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dratio._read.cells import Cells, Text, values_of
from dratio._read.metadata import Bands

OUTSIDE = "(outside the bands)"


@dataclass(frozen=True)
class Banding:
    bands: Bands
    prefers_comma: bool
    """Whether a comma is the decimal mark, where a number could be read in both ways."""

    def __call__(self, cells: Cells, missing: tuple[str, ...]) -> Cells:
        """Replace each number by its band. Other text stays as it is, since it may name a band."""
        if not isinstance(cells, Text) and cells.kind != "number":
            return cells
        formats = ("comma", "dot") if self.prefers_comma else ("dot", "comma")
        first, second = (values_of(cells, "number", format, missing) for format in formats)
        values = np.where(np.isnan(first), second, first).astype(float)
        codes = np.where(np.isnan(values), -1, len(self.bands))
        for code, (_, low, high) in enumerate(self.bands):
            codes[(float(low) <= values) & (values <= float(high))] = code
        labels = pa.array([*(band[0] for band in self.bands), OUTSIDE], pa.large_string())
        if isinstance(cells, Text):
            is_word = (codes < 0) & (cells.codes >= 0)
            words, places = np.unique(cells.codes[is_word], return_inverse=True)
            codes[is_word] = len(labels) + places
            labels = pa.concat_arrays([labels, cells.labels.take(words)])
        return Text.of(codes.astype(np.int32), labels)
