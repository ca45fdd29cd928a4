"""Intervals under survey designs: their coverage, and their errors beside R's survey package.

DESIGN_RUNS sets the samples behind each figure of coverage (default 200). `peer` needs Rscript.
"""

import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import dratio
from benchmarks import harness

RUNS = int(os.environ.get("DESIGN_RUNS", 200))
_DRAWS = 10
"""Where no model is fitted, each sample has so many independent outcomes."""
_AGES, _SEXES = {"young": 0.3, "middle": 0.4, "old": 0.3}, {"f": 0.5, "m": 0.5}
_MARGINS = dratio.Margins({"age": _AGES, "sex": _SEXES})
_BY_AGE = {"young": 0.0, "middle": 1.5, "old": 3.0}

Covered = dict[str, float]


def _holds(table: pd.DataFrame, truth: object) -> float:
    return float(((table["low"] <= truth) & (truth <= table["high"])).mean())


def _replicated(
    outcomes: pd.DataFrame, weights: pd.DataFrame, is_total: bool = False
) -> np.ndarray:
    """Each outcome's statistic under each column of weights."""
    totals = outcomes.to_numpy().T @ weights.to_numpy()
    return totals if is_total else totals / weights.sum().to_numpy()


def _replicates_hold(values: np.ndarray, truth: object, degrees: float) -> float:
    errors = np.sqrt(((values[:, 1:] - values[:, :1]) ** 2).mean(axis=1))
    return float((abs(values[:, 0] - truth) <= stats.t.ppf(0.975, degrees) * errors).mean())


def _people(rng: np.random.Generator, region: np.ndarray, local: np.ndarray) -> pd.DataFrame:
    """`local` is the effect of each person's district. The mean of y is 0, and of share a half."""
    count = len(region)
    people = pd.DataFrame({"x": 0.5 * (region - 1) + 0.6 * local + 0.7 * rng.normal(size=count)})
    people["kind"] = rng.choice(["p", "q"], count)
    y = people["x"] + np.sin(people["x"]) + np.where(people["kind"] == "p", 0.5, -0.5)
    y += rng.normal(size=count)
    return people.assign(y=y, share=1 * (y > 0))


