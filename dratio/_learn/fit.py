"""From a problem to its weights. Every entry point that weights rows calls `fit`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dratio._core.errors import note
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.problem import Problem
from dratio._data.support import disjoint_columns
from dratio._engine import progress
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.fit import OnMoreColumns
from dratio._learn.calibration.learner import CalibratedLearner, calibrated
from dratio._learn.fits import Ignoring, blanked
from dratio._learn.learner import Learned, Learner, announce_signed
from dratio._read.names import listed


@record
class Settings:
    """An estimator's settings, once they are checked."""

    method: str
    """The estimator's public name."""
    learner: Learner[Any]
    constraints: Constraints
    """What a calibration to margins must keep to."""
    seed: int = 0
    checks_few_rows: bool = False
    """The checks take only the usual small sample, so that they cost no read of their own."""
    given: tuple[str | int, ...] = ()
    """The columns that keep the source's distribution. The ratio is that of the others."""
    n_variations: int = 0


@record
class Weights:
    values: Array
    """The weight of each source row: its ratio times its design weight. Their mean is 1."""
    learned: Learned
    disjoint: Array
    """The columns in which the samples have no values in common."""


def _learned(problem: Problem, settings: Settings, source: Dataset, target: Dataset) -> Learned:
    learner = settings.learner
    if problem.margins is not None:
        if not isinstance(learner, CalibratedLearner):
            learner = CalibratedLearner(learner, settings.constraints)
        learner = replace(learner, margins=problem.margins)
    return learner.learn(source, target)


def _ignoring(problem: Problem, settings: Settings, target: Dataset, columns: Array) -> Learned:
    """A column that tells the samples apart by itself would spoil the weights on the others."""
    sides = (side.mapped(partial(blanked, columns)) for side in (problem.source, target))
    learned = _learned(problem, settings, *sides)
    names = [problem.source.encoding.column_names()[column] for column in columns]
    note(f"The weights ignore {listed(names)}, where the samples share no value.")
    return replace(learned, fit=learned.fit and Ignoring(columns, learned.fit))


@progress.plan(learning=1)
def fit(problem: Problem, settings: Settings) -> Weights:
    """Learn the ratio from the target's rows, and then meet any margins."""
    source, target, margins = problem.source, problem.target, problem.margins
    disjoint = np.zeros(0, int)
    if target is None:
        learned = calibrated(None, settings.constraints, source, None, margins)
        if source.is_signed():
            announce_signed(source, is_usable=True)
    else:
        learned = _learned(problem, settings, source, target)
        disjoint = disjoint_columns(source, target)
        if 0 < len(disjoint) < source.layout.columns and margins is None:
            learned = _ignoring(problem, settings, target, disjoint)
    if learned.fit and margins and margins.encoding is not source.encoding:
        learned = replace(learned, fit=OnMoreColumns(margins.encoding, learned.fit))
    return Weights(learned.ratio * source.design_weights(), learned, disjoint)
