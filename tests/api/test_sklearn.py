import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dratio
from dratio import KMM, ImportanceWeighted
from tests import oracles

SOURCE, TARGET, _ = oracles.shifted(300, 900, 1, 1.0)
Y, TARGET_Y = SOURCE[:, 0] ** 2, TARGET[:, 0] ** 2
FIXED = {"bandwidth": 2.0, "alpha": 0.1}


class OwnTarget:
    """scikit-learn's checks pass no target, so the source serves as one."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(
            X, y, X_target=X, sample_weight=sample_weight, target_weight=sample_weight
        )


def with_own_target(kind):
    name = f"Checked{kind.__name__}"
    globals()[name] = type(name, (OwnTarget, kind), {"__module__": __name__})
    return globals()[name]


FOR_ALL = {
    "check_fit1d": "One-dimensional input means one feature, and is not an error.",
    "check_n_features_in_after_fitting": "A wrong width is refused, but in other words.",
}
FOLDS = {"check_fit2d_1sample": "One row is refused as too few for the folds, in other words."}
RESAMPLING = "Random choices of rows differ between weighted rows and repeated ones."
SAMPLED = {
    f"check_sample_weight_equivalence_on_{kind}_data": RESAMPLING for kind in ("dense", "sparse")
}
RESCALED = dict.fromkeys(
    SAMPLED, "Weights have mean 1, so repeating rows weakens a ridge and they do not."
)
CHECKED = [
    (with_own_target(KMM)(**FIXED), {}),
    (with_own_target(dratio.EnsembleKMM)(**FIXED), {}),
    (with_own_target(dratio.ULSIF)(**FIXED), SAMPLED),
    (with_own_target(dratio.KLIEP)(bandwidth=2.0), SAMPLED),
    (with_own_target(dratio.KDERatio)(bandwidth=2.0), {}),
    (with_own_target(dratio.ClassifierRatio)(cv=2), SAMPLED | FOLDS),
    (with_own_target(dratio.Ensemble)(KMM(**FIXED)), {}),
    (with_own_target(ImportanceWeighted)(Ridge(), KMM(**FIXED)), RESCALED),
    (dratio.SparseKDE(bandwidth=1.0), {}),
]


@pytest.mark.filterwarnings(
    "ignore::dratio.DratioWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
@pytest.mark.parametrize(
    "model, exceptions", CHECKED, ids=[type(model).__name__ for model, _ in CHECKED]
)
def test_scikit_learns_checks(model, exceptions):
    results = check_estimator(model, expected_failed_checks=FOR_ALL | exceptions, on_fail=None)
    assert {
        r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"
    } == {}


def test_weights_improve_a_wrong_model_on_the_target():
    weighted = ImportanceWeighted(make_pipeline(StandardScaler(), LinearRegression())).fit(
        SOURCE, Y, X_target=TARGET
    )
    assert (
        weighted.score(TARGET, TARGET_Y)
        > 0.3
        > LinearRegression().fit(SOURCE, Y).score(TARGET, TARGET_Y)
    )
    assert not hasattr(weighted, "predict_proba") and hasattr(
        ImportanceWeighted(LogisticRegression()), "predict_proba"
    )


def test_a_model_without_weights_is_an_error():
    with pytest.raises(dratio.InputError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        ImportanceWeighted(make_pipeline(StandardScaler(), KNeighborsRegressor())).fit(
            SOURCE, Y, X_target=TARGET
        )


def test_a_pipeline_transforms_the_target_too():
    steps = [("scale", StandardScaler()), ("model", ImportanceWeighted(LinearRegression()))]
    with config_context(enable_metadata_routing=True):
        pipeline = Pipeline(steps, transform_input=["X_target"]).fit(
            10 * SOURCE, Y, X_target=10 * TARGET
        )
    source, target = pipeline[0].transform(10 * SOURCE), pipeline[0].transform(10 * TARGET)
    wanted = dratio.DensityRatio().fit(source, X_target=target).weights_
    np.testing.assert_allclose(pipeline[-1].weighter_.weights_, wanted, rtol=1e-5)


def test_a_search_with_the_weighted_scorer():
    weighter = KMM().fit(SOURCE, X_target=TARGET)
    scorer = dratio.weighted_scorer("neg_mean_squared_error", weighter)
    plain = Ridge().fit(SOURCE, Y)
    assert scorer(plain, SOURCE, Y) == pytest.approx(
        -np.average((plain.predict(SOURCE) - Y) ** 2, weights=weighter.weights_), rel=1e-5
    )
    search = GridSearchCV(
        ImportanceWeighted(Ridge(), KMM(bandwidth=2.0, alpha=0.01)),
        {"estimator__alpha": [1, 1e6]},
        scoring=scorer,
        cv=3,
    )
    assert search.fit(SOURCE, Y, X_target=TARGET).best_params_ == {"estimator__alpha": 1}


class Recorder(Ridge):
    def fit(self, X, y, sample_weight=None, eval_set=None):
        self.seen_ = sample_weight, eval_set
        return super().fit(np.nan_to_num(X), y, sample_weight)

    def predict(self, X, offset=0):
        return super().predict(X) + offset


def test_arguments_missing_values_and_a_power_reach_the_model():
    source = np.where(np.arange(300)[:, None] % 50, SOURCE, np.nan)
    model = ImportanceWeighted(Recorder(), KMM(**FIXED), power=0.5)
    weights, eval_set = model.fit(source, Y, X_target=TARGET, eval_set="own").estimator_.seen_
    roots = np.sqrt(model.weighter_.weights_)
    np.testing.assert_allclose(weights, roots / roots.mean())
    assert eval_set == "own" and model.predict(TARGET, offset=1e6).min() > 1e5
    again = ImportanceWeighted(Recorder(), model.weighter_, power=0.5).fit(source, Y)
    np.testing.assert_allclose(again.estimator_.seen_[0], weights, rtol=1e-5)


def test_the_power_leaves_the_users_own_weights_whole():
    model, own = ImportanceWeighted(Recorder(), KMM(**FIXED), power=0), np.arange(300) % 3
    model.fit(SOURCE, Y, X_target=TARGET, sample_weight=own)
    np.testing.assert_allclose(model.estimator_.seen_[0], own)


@pytest.mark.parametrize(
    "wrap, inner",
    [
        (lambda m: VotingRegressor([("a", m)]), lambda m: m.estimators_[0]),
        (lambda m: StackingRegressor([("a", m)]), lambda m: m.estimators_[0]),
        (lambda m: TransformedTargetRegressor(make_pipeline(m)), lambda m: m.regressor_[-1]),
    ],
)
def test_models_made_of_models_get_the_weights(wrap, inner):
    model = ImportanceWeighted(wrap(Recorder()), KMM(**FIXED)).fit(SOURCE, Y, X_target=TARGET)
    np.testing.assert_allclose(inner(model.estimator_).seen_[0], model.weighter_.weights_)
    with pytest.raises(dratio.InputError, match="takes no sample_weight"):
        ImportanceWeighted(wrap(KNeighborsRegressor())).fit(SOURCE, Y, X_target=TARGET)


def test_a_search_reuses_a_fitted_weighter(monkeypatch):
    weighter = KMM(**FIXED).fit(SOURCE, X_target=TARGET)
    with pytest.warns(dratio.DratioWarning, match="fitted again"):
        ImportanceWeighted(Ridge(), weighter).fit(SOURCE, Y, X_target=TARGET)
    monkeypatch.setattr(KMM, "fit", lambda *_, **__: pytest.fail("fitted again"))
    search = GridSearchCV(ImportanceWeighted(Recorder(), weighter), {"estimator__alpha": [1, 9]})
    seen = search.fit(SOURCE, Y).best_estimator_.estimator_.seen_[0]
    np.testing.assert_allclose(seen, weighter.weights_, rtol=1e-5)
    with pytest.raises(dratio.InputError, match="fitted already"):
        GridSearchCV(search.estimator, {"weighter__alpha": [1]}, error_score="raise").fit(SOURCE, Y)


def test_a_weighter_that_was_saved_without_its_rows_is_reused(tmp_path):
    weighter = dratio.ClassifierRatio().fit(SOURCE, X_target=TARGET)
    weighter.save(tmp_path / "m.dratio", rows=False)
    model = clone(ImportanceWeighted(Recorder(), dratio.load(tmp_path / "m.dratio")))
    ratio = weighter.predict(SOURCE)
    np.testing.assert_allclose(model.fit(SOURCE, Y).estimator_.seen_[0], ratio / ratio.mean())
