"""Replicate weights: `python -m benchmarks.replicates --data FOLDER`.

The sections `errors` and `speed` need `Rscript` on the PATH, with R's survey package.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import dratio
from benchmarks import datasets, harness

DRAWS = 200
_COLUMNS = ["stype", "meals", "ell", "mobility", "avg.ed", "full", "enroll"]
_CLUSTER_SIZE = 5
_DESIGNS = {
    "independent rows": (800, None),
    "clusters": (200, "cluster"),
}
"""How many units are drawn before non-response, and their column."""


def _read(folder: Path | None, name: str) -> pd.DataFrame:
    return pd.read_csv(datasets.file(folder, f"{name}.csv.gz"))


def _in_r(task: str, table: pd.DataFrame, counts: dict[str, pd.Series], *design: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "sample.csv"), index=False)
        margins = pd.concat(counts, names=["variable", "level"]).rename("Freq")
        margins.to_csv(Path(folder, "margins.csv"))
        command = ["Rscript", Path(__file__).with_name("survey_peer.R"), task, *design]
        return np.array(subprocess.check_output(command, cwd=folder).split(), float)


def _standard_error(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean((values[1:] - values[0]) ** 2, axis=0))


def errors(folder: Path | None) -> None:
    """Of the mean of api00 after raking, from 2,000 replicates."""
    census, rows = _read(folder, "apipop"), []
    counts = {name: census[name].value_counts() for name in ("stype", "sch.wide")}
    designs = [("apiclus1", "dnum", None), ("apiclus1", None, None), ("apistrat", None, "stype")]
    for name, cluster, strata in designs:
        schools = _read(folder, name)[["api00", "pw", "dnum", *counts]]
        table = dratio.replicate_weights(
            schools, dratio.Margins(counts), None, 2000, "pw", cluster=cluster, strata=strata
        )
        own = float(_standard_error((schools["api00"] @ table / table.sum()).to_numpy()))
        theirs = _in_r("errors", schools.join(table), counts, cluster or "1", strata or "")
        rows.append((name, cluster or "", strata or "", own, *map(float, theirs), own / theirs[1]))
    peers = ["R, reading dratio's", "R's bootstrap", "R, linearised", "dratio over R's bootstrap"]
    harness.table(["Sample", "Clusters", "Strata", "dratio", *peers], rows)


def speed(folder: Path | None) -> None:
    """200 replicates of 2,000 respondents, raked to four margins."""
    census, columns = _read(folder, "acs_poststrat"), ["male", "age", "eth", "educ"]
    poll = _read(folder, "cces18").sample(2000, random_state=0)[columns]
    counts = {name: census.groupby(name)["n"].sum() for name in columns}
    own, _ = harness.timed(partial(dratio.replicate_weights, poll, dratio.Margins(counts)), 2)
    (theirs,) = _in_r("speed", poll, counts)
    harness.table(["Method", "Seconds"], [("dratio", own), ("R's survey", float(theirs))])


def _statistics(schools: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    """The mean and median of api00, and its slope on meals."""
    y, x = schools["api00"].to_numpy(), schools["meals"].to_numpy()
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    covariance = np.cov(x, y, aweights=weights)
    return np.array([np.average(y, weights=weights), median, covariance[0, 1] / covariance[0, 0]])


def _draw(census: pd.DataFrame, weighting: str, design: str, seed: int) -> np.ndarray:
    """Each statistic's error, and the half width of its 95% interval.

    Poor schools and high schools answer less. For raking that goes by the band of `meals`.
    """
    rng, (units, cluster) = np.random.default_rng(seed), _DESIGNS[design]
    size = _CLUSTER_SIZE if cluster else 1
    firsts = size * rng.integers(len(census) // size, size=units)
    drawn = census.iloc[(firsts[:, None] + np.arange(size)).ravel()].reset_index(drop=True)
    drawn["cluster"] = drawn.index // size
    poverty = drawn["band"] / 3 if weighting == "raking" else drawn["meals"] / 100
    drawn = drawn[rng.random(len(drawn)) < np.exp(-1.2 * poverty - 0.5 * (drawn["stype"] == "H"))]
    if weighting == "raking":
        columns = ["stype", "band"]
        target = dratio.Margins({name: census[name].value_counts() for name in columns})
    else:
        columns, target = _COLUMNS, census[_COLUMNS].sample(1000, replace=True, random_state=rng)
    source = drawn[[*columns, cluster] if cluster else columns]
    table = dratio.replicate_weights(source, target, n_replicates=100, cluster=cluster)
    values = np.array([_statistics(drawn, weights) for weights in table.to_numpy().T])
    truth = _statistics(census, np.ones(len(census)))
    return np.array([values[0] - truth, stats.t.ppf(0.975, 100) * _standard_error(values)])


def coverage(folder: Path | None) -> None:
    """Of 95% intervals. The default's target is 1,000 schools, drawn anew each time."""
    census = _read(folder, "apipop").dropna(subset=_COLUMNS).sort_values("dnum", kind="stable")
    census = census.assign(band=census["meals"].clip(upper=99) // 25)[[*_COLUMNS, "band", "api00"]]
    census, rows = census[: len(census) // _CLUSTER_SIZE * _CLUSTER_SIZE], []
    for weighting in ("raking", "DensityRatio()"):
        for design in _DESIGNS:
            cases = [(census, weighting, design, seed) for seed in range(DRAWS)]
            found, widths = np.array(harness.spread(_draw, cases)).transpose(1, 0, 2)
            rows.append((weighting, design, *map("{:.1%}".format, (abs(found) <= widths).mean(0))))
    harness.table(["Weights", "Design", "Mean", "Median", "Slope"], rows)


if __name__ == "__main__":
    harness.main(errors, speed, coverage)
