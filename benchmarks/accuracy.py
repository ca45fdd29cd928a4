"""How close the weights come to known ratios. Nothing is timed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

import dratio
from benchmarks import datasets, peers
from benchmarks.datasets import PAPER_SETS, Split
from benchmarks.harness import main, spread, table

OURS = ("DensityRatio", "KMM", "EnsembleKMM")
OTHERS = ("ULSIF", "KLIEP", "ClassifierRatio", "KDERatio")

# Name: (dimensions, how rows are drawn, the chance that a row joins the source).
SHIFTS: dict[str, tuple[int, str, Callable[[np.ndarray], np.ndarray]]] = {
    "Ring, d = 2": (2, "normal", lambda x: 0.2 + np.exp(-4 * (np.hypot(*x.T) - 1.2) ** 2)),
    "Steps, d = 5": (5, "uniform", lambda x: 1 + 2.0 * (x[:, 0] > 0.6) + 2.0 * (x[:, 1] < 0.3)),
    "Heavy tails, d = 8": (8, "student", lambda x: 0.15 + expit(x[:, :3].sum(axis=1))),
    "Interaction, d = 10": (10, "normal", lambda x: 0.2 + expit(3 * x[:, 0] * x[:, 1])),
    "Tilt, d = 30": (30, "normal", lambda x: np.exp(0.12 * x.sum(axis=1))),
    "5 of 1,000 columns": (1000, "normal", lambda x: np.exp(0.35 * x[:, :5].sum(axis=1))),
}


def weights_by(method: str, source: Any, target: Any) -> np.ndarray:
    if method in peers.ALL:
        return peers.ALL[method](source, target)
    if method == "no weights":
        return np.ones(source.shape[0])
    return getattr(dratio, method)().fit(source, X_target=target).weights_


def split(name: str, folder: Path | None, seed: int) -> Split:
    if name in PAPER_SETS:
        return datasets.paper_split(name, folder, seed)
    width, kind, chance = SHIFTS[name]
    rng, shape = np.random.default_rng(seed), (20_000, width)
    rows = rng.standard_t(3, shape) if kind == "student" else getattr(rng, kind)(size=shape)
    source, target, ratio = datasets.select(rows, chance(rows), rng)
    return source, target[:5000], ratio


def _score(method: str, name: str, folder: Path | None, seed: int) -> float:
    source, target, ratio = split(name, folder, seed)
    try:
        return datasets.score(
            weights_by(method, source, target[:5000] if method in OTHERS else target), ratio
        )
    except dratio.InputError:
        return np.nan


def _scores(
    methods: Sequence[str], names: Sequence[str], folder: Path | None, seeds: int
) -> np.ndarray:
    """Methods x problems x seeds. Each method has its own processes."""
    found = [
        spread(_score, [(method, name, folder, seed) for name in names for seed in range(seeds)])
        for method in methods
    ]
    return np.reshape(found, (len(methods), len(names), seeds))


def _available(folder: Path | None) -> list[str]:
    return [name for name in PAPER_SETS if folder or name != "PIE"]


def protocol(folder: Path | None) -> None:
    names = _available(folder)
    rows = ([m, *_scores([m], names, folder, 3)[0].mean(axis=1)] for m in ("DensityRatio", "KMM"))
    table(["Method", *names], rows)


def protocol_peers(folder: Path | None) -> None:
    """The same splits. densratio is left out: it takes minutes a fit on these widths."""
    names, methods = _available(folder), [name for name in peers.ALL if name != "densratio"]
    table(
        ["Method", *names], ([m, *_scores([m], names, folder, 3)[0].mean(axis=1)] for m in methods)
    )


def other_shifts(_: Path | None) -> None:
    methods = ["DensityRatio", "KMM", *peers.ALL]
    scores = _scores(methods, list(SHIFTS), None, 5)
    ranks = rankdata(scores, axis=0).mean(axis=(1, 2))
    table(
        ["Method", *SHIFTS, "Mean rank", "Worst run"],
        [[m, *s.mean(axis=1), r, s.max()] for m, s, r in zip(methods, scores, ranks, strict=True)],
    )


def every_estimator(folder: Path | None) -> None:
    names, methods = [*_available(folder), *SHIFTS], [*OURS, *OTHERS]
    means = _scores(methods, names, folder, 2).mean(axis=2)
    table(["Problem", *methods], [[name, *row] for name, row in zip(names, means.T, strict=True)])


if __name__ == "__main__":
    main(protocol, protocol_peers, other_shifts, every_estimator)
