"""Matching columns by name, and deciding from their profiles how each is encoded."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from dratio._core.errors import InputError, OverlapWarning, warn
from dratio._core.records import record
from dratio._data.profile import MAX_LEVELS, Profile, Profiled
from dratio._data.sample import Sample

MAX_COLUMNS = 20_000
MISSING = "(missing)"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|idx|key|row|no|nr|number|serial)$|^unnamed|^id[\W_]|^$)|[a-z]I[dD]$"
)


@record
class Column:
    name: str
    kind: str
    """"number", "date" or "category"."""
    levels: tuple[str, ...] = ()
    fill: float = 0.0
    """What stands in for a missing number or date."""
    gaps: bool = False
    """A missing value gets a feature of its own."""

    def features(self) -> list[str]:
        names = (
            [f"{self.name}={level}" for level in self.levels]
            if self.kind == "category"
            else [self.name]
        )
        return [*names, f"{self.name} {MISSING}"] if self.gaps else names


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def key(name: str) -> str:
    """Names match whatever their letter case and spacing."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


class Finder:
    """Looks up a sample's columns by name: the exact one first, then any spelling of it."""

    def __init__(self, names: Sequence[str], title: str) -> None:
        self.names, self.title = names, title
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"More than one column of {title} is named {listed(repeated)}. Rename them."
            )
        keys = Counter(map(key, names))
        self._exact = {name: i for i, name in enumerate(names)}
        self._loose = {key(name): i for i, name in enumerate(names) if keys[key(name)] == 1}

    def get(self, name: str) -> int | None:
        return self._exact.get(name, self._loose.get(key(name)))

    def require(self, name: str) -> int:
        if (position := self.get(name)) is None:
            raise InputError(
                f"There is no column {name!r} in {self.title}. It has "
                f"{listed(self.names, 20) or 'no named columns'}."
            )
        return position


def require_few_columns(count: int, title: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"There are {count} columns in {title}, and a table's limit is {MAX_COLUMNS}. Pass an "
            "array instead."
        )


def finder(sample: Sample) -> Finder:
    require_few_columns(sample.width * sample.table, sample.title)
    return Finder(sample.names or (), sample.title)


def shared_names(samples: Sequence[Sample]) -> list[str]:
    """The first sample's columns that are in every sample, less weights and those left out."""
    first, finders = samples[0], [finder(sample) for sample in samples]
    if first.only is not None:
        places = [[f.require(name) for name in first.only] for f in finders]
        return [finders[0].names[i] for i in dict.fromkeys(places[0])]
    for name in first.without:
        if all(f.get(name) is None for f in finders):
            finders[0].require(name)
    skipped = {
        key(name)
        for name in (*first.without, *(s.weight_column for s in samples))
        if name is not None
    }
    wanted = [name for name in finders[0].names if key(name) not in skipped]
    names = [name for name in wanted if all(f.get(name) is not None for f in finders)]
    if not names:
        odd = next(
            (f for f in finders[1:] if all(f.get(name) is None for name in wanted)), finders[-1]
        )
        has = "; ".join(
            f"{f.title} has {listed(f.names)}" for f in dict.fromkeys([finders[0], odd])
        )
        raise InputError(
            f"There are no columns in common to use: {has}. Give matching columns the same name."
        )
    if len(names) < len(wanted):
        lacking = [name for name in wanted if name not in set(names)]
        warn(
            f"Left out {listed(lacking)}: only {first.title} has "
            f"{'it' if len(lacking) == 1 else 'them'}."
        )
    return names


def _looks_unique(profile: Profile) -> bool:
    return profile.levels is None or len(profile.levels) > max(20, profile.present // 2)


def _category(name: str, profiles: list[Profile], asked: bool) -> Column | str:
    levels = sorted({level for profile in profiles for level in profile.levels or ()})
    too_many = len(levels) > MAX_LEVELS or any(profile.levels is None for profile in profiles)
    if too_many and asked:
        raise InputError(
            f"Column {name!r} has more than {MAX_LEVELS} levels, the limit. Group them, or leave "
            "it out."
        )
    largest = max(profiles, key=lambda profile: profile.present)
    if too_many or (not asked and _looks_unique(largest)):
        return "an identifier or free text"
    gaps = any(sum((p.levels or {}).values()) < p.present + p.missing for p in profiles)
    return Column(name, "category", tuple(levels), gaps=gaps)


def decide(name: str, tables: Sequence[tuple[Profiled, int]], asked: bool) -> Column | str:
    """The column's encoding, or what it looks like if it is better left out."""
    profiles = [table.whole(position) for table, position in tables]
    if not any(profile.present or profile.levels for profile in profiles):
        return "an empty column"
    if any(p.declared for p in profiles) or not any(p.present for p in profiles):
        return _category(name, profiles, True)
    for kind in ("number", "date"):
        if all(table.reads_as(position, kind) for table, position in tables):
            serial = all(profile.serial for profile in profiles) and profiles[0].present >= 10
            if serial and not asked and _ID_NAME.search(name.strip()):
                return "an identifier"
            fill = next(
                t.mean(i, kind) for (t, i), p in zip(tables, profiles, strict=True) if p.present
            )
            return Column(name, kind, fill=fill, gaps=any(p.missing for p in profiles))
    for kind in ("number", "date"):
        shares = [(*t.misfit(i, kind), t.reads_as(i, kind)) for t, i in tables]
        many = any(p.levels is None or len(p.levels) > 20 for p in profiles)
        if max(share for share, _, _ in shares) >= 0.8:
            where = next(place for _, place, reads in shares if not reads)
            mend = "Correct that value or leave it empty, or leave the column out."
            if many:
                raise InputError(f"Column {name!r} holds {kind}s, but {where}. {mend}")
            warn(f"Column {name!r} is mostly {kind}s, but is read as categories because {where}.")
    return _category(name, profiles, asked)


def warn_of_new_levels(name: str, known: set[str], profile: Profile, side: str) -> None:
    new = {level: count for level, count in (profile.levels or {}).items() if level not in known}
    share = sum(new.values()) / max(profile.present + profile.missing, 1)
    if share >= 0.01:
        warn(
            f"{share:.1%} of the {side} has a level of {name!r} that the source lacks: "
            f"{listed(sorted(new, key=lambda level: -new[level]))}. No weights can stand for those "
            "rows. Merge the level into another, or drop them.",
            OverlapWarning,
        )
