"""The questions that a column raises, where its values would read but might mean something else.

Each function returns if the data or the user has settled the matter. Otherwise it raises an
InputError that names the argument which does. They serve a fit and its new rows alike: `fitted`
is the type that the fit settled, or None in the fit itself.
"""

import math
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from dratio._core.errors import InputError
from dratio._read import text, value_labels
from dratio._read.cells import as_number
from dratio._read.columns import advice
from dratio._read.columns.first_pass import ProfiledTable
from dratio._read.columns.levels import folded
from dratio._read.columns.parser import ColumnType
from dratio._read.columns.profile import Reading
from dratio._read.metadata import Ranges
from dratio._read.names import listed
from dratio._read.text import PERCENT, YES_OR_NO

_MOST_UNITS = 4
_FIT = "the fit"


def _is_within(value: str, ranges: Ranges) -> bool:
    return any(
        value == low or as_number(low) <= as_number(value) <= as_number(high)
        for low, high in ranges
    )


def _unconfirmed(table: ProfiledTable, place: int, values: Iterable[str]) -> list[str]:
    return [value for value in values if value not in table.plan.columns[place].stated]


def _about_none(name: str, tables: Sequence[ProfiledTable], place: int) -> None:
    """Ask whether "none" among numbers is a count of 0 or no answer."""
    for table in tables:
        known = {code.lower() for code in table.plan.columns[place].missing}
        if words := [word for word in table.whole(place).nones if word.lower() not in known]:
            raise InputError(
                f"Column {name!r} of {table.sample.title} has {listed(words)} among its numbers. "
                f"If that means 0, use {advice.recode(name, dict.fromkeys(words, 0))}. "
                f"{advice.if_no_answer(name, words)}"
            )


def _largest_fraction(largest_percentage: float) -> float:
    """The largest bare number that is taken for a fraction beside percentages, as 0.45 for 45%."""
    return min(10 * largest_percentage, 1) if largest_percentage <= 1 else 3 * largest_percentage


def _about_signs(
    name: str,
    tables: Sequence[ProfiledTable],
    place: int,
    readings: Sequence[Reading],
    fitted: ColumnType | None = None,
) -> None:
    """Ask about currencies, percentages or yes and no beside numbers of another scale."""
    sides = [(t.sample.title, r.sizes) for t, r in zip(tables, readings, strict=True)]
    if fitted is not None and not tables[0].plan.columns[place].is_numeric:
        # An older model has no record of its signs, and so shows only that it held numbers.
        signs = fitted.signs or ("",) * (YES_OR_NO in readings[0].sizes)
        sides.append((_FIT, dict.fromkeys(signs, fitted.magnitude)))
    if len(signs := tuple({sign for _, sizes in sides for sign in sizes})) < 2:
        return

    def where(sign: str, above: float = -1.0) -> str | None:
        return next((title for title, sizes in sides if sizes.get(sign, -1.0) > above), None)

    as_written = advice.for_column("numeric", name)
    if len(currencies := sorted(set(signs) - {"", PERCENT, YES_OR_NO})) > 1:
        raise InputError(
            f"Column {name!r} has amounts in {currencies[0]} in {where(currencies[0])}, and in "
            f"{currencies[1]} in {where(currencies[1])}. Convert them to one currency. If they "
            f"are in one already, use {as_written}."
        )
    if PERCENT in signs:
        limit = _largest_fraction(max(sizes.get(PERCENT, 0) for _, sizes in sides))
        # In one table, a bare 1 among percentages is more likely 1% than 100%.
        is_mixed = any(PERCENT in r.sizes and r.sizes.get("", 0) == 1 for r in readings)
        is_known = fitted is not None and {"", PERCENT} <= set(fitted.signs)
        bare = next(filter(None, (where(s, limit) for s in ("", *currencies))), None)
        if is_mixed or (bare and not (is_known and bare == _FIT)):
            raise InputError(
                f"Column {name!r} has percentages in {where(PERCENT)}, and numbers without that "
                f"sign in {bare or where('')}. If 45 means what 45% does, use {as_written}. "
                "Otherwise write them all in one way."
            )
    if YES_OR_NO in signs and (numbers := where("", 1)):
        words = sorted({word for table in tables for word in table.whole(place).truths})
        mend = f"Write yes and no as 1 and 0, or use {advice.recode(name, {'2': 0})} if 2 is no."
        if words:
            meanings = {word: int(text.parse(pa.array([word]), "dot")[0]) for word in words}
            mend = (
                f"Give the number that each stands for, as in {advice.recode(name, meanings)}. "
                f"{advice.if_no_answer(name, words)}"
            )
        raise InputError(
            f"Column {name!r} has {listed(words) or 'yes and no'} in {where(YES_OR_NO)}, and "
            f"numbers other than 0 and 1 in {numbers}. {mend}"
        )


