"""Tables as chunks of typed columns.

`read_together` settles one type for each column of a fit's samples, and `read_as` reads new rows
under those types. Each takes one pass over a table, and parses later passes as it has settled.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from dratio._core.errors import InputError, note, warn
from dratio._core.records import Block
from dratio._engine import sampler
from dratio._engine.blocks import Blocks
from dratio._read import design_weights, value_labels
from dratio._read.banding import Banding
from dratio._read.cells import as_number
from dratio._read.columns import advice, centuries, choice, formats, kinds, levels, questions
from dratio._read.columns.first_pass import KeptCells, Plan, ProfiledTable
from dratio._read.columns.kinds import Settled
from dratio._read.columns.parser import ChunkParser, ColumnParser, ColumnType
from dratio._read.columns.profile import Wanted
from dratio._read.metadata import Declared
from dratio._read.names import listed
from dratio._read.sample import Sample, finder
from dratio._read.text import FORMATS, PERCENT
from dratio._read.value_labels import Labels


class TypedTable:
    """One sample as blocks of typed columns, with what its first pass has found."""

    def __init__(self, table: ProfiledTable, columns: Sequence[ColumnParser]) -> None:
        self._table, found = table, table.found
        self.sample, self.draw = table.sample, table.draw
        unit, origins = design_weights.unit(found.weights.largest), table.sample.storage.origins
        self._parser = ChunkParser(columns, _weights(table), unit, origins)
        self.blocks: Blocks = replace(
            design_weights.in_units(table.blocks, unit), convert=self._parser
        )
        """The table's chunks, whose sizes are known. A pass over them reads the table again."""
        self.is_held = found.kept_cells is not None
        """Whether the table is so small that the first pass kept all its rows."""
        self.weighted = table.blocks.weights is not None or self._parser.weights is not None
        self.effective_rows = found.weights.effective_rows
        self.profiles = [table.whole(column.place) for column in columns]

    def _typed(self, kept: Block) -> Block:
        cells, unit = cast(KeptCells, kept.rows), self._parser.weight_unit
        weights = cells.weights if cells.weights is None or unit == 1 else cells.weights / unit
        return self._parser.of_cells(cells.columns, replace(kept, weights=weights))

    def held_blocks(self) -> Iterator[Block]:
        """Every block of a table whose rows the first pass kept."""
        kept = {block.index: block for block in self._table.found.kept}
        for index in range(len(self.blocks)):
            yield self._typed(kept[index]) if index in kept else self._parser.empty(index)

    def sampled_blocks(self) -> Iterator[Block]:
        """The rows of the random sample, block by block."""
        kept = sampler.thinned(self.draw, self._table.found.kept) if self.draw else ()
        return map(self._typed, kept)


@dataclass(frozen=True)
class TypedTables:
    """Some samples whose columns have the same types."""

    tables: Sequence[TypedTable]
    columns: Sequence[Settled]
    left_out: dict[str, str]
    """The first sample's columns that the user may expect to be used and are not, with the reasons.
    """


def _as_codes_or_labels(sample: Sample, position: int, wanted: Wanted) -> Wanted:
    """Decide from the whole column whether its values are another file's codes or their labels."""
    name, clashes = (sample.names or ())[position], value_labels.clashing(wanted.names)
    if not clashes or not wanted.as_text or sample.about(name).value_labels:
        return wanted
    as_labels = replace(wanted, names={})
    if sample.about(name).stated_kind == "number":
        return wanted
    if any(wanted.stated.get(clash) == clash for clash in clashes):
        return as_labels
    found = ProfiledTable(sample, Plan([position], [as_labels])).levels(0)
    values = set(map(levels.folded, found.counts if found else ()))
    codes, labels = (
        set(map(levels.folded, each)) for each in (wanted.names, wanted.names.values())
    )
    are_codes, are_labels = bool(values & (codes - labels)), bool(values & (labels - codes))
    if are_codes == are_labels and (unclear := [c for c in clashes if levels.folded(c) in values]):
        raise InputError(
            f"In {name!r} of {sample.title}, {listed(unclear)} could be codes or labels. If they "
            f"are codes, so that {unclear[0]} stands for {wanted.names[unclear[0]]!r}, use "
            f"{advice.for_column('numeric', name)}. If they are labels, use "
            f"{advice.recode(name, {unclear[0]: unclear[0]})}."
        )
    return as_labels if are_labels and not are_codes else wanted


