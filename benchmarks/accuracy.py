"""How close the weights come to known ratios, and what they do for estimates. Nothing is timed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import Ridge

import dratio
from benchmarks import datasets, peers
from benchmarks.datasets import PAPER_SETS, Split
from benchmarks.harness import main, spread, table

OURS = ("DensityRatio", "KMM", "EnsembleKMM")
OTHERS = ("ULSIF", "KLIEP", "ClassifierRatio", "KDERatio")

# Name: (dimensions, how rows are drawn, the chance that a row joins the source).
SHIFTS: dict[str, tuple[int, str, Callable[[np.ndarray], np.ndarray]]] = {
    "Ring, d = 2": (2, "normal", lambda x: 0.2 + np.exp(-4 * (np.hypot(*x.T) - 1.2) ** 2)),
    "Steps, d = 5": (5, "uniform", lambda x: 1 + 2.0 * (x[:, 0] > 0.6) + 2.0 * (x[:, 1] < 0.3)),
    "Heavy tails, d = 8": (8, "student", lambda x: 0.15 + expit(x[:, :3].sum(axis=1))),
    "Interaction, d = 10": (10, "normal", lambda x: 0.2 + expit(3 * x[:, 0] * x[:, 1])),
    "Tilt, d = 30": (30, "normal", lambda x: np.exp(0.12 * x.sum(axis=1))),
    "5 of 1,000 columns": (1000, "normal", lambda x: np.exp(0.35 * x[:, :5].sum(axis=1))),
}


def weights_by(method: str, source: Any, target: Any) -> np.ndarray:
    if method in peers.ALL:
        return peers.ALL[method](source, target)
    if method == "no weights":
        return np.ones(source.shape[0])
    return getattr(dratio, method)().fit(source, X_target=target).weights_


def _split(name: str, folder: Path | None, seed: int) -> Split:
    if name in PAPER_SETS:
        return datasets.paper_split(name, folder, seed)
    width, kind, chance = SHIFTS[name]
    rng, shape = np.random.default_rng(seed), (20_000, width)
    rows = rng.standard_t(3, shape) if kind == "student" else getattr(rng, kind)(size=shape)
    source, target, ratio = datasets.select(rows, chance(rows), rng)
    return source, target[:5000], ratio


def _score(method: str, name: str, folder: Path | None, seed: int) -> float:
    source, target, ratio = _split(name, folder, seed)
    try:
        return datasets.score(
            weights_by(method, source, target[:5000] if method in OTHERS else target), ratio
        )
    except dratio.InputError:
        return np.nan


def _scores(
    methods: Sequence[str], names: Sequence[str], folder: Path | None, seeds: int
) -> np.ndarray:
    """Methods x problems x seeds. Each method has its own processes."""
    found = [
        spread(_score, [(method, name, folder, seed) for name in names for seed in range(seeds)])
        for method in methods
    ]
    return np.reshape(found, (len(methods), len(names), seeds))


def _available(folder: Path | None) -> list[str]:
    return [name for name in PAPER_SETS if folder or name != "PIE"]


def protocol(folder: Path | None) -> None:
    """densratio takes minutes on Reuters and is slow on images, so it gets 3 seeds of the rest."""
    names = _available(folder)

    def row(method: str) -> list[Any]:
        if method == "densratio":
            return [method, *_scores([method], names[:-1], folder, 3)[0].mean(axis=1), "not run"]
        return [method, *_scores([method], names, folder, 10)[0].mean(axis=1)]

    table(["Method", *names], map(row, [*OURS, *peers.ALL]))


def other_shifts(_: Path | None) -> None:
    methods = ["DensityRatio", "KMM", *peers.ALL]
    scores = _scores(methods, list(SHIFTS), None, 5)
    ranks = rankdata(scores, axis=0).mean(axis=(1, 2))
    table(
        ["Method", *SHIFTS, "Mean rank", "Worst run"],
        [[m, *s.mean(axis=1), r, s.max()] for m, s, r in zip(methods, scores, ranks, strict=True)],
    )


def every_estimator(folder: Path | None) -> None:
    names, methods = [*_available(folder), *SHIFTS], [*OURS, *OTHERS]
    means = _scores(methods, names, folder, 2).mean(axis=2)
    table(["Problem", *methods], [[name, *row] for name, row in zip(names, means.T, strict=True)])


def _housing(method: str, folder: Path | None, seed: int) -> tuple[float, float]:
    """Poorer, older and more southern districts answer more often. The outcome is house value."""
    frame = pd.read_csv(datasets.file(folder, "california_housing.csv")).dropna().iloc[:, :9]
    z = (frame - frame.mean()) / frame.std()
    chance = (
        0.03
        + expit(-2 * z["median_income"] + z["housing_median_age"] - z["latitude"] - 1).to_numpy()
    )
    rows = np.column_stack([z.iloc[:, :8], frame["median_house_value"]])
    source, target, _ = datasets.select(rows, chance, np.random.default_rng(seed), 1000)
    weights = weights_by(method, source[:, :8], target[:, :8])
    model = Ridge().fit(source[:, :8], source[:, 8], weights / weights.mean())
    gap = np.average(source[:, 8], weights=weights) - target[:, 8].mean()
    return abs(gap), np.sqrt(np.mean((model.predict(target[:, :8]) - target[:, 8]) ** 2))


def downstream(folder: Path | None) -> None:
    methods = ["no weights", "DensityRatio", "KMM", *peers.ALL]
    rows = [
        [m, *np.mean(spread(_housing, [(m, folder, seed) for seed in range(10)]), axis=0)]
        for m in methods
    ]
    table(["Method", "Error of the mean, dollars", "Ridge's RMSE on the target, dollars"], rows)


def lalonde(folder: Path | None) -> None:
    frame = pd.read_csv(datasets.file(folder, "lalonde_nsw_cps.csv"))
    treated, survey = frame[frame["treat"] == 1], frame[frame["data_id"].str.contains("CPS")]
    columns, rows = (
        list(frame.columns[2:-1]),
        [["No weights", treated["re78"].mean() - survey["re78"].mean(), "", "", ""]],
    )
    for model in (dratio.KMM(), dratio.KMM(match_means=True)):
        found = model.fit(survey[columns], X_target=treated[columns]).weighted_mean(survey["re78"])
        effects = [
            treated["re78"].mean() - value for value in (found.estimate, found.high, found.low)
        ]
        rows.append(
            [
                repr(model),
                effects[0],
                "{:,.0f} to {:,.0f}".format(*effects[1:]),
                float(abs(model.diagnostics_["smd_after"]).max()),
                float(model.diagnostics_["ess"]),
            ]
        )
    table(
        [
            "Weights",
            "Effect, dollars",
            "Interval from the controls alone",
            "Worst standardised difference",
            "Effective rows",
        ],
        rows,
    )


def _flights(folder: Path | None, seed: int) -> list[float]:
    frame = pd.read_parquet(datasets.file(folder, "nyc_flights_2013.parquet"))
    z = (
        frame[["distance", "hour", "month"]] - frame[["distance", "hour", "month"]].mean()
    ) / frame[["distance", "hour", "month"]].std()
    tilt = (
        z @ [0.5, -0.4, 0.3]
        + 0.7 * (frame["origin"] == "JFK")
        + 0.5 * (frame["carrier"] == "UA")
        - 0.5 * (frame["dep_delay"] > 15)
    )
    rng = np.random.default_rng(seed)
    source = frame.iloc[
        rng.choice(len(frame), 3000, replace=False, p=expit(tilt - 2) / expit(tilt - 2).sum())
    ]
    found = dratio.KMM().fit(source, X_target=frame).diagnostics_
    before, after = (
        abs(found[f"smd_{when}"]).where(abs(found["smd_before"]) > 0.1)
        for when in ("before", "after")
    )
    return [
        int(before.count()),
        float(1 - after.sum() / before.sum()),
        float((1 - after / before).min()),
        float(found["ess"]),
    ]


def flights(folder: Path | None) -> None:
    """A column counts as shifted if its mean is off by more than a tenth of a deviation."""
    rows = [
        [seed, *row]
        for seed, row in enumerate(spread(_flights, [(folder, seed) for seed in range(4)]))
    ]
    table(
        [
            "Seed",
            "Shifted features",
            "Share of their bias removed",
            "In the worst one",
            "Effective rows",
        ],
        rows,
    )


def _false_alarm(seed: int) -> bool:
    rng = np.random.default_rng(seed)
    model = dratio.KMM(bandwidth=2.0, alpha=1.0).fit(
        rng.normal(size=(100, 5)), X_target=rng.normal(size=(200, 5))
    )
    return model.shift_test(199).p_value <= 0.05


def _interval(seed: int) -> tuple[bool, float]:
    """Three shifts in turn, each with an outcome whose mean on the target is known."""
    rng = np.random.default_rng(seed)
    source, target = rng.normal(size=(300, 3)), rng.normal(size=(1500, 3))
    x = source[:, 0]
    target, y, truth = [
        (target + np.array([0.7, 0, 0]), x + source[:, 1], 0.7),
        (target * np.array([0.6, 1, 1]), x**2 + source[:, 2], 0.36),
        (target + 0.4, np.sin(2 * x) + x * source[:, 1], np.sin(0.8) * np.exp(-2) + 0.16),
    ][seed % 3]
    found = dratio.KMM().fit(source, X_target=target).weighted_mean(y + rng.normal(size=300) / 2)
    return found.low < truth < found.high, found.high - found.low


def calibration(_: Path | None) -> None:
    print(
        "False alarms at 5%, in 500 runs: "
        f"{np.mean(spread(_false_alarm, [(seed,) for seed in range(500)])):.1%}\n"
    )
    runs = np.reshape(spread(_interval, [(seed,) for seed in range(300)]), (100, 3, 2))
    names = [
        "Mean shift, linear outcome",
        "Narrower target, square",
        "Mean shift, sine and product",
        "All 300 runs",
    ]
    means = [*runs.mean(axis=0), runs.mean(axis=(0, 1))]
    table(
        ["Shift", "Coverage of the 95% interval", "Width"],
        [[name, f"{c:.0%}", w] for name, (c, w) in zip(names, means, strict=True)],
    )


if __name__ == "__main__":
    main(protocol, other_shifts, every_estimator, downstream, lalonde, flights, calibration)
