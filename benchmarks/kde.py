"""Sparse KDEs against the poster's figures, k-means, Compress++ and scikit-learn."""

from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.neighbors import KernelDensity
from sklearn.preprocessing import scale

import dratio
from benchmarks import datasets
from benchmarks.harness import OUT, apart, main, table, timed

METHODS = {
    "ISE, negative l2": ("ise", "l2"),
    "ISE, weighted l1": ("ise", "l1"),
    "ISE, l0": ("ise", "l0"),
    "KFS, negative l2": ("kfs", "l2"),
}
POSTER_BANDWIDTHS = {"banana": 0.55, "flare_solar": 2.5, "breast_cancer": 2.5}
# The poster's (share kept in percent, KL): with no penalty for ISE and KFS, then each method's.
POSTER = {
    "banana": (
        (14.5, 0.0518),
        (79.5, 0.0147),
        (2.5, 0.15),
        (6, 0.1020),
        (4, 0.0537),
        (4.5, 0.0364),
    ),
    "flare_solar": (
        (88.5, 0.3757),
        (95.5, 0.0068),
        (1, 0.7176),
        (41, 0.7349),
        (1, 0.5124),
        (3, 0.3811),
    ),
    "breast_cancer": (
        (84.5, 0.3083),
        (89.5, 0.1240),
        (23, 0.7271),
        (8.5, 0.5929),
        (2, 0.3146),
        (1.5, 1.6319),
    ),
}


def _rows(folder: Path | None, name: str, count: int) -> tuple[np.ndarray, float]:
    """Standardised random rows, and Scott's bandwidth."""
    rows = np.load(datasets.file(folder, f"{name}.npz"))["X"].astype(float)
    rows = scale(np.random.default_rng(0).permutation(rows)[:count])
    return rows, len(rows) ** (-1 / (rows.shape[1] + 4))


def _point(rows: np.ndarray, bandwidth: float, **settings: Any) -> tuple[float, float]:
    """The percentage of rows kept, and the KL. They are NaN where a limit cannot be met."""
    try:
        model = dratio.SparseKDE(bandwidth=bandwidth, **settings).fit(rows)
    except dratio.InputError:
        return np.nan, np.nan
    return 100 * model.n_components_ / len(rows), model.kl_


def poster(folder: Path | None) -> None:
    """The poster's shares are multiples of 0.5%, which suggests 200 rows, so we take 200."""
    lines, figure = [], Figure((11, 3.8), layout="constrained")
    labels = ["ISE, no penalty", "KFS, no penalty", *METHODS]
    for (name, theirs), axes in zip(POSTER.items(), figure.subplots(1, 3), strict=True):
        (rows, scott), wide = _rows(folder, name, 200), POSTER_BANDWIDTHS[name]
        settings: list[dict[str, Any]] = [{"method": "ise"}, {"method": "kfs"}]
        for (label, (method, penalty)), (_, limit) in zip(METHODS.items(), theirs[2:], strict=True):
            own = {"method": method, "penalty": penalty}
            settings.append(own | {"max_kl": limit})
            points = [_point(rows, wide, **own, max_kl=kl) for kl in np.geomspace(0.01, 2, 8)]
            axes.plot(*np.transpose(points), ".-", label=label)
        for label, pair, own in zip(labels, theirs, settings, strict=True):
            found = (_point(rows, bandwidth, **own) for bandwidth in (wide, scott))
            lines.append([name, label, *(f"{k:g}%, {kl:.3f}" for k, kl in (pair, *found))])
        points = [_point(rows, wide, n_components=k) for k in (1, 2, 4, 8, 16, 32)]
        axes.plot(*np.transpose(points), "k.-", label="Default")
        axes.plot(*np.transpose(theirs), "x", color="grey", label="Poster")
        axes.set(
            title=f"{name}, bandwidth {wide:g}",
            xscale="log",
            yscale="log",
            ylim=(1e-3, None),
            xlabel="Centres kept, %",
            ylabel="KL from the full KDE",
        )
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=6,
        frameon=False,
    )
    figure.savefig(OUT / "kde-tradeoff.png", dpi=90)
    table(["Data", "Method", "Poster", "Ours, wider bandwidth", "Ours, Scott's"], lines)


def poster_readings(folder: Path | None) -> None:
    """Plain ISE from even weights with copies kept apart, with and without its constant 2^(d/2)."""
    from dratio._numerics.solvers.smo import Smo
    from dratio._papers.kde.mixture import Mixture
    from dratio._papers.kde.penalised import kl_from

    lines = []
    for name, theirs in POSTER.items():
        rows, bandwidth = _rows(folder, name, 200)
        full = Mixture(rows / bandwidth, np.full(200, 1 / 200), np.arange(200))
        means, kl = (
            dratio.kernel_mean(rows, rows, bandwidth),
            kl_from(full, np.random.default_rng(0)),
        )
        line = [name, *map(float, theirs[0])]
        for constant in (2 ** (rows.shape[1] / 2), 1):
            shares = Smo(full.points / 2).solve(2 * constant * means, full.shares, 0.0, 1e-6).x
            model = full.take(full.numbers, shares)
            line += [model.size / 2, kl(model)]
        lines.append(line)
    readings = ["Poster", "With the constant", "Without"]
    table(["Data", *(f"{r}: {what}" for r in readings for what in ("% kept", "KL"))], lines)


