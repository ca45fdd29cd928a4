"""Codes and their labels, as in SPSS and Stata. The code is the value, and the label its name."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from itertools import count
from typing import TypeAlias

from dratio._read.cells import as_number
from dratio._read.names import key

Labels: TypeAlias = Mapping[str, str]
"""The label of each code, which is given as text."""
Reworded: TypeAlias = tuple[str, str, str]
"""A code, its label in one file, and its other label in another."""

_NO_ANSWER = re.compile(
    r"refus|declin|\bskip|missing|unknown|prefer not|rather not|not sure|unsure|\binap"
    r"|(don.?t|do not|can.?t|cannot) (know|say|remember|recall|choose)|\b(dk|na|n/a|iap|niu)\b"
    r"|\b(no|not|non).?(answer|respon|opinion|applicable|asked|stated|ascertained|available)"
    r"|not in univ|keine angabe|wei(ß|ss) nicht|verweigert|trifft nicht zu|ne sai[st] pas"
    r"|sans réponse|no sabe|no contesta|não sabe|non sa\b|weet niet",
    re.IGNORECASE,
)
_USUAL_CODE = re.compile(r"9+\d?|([6-8])\1+|[78]")
"""The numbers that surveys keep for no answer, such as 8, 77, 98 and 999."""


class _Joined(dict[str, str]):
    """The joined labels of several files, with the codes that the files label differently."""

    reworded: tuple[Reworded, ...] = ()


def distinct(labels: Labels) -> dict[str, str]:
    """A name for each code that no other code has."""
    counts = Counter(map(key, labels.values()))
    return {
        code: label if counts[key(label)] == 1 and label else f"{label} ({code})".strip()
        for code, label in labels.items()
    }


def names_of(labels: Labels, recode: Mapping[str, str]) -> dict[str, str]:
    """The name of each code, with the user's own words in place of the labels that they recode."""
    words = {old: new for old, new in recode.items() if math.isnan(as_number(new))}
    return {code: words.get(name, name) for code, name in distinct(labels).items()}


def clashing(names: Labels) -> list[str]:
    """The codes that are also the name of another, as 2 is where 1 to 3 stand for 0 to 2."""
    return [name for code, name in names.items() if name != code and name in names]


def _matched(known: Labels, own: Labels, recode: Mapping[str, str]) -> dict[str, str]:
    """Match each of a file's codes to the known code with the same name, or else the same code."""
    by_name = {key(name): code for code, name in reversed(list(known.items()))}
    codes = {code: by_name[key(name)] for code, name in own.items() if key(name) in by_name}
    taken = {*codes, *codes.values(), *(code for code in own if own[code] in recode.values())}
    return codes | {code: code for code in own if code in known and code not in taken}


def _wording(code: str, label: str) -> str:
    """A label's words, without its punctuation or the code that some files put beside it."""
    code = re.escape(code)
    words = re.sub(rf"^\W*{code}\W+(?=\D)| \({code}\)$", "", label.casefold())
    return re.sub(r"[\s.,;:'\u2019/()_-]+", "", words) or words


def reworded(
    known: Labels, own: Labels, recode: Mapping[str, str], by_code: bool = False
) -> list[Reworded]:
    """The codes that would be matched although their labels differ.

    `by_code` is for a number, whose codes are matched even if another code has the same label.
    """
    codes = (
        {code: code for code in own if code in known} if by_code else _matched(known, own, recode)
    )
    return [
        (code, known[code], own[code])
        for code, other in codes.items()
        if code == other and _wording(code, known[code]) != _wording(code, own[code])
    ]


def reworded_in_folder(labels: Labels, recode: Mapping[str, str]) -> list[Reworded]:
    """The codes that the files of one sample label differently, unless the user has paired them."""
    pairs = labels.reworded if isinstance(labels, _Joined) else ()
    return [(c, a, b) for c, a, b in pairs if recode.get(a, a) != recode.get(b, b)]


def level_names(known: Labels, own: Labels, recode: Mapping[str, str]) -> dict[str, str]:
    """The level that each code of a sample stands for. `known` has the levels' own codes."""
    names = names_of(own, recode)
    same = {code: known[other] for code, other in _matched(known, names, recode).items()}
    return {**known, **names, **same}


def joined(column: str, known: Labels, own: Labels) -> tuple[Labels, dict[str, str]]:
    """One set of labels for two files, and the code in it of each of the second one's codes."""
    if own == known or not own:
        return known, {}
    names = distinct(known), distinct(own)
    labels, codes = _Joined(known), _matched(*names, {})
    labels.reworded = tuple(dict.fromkeys([*reworded_in_folder(known, {}), *reworded(*names, {})]))
    for code in (code for code in own if code not in codes):
        spare = (str(n) for n in count(len(labels)) if str(n) not in labels and str(n) not in own)
        codes[code] = next(spare) if code in labels else code
        labels[codes[code]] = own[code]
    return labels, codes


def with_both_names(missing: tuple[str, ...], labels: Labels) -> tuple[str, ...]:
    """Extend the missing values, so that each is missing under both its code and its label."""
    names = distinct(labels)
    codes = [code for code, label in labels.items() if code in missing or label in missing]
    words = [names[code] for code in codes if not names[code].isdigit()]
    return tuple(dict.fromkeys([*missing, *codes, *words]))


def non_answers(labels: Labels, low: float = math.inf, high: float = -math.inf) -> list[str]:
    """The labelled codes that may stand for no answer, by their wording or by lying apart.

    The column's values without a label run from `low` to `high`. The ends of a scale and a top
    code such as "90 or older" are answers.
    """
    values = {code: value for code in labels if math.isfinite(value := as_number(code))}
    if low > high:  # Every value has a label, so the scale is the run of codes from the first.
        low = high = min((value for value in values.values() if value >= 0), default=0)
        while high + 1 in values.values():
            high += 1

    def lies_apart(code: str, value: float) -> bool:
        if value < 0 <= low:
            return -value not in values.values()
        is_past_the_end = any(high < other < value for other in values.values())
        if value > high and _USUAL_CODE.fullmatch(code):
            return value > high + 2 or is_past_the_end
        return max(value - high, low - value) > max(2 * (high - low), 10)

    def names_itself(code: str) -> bool:
        """Whether a code's label repeats it as a value, as in "99 or older" but not "99.

        Refused".
        """
        words = re.sub(rf"^{re.escape(code)}[.:)]\s", "", labels[code])
        return code in re.findall(r"-?\d+", words.replace(",", ""))

    return [
        code
        for code, value in values.items()
        if _NO_ANSWER.search(labels[code]) or (lies_apart(code, value) and not names_itself(code))
    ]
