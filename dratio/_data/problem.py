"""The problem that an entry point was given, stated once for everything that follows."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dratio._core.errors import InputError, held_warnings, note
from dratio._core.records import Array
from dratio._data import design_columns, encoder, own_weights, population, regrouping, roles, views
from dratio._data.dataset import Dataset, Known
from dratio._data.design import Design, TargetDesign
from dratio._data.encoding import Encoding
from dratio._data.inputs import Inputs
from dratio._data.moments import Moments
from dratio._data.roles import Roles
from dratio._data.targets import counts, unknown
from dratio._data.targets.margin_terms import Matched
from dratio._data.variables import Variable
from dratio._engine.blocks import Blocks
from dratio._engine.row_values import chunks_of, full
from dratio._read.banding import OUTSIDE
from dratio._read.names import Finder, key, listed
from dratio._read.sample import Sample, finder

_FEWEST_ROWS_A_CLUSTER = 5
"""The least mean size of clusters that can be a covariate. Households, say, are too many."""
_MOST_IN_UNSAMPLED_CLUSTERS = 0.1
"""If more of the target is in clusters that the source lacks, the clusters count as sampled."""
_MOST_IN_ONE_ARM = 0.5
"""If more of the rows are in clusters with a single arm, the clusters count as treated whole."""
NO_DESIGN = Design(np.zeros(0, int), np.zeros(0, int))


@dataclass(frozen=True)
class Part:
    """A group of the source, such as a wave or a state, that was weighted on its own."""

    rows: Array
    """The numbers of the group's rows in the source."""
    problem: "Problem"
    target_rows: Array | None = None
    """The numbers of the group's rows in the target, if that is a survey with the groups' columns.
    """


@dataclass(frozen=True)
class Parts:
    """The groups that were weighted on their own, without those that could not be."""

    each: tuple[Part, ...]
    are_scaled: bool
    """Whether each group has its share of the target, and not of the source's design weights."""
    have_one_target: bool
    """Whether all groups were weighted to the same rows, and so share their sampling error."""
    storage: object = None
    """The groups' rows are kept on the workers or on disk for as long as this lasts."""


