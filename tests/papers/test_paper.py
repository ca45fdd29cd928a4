import dask.array as da
import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import pdist

import dratio
from dratio import KMM, EnsembleKMM
from tests import oracles

SOURCE, TARGET, _ = oracles.shifted(120, 1200, 8)
WIDTH = np.median(pdist(SOURCE))


def by_nnls(target):
    """The paper's QP by another solver. Its cap and its band on the mean are slack here."""
    lower = np.linalg.cholesky(oracles.kernel(SOURCE, SOURCE, WIDTH))
    kappa = len(SOURCE) * oracles.kernel(SOURCE, target, WIDTH).mean(axis=1)
    return nnls(lower.T, np.linalg.solve(lower, kappa))[0]


@pytest.mark.parametrize("solver", ["auto", "active_set", "osqp"])
def test_kmm_is_the_centralised_optimum(solver):
    model = KMM.paper(solver=solver).fit(SOURCE, X_target=da.from_array(TARGET, chunks=(170, 3)))
    np.testing.assert_allclose(model.weights_, by_nnls(TARGET), atol=1e-3)
    assert (model.bandwidth_, model.mean_tol_) == pytest.approx((WIDTH, 1 - 120**-0.5))
    assert model.diagnostics_["residual"] < 1e-6


def test_the_ensemble_is_the_size_weighted_sum():
    sizes = (100, 0, 700, 400)
    model = EnsembleKMM.paper().fit(SOURCE, X_target=da.from_array(TARGET, chunks=(sizes, 8)))
    each = np.array([by_nnls(part) for part in np.split(TARGET, [100, 800])])
    shares = np.array([100, 700, 400]) / 1200
    np.testing.assert_allclose(model.weights_, shares @ each, atol=1e-4)
    np.testing.assert_allclose(
        model.diagnostics_["weight_spread"],
        np.sqrt(shares @ (each - shares @ each) ** 2),
        atol=1e-4,
    )
    assert list(model.diagnostics_["member"]) == [0, 2, 3]
    assert model.diagnostics_["bound_ensemble"] < model.diagnostics_["bound_centralised"]


def test_members_follow_the_seed_and_not_the_layout():
    model = EnsembleKMM.paper().fit(SOURCE, X_target=TARGET)
    assert list(model.diagnostics_["member_rows"]) == [60] * 20
    chunked = EnsembleKMM.paper(n_members=20).fit(
        SOURCE, X_target=da.from_array(TARGET, chunks=(77, 8))
    )
    np.testing.assert_allclose(chunked.weights_, model.weights_, atol=1e-8)
    assert not np.allclose(
        EnsembleKMM.paper(random_state=1).fit(SOURCE, X_target=TARGET).weights_, model.weights_
    )
    assert EnsembleKMM.paper().fit(SOURCE, X_target=TARGET[:160]).n_members_ == 3


@pytest.mark.parametrize(
    "model", [KMM.paper(), EnsembleKMM.paper(), EnsembleKMM.paper(n_members=5)]
)
def test_the_target_is_read_once(model):
    reads = []

    def counting(block):
        reads.append(len(block))
        return block

    model.fit(
        SOURCE,
        X_target=da.from_array(TARGET, chunks=(300, 8)).map_blocks(counting, meta=TARGET[:0]),
    )
    assert reads == [300] * 4


def test_a_sorted_target():
    ordered = da.from_array(TARGET[TARGET[:, 0].argsort()], chunks=(200, 8))
    np.testing.assert_allclose(
        KMM.paper().fit(SOURCE, X_target=ordered).weights_, by_nnls(TARGET), atol=1e-4
    )
    by_size = da.from_array(TARGET[np.abs(TARGET[:, 3]).argsort()], chunks=(200, 8))
    cases = EnsembleKMM.paper(), EnsembleKMM(), dratio.Ensemble(dratio.ULSIF())
    for model, target in [*((model, ordered) for model in cases), (EnsembleKMM.paper(), by_size)]:
        weights = model.fit(SOURCE, X_target=target).weights_
        assert "assigned at random" in model.notes_[0]
        assigned = model.set_params(n_members=6).fit(SOURCE, X_target=target)
        np.testing.assert_allclose(weights, assigned.weights_)
    assert EnsembleKMM.paper(n_members=6).fit(SOURCE, X_target=ordered).n_members_ == 6


@pytest.mark.parametrize(
    "settings", [{"penalty": None}, {"penalty": None, "solver": "osqp"}, {}, {"solver": "osqp"}]
)
def test_an_iteration_limit_names_the_chunk(settings):
    with pytest.raises(dratio.SolverError, match=r"target chunk 0 and 3 more.*max_iter"):
        EnsembleKMM(max_iter=1, **settings).fit(
            SOURCE, X_target=da.from_array(TARGET, chunks=(300, 8))
        )


def test_a_source_too_large_for_its_gram_matrix_is_refused():
    for model in (KMM.paper(), KMM(rank=None)):
        with pytest.raises(dratio.InputError, match=r"200,000 source rows takes 298.02 GiB"):
            model.fit(np.zeros((200_000, 8)), X_target=TARGET)


def test_paper_cannot_predict():
    with pytest.raises(dratio.InputError, match=r"paper\(\)"):
        KMM.paper().fit(SOURCE, X_target=TARGET).predict(SOURCE)
