import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import KMM, DratioWarning, InputError, Margins
from dratio._data.targets import bands
from dratio._data.targets.margins import read_margins

SEX = {"f": 0.52, "m": 0.48}
EDUC = {"none": 0.2, "school": 0.5, "college": 0.3}
AGE = {"18-39": 0.35, "40-64": 0.45, "65+": 0.2}


@pytest.fixture(scope="module")
def poll():
    rng, n = np.random.default_rng(0), 400
    return pd.DataFrame(
        {
            "sex": rng.choice(list(SEX), n, p=[0.65, 0.35]),
            "educ": rng.choice(list(EDUC), n, p=[0.1, 0.4, 0.5]),
            "age": rng.uniform(18, 80, n),
            "income": rng.lognormal(10, 0.5, n),
            "voted": rng.choice(["yes", "no"], n),
            "w": rng.uniform(5, 30, n),
        }
    )


def raked(frame, margins, weights):
    """Iterative proportional fitting, as the textbook has it."""
    for _ in range(20):
        for name, shares in margins.items():
            weights = (
                weights * frame[name].map(shares) / weights.groupby(frame[name]).transform("sum")
            )
    return (weights / weights.mean()).to_numpy()


def shares(column, model):
    return (pd.Series(model.weights_).groupby(np.asarray(column)).sum() / len(column)).to_dict()


@pytest.mark.parametrize("estimator", [KMM(), dratio.ULSIF(), dratio.Ensemble(KMM())])
def test_margins_alone_are_raking_from_the_design_weights(poll, estimator):
    totals = {level: 5e6 * share for level, share in EDUC.items()}
    margins = Margins({"sex": SEX, "educ": totals, "age": AGE})
    model = estimator.fit(poll, X_target=margins, sample_weight="w")
    banded = poll.assign(age=pd.cut(poll["age"], [18, 40, 65, 99], right=False, labels=list(AGE)))
    expected = raked(banded.astype({"age": str}), {"sex": SEX, "educ": EDUC, "age": AGE}, poll["w"])
    np.testing.assert_allclose(model.weights_, expected, 1e-8)


def test_crossed_margins_means_and_truths_are_met_and_the_model_predicts(poll, tmp_path):
    crossed = {(s, e): SEX[s] * EDUC[e] for s in SEX for e in EDUC}
    given = {("sex", "educ"): crossed, "income": 27000, "voted": {"Yes": 60, "No": 40}, "Sex": SEX}
    model = KMM().fit(dd.from_pandas(poll, npartitions=3), X_target=Margins(given))
    found = shares(poll["sex"] + poll["educ"], model)
    assert found == pytest.approx({s + e: share for (s, e), share in crossed.items()})
    assert np.average(poll["income"], weights=model.weights_) == pytest.approx(27000)
    assert shares(poll["voted"], model)["yes"] == pytest.approx(0.6)
    assert model.diagnostics_["margin_after"].sel(margin="income") == pytest.approx(27000)
    model.save(tmp_path / "m.dratio")
    np.testing.assert_allclose(dratio.load(tmp_path / "m.dratio").predict(poll), model.ratio_)


def test_gaps_are_a_level_and_do_not_count_in_a_mean(poll):
    holed = poll.assign(
        sex=poll["sex"].mask(poll.index < 20), age=poll["age"].mask(poll.index > 380)
    )
    assert KMM().fit(holed, X_target=Margins({"sex": SEX})).weights_[:20].sum() == pytest.approx(20)
    model = KMM().fit(holed, X_target=Margins({"sex": {"f": 0.5, "m": 0.4, None: 0.1}, "age": 45}))
    assert model.diagnostics_["mean_before"].sel(feature="age") == pytest.approx(
        holed["age"].mean()
    )
    assert model.weights_[:20].sum() == pytest.approx(40)
    assert np.average(holed["age"][:381], weights=model.weights_[:381]) == pytest.approx(45)


