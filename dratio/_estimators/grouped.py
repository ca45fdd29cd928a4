"""One fit for each group of the source, in one job."""

import copy
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from dratio._core.errors import InputError, collected_notes, note, warn
from dratio._core.records import Array, Matrix
from dratio._data import groups
from dratio._data.dataset import Dataset, held
from dratio._data.groups import Label, Regrouped
from dratio._data.inputs.sample import Sample, labelled
from dratio._data.parsing import text
from dratio._data.schema.columns import MISSING, Column, finder
from dratio._data.schema.names import key, listed
from dratio._data.targets import counts
from dratio._data.targets.group_margins import GroupMargins, level_orders
from dratio._diagnostics.summary import Summary
from dratio._diagnostics.verdict import worst
from dratio._engine import checkpoint, progress
from dratio._engine.threads import single_blas
from dratio._estimators import options, targets
from dratio._estimators.base import RatioEstimator, _take_notes, _target_job
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.group_fits import FAILED, GroupFit, GroupJob, packed, unpacked
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import Stored, opened
from dratio._io import writers
from dratio._io.model_format.states import GroupedState
from dratio._methods.learner import RatioFit

_MOST_NAMED = 5
"""Groups in one warning. `groups_` has them all."""


def _name(label: Label) -> str:
    return " x ".join(label)


def _index(labels: Sequence[Label], by: Sequence[str]) -> pd.Index:
    """Whole numbers, such as those of waves, are numbers again."""
    levels: list[Any] = []
    for own in zip(*labels, strict=True):
        are_whole = all(x.removeprefix("-").isdecimal() and str(int(x)) == x for x in own)
        levels.append(list(map(int, own)) if are_whole else own)
    index = pd.MultiIndex.from_arrays(levels, names=by)
    return index if len(by) > 1 else index.get_level_values(0)


def _apart(sample: Sample, by: Sequence[str]) -> Sample:
    """The columns of the groups are constant in each fit."""
    only = sample.only and tuple(name for name in sample.only if key(name) not in map(key, by))
    return replace(sample, only=only or None, without=(*sample.without, *by))


def _has_groups(rows: Sample | None, by: Sequence[str]) -> bool:
    """Rows with some of the columns are refused later, for lack of the others."""
    return rows is not None and any(finder(rows).get(name) is not None for name in by)


def _named(causes: dict[str, list[str]]) -> str:
    """Groups with the same message come together."""
    lines = [f"{listed(names)}: {cause}" for cause, names in causes.items()]
    more = ["... The others are in groups_."] * (len(lines) > _MOST_NAMED)
    return "".join(f"\n  {line}" for line in lines[:_MOST_NAMED] + more)


def _announce(names: Sequence[str], fits: Sequence[GroupFit], may_merge: bool) -> None:
    found: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(3)]
    failures, warnings, merges = found
    for name, fit in zip(names, fits, strict=True):
        if fit.verdict == FAILED:
            failures[fit.cause].append(name)
        for message in fit.warnings:
            warnings[message].append(name)
        if fit.merges:
            merges["; ".join(fit.merges)].append(name)
    failed = [name for own in failures.values() for name in own]
    if len(failed) == len(fits):
        raise InputError(f"No group could be weighted.{_named(failures)}")
    if merges:
        warn(f"Levels that a group lacks were merged with a neighbour.{_named(merges)}")
    if warnings:
        warn(f"Some groups' fits gave warnings.{_named(warnings)}")
    if failed:
        hint = " merge_levels=True (--merge-levels) merges any level that a group lacks."
        warn(
            f"{len(failed)} of {len(fits)} groups could not be weighted, so their weights are "
            f"missing: {listed(failed, 20)}.{'' if may_merge else hint}{_named(failures)}"
        )


def places_in(by: Sequence[Column], keys: Array, rows: Matrix) -> Array:
    """Each row's group, from its last columns. It is -1 for one that is not among the keys."""
    return groups.places_of(groups.keys_of(by, np.asarray(rows[:, -len(by) :])), keys)


@dataclass(frozen=True)
class _ByGroup:
    """Each row's ratio, from its own group's fit."""

    state: GroupedState
    ratios: Sequence[tuple[int, RatioFit] | None]
    """Each with the number of columns that it reads."""

    def __call__(self, rows: Matrix) -> Array:
        state, out = self.state, np.full(rows.shape[0], np.nan)
        places = pd.Series(places_in(state.by, state.keys, rows))
        for group, own in places.groupby(places).indices.items():
            if group >= 0 and (ratio := self.ratios[group]):
                out[own] = state.factors[group] * ratio[1](rows[own][:, : ratio[0]])
        return out


