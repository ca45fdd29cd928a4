"""What each part of the default earns: the error without it, over the error with it."""

from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import gmean

import dratio
from benchmarks import accuracy, shifts
from benchmarks.datasets import PAPER_SETS, score
from benchmarks.harness import main, spread, table
from dratio._learn.stack import balance, interactions, tasks

LEARNERS = ("trees", "rules", "additive", "kernel", "linear", "round kernel")
PARTS = (*LEARNERS, "pairs of columns", "balancing")
GROUPS = {
    "Standard cases": [(name, rows) for name in shifts.STANDARD for rows in (1000, 5000)],
    "Other shifts": [(name, 0) for name in accuracy.SHIFTS],
    "The paper's shift": [(name, 0) for name in PAPER_SETS],
}


def _ratios(name: str, rows: int, folder: Path | None) -> list[float]:
    """The learners are fitted once, and each is then kept out of the shares in turn."""
    source, target, ratio = (
        shifts.split(name, shifts.STANDARD[name], rows, folder, 0)
        if rows
        else accuracy.split(name, folder, 0)
    )
    fits, fit_all = {}, tasks.fit_all

    def error() -> float:
        return score(dratio.DensityRatio().fit(source, X_target=target[:15_000]).weights_, ratio)

    def without(learner: str | None) -> float:
        def others(*arguments):
            fits.update(fits or fit_all(*arguments))
            return {name: own for name, own in fits.items() if name != learner}

        with mock.patch.object(tasks, "fit_all", others):
            return error()

    whole = without(None)
    errors = [without(learner) if learner in fits else whole for learner in LEARNERS]
    with mock.patch.object(interactions, "added", lambda additive, *_: additive):
        errors.append(error())
    with mock.patch.object(balance, "tilt", lambda *_: balance.Additive()):
        errors.append(without(None))
    return [each / whole for each in errors]


def parts(folder: Path | None) -> None:
    found = [spread(_ratios, [(*case, folder) for case in cases]) for cases in GROUPS.values()]
    columns = [*(gmean(each) for each in found), np.max(np.vstack(found), axis=0)]
    table(["Without", *GROUPS, "Worst case"], zip(PARTS, *columns, strict=True))


if __name__ == "__main__":
    main(parts)