def about_units(name: str, tables: Sequence[ProfiledTable], place: int, has_many: bool) -> None:
    """Ask whether numbers with a unit, such as 34.5 yrs, are numbers or categories.

    A few doses, such as 5 mg and 10 mg, are levels, unless one is also written without its unit.
    """
    counted = filter(None, (table.levels(place) for table in tables))
    labels = {label for found in counted for label in found.counts}
    for table in tables:
        words = table.whole(place).misfits
        split = {word: parts for word in words if (parts := text.number_and_unit(word))}
        units = {unit.casefold() for _, unit in split.values()}
        if not split or len(split) < 0.8 * len(words) or len(units) > _MOST_UNITS:
            continue
        if has_many or any(number in labels for number, _ in split.values()):
            raise InputError(
                f"Column {name!r} of {table.sample.title} has numbers with a unit, such as "
                f"{listed(list(split)[:2])}. If all its values are in one unit, use "
                f"{advice.for_column('numeric', name)}. If they are categories, use "
                f"{advice.for_column('categorical', name)}."
            )


def about_padding(name: str, tables: Sequence[ProfiledTable], place: int) -> None:
    """Ask whether 007 and 7 are one number or two codes, if a table has both."""
    for table in tables:
        found, firsts = table.levels(place), dict[str, str]()
        if found is None or table.plan.columns[place].is_numeric:
            continue
        for code in sorted(filter(str.isdigit, found.counts)):
            if (other := firsts.setdefault(folded(code), code)) != code:
                raise InputError(
                    f"Column {name!r} of {table.sample.title} has both {other!r} and {code!r}. If "
                    f"those are one number, use {advice.for_column('numeric', name)}. If they are "
                    f"different codes, use {advice.for_column('categorical', name)}."
                )


def _declared_missing(tables: Sequence[ProfiledTable], place: int) -> Ranges:
    return tuple(each for table in tables for each in table.declared(place).missing_ranges)


def no_answers(tables: Sequence[ProfiledTable], place: int, readings: Sequence[Reading]) -> Ranges:
    """The codes that a file declares missing, and in a number, those whose label suggests it."""
    low = min((reading.low for reading in readings), default=math.inf)
    high = max((reading.high for reading in readings), default=-math.inf)
    codes = [
        (code, code)
        for table in (tables if readings else ())
        for code in value_labels.non_answers(table.declared(place).value_labels, low, high)
    ]
    return tuple(dict.fromkeys([*_declared_missing(tables, place), *codes]))


def _ask_if_answer(name: str, table: ProfiledTable, values: Sequence[str], why: str) -> None:
    raise InputError(
        f"Column {name!r} of {table.sample.title} has {listed(values)}, {why}. "
        f"{advice.if_no_answer(name, values)} If it is a true value, use "
        f"{advice.recode(name, {value: value for value in values})}."
    )


def _about_coded_numbers(
    name: str,
    tables: Sequence[ProfiledTable],
    place: int,
    readings: Sequence[Reading],
    codes: Ranges,
) -> None:
    """Ask about numbers that may be `codes` for no answer, such as 99 for "Refused"."""
    for table, reading in zip(tables, readings, strict=True):
        wanted = table.plan.columns[place]
        found = [code for code in map(text.label, reading.watched) if _is_within(code, codes)]
        if (found := _unconfirmed(table, place, found)) and not wanted.is_numeric:
            why = "which another file declares to be a missing value"
            if labels := [wanted.names[code] for code in found if code in wanted.names]:
                why = f"with the label {listed(labels)}, among its numbers"
            _ask_if_answer(name, table, found, why)


