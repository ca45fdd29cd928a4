"""Where each public name lives. This module imports nothing heavy, so that help is quick."""

from importlib import import_module
from typing import Any

METHODS = {
    "auto": "dratio._api.density_ratio:DensityRatio",
    "kmm": "dratio._api.kmm:KMM",
    "ensemble-kmm": "dratio._api.kmm:EnsembleKMM",
    "ulsif": "dratio._api.direct:ULSIF",
    "kliep": "dratio._api.direct:KLIEP",
    "classifier": "dratio._api.classifier:ClassifierRatio",
    "kde-ratio": "dratio._api.direct:KDERatio",
}
"""The estimators, by the name that `--method` takes. A line here registers a new one."""

_OTHERS = (
    "dratio._api.ensemble:Ensemble",
    "dratio._api.grouped:Grouped",
    "dratio._api.sparse_kde:SparseKDE",
    "dratio._api.scikit_learn:ImportanceWeighted",
    "dratio._api.scikit_learn:weighted_scorer",
    "dratio._api.kernel_mean:kernel_mean",
    "dratio._api.compare:kl_divergence",
    "dratio._api.compare:pairwise_kl",
    "dratio._api.compare:plot_mds",
    "dratio._api.estimate:estimate",
    "dratio._api.effect:effect",
    "dratio._api.drift:drift",
    "dratio._api.novelty:novelty",
    "dratio._api.replicates:replicate_weights",
    "dratio._data.targets.counts:Counts",
    "dratio._data.targets.margins:Margins",
    "dratio._api.stored:load",
    "dratio._engine.checkpoint:checkpoint",
    "dratio._read.files.read:read",
)


def public_names() -> dict[str, str]:
    return {place.split(":")[1]: place for place in (*METHODS.values(), *_OTHERS)}


def resolve(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(module), name)
