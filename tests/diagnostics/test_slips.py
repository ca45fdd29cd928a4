"""Slips in the data that must not pass in silence."""

import numpy as np
import pandas as pd
import pytest

import dratio

RNG = np.random.default_rng(0)
SOURCE, TARGET = (
    pd.DataFrame({"age": RNG.integers(18, 80, rows), "side": RNG.choice(["n", "s"], rows)})
    for rows in (300, 500)
)
QUICK = dratio.KMM(bandwidth="median", alpha=0.1)


@pytest.mark.parametrize("rows", [1, 7, 35])
def test_a_code_for_missing_is_named_however_common(rows):
    coded = SOURCE.assign(age=np.where(np.arange(300) < rows, -9999, SOURCE["age"]))
    assert "'age' of the source has an outlier: -9" in str(
        QUICK.fit(coded, X_target=TARGET).summary()
    )


def test_a_tiny_target_cannot_show_that_nothing_shifted():
    summary = QUICK.fit(SOURCE, X_target=TARGET[:3]).summary()
    assert summary.verdict == "caution" and "target is worth only 3 rows" in str(summary)


def test_a_mistyped_percentage_is_no_total():
    with pytest.raises(dratio.InputError, match="percentages of 'side' sum to 55"):
        dratio.Margins({"side": {"n": 50, "s": 5}, "age": {"18-39": 40, "40+": 60}})


@pytest.mark.parametrize("cells", [["5%", "7", "12%"], ["$1200", "\u20ac300", "$25"]])
def test_mixed_units_are_named(cells):
    with pytest.warns(dratio.DratioWarning, match="'x' mixes units"):
        QUICK.fit(pd.DataFrame({"x": cells * 20}), X_target=pd.DataFrame({"x": cells * 20}))


def test_refusals_of_a_mean_name_the_true_cause():
    with pytest.raises(dratio.InputError, match="under the cap"):
        dratio.DensityRatio(max_weight=1.2).fit(SOURCE, X_target=dratio.Margins({"age": 65.0}))
    with pytest.raises(dratio.InputError, match="lie to one side"):
        dratio.DensityRatio().fit(SOURCE, X_target=dratio.Margins({"age": 79.0}))
