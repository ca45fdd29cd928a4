"""Learning the one encoding of some tables, and applying it to new rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dratio._core.errors import InputError, note, warn
from dratio._data import columns as choosing
from dratio._data.columns import Column
from dratio._data.dataset import Known
from dratio._data.encoding import Encoding
from dratio._data.parsing import conventions, kinds, levels
from dratio._data.parsing.converting import Field, by_origin, known
from dratio._data.parsing.profile import Wanted
from dratio._data.parsing.profiled import Profiled, Selection
from dratio._read import value_labels
from dratio._read.names import listed
from dratio._read.sample import Sample, finder
from dratio._read.text import NUMERAL
from dratio._read.value_labels import Labels

MAX_FEATURES = 100_000
ROWS_TO_CALL_EMPTY = 10


def _as_codes_or_labels(sample: Sample, position: int, wanted: Wanted) -> Wanted:
    """Where a bare value could be another file's code or its label, the rest of its column says."""
    name, clashes = (sample.names or ())[position], value_labels.clashing(wanted.names)
    if not clashes or not wanted.as_text or sample.about(name).value_labels:
        return wanted
    as_labels = replace(wanted, names={})
    found = Profiled(sample, Selection([position], [as_labels])).levels(0)
    values = set(map(levels.folded, found.counts if found else ()))
    codes, labels = (
        set(map(levels.folded, each)) for each in (wanted.names, wanted.names.values())
    )
    are_codes, are_labels = bool(values & (codes - labels)), bool(values & (labels - codes))
    if are_codes == are_labels and (unclear := [c for c in clashes if levels.folded(c) in values]):
        warn(
            f"In {name!r} of {sample.title}, {listed(unclear)} could be codes or labels, and are "
            f"read as codes: {unclear[0]} stands for {wanted.names[unclear[0]]!r}. "
            "If they are labels, give the codes in their place."
        )
    return as_labels if are_labels and not are_codes else wanted


def _profiled(sample: Sample, plan: Selection) -> Profiled:
    wanted = map(partial(_as_codes_or_labels, sample), plan.positions, plan.columns)
    plan = replace(plan, columns=list(wanted))
    if sample.storage.uncompensated is not None:
        note("Compensated the events by the spillover matrix of their file.")
    if sample.weight_column is not None:
        plan = replace(
            plan,
            positions=[*plan.positions, finder(sample).require(sample.weight_column)],
            columns=[*plan.columns, Wanted(sample.missing)],
        )
    table = Profiled(sample, plan)
    for place in range(len(plan.columns)):
        if errors := table.whole(place).errors:
            note(
                f"Column {table.name(place)!r} of {sample.title} has {errors:,} cell(s) with a "
                "spreadsheet's error, such as #REF!. They are missing values."
            )
    weights = _weights(table)
    if weights and any(weights.formats[f] != used for f, used in table.found.weight_formats):
        return Profiled(sample, replace(plan, weight_formats=weights.formats))
    return table


def _require_kind(table: Profiled, place: int, name: str, kind: str) -> None:
    if not table.reads_as(place, kind):
        where = table.misfit(place, kind)[1]
        raise InputError(f"Column {name!r} must hold {kind}s, but {where}. Correct that value.")


def _weights(table: Profiled) -> Field | None:
    name, place = table.sample.weight_column, len(table.plan.columns) - 1
    if name is None:
        return None
    _require_kind(table, place, name, "number")
    column = Column(name, "number", has_missing=True, missing=table.sample.missing)
    return Field(place, [column], conventions.for_fit([table], place, "number")[0], {})


def _needs_levels(tables: Sequence[Profiled], place: int) -> bool:
    """It holds text that is neither numbers nor dates, and not so much that it is left out."""
    if kinds.plain_kind(tables, place) or any(t.whole(place).is_nested for t in tables):
        return False
    return all(t.whole(place).is_uncounted or t.levels(place) is not None for t in tables)


