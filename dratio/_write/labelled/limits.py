"""Fitting variables to what SPSS and Stata allow. Names and labels are cut, but never values."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._read import text
from dratio._write.cells import note_changes
from dratio._write.labelled.variables import Variable


@dataclass(frozen=True)
class Limits:
    title: str
    name: int
    label: int
    value_label: int
    file_label: int
    counts_bytes: bool
    """Whether lengths are counted in bytes of UTF-8, and not in characters."""
    cell_bytes: int
    illegal: str
    """A pattern for the characters that cannot stand in a name."""
    reserved: str
    """The names that cannot be used, such as those that start with a digit."""

    def cut(self, words: str, length: int) -> str:
        if self.counts_bytes:
            return words.encode()[:length].decode(errors="ignore")
        return words[:length]


LIMITS = {
    "spss": Limits(
        "SPSS",
        name=64,
        label=255,
        value_label=120,
        file_label=64,
        counts_bytes=True,
        cell_bytes=32_767,
        illegal=r"[^\w.@#$]|\.$",
        reserved=r"(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
    ),
    "stata": Limits(
        "Stata",
        name=32,
        label=80,
        value_label=32_000,
        file_label=80,
        counts_bytes=False,
        cell_bytes=2 * 10**9,
        illegal=r"\W",
        reserved=r"byte|double|float|if|in|int|long|str(\d+|L)|using|with"
        r"|_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)",
    ),
}
_LARGEST_IN_STATA = 8.988e307


def _legal(name: str, kind: str) -> str:
    limits = LIMITS[kind]
    new = re.sub(limits.illegal, "_", name)
    starts_well = new[:1].isalpha() or (kind == "stata" and new[:1] == "_")
    return new if starts_well and not re.fullmatch(limits.reserved, new) else f"v_{new}"


def _names(variables: Sequence[Variable], kind: str) -> list[str]:
    """Give each variable a legal, distinct name.

    The result's own columns choose first, and then those whose names need no change.
    """
    limits, fold = LIMITS[kind], str.casefold if kind == "spss" else str
    # pyreadstat names Stata's sets of labels by the variable and a count. Those must be valid too.
    numbers = count()
    endings = [str(next(numbers)) if kind == "stata" and v.value_labels else "" for v in variables]
    names, taken, label_sets = [v.name for v in variables], set(), set()

    def turn(i: int) -> tuple[bool, bool]:
        return not variables[i].is_result, limits.cut(_legal(names[i], kind), limits.name) != names[
            i
        ]

    for i in sorted(range(len(variables)), key=turn):
        legal, room = _legal(names[i], kind), limits.name - len(endings[i])
        for suffix in (f"_{number}" if number else "" for number in count()):
            new = re.sub(r"\.$", "_", limits.cut(legal, room - len(suffix)) + suffix)
            if fold(new) not in taken and not (endings[i] and new + endings[i] in label_sets):
                break
        names[i] = new
        taken.add(fold(new))
        label_sets |= {new + endings[i]} if endings[i] else set()
    return names


def _value_labels(labels: dict[Any, str], limits: Limits) -> dict[Any, str]:
    """Cut value labels to length. Those that would then be equal end in their codes."""
    cut = {code: limits.cut(label, limits.value_label) for code, label in labels.items()}
    spellings = Counter(limits.cut(label, limits.value_label) for label in set(labels.values()))
    for code in (code for code in labels if spellings[cut[code]] > 1 and cut[code] != labels[code]):
        ending = f" ({text.label(code)})"
        cut[code] = limits.cut(labels[code], limits.value_label - len(ending.encode())) + ending
    return cut


def _with_storable_values(variable: Variable, kind: str) -> Variable:
    limits, values, fault = LIMITS[kind], variable.values, None
    if variable.is_text and any("\0" in cell for cell in values):
        fault = "a NUL character"
    elif variable.is_text and any(len(cell.encode()) > limits.cell_bytes for cell in values):
        fault = f"text of over {limits.cell_bytes:,} bytes"
    elif kind == "stata" and values.dtype.kind == "f":
        is_infinite = np.abs(values) > _LARGEST_IN_STATA
        if is_infinite.any() and variable.is_result:
            note_changes("Stata has no infinity, so it is missing in {}.", [variable.name])
            return replace(variable, values=values.mask(is_infinite))
        fault = "an infinite number" if is_infinite.any() else None
    if fault:
        raise InputError(
            f"Column {variable.name!r} holds {fault}, which {limits.title} cannot store. "
            "Write .csv or .parquet."
        )
    return variable


def within_limits(variables: Sequence[Variable], kind: str) -> list[Variable]:
    """Cut the variables' names and labels to the format's limits.

    A variable whose name changes, and that has no label, gets its old name as one.
    """
    limits, fitted = LIMITS[kind], []
    renamed, cut_labels, cut_value_labels = [], [], []
    for variable, name in zip(variables, _names(variables, kind), strict=True):
        label = variable.label or (variable.name if name != variable.name else None)
        short = label and limits.cut(label, limits.label)
        value_labels = _value_labels(variable.value_labels, limits)
        renamed += [f"{variable.name} as {name}"] * (name != variable.name)
        cut_labels += [name] * (short != label)
        cut_value_labels += [name] * (value_labels != variable.value_labels)
        variable = _with_storable_values(variable, kind)
        fitted.append(replace(variable, name=name, label=short, value_labels=value_labels))
    unit = "bytes" if limits.counts_bytes else "characters"
    note_changes("Wrote {}, since the format limits names.", renamed)
    note_changes(f"Cut the labels of {{}} to {limits.label} {unit}.", cut_labels)
    note_changes(f"Cut value labels of {{}} to {limits.value_label} {unit}.", cut_value_labels)
    return fitted
