"""Finding columns by name."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from dratio._core.errors import InputError

MAX_COLUMNS = 20_000
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
ESCAPED = r"^'(\s*[=+\-@])"
"""The apostrophe that keeps a spreadsheet from running a cell, which our own output has too."""


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


@functools.lru_cache(4096)
def key(name: str) -> str:
    """A key under which names match whatever their letter case, spacing or leading apostrophe."""
    name = re.sub(ESCAPED, r"\1", unicodedata.normalize("NFC", name))
    return re.sub(r"[\s_]+", " ", name.casefold()).strip()


def _unique(pairs: Sequence[tuple[str, int]]) -> dict[str, int]:
    counts = Counter(name for name, _ in set(pairs))
    return {name: position for name, position in pairs if counts[name] == 1}


class Finder:
    """Looks up a sample's columns by name: the exact one first, then any spelling of it.

    A cytometer's column also answers to its channel, and to "CD4" if it is named "CD4-FITC".
    """

    def __init__(
        self, names: Sequence[str], title: str, channels: Mapping[str, str] | None = None
    ) -> None:
        self.names, self.title = names, title
        self._repeated = {name for name, count in Counter(names).items() if count > 1}
        self._exact = {name: i for i, name in enumerate(names)}
        self._loose = _unique([(key(name), i) for name, i in self._exact.items()])
        if channels:
            markers = [name for channel, name in channels.items() if name != channel]
            words = [
                (word, self._exact[name])
                for name in markers
                for word in re.split("[ :-]", key(name))
            ]
            others = [(key(channel), self._exact[name]) for channel, name in channels.items()]
            self._loose = _unique(words) | _unique(others) | self._loose

    def has(self, name: str) -> bool:
        return name in self._exact or key(name) in self._loose

    def get(self, name: str) -> int | None:
        """The column's position. Columns that share a name are refused only if it is asked for."""
        position = self._exact.get(name, self._loose.get(key(name)))
        if position is not None and self.names[position] in self._repeated:
            raise InputError(
                f"More than one column of {self.title} is named {self.names[position]!r}. "
                "Rename them, or leave them out of the fit (its `exclude`, --exclude)."
            )
        return position

    def require(self, name: str) -> int:
        if (position := self.get(name)) is None:
            raise InputError(
                f"There is no column {name!r} in {self.title}. "
                f"It has {listed(self.names, 20) or 'no named columns'}."
            )
        return position


def require_few_columns(count: int, title: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"There are {count} columns in {title}, and a table's limit is {MAX_COLUMNS}. "
            "Pass an array instead."
        )
