"""Divergences by way of the density ratio: of a fit's two samples, or of any several."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dratio._api.job import job
from dratio._checks import divergence
from dratio._checks.checks import Checks
from dratio._checks.diagnostics import check
from dratio._core.errors import InputError, OverlapWarning, held_warnings, warn
from dratio._core.records import Array
from dratio._data import samples
from dratio._data.dataset import bounded
from dratio._data.inputs import Inputs
from dratio._engine import progress
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.fit import Settings, Weights
from dratio._learn.held_out import CrossFitting
from dratio._learn.learner import Learned
from dratio._learn.stack.learner import StackLearner

_LEARNER = StackLearner(None, None, np.inf)
"""The learner of divergences. They describe the samples, so it is the default with no cap."""


def of_fit(checks: Checks, level: float) -> pd.DataFrame:
    if not checks.evidence.has_rows:
        raise InputError(
            "A divergence needs rows of the target, and this model was given margins alone. "
            "shifts() says how far the source is from each margin."
        )
    source, target = checks.evidence.source, checks.evidence.target
    fitting = CrossFitting(_LEARNER, checks.encoding, source.layout, checks.seed)
    uncovered = float(checks["uncovered_share"])
    with job(learning=1):
        return divergence.of_pair(fitting, source.kept(), target.kept(), uncovered, level)


def of_inputs(inputs: Inputs, seed: int, level: float) -> pd.DataFrame:
    """The divergences that a fit to these inputs would give, without the cost of that fit."""
    settings = Settings("DensityRatio", _LEARNER, Constraints(np.inf), seed)
    with job(reading=1, learning=9) as work:
        problem = work.problem(inputs, settings, {"the method": "divergence", "random_state": seed})
        design = problem.source.design_weights()
        flat = Weights(design, Learned(0 * design + 1), np.zeros(0, int))
        with held_warnings():  # Their advice is on weights.
            checks = check(problem, flat, settings)
        progress.begin("learning")
        return of_fit(checks, level)


def between(named: Mapping[Any, Any], rows: int, seed: int, arcsinh: float | None = None) -> Array:
    """The KL divergence of each sample from each other, from `rows` random rows of each."""
    with job(reading=1, learning=9):
        datasets = samples.encoded_alike(list(named.values()), seed, arcsinh, rows)
        first = datasets[0]
        drawn = [data.sample(bounded(rows, first.layout)) for data in datasets]
        fitting = CrossFitting(_LEARNER, first.encoding, first.layout, seed)
        labels = list(map(str, named))
        matrix, is_bound = divergence.of_each_pair(fitting, dict(zip(labels, drawn, strict=True)))
    if len(pairs := np.argwhere(np.triu(is_bound | is_bound.T))):
        warn(
            f"{len(pairs):,} pair(s) of samples, such as {labels[pairs[0, 0]]!r} and "
            f"{labels[pairs[0, 1]]!r}, overlap so little that their divergence is a lower bound.",
            OverlapWarning,
        )
    return matrix