def _profiled(sample: Sample, plan: Plan) -> ProfiledTable:
    wanted = map(partial(_as_codes_or_labels, sample), plan.positions, plan.columns)
    plan = replace(plan, columns=list(wanted))
    if sample.storage.uncompensated is not None:
        note("Compensated the events by the spillover matrix of their file.")
    if sample.weight_column is not None:
        position = finder(sample).require(sample.weight_column)
        (weights,) = _wanted([sample], [position])
        weights = replace(weights, as_text=False, kinds=("number",))
        plan = replace(
            plan, positions=[*plan.positions, position], columns=[*plan.columns, weights]
        )
    table = ProfiledTable(sample, plan)
    for place in range(len(plan.columns)):
        if errors := table.whole(place).errors:
            note(
                f"Column {table.name(place)!r} of {sample.title} has {errors:,} cell(s) with a "
                "spreadsheet's error, such as #REF!. They are missing values."
            )
    parser = _weights(table)
    if parser and any(parser.formats[f] != used for f, used in table.found.weight_formats):
        return ProfiledTable(sample, replace(plan, weight_formats=parser.formats))
    return table


def _weights(table: ProfiledTable) -> ColumnParser | None:
    name, place = table.sample.weight_column, len(table.plan.columns) - 1
    if name is None:
        return None
    kinds.require_kind(table, place, name, "number")
    wanted, (chosen,) = table.plan.columns[place], formats.for_fit([table], place, "number")
    questions.about_numbers(name, [table], place, [table.reading(place, "number", chosen)])
    return ColumnParser(place, ColumnType(name, "number", missing=wanted.missing), wanted, chosen)


def _needs_levels(tables: Sequence[ProfiledTable], place: int) -> bool:
    """Whether the column holds words, and not so many different ones that it will be left out."""
    if kinds.plain_kind(tables, place) or any(t.whole(place).is_nested for t in tables):
        return False
    return all(t.whole(place).is_uncounted or t.levels(place) is not None for t in tables)


def _meanings(name: str, declared: Sequence[Declared]) -> dict[str, str]:
    """What the user says of a column's values, in any of the samples."""
    meanings: dict[str, str] = {}
    for old, new in (pair for about in declared for pair in about.recode.items()):
        if meanings.setdefault(old, new) != new:
            raise InputError(
                f"In {name!r}, the samples recode {old!r} differently. A recoding applies to "
                "every sample, so change these values in the data instead."
            )
    return meanings


def _wanted(
    samples: Sequence[Sample], positions: Sequence[int], fitted: ColumnType | None = None
) -> list[Wanted]:
    """How to read one column of each sample.

    What the user or a file says of it in one sample holds for the others, and for new rows.
    """
    names = [(sample.names or ())[at] for sample, at in zip(samples, positions, strict=True)]
    declared = [sample.about(name) for sample, name in zip(samples, names, strict=True)]
    fitted = fitted or ColumnType(names[0], "number")
    meanings = dict(fitted.recode) | _meanings(names[0], declared)
    stated = {old: new for old, new in meanings.items() if new}
    given = (code for sample in samples for code in sample.missing)
    missing = tuple(dict.fromkeys([*fitted.missing, *given, *sorted(meanings.keys() - stated)]))
    known, levels_of_codes = dict(fitted.value_labels), []
    for about in declared:
        missing = value_labels.with_both_names(missing, about.value_labels or known)
        levels_of_codes.append(value_labels.level_names(known, about.value_labels, stated))
        known = levels_of_codes[-1] | known
    ranges = [*fitted.no_answers, *(each for about in declared for each in about.missing_ranges)]
    ranges += [(code, code) for about in declared for code in about.value_labels]
    is_numeric = fitted.is_numeric or any(about.stated_kind == "number" for about in declared)
    as_text = any(about.is_category for about in declared)
    return [
        Wanted(
            missing,
            as_text=as_text,
            kinds=() if about.is_category else tuple(FORMATS),
            names=known | own,
            stated=stated,
            recode=_changed_cells(stated, about.value_labels or known),
            is_numeric=is_numeric and not as_text,
            watched=tuple((as_number(low), as_number(high)) for low, high in dict.fromkeys(ranges)),
            banding=_banding(sample, about, fitted),
        )
        for sample, about, own in zip(samples, declared, levels_of_codes, strict=True)
    ]


