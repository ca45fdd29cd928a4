"""The manual's examples run, and print what it says they print."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.clusters.processes import completed

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "deploy" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.M | re.S)
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?(?:e-\d+)?")


def is_shown(printed, shown):
    """`...` stands for any text. Another processor may move a number by 1%, or its last digit."""
    words = [r"\s*".join(map(re.escape, part.split())) for part in NUMBER.split(shown)]
    pattern = rf"\s*({NUMBER.pattern})\s*".join(words).replace(re.escape("..."), ".*?")
    if (match := re.fullmatch(pattern, printed.strip(), re.S)) is None:
        return False
    pairs = [
        (a.replace(",", ""), b.replace(",", ""))
        for a, b in zip(match.groups(), NUMBER.findall(shown), strict=True)
    ]
    return all(
        float(a) == pytest.approx(float(b), 0.01, 1.01 * 10.0 ** -len(b.partition(".")[2] or "00"))
        for a, b in pairs
    )


def test_a_changed_word_or_number_is_noticed():
    assert is_shown("mean 46.31 good\nmore", "mean  46.3 good ...")
    assert not any(is_shown("mean 46.31 good", s) for s in ("mean 47.5 good", "mean 46.31 bad"))


@pytest.mark.filterwarnings("ignore:Levels that a group lacks")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_print_what_is_shown(page, cli, capsys):
    names = {}
    for kind, code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        if kind == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        else:
            results = [cli(*shlex.split(line)[1:]) for line in code.splitlines()]
            assert not any(exit_code for exit_code, _, _ in results), results
            printed = "".join(out for _, out, _ in results)
        assert not shown or is_shown(printed, shown), f"{code}\nprinted:\n{printed}"


def test_links_lead_somewhere():
    def headings(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    links = [
        (page.parent / path if path else page, anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    ]
    assert links and [path for path, _ in links if not path.exists()] == []
    assert [(path.name, at) for path, at in links if at and at not in headings(path)] == []


def test_the_api_reference_is_current():
    made = runpy.run_path(Path(__file__).parents[1] / "docs" / "reference.py")
    assert made["page"]() == made["PAGE"].read_text("utf-8"), "Run: make reference"


def test_the_readmes_job_runs_on_a_cluster_and_has_a_batch_script(cli):
    readme = (ROOT / "README.md").read_text("utf-8")
    Path("job.py").write_text(next(c for _, c, _ in EXAMPLE.findall(readme) if "LocalCluster" in c))
    assert completed(sys.executable, "job.py").stdout == "[0.5 0.5] 50\n"
    Path("job.toml").write_text(readme.split("```toml")[1].split("```")[0])
    Path("target").mkdir()
    for name in ("source.npy", "target/0.npy"):
        np.save(name, np.eye(3))
    code, out, _ = cli("run", "job.toml", "--dry-run")
    assert code == 0 and "EnsembleKMM" in out and "#SBATCH --cpus-per-task=8" in out
