"""Replicate weights, for an interval of any statistic in any tool."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._api import options
from dratio._api.base import RatioEstimator, fit_to, inputs_of, settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.job import job
from dratio._api.stored import options_of, state_of
from dratio._core.errors import InputError
from dratio._engine import progress
from dratio._engine.reduction import unchanged
from dratio._infer.replicates import Replicates


def replicate_weights(
    source: Any,
    target: Any,
    weighter: Any = None,
    n_replicates: int = 200,
    sample_weight: Any = None,
    target_weight: Any = None,
    cluster: Any = None,
    strata: Any = None,
) -> pd.DataFrame:
    """The weights, and bootstrap replicates of them that follow the sampling design.

    Compute any statistic with each column. Its standard error is the root mean square of the
    replicates' differences from its value under `weight`.

    Each replicate draws n - 1 of each stratum's n clusters with replacement (Rao and Wu), and is
    weighted again within the weighter's bounds. If the target is a sample, its error counts too.

    Parameters
    ----------
    source, target, sample_weight, target_weight
        As in `DensityRatio.fit`.
    weighter : one of dratio's estimators, by default `DensityRatio()`
        A copy of it is fitted. Its `random_state` also draws the replicates.
    n_replicates : int
    cluster, strata : a column's name, or a value for each row

    Returns
    -------
    DataFrame
        On the source's index: weight, weight_1, weight_2 and so on, all with the same sum.

    Examples
    --------
    >>> import pandas as pd, dratio
    >>> poll = pd.DataFrame({"sex": ["f"] * 60 + ["m"] * 40})
    >>> table = replicate_weights(poll, dratio.Margins({"sex": {"f": 0.5, "m": 0.5}}), None, 3)
    >>> table[poll["sex"] == "f"].sum().round().to_dict()
    {'weight': 50.0, 'weight_1': 50.0, 'weight_2': 50.0, 'weight_3': 50.0}
    """
    if weighter is not None and not isinstance(weighter, RatioEstimator):
        raise InputError(
            f"weighter={weighter!r} cannot be replicated. Pass an estimator such as DensityRatio() "
            "or KMM(). For groups, call replicate_weights on each."
        )
    model = DensityRatio() if weighter is None else clone(weighter)
    weights = {"sample_weight": sample_weight, "target_weight": target_weight}
    design = {"cluster": cluster, "strata": strata, **weights}
    return fit_and_replicate(model, source, target, n_replicates, **design)


def fit_and_replicate(
    model: RatioEstimator, source: Any, target: Any, count: int, **design: Any
) -> pd.DataFrame:
    """`replicate_weights`, which leaves this very model fitted."""
    options.count("n_replicates", count, low=2)
    settings = settings_of(model)
    with job(reading=1, learning=8, checking=1, replicating=10) as work:
        inputs, given = inputs_of(source, target, **design), options_of(model)
        problem = work.problem(inputs, settings, given | {"replicates": count}, for_intervals=True)
        fit_to(model, problem, settings, inputs.source.index and inputs.source.index())
        progress.begin("replicating")
        replicates = Replicates.of(model.ratio_, settings.constraints, problem)
        columns = np.array([model.weights_, *replicates.each(unchanged, count)])
    model.notes_ = tuple(work.notes)
    names = ["weight", *(f"weight_{number + 1}" for number in range(count))]
    return pd.DataFrame(columns.T, state_of(model).index, names, copy=False)
