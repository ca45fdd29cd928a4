"""Density-ratio weights and sparse kernel density estimates on Dask."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from dratio._core.errors import ClusterError, DratioWarning, InputError, OverlapWarning, SolverError

if TYPE_CHECKING:
    from dratio._estimators.public import *  # noqa: F403

__version__ = "0.1.0"

__all__ = [  # noqa: F405
    "KLIEP",
    "KMM",
    "ULSIF",
    "ClassifierRatio",
    "ClusterError",
    "DratioWarning",
    "Ensemble",
    "EnsembleKMM",
    "ImportanceWeighted",
    "InputError",
    "KDERatio",
    "OverlapWarning",
    "SolverError",
    "SparseKDE",
    "kernel_mean",
    "kl_divergence",
    "load",
    "pairwise_kl",
    "plot_mds",
    "weighted_scorer",
]


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that the command line and workers start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'dratio' has no attribute {name!r}")
    return getattr(_import_module("dratio._estimators.public"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
