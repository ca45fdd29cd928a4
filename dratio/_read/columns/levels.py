"""Which values are levels, which are missing, and which are one level spelled twice."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.errors import InputError, OverlapWarning, note, warn
from dratio._core.layout import UNSEEN
from dratio._core.records import Array
from dratio._read import text
from dratio._read.cells import as_number, without_codes
from dratio._read.columns import advice
from dratio._read.columns.profile import MAX_LEVELS, Levels, Wanted
from dratio._read.metadata import Declared
from dratio._read.names import listed

_WHOLE_NUMBER = re.compile(r"0*(\d+?)(\.0+)?")
_MINUSES = "-", "--", "\u2013"  # Beside a plus, they are steps of a scale.
_REGIONS = {"EU", "EMEA", "APAC", "LATAM", "US", "GB", "ZA"}
"""Codes of regions. In a column that has these, NA may be North America or Namibia."""
_SHORT_CODE = 3
_RARE = 0.05
_HASHED = re.compile(r"\(rare level ([0-9a-f]{8}):[0-9a-f]{16}\)")


def folded(label: str) -> str:
    """One key for "North", "north." and their full-width forms, and for 7, 07 and 7.0."""
    plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    plain = plain.strip(".,;:'\" ") or plain
    whole = _WHOLE_NUMBER.fullmatch(plain)
    return whole[1] if whole else plain


def _are_codes(labels: pa.Array, missing: tuple[str, ...]) -> Array:
    """Whether each label is empty, or is one of the user's codes for a missing value."""
    found = text.is_among(labels, ("", *missing))
    for format in text.FORMATS["number"] if missing else ():
        values = text.parse(labels, format)
        is_whole = np.asarray(pc.match_substring_regex(labels, r"^[^.,]*\d([.,]0{1,2})?$"))
        is_code = np.isnan(without_codes(values, missing, "number")) & ~np.isnan(values)
        has_digit = np.asarray(pc.match_substring_regex(labels, r"\d"))
        found = found | (is_code & (has_digit if format == "dot" else is_whole))
    return found


def _hashed(salt: str, label: str) -> str:
    return f"(rare level {salt}:{hashlib.sha256((salt + label).encode()).hexdigest()[:16]})"


def with_hashes(levels: Sequence[str], rare: Collection[str]) -> tuple[str, ...]:
    """The levels, with a salted hash in place of each rare one. `codes_of` reads both alike.

    Numbers stay, since their hashes would hide nothing. So do the words for a missing value.
    """
    salt = hashlib.sha256(repr(levels).encode()).hexdigest()[:8]
    counts = Counter(map(folded, levels))

    def shown(level: str) -> str:
        if level not in rare or _HASHED.fullmatch(level) or level.lower() in text.MISSING_MARKERS:
            return level
        if not np.isnan(as_number(level)):
            return level
        return _hashed(salt, folded(level) if counts[folded(level)] == 1 else f"={level}")

    return tuple(map(shown, levels))


def codes_of(labels: pa.Array, levels: Sequence[str], missing: tuple[str, ...]) -> Array:
    """Each label's place among the levels. NaN if it is missing, UNSEEN if it is not there."""
    places = pc.index_in(labels, pa.array(levels, labels.type))
    codes = places.cast(pa.float64()).fill_null(UNSEEN).to_numpy().copy()
    codes[(codes == UNSEEN) & text.is_among(pc.ascii_lower(labels), text.MISSING_MARKERS)] = np.nan
    codes[_are_codes(labels, missing)] = np.nan
    if len(unknown := np.flatnonzero(codes == UNSEEN)):
        keys = list(map(folded, levels))
        counts = Counter(keys)
        known = {key: code for code, key in enumerate(keys) if counts[key] == 1}
        salt = next((found[1] for level in levels if (found := _HASHED.fullmatch(level))), None)

        def code_of(label: str) -> float:
            own = folded(label)
            forms = (_hashed(salt, f"={label}"), _hashed(salt, own), own) if salt else (own,)
            return next((known[form] for form in forms if form in known), UNSEEN)

        codes[unknown] = list(map(code_of, labels.take(unknown).to_pylist()))
    return codes


def _require_na_settled(name: str, tables: Sequence[Levels], others: set[str]) -> None:
    """Ask whether NA is a code, if the others are places, or are capitals beside blank cells."""
    are_codes = bool(others) and all(re.fullmatch("[A-Z]{2,5}", label) for label in others)
    has_blanks = any("NA" in table.counts and "" in table.counts for table in tables)
    if are_codes and (has_blanks or others & _REGIONS):
        raise InputError(
            f"Column {name!r} has 'NA' among codes such as {listed(sorted(others)[:3])}. If it is "
            f"a code too, use {advice.recode(name, {'NA': 'NA'})}. "
            f"{advice.if_no_answer(name, ['NA'])}"
        )


