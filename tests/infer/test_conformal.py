import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio


@pytest.fixture(scope="module")
def fitted():
    """The noise grows with x, and the target lies at larger x."""
    rng = np.random.default_rng(0)
    source, target = rng.normal(0, 1, (1500, 1)), rng.normal(0.7, 0.8, (4000, 1))
    scores = [np.abs(rng.normal(0, np.exp(x[:, 0]))) for x in (source, target)]
    return dratio.KMM(bandwidth=1.5, alpha=1e-3).fit(source, X_target=target), target, *scores


def test_each_threshold_is_the_weighted_quantile_with_its_own_weight_at_infinity(fitted):
    model, target, scores, _ = fitted
    expected = [
        np.quantile([*scores, np.inf], 0.8, weights=[*model.weights_, own], method="inverted_cdf")
        for own in model.predict(target[:30])
    ]
    assert model.conformal(scores, target[:30], 0.8).tolist() == expected


def test_it_covers_where_no_weights_do_not(fitted):
    model, target, scores, new_scores = fitted
    assert (new_scores <= np.quantile(scores, 0.9)).mean() < 0.82
    assert (new_scores <= model.conformal(scores, target)).mean() == pytest.approx(0.9, abs=0.025)


def test_infinite_thresholds_are_counted(fitted):
    model, target, scores, _ = fitted
    ratio = model.predict(target)
    count = (ratio / (ratio + model.weights_.sum()) > 0.001).sum()
    with pytest.warns(dratio.DratioWarning, match=f"{count:,} of 4,000 rows get an infinite"):
        assert 0 < np.isinf(model.conformal(scores, target, 0.999)).sum() == count < 4000
    with pytest.warns(dratio.DratioWarning, match="sampled from the fit's target"):
        model.conformal(scores, da.from_array(target), 0.999)


def test_it_is_lazy_and_keeps_labels(fitted):
    model, target, scores, _ = fitted
    frame = pd.DataFrame(target[:90], index=range(100, 190))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        array = model.conformal(scores, da.from_array(target[:90], 40))
        series = model.conformal(scores, dd.from_pandas(frame, 2))
    eager = model.conformal(pd.Series(scores), frame)
    pd.testing.assert_series_equal(series.compute(), eager)
    assert (
        array.compute().tolist() == eager.tolist() == model.conformal(scores, target[:90]).tolist()
    )


@pytest.mark.parametrize(
    ("scores", "level", "message"),
    [
        (np.ones(7), 0.9, "each of the 1500 source rows"),
        (np.full(1500, np.nan), 0.9, "row 0 is NaN"),
        (["a"] * 1500, 0.9, "must be numbers"),
        (np.ones(1500), 90, "level=90"),
    ],
)
def test_bad_input_is_refused(fitted, scores, level, message):
    with pytest.raises(dratio.InputError, match=message):
        fitted[0].conformal(scores, fitted[1], level)


@pytest.mark.parametrize("with_rows", [False, True])
def test_margins_give_thresholds_too(with_rows):
    """Nine tenths of the target has scores from 100 to 199."""
    source = pd.DataFrame({"kind": np.repeat(["a", "b"], 100), "x": np.arange(200) % 2})
    margins = dratio.Margins({"kind": {"a": 0.1, "b": 0.9}}, source[["x"]] if with_rows else None)
    model = dratio.DensityRatio().fit(source, X_target=margins)
    found = model.conformal(np.arange(200), dd.from_pandas(source, 2), 0.55).compute()
    assert found.tolist() == pytest.approx([150] * 200, abs=1)
