"""Other libraries' weights. skada changes scikit-learn's settings, so it gets its own process."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.lightgbm_peer import lightgbm

TARGET_ROWS = 3000
"""The peers other than skada and LightGBM get this many target rows, as they are slow on more."""


def _dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def skada(source: Any, target: Any) -> np.ndarray:
    from skada import KMMReweightAdapter

    domain = np.repeat([1, -2], [source.shape[0], target.shape[0]])
    rows = np.vstack([_dense(source), _dense(target)])
    return KMMReweightAdapter().fit(rows, sample_domain=domain).source_weights_


def densratio(source: Any, target: Any) -> np.ndarray:
    from densratio import densratio

    np.random.seed(0)  # noqa: NPY002  It draws its centres from the global generator.
    source, target = _dense(source), _dense(target[:TARGET_ROWS])
    ratio = densratio(target, source, verbose=False).compute_density_ratio(source)
    return ratio if ratio.sum() > 0 else np.ones(len(source))


def _labelled(source: Any, target: Any) -> tuple[Any, np.ndarray]:
    target = target[:TARGET_ROWS]
    rows = (
        sparse.vstack([source, target]).tocsr()
        if sparse.issparse(source)
        else np.vstack([source, target])
    )
    return rows, np.repeat([0, 1], [source.shape[0], target.shape[0]])


def logistic(source: Any, target: Any) -> np.ndarray:
    model = LogisticRegressionCV(Cs=np.logspace(-4, 2, 7), cv=3, scoring="neg_log_loss")
    model = model if sparse.issparse(source) else make_pipeline(StandardScaler(), model)
    return np.exp(model.fit(*_labelled(source, target)).decision_function(source))


def boosting(source: Any, target: Any) -> np.ndarray:
    """Cross-fitted and stopped early. Sparse text keeps its 500 commonest words."""
    rows, labels = _labelled(source, target)
    if sparse.issparse(rows):
        rows = rows[:, np.argsort(-(rows != 0).sum(axis=0))[:500]].toarray()
    model = HistGradientBoostingClassifier(
        max_depth=3, max_bins=32, early_stopping=True, random_state=0
    )
    return np.exp(
        cross_val_predict(model, rows, labels, cv=3, method="decision_function")[labels == 0]
    )


def catboost(source: pd.DataFrame, target: pd.DataFrame) -> np.ndarray:
    """As `lightgbm`: out-of-fold odds from four folds, with native categories, stopped early."""
    from catboost import CatBoostClassifier

    rows = pd.concat([source, target[: max(20_000, 2 * len(source))]], ignore_index=True)
    named = list(rows.select_dtypes(exclude="number"))
    rows[named] = rows[named].astype(str)
    labels = (np.arange(len(rows)) >= len(source)).astype(int)
    fold, scores = np.random.default_rng(0).permutation(len(rows)) % 4, np.empty(len(rows))
    for out in (fold == k for k in range(4)):
        model = CatBoostClassifier(
            learning_rate=0.1,
            depth=4,
            cat_features=named,
            max_ctr_complexity=1,
            early_stopping_rounds=15,
            thread_count=1,
            verbose=False,
            allow_writing_files=False,
        )
        model.fit(rows[~out], labels[~out], eval_set=(rows[out], labels[out]))
        scores[out] = model.predict(rows[out], prediction_type="RawFormulaVal", thread_count=1)
    return np.exp(scores[: len(source)])


ALL = {
    "skada": skada,
    "densratio": densratio,
    "logistic": logistic,
    "boosting": boosting,
    "LightGBM": lightgbm,
}
