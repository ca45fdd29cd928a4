"""The public names, for type checkers. At run time they load through `_core.registry`."""

from dratio._api.classifier import ClassifierRatio
from dratio._api.compare import kl_divergence, pairwise_kl, plot_mds
from dratio._api.density_ratio import DensityRatio
from dratio._api.direct import KLIEP, ULSIF, KDERatio
from dratio._api.drift import drift
from dratio._api.effect import effect
from dratio._api.ensemble import Ensemble
from dratio._api.estimate import estimate
from dratio._api.grouped import Grouped
from dratio._api.kernel_mean import kernel_mean
from dratio._api.kmm import KMM, EnsembleKMM
from dratio._api.novelty import novelty
from dratio._api.replicates import replicate_weights
from dratio._api.scikit_learn import ImportanceWeighted, weighted_scorer
from dratio._api.sparse_kde import SparseKDE
from dratio._api.stored import load
from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins
from dratio._engine.checkpoint import checkpoint
from dratio._read.files.read import read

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
    "novelty",
    "pairwise_kl",
    "plot_mds",
    "read",
    "replicate_weights",
    "weighted_scorer",
]
