"""`DensityRatio()` on tables with fine structure, beside LightGBM and CatBoost."""

import time
from pathlib import Path

import numpy as np

import dratio
from benchmarks import peers
from benchmarks.datasets import score
from benchmarks.fine_tables import DESIGN, KEPT_ASIDE
from benchmarks.harness import main, spread, table

SIZES = ((10_000, 10_000), (50_000, 50_000), (100_000, 20_000))
METHODS = {
    "DensityRatio()": lambda s, t: dratio.DensityRatio().fit(s, X_target=t).weights_,
    "LightGBM": peers.lightgbm,
    "CatBoost": peers.catboost,
}


def _case(name: str, sizes: tuple[int, int], method: str, seed: int = 0) -> tuple[float, float]:
    """The error, and the seconds of CPU."""
    source, target, ratio = (DESIGN | KEPT_ASIDE)[name].split(sizes, seed)
    start = time.process_time()
    weights = METHODS[method](source, target)
    return score(weights, ratio), time.process_time() - start


def _compare(names) -> None:
    cases = [(name, sizes) for name in names for sizes in SIZES]
    warm_up = [("Decays", (2000, 2000), method) for method in METHODS] * 2
    found = spread(_case, warm_up + [(*case, method) for case in cases for method in METHODS])
    errors, seconds = np.reshape(found[len(warm_up) :], (len(cases), len(METHODS), 2)).T
    columns = [*errors, errors[0] / errors[1:].min(axis=0), seconds[0] / seconds[1]]
    table(
        ["Table", "Source", "Target", *METHODS, "Over the best", "Time over LightGBM's"],
        [[name, *sizes, *row] for (name, sizes), *row in zip(cases, *columns, strict=True)],
    )


def kept_aside(_: Path | None) -> None:
    _compare(KEPT_ASIDE)


def design(_: Path | None) -> None:
    _compare(DESIGN)


def doubling(_: Path | None) -> None:
    """The error against the rows of each side. Up to 16,000 it is the mean of three draws."""
    sizes, names = 1000 * 2 ** np.arange(11), ("Photons", "Trips")
    lines = []
    for rows in sizes.tolist():
        seeds = range(3 if rows <= 16_000 else 1)
        cases = [(name, (rows, rows), "DensityRatio()", seed) for name in names for seed in seeds]
        lines.append([rows, *np.reshape(spread(_case, cases), (2, -1, 2))[..., 0].mean(axis=1)])
    table(["Rows a side", *names], lines)


if __name__ == "__main__":
    main(kept_aside, design, doubling)