def _wanted(samples: Sequence[Sample], name: str, positions: Sequence[int]) -> list[Wanted]:
    """How to read one column of each sample. A file's labels also name the codes of the others."""
    pairs = zip(samples, positions, strict=True)
    declared = [sample.about((sample.names or ())[position]) for sample, position in pairs]
    missing = tuple(dict.fromkeys(code for sample in samples for code in sample.missing))
    known: dict[str, str] = {}
    names = []
    for about in declared:
        missing = value_labels.with_both_names(missing, about.value_labels)
        names.append(value_labels.level_names(name, known, about.value_labels))
        known |= {code: level for code, level in names[-1].items() if code not in known}
    return [
        Wanted(
            missing,
            as_text=any(each.is_category for each in declared),
            is_category=about.is_category,
            may_be_serial=kinds.ID_NAME.search(name.strip()) is not None,
            names=known | own,
        )
        for about, own in zip(declared, names, strict=True)
    ]


def _read(
    samples: Sequence[Sample],
    places: dict[str, list[int]],
    sample_size: Callable[[int | None], int],
    seed: int,
) -> list[Profiled]:
    wanted = [_wanted(samples, name, positions) for name, positions in places.items()]
    tables: list[Profiled] = []
    for number, sample in enumerate(samples):
        columns = [
            replace(each[number], as_text=True)
            if tables and _needs_levels(tables[:1], place)
            else each[number]
            for place, each in enumerate(wanted)
        ]
        size = sample_size(sum(tables[0].sizes) if tables else None)
        own = [positions[number] for positions in places.values()]
        tables.append(_profiled(sample, Selection(own, columns, size, seed)))
        sample.require_rows(sum(tables[-1].sizes))
    # Numbers in one table, such as 1 and 2, prove to be levels when another has 1, 2 and "3+".
    worded = {place for place in range(len(places)) if _needs_levels(tables, place)}
    for number, table in enumerate(tables):
        if any(table.whole(place).is_uncounted for place in worded):
            columns = [
                replace(wanted, as_text=wanted.as_text or place in worded)
                for place, wanted in enumerate(table.plan.columns)
            ]
            tables[number] = Profiled(table.sample, replace(table.plan, columns=columns))
    return tables


def _report(reasons: dict[str, str], first: Sample, is_any_left: bool) -> None:
    parts = "; ".join(f"{name!r}, which looks like {reason}" for name, reason in reasons.items())
    advice = "rename it or give it a categorical type"
    if first.files:
        advice = "name it in --columns"
    message = f"Left out {parts}. To use one, {advice}."
    if not is_any_left:
        raise InputError(f"No column is left to use. {message}")
    if reasons:
        warn(message)


def _encoding(columns: Sequence[Column], left_out: dict[str, str]) -> Encoding:
    width = sum(len(column.features()) for column in columns)
    if width > MAX_FEATURES:
        widest = [c.origin for c in sorted(columns, key=lambda c: -len(c.levels))]
        raise InputError(
            f"The columns expand to {width} features, and the limit is {MAX_FEATURES}. "
            f"Group the levels of {listed(widest, 3)}, or leave them out."
        )
    names = tuple(dict.fromkeys(column.origin for column in columns))
    return Encoding(width, names, tuple(columns), left_out=tuple(left_out.items()))


def learn(
    samples: Sequence[Sample], sample_size: Callable[[int, int | None], int], seed: int
) -> tuple[Encoding, list[Known]]:
    """`sample_size` takes the number of columns, and the first table's rows if it is read."""
    places, lacking = choosing.shared(samples)
    tables = _read(samples, places, lambda rows: sample_size(len(places), rows), seed)
    is_asked = samples[0].only is not None
    fields: list[list[Field]] = [[] for _ in tables]
    reasons = {}
    for place, name in enumerate(places):
        try:
            columns, formats = kinds.decide(name, tables, place, is_asked)
        except kinds.LeftOut as reason:
            reasons[name] = str(reason)
            continue
        first = samples[0]
        kept: dict[str, Any] = {
            "channel": choosing.channel_of(first, name),
            "compensate": first.options.compensate,
            "value_labels": tuple(tables[0].plan.columns[place].names.items()),
            "bits": min(table.whole(place).bits for table in tables),
        }
        columns = [replace(column, **kept) for column in columns]
        for own, table, chosen in zip(fields, tables, formats, strict=True):
            own.append(Field(place, columns, chosen, table.plan.columns[place].names))
    _report(reasons, samples[0], bool(fields[0]))
    left_out = dict.fromkeys(lacking, "the target lacks it")
    # An identifier is expected to be left out.
    left_out |= {n: f"it looks like {why}" for n, why in reasons.items() if why != "an identifier"}
    encoding = _encoding([column for field in fields[0] for column in field.columns], left_out)
    return encoding, [known(t, own, _weights(t)) for t, own in zip(tables, fields, strict=True)]


