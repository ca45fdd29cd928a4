"""A learner that wraps any other, and moves its ratio as little as constraints allow."""

from dataclasses import replace
from typing import Any

import numpy as np

from dratio._core.errors import InputError, SolverError
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.targets.margin_terms import Matched
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.fit import Calibrated, log_base
from dratio._learn.calibration.problem import Calibration
from dratio._learn.calibration.refusal import refusal, warn_of_unmet
from dratio._learn.learner import Learned, Learner, Variable


def _require_room(problem: Calibration) -> None:
    link = problem.link()
    if problem.constraints.weight_bounds and np.any(link.floor > link.cap):
        least = np.abs(problem.design[problem.design != 0]).min()
        raise InputError(
            f"weight_bounds cannot be met: a row with {least:.3g} of the mean design weight would "
            f"need a ratio above max_weight={problem.constraints.cap:g}. Lower the lower bound, or "
            "raise max_weight."
        )


def _margin_table(margins: Matched, design: Array, ratio: Array) -> dict[str, Variable]:
    return {
        "margin": np.array(margins.names(), object),
        "margin_target": ("margin", margins.in_own_units(margins.goals)),
        "margin_before": ("margin", margins.under(design)),
        "margin_after": ("margin", margins.under(design * ratio)),
    }


def _calibrated(problem: Calibration, base: Learned | None, columns: int) -> Learned:
    _require_room(problem)
    if base is not None:
        problem = replace(problem, log_base=log_base(base.ratio))
    problem, solution = problem.solved()
    if not solution.converged:
        raise refusal(problem, solution)
    warn_of_unmet(problem, solution)
    link, ratio = problem.link(), problem.ratio(solution)
    scores = problem.means.features.scores(solution.x)[problem.design != 0]
    fit = Calibrated(
        base=None if base is None else base.fit,
        base_columns=columns,
        terms=problem.means.terms,
        coefficients=solution.x,
        score_range=(float(scores.min()), float(scores.max())),
        ratio_range=(float(np.min(link.floor)), float(np.max(link.cap))),
        quadratic=problem.quadratic,
    )
    if base is None:
        return Learned(
            ratio, fit, {"max_weight": problem.constraints.cap}, {}, problem.constraints.cap
        )
    # The base may have chosen a cap of its own, which the constraints override.
    attributes = {**base.attributes, "max_weight": problem.constraints.cap}
    predicts = None if base.fit is None else fit
    return Learned(ratio, predicts, attributes, base.diagnostics, problem.constraints.cap)


def calibrated(
    base: Learned | None,
    constraints: Constraints,
    source: Dataset,
    target: Dataset | None,
    margins: Matched | None,
) -> Learned:
    """The ratio nearest to the base that meets the constraints. With no base, this is raking."""
    problem = Calibration.of(constraints, source, target, margins)
    learned = _calibrated(problem, base, source.layout.columns)
    if margins is None:
        return learned
    table = _margin_table(margins, problem.design, learned.ratio)
    return replace(learned, diagnostics={**learned.diagnostics, **table})


@record
class CalibratedLearner(Learner[Any]):
    base: Learner[Any]
    constraints: Constraints
    base_meets_constraints: bool = False
    """The base is then left as it is, and only a failure to meet them is explained here."""
    margins: Matched | None = None

    reads_codes = True

    def sample_size(self, source_rows: int | None) -> int:
        return self.base.sample_size(source_rows)

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return self.base.worker_bytes(source_rows, width)

    def takes_signed(self) -> bool:
        return self.base.takes_signed()

    def tune(self, source: Dataset, target: Dataset) -> Any:
        return self.base.tune_encoded(source, target)

    def _base_fit(self, source: Dataset, target: Dataset, settings: Any) -> Learned:
        try:
            return self.base.fit_encoded(source, target, settings)
        except SolverError:
            problem = Calibration.of(self.constraints, source, target, self.margins)
            if not self.base_meets_constraints or (solution := problem.solve()).converged:
                raise
            raise refusal(problem, solution) from None

    def fit(self, source: Dataset, target: Dataset, settings: Any) -> Learned:
        base = self._base_fit(source, target, settings)
        if self.base_meets_constraints and self.margins is None:
            return base
        return calibrated(base, self.constraints, source, target, self.margins)


def calibrating(base: Learner[Any], constraints: Constraints) -> Learner[Any]:
    """The base, with a calibration after it if the constraints ask for one."""
    return base if constraints.asks_nothing else CalibratedLearner(base, constraints)
