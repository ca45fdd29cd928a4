"""The public kernel mean."""

from typing import Any

import numpy as np

from dratio._api import options
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.encoder import learn
from dratio._numerics.kernels.tiles import KERNELS, Kernel
from dratio._papers.kmm import sums
from dratio._read.files.read import opened
from dratio._read.xarrays import feature_dimension

_SINGLE_PRECISION_PAIRS = 2**18


def kernel_mean(
    points: Any,
    data: Any,
    bandwidth: float = 1.0,
    *,
    kernel: str = "gaussian",
    weights: Any = None,
    dtype: Any = "auto",
) -> Array:
    """The mean over `data` of `kernel`(point, row), for each of the `points`, in bounded memory.

    With r = |point - row| / bandwidth, the kernels are "gaussian", exp(-r^2 / 2); "laplacian",
    exp(-r); and "matern" and "matern52", with nu = 3/2 and 5/2. `dtype="auto"` uses float32
    tiles where the result stays within 1e-6. `weights` are those of the rows of `data`, and a row
    with a negative one is subtracted.

    >>> kernel_mean([0.0], [1.0], bandwidth=2.0).round(6)
    array([0.882497])
    """
    options.choice("kernel", kernel, *KERNELS)
    options.number("bandwidth", bandwidth)
    options.choice("dtype", dtype := options.dtype_name(dtype), "auto", "float32", "float64")
    dim = feature_dimension(points, data)
    samples = [opened(points, "points", None, dim), opened(data, "data", weights, dim)]
    fixed, rows = (dataset.as_features() for dataset in learn(samples))
    basis = Kernel(kernel, float(bandwidth)).at(fixed.collect().rows)
    if dtype == "auto" and basis.size * (rows.known_rows or np.inf) < _SINGLE_PRECISION_PAIRS:
        dtype = "float64"
    if not (found := rows.scan_once(sums.reduction(sums.Summing(basis, dtype)))):
        raise InputError("The data has no rows, or its weights sum to 0 or less. Check them.")
    return found[0].data
