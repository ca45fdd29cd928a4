"""One fit for each group of the source, in one job."""

import copy
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr

from dratio._api import options
from dratio._api.base import (
    RatioEstimator,
    checks_of,
    function_of,
    inputs_of,
    predictor_of,
    relabel,
    settings_of,
)
from dratio._api.density_ratio import DensityRatio
from dratio._api.group_fits import FAILED, GroupFit, GroupJob, packed, unpacked
from dratio._api.job import job
from dratio._api.rowwise import Rowwise
from dratio._api.source_rows import labelled_weights, settle, source_labels
from dratio._api.stored import (
    PerRow,
    Stored,
    has_rows,
    options_of,
    per_row,
    remember_inputs,
    resolved_settings,
    without_rows,
)
from dratio._checks.disclosure import FEWEST_ROWS, Disclosure, with_levels_hidden
from dratio._checks.overlap import WARNING_SHARE
from dratio._checks.summary import Summary
from dratio._checks.verdict import worst
from dratio._core.arrays import effective_size
from dratio._core.errors import InputError, note, warn
from dratio._core.records import Array, Matrix
from dratio._data import group_problems, regrouping
from dratio._data.columns import MISSING, Column
from dratio._data.group_problems import GroupedSamples
from dratio._data.inputs import Inputs
from dratio._data.regrouping import Label
from dratio._data.targets.condensed import Condensing
from dratio._engine import checkpoint
from dratio._engine.indexing import looked_up
from dratio._engine.row_values import Later, RowValues, gathered, is_lazy
from dratio._learn.learner import RatioFit
from dratio._read import text
from dratio._read.names import key, listed
from dratio._read.sample import Sample
from dratio._write import destinations, writers
from dratio._write.model_format.states import GroupedState

_MOST_NAMED = 5
"""The most groups that one warning names. `groups_` has them all."""


def _name(label: Label) -> str:
    return " x ".join(label)


def _index(labels: Sequence[Label], by: Sequence[str]) -> pd.Index:
    """The index of `groups_`. Labels that are all whole numbers, as waves are, become numbers."""
    levels: list[Any] = []
    for own in zip(*labels, strict=True):
        are_whole = all(x.removeprefix("-").isdecimal() and str(int(x)) == x for x in own)
        levels.append(list(map(int, own)) if are_whole else own)
    index = pd.MultiIndex.from_arrays(levels, names=by)
    return index if len(by) > 1 else index.get_level_values(0)


def _named(causes: dict[str, list[str]]) -> str:
    """A line for each message, naming the groups that it is about."""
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


def _nothing_stands_for(groups: Sequence[str]) -> str:
    return f"The source has no rows of {listed(groups)}, so nothing stands for those groups."


def verdict_on_absent(state: GroupedState) -> str:
    """The verdict on the whole sample that follows from the groups that only the target has."""
    if not state.absent:
        return "no shift"
    return "unreliable" if state.absent_share >= WARNING_SHARE else "caution"


def places_in(by: Sequence[Column], keys: Array, rows: Matrix) -> Array:
    """Each row's group, from its last columns. It is -1 for one that is not among the keys."""
    return regrouping.places_of(regrouping.group_numbers(by, np.asarray(rows[:, -len(by) :])), keys)


@dataclass(frozen=True)
class _ByGroup:
    """Each row's ratio, from its own group's fit."""

    state: GroupedState
    ratios: Sequence[tuple[int, RatioFit] | None]
    """Each group's fitted ratio, with the number of columns that it reads."""

    def __call__(self, rows: Matrix) -> Array:
        state, out = self.state, np.full(rows.shape[0], np.nan)
        places = pd.Series(places_in(state.by, state.keys, rows))
        for group, own in places.groupby(places).indices.items():
            if group >= 0 and (ratio := self.ratios[group]):
                out[own] = state.factors[group] * ratio[1](rows[own][:, : ratio[0]])
        return out