@dataclass(frozen=True)
class Problem:
    """A source, what is known of its target, and the roles of the columns."""

    source: Dataset
    """The source's covariates, with its design weights."""
    target: Dataset | None = None
    """The target's rows, with their design weights or counts."""
    margins: Matched | None = None
    """The shares and means that the weights must meet."""
    target_moments: Moments | None = None
    """The target's moments, which are all that a model saved without rows knows of it."""
    has_covariates: bool = True
    """Whether there are covariates.

    If not, `source` has one constant column, and serves only for its design weights.
    """
    roles: Roles = field(default_factory=Roles)
    design: Design = NO_DESIGN
    """The source's clusters and strata, if intervals are wanted."""
    target_design: TargetDesign | None = None
    """The target's clusters and strata, if it has any."""
    parts: Parts | None = None
    """The groups that were weighted on their own, if any.

    Each then has its own target, and the whole problem has none.
    """
    seed: int = 0
    """The seed of the outcome models. The weights use the datasets' own seeds."""
    population: float | None = None
    """The population's size, if intervals are wanted and something states it."""
    is_target_whole: bool = False
    """Whether the target is the whole population, and so has no sampling error."""
    outcomes: tuple[Variable, ...] = ()
    groupings: tuple[tuple[Variable, ...], ...] = ((),)
    """For each of the roles' groupings, the columns that the source has."""
    treatment: Variable | None = None
    target_groups: Dataset | None = None
    """The columns of groups or windows that only the target has."""
    grouped_target: Dataset | None = None
    """The target's rows as they were read, with any such columns after the covariates."""
    labelled: Sample | None = None
    unweighted: tuple[str, ...] = ()
    """A message for each column that the user may take to be weighted on, and that is not."""
    unknown: Mapping[str, float] = field(default_factory=dict)
    """The columns whose missing values only the source has, with their share of it."""
    weight_column: str | None = None
    """The name of the source's design weights, if they are a column."""
    names_covariates: bool = False
    """Whether the user listed the covariates, and did not leave them to the default."""
    files: tuple[Sequence[str], Sequence[str]] = ((), ())

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        seed: int = 0,
        sample_size: encoder.SampleSize | None = None,
        *,
        for_intervals: bool = False,
        encoded: Dataset | None = None,
    ) -> "Problem":
        """Read the inputs. `encoded` is the source as a fitted model reads it, if there is one."""
        given, names = inputs.roles, inputs.margins.variables if inputs.margins else ()
        outcomes = tuple(each.read() for each in given.outcomes)
        groupings = tuple(
            tuple(each.read() for each in by if each.place != "target") for by in given.groupings
        )
        treatment = given.treatment.read() if given.treatment else None
        design = design_columns.of_source(inputs) if for_intervals else None
        target_design = design_columns.of_target(inputs, design) if design else None
        with_clusters = design is None or (
            _is_a_subsample(design, target_design)
            and _can_weight_on_clusters(inputs, design, treatment)
        )
        target = margins = None
        has_covariates = bool(inputs.has_target or inputs.columns or treatment or encoded)
        if encoded is not None and (given.weight_by or not inputs.has_target):
            source = encoded
        elif has_covariates:
            table = _without_own_weights(inputs.covariates(names, with_clusters), inputs)
            source, wide, rows = read_sides(inputs, table, names, seed, sample_size)
            target = rows and inputs.stands_for(rows)
            margins = inputs.margins.over(wide) if inputs.margins else None
        else:
            source = _weights_alone(inputs, seed)
        problem = cls(
            source=source,
            target=target,
            margins=margins,
            has_covariates=has_covariates,
            roles=given,
            target_design=target_design,
            seed=seed,
            outcomes=tuple(each.cut_into(source.sizes) for each in outcomes),
            groupings=tuple(tuple(each.cut_into(source.sizes) for each in by) for by in groupings),
            treatment=treatment and treatment.cut_into(source.sizes),
            labelled=inputs.labelled,
            weight_column=inputs.source.weight_column,
            names_covariates=inputs.columns is not None or inputs.source.only is not None,
            files=(inputs.source.files, inputs.target.files if inputs.target else ()),
        )
        problem = _with_target_groups(problem, inputs)
        problem = problem if design is None else _with_design(problem, inputs, design)
        return problem.with_unknown_values()

    def with_unknown_values(self) -> "Problem":
        """Treat the missing values that only the source has as unknown."""
        source, target, shares = self.source, self.target, {}
        if self.margins is not None:
            names = self.margins.encoding.column_names()
            shares = {names[column]: share for column, share in self.margins.unknown.items()}
        if target is not None and (columns := unknown.columns_of(source, target)):
            target = unknown.with_missing_values(target, source, list(columns))
            shares |= {source.encoding.column_origins()[k]: share for k, share in columns.items()}
        if shares:
            note(
                f"Only the source has missing values of {listed(list(shares))}. Those rows keep "
                "their share, and are weighted on their other columns."
            )
        return replace(self, target=target, unknown=shares)

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.margins is not None

    @property
    def covariates(self) -> list[str]:
        """The user's names for the columns that are weighted on."""
        encoding = self.margins.encoding if self.margins else self.source.encoding
        return list(dict.fromkeys(encoding.column_origins())) if self.has_covariates else []

    def among(self, rows: Array) -> "Problem":
        """The problem of weighting just these source rows to the same target."""
        source, margins = views.subset(self.source, rows, "source"), self.margins
        margins = margins and margins.among(rows)
        return Problem(source, self.target, margins, unknown=self.unknown, files=self.files)


def _only(sample: Sample, names: Sequence[str], seed: int) -> Dataset:
    return encoder.learn([replace(sample, only=tuple(names), without=())], seed)[0]


def _note_columns_without_margins(source: Sample, names: Sequence[str]) -> None:
    known = {*map(key, (*names, *source.without, *source.bookkeeping, source.weight_column or ""))}
    if others := [name for name in source.only or source.names or () if key(name) not in known]:
        has = "has" if len(others) == 1 else "have"
        note(f"{listed(others)} {has} no margin, and so no part in the weights or the checks.")