def _without_missing(name: str, tables: Sequence[Levels], wanted: Sequence[Wanted]) -> set[str]:
    labels = sorted(set().union(*(table.counts for table in tables)))
    codes = _are_codes(pa.array(labels, pa.string()), wanted[0].missing)
    kept = {label for label, is_code in zip(labels, codes, strict=True) if not is_code}
    words = {label for label in kept if label.lower() in text.MISSING_MARKERS}
    meant = words.intersection(_MINUSES) if "+" in kept or "++" in kept else set()
    meant |= words.intersection(wanted[0].stated.values())
    for table, own in zip(tables, wanted, strict=True):
        meant |= words.intersection(table.counts) if own.is_category else set()
    if "NA" in words - meant:
        _require_na_settled(name, tables, kept - words)
    if meant and any(own.is_category for own in wanted):
        note(
            f"In {name!r}, {listed(sorted(meant))} is read as a level, and not as a missing value."
        )
    if words - meant:
        note(f"In {name!r}, {listed(sorted(words - meant))} is read as a missing value.")
    return kept - (words - meant)


def _is_code(spelling: str) -> bool:
    return len(plain := folded(spelling)) <= _SHORT_CODE or plain.isdigit()


def _may_be_distinct(spellings: Sequence[str], tables: Sequence[Levels], is_declared: bool) -> bool:
    """Whether a table may use two spellings on purpose: as declared levels, or as codes a and A."""
    if len({spelling.removesuffix(".0") for spelling in spellings}) == 1:
        return False
    for table in tables:
        counts = sorted(table.counts.get(spelling, 0) for spelling in spellings)
        if counts[-2] and is_declared:
            return True
        if _is_code(spellings[0]) and counts[-2] > max(1, _RARE * counts[-1]):
            return True
    return False


def _are_known_codes(spellings: Sequence[str], tables: Sequence[Levels]) -> bool:
    """Whether the spellings are short, and each table has all of them or none."""
    found = ({spelling in table.counts for spelling in spellings} for table in tables)
    return _is_code(spellings[0]) and all(len(each) == 1 for each in found)


def _groups(groups: Iterable[Sequence[str]]) -> str:
    shown = [" and ".join(map(repr, group[:4])) for group in groups]
    return "; ".join(shown[:5]) + (f"; and {len(shown) - 5} more" if len(shown) > 5 else "")


def choose(
    name: str, tables: Sequence[Levels], wanted: Sequence[Wanted], declared: Sequence[Declared]
) -> tuple[str, ...]:
    """The levels that the tables share. Of several spellings, the source's commonest is kept."""
    spellings = defaultdict(list)
    for label in sorted(_without_missing(name, tables, wanted)):
        spellings[folded(label)].append(label)
    is_declared = any(own.is_category for own in wanted)
    is_stated = any(about.stated_kind == "category" for about in declared)
    confirmed = {old for old, new in wanted[0].stated.items() if old == new}
    levels: list[str] = []
    merged, apart, unclear = (list[list[str]]() for _ in range(3))
    for group in spellings.values():
        group.sort(key=lambda label: [-table.counts.get(label, 0) for table in tables])
        if len(group) == 1:
            levels += group
        elif confirmed.intersection(group) or _may_be_distinct(group, tables, is_declared):
            is_known = is_stated or (is_declared and _are_known_codes(group, tables))
            (apart if is_known or confirmed.intersection(group) else unclear).append(group)
            levels += group
        else:
            merged.append(group)
            levels.append(group[0])
    if unclear:
        same = {other: group[0] for group in unclear for other in group[1:]}
        raise InputError(
            f"Column {name!r} has levels that differ only in spelling: {_groups(unclear)}. If they "
            f"are the same, use {advice.recode(name, same)}. If they are different, use "
            f"{advice.for_column('categorical', name)}."
        )
    if merged:
        are_numbers = all(folded(group[0]).isdigit() for group in merged)
        (note if are_numbers else warn)(
            f"In {name!r}, these are read as one level: {_groups(merged)}."
        )
    if apart:
        note(f"In {name!r}, these are read as different levels: {_groups(apart)}.")
    return tuple(sorted(levels))


def coded(found: Levels, levels: Sequence[str], missing: tuple[str, ...]) -> dict[str, float]:
    codes = codes_of(pa.array(list(found.counts), pa.string()), levels, missing)
    return dict(zip(found.counts, codes.tolist(), strict=True))


def warn_of_respelled(name: str, codes: dict[str, float], levels: Sequence[str]) -> None:
    pairs = [
        (levels[int(code)], label)
        for label, code in codes.items()
        if code >= 0 and label != levels[int(code)] and not folded(label).isdigit()
        if not _HASHED.fullmatch(levels[int(code)])
    ]
    if pairs:
        warn(f"In {name!r}, these are read as one level: {_groups(pairs)}.")


def warn_of_new(name: str, found: Levels | None, new: Sequence[str], side: str) -> None:
    """Warn that a sample has the levels in `new`, on which the source has no weight."""
    mend = "No weights can stand for those rows. Merge the level into another, or drop them."
    if found is None:
        warn(
            f"The {side} has more than {MAX_LEVELS} levels of {name!r}, "
            f"and the source lacks some. {mend}",
            OverlapWarning,
        )
        return
    masses = {label: found.masses[label] for label in new if found.masses[label]}
    share = sum(masses.values()) / (sum(found.masses.values()) or 1.0)
    if share >= 0.01:
        largest = listed(sorted(masses, key=lambda label: -masses[label]))
        warn(
            f"{share:.1%} of the {side} has a level of {name!r} that the source lacks: "
            f"{largest}. {mend}",
            OverlapWarning,
        )
