import dask.array as da
import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import dratio
from dratio import KLIEP, KMM, ULSIF, ClassifierRatio, Ensemble, EnsembleKMM, KDERatio
from tests import oracles

SOURCE, TARGET, RATIO = oracles.shifted(800, 3000, 2)
CHUNKED = da.from_array(TARGET, ((500, 2500), 2))


@pytest.mark.parametrize(
    "model",
    [
        ULSIF(),
        KLIEP(),
        KDERatio(n_components=50),
        ClassifierRatio(),
        ClassifierRatio(LogisticRegression()),
    ],
    ids=repr,
)
def test_a_known_ratio_is_recovered(model):
    model.fit(SOURCE, X_target=CHUNKED)
    assert oracles.relative_error(model.weights_, RATIO) < 0.4
    assert oracles.relative_error(model.predict(SOURCE), RATIO) < 0.4
    assert model.weights_.mean() == pytest.approx(1)


@pytest.mark.parametrize("relative", [0.0, 0.2])
def test_ulsif_is_the_ridge_solution(relative):
    u, v = (oracles.kernel(TARGET[:40], rows, 0.8) for rows in (SOURCE, TARGET))
    square = (1 - relative) * u @ u.T / 800 + relative * v @ v.T / 3000
    theta = np.maximum(np.linalg.solve(square + 0.05 * np.eye(40), v.mean(axis=1)), 0)
    model = ULSIF(
        bandwidth=0.8, alpha=0.05, relative=relative, centers=TARGET[:40], normalize=False
    )
    np.testing.assert_allclose(model.fit(SOURCE, X_target=CHUNKED).weights_, theta @ u, rtol=1e-9)


def test_classifier_odds_are_corrected_for_sizes_and_cross_fitted():
    model = ClassifierRatio(LogisticRegression()).fit(SOURCE, X_target=TARGET)
    assert model._state.fit.factor == pytest.approx(1, abs=0.1)
    forest = ClassifierRatio(RandomForestClassifier(20, min_samples_leaf=3), max_weight=20).fit(
        SOURCE, X_target=TARGET
    )
    # A forest remembers the source rows that it saw, and gives them lower odds.
    assert forest.predict(SOURCE).mean() < 0.8 * forest.weights_.mean()


def test_a_classifier_without_weights_cannot_take_design_weights():
    with pytest.raises(dratio.InputError, match="takes no sample_weight"):
        ClassifierRatio(KNeighborsClassifier()).fit(
            SOURCE, X_target=TARGET, sample_weight=np.arange(800)
        )


class Tilt:
    """A user's own estimator, with no base class."""

    def fit(self, X, X_target):
        self.slope = X_target[:, 0].mean()

    def predict(self, X):
        return np.exp(self.slope * X[:, 0] - self.slope**2 / 2)


class Broken:
    def fit(self, X, X_target):
        self.weights_ = -np.ones(len(X))


def test_a_mix_is_fused_by_size(tmp_path):
    fixed = KMM(bandwidth=1.0, alpha=0.01)
    model = Ensemble([Tilt(), fixed]).fit(SOURCE, X_target=CHUNKED)
    wanted = 0
    for part in (TARGET[:500], TARGET[500:]):
        (own := Tilt()).fit(SOURCE, part)
        wanted += (
            len(part) / 3000 * (own.predict(SOURCE) + fixed.fit(SOURCE, X_target=part).weights_) / 2
        )
    np.testing.assert_allclose(model.weights_, wanted, rtol=1e-6)
    np.testing.assert_allclose(model.predict(SOURCE), wanted, rtol=1e-5)
    with pytest.raises(dratio.InputError, match="holds a Tilt"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_member_that_fails_is_named():
    with pytest.raises(dratio.InputError, match=r"Broken failed on target chunk \d"):
        Ensemble(Broken()).fit(SOURCE, X_target=CHUNKED)


@pytest.mark.parametrize("target", [TARGET, CHUNKED], ids=["dealt", "chunks"])
def test_the_general_ensemble_of_kmm_is_ensemble_kmm(target):
    general, special = Ensemble(KMM()), EnsembleKMM()
    np.testing.assert_allclose(
        general.fit(SOURCE[:150], X_target=target).weights_,
        special.fit(SOURCE[:150], X_target=target).weights_,
        rtol=1e-5,
    )
