"""The problem that an entry point was given, stated once for everything that follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dratio._core.errors import InputError, held_warnings, note
from dratio._core.records import Array, Block
from dratio._data import encoder, population, regrouping, roles, variables, views
from dratio._data.dataset import Dataset, held
from dratio._data.design import Design
from dratio._data.encoding import Encoding
from dratio._data.inputs import Inputs
from dratio._data.roles import Roles
from dratio._data.targets import counts
from dratio._data.targets.margin_terms import Matched
from dratio._data.variables import Variable
from dratio._read.names import Finder, key, listed
from dratio._read.sample import Sample, finder

_FEWEST_ROWS_A_CLUSTER = 5
"""Smaller clusters, such as households, are too many to be the levels of a covariate."""
_MOST_IN_UNSAMPLED_CLUSTERS = 0.1
"""With more of the target in clusters that the source lacks, the clusters were sampled."""
_MOST_IN_ONE_ARM = 0.5
"""With more rows in clusters that have a single arm, the clusters were treated whole."""
NO_DESIGN = Design(np.zeros(0, int), np.zeros(0, int))


@dataclass(frozen=True)
class Problem:
    """A source, what is known of its target, and the roles of the columns."""

    source: Dataset
    """The source's covariates, with its design weights."""
    target: Dataset | None = None
    """The target's rows, with their design weights or counts."""
    margins: Matched | None = None
    """The shares and means that the weights must meet."""
    has_covariates: bool = True
    """Without any, `source` has one constant column, and serves for its design weights."""
    roles: Roles = field(default_factory=Roles)
    design: Design = NO_DESIGN
    """The source's clusters and strata, if intervals are wanted."""
    seed: int = 0
    """The seed of the outcome models. The weights follow the datasets' own."""
    population: float | None = None
    """The population's size, if intervals are wanted and something states it."""
    outcomes: tuple[Variable, ...] = ()
    groupings: tuple[tuple[Variable, ...], ...] = ((),)
    """For each of the roles' groupings, the columns that the source has."""
    treatment: Variable | None = None
    target_groups: Dataset | None = None
    """The columns of groups or windows that only the target has."""
    grouped_target: Dataset | None = None
    """The target's rows, with any such columns after the covariates."""
    labelled: Sample | None = None
    unweighted: tuple[str, ...] = ()
    """A message for each column that the user may take to be weighted on, and that is not."""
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
        design = _design(inputs) if for_intervals else None
        with_clusters = design is None or _can_weight_on_clusters(inputs, design, treatment)
        target = margins = None
        has_covariates = bool(inputs.has_target or inputs.columns or treatment or encoded)
        if encoded is not None and not inputs.has_target:
            source = encoded
        elif has_covariates:
            table = inputs.covariates(names, with_clusters)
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
            seed=seed,
            outcomes=outcomes,
            groupings=groupings,
            treatment=treatment,
            labelled=inputs.labelled,
            files=(inputs.source.files, inputs.target.files if inputs.target else ()),
        )
        problem = _with_target_groups(problem, inputs)
        return problem if design is None else _with_design(problem, inputs, design)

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
        return Problem(source, self.target, margins and margins.among(rows), files=self.files)


def _only(sample: Sample, names: Sequence[str], seed: int) -> Dataset:
    return encoder.learn([replace(sample, only=tuple(names), without=())], seed)[0]


def _note_columns_without_margins(source: Sample, names: Sequence[str]) -> None:
    known = {*map(key, (*names, *source.without, *source.bookkeeping, source.weight_column or ""))}
    if others := [name for name in source.only or source.names or () if key(name) not in known]:
        has = "has" if len(others) == 1 else "have"
        note(f"{listed(others)} {has} no margin, and so no part in the weights or the checks.")


