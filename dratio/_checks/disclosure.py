"""What a report or a saved model may say. It names no level of under 5 rows, and quotes no row.

The terminal shows messages as they are, since they help to find a slip in one's own data.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array, Block
from dratio._data.columns import Column
from dratio._data.encoding import Encoding
from dratio._read.columns.levels import with_hashes

FEWEST_ROWS = 5
WITHHELD = "(a rare level)"
_ONE_ROW = re.compile(
    r": [^:]*(:\d\d)* in row \d+ \(counting from 0\)|, such as -?\d[\d.e+-]*(?=\. )"
)
"""The clauses in which messages about outliers quote a value."""
_BEFORE, _AFTER = r"(?:(?<=['\"={])|(?<=[=,;] ))", r"(?=['\",;:}]| and | are |$)"
"""A level stands between these in a message, a rule or the name of a feature."""


def rare_codes(samples: Iterable[Block], column: int, levels: int) -> Array:
    """Whether each level of a category has too few of the rows that were drawn, in every sample."""
    counts = np.zeros(levels, int)
    for sample in samples:
        codes = column_of(sample.rows, column)
        counts = np.maximum(counts, np.bincount(codes[codes >= 0].astype(int), minlength=levels))
    return counts < FEWEST_ROWS


def with_levels_hidden(column: Column, features: Collection[str]) -> Column:
    """The column, with hashes for the levels of these features, unless its codebook names them."""
    stated = (*column.value_labels, *column.recode, *column.bands)
    named = {part for each in stated for part in each}
    rare = {x for x in column.levels if f"{column.name}={x}" in features and x not in named}
    return replace(column, levels=with_hashes(column.levels, rare)) if rare else column


@dataclass(frozen=True)
class Disclosure:
    rare: tuple[str, ...] = ()
    """The levels that are not named."""
    features: frozenset[str] = frozenset()
    """The names of those levels' features."""

    @classmethod
    def of(cls, encoding: Encoding, samples: Sequence[Block]) -> "Disclosure":
        rare, features = [], []
        for k, column in enumerate(encoding.columns):
            if column.levels:
                own = np.array(column.levels, object)[rare_codes(samples, k, len(column.levels))]
                rare += list(own)
                features += [f"{column.name}={level}" for level in own]
        return cls(tuple(rare), frozenset(features))

    def also(self, labels: Iterable[object]) -> "Disclosure":
        return replace(self, rare=(*self.rare, *map(str, labels)))

    def text(self, message: str) -> str:
        message, folded = _ONE_ROW.sub("", message), message.casefold()
        for level in sorted(
            (x for x in self.rare if x.casefold() in folded), key=len, reverse=True
        ):
            spellings = "|".join(map(re.escape, {level, repr(level)[1:-1]}))
            message = re.sub(rf"{_BEFORE}(?:{spellings})\.?{_AFTER}", WITHHELD, message, flags=re.I)
        return message

    def lines(self, messages: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.text, messages)))
