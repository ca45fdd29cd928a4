"""What a questionnaire offered beyond what the cells show: unchosen levels, and unticked boxes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from dratio._core.errors import note
from dratio._core.layout import UNSEEN
from dratio._data.columns import code_of
from dratio._data.variables import MOST_SHARES, Outcome, Variable
from dratio._read.cells import as_number
from dratio._read.columns.levels import folded
from dratio._read.names import listed

_BOX = re.compile(r"(.+?)(?:_+[^_]+|\.[^.]+|\s*[\[(:].+|(?<=\d)(?:[a-z]|[rc]\d+))")


def question_of(name: str) -> str | None:
    """The question that a column may be one tick box of: q5 for q5_1, q5a, q5r2 or "q5 [bus]"."""
    found = _BOX.fullmatch(name)
    return found[1] if found else None


def _offered(found: Variable) -> list[str]:
    """The levels that a file or a categorical type declares, less those that mean no answer."""
    column, about = found.column, found.sample.about(found.name)
    gone = {*column.missing, *(old for old, new in column.recode if old != new)}
    ranges = [(as_number(low), as_number(high)) for low, high in about.missing_ranges]
    gone |= {low for low, _ in about.missing_ranges}
    pairs = column.value_labels or [(level, level.strip()) for level in about.order]
    return [
        level
        for code, level in pairs
        if level and gone.isdisjoint((code, level))
        if not any(low <= as_number(code) <= high for low, high in ranges)
    ]


def _with_unchosen(outcome: Outcome, found: Variable) -> Outcome:
    """Add the levels that nobody chose to an outcome, so that they get a share of 0."""
    if not outcome.has_one_level_a_row or found.column.kind != "category":
        return outcome
    chosen = {folded(found.column.levels[int(value)]): value for value in outcome.levels}
    offered = {folded(level): level for level in _offered(found)}
    if offered.keys() <= chosen.keys() or len(offered | chosen) > MOST_SHARES:
        return outcome
    are_numbers = not any(isinstance(label, str) for label in outcome.labels)
    levels: dict[float, object] = {}
    for place, (name, level) in enumerate(offered.items(), 1):
        if name in chosen:
            levels[chosen[name]] = outcome.levels[chosen[name]]
        else:
            levels[UNSEEN - place] = int(level) if are_numbers and level.isdigit() else level
    is_partly_labelled, levels = not offered.keys() >= chosen.keys(), levels | outcome.levels
    codes = {value: code_of(found.column, str(label)) for value, label in levels.items()}
    if is_partly_labelled and not np.isnan(list(codes.values())).any():
        levels = {value: levels[value] for value in sorted(codes, key=codes.__getitem__)}
    return replace(outcome, levels=levels)


def _tick(outcome: Outcome, found: Variable) -> float | None:
    """The code of a tick, if the column has one value and its file offers no other. Text is 1."""
    if len(_offered(found)) > 1:
        return None
    if outcome.levels:
        return 1.0 if len(outcome.levels) == 1 else None
    low, high = float(np.nanmin(outcome.values)), float(np.nanmax(outcome.values))
    is_code = low == high == 1 or (low == high > 1 and low % 1 == 0 and not outcome.known.all())
    return low if is_code else None


def _boxes(ticks: dict[int, float]) -> list[int]:
    """The columns that are one question's boxes. Each is ticked with 1, or with its own code."""
    has_own_codes = 1 < len(set(ticks.values())) == len(ticks)
    return [k for k, tick in ticks.items() if tick == 1 or has_own_codes]


def completed(outcomes: Sequence[Outcome], variables: Sequence[Variable]) -> list[Outcome]:
    """The outcomes with their unchosen levels, and with tick boxes as 0 and 1.

    Columns such as q5_1 and q5_2 that are each ticked or blank are one question, which those who
    ticked any box have answered. A labelled box on its own was put to everyone.
    """
    found, questions = (
        list(map(_with_unchosen, outcomes, variables)),
        defaultdict[str, dict[int, float]](dict),
    )
    for k, (outcome, variable) in enumerate(zip(outcomes, variables, strict=True)):
        if (tick := _tick(outcome, variable)) is not None:
            questions[question_of(outcome.name) or outcome.name][k] = tick
    for boxes in map(_boxes, questions.values()):
        if all(outcomes[k].known.all() for k in boxes):
            continue
        is_alone = len(boxes) == 1
        if is_alone and not variables[boxes[0]].column.value_labels:
            continue
        answered = reduce(np.logical_or, (outcomes[k].known for k in boxes)) | is_alone
        for k in boxes:
            values = np.where(answered, 1.0 * outcomes[k].known, np.nan)
            found[k] = Outcome(outcomes[k].encoded, values, {})
        base = "everyone" if is_alone else "those who ticked any of them"
        names = listed([outcomes[k].name for k in boxes])
        note(f"In {names}, a blank is read as a box that was not ticked. The base is {base}.")
    return found
