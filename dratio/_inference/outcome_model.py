"""Cross-fitted models of an outcome, made of the stack's learners."""

from collections.abc import Sequence

import numpy as np

from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._inference import views
from dratio._inference.design import Design
from dratio._methods.stack import regression
from dratio._methods.stack.regression import MODELS, CrossFit


def fit(
    source: Dataset,
    outcome: Array,
    weights: Array,
    design: Design,
    arms: Array | None = None,
    models: Sequence[str] = MODELS,
) -> CrossFit:
    """It learns from the rows that have a weight, and is most accurate where that is large.

    Rows count equally, which is the most precise, unless negative ones must cancel others.
    """
    if (least := weights.min()) > 0:
        counts = np.broadcast_to(1.0, len(weights))  # It takes no memory.
    else:
        counts = (weights != 0) * (source.design_weights() if least < 0 else 1.0)
    units = design.units if design.clustered else None
    return regression.fit(source, outcome, counts, units, arms, weights, models)


def of_arms(
    source: Dataset, outcome: Array, arms: Sequence[Array], design: Design, wanted: Sequence[int]
) -> dict[int, Array]:
    """Every row's outcome under some arms, from a mix of a model of both arms and the arm's own.

    The first learns more where the effect is simple, and the second where it is not.
    """
    treated, predictions = arms[1] != 0, {}
    pooled = fit(views.with_column(source, treated), outcome, arms[0] + arms[1], design, treated)
    for arm in wanted:
        both = pooled.out_of_fold(views.with_column(source, np.full(len(treated), bool(arm))))
        step = fit(source, outcome, arms[arm], design).out_of_fold(source) - both
        emphasis = np.abs(arms[arm]) * step
        share = emphasis @ (outcome - both) / (emphasis @ step or 1.0)
        predictions[arm] = both + np.clip(share, 0, 1) * step
    return predictions