def _with_columns(names: Sequence[str], table: Sample, source: Dataset) -> Dataset:
    """A margin may be of a column that the target's rows lack. Such columns come last."""
    found = Finder(source.encoding.column_names(), "the source")
    if not (extra := [name for name in names if found.get(name) is None]):
        return source
    wide = source.encoding.beside(_only(table, extra, source.seed).encoding)
    return encoder.apply(wide, table, source.seed)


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
    if rows and rows.names and rows.side == "target" and target and not target.weighted:
        counts.warn_if_uncounted(target, rows.names)
    said = inputs.margins.notes if inputs.margins else ()
    for line in (*said, *(line for each in samples for line in each.notes), *source.encoding.notes):
        note(line)
    source.count_rows()  # Weights are found by row number, so those must be true.
    if not inputs.roles.weight_by:
        source.hold_if_small()
    return source, _with_columns(margins, table, source), target


def _weights_alone(inputs: Inputs, seed: int) -> Dataset:
    rows, encoding = inputs.source.counted().blocks.rows or 0, Encoding(1)
    block = Block(np.zeros((rows, 1)), roles.design_weights(inputs.source, inputs.sample_weight))
    return held(block, "source", encoding, encoding.layout(), seed)


def _with_target_groups(problem: Problem, inputs: Inputs) -> Problem:
    source, target = problem.source, problem.target
    names = sorted(inputs.roles.names("group", "window", place="target"))
    if not names or inputs.target is None:
        return replace(problem, grouped_target=target)
    groups = _only(inputs.target, names, source.seed)
    wide = encoder.apply(source.encoding.beside(groups.encoding), inputs.target, source.seed)
    return replace(problem, target_groups=groups, grouped_target=inputs.stands_for(wide))


def _design(inputs: Inputs) -> Design:
    given = inputs.roles.cluster, inputs.roles.strata
    labels = (each and variables.labels(each.sample, each.name) for each in given)
    return Design.of(inputs.source.counted().blocks.rows or 0, *labels)


def _can_weight_on_clusters(inputs: Inputs, design: Design, treatment: Variable | None) -> bool:
    """Whether the column of the clusters can be a covariate, as it would be without that role."""
    cluster, other = inputs.roles.cluster, inputs.compared_with
    if not cluster or cluster.place != "source" or not other:
        return False
    if finder(other).get(cluster.name) is None:
        return False
    if len(design.units) < _FEWEST_ROWS_A_CLUSTER * len(design.strata):
        return False
    if treatment is not None:
        is_first = treatment.values == treatment.distinct()[:1]
        shares = design.totals(1.0 * is_first) / design.totals(np.ones(len(is_first)))
        return bool(np.isin(shares, (0, 1))[design.units].mean() <= _MOST_IN_ONE_ARM)
    with held_warnings():
        try:
            mine, theirs = regrouping.label_columns([inputs.source, other], [cluster.name])
        except InputError:  # The target has more clusters than a category may have levels.
            return False
    unsampled = theirs.moments().mean[mine.moments().mean == 0].sum()
    return bool(unsampled <= _MOST_IN_UNSAMPLED_CLUSTERS)


def _unweighted(inputs: Inputs, covariates: Sequence[str]) -> tuple[str, ...]:
    used = set(map(key, covariates))
    if inputs.target is None:
        named = [inputs.columns] if isinstance(inputs.columns, str) else inputs.columns
        lacking = (name for name in named or () if key(str(name)) not in used)
        return tuple(f"{name!r} has no margin, so it was not weighted on." for name in lacking)
    return tuple(
        f"Column {name!r} marks the clusters, so it was not weighted on, though the target has it "
        "too. To weight on it, name it in `columns`."
        for name in inputs.roles.names("cluster")
        if key(name) not in used and finder(inputs.target).get(name) is not None
    )


def _with_design(problem: Problem, inputs: Inputs, design: Design) -> Problem:
    if problem.has_covariates:
        design = design.with_copies(problem.source)
    for name in inputs.roles.names("cluster").intersection(problem.covariates):
        design = replace(design, covariate=name)
    return replace(
        problem,
        design=design,
        population=population.size_of(inputs, problem.source, problem.target),
        unweighted=_unweighted(inputs, problem.covariates) if inputs.has_target else (),
    )
