"""Figures 2 and 3 of the ensemble paper: error and time for 4 to 20 members."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import dratio
from benchmarks import datasets
from benchmarks.harness import OUT, apart, main, table, timed

MEMBERS = range(4, 21, 2)
METHODS = ("Centralised", "Ensemble", "Subsample")
SEEDS = 3


def _curves(name: str, folder: Path | None, seed: int) -> np.ndarray:
    """Figure x members x method x (NMSE, seconds, NMSE over uniform's)."""
    source, target, ratio = datasets.paper_split(name, folder, seed)
    total, done = target.shape[0], {}

    def fit(rows: int, members: int) -> list[float]:
        if (rows, members) not in done:
            model: Any = (
                dratio.EnsembleKMM.paper(n_members=members) if members > 1 else dratio.KMM.paper()
            )
            seconds = timed(lambda: model.fit(source, X_target=target[:rows]))[0]
            done[rows, members] = [
                datasets.nmse(model.weights_, ratio),
                seconds,
                datasets.score(model.weights_, ratio),
            ]
        return done[rows, members]

    fit(200, 2)
    growing = [
        [fit(total * k // 20, 1), fit(total * k // 20, k), fit(total // 20, 1)] for k in MEMBERS
    ]
    return np.array(
        [growing, [[fit(total, 1), fit(total, k), fit(total // k, 1)] for k in MEMBERS]]
    )


def _all_seeds(name: str, folder: Path | None) -> np.ndarray:
    return np.mean([_curves(name, folder, seed) for seed in range(SEEDS)], axis=0)


def figures(folder: Path | None) -> None:
    names = [name for name in datasets.PAPER_SETS if folder or name != "PIE"]
    curves = {name: apart(_all_seeds, name, folder, threads=2) for name in names}
    for number, title in enumerate(
        ("Each member has 5% of the target", "The members share the whole target")
    ):
        figure = Figure((3.1 * len(names), 5.2), layout="constrained")
        figure.suptitle(title)
        for (name, values), panels in zip(
            curves.items(), figure.subplots(2, len(names), sharex=True).T, strict=True
        ):
            for measure, (axes, label) in enumerate(zip(panels, ("NMSE", "Seconds"), strict=True)):
                axes.plot(MEMBERS, values[number, :, :, measure], ".-", label=METHODS)
                axes.set(
                    ylabel=label,
                    xticks=MEMBERS[::2],
                    **({"xlabel": "Members"} if measure else {"title": name}),
                )
        figure.legend(
            figure.axes[0].lines, METHODS, loc="outside lower center", ncols=3, frameon=False
        )
        figure.savefig(OUT / f"paper-figure-{number + 2}.png", dpi=80)
    header = ["20 members", *(f"{method}, {unit}" for unit in ("error", "s") for method in METHODS)]
    table(
        header,
        [[name, *values[1, -1, :, 2], *values[1, -1, :, 1]] for name, values in curves.items()],
    )


if __name__ == "__main__":
    main(figures)
