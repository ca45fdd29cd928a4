"""The 50 states of a poll, each raked to its own margins: `Grouped` beside a loop of fits.

python -m benchmarks.groups --data DIR
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import dratio
from benchmarks import datasets, harness, released

VARIABLES = ("eth", "male", "age", "educ")
_SCRIPT = """
import contextlib, pandas as pd
poll, margins = pd.read_csv(POLL), pd.read_csv(MARGINS)

def loop(source_of):
    weights = pd.Series(np.nan, poll.index)
    for state, own in margins.groupby("state"):
        with contextlib.suppress(dratio.InputError):
            rows, target = source_of(state), dratio.Margins(own.drop(columns="state"))
            model = dratio.DensityRatio().fit(rows, X_target=target)
            model.summary()  # Grouped gives each state's verdict too.
            weights[rows.index] = model.weights_
    return weights

def in_memory():
    return loop(lambda state: poll[poll["state"] == state])

def from_the_file():
    return loop(lambda state: pd.read_csv(POLL).query("state == @state"))

def grouped():
    return dratio.Grouped(by="state").fit(POLL, X_target=dratio.Margins(margins)).weights_

seconds, weights = zip(*(timed(globals()[JOB]) for _ in range(3)))
result = min(seconds), list(weights[0])
"""


def _inputs(folder: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    poll = pd.read_csv(datasets.file(folder, "cces18.csv.gz"))
    census = pd.read_csv(datasets.file(folder, "acs_poststrat.csv.gz"))
    totals = (census.groupby(["state", name])["n"].sum() for name in VARIABLES)
    rows = [(*cell, own.index.names[1], n) for own in totals for cell, n in own.items()]
    return poll, pd.DataFrame(rows, columns=["state", "level", "variable", "value"])


def states(folder: Path | None) -> None:
    """The loops, which fit each state in turn, run on the last release."""
    with tempfile.TemporaryDirectory() as name, released.checkout() as release:
        paths = [str(Path(name, file)) for file in ("poll.csv", "margins.csv")]
        for path, table in zip(paths, _inputs(folder), strict=True):
            table.to_csv(path, index=False)
        codes = {"grouped": released.ROOT, "in_memory": release, "from_the_file": release}
        found = {
            job: released.run(code, f"JOB, POLL, MARGINS = {job, *paths}{_SCRIPT}", 2)
            for job, code in codes.items()
        }
    fastest, wanted = found["grouped"]
    rows = [
        [job, seconds, seconds / fastest, f"{np.nanmax(np.abs(np.subtract(own, wanted))):.0e}"]
        for job, (seconds, own) in found.items()
    ]
    harness.table(["Job", "Seconds", "Times Grouped's", "Largest difference in a weight"], rows)


def small_groups(folder: Path | None) -> None:
    poll, margins = _inputs(folder)
    poll, rows = poll.sample(10_000, random_state=0), []
    for merge, tolerance in ((False, None), (True, None), (True, "auto")):
        model = dratio.Grouped(dratio.DensityRatio(balance_tol=tolerance), "state")
        model.set_params(merge_levels=merge).fit(poll, X_target=dratio.Margins(margins))
        counts = model.groups_["verdict"].eq("failed").sum(), model.groups_["merged"].ne("").sum()
        rows.append([str(merge), str(tolerance), *map(int, counts)])
    header = ["merge_levels", "balance_tol", "States without weights", "With a merged level"]
    harness.table(header, rows)


if __name__ == "__main__":
    harness.main(states, small_groups)
