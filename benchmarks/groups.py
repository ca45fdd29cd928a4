"""The 50 states of a poll, each raked to its own margins: `Grouped` beside a loop of fits.

python -m benchmarks.groups --data DIR
"""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd

import dratio
from benchmarks import datasets, harness

VARIABLES = ("eth", "male", "age", "educ")


def _inputs(folder: Path | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    poll = pd.read_csv(datasets.file(folder, "cces18.csv.gz"))
    census = pd.read_csv(datasets.file(folder, "acs_poststrat.csv.gz"))
    totals = (census.groupby(["state", name])["n"].sum() for name in VARIABLES)
    rows = [(*cell, own.index.names[1], n) for own in totals for cell, n in own.items()]
    return poll, pd.DataFrame(rows, columns=["state", "level", "variable", "value"])


def _loop(poll: pd.DataFrame, margins: pd.DataFrame) -> np.ndarray:
    """With each state's verdict, as `Grouped` gives it."""
    weights = pd.Series(np.nan, poll.index)
    for state, rows in poll.groupby("state"):
        with contextlib.suppress(dratio.InputError):
            own = dratio.Margins(margins[margins["state"] == state].drop(columns="state"))
            model = dratio.DensityRatio().fit(rows, X_target=own)
            model.summary()
            weights[rows.index] = model.weights_
    return weights.to_numpy()


def _grouped(poll: pd.DataFrame, margins: pd.DataFrame, merge: bool = False) -> "dratio.Grouped":
    return dratio.Grouped(by="state", merge_levels=merge).fit(
        poll, X_target=dratio.Margins(margins)
    )


def states(folder: Path | None) -> None:
    """An earlier release has no `Grouped`, and gives the loop's time alone."""
    poll, margins = _inputs(folder)
    loop, weights = harness.timed(lambda: _loop(poll, margins), 2)
    row = [loop]
    if hasattr(dratio, "Grouped"):
        seconds, model = harness.timed(lambda: _grouped(poll, margins), 3)
        row += [seconds, loop / seconds, f"{np.nanmax(np.abs(model.weights_ - weights)):.0e}"]
    harness.table(["Loop, s", "Grouped, s", "Times as fast", "Largest difference"], [row])


def small_groups(folder: Path | None) -> None:
    poll, margins = _inputs(folder)
    poll, rows = poll.sample(10_000, random_state=0), []
    for merge in (False, True):
        table = _grouped(poll, margins, merge).groups_
        counts = table["verdict"].eq("failed").sum(), table["merged"].ne("").sum()
        rows.append([str(merge), *map(int, counts)])
    harness.table(["merge_levels", "States without weights", "States with a merged level"], rows)


if __name__ == "__main__":
    harness.main(states, small_groups)
