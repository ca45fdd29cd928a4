import numpy as np
import pytest
from scipy import stats

from dratio._numerics import screen

RNG = np.random.default_rng(0)
CONTRAST = np.repeat([1 / 2000, -1 / 3000], [2000, 3000])
IS_FIRST = CONTRAST > 0


def test_a_column_of_two_values_has_the_square_of_welchs_t():
    column = 1.0 * (RNG.random(5000) < np.where(IS_FIRST, 0.5, 0.45))
    wanted = stats.ttest_ind(column[IS_FIRST], column[~IS_FIRST], equal_var=False).statistic ** 2
    found = screen.strengths(column[:, None], np.array([0]), CONTRAST)
    assert found == pytest.approx(wanted, rel=0.03)


def test_shifts_of_every_kind_beat_chance_and_idle_columns_do_not():
    rows = np.hstack([RNG.normal(size=(5000, 30)), RNG.integers(12, size=(5000, 30))])
    rows[IS_FIRST, 0] += 0.4
    rows[IS_FIRST, 1] *= 1.25
    rows[:100, 2] = np.nan
    rows[:200, 30] = 3
    levels = np.repeat([0, 12], 30)
    found = screen.strengths(rows, levels, CONTRAST)
    assert list(screen.strongest(found, 0, 60)) == [0, 1, 2, 30]
    np.testing.assert_allclose(screen.strengths(rows[:, ::-1], levels[::-1], CONTRAST), found[::-1])
