"""A program written against a release keeps working, with the same results."""

import json
from pathlib import Path

import numpy as np
import pytest

import dratio
from dratio._estimators import public
from tests.released import surface

RELEASED = json.loads((Path(__file__).parent / "c8c52eb.json").read_text())


def test_names_and_parameters_stay():
    now = surface.signatures(name for name in RELEASED["signatures"] if "." not in name)
    for name, parameters in RELEASED["signatures"].items():
        positional = [p for p in parameters if p[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert [p for p in parameters if p not in now[name]] == [], name
        assert all("_empty" not in p[2] for p in now[name] if p not in parameters), name


@pytest.mark.parametrize("part", ["flags", "json_keys"])
def test_the_command_line_stays(part):
    now = getattr(surface, part)()
    for command, names in RELEASED[part].items():
        assert set(names) - set(now[command]) == set(), command


@pytest.mark.parametrize("inputs", surface.INPUTS)
@pytest.mark.parametrize("name", RELEASED["fits"])
def test_results_at_fixed_settings_stay(name, inputs):
    released, now = RELEASED["fits"][name][inputs], surface.fit(name, inputs)
    for names in ("attributes", "diagnostics"):
        assert set(released[names]) - set(now[names]) == set()
    # These stop at a tolerance: L-BFGS for the first two, and a search to 1% for the last.
    tolerance = 1e-2 if name in ("kliep", "classifier", "kmm-ess") else 1e-4
    for values in ("weights", "figures"):
        np.testing.assert_allclose(now[values], released[values], rtol=tolerance, atol=tolerance)


def test_a_density_stays():
    released, now = RELEASED["density"], surface.density()
    assert set(released["attributes"]) <= set(now["attributes"])
    np.testing.assert_allclose(now["scores"], released["scores"], rtol=1e-6)


def test_type_checkers_see_every_public_name():
    errors = {name for name in dratio.__all__ if name.endswith(("Error", "Warning"))}
    assert set(public.__all__) == set(dratio.__all__) - errors
