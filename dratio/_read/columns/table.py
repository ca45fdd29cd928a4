"""Tables as chunks of typed columns.

`read_together` settles one type for each column of a fit's samples, and `read_as` reads new rows
under those types. Each takes one pass over a table, and parses later passes as it has settled.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from dratio._core.errors import InputError, note, warn
from dratio._core.records import Block
from dratio._engine import sampler
from dratio._engine.blocks import Blocks
from dratio._read import design_weights, value_labels
from dratio._read.columns import choice, formats, kinds, levels
from dratio._read.columns.first_pass import KeptCells, Plan, ProfiledTable
from dratio._read.columns.kinds import Settled
from dratio._read.columns.parser import ChunkParser, ColumnParser, ColumnType
from dratio._read.columns.profile import Wanted
from dratio._read.names import listed
from dratio._read.sample import Sample, finder
from dratio._read.text import FORMATS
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
        """Its chunks, whose sizes are known. A pass over them reads the table again."""
        self.is_held = found.kept_cells is not None
        """Whether it is so small that the first pass kept all its rows."""
        self.weighted = table.blocks.weights is not None or self._parser.weights is not None
        self.effective_rows = found.weights.effective_rows
        self.profiles = [table.whole(column.place) for column in columns]

    def _typed(self, kept: Block) -> Block:
        cells, unit = cast(KeptCells, kept.rows), self._parser.weight_unit
        weights = cells.weights if cells.weights is None or unit == 1 else cells.weights / unit
        return self._parser.of_cells(cells.columns, replace(kept, weights=weights))

    def held_blocks(self) -> Iterator[Block]:
        """Every block of a table that is held."""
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
    """The first sample's columns that are not used, against the user's expectation, with why."""


def _as_codes_or_labels(sample: Sample, position: int, wanted: Wanted) -> Wanted:
    """Where a bare value could be another file's code or its label, the rest of its column says."""
    name, clashes = (sample.names or ())[position], value_labels.clashing(wanted.names)
    if not clashes or not wanted.as_text or sample.about(name).value_labels:
        return wanted
    as_labels = replace(wanted, names={})
    found = ProfiledTable(sample, Plan([position], [as_labels])).levels(0)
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


def _profiled(sample: Sample, plan: Plan) -> ProfiledTable:
    wanted = map(partial(_as_codes_or_labels, sample), plan.positions, plan.columns)
    plan = replace(plan, columns=list(wanted))
    if sample.storage.uncompensated is not None:
        note("Compensated the events by the spillover matrix of their file.")
    if sample.weight_column is not None:
        plan = replace(
            plan,
            positions=[*plan.positions, finder(sample).require(sample.weight_column)],
            columns=[*plan.columns, Wanted(sample.missing, kinds=("number",))],
        )
    table = ProfiledTable(sample, plan)
    for place in range(len(plan.columns)):
        if errors := table.whole(place).errors:
            note(
                f"Column {table.name(place)!r} of {sample.title} has {errors:,} cell(s) with a "
                "spreadsheet's error, such as #REF!. They are missing values."
            )
    weights = _weights(table)
    if weights and any(weights.formats[f] != used for f, used in table.found.weight_formats):
        return ProfiledTable(sample, replace(plan, weight_formats=weights.formats))
    return table


def _require_kind(table: ProfiledTable, place: int, name: str, kind: str) -> None:
    if not table.reads_as(place, kind):
        where = table.misfit(place, kind)[1]
        raise InputError(f"Column {name!r} must hold {kind}s, but {where}. Correct that value.")


def _weights(table: ProfiledTable) -> ColumnParser | None:
    name, place = table.sample.weight_column, len(table.plan.columns) - 1
    if name is None:
        return None
    _require_kind(table, place, name, "number")
    column = ColumnType(name, "number", missing=table.sample.missing)
    return ColumnParser(place, column, formats.for_fit([table], place, "number")[0], {})


def _needs_levels(tables: Sequence[ProfiledTable], place: int) -> bool:
    """Whether it holds words, and not so many different ones that it will be left out."""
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
            kinds=() if about.is_category else tuple(FORMATS),
            may_be_serial=kinds.ID_NAME.search(name.strip()) is not None,
            names=known | own,
        )
        for about, own in zip(declared, names, strict=True)
    ]


def _first_passes(
    samples: Sequence[Sample],
    places: dict[str, list[int]],
    sample_size: Callable[[int | None], int],
    seed: int,
) -> list[ProfiledTable]:
    wanted = [_wanted(samples, name, positions) for name, positions in places.items()]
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