def more_rows(_: Path | None) -> None:
    """50 kernels for a normal sample in two dimensions. The true mean log density is -2.838."""
    held_out, rows = np.split(np.random.default_rng(0).normal(size=(2_100_000, 2)), [100_000])
    lines = []
    for count in (2000, 20_000, 200_000, 2_000_000):
        for bandwidth in ("scott", "auto"):
            model = dratio.SparseKDE(50, bandwidth=bandwidth).fit(rows[:count])
            score = f"{model.score_samples(held_out).mean():.3f}"
            lines.append([count, bandwidth, float(model.bandwidth_[0]), model.error_, score])
    table(["Rows", "Rule", "Bandwidth", "error_", "Held-out log density"], lines)


def _condensed(rows: np.ndarray, method: str) -> tuple[float, np.ndarray, np.ndarray]:
    """The seconds, the centres and their weights."""
    from sklearn.cluster import KMeans

    if method == "k-means":
        seconds, model = timed(lambda: KMeans(200, random_state=0).fit(rows))
        return seconds, model.cluster_centers_, np.bincount(model.labels_)
    dratio.SparseKDE(20).fit(rows[:5000])
    seconds, model = timed(lambda: dratio.SparseKDE(200).fit(rows))
    return seconds, model.centers_, model.weights_


def fitting(folder: Path | None) -> None:
    """200 kernels for all the lymphoma cells. The errors are exact, at Scott's bandwidth."""
    rows, bandwidth = _rows(folder, "flow_lymphoma", 10**6)
    norm, lines = dratio.kernel_mean(rows, rows, 2**0.5 * bandwidth, dtype="float32").mean(), []
    for method in "SparseKDE", "k-means":
        seconds, *model = apart(_condensed, rows, method, threads=2)
        lines.append([method, seconds, _l2_error(rows, *model, bandwidth, norm)])
    table(["Model", "s", "L2 error"], lines)


def _l2_error(
    rows: np.ndarray, centers: np.ndarray, weights: Any, bandwidth: float, norm: float | None = None
) -> float:
    mean = partial(dratio.kernel_mean, bandwidth=2**0.5 * bandwidth, dtype="float64")
    gaps = mean(centers, centers, weights=weights) - 2 * mean(centers, rows)
    return float(1 + np.average(gaps, weights=weights) / (norm or mean(rows, rows).mean()))


def l2_error(folder: Path | None) -> None:
    from goodpoints.compress import compresspp_kt

    lines = []
    for name, count, size in (("banana", 4096, 64), ("flow_lymphoma", 16_384, 128)):
        rows, bandwidth = _rows(folder, name, count)
        fits = [
            dratio.SparseKDE(size, bandwidth=bandwidth).fit(x)
            for x in (rows, da.from_array(rows, (count // 4, -1)))
        ]
        means = KMeans(size, n_init=3, random_state=0).fit(rows)
        thinned = compresspp_kt(
            rows, b"gaussian", k_params=np.array([4 * bandwidth**2]), g=4, seed=0
        )
        models = [
            *((fit.centers_, fit.weights_) for fit in fits),
            (means.cluster_centers_, np.bincount(means.labels_)),
            (rows[thinned], None),
        ]
        lines.append(
            [
                f"{name}, {count:,} to {size}",
                *(_l2_error(rows, *model, bandwidth) for model in models),
            ]
        )
    table(["Data", "In memory", "In 4 chunks", "Weighted k-means", "Compress++"], lines)


def _scoring(folder: Path | None) -> list[list[Any]]:
    rows, bandwidth = _rows(folder, "flow_lymphoma", 10**6)
    full = KernelDensity(bandwidth=bandwidth).fit(rows)
    queries = full.sample(10_000, random_state=0)
    theirs, wanted = timed(lambda: full.score_samples(queries))
    lines = []
    for size in (200, 2000):
        fitting, model = timed(
            lambda size=size: dratio.SparseKDE(size, bandwidth=bandwidth).fit(rows)
        )
        ours, found = timed(lambda model=model: model.score_samples(queries), 5)
        lines.append(
            [size, fitting, ours, theirs, theirs / ours, np.mean(wanted - found), model.kl_]
        )
    return lines


def scoring(folder: Path | None) -> None:
    table(
        ["Kernels", "Fit, s", "Scoring, s", "scikit-learn, s", "Speed-up", "KL given up", "kl_"],
        apart(_scoring, folder),
    )


def cytometry(folder: Path | None) -> None:
    import flowio

    info = pd.read_csv(datasets.file(folder, "flow_aml/fcs_info.csv"))
    events = {
        name[6:-4]: np.log10(
            1 + flowio.FlowData(datasets.file(folder, f"flow_aml/{name}")).as_array()
        )
        for name in info["fcsName"]
    }
    bandwidth = np.mean([rows.std(axis=0) for rows in events.values()], axis=0) * 500 ** (-1 / 11)
    matrix = dratio.pairwise_kl(
        {
            name: dratio.SparseKDE(100, bandwidth=bandwidth).fit(rows)
            for name, rows in events.items()
        }
    )
    dratio.plot_mds(matrix, list(info["Label"])).savefig(OUT / "cytometry.png", dpi=90)
    nearest = np.argsort(matrix.values, axis=1)[:, 1]
    print(
        f"{(info['Label'].values[nearest] == info['Label']).sum()} of {len(info)} samples have the "
        "diagnosis of their nearest neighbour."
    )


if __name__ == "__main__":
    main(poster, poster_readings, more_rows, fitting, l2_error, scoring, cytometry)
