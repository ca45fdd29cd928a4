"""How well `novelty` finds new kinds of rows, beside three peers, and whether its p-values hold.

python -m benchmarks.novelty --data FOLDER [tables] [topics] [validity]
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets as bundled
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import dratio
from benchmarks import datasets, harness, shifts

REFERENCE_ROWS, NEW_ROWS, NOVEL_SHARE = 2000, 1000, 0.03
Case = tuple[str, pd.DataFrame, pd.DataFrame]
"""A name, the usual rows and the novel ones."""


def _apart(name: str, table: pd.DataFrame, is_novel: np.ndarray | pd.Series) -> Case:
    return name, table[~is_novel], table[is_novel]


def _made_up(name: str, table: pd.DataFrame, rng: np.random.Generator) -> Iterator[Case]:
    """Rows whose cells come from different rows, and rows with one number far off."""
    rows = table.sample(500, random_state=rng).reset_index(drop=True)
    yield (
        f"{name}, cells mixed",
        table,
        rows.apply(lambda x: x.sample(frac=1, random_state=rng).array),
    )
    if names := [n for n in table.select_dtypes("number") if table[n].nunique() > 20]:
        far = rows.astype(dict.fromkeys(names, float))
        picked = rng.choice(names, len(far))
        for column in names:
            far.loc[picked == column, column] += 5 * table[column].std()
        yield f"{name}, one far value", table, far


def table_cases(folder: Path | None, rng: np.random.Generator) -> Iterator[Case]:
    for columns in (2, 10, 50):
        usual = pd.DataFrame(rng.normal(size=(4000, columns)))
        yield f"Normal, {columns} columns, a far cluster", usual, usual[:99] + 6 / columns**0.5
    for name in ("Flights", "Housing", "Bikes", "Poll"):
        yield from _made_up(name, shifts.load(name, folder), rng)
    births = pd.read_parquet(datasets.file(folder, "acic2016_covariates.parquet"))
    yield from _made_up("Births", births, rng)
    homes, flights = shifts.load("Housing", folder), shifts.load("Flights", folder)
    by_the_bay = homes["ocean_proximity"] == "NEAR BAY"
    yield _apart("Housing, the bay", homes.drop(columns="ocean_proximity"), by_the_bay)
    yield _apart("Flights, an airline", flights, flights["carrier"] == "WN")
    yield _apart(
        "Flights, a hidden airline", flights.drop(columns="carrier"), flights["carrier"] == "VX"
    )
    bikes = shifts.load("Bikes", folder)
    yield _apart("Bikes, rain", bikes.drop(columns="weathersit"), bikes["weathersit"] >= 3)
    kinds = np.load(datasets.file(folder, "covtype_random93k.npz"))["y"]
    for kind in (4, 5, 7):
        yield _apart(f"CovType, kind {kind}", shifts.load("CovType", folder), kinds == kind)
    digits, tumours = bundled.load_digits(as_frame=True), bundled.load_breast_cancer(as_frame=True)
    yield _apart("Digits, 8", digits.data, digits.target == 8)
    yield _apart("Tumours, malignant", tumours.data, tumours.target == 0)


def topic_cases(folder: Path | None, _: np.random.Generator) -> Iterator[Case]:
    table = pd.read_parquet(datasets.file(folder, "clinc150_minilm.parquet"))
    for topic in sorted(table["domain"].unique()):
        yield _apart(topic, table[["embedding"]], table["domain"] == topic)


def drawn(case: Case, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """The reference, the new rows, and which of those are novel."""
    usual = case[1].sample(min(len(case[1]), REFERENCE_ROWS + NEW_ROWS), random_state=rng)
    cut, count = 2 * len(usual) // 3, max(10, round(NOVEL_SHARE * len(usual) / 3))
    rows = pd.concat([usual[cut:], case[2].sample(count, random_state=rng)], ignore_index=True)
    return usual[:cut], rows, np.arange(len(rows)) >= len(rows) - count


def features(reference: pd.DataFrame, rows: pd.DataFrame) -> list[np.ndarray]:
    """For the peers: standardised numbers and one-hot levels, or embeddings as they are."""
    if "embedding" in reference:
        return [np.stack(table["embedding"]) for table in (reference, rows)]
    both, numbers = pd.concat([reference, rows]), reference.select_dtypes("number")
    both[numbers.columns] = (both[numbers.columns] - numbers.mean()) / numbers.std().replace(0, 1)
    return np.split(pd.get_dummies(both).fillna(0).to_numpy(float), [len(reference)])


def _ulsif(reference: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """As Hido and others use it: the reference's density over the new rows' is low at outliers."""
    return -dratio.ULSIF().fit(rows, X_target=reference).ratio_


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "5 neighbours": lambda a, b: NearestNeighbors().fit(a).kneighbors(b)[0].mean(axis=1),
    "Isolation forest": lambda a, b: -IsolationForest(random_state=0).fit(a).score_samples(b),
    "uLSIF": _ulsif,
}


def _compare(cases: Callable[..., Iterator[Case]], folder: Path | None, seeds: range) -> None:
    found = []
    for rng in map(np.random.default_rng, seeds):
        for case in cases(folder, rng):
            reference, rows, is_novel = drawn(case, rng)
            scores = [dratio.novelty(reference, rows)["score"]]
            scores += [peer(*features(reference, rows)) for peer in PEERS.values()]
            found.append([case[0], *(roc_auc_score(is_novel, each) for each in scores)])
    table = (
        pd.DataFrame(found, columns=["Case", "dratio", *PEERS]).groupby("Case", sort=False).mean()
    )
    table["Lead over the best"] = table["dratio"] - table[list(PEERS)].max(axis=1)
    table.loc["Mean"] = table.mean()
    harness.table(["Case", *table], table.round(3).itertuples())


def tables(folder: Path | None) -> None:
    """The AUC on mixed tables, in 3 draws."""
    _compare(table_cases, folder, range(100, 103))


def topics(folder: Path | None) -> None:
    """The AUC on sentence embeddings, where 3% of the new rows are of a topic that is held out."""
    _compare(topic_cases, folder, range(200, 202))


def validity(folder: Path | None) -> None:
    """The share of usual rows whose p-value is at most each level, in 10 draws."""
    levels, rows = np.array([0.002, 0.01, 0.05, 0.2]), []
    for name in ("Flights", "Housing", "Poll", "CovType"):
        table, found = shifts.load(name, folder), []
        for seed in range(10):
            both = table.sample(REFERENCE_ROWS + NEW_ROWS, random_state=seed)
            found.append(dratio.novelty(both[:REFERENCE_ROWS], both[REFERENCE_ROWS:])["p_value"])
        rows.append([name, *(np.concatenate(found)[:, None] <= levels).mean(axis=0)])
    harness.table(["Table", *map(str, levels)], rows)


if __name__ == "__main__":
    harness.main(tables, topics, validity)
