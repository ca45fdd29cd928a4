"""What is known of the target, and the model of a variable that this knowledge allows.

Every estimate is that model's mean over the target, plus the weighted mean of its residuals. Only
the residuals are then subject to the source's sampling error.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from dratio._core.records import Array, Matrix
from dratio._data.dataset import Dataset
from dratio._data.targets.target import Target
from dratio._inference import outcome_model, target_means
from dratio._inference.design import Design
from dratio._inference.regression import Regression
from dratio._inference.target_means import Functions, TargetMeans
from dratio._methods.stack.regression import MODELS

_MOST_WITH_TREES = 12
_MOST_MODELS = 120
"""Of one outcome. More get no model, and so wider intervals."""
_BATCH_CELLS = 2**22
"""Models share a pass over the target while their residuals fit in so many numbers."""


@dataclass(frozen=True)
class Modelled:
    """`means` and `variances` are over the target, with a value for each of its groups."""

    residuals: Array
    leverage: Array
    means: Array
    variances: Array = field(default_factory=lambda: np.zeros(1))
    target_rows: Array = field(default_factory=lambda: np.full(1, np.inf))
    sampled: Array = field(default_factory=lambda: np.zeros(0))
    """As in `TargetMeans`."""


@dataclass(frozen=True)
class Population:
    """With nothing known, the weights are design weights, and the model is 0."""

    design: Design
    size: float = np.nan

    def models(
        self, variables: Iterable[Array], count: int, shares: Array, positions: Sequence[int] = ()
    ) -> Iterator[Modelled]:
        """One at a time, for `count` variables. `positions` are the target's columns of groups."""
        return (Modelled(values, shares, np.zeros(1)) for values in variables)


@dataclass(frozen=True, kw_only=True)
class KnownMargins(Population):
    """The model is a regression on the margins, which gives the calibration estimator."""

    features: Matrix
    goals: Array

    def models(
        self, variables: Iterable[Array], count: int, shares: Array, positions: Sequence[int] = ()
    ) -> Iterator[Modelled]:
        regression = Regression(self.features, shares)
        for values in variables:
            mean, residuals = regression.fit(values, self.goals)
            yield Modelled(residuals, regression.leverage, np.array([mean]))


@dataclass(frozen=True, kw_only=True)
class KnownRows(Population):
    """The model is cross-fitted. The estimate is right if either it or the weights are."""

    source: Dataset
    target: Target

    def means(self, functions: Functions, positions: Sequence[int]) -> TargetMeans:
        return target_means.scan(self.target, functions, self.source.layout.columns, positions)

    def models(
        self, variables: Iterable[Array], count: int, shares: Array, positions: Sequence[int] = ()
    ) -> Iterator[Modelled]:
        if count > _MOST_MODELS and not positions:
            yield from (Modelled(v - shares @ v, shares, np.array([shares @ v])) for v in variables)
            return
        variables, learners = iter(variables), MODELS if count <= _MOST_WITH_TREES else ["additive"]
        while batch := list(islice(variables, max(_BATCH_CELLS // len(shares), 1))):
            functions = []
            for k, values in enumerate(batch):
                model = outcome_model.fit(self.source, values, shares, self.design, None, learners)
                functions.append(model.average())
                batch[k] = values - model.out_of_fold(self.source)
            found = self.means(functions, positions)
            for k, residuals in enumerate(batch):
                residuals -= (mean := shares @ residuals)
                over_target = found.means[:, k] + mean, found.variances[:, k], found.effective_rows
                yield Modelled(residuals, shares, *over_target, found.sampled[:, k])
