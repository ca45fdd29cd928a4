"""Slow, plainly right versions of the maths, and data with a known ratio."""

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info


def kernel(a, b, bandwidth, name="gaussian"):
    r = cdist(a, b) / bandwidth
    return {
        "gaussian": lambda: np.exp(-(r**2) / 2),
        "laplacian": lambda: np.exp(-r),
        "matern": lambda: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "matern52": lambda: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    }[name]()


def shifted(n=200, m=900, d=3, shift=0.6, seed=0):
    """Gaussians that differ in the first column's mean, and the true ratio with mean 1."""
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(n, d)), rng.normal(size=(m, d))
    target[:, 0] += shift
    ratio = np.exp(shift * source[:, 0])
    return source, target, ratio / ratio.mean()


def relative_error(weights, ratio):
    """Squared error over that of uniform weights."""
    return np.mean((weights - ratio) ** 2) / np.var(ratio)


def l2_error(data, centers, weights, bandwidth):
    full = np.full(len(data), 1 / len(data))
    width = 2**0.5 * bandwidth
    own = full @ kernel(data, data, width) @ full
    cross = weights @ kernel(centers, data, width) @ full
    return (own - 2 * cross + weights @ kernel(centers, centers, width) @ weights) / own


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
