import pickle

import numpy as np
import pytest
from scipy import sparse

from dratio import OverlapWarning
from dratio._data.support import Reach
from tests import oracles
from tests.checks.tables import checked


def reach_of(source, target):
    state = checked(source, target)._state
    return pickle.loads(pickle.dumps(Reach.of(state.evidence.source.kept().rows, state.encoding)))


def test_far_rows_are_flagged_and_their_column_named():
    source, target, _ = oracles.shifted(300, 900)
    reach, rows = reach_of(source, target), np.random.default_rng(1).normal(size=(50_000, 3))
    rows[[5, 9], 2], rows[11, 0] = (12, -100), np.nan
    for given in (rows, sparse.csr_array(rows)):
        far = reach.first_far_column(given)
        assert np.flatnonzero(far >= 0).tolist() == [5, 9]
        with pytest.warns(OverlapWarning, match="2 of the 50,000 rows lie far .* in '2', "):
            reach.warn_of(far)


def test_long_tails_and_rare_values_are_seldom_flagged():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.lognormal(0, 1.5, 20_000), rng.random(20_000) < 0.001]
    assert np.mean(reach_of(rows[:500], rows[500:1000]).first_far_column(rows) >= 0) < 0.001
