"""The mean of every outcome model in each of the target's groups, in one pass."""

from collections.abc import Sequence

import numpy as np

from dratio._core.arrays import dense
from dratio._core.hashing import assign, row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import SummarisedTarget, held
from dratio._data.targets.counts import CountedRows
from dratio._data.targets.target import Target
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._inference.groups import keys_of
from dratio._inference.outcome_model import FOLDS, OutcomeModel

_AVERAGED_ROWS = 50_000


@record
class _Shared:
    models: tuple[OutcomeModel, ...]
    positions: tuple[int, ...]
    are_counts: bool
    averages: bool
    """Each row meets the model of every fold. In a large target, one each is as good."""


@record
class Sums:
    """Each array has a row for each group. Predictions are centred as their model is."""

    keys: Array
    mass: Array
    predicted: Array
    """Weight times prediction, with a column for each model."""
    powers: Array
    """Squared weight times the prediction to the power of 0, 1 and 2, for each model."""


@record
class TargetMeans:
    keys: Array
    shares: Array
    means: Array
    variances: Array
    """Of the means, because the target is a sample too."""


def _on_block(shared: _Shared, block: Block) -> Sums | None:
    if not block.mass:
        return None
    keys, group = keys_of(dense(block.rows[:, list(shared.positions)]))
    weights, folds = block.row_weights(), assign(row_numbers(block), FOLDS, 0)
    squares = weights if shared.are_counts else weights**2
    predicted = np.zeros((len(keys), len(shared.models)))
    powers = np.zeros((*predicted.shape, 3))
    for k, model in enumerate(shared.models):
        if shared.averages:
            values = model.average(block.rows) - model.center
        else:
            values = model.out_of_fold(block.rows, folds) - model.center
        predicted[:, k] = np.bincount(group, weights * values)
        for power in range(3):
            powers[:, k, power] = np.bincount(group, squares * values**power)
    return Sums(keys, np.bincount(group, weights), predicted, powers)


def _merge(a: Sums, b: Sums) -> Sums:
    keys, places = keys_of(np.vstack([a.keys, b.keys]))

    def added(first: Array, second: Array) -> Array:
        out = np.zeros((len(keys), *first.shape[1:]))
        np.add.at(out, places, np.concatenate([first, second]))
        return out

    mass, predicted = added(a.mass, b.mass), added(a.predicted, b.predicted)
    return Sums(keys, mass, predicted, added(a.powers, b.powers))


def scan(target: Target, models: Sequence[OutcomeModel], positions: Sequence[int]) -> TargetMeans:
    if isinstance(target, SummarisedTarget):  # Its few rows match smooth functions, and not trees.
        target = held(target.sample(), target.side, target.encoding, target.layout, target.seed)
    are_counts = isinstance(target, CountedRows)
    averages = are_counts or target.count_rows() <= _AVERAGED_ROWS
    shared = _Shared(tuple(models), tuple(positions), are_counts, averages)
    sums = target.scan(Reduction("predictions", given(shared), _on_block, _merge, unchanged))
    occupied = sums.mass > 0
    mass, powers = sums.mass[occupied, None], sums.powers[occupied]
    means = sums.predicted[occupied] / mass
    squares = powers[..., 2] - 2 * means * powers[..., 1] + means**2 * powers[..., 0]
    centers = np.array([model.center for model in models])
    variances = np.maximum(squares, 0.0) / mass**2
    return TargetMeans(sums.keys[occupied], mass[:, 0] / mass.sum(), means + centers, variances)
