"""A model that a release stored gives the same answers ever after."""

import json
from pathlib import Path

import numpy as np
import pytest

import dratio
from tests.released import models

FILES = sorted(Path(__file__).parent.glob("*/*.dratio"))


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_stored_model_gives_the_same_answers(file, tmp_path):
    released = json.loads(file.with_name("answers.json").read_text())[file.stem]
    released.pop("standard_error", None)  # Intervals may be corrected.
    (model := dratio.load(file)).save(tmp_path / "again", rows=True)
    for opened in (model, dratio.load(tmp_path / "again")):
        now = models.answers(file.stem, opened)
        if "conformal" in now:  # A threshold has been corrected to infinite where rows are lacking.
            is_widened = np.isinf(now["conformal"]) & np.isfinite(released["conformal"])
            assert is_widened.sum() <= 1
            now["conformal"] = np.where(is_widened, released["conformal"], now["conformal"])
        for name, values in released.items():
            np.testing.assert_allclose(now[name], values, 1e-6, 1e-9, err_msg=name)


def test_the_stored_model_of_long_tables_has_rules_and_a_network():
    model = dratio.load(Path(__file__).with_name("1ed58af") / "long.dratio")
    assert model.diagnostics_["learner_share"].sel(learner="all rows") > 0.1