def _report_left_out(reasons: dict[str, str], first: Sample, is_any_left: bool) -> None:
    parts = "; ".join(f"{name!r}, which looks like {reason}" for name, reason in reasons.items())
    advice = "rename it or give it a categorical type"
    if first.files:
        advice = "name it in --columns"
    message = f"Left out {parts}. To use one, {advice}."
    if not is_any_left:
        raise InputError(f"No column is left to use. {message}")
    if reasons:
        warn(message)


def _settled(name: str, tables: Sequence[ProfiledTable], place: int) -> Settled:
    first = tables[0].sample
    settled = kinds.decide(name, tables, place, is_asked=first.only is not None)
    described = replace(
        settled.type,
        channel=choice.channel_of(first, name),
        compensate=first.options.compensate,
        value_labels=tuple(tables[0].plan.columns[place].names.items()),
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
    _report_left_out(reasons, samples[0], bool(columns))
    left_out = dict.fromkeys(lacking, "the target lacks it")
    # An identifier is expected to be left out.
    left_out |= {n: f"it looks like {why}" for n, why in reasons.items() if why != "an identifier"}
    typed = []
    for number, table in enumerate(tables):
        parsers = [
            ColumnParser(place, own.type, own.formats[number], table.plan.columns[place].names)
            for place, own in columns.items()
        ]
        typed.append(TypedTable(table, parsers))
    return TypedTables(typed, list(columns.values()), left_out)


def _checked_formats(
    table: ProfiledTable, place: int, column: ColumnType, foreign: dict[str, set[str]]
) -> dict[str, str]:
    """Check a column of new rows against its type, and give its format in each file."""
    if column.kind == "vector":
        profile = table.whole(place)
        if profile.present and profile.fits("vector") != [str(column.length)]:
            raise InputError(
                f"Column {column.name!r} must hold lists of {column.length} numbers, "
                f"but {table.sample.title} has others. Correct those values."
            )
    elif column.kind != "category":
        _require_kind(table, place, column.name, column.kind)
        return formats.for_new_rows(table, place, column, foreign)
    else:
        found = table.levels(place)
        codes = {} if found is None else levels.coded(found, column.levels, column.missing)
        levels.warn_of_respelled(column.name, codes, column.levels)
        new = [label for label, code in codes.items() if code == levels.UNSEEN]
        levels.warn_of_new(column.name, found, new, table.sample.side)
    return {}


def as_in_fit(columns: Sequence[ColumnType], sample: Sample) -> Sample:
    """The sample, with its events compensated only if those of the fit were."""
    if sample.storage.uncompensated is None or not columns or columns[0].compensate:
        return sample
    raw = sample.storage.uncompensated()
    blocks = replace(sample.blocks, chunks=raw.blocks.chunks)
    return replace(sample, blocks=blocks, select=raw.select, storage=raw.storage)


def _wanted_again(column: ColumnType, own: Labels) -> Wanted:
    if column.kind != "category":
        return Wanted(column.missing, kinds=("date" if column.kind == "date" else "number",))
    names, known = (
        value_labels.level_names(column.name, dict(column.value_labels), own),
        {*column.levels},
    )
    # A level may be a code itself, or in an older model, a label that several codes share.
    for code, label in own.items():
        names[code] = next(filter(known.__contains__, (names[code], label, code)), names[code])
    return Wanted(column.missing, as_text=True, kinds=(), names=names)


def read_as(columns: Sequence[ColumnType], sample: Sample) -> TypedTable:
    """New rows, under the types of a fit. A level that the fit did not meet has the code UNSEEN."""
    found, positions, types, wanted = finder(sample), [], [], []
    for column in columns:
        position = choice.position(found, column.name, column.channel)
        positions.append(found.require(column.name) if position is None else position)
        labels = sample.about(found.names[positions[-1]]).value_labels
        missing = (*column.missing, *sample.missing)
        missing = value_labels.with_both_names(missing, labels or dict(column.value_labels))
        types.append(replace(column, missing=missing))
        wanted.append(_wanted_again(types[-1], labels))
    table = _profiled(sample, Plan(positions, wanted))
    foreign = formats.against_model(table, types)
    parsers = [
        ColumnParser(place, column, _checked_formats(table, place, column, foreign), read.names)
        for place, (column, read) in enumerate(zip(types, table.plan.columns, strict=False))
    ]
    return TypedTable(table, parsers)
