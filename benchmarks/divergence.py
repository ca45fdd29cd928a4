"""Divergences on pairs whose truth is known, and how often variations cover a histogram's error.

python -m benchmarks.divergence [known] [intervals] [same] [variations]
"""

from pathlib import Path

import numpy as np
import pandas as pd

import dratio
from benchmarks import harness, pairs

NAMES = ["KL", "Pearson", "Hellinger", "Total variation"]
QUICK = {"bandwidth": "median", "alpha": 1.0, "rank": 10}
"""The divergences do not depend on the estimator, so a cheap one serves."""


def _one(name: str, columns: int, rows: int, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    rng, source, target = (
        np.random.default_rng(seed),
        pairs.normal(columns),
        pairs.TARGETS[name](columns),
    )
    model = dratio.KMM(**QUICK).fit(source.draw(rows, rng), X_target=target.draw(rows, rng))
    return pairs.divergences(source, target), model.divergence()


def known(_: Path | None) -> None:
    """One draw of 15,000 rows a side. A star marks an error over both 10% and 0.02."""
    cases = [
        (name, d)
        for d in (1, 10, 50)
        for name in pairs.TARGETS
        if (name, d) != ("A correlation", 1)
    ]
    rows, covered = [], 0
    for seed, case in enumerate(cases, 100):
        truth, found = _one(*case, 15_000, seed)
        is_off = abs(found["estimate"] - truth) > np.maximum(0.1 * truth, 0.02)
        covered += ((found["low"] <= truth) & (truth <= found["high"])).astype(int)
        cells = zip(found["estimate"], truth, is_off, strict=True)
        rows.append([*case, *(f"{a:.3f} for {b:.3f}{' *' * off}" for a, b, off in cells)])
    rows.append(["Intervals that cover", len(cases), *np.array(covered).tolist()])
    harness.table(["Shift", "Columns", *NAMES], rows)


def intervals(_: Path | None) -> None:
    """The share of 95% intervals that cover, in 6 draws of 2,000 rows a side and 5 columns."""
    rows = []
    for name in pairs.TARGETS:
        runs = (_one(name, 5, 2000, seed) for seed in range(200, 206))
        rows.append(
            [name, *np.mean([(x["low"] <= truth) & (truth <= x["high"]) for truth, x in runs], 0)]
        )
    harness.table(["Shift", *NAMES], rows)


def same(_: Path | None) -> None:
    """The symmetric KL divergence between two normal samples of 2,000 rows. The truth is 0."""
    rows = []
    for columns in (2, 10, 50):
        samples = list(np.random.default_rng(columns).normal(size=(2, 2000, columns)))
        found = (
            dratio.pairwise_kl(each) for each in (samples, dratio.SparseKDE().fit_each(samples))
        )
        rows.append([columns, *(float(matrix[0, 1]) for matrix in found)])
    harness.table(["Columns", "By the ratio", "By sparse KDEs"], rows)


def _pulls(name: str, seed: int) -> np.ndarray:
    """Each bin's error against the true ratio's histogram of the same rows, over its spread."""
    rng, source, target = np.random.default_rng(seed), pairs.normal(3), pairs.TARGETS[name](3)
    model = dratio.DensityRatio(n_variations=10)
    model.fit(source.draw(2000, rng), X_target=target.draw(2000, rng))
    rows = source.draw(20_000, rng)
    exact = np.exp(target.log_density(rows) - source.log_density(rows))
    weights = np.column_stack([exact, model.predict(rows), model.predict_variations(rows)])
    bins = np.digitize(rows[:, 0], np.linspace(-1.5, 1.5, 7))
    shares = np.array([np.bincount(bins, own) / own.sum() for own in weights.T])
    return (shares[1] - shares[0]) / shares[2:].std(axis=0, ddof=1)


def variations(_: Path | None) -> None:
    """A histogram of 8 bins, from 2,000 rows a side of 3 columns and 10 variations, in 6 draws."""
    rows = []
    for name in ("Every mean", "Every variance", "Two peaks"):
        pulls = np.abs([_pulls(name, seed) for seed in range(300, 306)])
        rows.append([name, pulls.size, (pulls < 1).mean(), (pulls < 1.96).mean()])
    harness.table(["Shift", "Bins", "Within 1 spread", "Within 1.96"], rows)


if __name__ == "__main__":
    harness.main(known, intervals, same, variations)