def _with_rows(fit: GroupFit, index: pd.Index, groups: Array, group: int) -> RatioEstimator | None:
    if model := fit.with_rows():
        relabel(model, gathered(index)[np.flatnonzero(groups == group)])
    return cast(RatioEstimator | None, model)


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
    scale_to_target : "auto" or bool
        True gives each group its share of the target, and False its share of the source's design
        weights. "auto" takes the target's if it states them. The weights' mean over all rows is 1.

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

    weights_ = PerRow()
    ratio_ = PerRow()
    groups_: pd.DataFrame
    _left: tuple[Later, ...] = ()
    """If the groups' rows were left on the workers, what fetches each model with its rows."""
    _rare: tuple[str, ...] = ()

    def __init__(
        self,
        estimator: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        merge_levels: bool = False,
        scale_to_target: bool | str = "auto",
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
        options.choice("merge_levels", self.merge_levels, True, False)
        options.choice("scale_to_target", self.scale_to_target, "auto", True, False)
        return estimator

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        """Weight each group to its part of a target of rows, `Counts` or `Margins`.

        A table of margins may have a column for the group, and a dict may cross the group with
        each variable.
        """
        settings_of(self._template())
        if isinstance(X_target, Condensing):
            raise InputError(
                "A SparseKDE has no groups. Pass the target's rows, counts or margins."
            )
        with job(fitting_groups=1) as work:
            weights = {"sample_weight": sample_weight, "target_weight": target_weight}
            fit_groups(self, inputs_of(X, X_target, **weights))
        self.notes_ = tuple(work.notes)
        return self

    def _keep(self, samples: GroupedSamples, fits: list[GroupFit], source: Sample) -> None:
        problems, regrouped, absent = samples.problems, samples.regrouped, samples.absent
        groups, sizes = regrouped.group_of_row, regrouped.sizes[0]
        index = source_labels(source, groups)
        fits = [replace(fit, model=unpacked(fit.model)) for fit in fits]
        models = [fit.model for fit in fits]
        factors, scales = self._factors(problems.labels, fits, sizes)
        if is_left := is_lazy(groups) and not source.blocks.in_memory:
            both = regrouped.in_order_of_rows(list(map(GroupFit.values, fits, sizes)))
            weights = both[:, 0] * looked_up(scales, groups)
            ratio = both[:, 1] * looked_up(factors, groups)
        else:
            weights, ratio = np.full((2, len(groups)), np.nan)
            members = np.split(np.argsort(gathered(groups), kind="stable"), sizes.cumsum()[:-1])
            for model, rows, factor, scale in zip(models, members, factors, scales, strict=True):
                if model:
                    relabel(model, index[rows])
                    weights[rows], ratio[rows] = scale * model.weights_, factor * model.ratio_
        ess = [model.diagnostics_["ess"].item() if model else np.nan for model in models]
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
        encoding = problems.wide_encoding.beside(regrouped.encoding)
        state = GroupedState(encoding, by, regrouped.keys, factors, tuple(models), index)
        state = replace(state, absent=absent.names, absent_share=absent.share)
        self._store(state, {"weights": weights, "ratio": ratio, "groups": table, "notes": ()})
        settle(self, source, getattr(groups, "sizes", source.blocks.sizes or ()))
        if is_left:
            fetches = (partial(_with_rows, fit, index, groups, k) for k, fit in enumerate(fits))
            self._left = tuple(map(Later, fetches))
            self._rare = tuple(level for fit in fits for level in fit.rare)

    def _fitted(self) -> GroupedState:
        state = super()._fitted()
        return replace(state, models=gathered(self._left)) if self._left else state

    def _factors(
        self, labels: Sequence[Label], fits: Sequence[GroupFit], sizes: Array
    ) -> tuple[Array, Array]:
        """The factors that multiply each group's ratio and its weights, to give it its share."""
        done = np.array([fit.verdict != FAILED for fit in fits])
        source, target = np.array([[fit.source_mass, fit.target_mass] for fit in fits]).T
        unknown = list(map(_name, compress(labels, done & np.isnan(target))))
        if unknown and self.scale_to_target != "auto" and self.scale_to_target:
            raise InputError(
                f"The target does not give the size of {listed(unknown)}, so the groups cannot be "
                "scaled to it. Give it the column of the groups, and every margin as totals."
            )
        target = source if unknown or not self.scale_to_target else target
        shares = np.nan_to_num(target) / target[done].sum()
        factors = np.where(done, shares * source[done].sum() / source, 1.0)
        return factors, shares * sizes[done].sum() / sizes

    def _store(self, state: Any, attributes: Any) -> Self:
        """Keep a fit, and label its table of groups, which a model file holds without labels."""
        labels = regrouping.labels_of(state.by, state.keys)
        self._places = {tuple(map(key, label)): group for group, label in enumerate(labels)}
        self._places |= {label: group for group, label in enumerate(labels)}
        self._left, self._rare = (), ()
        self._table = attributes["groups"]
        table = self._table.set_axis(_index(labels, [column.name for column in state.by]))
        state = replace(state, models=tuple(map(unpacked, state.models)))
        return super()._store(state, {**attributes, "groups": table.sort_index()})

    def _as_stored(self) -> Self:
        stored = copy.copy(self)
        models = tuple(model and packed(model) for model in self._fitted().models)
        stored._state, stored.groups_ = replace(self._state, models=models), self._table
        return stored

    def _disclosure(self) -> Disclosure:
        """The levels that a report must not name.

        One that is rare in any group is named in none.
        """
        with_rows = (own for own in self._state.models if own and has_rows(own))
        rare = {x for own in with_rows for x in checks_of(own).disclosure.rare}
        return Disclosure(tuple(rare.union(self._rare)))

    def _without_rows(self) -> Self:
        state, disclosure = self._state, self._disclosure()
        models, columns = tuple(map(without_rows, state.models)), state.encoding.columns
        named = {x for own in models if own for x in predictor_of(own).encoding.features()}
        rare, count = set(state.encoding.features()) - named, len(columns) - len(state.by)
        columns = (*(with_levels_hidden(each, rare) for each in columns[:count]), *columns[count:])
        encoding = replace(state.encoding, columns=columns, notes=())
        table = self._table.assign(cause=self._table["cause"].map(disclosure.text))
        state = replace(state, encoding=encoding, models=models, index=pd.RangeIndex(0))
        return copy.copy(self)._store(
            state, {"groups": table, "notes": disclosure.lines(self.notes_)}
        )

    def __getitem__(self, group: Any) -> Any:
        """One group's fitted estimator. Its weights have a mean of 1."""
        state = super()._fitted()
        parts = group if isinstance(group, tuple) else (group,)
        label = tuple(MISSING if pd.isna(part) else text.label(part) for part in parts)
        codes = ({text.label(code): level for code, level in c.value_labels} for c in state.by)
        spelled = tuple(key(next(codes, {}).get(part, part)) for part in label)
        place = self._places.get(label, self._places.get(spelled))
        if place is None:
            raise KeyError(f"There is no group {group!r}. groups_ lists them.")
        if state.models[place] is None:
            raise InputError(f"{group!r} could not be weighted. {self._table['cause'].iloc[place]}")
        return gathered(self._left[place]) if self._left else state.models[place]

    __iter__ = None  # Python would iterate by __getitem__(0), (1), ...

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, each from its own group's model. NaN where there is none."""
        state, ratios = super()._fitted(), []
        for model in state.models:
            found = model and predictor_of(model)
            ratios.append((len(found.encoding.columns), function_of(found)) if found else None)
        values = Rowwise(
            state.encoding,
            _ByGroup(replace(state, models=(), index=pd.RangeIndex(0)), ratios),
            "ratio",
        )(X)
        if isinstance(values, np.ndarray | pd.Series | RowValues) and (
            count := np.isnan(values).sum()
        ):
            warn(f"{count:,} rows are in groups that have no model, so their ratio is missing.")
        return values

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        return labelled_weights(self)

    def summary(self) -> Summary:
        """The worst of the groups' verdicts, with the first concern of each doubtful group."""
        state, table = super()._fitted(), self.groups_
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
        verdicts = ("caution" if word == FAILED else word for word in tally)
        if state.absent:
            concerns.insert(0, _nothing_stands_for(state.absent))
        return Summary(worst([*verdicts, verdict_on_absent(state)]), tuple(concerns), facts)

    def report(self, path: str | os.PathLike[str], *, total: float | None = None) -> None:
        """Write the table of groups, and each one's verdict, as one HTML file.

        If you deliver the weights scaled to a `total`, give that, and the page states it.
        """
        from dratio._write.pages import markup, weights  # Importing matplotlib is slow.

        destinations.check(Path(path), "report")
        options.number("total", total, None)
        disclosed = self._without_rows()
        table = disclosed.groups_[disclosed.groups_["rows"] >= FEWEST_ROWS]
        margins = weights.margin_of_error(table["ess"])
        shown = table.rename(columns={"ess": "effective_size"}).assign(margin_of_error=margins)
        shown = shown.drop(columns=[name for name in ("cause", "merged") if not shown[name].any()])
        sections = [("Groups", markup.frame(shown, effective_size=0, margin_of_error=1))]
        small = Disclosure().also(self.groups_.index.difference(table.index))
        sections += [("Notes", "".join(map(markup.paragraph, small.lines(disclosed.notes_))))]
        names = table.index.names
        for group in table.index[table["verdict"] != FAILED]:
            pairs = zip(names, group if len(names) > 1 else [group], strict=True)
            heading = ", ".join(f"{name} {label}" for name, label in pairs)
            sections.append((heading, markup.verdict(disclosed[group].summary())))
        sections.append(("Settings", markup.facts(resolved_settings(self))))
        tally = markup.paragraph(" ".join(self.summary().facts))
        if has_rows(self):
            size = effective_size(np.nan_to_num(per_row(self)))
            constraints = settings_of(self._template()).constraints
            facts = weights.survey_facts(per_row(self), size, constraints, total, by_group=True)
            tally += markup.facts(facts)
        writers.write_page(Path(path), markup.page("Weighting report, by group", tally, sections))


def template_of(model: Grouped) -> RatioEstimator:
    """The estimator that each group gets a clone of."""
    return model._template()


def fit_groups(model: Grouped, inputs: Inputs) -> GroupedSamples:
    """Fit each group of these inputs, and keep the fits on the model."""
    estimator = model._template()
    settings, source = settings_of(estimator), inputs.source
    inputs = replace(inputs, roles=inputs.roles.weighted_by(source, model.by))
    with (
        job(reading=1, fitting_groups=6) as work,
        source.blocks.unchanged(),
        (inputs.target or source).blocks.unchanged(),
    ):
        work.claim(inputs.identity, options_of(model))
        samples = group_problems.read(inputs, settings.seed, model.merge_levels)
        if samples.absent.names:
            note(_nothing_stands_for(samples.absent.names))
        packs, is_long = bool(checkpoint.active()), is_lazy(samples.regrouped.group_of_row)
        leaves_rows = is_long and not (packs or source.blocks.in_memory)
        groups = GroupJob(estimator, settings, samples.problems, packs, leaves_rows)
        fits = groups.fit_all(samples.regrouped)
    _announce(list(map(_name, samples.problems.labels)), fits, model.merge_levels)
    model._keep(samples, fits, source)
    remember_inputs(model, source, inputs.target)
    return samples