def _with_columns(names: Sequence[str], table: Sample, source: Dataset) -> Dataset:
    """Add the source's columns that have a margin but are not in the target's rows.

    They come last.
    """
    found = Finder(source.encoding.column_names(), "the source")
    if not (extra := [name for name in names if found.get(name) is None]):
        return source
    wide = source.encoding.beside(_only(table, extra, source.seed).encoding)
    return encoder.apply(wide, table, source.seed)


def _numbers_in(sample: Sample, name: str) -> Dataset | None:
    """Read a column on its own, if it holds numbers.

    This is only a look, so it gives no warnings.
    """
    alone = replace(sample, blocks=replace(sample.blocks, weights=None), weight_column=None)
    with held_warnings(), contextlib.suppress(InputError):
        found = _only(alone, [name], 0)
        return found if found.encoding.column_kinds() == ["number"] else None
    return None


def _without_own_weights(table: Sample, inputs: Inputs) -> Sample:
    """Leave out any weights that dratio wrote, since they are a function of the covariates."""
    other, skipped = (
        inputs.compared_with,
        set(map(key, (*table.without, table.weight_column or ""))),
    )
    if other is None or table.only is not None:
        return table
    names = [name for name in table.names or () if finder(other).get(name) is not None]
    unused = {name for name in names if key(name) in skipped}
    found = own_weights.among(names, unused, partial(_numbers_in, table), other is inputs.source)
    if found:
        note(f"Left out {listed(found)}: the names and values are those of weights by dratio.")
    return replace(table, without=(*table.without, *found))


def _require_no_unnamed_weights(inputs: Inputs, rows: Sample, target: Dataset) -> None:
    """Ask about a column of the target that has no role, if it seems to hold weights."""
    if inputs.target_weight is False or not rows.table:
        return
    source, roles = inputs.source, inputs.roles
    with_role = roles.names("group", "target's cluster", "target's stratum", place="target")
    named = (*rows.without, *source.without, *with_role)
    shared = (name for name in source.names or () if key(name) != key(source.weight_column or ""))
    known = set(map(key, (*shared, *named, *rows.bookkeeping)))
    spare = [name for name in rows.names or () if key(name) not in known]
    are_cells = bool(spare) and not roles.has_target_design and counts.are_all_cells(target)
    for name in spare:
        is_named = counts.is_named_as_weights(name) or name == source.weight_column
        if not (is_named or are_cells) or not (column := _numbers_in(rows, name)):
            continue
        values = column.sample().rows[:, 0]
        is_serial = np.ptp(values) == len(values) - 1 == len(np.unique(values)) - 1
        if is_named or (values.min() >= 0 and np.ptp(values) > 0 and not is_serial):
            raise InputError(
                f"Column {name!r} of {rows.title} looks like its weights or counts, but was not "
                f"named as either. For weights, give target_weight={name!r} (--target-weight). "
                f"For counts, give dratio.Counts(table, {name!r}) (--target-counts). If each row "
                "is one person, give target_weight=False (--target-weight none)."
            )


def read_sides(
    inputs: Inputs,
    table: Sample,
    margins: Sequence[str],
    seed: int,
    sample_size: encoder.SampleSize | None = None,
) -> tuple[Dataset, Dataset, Dataset | None]:
    """Encode the source's covariates, the source with the margins' columns too, and the target.

    With margins alone, their columns are the only covariates.
    """
    rows, samples = inputs.target, [table]
    if rows is None and margins:
        source, target = _only(table, margins, seed), None
        _note_columns_without_margins(table, margins)
    else:
        theirs = set(map(key, rows.names or margins)) if rows else set()
        lacking = (name for name in margins if key(name) not in theirs)
        samples = [replace(table, without=(*table.without, *lacking)), *filter(None, [rows])]
        source, *others = encoder.learn(samples, seed, inputs.feature_dim, sample_size)
        target = others[0] if others else None
    for column in (each for each in source.encoding.columns if OUTSIDE in each.levels):
        raise InputError(
            f"The counts have {column.name!r} in the bands {listed([b[0] for b in column.bands])}, "
            f"and {table.title} has numbers in none of them. Add a band, or drop those rows."
        )
    if rows and rows.side == "target" and target and not target.weighted:
        _require_no_unnamed_weights(inputs, rows, target)
    said = inputs.margins.notes if inputs.margins else ()
    for line in (*said, *(line for each in samples for line in each.notes), *source.encoding.notes):
        note(line)
    source.count_rows()  # Weights are found by row number, so those must be true.
    if not inputs.roles.weight_by:
        source.hold_if_small()
    return source, _with_columns(margins, table, source), target


