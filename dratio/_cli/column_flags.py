"""The flags that say how single columns are read. They apply to each input that has the column."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence

from dratio._core.errors import InputError, held_warnings
from dratio._read.files import readers
from dratio._read.files.location import Location
from dratio._read.files.read import column_names, with_statements
from dratio._read.names import key
from dratio._read.sample import Sample, finder


def _recoding(word: str, sample: Sample) -> tuple[str, str, str]:
    """Split COLUMN:OLD=NEW into its three parts. A column's name may have a colon of its own."""
    left, mark, new = word.rpartition("=")
    splits = [(left[:i], left[i + 1 :]) for i, letter in enumerate(left) if letter == ":"]
    if not mark or not splits:
        raise InputError(
            f"--recode takes COLUMN:OLD=NEW, such as smokes:none=0, and not {word!r}. "
            "Leave NEW out for a missing value."
        )
    own = set(map(key, sample.names or ()))
    column, old = next((split for split in splits[::-1] if key(split[0]) in own), splits[0])
    return column, old, new


class ColumnFlags:
    def __init__(self, args: Namespace, inputs: Mapping[str, Sequence[Location]]) -> None:
        self._args, self._inputs = args, inputs
        self._known: set[str] = set()

    def _names_in_inputs(self, like: Sample) -> Iterator[Sequence[str]]:
        for file in (file for files in self._inputs.values() for file in files):
            if file.kind != "model" and file.name not in like.files:
                with contextlib.suppress(InputError), held_warnings():
                    yield readers.read([file], "input", like.options).names or ()

    def _is_for(self, sample: Sample, name: str) -> bool:
        """Whether a flag's column belongs to this sample.

        A column that no input has counts as its own, so that the misspelling is reported.
        """
        if finder(sample).has(name):
            return True
        if key(name) not in self._known:
            for names in self._names_in_inputs(sample):
                self._known.update(map(key, names))
                if key(name) in self._known:
                    break
        return key(name) not in self._known

    def applied(self, sample: Sample) -> Sample:
        self._known.update(map(key, sample.names or ()))
        categorical, numeric = (
            [name for name in column_names(given, sample) if self._is_for(sample, name)]
            for given in (getattr(self._args, "categorical", None), self._args.numeric)
        )
        recode: dict[str, dict[str, str]] = {}
        for column, old, new in (_recoding(word, sample) for word in self._args.recode or ()):
            if self._is_for(sample, column):
                recode.setdefault(column, {})[old] = new
        return with_statements(sample, categorical, numeric, recode)
