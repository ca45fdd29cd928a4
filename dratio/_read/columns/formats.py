"""Each file's decimal mark and order of dates, where 1.250 or 03/04 could be read in two ways."""

import math
from collections.abc import Iterable, Sequence

from dratio._core.errors import InputError
from dratio._read.columns import advice
from dratio._read.columns.first_pass import ProfiledTable
from dratio._read.columns.parser import ColumnType
from dratio._read.columns.profile import Profile
from dratio._read.text import FORMATS

_OPTIONS = {
    "number": f"{advice.option('decimal', '.')} for a decimal point, and "
    f"{advice.option('decimal', ',')} for a decimal comma",
    "date": f"{advice.option('dates', 'dmy')} if the day is first, and "
    f"{advice.option('dates', 'mdy')} if the month is",
}


def _shown(profiles: Iterable[Profile], kind: str) -> set[str]:
    """The formats that these profiles prove, because only one format reads all their values."""
    return {fits[0] for profile in profiles if len(fits := profile.fits(kind)) == 1}


def _in_file(table: ProfiledTable, file: str, kind: str) -> set[str]:
    return table.shown[file].intersection(FORMATS[kind])


def _stated(table: ProfiledTable, kind: str) -> set[str]:
    return set(table.sample.options.formats).intersection(FORMATS[kind])


def _usual(value: str, kind: str, dialect: str) -> str | None:
    """The format in which most people would read this value, in a file with this separator."""
    if kind == "date":
        return "dayfirst" if "." in value[:3] else None
    if dialect == "," or ("," not in value and dialect != ";"):
        return "dot"
    return None


def _ambiguous(table: ProfiledTable, column: int, file: str, kind: str, why: str) -> InputError:
    return InputError(
        f"Column {table.name(column)!r} of {file or table.sample.title} is ambiguous: "
        f"{table.found.files[file][column].ambiguous[0]!r} can be read as a {kind} in two ways"
        f"{why}. Use {_OPTIONS[kind]}."
    )


class _Evidence:
    """The formats that one table's files prove.

    They are kept by separator, since files with another separator may follow other conventions.
    """

    def __init__(self, table: ProfiledTable, column: int, kind: str) -> None:
        self.in_column: dict[str, set[str]] = {}
        self.anywhere: dict[str, set[str]] = {}
        for file, profiles in table.found.files.items():
            dialect = table.dialects.get(file, "")
            self.in_column.setdefault(dialect, set()).update(_shown([profiles[column]], kind))
            self.anywhere.setdefault(dialect, set()).update(_in_file(table, file, kind))


def _largest(profile: Profile, format: str) -> float:
    return max(profile.readings["number", format].sizes.values(), default=0.0)


def _is_borne_out(
    tables: Sequence[ProfiledTable], table: ProfiledTable, column: int, file: str
) -> bool:
    """Whether the usual reading of a number such as 1.250 agrees with all else that is known."""
    profile, dialect = table.found.files[file][column], table.dialects.get(file, "")
    # A program that pads 1.25 to 1.250 would not write 980 bare, but one for thousands would.
    looks_grouped = profile.has_short_numbers and "." in profile.ambiguous[0]
    others = [
        _largest(other, format)
        for each in tables
        for other in each.by_file(column).values()
        if other.present and (format := _plain(other, "number"))
    ]
    if (size := max(others, default=0.0)) and not looks_grouped:
        usual, other = (_largest(profile, format) or size for format in FORMATS["number"])
        return abs(math.log(usual / size)) <= abs(math.log(other / size))
    if shown := table.shown_by_unused:
        return shown == {"dot"} or ("dot" in shown and dialect == "," and not looks_grouped)
    return dialect == "," and not looks_grouped


def _in_fit(
    tables: Sequence[ProfiledTable],
    table: ProfiledTable,
    column: int,
    kind: str,
    file: str,
    seen: Sequence[_Evidence],
) -> str:
    """Choose the format of an ambiguous column. `seen` has each table's evidence, its own first."""
    profiles, dialect = table.found.files[file], table.dialects.get(file, "")
    if stated := _stated(table, kind):
        return stated.pop()
    in_file = _in_file(table, file, kind)
    in_siblings = seen[0].in_column[dialect]
    if len(in_file) == 1 and len(in_siblings) != 1:
        return in_file.pop()
    near = in_siblings | in_file if len(in_file) == 1 else in_siblings
    if len(shown := near or seen[0].anywhere[dialect]) == 1:
        return min(shown)
    usual = {_usual(value, kind, dialect) for value in profiles[column].ambiguous}
    # Other files can cast doubt on the usual reading, but cannot settle another.
    doubts = near.union(*seen[0].in_column.values()) if not dialect else set(near)
    doubts = doubts.union(*(other.in_column.get(dialect, ()) for other in seen[1:]))
    is_settled = None not in usual and len(usual | doubts) == 1
    if not is_settled or (kind == "number" and not _is_borne_out(tables, table, column, file)):
        raise _ambiguous(table, column, file, kind, ", and the other values do not settle it")
    return str(usual.pop())


