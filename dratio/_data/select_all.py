"""Answers that list several options in one cell, such as "bus;car"."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from dratio._read.columns.levels import folded

_MARKS = ";", "|", "\n", ","
_LIST_OF_CODES = re.compile(r"\s*\d+(\s*[;|]\s*\d+)+[;|]?\s*|\s*\d\d?(,\s*\d\d?){2,}\s*")


def has_lists_of_codes(cells: pd.Series) -> bool:
    """Whether some cells list numbers, as "1;3" does. They would be taken for bad numbers."""
    if cells.dtype.kind not in "OU":
        return False
    texts = (cell for cell in cells.tolist() if isinstance(cell, str))
    return len(set(filter(_LIST_OF_CODES.fullmatch, texts))) > 1


def _parts(answer: str, mark: str) -> list[str]:
    """Split an answer into options.

    A mark in brackets does not split, as in "rail (tram, metro)".
    """
    parts = re.split(rf"{re.escape(mark)}(?![^()]*\))", answer)
    return [part.strip() for part in parts if part.strip()]


def _are_selections(answers: Sequence[Sequence[str]], mark: str) -> bool:
    """Whether the answers are lists of options, which combine in varied ways unlike "Yes, often".

    A comma is common within an answer, so it needs more evidence than the other marks.
    """
    alone = {own[0] for own in answers if len(own) == 1}
    several = [own for own in answers if len(own) > 1]
    if any(alone.issuperset(own) for own in several):
        return True
    firsts, later = {own[0] for own in several}, {part for own in several for part in own[1:]}
    if mark == ",":
        return len(later & (firsts | alone)) > max(len(later) / 2, 1)
    return bool(later & (firsts | alone) or firsts & alone)


def options(answers: Mapping[float, str]) -> dict[str, tuple[float, ...]]:
    """The values whose answers include each option. It is empty unless the answers are lists."""
    for mark in _MARKS:
        parts = {value: _parts(answer, mark) for value, answer in answers.items()}
        if not _are_selections([list(map(folded, own)) for own in parts.values()], mark):
            continue
        names: dict[str, str] = {}
        values = defaultdict(list)
        for value, own in parts.items():
            for part in own:
                values[names.setdefault(folded(part), part)].append(value)
        order = sorted(values, key=lambda name: (name.isdigit() and len(name), name.casefold()))
        return {name: tuple(values[name]) for name in order}
    return {}
