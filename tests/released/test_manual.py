"""A program that follows the latest release's manual keeps working."""

import json
import shlex
from pathlib import Path

import pytest

import dratio
from dratio._api import public
from tests.released import manual
from tests.test_docs import EXAMPLE, PAGES

RELEASED = json.loads((Path(__file__).parent / "1ed58af" / "manual.json").read_text())


def test_the_names_and_arguments_that_it_shows_stay():
    now = manual.callables()
    for name, arguments in RELEASED["arguments"].items():
        assert set(arguments) <= set(manual.parameters(now[name])), name


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_the_flags_that_it_shows_stay(command):
    assert set(RELEASED["flags"][command]) <= manual.flags(command)


def rewritten_pages():
    """`test_docs.py` runs the examples that today's manual still has."""
    today = [[list(e[:2]) for e in EXAMPLE.findall(page.read_text("utf-8"))] for page in PAGES]
    pages = RELEASED["examples"].items()
    return [name for name, old in pages if not any(old == new[: len(old)] for new in today)]


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
@pytest.mark.parametrize("page", rewritten_pages() or ["README.md"])
def test_its_examples_run(page, cli):
    names = {}
    for kind, code in RELEASED["examples"][page]:
        if kind == "python":
            exec(code, names)
        for line in code.splitlines() if kind == "console" else ():
            exit_code, _, errors = cli(*shlex.split(line)[1:])
            assert exit_code == 0, errors


def test_type_checkers_see_every_public_name():
    errors = {name for name in dratio.__all__ if name.endswith(("Error", "Warning"))}
    assert set(public.__all__) == set(dratio.__all__) - errors
