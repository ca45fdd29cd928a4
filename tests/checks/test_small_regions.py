"""The verdict sees a small region that is far off, and does not cry wolf."""

import numpy as np
import pandas as pd
import pytest

import dratio
from tests.fine_structure import decays


def test_a_narrow_peak_is_a_concern_only_if_the_weights_miss_it():
    source, target = (decays(20_000, k)[["mass", "x"]] for k in (False, True))
    model = dratio.DensityRatio().fit(source, X_target=target)
    assert model.summary().verdict == "good"
    found = dratio.DensityRatio(max_weight=3.0).fit(source, X_target=target).summary()
    assert found.verdict == "caution" and found.concerns[0].startswith("The rows where mass")


@pytest.mark.parametrize(("rows", "columns"), [(5000, 1), (10_000, 2), (20_000, 3)])
def test_a_region_with_few_source_rows_is_thin_and_not_empty(rows, columns):
    rng, thin = np.random.default_rng(0), 36 / rows
    middle = (1 - 100 * thin - 0.01 * (1 - thin)) / 1.13
    shares = np.array([1 - thin - middle, middle, thin])

    def sample(shares):
        table = rng.random((rows, columns))
        table[:, 0] += np.repeat(
            np.arange(3), np.diff(np.rint(rows * np.cumsum([0, *shares]))).astype(int)
        )
        return table

    model = dratio.DensityRatio().fit(sample(shares), X_target=sample(shares * [0.01, 1.14, 100]))
    found = model.summary()
    assert model.diagnostics_["uncovered_share"] < 0.05
    assert found.verdict == "caution" and "effective sample size" in found.concerns[0]


def trial(seed, apart=0.0):
    rng, school = np.random.default_rng(seed), np.repeat(np.arange(40), 30)
    treated = (rng.permutation(40) < 20)[school]
    funding, age = rng.normal(size=40)[school], rng.normal(size=1200) + apart * treated
    score = treated + funding + 0.3 * age + rng.normal(0, 0.3, 40)[school] + rng.normal(size=1200)
    return pd.DataFrame(
        {"school": school, "treated": treated, "funding": funding, "age": age, "score": score}
    )


@pytest.mark.parametrize("estimand", ["ATT", "ATE", "ATO"])
def test_the_checks_of_a_randomised_trial_count_its_schools(estimand):
    for seed in range(3):
        found = dratio.effect(trial(seed), "treated", "score", estimand, cluster="school")
        assert found["verdict"].item() in ("no shift", "good") and not found.attrs["concerns"]
        assert found["low"].item() < 1 < found["high"].item()


def test_pupils_who_differ_between_the_arms_are_still_weighted():
    found = dratio.effect(trial(0, apart=0.6), "treated", "score", "ATT", cluster="school")
    assert found["verdict"].item() == "good" and found["low"].item() < 1 < found["high"].item()


def test_a_trial_may_have_only_a_covariate_of_the_school():
    found = dratio.effect(trial(1).drop(columns="age"), "treated", "score", cluster="school")
    assert found["verdict"].item() in ("no shift", "good")
