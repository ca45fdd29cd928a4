"""What a notebook shows, and scorers for a search with several metrics."""

from html import escape

import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV

import dratio
from tests.uses.events import events

SOURCE, TARGET = events(600, 0)[["pt", "width"]], events(600, 1, pt=0.4)


@pytest.fixture(scope="module")
def model():
    return dratio.DensityRatio(learners=["additive"]).fit(SOURCE, X_target=TARGET)


def shown(value):
    return DisplayFormatter().format(value)[0]["text/html"]


def test_a_fitted_model_shows_its_verdict(model, tmp_path):
    model.save(tmp_path / "m.dratio")
    for each in (model, dratio.load(tmp_path / "m.dratio")):
        assert model.summary().headline in shown(each)
    assert model.summary().headline not in shown(dratio.DensityRatio())


def test_a_report_shows_inline(model, tmp_path):
    report = model.report(tmp_path / "r.html")
    assert f'srcdoc="{escape((tmp_path / "r.html").read_text("utf-8"))}"' in shown(report)


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_with_several_metrics_and_design_weights(model, routing):
    y, design = SOURCE["pt"] ** 2, np.linspace(1, 3, 600)
    folds = [(np.arange(300), np.arange(300, 600))]
    scoring = dratio.weighted_scorer(["neg_mean_absolute_error", "r2"], model)
    with config_context(enable_metadata_routing=routing):
        ridge = Ridge().set_fit_request(sample_weight=True) if routing else Ridge()
        search = GridSearchCV(ridge, {"alpha": [1]}, scoring=scoring, refit="r2", cv=folds)
        search.fit(SOURCE, y, sample_weight=design)
    predicted = Ridge().fit(SOURCE[:300], y[:300], design[:300]).predict(SOURCE[300:])
    error = mean_absolute_error(y[300:], predicted, sample_weight=(design * model.ratio_)[300:])
    assert search.cv_results_["mean_test_neg_mean_absolute_error"] == pytest.approx([-error])
