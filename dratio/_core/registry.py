"""Where each public name lives. This module imports nothing heavy, so that help is quick."""

from importlib import import_module
from typing import Any

METHODS = {
    "auto": "dratio._estimators.density_ratio:DensityRatio",
    "kmm": "dratio._estimators.kmm:KMM",
    "ensemble-kmm": "dratio._estimators.kmm:EnsembleKMM",
    "ulsif": "dratio._estimators.direct:ULSIF",
    "kliep": "dratio._estimators.direct:KLIEP",
    "classifier": "dratio._estimators.classifier:ClassifierRatio",
    "kde-ratio": "dratio._estimators.direct:KDERatio",
}
"""The estimators, by the name that `--method` takes. A line here registers a new one."""

_OTHERS = (
    "dratio._estimators.ensemble:Ensemble",
    "dratio._estimators.grouped:Grouped",
    "dratio._estimators.sparse_kde:SparseKDE",
    "dratio._estimators.weighted:ImportanceWeighted",
    "dratio._estimators.weighted:weighted_scorer",
    "dratio._estimators.kernel_mean:kernel_mean",
    "dratio._estimators.compare:kl_divergence",
    "dratio._estimators.compare:pairwise_kl",
    "dratio._estimators.compare:plot_mds",
    "dratio._estimators.estimate:estimate",
    "dratio._estimators.effect:effect",
    "dratio._estimators.drift:drift",
    "dratio._estimators.replicates:replicate_weights",
    "dratio._data.targets.counts:Counts",
    "dratio._data.targets.margins:Margins",
    "dratio._estimators.stored:load",
    "dratio._engine.checkpoint:checkpoint",
    "dratio._io.read:read",
)


def public_names() -> dict[str, str]:
    return {place.split(":")[1]: place for place in (*METHODS.values(), *_OTHERS)}


def resolve(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(module), name)
