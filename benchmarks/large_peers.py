"""Boosting on all rows, with settings that suit millions of them. Each stops on a tenth."""

import numpy as np
import pandas as pd


def _labelled(source: pd.DataFrame, target: pd.DataFrame):
    rows = pd.concat([source, target], ignore_index=True)
    labels = np.repeat([0, 1], [len(source), len(target)])
    return rows, labels, np.random.default_rng(0).random(len(rows)) < 0.1


def lightgbm(source: pd.DataFrame, target: pd.DataFrame) -> np.ndarray:
    import lightgbm as lgb

    rows, labels, out = _labelled(source, target)
    settings = {
        "objective": "binary",
        "num_leaves": 31,
        "lambda_l2": 20,
        "min_sum_hessian_in_leaf": 50,
        "num_threads": 1,
        "verbose": -1,
    }
    training = lgb.Dataset(rows[~out], labels[~out])
    held_out = lgb.Dataset(rows[out], labels[out], reference=training)
    stop = lgb.early_stopping(20, verbose=False)
    model = lgb.train(settings, training, 5000, [held_out], callbacks=[stop])
    return np.exp(model.predict(source, raw_score=True, num_threads=1))


def catboost(source: pd.DataFrame, target: pd.DataFrame) -> np.ndarray:
    from catboost import CatBoostClassifier

    rows, labels, out = _labelled(source, target)
    model = CatBoostClassifier(
        iterations=2000,
        learning_rate=0.2,
        l2_leaf_reg=20,
        cat_features=list(rows.select_dtypes("category")),
        max_ctr_complexity=1,
        early_stopping_rounds=20,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(rows[~out], labels[~out], eval_set=(rows[out], labels[out]))
    return np.exp(model.predict(source, prediction_type="RawFormulaVal", thread_count=1))


def hep_ml(source: pd.DataFrame, target: pd.DataFrame, target_weight: np.ndarray) -> np.ndarray:
    from hep_ml.reweight import GBReweighter

    options = {"subsample": 0.4, "random_state": 0}
    model = GBReweighter(100, 0.2, max_depth=4, min_samples_leaf=500, gb_args=options)
    return model.fit(source, target, target_weight=target_weight).predict_weights(source)
