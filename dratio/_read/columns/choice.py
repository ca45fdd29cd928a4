"""Which columns of some samples are used, and where each sample has them."""

import re
from collections.abc import Sequence

from dratio._core.errors import InputError, note, warn
from dratio._read.names import UNNAMED_INDEX, Finder, key, listed
from dratio._read.sample import Sample, finder

_BOOKKEEPING = re.compile(
    rf"{UNNAMED_INDEX.pattern}|_(hoodie|airbyte|fivetran|dlt|sdc)_\w+"
    r"|_(rescued_data|corrupt_record|change_type|commit_version|commit_timestamp|metadata)"
)


def channel_of(sample: Sample, name: str) -> str | None:
    return channel if (channel := sample.about(name).channel) != name else None


def position(found: Finder, name: str, channel: str | None) -> int:
    """Find a column by name, or else by its cytometer channel.

    A marker is matched to a channel without a marker, and never to another marker in the same
    channel.
    """
    if found.has(name) or channel not in found.names:
        return found.require(name)
    warn(f"{found.title[0].upper()}{found.title[1:]} has no {name!r}, so {channel!r} is used.")
    return found.names.index(channel)


def _candidates(samples: Sequence[Sample], finders: Sequence[Finder]) -> list[str]:
    first, own = samples[0], finders[0]
    if first.only is not None:
        return [own.names[i] for i in dict.fromkeys(map(own.require, first.only))]
    for name in first.without:
        if not any(found.has(name) for found in finders):
            own.require(name)
    excluded = [*first.without, *(s.weight_column for s in samples if s.weight_column is not None)]
    skipped = set(map(key, excluded))
    aliases = [name for name in excluded if key(name) not in map(key, own.names)]
    skipped |= {key(own.names[i]) for i in map(own.get, aliases) if i is not None}
    names = [name for name in dict.fromkeys(own.names) if key(name) not in skipped]
    is_kept = {n: not (first.about(n).is_bookkeeping or _BOOKKEEPING.fullmatch(n)) for n in names}
    if bookkeeping := [name for name in names if not is_kept[name]]:
        note(
            f"Left out {listed(bookkeeping)}: a row index, a clock or the like is not used as "
            "data. To use it, name it in `columns` (--columns)."
        )
    return [name for name in names if is_kept[name]]


def shared(samples: Sequence[Sample]) -> tuple[dict[str, list[int]], list[str]]:
    """The columns to use, each with its position in each sample; and those that some lack."""
    first, finders = samples[0], list(map(finder, samples))
    wanted = _candidates(samples, finders)
    places, lacking = {}, []
    for name in wanted:
        channel = channel_of(first, name)
        without = next((f for f in finders if not f.has(name) and channel not in f.names), None)
        if without is None:
            places[name] = [position(each, name, channel) for each in finders]
        elif first.only is not None:
            without.require(name)
        else:
            lacking.append(name)
    if not places:
        odd = next((f for f in finders[1:] if not any(map(f.has, wanted))), finders[-1])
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
        note(f"Left out {listed(lacking)}: {why} {them}.")
    return places, lacking


def shared_names(samples: Sequence[Sample]) -> list[str]:
    return list(shared(samples)[0])
