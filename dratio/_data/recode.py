"""What the user says about a table's cells, applied before anything is inferred from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.errors import InputError
from dratio._core.records import Block
from dratio._data.columns import finder
from dratio._data.sample import Sample
from dratio._data.text import as_levels, as_text


@dataclass(frozen=True)
class _Recode:
    categorical: Sequence[int]
    missing: Sequence[str]

    def __call__(self, block: Block) -> Block:
        frame = pd.DataFrame(block.rows).copy(deep=False)
        for i in range(frame.shape[1]) if self.missing else ():
            coded = np.asarray(pc.is_in(as_text(frame.iloc[:, i], [""]), pa.array(self.missing)))
            if coded.any():
                frame.isetitem(i, frame.iloc[:, i].mask(coded))
        for i in self.categorical:
            frame.isetitem(i, pd.Categorical(as_levels(frame.iloc[:, i]).to_pandas()))
        return replace(block, rows=frame)


def recoded(sample: Sample, categorical: Sequence[str], missing: Sequence[str]) -> Sample:
    """The sample with some columns read as categories, and some codes as missing values."""
    if not categorical and not missing:
        return sample
    if not sample.table:
        raise InputError(
            f"--categorical and --missing need a table, and {sample.title} is an array."
        )
    recode = _Recode(list(map(finder(sample).require, categorical)), missing)
    return replace(sample, blocks=replace(sample.blocks, convert=recode))