def test_margins_beside_rows_are_exact_even_for_a_column_that_the_rows_lack(poll, tmp_path):
    source = poll[["age", "sex", "educ"]]
    rows = source.sample(1500, replace=True, weights=poll["age"], random_state=0)[["age", "sex"]]
    model = KMM().fit(source, X_target=Margins({"sex": SEX, "educ": EDUC}, rows=rows))
    assert shares(poll["sex"], model) == pytest.approx(SEX)
    assert shares(poll["educ"], model) == pytest.approx(EDUC)
    gap = rows["age"].mean() - np.average(poll["age"], weights=model.weights_)
    assert abs(gap) < 0.3 * (rows["age"].mean() - poll["age"].mean())
    model.save(tmp_path / "m.dratio")
    np.testing.assert_allclose(
        dratio.load(tmp_path / "m.dratio").predict(source), model.ratio_, 1e-5
    )


def test_rounded_shares_are_rescaled_and_brought_into_line(poll):
    crossed = {(s, e): round(SEX[s] * EDUC[e] + 0.0004 * (s == "f"), 4) for s in SEX for e in EDUC}
    crossed["m", "none"] -= 0.0011
    model = KMM().fit(poll, X_target=Margins({"sex": SEX, ("sex", "educ"): crossed}))
    assert shares(poll["sex"], model) == pytest.approx(SEX)
    assert [line for line in model.notes_ if "rescaled" in line or "into line" in line]


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ({"sex": {"f": 0.5, "m": 0.4}}, "shares of 'sex' sum to 0.9.*'m' 0.4"),
        ({"sex": {"f": 50, "m": 45}}, "percentages of 'sex' sum to 95"),
        (
            {"sex": {"f": 500, "m": 500}, "voted": {"yes": 700, "no": 400}},
            "'sex' sums to 1,000, and 'voted' to 1,100",
        ),
        (
            {"educ": {"none": 0.2, "school": 0.5, "colege": 0.3}},
            "'educ' has the level 'colege'.*'college'. Spell",
        ),
        ({"educ": {"school": 0.5, "college": 0.5}}, "'educ' omits 'none', which the source has"),
        ({"sex": {"f": 0.5, "m": 0.4, "x": 0.1}}, "'sex' gives 10.00% to 'x'.*no rows"),
        ({"age": {"18-39": 0.5, "65+": 0.5}}, "'age' has no band for 167.*from 39.0"),
        ({"age": {"18-50": 0.5, "40+": 0.5}}, "'18-50' and '40\\+' overlap"),
        ({"age": {"young": 0.5, "old": 0.5}}, "'age' holds numbers.*'young'"),
        (
            {"age": 200},
            "'age' a mean of 200, but the source.s values lie to one side of that, from 18",
        ),
        ({"sex": 0.5}, "mean of 'sex'.*categories"),
        ({"gender": SEX}, "no column 'gender'"),
        ({"sex": {"f": -1, "m": 2}}, "'sex' has the value -1 for 'f'"),
        ({("sex", "voted"): {"f": 1.0}}, "Give 2 levels together"),
        (
            {("sex", "voted"): {("f", "yes"): 0.3, ("f", "no"): 0.3, ("m", "no"): 0.4}},
            "'sex x voted' omits 'm x yes'",
        ),
        (
            {"sex": SEX, ("sex", "voted"): {(s, v): 0.25 for s in SEX for v in ("yes", "no")}},
            "disagree about '[fm]' of 'sex'",
        ),
        ({"age": 75, "Age": AGE}, "margins cannot all be met, because of 'age'"),
        ({}, "empty"),
    ],
)
def test_faulty_margins_are_refused_by_variable_and_level(poll, margins, message):
    with pytest.raises(InputError, match=message):
        KMM().fit(poll, X_target=Margins(margins))


