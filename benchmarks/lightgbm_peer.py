"""The strongest peer on tables. It has its own module, so that a script of it imports no more."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


def lightgbm(source: Any, target: Any, threads: int = 1) -> np.ndarray:
    """Out-of-fold odds from four folds, with native categories and early stopping."""
    import lightgbm as lgb

    n = source.shape[0]
    target = target[: max(20_000, 2 * n)]
    if isinstance(source, pd.DataFrame):
        rows = pd.concat([source, target], ignore_index=True)
        rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    else:
        rows = (
            sparse.vstack([source, target], "csr")
            if sparse.issparse(source)
            else np.vstack([source, target])
        )
    labels = np.repeat([0, 1], [n, target.shape[0]])
    settings = {
        "objective": "binary",
        "num_leaves": 8,
        "learning_rate": 0.1,
        "lambda_l2": 5,
        "min_sum_hessian_in_leaf": 5,
        "num_threads": threads,
        "verbose": -1,
    }
    fold, scores = np.random.default_rng(0).permutation(len(labels)) % 4, np.empty(len(labels))
    for out in (fold == k for k in range(4)):
        training = lgb.Dataset(rows[~out], labels[~out])
        held_out = lgb.Dataset(rows[out], labels[out], reference=training)
        stop = lgb.early_stopping(15, verbose=False)
        model = lgb.train(settings, training, 2000, [held_out], callbacks=[stop])
        scores[out] = model.predict(rows[out], raw_score=True, num_threads=threads)
    return np.exp(scores[:n])
