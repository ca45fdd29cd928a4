"""Codes and their labels, as in SPSS and Stata. The code is the value, and the label its name."""

from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import TypeAlias

from dratio._core.errors import warn
from dratio._read.names import key, listed

Labels: TypeAlias = Mapping[str, str]
"""By the code, as text."""


def distinct(labels: Labels) -> dict[str, str]:
    """A name for each code that no other code has."""
    counts = Counter(map(key, labels.values()))
    return {
        code: label if counts[key(label)] == 1 and label else f"{label} ({code})".strip()
        for code, label in labels.items()
    }


def clashing(names: Labels) -> list[str]:
    """The codes that are also the name of another, as 2 is where 1 to 3 stand for 0 to 2."""
    return [name for code, name in names.items() if name != code and name in names]


def matched(column: str, known: Labels, own: Labels) -> dict[str, str]:
    """The known code of each own one: that with the same label, or else the same code."""
    by_label = {key(name): code for code, name in distinct(known).items()}
    names = distinct(own)
    codes = {code: by_label[key(name)] for code, name in names.items() if key(name) in by_label}
    taken = {*codes, *codes.values()}
    same = [code for code in own if code in known and code not in taken]
    if reworded := [f"{c} = {known[c]} or {own[c]}" for c in same if key(known[c]) != key(own[c])]:
        warn(
            f"The files label some codes of {column!r} differently, and are matched by the code: "
            f"{listed(reworded, 4)}. If those are different answers, give them different codes."
        )
    return codes | {code: code for code in same}


def level_names(column: str, known: Labels, own: Labels) -> dict[str, str]:
    """The level that each code of a sample stands for. `known` has the levels' own codes."""
    same = {code: known[other] for code, other in matched(column, known, own).items()}
    return {**known, **distinct(own), **same}


def joined(column: str, known: Labels, own: Labels) -> tuple[Labels, dict[str, str]]:
    """One set of labels for two files, and the code in it of each of the second one's codes."""
    if own == known or not own:
        return known, {}
    labels, codes = dict(known), matched(column, known, own)
    for code in (code for code in own if code not in codes):
        spare = (str(n) for n in count(len(labels)) if str(n) not in labels and str(n) not in own)
        codes[code] = next(spare) if code in labels else code
        labels[codes[code]] = own[code]
    return labels, codes


def with_both_names(missing: tuple[str, ...], labels: Labels) -> tuple[str, ...]:
    """A missing value that is named by its code is missing under its label too, and the reverse."""
    names = distinct(labels)
    codes = [code for code, label in labels.items() if code in missing or label in missing]
    words = [names[code] for code in codes if not names[code].isdigit()]
    return tuple(dict.fromkeys([*missing, *codes, *words]))