def test_what_has_no_effect_or_no_weight_is_said(poll):
    with pytest.warns(DratioWarning, match="'bandwidth' had no effect"):
        KMM(bandwidth=2.0).fit(poll, X_target=Margins({"sex": SEX}))
    with pytest.warns(DratioWarning, match="gives 0 to 'none'"):
        model = KMM().fit(poll, X_target=Margins({"educ": EDUC | {"none": 0, "school": 0.7}}))
    assert model.weights_[poll["educ"] == "none"].max() < 1e-6


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["under 18", "18 to 29", "30\u201364 years", "65 and over"], [17.9, 29.5, 30, 65]),
        (["0-10", "10-20", "20-30"], [0, 10, 30]),
        (["<= $24,999", "$25,000-$49,999", "50k+"], [24999.5, 25000, 50000]),
        (["(-inf, 0]", "(0, 1.5)", "[1.5, inf)"], [0, 1.4, 1.5]),
        (["-0.5", "0.1", "-10--5"], [-0.5, np.float32(0.1), -7]),
    ],
)
def test_each_value_lies_in_its_own_band(labels, values):
    lows, highs = bands.edges("x", labels)
    column = np.array(values, float)[:, None]
    np.testing.assert_array_equal((lows <= column) & (column <= highs), np.eye(len(labels)))


@pytest.mark.parametrize(
    "text",
    [
        "variable,level,value\nsex,f,0.52\nsex,m,0.48\nincome,,27000\n"
        "sex x voted,f x yes,260\nsex x voted,f x no,260\nsex x voted,m x yes,100\n"
        "sex x voted,m x no,380\n",
        'Variable,Category,Share\nsex,f,52%\n,m,48%\n,Total,100%\n\nincome,mean,"27,000"\n'
        "sex:voted,f:yes,26%\n,f:no,26%\n,m:yes,10%\n,m:no,38%\n",
        "variable;level;value\nsex;f;0,52\nsex;m;0,48\nincome;mean;27000\n"
        "sex*voted;f*yes;0,26\nsex*voted;f*no;0,26\nsex*voted;m*yes;0,1\nsex*voted;m*no;0,38\n",
    ],
)
def test_a_file_is_read_as_people_type_it(text, tmp_path):
    (tmp_path / "m.csv").write_text(text)
    margins = read_margins(tmp_path / "m.csv")
    sex, crossed = margins.tables
    assert margins.means == {"income": 27000}
    assert dict(zip(sex.cells, sex.values, strict=True)) == pytest.approx(
        {("f",): 0.52, ("m",): 0.48}
    )
    assert crossed.variables == ("sex", "voted") and crossed.cells[2] == ("m", "yes")
    np.testing.assert_allclose(crossed.values, [0.26, 0.26, 0.1, 0.38])


def test_a_raked_mean_has_the_standard_error_of_stratified_sampling(poll):
    y = 5.0 * (poll["educ"] == "none") + np.random.default_rng(1).normal(size=len(poll))
    found = KMM().fit(poll, X_target=Margins({"educ": EDUC})).weighted_mean(y)
    strata, sizes = y.groupby(poll["educ"]), pd.Series(EDUC)
    assert found.estimate == pytest.approx(sizes @ strata.mean())
    assert found.standard_error == pytest.approx((sizes**2 @ strata.sem() ** 2) ** 0.5, 0.02)
    loose = KMM(balance_tol=0.1).fit(poll, X_target=Margins({"educ": EDUC})).weighted_mean(y)
    assert loose.bias < -0.1 and loose.estimate - loose.bias == pytest.approx(found.estimate)


def test_a_variables_rows_may_differ_in_case():
    rows = pd.DataFrame({"variable": ["sex", "SEX"], "level": ["f", "m"], "value": [0.5, 0.5]})
    poll = pd.DataFrame({"sex": list("fffm")})
    weights = dratio.DensityRatio().fit(poll, X_target=dratio.Margins(rows)).weights_
    np.testing.assert_allclose(weights, [2 / 3, 2 / 3, 2 / 3, 2])