def _checked_formats(
    table: Profiled, place: int, group: Sequence[Column], foreign: dict[str, set[str]]
) -> dict[str, str]:
    """Check a column of new rows against the model's."""
    column, length = group[0], len(group)
    is_empty = sum(table.sizes) >= ROWS_TO_CALL_EMPTY and not table.whole(place).present
    if is_empty and not any(each.has_missing for each in group):
        warn(
            f"Column {column.origin!r} of {table.sample.title} is empty. "
            "The fit had no missing values in it."
        )
    if column.vector is not None:
        profile = table.whole(place)
        if profile.present and profile.fits("vector") != [str(length)]:
            raise InputError(
                f"Column {column.vector!r} must hold lists of {length} numbers, "
                f"but {table.sample.title} has others. Correct those values."
            )
    elif column.kind != "category":
        _require_kind(table, place, column.name, column.kind)
        words = sorted(set(table.whole(place).words) - {NUMERAL})
        if words and not 0 <= column.fill <= 1:
            warn(
                f"Column {column.name!r} held numbers in the fit, and now has {listed(words)}, "
                "read as 1 for yes and 0 for no. If those mean no answer, name them with --missing."
            )
        return conventions.for_new_rows(table, place, column, foreign)
    else:
        found = table.levels(place)
        codes = {} if found is None else levels.coded(found, column.levels, column.missing)
        levels.warn_of_respelled(column.name, codes, column.levels)
        new = [label for label, code in codes.items() if code == levels.UNSEEN]
        levels.warn_of_new(column.name, found, new, table.sample.side)
    return {}


def as_in_fit(columns: Sequence[Column], sample: Sample) -> Sample:
    """Events are compensated only for a model of compensated events."""
    if sample.storage.uncompensated is None or not columns or columns[0].compensate:
        return sample
    raw = sample.storage.uncompensated()
    blocks = replace(sample.blocks, chunks=raw.blocks.chunks)
    return replace(sample, blocks=blocks, select=raw.select, storage=raw.storage)


def _wanted_again(column: Column, own: Labels) -> Wanted:
    """A level may be a code itself, or in an older model, a label that several codes share."""
    if column.kind != "category":
        return Wanted(column.missing)
    names, known = (
        value_labels.level_names(column.name, dict(column.value_labels), own),
        {*column.levels},
    )
    for code, label in own.items():
        names[code] = next(filter(known.__contains__, (names[code], label, code)), names[code])
    return Wanted(column.missing, as_text=True, is_category=True, names=names)


def apply(columns: Sequence[Column], sample: Sample, seed: int) -> Known:
    groups, found = by_origin(columns), finder(sample)
    positions, wanted = [], []
    for group in groups:
        column = group[0]
        position = choosing.position(found, column.origin, column.channel)
        positions.append(found.require(column.origin) if position is None else position)
        labels = sample.about(found.names[positions[-1]]).value_labels
        missing = (*column.missing, *sample.missing)
        missing = value_labels.with_both_names(missing, labels or dict(column.value_labels))
        group[0] = replace(column, missing=missing)
        wanted.append(_wanted_again(group[0], labels))
    table = _profiled(sample, Selection(positions, wanted, 0, seed))
    foreign = conventions.against_model(table, [group[0] for group in groups])
    fields = [
        Field(place, group, _checked_formats(table, place, group, foreign), read.names)
        for place, (group, read) in enumerate(zip(groups, table.plan.columns, strict=False))
    ]
    return known(table, fields, _weights(table))
