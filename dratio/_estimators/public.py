"""What `dratio` exports from this layer."""

from dratio._estimators.classifier import ClassifierRatio
from dratio._estimators.compare import kl_divergence, pairwise_kl, plot_mds
from dratio._estimators.direct import KLIEP, ULSIF, KDERatio
from dratio._estimators.ensemble import Ensemble
from dratio._estimators.kernel_mean import kernel_mean
from dratio._estimators.kmm import KMM, EnsembleKMM
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import load
from dratio._estimators.weighted import ImportanceWeighted, weighted_scorer

__all__ = [
    "KLIEP",
    "KMM",
    "ULSIF",
    "ClassifierRatio",
    "Ensemble",
    "EnsembleKMM",
    "ImportanceWeighted",
    "KDERatio",
    "SparseKDE",
    "kernel_mean",
    "kl_divergence",
    "load",
    "pairwise_kl",
    "plot_mds",
    "weighted_scorer",
]
