"""Estimates, effects and prediction intervals, against known truths and their peers.

ANSWER_RUNS sets the runs behind each figure of coverage (default 100).
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import stats
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

import dratio
from benchmarks import harness
from benchmarks.datasets import file
from dratio._infer.arms import Study
from dratio._infer.weighting import Weightings
from dratio._learn.stack import regression

RUNS = int(os.environ.get("ANSWER_RUNS", 100))
_QUIET = {"verbose": -1, "n_jobs": 1, "random_state": 0}


def _double_ml(table: pd.DataFrame, treatment: str, outcome: str, estimand: str) -> pd.Series:
    import doubleml

    np.random.seed(0)  # noqa: NPY002  Its folds come from the global state.
    data = doubleml.DoubleMLData(pd.get_dummies(table, dtype=float), outcome, treatment)
    learners = LGBMRegressor(**_QUIET), LGBMClassifier(**_QUIET)
    fit = doubleml.DoubleMLIRM(data, *learners, score={"ATT": "ATTE", "ATE": "ATE"}[estimand]).fit()
    return pd.Series([fit.coef[0], *fit.confint().iloc[0]], ["estimate", "low", "high"])


def _dratio(table: pd.DataFrame, treatment: str, outcome: str, estimand: str) -> pd.Series:
    return dratio.effect(table, treatment, outcome, estimand).iloc[0]


_EFFECTS = {"dratio": _dratio, "DoubleML with LightGBM": _double_ml}


def _acic(folder: Path | None, method: str, estimand: str) -> list[object]:
    covariates = pd.read_parquet(file(folder, "acic2016_covariates.parquet"))
    instances = pd.read_parquet(file(folder, "acic2016_outcomes.parquet")).groupby("instance")
    errors, covered, seconds = [], 0, []
    for _, rows in instances:
        table = covariates.assign(z=rows["z"].to_numpy(), y=rows["y"].to_numpy())
        truth = rows["effect"][(rows["z"] == 1) | (estimand == "ATE")].mean()
        taken, found = harness.timed(lambda t=table: _EFFECTS[method](t, "z", "y", estimand))
        errors.append(found["estimate"] - truth)
        covered += found["low"] <= truth <= found["high"]
        seconds.append(taken)
    rmse = float(np.sqrt(np.mean(np.square(errors))))
    return [estimand, method, rmse, f"{covered} of {len(errors)}", float(np.median(seconds))]


def acic(folder: Path | None) -> None:
    """ACIC 2016, each method on one thread."""
    cases = [(method, estimand) for estimand in ("ATT", "ATE") for method in _EFFECTS]
    rows = (harness.apart(_acic, folder, *case) for case in cases)
    harness.table(["Estimand", "Method", "RMSE", "Covered", "Median seconds"], rows)


def schools(folder: Path | None) -> None:
    """R's errors are its intervals' half-widths over 1.96. Two have finite-population factors."""
    margins = dratio.Margins({"stype": {"E": 4421, "H": 755, "M": 1018}})
    cases = [
        ("apiclus1", {"cluster": "dnum"}, 642.3108, 595.43, 689.19),
        ("apiclus1", {}, 642.3108, 626.94, 657.68),
        ("apistrat", {"strata": "stype"}, 662.2874, 643.85, 680.73),
    ]
    rows = []
    for name, design, estimate, low, high in cases:
        sample = file(folder, f"{name}.csv.gz")
        found = dratio.estimate(sample, margins, "api00", sample_weight="pw", **design).iloc[0]
        figures = f"{found['estimate']:.4f}", f"{estimate:.4f}", found["standard_error"]
        rows.append([name, ", ".join(design) or "none", *figures, (high - low) / 2 / 1.96])
    harness.table(["Sample", "Design", "Estimate", "R's", "Standard error", "R's"], rows)


def studies(folder: Path | None) -> None:
    """LaLonde's experiment gives the known figure. For NHEFS it is Hernan and Robins' estimate."""
    jobs = pd.read_csv(file(folder, "lalonde_nsw_cps.csv"))
    in_trial = jobs.pop("data_id") == "Dehejia-Wahba Sample"
    means = jobs[in_trial].groupby("treat")["re78"].mean()
    trial = f"{means[1] - means[0]:,.0f}"
    smokers = pd.read_csv(file(folder, "nhefs.csv.gz"))
    cases = [
        (
            "LaLonde, CPS controls",
            jobs[~in_trial | (jobs["treat"] == 1)],
            "treat",
            "re78",
            "ATT",
            trial,
        ),
        ("LaLonde, the experiment", jobs[in_trial], "treat", "re78", "ATT", trial),
        ("NHEFS", smokers, "qsmk", "wt82_71", "ATE", "3.4"),
    ]
    rows = []
    for title, *question, known in cases:
        for method, function in _EFFECTS.items():
            found = function(*question)
            figures = found[["estimate", "low", "high"]]
            rows.append([title, known, method, *figures, found.get("verdict", "")])
    harness.table(["Study", "Known", "Method", "Estimate", "Low", "High", "Verdict"], rows)


@contextmanager
def _fitting_once() -> Iterator[None]:
    """Several questions of the same two samples share their fits, which gives the same answers."""

    def remembering(function: Callable[..., Any], identify: Callable[..., Any]) -> Any:
        results = {}

        def remembered(*arguments: Any) -> Any:
            if (key := joblib.hash(identify(*arguments))) not in results:
                results[key] = function(*arguments)
            return results[key]

        return remembered

    outcomes = remembering(regression.fit, lambda source, *rest: (source.layout.columns, rest))
    estimates = remembering(Weightings._fitted, lambda _, rows: rows)
    arms = remembering(Study._fitted, lambda _, *rows: rows)
    with (
        mock.patch.object(regression, "fit", outcomes),
        mock.patch.object(Weightings, "_fitted", estimates),
        mock.patch.object(Study, "_fitted", arms),
    ):
        yield


def _people(count: int, rng: np.random.Generator) -> pd.DataFrame:
    people = pd.DataFrame(rng.normal(size=(count, 3)), columns=["a", "b", "c"])
    return people.assign(group=rng.choice(["p", "q", "r"], count, p=[0.5, 0.3, 0.2]))


def _signal(people: pd.DataFrame) -> pd.Series:
    return people["a"] + np.sin(2 * people["b"]) + people["a"] * (people["group"] == "q") / 2


def _chance(people: pd.DataFrame) -> pd.Series:
    return 0.1 + 0.8 * expit(people["a"] - people["b"] / 2 - (people["group"] == "r") / 2)


def _with_outcomes(people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """`rare` happens to 1%, and half were `asked`."""
    noise = rng.normal(size=len(people)) * (1 + (people["c"] > 0)) / 1.5
    y, rare = 4 + _signal(people) + noise, rng.random(len(people)) < 0.02 * expit(people["a"])
    return people.assign(y=y, share=1 * (y > 4.5), rare=1 * rare, asked=y.where(people["c"] > 0))


@functools.cache
def _town() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    town = _with_outcomes(_people(400_000, rng), rng).assign(small=rng.random(400_000) < 0.04)
    return town.assign(band=np.digitize(town["a"], [-0.5, 0.5]).astype(str))


@functools.cache
def _truths() -> dict[str, float]:
    town = _town()
    y, groups = town["y"], town.groupby("group")["y"].mean()
    return {
        **{name: town[name].mean() for name in ("y", "share", "rare", "asked")},
        "small": y[town["small"]].mean(),
        "median": y.median(),
        "0.9": y.quantile(0.9),
        "versus": groups["q"] - groups["p"],
        "AUROC": _auroc(town, np.ones(len(town))),
    }


def _auroc(table: pd.DataFrame, weights: np.ndarray) -> float:
    order = np.argsort(table["a"].to_numpy())
    events = (weights * table["share"].to_numpy())[order]
    others = weights[order] - events
    return float(events @ others.cumsum() / events.sum() / others.sum())


def _holds(table: pd.DataFrame, truth: float) -> float:
    return float(((table["low"] <= truth) & (truth <= table["high"])).mean())


def _statistics(ask: Callable[..., pd.DataFrame], size: int) -> dict[str, float]:
    true = _truths()
    return {
        "Mean": _holds(ask("y"), true["y"]),
        "Share": _holds(ask("share"), true["share"]),
        "Rare event, about 4 seen": _holds(ask("rare"), true["rare"]),
        "Small group, about 16 rows": _holds(ask("y", by="small").query("small"), true["small"]),
        "Total": _holds(ask("y", statistic="total"), size * true["y"]),
        "Median": _holds(ask("y", statistic="median"), true["median"]),
        "Quantile 0.9": _holds(ask("y", statistic=0.9), true["0.9"]),
        "Difference": _holds(
            ask("y", by="group", versus="p").query("group == 'q'"), true["versus"]
        ),
    }


def _raked_run(seed: int) -> dict[str, float]:
    """Each question but the function is put to ten independent draws of the outcomes."""
    town, rng, true = _town(), np.random.default_rng(seed), _truths()
    margins = dratio.Margins({c: town[c].value_counts().to_dict() for c in ("group", "band")})
    people = town.iloc[rng.integers(len(town), size=900)]
    chance = (0.3 + 0.3 * people["band"].astype(int)) * np.where(people["group"] == "r", 0.4, 0.85)
    poll = people[rng.random(900) < chance].reset_index(drop=True)
    school, draws = rng.integers(30, size=len(poll)), []
    for _ in range(10):
        b, c = rng.normal(size=(2, len(poll)))
        own = _with_outcomes(poll.assign(b=b, c=c), rng)
        draws.append(own.assign(pupil=own["y"] + rng.normal(0, 0.6, 30)[school]))

    def ask(name: str, **options: Any) -> pd.DataFrame:
        outcomes = {f"draw {k}": own[name] for k, own in enumerate(draws)}
        return dratio.estimate(poll, margins, outcomes, **options)

    with _fitting_once():
        auroc = dratio.estimate(poll, margins, "share", statistic=_auroc)
        return _statistics(ask, len(town)) | {
            "Mean, 30 clusters": _holds(ask("pupil", cluster=school), true["y"]),
            "Mean of those asked": _holds(ask("asked", missing="drop"), true["asked"]),
            "AUROC, as a function": _holds(auroc, true["AUROC"]),
        }


def _weighted_run(seed: int) -> dict[str, float]:
    town, rng = _town(), np.random.default_rng(seed)
    people, target = (town.iloc[rng.integers(len(town), size=size)] for size in (800, 1500))
    source, columns = people[rng.random(800) < _chance(people)], ["a", "b", "c", "group", "small"]
    with _fitting_once():
        return _statistics(functools.partial(dratio.estimate, source, target[columns]), 1500)


def _effect_run(seed: int) -> dict[str, float]:
    """The treatment adds 1 + a to y, and multiplies the events' risks by 1.5."""

    def risk(people: pd.DataFrame) -> pd.Series:
        return 0.1 + 0.4 * expit(people["a"] + people["c"])

    town, rng = _town(), np.random.default_rng(seed)
    table = town.iloc[rng.integers(len(town), size=800)][["a", "b", "c", "group", "y"]]
    treated = table["z"] = rng.random(800) < _chance(table)
    table["y"] += treated * (1 + table["a"])
    table["event"], table["rare"] = (
        rng.random(800) < risk(table) * (1 + treated / 2) / k for k in (1, 30)
    )
    ask = functools.partial(dratio.effect, table, "z", columns=["a", "b", "c", "group"])
    e = _chance(town)
    base, found = np.average(risk(town), weights=e), {}
    with _fitting_once():
        for name, tilt in {"ATT": e, "ATC": 1 - e, "ATE": 1 + 0 * e, "ATO": e * (1 - e)}.items():
            found[name] = _holds(ask("y", name), 1 + np.average(town["a"], weights=tilt))
        odds = 1.5 * (1 - base) / (1 - 1.5 * base)
        for scale, truth in {"difference": base / 2, "ratio": 1.5, "odds_ratio": odds}.items():
            found[f"ATT of an event, {scale}"] = _holds(ask("event", scale=scale), truth)
        for scale, truth in {"difference": base / 60, "ratio": 1.5}.items():
            found[f"ATT of a rare event, {scale}"] = _holds(ask("rare", scale=scale), truth)
    return found


