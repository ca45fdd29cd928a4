"""What each part of the default earns: the error without it, over the error with it."""

from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import gmean

import dratio
from benchmarks import accuracy, fine_tables, long_tables, shifts
from benchmarks.datasets import PAPER_SETS, score
from benchmarks.harness import main, spread, table
from dratio._learn.stack import balance, interactions, shapes, tasks

LEARNERS = ("trees", "rules", "network", "additive", "kernel", "linear", "round kernel")
PARTS = (*LEARNERS, "shapes", "pairs of columns", "balancing")
GROUPS = {
    "Standard cases": [(name, rows) for name in shifts.STANDARD for rows in (1000, 5000)],
    "Other shifts": [(name, 0) for name in accuracy.SHIFTS],
    "The paper's shift": [(name, 0) for name in PAPER_SETS],
    "Fine structure": [(name, 20_000) for name in fine_tables.DESIGN],
    "Overlapping structure": [(name, 40_000) for name in long_tables.DESIGN],
}


def _split(name: str, rows: int, folder: Path | None):
    if not rows:
        source, target, ratio = accuracy.split(name, folder, 0)
    elif name in fine_tables.DESIGN:
        return fine_tables.DESIGN[name].split((rows, rows), 0)
    elif recipe := long_tables.DESIGN.get(name):
        source, target = (long_tables.side(recipe, side, rows, folder) for side in (False, True))
        return source, target, 1 / long_tables.chance(recipe, source, folder)
    else:
        source, target, ratio = shifts.split(name, shifts.STANDARD[name], rows, folder, 0)
    return source, target[:15_000], ratio


def _ratios(name: str, rows: int, folder: Path | None) -> list[float]:
    """The learners are fitted once, and each is then kept out of the shares in turn."""
    source, target, ratio = _split(name, rows, folder)
    fits, fit_all = {}, tasks.fit_all

    def error() -> float:
        return score(dratio.DensityRatio().fit(source, X_target=target).weights_, ratio)

    def without(learner: str | None) -> float:
        def others(*arguments):
            fits.update(fits or fit_all(*arguments))
            return {name: own for name, own in fits.items() if name != learner}

        with mock.patch.object(tasks, "fit_all", others):
            return error()

    whole = without(None)
    errors = [without(learner) if learner in fits else whole for learner in LEARNERS]
    with mock.patch.object(shapes, "search", lambda *_: ([], None)):
        errors.append(error())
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