def _banding(sample: Sample, about: Declared, fitted: ColumnType) -> Banding | None:
    if about.is_category or not (bands := about.bands or fitted.bands):
        return None
    stated = set(sample.options.formats).intersection(FORMATS["number"])
    has_semicolons = any(origin.dialect == ";" for origin in sample.storage.origins)
    return Banding(bands, "comma" in stated if stated else has_semicolons)


def _changed_cells(stated: dict[str, str], labels: Labels) -> dict[str, str]:
    """The new value of each cell that the user recodes. A recoded label is turned into its code."""
    changed = {old: new for old, new in stated.items() if old != new}
    numbers = {old: new for old, new in changed.items() if not math.isnan(as_number(new))}
    return {code: numbers[label] for code, label in labels.items() if label in numbers} | changed


def _first_passes(
    samples: Sequence[Sample],
    places: dict[str, list[int]],
    sample_size: Callable[[int | None], int],
    seed: int,
) -> list[ProfiledTable]:
    wanted = [_wanted(samples, positions) for positions in places.values()]
    if samples[0].only is None:  # A column that the user names or calls a number is no identifier.
        wanted = [[replace(w, may_be_serial=not w.is_numeric) for w in each] for each in wanted]
    tables: list[ProfiledTable] = []
    for number, sample in enumerate(samples):
        columns = [
            replace(each[number], as_text=True)
            if tables and _needs_levels(tables[:1], place)
            else each[number]
            for place, each in enumerate(wanted)
        ]
        size = sample_size(sum(tables[0].sizes) if tables else None)
        own = [positions[number] for positions in places.values()]
        tables.append(_profiled(sample, Plan(own, columns, size, seed)))
        sample.require_rows(sum(tables[-1].sizes))
    # Numbers in one table, such as 1 and 2, prove to be levels when another has 1, 2 and "3+".
    worded = {place for place in range(len(places)) if _needs_levels(tables, place)}
    for number, table in enumerate(tables):
        if any(table.whole(place).is_uncounted for place in worded):
            columns = [
                replace(wanted, as_text=wanted.as_text or place in worded)
                for place, wanted in enumerate(table.plan.columns)
            ]
            tables[number] = ProfiledTable(table.sample, replace(table.plan, columns=columns))
    return tables


def _report_left_out(reasons: dict[str, str], is_any_left: bool) -> None:
    parts = "; ".join(f"{name!r}, which looks like {reason}" for name, reason in reasons.items())
    message = f"Left out {parts}. To use one, name it in `columns` of dratio.read (--columns)."
    if not is_any_left:
        raise InputError(f"No column is left to use. {message}")
    if reasons:
        note(message)


def _settled(name: str, tables: Sequence[ProfiledTable], place: int) -> Settled:
    first, wanted = tables[0].sample, tables[0].plan.columns[place]
    settled = kinds.decide(name, tables, place, is_asked=first.only is not None)
    described = replace(
        settled.type,
        channel=choice.channel_of(first, name),
        compensate=first.options.compensate,
        missing=wanted.missing,
        value_labels=tuple(wanted.names.items()),
        recode=tuple(wanted.stated.items()),
        is_numeric=wanted.is_numeric,
        bands=wanted.banding.bands if wanted.banding else (),
        label=first.about(name).label,
        bits=min(table.whole(place).bits for table in tables),
    )
    return replace(settled, type=described, formats=settled.formats or [{}] * len(tables))


def read_together(
    samples: Sequence[Sample], sample_size: Callable[[int, int | None], int], seed: int
) -> TypedTables:
    """The samples' shared columns, each with one type.

    `sample_size` gives the size of a table's random sample from the number of columns, and from
    the first table's rows once that has been read.
    """
    places, lacking = choice.shared(samples)
    tables = _first_passes(samples, places, partial(sample_size, len(places)), seed)
    columns, reasons = {}, {}
    for place, name in enumerate(places):
        try:
            columns[place] = _settled(name, tables, place)
        except kinds.LeftOut as reason:
            reasons[name] = str(reason)
    _report_left_out(reasons, bool(columns))
    left_out = dict.fromkeys(lacking, "the target lacks it")
    # An identifier is expected to be left out.
    left_out |= {n: f"it looks like {why}" for n, why in reasons.items() if why != kinds.IDENTIFIER}
    typed = []
    for number, table in enumerate(tables):
        parsers = [
            ColumnParser(place, own.type, table.plan.columns[place], own.formats[number], own.years)
            for place, own in columns.items()
        ]
        typed.append(TypedTable(table, parsers))
    return TypedTables(typed, list(columns.values()), left_out)