def _signed_run(seed: int) -> dict[str, float]:
    """A third of each side is background, and half of that has the weight -1."""
    rng, sides = np.random.default_rng(seed), []
    for count, is_source in (1000, True), (1500, False):
        signal, noise = _people(count, rng), _people(count // (4 if is_source else 2), rng)
        signal = signal[rng.random(count) < _chance(signal)] if is_source else signal
        noise = noise.assign(a=noise["a"] - 0.5, w=np.resize([1.0, -1.0], len(noise)), y=-2.0)
        sides.append(pd.concat([signal.assign(w=1.0, y=0.0), noise], ignore_index=True))
    sides[0]["y"] += _signal(sides[0]) + rng.normal(size=len(sides[0]))
    table = dratio.estimate(*sides, "y", sample_weight="w", target_weight="w")
    return {"Mean": _holds(table, 0.0)}


def _coverage(run: Callable[[int], dict[str, float]]) -> None:
    shares = pd.DataFrame(harness.spread(run, [(seed,) for seed in range(RUNS)])).mean()
    rows = ([name, RUNS, f"{share:.1%}"] for name, share in shares.items())
    harness.table(["Answer", "Runs", "95% intervals that cover"], rows)


def raked(_: Path | None) -> None:
    """Coverage, for about 400 selected rows against two margins, with ten outcomes a run."""
    _coverage(_raked_run)


def weighted(_: Path | None) -> None:
    """Coverage, for about 400 selected rows against 1,500."""
    _coverage(_weighted_run)


def effects(_: Path | None) -> None:
    """Coverage, for 800 rows of which half are treated."""
    _coverage(_effect_run)


def signed(_: Path | None) -> None:
    """Coverage, where a sixth of each side has a negative weight."""
    _coverage(_signed_run)


def _classifier_ratio(source: pd.DataFrame, target: pd.DataFrame) -> np.ndarray:
    """LightGBM's out-of-fold odds, at the source's rows and then the target's."""
    from sklearn.model_selection import KFold, cross_val_predict

    rows = pd.get_dummies(pd.concat([source, target]), dtype=float).to_numpy()
    sides = np.arange(len(rows)) >= len(source)
    trees = LGBMClassifier(num_leaves=8, reg_lambda=5, min_child_weight=5, **_QUIET)
    folds = KFold(4, shuffle=True, random_state=0)
    chance = cross_val_predict(trees, rows, sides, cv=folds, method="predict_proba")[:, 1]
    return chance / (1 - chance)


def _covered(old: pd.DataFrame, new: pd.DataFrame, outcome: str, seed: int) -> list[float]:
    """Coverage at 90% with no weights, LightGBM's and ours; and our share of infinite intervals."""
    old = old.sample(frac=1, random_state=seed)
    training, scored = old.iloc[: len(old) // 2], old.iloc[len(old) // 2 :]
    columns = old.columns.drop(outcome)
    predictor = LGBMRegressor(**_QUIET).fit(training[columns], training[outcome])
    scores, new_scores = (
        np.abs(rows[outcome] - predictor.predict(rows[columns])).to_numpy()
        for rows in (scored, new)
    )
    order, found = np.argsort(scores), []
    for ratio in np.ones(len(scored) + len(new)), _classifier_ratio(scored[columns], new[columns]):
        cumulative = np.cumsum(ratio[order])
        places = np.searchsorted(cumulative, 0.9 * (cumulative[-1] + ratio[len(scored) :]))
        found.append(np.append(scores[order], np.inf)[places])
    model = dratio.DensityRatio().fit(scored[columns], X_target=new[columns])
    found.append(model.conformal(scores, new[columns]).to_numpy())
    return [*(np.mean(new_scores <= limits) for limits in found), np.isinf(found[-1]).mean()]


def _airfoil_run(folder: Path | None, seed: int) -> list[float]:
    """The tilt of Tibshirani and others (2019): exp(log thickness - log frequency)."""
    rows = pd.read_parquet(file(folder, "airfoil.parquet")).sample(frac=1, random_state=seed)
    old, rest = rows.iloc[:752], rows.iloc[752:]
    chance = (rest["thickness"] / rest["frequency"]).to_numpy()
    drawn = np.random.default_rng(seed).choice(len(rest), 376, p=chance / chance.sum())
    return _covered(old, rest.iloc[drawn], "sound", seed)


def _natural_shifts(folder: Path | None) -> dict[str, tuple[pd.DataFrame, pd.DataFrame, str]]:
    bikes = pd.read_parquet(file(folder, "bike_hourly.parquet"))
    year, season = bikes["yr"], bikes["season"]
    bikes = bikes[["hr", "workingday", "weathersit", "temp", "hum", "windspeed", "cnt"]]
    flights = pd.read_parquet(file(folder, "nyc_flights_2013.parquet"))
    flights = flights.dropna(subset="arr_delay").sample(60_000, random_state=0)
    month, origin = flights["month"], flights["origin"]
    flights = flights[["hour", "dep_delay", "distance", "arr_delay"]]
    homes = pd.read_csv(file(folder, "california_housing.csv")).dropna()
    inland = homes.pop("ocean_proximity") == "INLAND"
    homes = homes.drop(columns=["longitude", "latitude"])
    in_2011 = year == 0
    return {
        "Bikes, spring to summer": (
            bikes[in_2011 & (season == 2)],
            bikes[in_2011 & (season == 3)],
            "cnt",
        ),
        "Bikes, autumn to winter": (
            bikes[in_2011 & (season == 4)],
            bikes[in_2011 & (season == 1)],
            "cnt",
        ),
        "Bikes, 2011 to 2012": (bikes[in_2011], bikes[~in_2011], "cnt"),
        "Flights, May to July": (flights[month == 5], flights[month == 7], "arr_delay"),
        "Flights, LGA to JFK": (flights[origin == "LGA"], flights[origin == "JFK"], "arr_delay"),
        "Homes, coast to inland": (homes[~inland], homes[inland], "median_house_value"),
    }


def conformal(folder: Path | None) -> None:
    runs = max(RUNS * 3 // 5, 2)
    airfoil = harness.spread(_airfoil_run, [(folder, seed) for seed in range(runs)])
    found = {f"Airfoil, known tilt, {runs} splits": np.mean(airfoil, axis=0)}
    found |= {name: _covered(*shift, 0) for name, shift in _natural_shifts(folder).items()}
    rows = ([name, *(f"{share:.1%}" for share in shares)] for name, shares in found.items())
    harness.table(["Shift", "No weights", "LightGBM's", "dratio", "dratio: infinite"], rows)


def _with_losses(old: pd.DataFrame, new: pd.DataFrame, outcome: str) -> list[pd.DataFrame]:
    """Held-out old rows and the new rows, with a model's absolute error in place of the outcome."""
    old, columns = old.sample(frac=1, random_state=0), old.columns.drop(outcome)
    training, held_out = old.iloc[: len(old) // 2], old.iloc[len(old) // 2 :]
    predictor = LGBMRegressor(**_QUIET).fit(training[columns], training[outcome])
    return [
        rows[columns].assign(loss=abs(rows[outcome] - predictor.predict(rows[columns])))
        for rows in (held_out, new)
    ]


def losses(folder: Path | None) -> None:
    """A model's mean absolute error on the target: with none of its labels, and with 100."""
    rows = []
    for name, shift in _natural_shifts(folder).items():
        source, new = _with_losses(*shift)
        target, truth = new.drop(columns="loss"), new["loss"].mean()
        alone = dratio.estimate(source, target, "loss").iloc[0]
        draws = [new.sample(100, random_state=seed) for seed in range(RUNS)]
        with _fitting_once():
            found = pd.concat(dratio.estimate(source, target, "loss", labelled=d) for d in draws)
        covered = (found["low"] <= truth) & (truth <= found["high"])
        plain = np.array([stats.ttest_1samp(d["loss"], 0).confidence_interval() for d in draws])
        plain_covered = (plain[:, 0] <= truth) & (truth <= plain[:, 1])
        widths = (found["high"] - found["low"]).mean() / np.diff(plain).mean()
        figures = *alone[["estimate", "low", "high", "verdict"]], f"{covered.mean():.1%}"
        rows.append([name, truth, *figures, f"{plain_covered.mean():.1%}", widths])
    header = ["Shift", "True", "No labels", "Low", "High", "Verdict", "100 labels: covered"]
    harness.table([*header, "Labels alone: covered", "Width over theirs"], rows)


def _streams(folder: Path | None) -> Iterator[tuple[str, pd.DataFrame, Any, Any]]:
    """Columns, a class to predict, and each row's window. The reference is window 0."""
    poll = pd.read_csv(file(folder, "cces18.csv.gz"), dtype="category")
    rng, states = np.random.default_rng(0), poll.pop("state")
    large = states.isin(states.value_counts().index[:20])
    windows = np.where(large & (rng.random(len(poll)) < 0.7), states.cat.codes + 1, 0)
    yield (
        "Poll, 20 states",
        poll.drop(columns="abortion"),
        poll["abortion"].astype(int) == 1,
        windows,
    )
    flights = pd.read_parquet(file(folder, "nyc_flights_2013.parquet")).dropna(subset="arr_delay")
    flights = flights.sample(60_000, random_state=0)
    columns, late = flights[["hour", "dep_delay", "distance"]], flights["arr_delay"] > 15
    yield "Flights, 9 months", columns, late, np.maximum(flights["month"].to_numpy() - 3, 0)
    bands = np.digitize(flights["distance"], [1000, 1200, 1500, 2200, 2500])
    yield "Flights, longer than any before", columns, late, bands
    cover = np.load(file(folder, "covtype_random93k.npz"))
    columns, pine = pd.DataFrame(cover["X"][:40_000, :10]).add_prefix("x"), cover["y"][:40_000] == 2
    for name, column in ("steeper", "x2"), ("further from roads", "x5"), ("higher", "x0"):
        deciles = pd.qcut(columns[column], 10, labels=False).to_numpy()
        yield f"Forest, {name} than any before", columns, pine, np.maximum(deciles - 4, 0)


def windows(folder: Path | None) -> None:
    """A classifier's error rate in each window, without its labels. Figures are mean errors."""
    rows = []
    for name, columns, classes, window in _streams(folder):
        old = np.random.default_rng(0).permutation(np.flatnonzero(window == 0))[:12_000]
        training, held_out = np.array_split(old, 2)
        model = LGBMClassifier(**_QUIET).fit(columns.iloc[training], np.asarray(classes)[training])
        score = model.predict_proba(columns)[:, 1]
        table = columns.assign(score=score, wrong=1 * ((score > 0.5) != classes), window=window)
        source, new = table.iloc[held_out].drop(columns="window"), table[window > 0]
        truth, target = new.groupby("window")["wrong"].mean(), new.drop(columns="wrong")
        isotonic = IsotonicRegression(out_of_bounds="clip")
        chance = isotonic.fit(score[held_out], np.asarray(classes)[held_out]).predict(new["score"])
        wrong = pd.Series(np.where(new["score"] > 0.5, 1 - chance, chance), new.index)
        guesses = [source["wrong"].mean(), wrong.groupby(new["window"]).mean()]
        for own in None, ["score"]:
            found = dratio.estimate(source, target, "wrong", by="window", columns=own)
            guesses.append(found.loc["wrong", "estimate"])
        rows.append([name, *(float(100 * (guess - truth).abs().mean()) for guess in guesses)])
    header = ["Reference's rate", "Calibrated score", "dratio", "dratio, score alone"]
    harness.table(["Windows", *(f"{name}, points" for name in header)], rows)


if __name__ == "__main__":
    coverage = raked, weighted, effects, signed
    harness.main(acic, schools, studies, *coverage, conformal, losses, windows)
