"""The checks of a fit whose target has no rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._checks import diagnostics
from dratio._checks.evidence import MEAN, Evidence, Side
from dratio._data import encoder
from dratio._learn.fit import Weights
from dratio._learn.learner import Learned
from dratio._read.sample import open_sample

POLL = pd.DataFrame({"educ": ["HS"] * 100 + ["BA"] * 300, "income": np.tile([40.0, 60.0], 200)})


def with_margins(weights, shares):
    """A fitted model whose checks are those of these weights against margins."""
    model = dratio.KMM(bandwidth=1.0, alpha=1.0).fit(POLL, X_target=POLL)
    rows = [
        ("educ", level, np.mean(POLL.educ == level), weights @ (POLL.educ == level) / 400, share)
        for level, share in shares.items()
    ]
    rows.append(("income", MEAN, 50.0, weights @ POLL.income / 400, 50.0))
    table = pd.DataFrame(rows, columns=["variable", "level", "source", "weighted", "target"])
    (source,) = encoder.learn([open_sample(POLL, "source")])
    evidence = Evidence.of_margins(Side.of(source), weights, table)
    fitted = Weights(weights, Learned(weights), np.zeros(0, int))
    model.diagnostics_ = diagnostics._dataset(evidence, source.encoding, fitted)
    model._state = replace(model._state, evidence=evidence)
    return model


def test_margins_that_are_met(tmp_path):
    model = with_margins(np.repeat([2, 2 / 3], [100, 300]), {"HS": 0.5, "BA": 0.5})
    model.save(tmp_path / "m", rows=True)
    for one in (model, dratio.load(tmp_path / "m")):
        assert one.summary().verdict == "good" and "cannot judge overlap" in str(one.summary())
        assert one.shifts().loc["educ", ["before", "after"]].tolist() == pytest.approx([0.25, 0])
        assert one.segments().iloc[0].tolist()[:4] == ["educ = HS", 0.25, pytest.approx(0.5), 0.5]
        assert one.shift_test().p_value < 1e-6
    model.notes_ = ("a < b",)
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Margins of educ; income" in page and "a &lt; b" in page
    assert len(model.plot("columns", ["educ", "income"]).axes) == 2
    with pytest.raises(dratio.InputError, match="margins alone"):
        model.plot("tradeoff")


def test_margins_that_are_missed_or_out_of_reach():
    flat = np.ones(400)
    assert with_margins(flat, {"HS": 0.26, "BA": 0.74}).summary().verdict == "no shift"
    missed = with_margins(flat, {"HS": 0.4, "BA": 0.6}).summary()
    assert missed.verdict == "caution"
    assert "educ = HS are 25% of the weighted source and 40% of the target" in str(missed)
    lacking = with_margins(flat, {"HS": 0.2, "BA": 0.6, "PhD": 0.2}).summary()
    assert lacking.verdict == "unreliable" and lacking.concerns[0].startswith("20% of the target")