def about_coded_levels(
    name: str, tables: Sequence[ProfiledTable], place: int, codes: Ranges
) -> None:
    """Ask about levels that match `codes` which another file declares missing, or their labels."""
    first = tables[0].plan.columns[place].names
    declaring = [t.declared(place) for t in tables if t.declared(place).missing_ranges]
    labels = [about.value_labels for about in declaring] or [first]
    named = {label for own in labels for code, label in own.items() if _is_within(code, codes)}
    for table in tables if codes else ():
        wanted, found = table.plan.columns[place], table.levels(place)
        settled = {*wanted.missing, *(wanted.names.get(code, code) for code in wanted.stated)}
        values = [
            level
            for level in (found.counts if found else ())
            if (level in named or _is_within(level, codes))
            and folded(level) not in map(folded, settled)
        ]
        if values:
            _ask_if_answer(name, table, values, "which another file declares to be missing")


def about_labels(
    name: str,
    tables: Sequence[ProfiledTable],
    place: int,
    readings: Sequence[Reading] = (),
    fitted: ColumnType | None = None,
) -> None:
    """Ask about a code that two files label differently. `readings` are given for a number.

    A category's codes are matched by their labels where they can be. A number's cannot.
    """
    known = dict(fitted.value_labels) if fitted else {}
    title = _FIT
    for number, table in enumerate(tables):
        wanted, about = table.plan.columns[place], table.declared(place)
        own = value_labels.names_of(about.value_labels, wanted.stated)
        if not own or (readings and wanted.is_numeric):
            continue
        if readings:
            present = set(map(text.label, readings[number].watched))
        else:
            found = table.levels(place)
            present = {code for code in own if found and wanted.names[code] in found.counts}
        pairs = value_labels.reworded(known, own, wanted.stated, by_code=bool(readings))
        where = f"{title} and {table.sample.title}"
        if within := value_labels.reworded_in_folder(about.value_labels, wanted.stated):
            pairs, where = within, f"the files of {table.sample.title}"
        if pairs := [pair for pair in pairs if pair[0] in present]:
            shown = listed([f"{code} = {first} or {second}" for code, first, second in pairs], 4)
            same = advice.recode(name, {second: first for _, first, second in pairs})
            other = "Otherwise pair each label with the one that means the same, or with itself."
            if readings or within:
                other = "Otherwise change the codes in one file."
            raise InputError(
                f"The codes of {name!r} have different labels in {where}: {shown}. "
                f"If each code means the same in both, use {same}. {other}"
            )
        known, title = own | known, title if known else table.sample.title


def stray_value(name: str, kind: str, where: str, words: Sequence[str]) -> InputError:
    """The error for a column of numbers or dates that also has these `words`."""
    mend = "Correct that value."
    if 0 < len(words) <= 10:
        mend += f" {advice.if_no_answer(name, words)}"
    if kind == "number" and any(re.search(r"\d", word) for word in words):
        mend += f" To read the number within it, use {advice.for_column('numeric', name)}."
    return InputError(f"Column {name!r} {where}. {mend}")


def about_numbers(
    name: str,
    tables: Sequence[ProfiledTable],
    place: int,
    readings: Sequence[Reading],
    fitted: ColumnType | None = None,
) -> Ranges:
    """Raise the first question that a column of numbers leaves open, or give its doubtful codes."""
    codes = no_answers(tables, place, readings) + (fitted.no_answers if fitted else ())
    _about_none(name, tables, place)
    _about_signs(name, tables, place, readings, fitted)
    _about_coded_numbers(name, tables, place, readings, codes)
    about_labels(name, tables, place, readings, fitted)
    return codes


def doubted_numbers(fitted: ColumnType) -> list[tuple[float, float]]:
    """The ranges in which a new number may raise a question, or has been recoded."""
    labelled = {label: code for code, label in fitted.value_labels}
    recoded = [labelled.get(old, old) for old, _ in fitted.recode]
    ranges = [*fitted.no_answers, *zip(recoded, recoded, strict=True)]
    doubts = [(as_number(low), as_number(high)) for low, high in ranges]
    if PERCENT in fitted.signs or YES_OR_NO in fitted.signs:
        limit = _largest_fraction(fitted.magnitude) if PERCENT in fitted.signs else 1
        above = math.nextafter(limit, math.inf)
        doubts += [(above, math.inf), (-math.inf, -above)]
    return [(low, high) for low, high in doubts if low <= high]
