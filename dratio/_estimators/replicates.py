"""Replicate weights, for an interval of any statistic in any tool."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._core.errors import InputError, collected_notes
from dratio._data.inputs.sample import feature_dimension
from dratio._engine import progress
from dratio._engine.checkpoint import resumable
from dratio._engine.reduction import unchanged
from dratio._engine.threads import single_blas
from dratio._estimators import options, targets
from dratio._estimators.base import RatioEstimator
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.stored import opened
from dratio._inference.replicates import Replicates
from dratio._inference.roles import Roles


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
    design = sample_weight, target_weight, cluster, strata
    return fit_and_replicate(model, source, target, n_replicates, *design)


def fit_and_replicate(
    model: RatioEstimator,
    source: Any,
    target: Any,
    count: int,
    sample_weight: Any,
    target_weight: Any,
    cluster: Any,
    strata: Any,
) -> pd.DataFrame:
    """`replicate_weights`, which leaves this very model fitted."""
    options.count("n_replicates", count, low=2)
    with collected_notes() as notes, single_blas(), progress.plan(weighting=1, replicating=1):
        dim = feature_dimension(source, target)
        roles = Roles.of(opened(source, "source", None, dim), cluster=cluster, strata=strata)
        design = roles.design()
        if cluster is not None or strata is not None:
            theirs = targets.open_target(target, target_weight, dim)
            margins = theirs.margins.variables if theirs.margins else ()
            source = roles.covariates(None, theirs.rows, margins)
        sides = model._fit(source, target, sample_weight, target_weight)
        progress.begin("replicating")
        design = design.with_copies(sides[0])
        replicates = Replicates.of(model.ratio_, model._constraints(), *sides, design)
        with resumable(lambda: {"the replicates": count}):
            columns = np.array([model.weights_, *replicates.each(unchanged, count)])
    model.notes_ = tuple(notes)
    names = ["weight", *(f"weight_{number + 1}" for number in range(count))]
    return pd.DataFrame(columns.T, model._fitted().index, names, copy=False)
