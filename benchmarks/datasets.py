"""The real data sets, and biased samples whose true ratio is known."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import minmax_scale

PAPER_SETS = ("CovType", "PIE", "MNIST", "Reuters")
Split = tuple[Any, Any, np.ndarray]


def file(folder: Path | None, name: str) -> Path:
    if folder is None or not (folder / name).exists():
        raise FileNotFoundError(f"it needs {name} in the folder given by --data")
    return folder / name


@functools.lru_cache(maxsize=1)
def load(name: str, folder: Path | None) -> Any:
    """Without a folder, scikit-learn downloads the sets that it has."""
    if name == "CovType":
        rows = (
            np.load(file(folder, "covtype_random93k.npz"))["X"]
            if folder
            else datasets.fetch_covtype().data
        )
        return minmax_scale(rows[:50_000].astype(float))
    if name == "MNIST":
        return (
            np.load(file(folder, "mnist.npz"))["X"]
            if folder
            else datasets.fetch_openml("mnist_784", as_frame=False).data
        ) / 255
    if name == "PIE":
        return np.load(file(folder, "pie_32x32.npz"))["X"] / 255
    rows = (
        sparse.load_npz(file(folder, "reuters21578_tfidf.npz"))
        if folder
        else datasets.fetch_rcv1().data[:9625]
    )
    return sparse.csr_array(rows, dtype=float)


def select(rows: Any, chance: np.ndarray, rng: np.random.Generator, n: int = 500) -> Split:
    """Draw the source in proportion to `chance`. The rest, shuffled, are the target."""
    taken = rng.choice(len(chance), n, replace=False, p=chance / chance.sum())
    rest = rng.permutation(np.setdiff1d(np.arange(len(chance)), taken))
    return rows[taken], rows[rest], 1 / chance[taken]


def paper_split(name: str, folder: Path | None, seed: int) -> Split:
    """The paper's bias towards the mean, scaled so that it does not underflow."""
    rows = load(name, folder)
    norms = (
        rows.multiply(rows).sum(axis=1)
        if sparse.issparse(rows)
        else np.einsum("ij,ij->i", rows, rows)
    )
    squares = norms - 2 * (rows @ rows.mean(axis=0))
    return select(
        rows, np.exp(-(squares - squares.min()) / squares.std()), np.random.default_rng(seed)
    )


def gaussians(n: int, m: int, d: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    target = rng.standard_normal((m, d))
    target += 0.6 / d**0.5
    return rng.standard_normal((n, d)), target


def nmse(weights: np.ndarray, ratio: np.ndarray) -> float:
    return float(np.mean((weights / weights.sum() - ratio / ratio.sum()) ** 2))


def score(weights: np.ndarray, ratio: np.ndarray) -> float:
    """NMSE over that of uniform weights, so above 1 is worse than doing nothing."""
    return nmse(weights, ratio) / nmse(np.ones(len(ratio)), ratio)