def _survey(rng: np.random.Generator) -> pd.DataFrame:
    """Three equal regions give 15, 20 and 25 districts of 25 people."""
    region = np.repeat([0, 1, 2], [15, 20, 25]).repeat(25)
    people = _people(rng, region, rng.normal(size=60).repeat(25))
    weights = 3000 / np.array([15, 20, 25])[region]
    return people.assign(region=region, district=np.arange(1500) // 25, w=weights)


_OF_SURVEY = {"target_weight": "w", "target_cluster": "district", "target_strata": "region"}


def _opt_in_run(seed: int) -> Covered:
    rng = np.random.default_rng(seed)
    survey = _survey(rng).drop(columns=["y", "share"])
    people = _people(rng, rng.integers(3, size=2400), rng.normal(size=2400))
    poll = people[rng.random(2400) < 0.1 + 0.8 * expit(people["x"] - (people["kind"] == "p"))]
    found = dratio.estimate(poll, survey, ["y", "share"], **_OF_SURVEY)
    weights = dratio.replicate_weights(poll[["x", "kind"]], survey, **_OF_SURVEY)
    return {
        "Mean": _holds(found.loc[["y"]], 0),
        "Share": _holds(found.loc[["share"]], 0.5),
        "Mean, by replicates": _replicates_hold(_replicated(poll[["y"]], weights), 0, 57),
    }


def _non_response_run(seed: int) -> Covered:
    rng = np.random.default_rng(seed)
    survey = _survey(rng)
    survey["y"] += rng.normal(0, 0.4, 60).repeat(25)
    answered = survey[rng.random(1500) < 0.3 + 0.6 * expit(survey["x"])]
    asked = {"columns": ["x", "kind"], "sample_weight": "w", **_OF_SURVEY}
    return {"Mean": _holds(dratio.estimate(answered, survey.drop(columns="y"), "y", **asked), 0)}


def _polls(rng: np.random.Generator) -> pd.DataFrame:
    """Two waves of 500, which reach different ages. Women's mean rises by 0.3, and men's stays."""
    ages = [rng.choice(list(_AGES), 500, p=p) for p in ([0.15, 0.35, 0.5], [0.45, 0.35, 0.2])]
    polls = pd.DataFrame({"wave": np.repeat([1, 2], 500), "age": np.concatenate(ages)})
    polls["sex"] = rng.choice(list(_SEXES), 1000, p=[0.6, 0.4])
    mean = polls["age"].map(_BY_AGE) + 0.3 * ((polls["wave"] == 2) & (polls["sex"] == "f"))
    return polls.assign(**{f"y{k}": mean + rng.normal(size=1000) for k in range(_DRAWS)})


def _waves_run(seed: int) -> Covered:
    polls, weighter = _polls(np.random.default_rng(seed)), dratio.Grouped(by="wave")
    names, second = list(polls.filter(regex="^y")), polls["wave"] == 2
    weights = dratio.replicate_weights(polls[["wave", "age", "sex"]], _MARGINS, weighter)
    means = [_replicated(polls[names][rows], weights[rows]) for rows in (~second, second)]
    weighter.fit(polls[["wave", "age", "sex"]], X_target=_MARGINS)
    ask = functools.partial(dratio.estimate, polls, None, names, weighter=weighter)
    return {
        "A wave's mean": _holds(ask("wave"), np.tile([1.5, 1.65], _DRAWS)),
        "The change": _holds(ask("wave", versus=1), 0.15),
        "The change in a subgroup": _holds(ask(["wave", "sex"], versus=1), [0.3, 0] * _DRAWS),
        "The change, by replicates": _replicates_hold(means[1] - means[0], 0.15, 990),
    }


def _firms(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """All 30 large firms, 100 of 200 middling ones and 300 of 6,000 small ones; and the totals."""
    parts, totals = [], np.zeros(_DRAWS)
    for size, (count, taken, scale) in enumerate([(30, 30, 7), (200, 100, 4), (6000, 300, 1.5)]):
        sales = rng.lognormal(scale, 0.8, (count, _DRAWS))
        own = pd.DataFrame(sales[:taken]).add_prefix("y")
        parts.append(own.assign(size=size, firms=count, w=count / taken))
        totals += sales.sum(axis=0)
    return pd.concat(parts, ignore_index=True), totals


def _schools(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """30 of 50 schools, and 10 of the 40 pupils in each; and the means of all pupils."""
    scores = rng.normal(size=(50, 1, _DRAWS)) + 2 * rng.normal(size=(50, 40, _DRAWS))
    pupils = pd.DataFrame(scores[:30, :10].reshape(300, _DRAWS)).add_prefix("y")
    pupils = pupils.assign(school=np.arange(300) // 10, schools=50, pupils=40, w=50 / 30 * 4)
    return pupils, scores.mean(axis=(0, 1))


def _finite_run(seed: int) -> Covered:
    rng, names = np.random.default_rng(seed), [f"y{k}" for k in range(_DRAWS)]
    (firms, totals), (pupils, means) = _firms(rng), _schools(rng)
    design = {"sample_weight": "w", "strata": "size", "fpc": "firms"}
    found = dratio.estimate(firms, None, names, statistic="total", **design)
    replicated = _replicated(firms[names], dratio.replicate_weights(firms, **design), True)
    stages = {"sample_weight": "w", "cluster": "school", "fpc": "schools"}
    return {
        "A total, with a whole stratum": _holds(found, totals),
        "The same, by replicates": _replicates_hold(replicated, totals, 398),
        "A mean, from 30 of 50 clusters": _holds(
            dratio.estimate(pupils, None, names, **stages), means
        ),
    }


def _ties_run(seed: int) -> Covered:
    """Each distribution is drawn afresh, so that the quantile falls anywhere within a step."""
    rng, found = np.random.default_rng(seed), {}
    shares = rng.dirichlet(np.full(5, 4.0), _DRAWS)
    kinds = {
        "Median of a five-point scale": (
            [stats.rv_discrete(values=(range(1, 6), own)) for own in shares],
            0.5,
            np.inf,
        ),
        "Quantile 0.75 of a count": (map(stats.poisson, rng.uniform(0.5, 6, _DRAWS)), 0.75, np.inf),
        "Quantile 0.9, top-coded near it": (
            [stats.expon(scale=own) for own in rng.uniform(0.7, 1.2, _DRAWS)],
            0.9,
            2.3,
        ),
    }
    weights = rng.lognormal(0, 0.4, 150)
    for name, (given, share, top) in kinds.items():
        laws = list(given)
        table = pd.DataFrame(
            {f"y{k}": law.rvs(size=150, random_state=rng) for k, law in enumerate(laws)}
        )
        asked = {"statistic": share, "sample_weight": weights}
        answers = dratio.estimate(table.clip(upper=top), None, list(table), **asked)
        found[name] = _holds(answers, [min(law.ppf(share), top) for law in laws])
    return found


def _letters_run(seed: int) -> Covered:
    """The three columns do not differ. They are made of whole clusters, and the rows are raked."""
    rng = np.random.default_rng(seed)
    polls = _polls(rng).sample(frac=1, random_state=seed).assign(town=np.arange(1000) % 60)
    names = list(polls.filter(regex="^y"))
    polls[names] = 1 * (polls[names] + rng.normal(0, 0.7, (60, _DRAWS))[polls["town"]] > 2)
    polls["side"] = polls["town"] % 3
    found = dratio.estimate(polls, _MARGINS, names, [[], ["side"]], cluster="town")
    return {"Equal columns with no letter": 1 - found["higher_than"].str.count(r"\w").sum() / 30}


def _transport_run(seed: int) -> Covered:
    """The effect is 1 + x. The target has x, whose mean there is 0.5, and lacks the confounder."""
    rng = np.random.default_rng(seed)
    study = pd.DataFrame(rng.normal(size=(800, 2)), columns=["x", "ill"])
    study["z"] = rng.random(800) < 0.15 + 0.7 * expit(study["ill"] - study["x"] / 2)
    study["y"] = study["ill"] + np.sin(2 * study["x"]) + study["z"] * (1 + study["x"])
    study["y"] += rng.normal(size=800)
    target = pd.DataFrame({"x": rng.normal(0.5, 0.8, 300)})
    return {"The effect in the target": _holds(dratio.effect(study, "z", "y", target=target), 1.5)}


def _coverage(run: Callable[[int], Covered]) -> None:
    shares = pd.DataFrame(harness.spread(run, [(seed,) for seed in range(RUNS)])).mean()
    rows = ([name, RUNS, f"{share:.1%}"] for name, share in shares.items())
    harness.table(["Answer", "Samples", "95% intervals that cover"], rows)


def opt_in(_: Path | None) -> None:
    """About 1,000 volunteers, against a stratified survey of 60 districts."""
    _coverage(_opt_in_run)


def non_response(_: Path | None) -> None:
    """The 60% of that survey who answered, against all who were sampled."""
    _coverage(_non_response_run)


def waves(_: Path | None) -> None:
    _coverage(_waves_run)


def finite(_: Path | None) -> None:
    _coverage(_finite_run)


def ties(_: Path | None) -> None:
    _coverage(_ties_run)


def letters(_: Path | None) -> None:
    _coverage(_letters_run)


def transport(_: Path | None) -> None:
    _coverage(_transport_run)


def peer(_: Path | None) -> None:
    """The standard errors of one sample of each design, in the order of `designs_peer.R`."""
    rng = np.random.default_rng(0)
    firms, pupils, polls, survey = _firms(rng)[0], _schools(rng)[0], _polls(rng), _survey(rng)
    lonely = survey.assign(region=survey["region"].mask(survey["district"] == 0, 3))
    clustered = {"sample_weight": "w", "cluster": "district", "strata": "region"}
    grouped, estimate = {"weighter": dratio.Grouped(by="wave")}, dratio.estimate
    ours = {
        "A total with fpc": estimate(
            firms, None, "y0", strata="size", fpc="firms", statistic="total"
        ),
        "Two stages with fpc": estimate(
            pupils, None, "y0", sample_weight="w", cluster="school", fpc="schools"
        ),
        "Clusters in strata": estimate(survey, None, "y", **clustered),
        "A lonely cluster": estimate(lonely, None, "y", **clustered),
        "A difference of subgroups": estimate(survey, None, "y", "kind", versus="p", **clustered),
        "A wave raked alone": estimate(polls, _MARGINS, "y0", "wave", **grouped),
        "The change between waves": estimate(polls, _MARGINS, "y0", "wave", versus=1, **grouped),
    }
    with tempfile.TemporaryDirectory() as folder:
        tables = {"firms": firms, "pupils": pupils, "polls": polls, "survey": survey}
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
        command = ["Rscript", str(Path(__file__).resolve().with_name("designs_peer.R"))]
        lines = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    rows = (
        [name, f"{row['estimate']:.6g}", f"{value:.6g}", f"{row['standard_error'] / error:.3f}"]
        for (name, table), (value, error) in zip(
            ours.items(), np.loadtxt(lines.stdout.splitlines()), strict=True
        )
        for row in [table.iloc[0]]
    )
    harness.table(["Design", "Estimate", "R's", "Standard error over R's"], rows)


if __name__ == "__main__":
    harness.main(opt_in, non_response, waves, finite, ties, letters, transport, peer)
