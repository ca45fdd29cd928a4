"""A small table whose columns go together, and a fit that leaves it as it is."""

import warnings

import numpy as np
import pandas as pd

import dratio


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    delay = 10 * rng.normal(size=rows)
    return pd.DataFrame(
        {
            "hour": rng.integers(0, 24, rows),
            "delay": delay,
            "late": delay + 6 * rng.normal(size=rows),
            "wait": delay + 6 * rng.normal(size=rows),
            "port": rng.choice(["A", "B", "C"], rows),
        }
    )


def flat(source, target, **design):
    """So strong a penalty leaves the design weights nearly unchanged."""
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        model = dratio.KMM(bandwidth="median", alpha=1e4, rank=5)
        return model.fit(source, X_target=target, **design)