class Grouped(Stored[GroupedState]):
    """Weights for each group of the source, to its own part of the target.

    The data is read a fixed number of times, and each group's fit is a task. A group that cannot
    be weighted is named in a warning, and its weights are NaN.

    Parameters
    ----------
    estimator : a density-ratio estimator, optional
        Each group gets a clone. The default is `DensityRatio()`.
    by : str or list
        The source's columns that make the groups. A target without them holds for every group.
    merge_levels : bool
        Merge each level that a group lacks with its neighbour in the order of the margins or
        counts; for a target's rows, of the source's categories. `groups_` says what was merged.
    scale_to_target : bool
        Give each group its share of the target, with a mean of 1 over all rows. Otherwise the
        weights have a mean of 1 in each group.

    Attributes
    ----------
    weights_, ratio_ : ndarray
        For all rows of the source, in order.
    groups_ : data frame
        Each group's `rows`, effective size (`ess`) and `verdict`; the `cause` of a failure or of
        a doubt; and what was `merged`. `model["Ohio"]` is one group's own estimator.

    Examples
    --------
    >>> import pandas as pd, dratio
    >>> poll = pd.DataFrame({"wave": [1, 1, 1, 2, 2], "sex": list("ffmfm")})
    >>> census = dratio.Margins({"sex": {"f": 0.5, "m": 0.5}})
    >>> Grouped(by="wave").fit(poll, X_target=census).weights_.round(2)
    array([0.75, 0.75, 1.5 , 1.  , 1.  ])
    """

    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    weights_: Array
    ratio_: Array
    groups_: pd.DataFrame

    def __init__(
        self,
        estimator: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        merge_levels: bool = False,
        scale_to_target: bool = False,
    ) -> None:
        self.estimator = estimator
        self.by = by
        self.merge_levels = merge_levels
        self.scale_to_target = scale_to_target

    def _template(self) -> RatioEstimator:
        estimator = DensityRatio() if self.estimator is None else self.estimator
        if not isinstance(estimator, RatioEstimator):
            raise InputError(
                f"Grouped was given {estimator!r}. Pass a density-ratio estimator, such as "
                "dratio.DensityRatio(); another library's goes inside dratio.Ensemble."
            )
        estimator._learner()
        for name in ("merge_levels", "scale_to_target"):
            options.choice(name, getattr(self, name), True, False)
        return estimator

    def _columns(self, source: Sample) -> list[str]:
        by = [self.by] if isinstance(self.by, str) else self.by
        if not isinstance(by, list | tuple) or not by:
            raise InputError('by must name the columns of the groups, as in by="state".')
        if not source.names:
            raise InputError("Groups are found by a column's name. Pass the source as a table.")
        return list(dict.fromkeys(source.names[finder(source).require(str(name))] for name in by))

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        """As any estimator's `fit`. The target may be rows, `Counts` or `Margins`.

        A table of margins may have a column for the group, and a dict may cross the group with
        each variable.
        """
        estimator = self._template()
        if isinstance(X_target, SparseKDE):
            raise InputError(
                "A SparseKDE has no groups. Pass the target's rows, counts or margins."
            )
        with (
            collected_notes() as notes,
            single_blas(),
            progress.plan(reading=1, fitting_groups=6),
        ):
            source = opened(X, "source", sample_weight)
            target = targets.open_target(X_target, target_weight, None)
            inputs = {"source": (source, sample_weight), "target": (target.rows, target_weight)}
            with (
                checkpoint.resumable(lambda: self._job(inputs) | _target_job(X_target)),
                source.blocks.unchanged(),
                (target.rows or source).blocks.unchanged(),
            ):
                job, regrouped, runs_here = self._read(estimator, source, target)
                fits = self._fit_all(job, regrouped, runs_here)
            _announce(list(map(_name, job.labels)), fits, self.merge_levels)
            self._keep(job, regrouped, fits, source.index() if source.index else None)
        self.notes_ = tuple(notes)
        return self

    def _read(
        self, estimator: RatioEstimator, source: Sample, target: targets.OpenTarget
    ) -> tuple[GroupJob, Regrouped, Array]:
        """The last result says which groups are too large for one task."""
        by, seed = self._columns(source), options.seed(estimator.random_state)
        named = {name: source.about(name).value_labels for name in by}
        margins = GroupMargins(target.margins, named) if target.margins else None
        variables = margins.variables if margins else ()
        mine, wide, rows = targets.sides(_apart(source, by), target, variables, seed)
        samples = [source, target.rows] if target.rows else [source]
        _take_notes(samples, mine)
        sides: list[Dataset] = [wide, rows] if rows else [wide]
        weighted, common = [side.weighted for side in sides], None
        if not _has_groups(target.rows, by):
            samples, sides, common = samples[:1], sides[:1], rows
        regrouped = Regrouped(sides, groups.label_columns(samples, by))
        runs_here = regrouped.is_large
        if margins and (absent := margins.beyond(regrouped.labels)):
            say = warn if self.scale_to_target else note
            say(f"The source has no rows of {listed(absent)}, so nothing stands for those groups.")
        if self.scale_to_target and len(sides) == 1:
            sizes = [margins.size(label) if margins else np.nan for label in regrouped.labels]
            if np.isnan(sizes).all():
                raise InputError(
                    "The target does not say how large each group is, so the groups cannot be "
                    f"scaled to it. Give it the column {by[0]!r}, and margins as totals."
                )
        if common is not None and common.count_rows() > regrouped.most_rows:
            runs_here = np.ones_like(runs_here)
        elif common is not None:
            common = held(common.collect(), "target", mine.encoding, mine.layout, seed)
        cells = rows if target.complete is counts.expanded else None
        job = GroupJob(
            estimator=estimator,
            labels=regrouped.labels,
            encoding=mine.encoding,
            wide_encoding=wide.encoding,
            weighted=weighted,
            common_target=common.known.blocks if common else None,
            complete=target.complete,
            margins=margins,
            orders=level_orders(source, mine.encoding, cells) if self.merge_levels else (),
            seed=seed,
            packs=bool(checkpoint.active()),
        )
        return job, regrouped, runs_here

    def _fit_all(self, job: GroupJob, regrouped: Regrouped, runs_here: Array) -> list[GroupFit]:
        small, large = (np.flatnonzero(runs_here == which).tolist() for which in (False, True))
        progress.begin("fitting_groups", passes=bool(small) + len(large))
        fits = {}
        if small:
            rows = int(regrouped.sizes[0, small].max())
            is_raked = len(job.weighted) == 1
            learner, width = job.estimator._learner(), len(job.encoding.columns)
            memory = 0 if is_raked else learner.worker_bytes(rows, width)
            found = regrouped.parts.each("group", job, GroupJob.fit_part, small, memory)
            fits = dict(zip(small, found, strict=True))
        for group in large:
            with progress.plan(**{f"group {_name(job.labels[group])}": 1}):
                fits[group] = job.fit(group, regrouped.blocks(group))
        return [fits[group] for group in range(len(fits))]

    def _keep(
        self, job: GroupJob, regrouped: Regrouped, fits: list[GroupFit], index: pd.Index | None
    ) -> None:
        count, sizes = len(regrouped.group_of_row), regrouped.sizes[0]
        index = pd.RangeIndex(count) if index is None else index
        models = [unpacked(fit.model) for fit in fits]
        weights, ratio, ess = np.full(count, np.nan), np.full(count, np.nan), []
        factors, scales = self._factors(job.labels, fits, sizes)
        members = np.split(np.argsort(regrouped.group_of_row, kind="stable"), sizes.cumsum()[:-1])
        for model, rows, factor, scale in zip(models, members, factors, scales, strict=True):
            ess.append(model.diagnostics_["ess"].item() if model else np.nan)
            if model:
                model._state = replace(model._state, index=index[rows])
                weights[rows], ratio[rows] = scale * model.weights_, factor * model.ratio_
        table = pd.DataFrame(
            {
                "rows": sizes,
                "ess": ess,
                "verdict": [fit.verdict for fit in fits],
                "cause": [fit.cause for fit in fits],
                "merged": ["; ".join(fit.merges) for fit in fits],
            }
        )
        by = regrouped.encoding.columns
        encoding = job.wide_encoding.beside(regrouped.encoding)
        state = GroupedState(encoding, by, regrouped.keys, factors, tuple(models), index)
        self._store(state, {"weights": weights, "ratio": ratio, "groups": table, "notes": ()})

    def _factors(
        self, labels: Sequence[Label], fits: Sequence[GroupFit], sizes: Array
    ) -> tuple[Array, Array]:
        """What multiplies each group's ratio, and its weights."""
        if not self.scale_to_target:
            return np.ones(len(fits)), np.ones(len(fits))
        done = np.array([fit.verdict != FAILED for fit in fits])
        source, target = np.array([[fit.source_mass, fit.target_mass] for fit in fits]).T
        if unknown := list(map(_name, compress(labels, done & np.isnan(target)))):
            raise InputError(
                f"The margins do not say how large {listed(unknown)} is, so the groups cannot be "
                "scaled to the target. Give every group's margins as totals."
            )
        shares = np.nan_to_num(target) / target[done].sum()
        factors = np.where(done, shares * source[done].sum() / source, 1.0)
        return factors, shares * sizes[done].sum() / sizes

    def _store(self, state: GroupedState, attributes: Any) -> Self:
        """A model file holds the groups' own files, and the table without its labels."""
        labels = groups.labels_of(state.by, state.keys)
        self._places = {tuple(map(key, label)): group for group, label in enumerate(labels)}
        self._places |= {label: group for group, label in enumerate(labels)}
        self._table = attributes["groups"]
        table = self._table.set_axis(_index(labels, [column.name for column in state.by]))
        state = replace(state, models=tuple(map(unpacked, state.models)))
        return super()._store(state, {**attributes, "groups": table.sort_index()})

    def save(self, path: str | os.PathLike[str], rows: bool = True) -> None:
        """Write all the groups' models in one file, as any model's `save` does."""
        state, stored = self._fitted(), copy.copy(self)
        models = tuple(model and packed(model, rows) for model in state.models)
        stored._state, stored.groups_ = replace(state, models=models), self._table
        Stored.save(stored, path, rows)

    def _without_rows(self) -> GroupedState:
        encoding = replace(self._state.encoding, notes=())
        return replace(self._state, encoding=encoding, index=pd.RangeIndex(0))

    def __getitem__(self, group: Any) -> Any:
        """One group's fitted estimator. Its weights have a mean of 1."""
        state = self._fitted()
        parts = group if isinstance(group, tuple) else (group,)
        label = tuple(MISSING if pd.isna(part) else text.label(part) for part in parts)
        codes = ({text.label(code): level for code, level in c.value_labels} for c in state.by)
        spelled = tuple(key(next(codes, {}).get(part, part)) for part in label)
        place = self._places.get(label, self._places.get(spelled))
        if place is None:
            raise KeyError(f"There is no group {group!r}. groups_ lists them.")
        if state.models[place] is None:
            raise InputError(f"{group!r} could not be weighted. {self._table['cause'].iloc[place]}")
        return state.models[place]

    __iter__ = None  # Python would iterate by __getitem__(0), (1), ...

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, each from its own group's model. NaN where there is none."""
        state, ratios = self._fitted(), []
        for model in state.models:
            found = model and model._ratio_function()
            ratios.append(found and (len(found[0].columns), found[1]))
        values = Rowwise(state.encoding, _ByGroup(replace(state, models=()), ratios), "ratio")(X)
        if isinstance(values, np.ndarray | pd.Series) and (count := np.isnan(values).sum()):
            warn(f"{count:,} rows are in groups that have no model, so their ratio is missing.")
        return values

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        return labelled(self.weights_, self._fitted().index, "weight", self._settings())

    def summary(self) -> Summary:
        """The worst of the groups' verdicts, with the first concern of each doubtful group."""
        self._fitted()
        table = self.groups_
        tally = Counter(table["verdict"])
        doubtful = table[~table["verdict"].isin(["good", "no shift"])]
        doubtful = doubtful.sort_values("verdict", key=lambda v: v != FAILED, kind="stable")
        concerns = [f"{row.Index} ({row.verdict}): {row.cause}" for row in doubtful.itertuples()]
        if len(concerns) > _MOST_NAMED:
            concerns[_MOST_NAMED:] = [f"And {len(concerns) - _MOST_NAMED} more groups."]
        facts = (
            f"{len(table)} groups: {', '.join(f'{n} {word}' for word, n in tally.most_common())}.",
            f"Effective sample sizes run from {table['ess'].min():,.0f} to "
            f"{table['ess'].max():,.0f}.",
        )
        verdict = worst("caution" if word == FAILED else word for word in tally)
        return Summary(verdict, tuple(concerns), facts)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the table of groups, and each one's verdict, as one HTML file."""
        from dratio._diagnostics import markup  # Importing matplotlib is slow.

        writers.check_destination(Path(path))
        sections = [("Groups", markup.frame(self.groups_, ess=0))]
        sections += [("Notes", "".join(map(markup.paragraph, self.notes_)))]
        for group in self.groups_.index[self.groups_["verdict"] != FAILED]:
            sections.append((str(group), markup.verdict(self[group].summary())))
        sections.append(("Settings", markup.facts(self._settings())))
        tally = markup.paragraph(" ".join(self.summary().facts))
        writers.write_text(Path(path), markup.page("Weighting report, by group", tally, sections))
