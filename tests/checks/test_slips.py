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
    with pytest.raises(dratio.InputError, match=r"Column 'x' .*--numeric x"):
        QUICK.fit(pd.DataFrame({"x": cells * 20}), X_target=pd.DataFrame({"x": cells * 20}))


def test_refusals_of_a_mean_name_the_true_cause():
    with pytest.raises(dratio.InputError, match="under the cap"):
        dratio.DensityRatio(max_weight=1.2).fit(SOURCE, X_target=dratio.Margins({"age": 65.0}))
    with pytest.raises(dratio.InputError, match="lie to one side"):
        dratio.DensityRatio().fit(SOURCE, X_target=dratio.Margins({"age": 79.0}))


def test_an_estimate_names_columns_that_it_did_not_weight_on():
    poll = SOURCE.assign(y=RNG.normal(size=300), school=np.arange(300) % 30)
    clustered = dratio.estimate(
        poll, TARGET.assign(school=np.arange(500) % 100), "y", cluster="school"
    )
    margins = dratio.Margins({"side": SOURCE["side"].value_counts()})
    raked = dratio.estimate(poll, margins, "y", columns=["age", "side"])
    for table, name in ((clustered, "'school' marks"), (raked, "'age' has no margin")):
        assert name in " ".join(table.attrs["concerns"]) and table["verdict"].item() == "caution"


def test_a_code_among_the_outcomes_is_named():
    poll = SOURCE.assign(y=np.where(np.arange(300) < 7, -9999, RNG.normal(size=300)))
    table = dratio.estimate(poll, dratio.Margins({"side": {"n": 0.5, "s": 0.5}}), "y")
    assert table["verdict"].item() == "caution" and "7 value(s)" in table.attrs["concerns"][0]


def test_a_covariate_that_copies_the_outcome_is_named():
    y = RNG.normal(size=300)
    study = SOURCE.assign(z=np.arange(300) % 2, y=y, twice=2 * y)
    with pytest.raises(dratio.InputError, match="'twice' all but determines"):
        dratio.effect(study, "z", "y")
    table = dratio.effect(study, "z", "y", columns=[*SOURCE, "twice"])
    assert table["verdict"].item() == "unreliable" and "'twice'" in table.attrs["concerns"][-1]