def _plain(profile: Profile, kind: str) -> str | None:
    """The format to use if only one reads the values, or both read them alike. Otherwise None."""
    fits = profile.fits(kind) or [FORMATS[kind][0]]
    return None if len(fits) > 1 and profile.ambiguous else fits[0]


def for_fit(tables: Sequence[ProfiledTable], column: int, kind: str) -> list[dict[str, str]]:
    """The column's format in each file of each table."""
    seen: list[_Evidence] = []
    formats: list[dict[str, str]] = []
    for number, table in enumerate(tables):
        formats.append({})
        for file, profile in table.by_file(column).items():
            format = _plain(profile, kind)
            if format is None:
                seen = seen or [_Evidence(each, column, kind) for each in tables]
                own_first = [seen[number], *seen[:number], *seen[number + 1 :]]
                format = _in_fit(tables, table, column, kind, file, own_first)
            formats[-1][file] = format
    return formats


def to_keep(
    tables: Sequence[ProfiledTable], column: int, kind: str, formats: Sequence[dict[str, str]]
) -> str | None:
    """The format that a model keeps: the source's, as far as anything shows it."""
    for table, chosen in zip(tables, formats, strict=True):
        profiles = table.by_file(column)
        used = {chosen[file] for file, profile in profiles.items() if profile.ambiguous}
        used |= _shown(profiles.values(), kind)
        if len(used) == 1:
            return used.pop()
        if stated := _stated(table, kind):
            return stated.pop()
        if used:
            return None
    for table in tables:
        if len(used := set().union(*table.shown.values()).intersection(FORMATS[kind])) == 1:
            return used.pop()
    return None


def is_firm(tables: Sequence[ProfiledTable], column: int, kind: str) -> bool:
    """Whether the format is fixed: the user stated it, or the fit relied on it to read a comma."""
    values = [value for table in tables for value in table.whole(column).ambiguous]
    return any(_stated(table, kind) for table in tables) or any("," in value for value in values)


def _is_out_of_scale(profile: Profile, column: ColumnType) -> bool:
    """Whether the fit's numbers are of the size that the less usual reading would give."""
    if not column.signs or len(profile.fits("number")) < 2:
        return False
    usual, other = (_largest(profile, format) for format in FORMATS["number"])
    return other <= column.magnitude if usual < other else usual > 30 * column.magnitude


def _for_new_file(
    profile: Profile, column: ColumnType, dialect: str, stated: set[str], foreign: set[str]
) -> set[str]:
    """The formats that the evidence allows for a new file.

    Unless there is just one, it is refused.
    """
    fits = profile.fits(column.kind) or [FORMATS[column.kind][0]]
    if not profile.ambiguous or stated.intersection(fits):
        return stated.intersection(fits) or {fits[0]}
    if stated:
        return set(fits) if fits == [column.format] else set()
    shown = set(fits) if len(fits) == 1 else foreign
    has_commas = all("," in value for value in profile.ambiguous)
    if column.format == "dot" and not column.is_firm and dialect == ";" and has_commas:
        return shown - {"dot"}  # Semicolons usually come with decimal commas.
    if column.kind == "number" and column.format is None and _is_out_of_scale(profile, column):
        return set()
    alone = [column.format or _usual(value, column.kind, dialect) for value in profile.ambiguous]
    return shown.union(filter(None, alone))


def against_model(table: ProfiledTable, columns: Sequence[ColumnType]) -> dict[str, set[str]]:
    """By separator, the formats that some column shows and the model does not have for it."""
    foreign: dict[str, set[str]] = {}
    for file, profiles in table.found.files.items():
        pairs = zip(profiles, columns, strict=False)
        shown = [_shown([profile], column.kind) - {column.format} for profile, column in pairs]
        foreign.setdefault(table.dialects.get(file, ""), set()).update(*shown)
    return foreign


def for_new_rows(
    table: ProfiledTable, place: int, column: ColumnType, foreign: dict[str, set[str]]
) -> dict[str, str]:
    """Choose each file's format for a column of new rows.

    A value is read in one way, or refused, whichever rows come with it.
    """
    kind = column.kind
    formats = {}
    for file, profile in table.by_file(place).items():
        dialect, stated = table.dialects.get(file, ""), _stated(table, kind)
        others = foreign[dialect].intersection(FORMATS[kind])
        possible = _for_new_file(profile, column, dialect, stated, others)
        if len(possible) != 1:
            why = ", and the other values are not written as in the fit" if possible else ""
            raise _ambiguous(table, place, file, kind, why)
        formats[file] = possible.pop()
    return formats
