"""The public names, for type checkers. At run time they load through `_core.registry`."""

from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins
from dratio._engine.checkpoint import checkpoint
from dratio._estimators.classifier import ClassifierRatio
from dratio._estimators.compare import kl_divergence, pairwise_kl, plot_mds
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.direct import KLIEP, ULSIF, KDERatio
from dratio._estimators.drift import drift
from dratio._estimators.effect import effect
from dratio._estimators.ensemble import Ensemble
from dratio._estimators.estimate import estimate
from dratio._estimators.grouped import Grouped
from dratio._estimators.kernel_mean import kernel_mean
from dratio._estimators.kmm import KMM, EnsembleKMM
from dratio._estimators.replicates import replicate_weights
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import load
from dratio._estimators.weighted import ImportanceWeighted, weighted_scorer
from dratio._io.read import read

__all__ = [
    "KLIEP",
    "KMM",
    "ULSIF",
    "ClassifierRatio",
    "Counts",
    "DensityRatio",
    "Ensemble",
    "EnsembleKMM",
    "Grouped",
    "ImportanceWeighted",
    "KDERatio",
    "Margins",
    "SparseKDE",
    "checkpoint",
    "drift",
    "effect",
    "estimate",
    "kernel_mean",
    "kl_divergence",
    "load",
    "pairwise_kl",
    "plot_mds",
    "read",
    "replicate_weights",
    "weighted_scorer",
]
