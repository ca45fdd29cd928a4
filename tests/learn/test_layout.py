import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dratio._core.arrays import dense
from dratio._core.layout import Layout


@given(seed=st.integers(0, 99), levels=st.sampled_from([3, 2000]))
def test_codes_and_features_agree(seed, levels):
    rng = np.random.default_rng(seed)
    layout = Layout(np.array([0, levels, 0]), np.array([True, True, False]), np.array([7.0, 0, 0]))
    rows = np.column_stack([rng.normal(size=30), rng.integers(-1, 3, 30), 1e9 + rng.random(30)])
    rows[:, :2][rng.random((30, 2)) < 0.2] = np.nan
    by_hand = np.column_stack(
        [
            np.nan_to_num(rows[:, 0], nan=7.0),
            np.isnan(rows[:, 0]),
            rows[:, [1]] == np.arange(levels),
            np.isnan(rows[:, 1]),
            rows[:, 2],
        ]
    )
    features, weights = layout.expand(rows), rng.random(30)
    assert isinstance(features, np.ndarray) == (levels == 3)
    np.testing.assert_array_equal(dense(features), by_hand)
    np.testing.assert_array_equal(layout.compact(features), rows)
    mean = np.average(by_hand, axis=0, weights=weights)
    variance = np.average((by_hand - mean) ** 2, axis=0, weights=weights)
    np.testing.assert_allclose(
        layout.moments(rows, weights), [mean, variance], rtol=1e-5, atol=1e-12
    )
