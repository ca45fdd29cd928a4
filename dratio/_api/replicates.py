"""Replicate weights, for an interval of any statistic in any tool."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._api import options, weighters
from dratio._api.base import RatioEstimator, fit_to, inputs_of, settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.grouped import Grouped, template_of
from dratio._api.job import job
from dratio._api.stored import options_of
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data import design_columns, roles
from dratio._data.inputs import Inputs
from dratio._engine import progress
from dratio._engine.row_values import gathered, plain_up_to
from dratio._infer.replicates import Replicates
from dratio._read.sample import Sample

_MOST_REPLICATES = 10_000


def replicate_weights(
    source: Any,
    target: Any = None,
    weighter: Any = None,
    n_replicates: int = 200,
    sample_weight: Any = None,
    target_weight: Any = None,
    cluster: Any = None,
    strata: Any = None,
    *,
    fpc: Any = None,
    target_cluster: Any = None,
    target_strata: Any = None,
) -> pd.DataFrame:
    """The weights, and bootstrap replicates of them that follow the sampling design.

    Compute any statistic with each column. Its standard error is the root mean square of the
    replicates' differences from its value under `weight`.

    Each replicate draws n - 1 of each stratum's n clusters with replacement (Rao and Wu), and is
    weighted again within the weighter's bounds. If the target is a sample, its error counts too.

    Parameters
    ----------
    source, target, sample_weight, target_weight
        As in `DensityRatio.fit`. With no target, the design weights themselves are replicated.
    weighter : one of dratio's estimators, by default `DensityRatio()`
        A copy of it is fitted. Its `random_state` also draws the replicates. The groups of a
        `Grouped` are each weighted again on their own.
    n_replicates : int
        From 2 to 10,000.
    cluster, strata, fpc, target_cluster, target_strata
        The two samples' designs, as in `estimate`.

    Returns
    -------
    DataFrame
        On the source's index: weight, weight_1, weight_2 and so on. With a target they all have
        the same sum. Without one they keep the scale of the design weights.

    Examples
    --------
    >>> import pandas as pd, dratio
    >>> poll = pd.DataFrame({"sex": ["f"] * 60 + ["m"] * 40})
    >>> table = replicate_weights(poll, dratio.Margins({"sex": {"f": 0.5, "m": 0.5}}), None, 3)
    >>> table[poll["sex"] == "f"].sum().round().to_dict()
    {'weight': 50.0, 'weight_1': 50.0, 'weight_2': 50.0, 'weight_3': 50.0}
    """
    if weighter is not None and not isinstance(weighter, RatioEstimator | Grouped):
        raise InputError(
            f"weighter={weighter!r} cannot be replicated. Pass an estimator such as "
            "DensityRatio(), KMM() or Grouped()."
        )
    design = {"sample_weight": sample_weight, "target_weight": target_weight, "fpc": fpc}
    design |= {"cluster": cluster, "target_cluster": target_cluster}
    design |= {"strata": strata, "target_strata": target_strata}
    if target is not None:
        model = DensityRatio() if weighter is None else clone(weighter)
        return fit_and_replicate(model, source, target, n_replicates, **design).table()
    if weighter is not None:
        raise InputError(
            "Each replicate is weighted again, so a weighter needs a target. Give the target, or "
            "leave the weighter out to replicate the design weights alone."
        )
    return replicate_design(source, n_replicates, 0, **design).table()


@dataclass(frozen=True)
class Replicated:
    weights: Array
    columns: Array
    """The replicate weights, with a column for each replicate."""
    source: Sample

    @classmethod
    def of(cls, weights: Array, replicates: Replicates, count: int, source: Sample) -> "Replicated":
        progress.begin("replicating")
        columns = replicates.columns(count)
        if np.isnan(weights).any():  # These rows' group could not be weighted.
            columns = columns + 0 * weights[:, None]
        return cls(weights, columns, source)

    def table(self) -> pd.DataFrame:
        names = [f"weight_{number + 1}" for number in range(self.columns.shape[1])]
        index = self.source.labels(is_long=False)
        table = pd.DataFrame(gathered(self.columns), index, names, copy=False)
        table.insert(0, "weight", self.weights)
        return table


def require_count(name: str, count: Any) -> None:
    options.count(name, count, low=2)
    if count > _MOST_REPLICATES:
        raise InputError(
            f"{name} is {count:,}, and the limit is {_MOST_REPLICATES:,}. With 200, a standard "
            "error is already known to within 5%."
        )


def replicate_design(source: Any, count: int, seed: int, **design: Any) -> Replicated:
    """Replicate the design weights, as `replicate_weights` does with no target."""
    require_count("n_replicates", count)
    with job(reading=1, replicating=4) as work, plain_up_to(np.inf):
        inputs = design_columns.completed(Inputs.of(source, None, **design))
        work.claim(inputs.identity, {"replicates": count, "random_state": seed})
        drawn = design_columns.of_source(inputs)
        weights = roles.design_weights(inputs.source, inputs.sample_weight)
        weights = np.ones(len(drawn.units)) if weights is None else weights
        return Replicated.of(weights, Replicates(weights, drawn, seed), count, inputs.source)


def fit_and_replicate(
    model: RatioEstimator | Grouped, source: Any, target: Any, count: int, **design: Any
) -> Replicated:
    """Do what `replicate_weights` does, but fit this very model and not a copy."""
    require_count("n_replicates", count)
    settings = settings_of(template_of(model) if isinstance(model, Grouped) else model)
    with job(reading=1, learning=8, checking=1, replicating=10) as work, plain_up_to(np.inf):
        inputs = design_columns.completed(inputs_of(source, target, **design))
        given = options_of(model) | {"replicates": count}
        if isinstance(model, Grouped):
            problem = weighters.of_groups(work, inputs, model, given).problem
        else:
            problem = work.problem(inputs, settings, given, for_intervals=True)
            fit_to(model, problem, settings, inputs.source)
        replicates = Replicates.of(np.nan_to_num(model.weights_), settings.constraints, problem)
        table = Replicated.of(model.weights_, replicates, count, inputs.source)
    model.notes_ = tuple(work.notes)
    return table
