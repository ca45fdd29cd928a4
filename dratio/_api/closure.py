"""A closure test: a fitted ratio, checked on rows that the fit never saw."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._api.job import job
from dratio._checks import concerns, seen_rows, verdict
from dratio._checks.checks import Checks
from dratio._checks.diagnostics import check, rows_to_check
from dratio._checks.summary import Summary, summarise
from dratio._checks.verdict import Concern, Doubt
from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._data import encoder
from dratio._data.columns import types_of
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._data.inputs import Inputs
from dratio._data.moments import Moments
from dratio._data.problem import Problem
from dratio._data.support import disjoint_columns
from dratio._engine import progress
from dratio._learn.conditional import conditioned
from dratio._learn.fit import Settings, Weights
from dratio._learn.learner import Learned, RatioFit
from dratio._read.cells import as_number
from dratio._read.columns.table import as_in_fit
from dratio._read.files.read import with_statements
from dratio._read.names import listed
from dratio._read.sample import Sample, finder
from dratio._write.pages import inline

_SEEN = Concern(
    Doubt.UNCHECKED,
    "Many of these are source rows of the fit, so they cannot show that its weights hold for "
    "other rows. Fit on one part of each sample, and pass the rest.",
)
_FAR_OFF = 0.25
"""A fitted column that is left off by more than this share of the rows fails the test."""
_UNLIKE = "Check that these rows come from the fit's two populations, or fit on more rows."


def _as_fitted(sample: Sample, encoding: Encoding) -> Sample:
    """The sample, with what the user told the fit about its columns."""
    own = [c for c in types_of(encoding.columns) if sample.table and finder(sample).has(c.name)]
    codes = [c.name for c in own if c.levels and not np.isnan([*map(as_number, c.levels)]).any()]
    meanings = {
        column.name: dict.fromkeys(column.missing) | dict(column.recode)
        for column in own
        if (column.missing or column.recode) and not sample.about(column.name).recode
    }
    numeric = [column.name for column in own if column.is_numeric]
    return with_statements(as_in_fit(encoding.columns, sample), codes, numeric, meanings)


def _stated(inputs: Inputs, encoding: Encoding, given: Sequence[str]) -> Inputs:
    """The inputs of the test. Unless the user names other columns, those of the fit are checked."""
    columns = inputs.columns
    if columns is not None and given:
        columns = [*([columns] if isinstance(columns, str) else columns), *given]
    elif columns is None and encoding.columns and inputs.source.names and not inputs.margins:
        columns = encoding.names
    source, target = inputs.source, inputs.target and _as_fitted(inputs.target, encoding)
    return replace(inputs, source=_as_fitted(source, encoding), target=target, columns=columns)


@record
class FittedRows:
    """What identifies the source of a fit."""

    moments: Moments
    sketch: Array | None

    def include(self, source: Dataset) -> bool:
        found, own = source.moments(), self.moments
        if found.rows == own.rows and np.allclose(
            found.mean[: len(own.mean)], own.mean, 1e-9, 1e-12
        ):
            return True
        return self.sketch is not None and seen_rows.are_shared(self.sketch, source.sample())


def _judged(checks: Checks, encoding: Encoding, settings: Settings, is_seen: bool) -> Summary:
    summary, added = summarise(checks), [_SEEN] * is_seen
    fitted, left = set(encoding.column_origins()), checks.findings.after
    if far := [k for k in checks.findings.unbalanced if k in fitted and left[k].size > _FAR_OFF]:
        message = (
            f"The weights leave {listed(far)} over {100 * _FAR_OFF:.0f} points off the target."
        )
        added.append(Concern(Doubt.NO_CLOSURE, message))
    lines, limits = summary.concerns, settings.constraints
    if limits.weight_bounds is None and limits.min_ess is None:
        lines = tuple(line.replace(concerns.LOOSEN, _UNLIKE) for line in lines)
    lines = (*(each.message for each in added), *lines)
    return replace(summary, verdict=verdict.decide(added, summary.verdict), concerns=lines)


def of(
    function: RatioFit,
    encoding: Encoding,
    fitted: FittedRows | None,
    settings: Settings,
    inputs: Inputs,
    report: inline.Destination,
) -> Summary:
    """Run a closure test."""
    inline.check(report)
    given = [encoding.origins()[k] for k in encoding.positions(settings.given)]
    with job(reading=2, checking=2) as work:
        stated = _stated(inputs, encoding, given)
        problem = Problem.of(stated, settings.seed, lambda rows: rows_to_check(settings, rows))
        problem = conditioned(problem, given)
        source = encoder.apply(encoding, inputs.source, settings.seed, inputs.source.sparse)
        source.count_rows()
        ratio, design = source.apply(function), source.design_weights()
        if not (mean := float((ratio * design).mean())) > 0:
            raise InputError(
                "Under the model's ratio, the negative design weights of these rows outweigh the "
                "positive ones. Pass more rows."
            )
        progress.begin("checking")
        disjoint = (
            disjoint_columns(problem.source, problem.target) if problem.target else np.zeros(0, int)
        )
        checks = check(
            problem, Weights(ratio * design / mean, Learned(ratio / mean), disjoint), settings
        )
        summary = _judged(checks, encoding, settings, bool(fitted and fitted.include(source)))
        if report:
            from dratio._write.pages import closure as page  # Importing matplotlib is slow.

            inline.deliver(page.render(checks, problem, summary, work.notes), report)
    return summary