def _check_new_vectors(table: ProfiledTable, place: int, column: ColumnType) -> None:
    profile = table.whole(place)
    if profile.present and profile.fits("vector") != [str(column.length)]:
        raise InputError(
            f"Column {column.name!r} must hold lists of {column.length} numbers, "
            f"but {table.sample.title} has others. Correct those values."
        )


def _check_new_levels(table: ProfiledTable, place: int, column: ColumnType) -> None:
    questions.about_coded_levels(column.name, [table], place, column.no_answers)
    questions.about_labels(column.name, [table], place, fitted=column)
    found = table.levels(place)
    codes = {} if found is None else levels.coded(found, column.levels, column.missing)
    levels.warn_of_respelled(column.name, codes, column.levels)
    new = [label for label, code in codes.items() if code == levels.UNSEEN]
    if not column.is_open:
        levels.warn_of_new(column.name, found, new, table.sample.side)


def _new_parser(
    table: ProfiledTable, place: int, fitted: ColumnType, foreign: dict[str, set[str]]
) -> ColumnParser:
    """Check a column of new rows against the fit's type, and settle how its files are written."""
    wanted, name, kind = table.plan.columns[place], fitted.name, fitted.kind
    column = fitted if wanted.missing == fitted.missing else replace(fitted, missing=wanted.missing)
    if kind not in FORMATS:
        (_check_new_vectors if kind == "vector" else _check_new_levels)(table, place, column)
        return ColumnParser(place, column, wanted)
    if table.sample.side == "stream" and not table.reads_as(place, kind):  # That is drift.
        where = table.misfit(place, kind)[1]
        warn(f"Column {name!r} holds {kind}s, but {where}. Such values count as missing.")
    else:
        kinds.require_kind(table, place, name, kind)
    chosen = formats.for_new_rows(table, place, column, foreign)
    readings = [table.reading(place, kind, chosen)]
    if kind == "number":
        questions.about_numbers(name, [table], place, readings, column)
        is_percent = wanted.is_numeric and PERCENT in column.signs
        return ColumnParser(place, column, wanted, chosen, is_percent=is_percent)
    # An older model has no record of its years, and reads two digits as 1970 to 2069.
    known = centuries.stated([table]) or column.years
    years = centuries.full_years(name, [table], readings, known) if known else {}
    return ColumnParser(
        place, column, wanted, chosen, years and centuries.to_change(readings, years)
    )


def as_in_fit(columns: Sequence[ColumnType], sample: Sample) -> Sample:
    """The sample, with its events compensated only if those of the fit were."""
    if sample.storage.uncompensated is None or not columns or columns[0].compensate:
        return sample
    raw = sample.storage.uncompensated()
    blocks = replace(sample.blocks, chunks=raw.blocks.chunks)
    return replace(sample, blocks=blocks, select=raw.select, storage=raw.storage)


def _wanted_again(column: ColumnType, sample: Sample, position: int) -> Wanted:
    (wanted,) = _wanted([sample], [position], column)
    if column.kind != "category":
        kind = "date" if column.kind == "date" else "number"
        is_numeric = wanted.is_numeric and kind == "number"
        return replace(wanted, as_text=False, kinds=(kind,), is_numeric=is_numeric)
    names, known = dict(wanted.names), set(column.levels)
    # A level may be a code itself, or in an older model, a label that several codes share.
    for code, label in sample.about((sample.names or ())[position]).value_labels.items():
        names[code] = next(filter(known.__contains__, (names[code], label, code)), names[code])
    return replace(wanted, as_text=True, kinds=(), names=names)


def read_as(columns: Sequence[ColumnType], sample: Sample) -> TypedTable:
    """New rows, under the types of a fit. A level that the fit did not meet has the code UNSEEN."""
    found = finder(sample)
    positions = [choice.position(found, column.name, column.channel) for column in columns]
    wanted = [_wanted_again(c, sample, at) for c, at in zip(columns, positions, strict=True)]
    table = _profiled(sample, Plan(positions, wanted))
    foreign = formats.against_model(table, columns)
    parsers = [_new_parser(table, place, column, foreign) for place, column in enumerate(columns)]
    return TypedTable(table, parsers)