def _weights_alone(inputs: Inputs, seed: int) -> Dataset:
    sizes = inputs.source.counted().blocks.sizes or ()
    rows, weights = (
        full(sizes, 0.0)[:, None],
        roles.design_weights(inputs.source, inputs.sample_weight),
    )
    chunks = chunks_of(rows, sizes), None if weights is None else chunks_of(weights, sizes)
    return Dataset(
        Known(Blocks("source", chunks[0], sizes, chunks[1], is_held=True)), Encoding(1), seed
    )


def _with_target_groups(problem: Problem, inputs: Inputs) -> Problem:
    source, target = problem.source, problem.target
    names = sorted(inputs.roles.names("group", place="target"))
    if not names or inputs.target is None:
        return replace(problem, grouped_target=target)
    groups = _only(inputs.target, names, source.seed)
    wide = encoder.apply(source.encoding.beside(groups.encoding), inputs.target, source.seed)
    return replace(problem, target_groups=groups, grouped_target=inputs.stands_for(wide))


def _is_a_subsample(design: Design, target: TargetDesign | None) -> bool:
    """Whether the source could be some of the target's rows, going by their clusters."""
    if target is None or not target.design.clustered:
        return True
    if target.same_units is None:
        return False
    return bool(
        (np.bincount(design.units) <= np.bincount(target.design.units)[target.same_units]).all()
    )


def _can_weight_on_clusters(inputs: Inputs, design: Design, treatment: Variable | None) -> bool:
    """Whether the column of the clusters can be a covariate, as it would be without that role."""
    cluster, other = inputs.roles.cluster, inputs.compared_with
    if not cluster or cluster.place != "source" or not other:
        return False
    if finder(other).get(cluster.name) is None:
        return False
    if len(design.units) < _FEWEST_ROWS_A_CLUSTER * len(design.strata):
        return False
    if treatment is not None and not inputs.has_target:
        is_first = treatment.values == treatment.distinct()[0]
        shares = design.totals(1.0 * is_first) / (rows := np.bincount(design.units))
        return bool(np.average(np.isin(shares, (0, 1)), weights=rows) <= _MOST_IN_ONE_ARM)
    with held_warnings():
        try:
            mine, theirs = regrouping.label_columns([inputs.source, other], [cluster.name])
        except InputError:  # The target has more clusters than a category may have levels.
            return False
    unsampled = theirs.moments().mean[mine.moments().mean == 0].sum()
    return bool(unsampled <= _MOST_IN_UNSAMPLED_CLUSTERS)


def _unweighted(inputs: Inputs, covariates: Sequence[str]) -> tuple[str, ...]:
    used = set(map(key, covariates))
    if inputs.roles.weight_by:
        return ()
    if inputs.target is None:
        named = [inputs.columns] if isinstance(inputs.columns, str) else inputs.columns
        lacking = (name for name in named or () if key(str(name)) not in used)
        return tuple(f"{name!r} has no margin, so it was not weighted on." for name in lacking)
    return tuple(
        f"Column {name!r} marks the clusters, so it was not weighted on, though the target has it "
        "too. To weight on it, name it in `columns`."
        for name in inputs.roles.names("cluster")
        if key(name) not in used and finder(inputs.target).get(name) is not None
        if not inputs.roles.target_cluster
    )


def _with_design(problem: Problem, inputs: Inputs, design: Design) -> Problem:
    is_whole = not problem.target_design and population.is_whole(
        problem.target, problem.source, design
    )
    if is_whole:
        note("The target is as large as the population of `fpc`, so it has no sampling error.")
    design = design.cut_into(problem.source.sizes)
    if problem.has_covariates:
        design = design.with_copies(problem.source)
    for name in inputs.roles.names("cluster").intersection(problem.covariates):
        design = replace(design, covariate=name)
    return replace(
        problem,
        design=design,
        is_target_whole=is_whole,
        population=population.size_of(inputs, problem.source, problem.target),
        unweighted=_unweighted(inputs, problem.covariates) if inputs.has_target else (),
    )
