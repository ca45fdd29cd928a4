"""A program written against a release keeps working, with the same results."""

import json
from pathlib import Path

import numpy as np
import pytest

import dratio
from dratio._estimators import public
from tests.released import surface

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))
}


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_parameters_stay(release):
    signatures = RELEASES[release]["signatures"]
    now = surface.signatures(name for name in signatures if "." not in name)
    for name, parameters in signatures.items():
        # A required argument may gain a default.
        kept = [
            [*new[:2], old[2]] if old[0] == new[0] and "_empty" in old[2] else new
            for old, new in zip(parameters, now[name], strict=False)
        ] + now[name][len(parameters) :]
        positional = [p for p in parameters if p[1] != "KEYWORD_ONLY"]
        assert kept[: len(positional)] == positional, name
        assert [p for p in parameters if p not in kept] == [], name
        added = [p for p in kept if p not in parameters and not p[1].startswith("VAR_")]
        assert all("_empty" not in p[2] for p in added), name


@pytest.mark.parametrize("part", ["flags", "json_keys", "results"])
def test_flags_keys_and_columns_stay(part):
    now = getattr(surface, part)()
    for release, record in RELEASES.items():
        for place, names in record.get(part, {}).items():
            assert set(names) - set(now[place]) == set(), (release, place)


@pytest.mark.parametrize("inputs", surface.INPUTS)
@pytest.mark.parametrize("name", surface.MODELS)
def test_results_at_fixed_settings_stay(name, inputs):
    now = surface.fit(name, inputs)
    # These stop at a tolerance: L-BFGS for the first two, and a search to 1% for the last.
    tolerance = 1e-2 if name in ("kliep", "classifier", "kmm-ess") else 1e-4
    for released in (record["fits"][name][inputs] for record in RELEASES.values()):
        for names in ("attributes", "diagnostics"):
            assert set(released[names]) - set(now[names]) == set()
        for values in ("weights", "figures"):
            np.testing.assert_allclose(now[values], released[values], tolerance, tolerance)


@pytest.mark.parametrize("release", RELEASES)
def test_a_density_stays(release):
    released, now = RELEASES[release]["density"], surface.density()
    assert set(released["attributes"]) <= set(now["attributes"])
    np.testing.assert_allclose(now["scores"], released["scores"], rtol=1e-6)


def test_type_checkers_see_every_public_name():
    errors = {name for name in dratio.__all__ if name.endswith(("Error", "Warning"))}
    assert set(public.__all__) == set(dratio.__all__) - errors
