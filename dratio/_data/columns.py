"""A fitted column, and which columns of some samples are to be used."""

import re
from collections.abc import Sequence

from dratio._core.errors import InputError, note, warn
from dratio._core.records import record
from dratio._read.names import UNNAMED_INDEX, Finder, key, listed
from dratio._read.sample import Sample, finder

MISSING = "(missing)"
_BOOKKEEPING = re.compile(
    rf"{UNNAMED_INDEX.pattern}|_(hoodie|airbyte|fivetran|dlt|sdc)_\w+"
    r"|_(rescued_data|corrupt_record|change_type|commit_version|commit_timestamp|metadata)"
)


@record
class Column:
    """How one column is read, in the fit and ever after."""

    name: str
    kind: str
    """"number", "date" or "category"."""
    levels: tuple[str, ...] = ()
    fill: float = 0.0
    """What stands in for a missing number or date."""
    has_missing: bool = False
    """A missing value gets a feature of its own."""
    format: str | None = None
    """How to read text that both formats of its kind fit, if the fit showed that."""
    is_firm: bool = False
    """The user stated the format, or the fit read a comma by it. No separator overrides it."""
    missing: tuple[str, ...] = ()
    """The user's codes for a missing value."""
    vector: str | None = None
    """The column of lists that this is an element of. The elements follow one another."""
    channel: str | None = None
    """Its cytometer channel, by which a file without markers names it."""
    compensate: bool = False
    """Whether to undo an FCS file's spillover. Models of format 1 did not."""
    value_labels: tuple[tuple[str, str], ...] = ()
    """The codes that a labelled file has for this column, each with its name."""
    bits: int = 64
    """The precision of the coarsest floats in the fit, to which all its values are rounded."""

    @property
    def origin(self) -> str:
        """The user's name for it."""
        return self.name if self.vector is None else self.vector

    def features(self) -> list[str]:
        names = [self.name]
        if self.kind == "category":
            names = [f"{self.name}={level}" for level in self.levels]
        return [*names, f"{self.origin} {MISSING}"] if self.has_missing else names


def channel_of(sample: Sample, name: str) -> str | None:
    return channel if (channel := sample.about(name).channel) != name else None


def declared_order(sample: Sample, column: Column) -> list[int]:
    """The positions of a category's levels, in the order of its codes or of its type."""
    order = [level for _, level in column.value_labels] or sample.about(column.name).order
    ranks = {level.strip(): rank for rank, level in enumerate(order)}
    return sorted(range(len(column.levels)), key=lambda i: ranks.get(column.levels[i], len(ranks)))


def position(found: Finder, name: str, channel: str | None) -> int | None:
    """A marker is matched to a bare channel, and never to another marker in the same channel."""
    place = found.get(name)
    if place is None and channel in found.names:
        place = found.names.index(channel)
        warn(f"{found.title[0].upper()}{found.title[1:]} has no {name!r}, so {channel!r} is used.")
    return place


def _candidates(samples: Sequence[Sample], finders: Sequence[Finder]) -> list[str]:
    first, own = samples[0], finders[0]
    if first.only is not None:
        return [own.names[i] for i in dict.fromkeys(map(own.require, first.only))]
    for name in first.without:
        if all(found.get(name) is None for found in finders):
            own.require(name)
    excluded = [*first.without, *(s.weight_column for s in samples if s.weight_column is not None)]
    skipped = set(map(key, excluded))
    skipped |= {key(own.names[i]) for i in map(own.get, excluded) if i is not None}
    names = [name for name in own.names if key(name) not in skipped]
    is_kept = {n: not (first.about(n).is_bookkeeping or _BOOKKEEPING.fullmatch(n)) for n in names}
    if bookkeeping := [name for name in names if not is_kept[name]]:
        note(
            f"Left out {listed(bookkeeping)}: a row index, a clock or the like is no feature. "
            "To use it, name it in --columns."
        )
    return [name for name in names if is_kept[name]]


def shared(samples: Sequence[Sample]) -> tuple[dict[str, list[int]], list[str]]:
    """The columns to use, each with its position in each sample; and those that some lack."""
    first, finders = samples[0], list(map(finder, samples))
    wanted = _candidates(samples, finders)
    places, lacking = {}, []
    for name in wanted:
        channel = channel_of(first, name)
        found = [position(each, name, channel) for each in finders]
        if None in found and first.only is not None:
            finders[found.index(None)].require(name)
        if None in found:
            lacking.append(name)
        else:
            places[name] = [place for place in found if place is not None]
    if not places:
        odd = next((f for f in finders[1:] if all(f.get(n) is None for n in wanted)), finders[-1])
        has = [
            f"{each.title} has {listed(each.names)}" for each in dict.fromkeys([finders[0], odd])
        ]
        raise InputError(
            f"There are no columns in common to use: {'; '.join(has)}. "
            "Give matching columns the same name."
        )
    if lacking:
        them = "it" if len(lacking) == 1 else "them"
        why = f"only {first.title} has" if len(samples) == 2 else "not every sample has"
        warn(f"Left out {listed(lacking)}: {why} {them}.")
    return places, lacking


def shared_names(samples: Sequence[Sample]) -> list[str]:
    return list(shared(samples)[0])
