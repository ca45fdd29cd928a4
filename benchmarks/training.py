"""Whether weights improve a model on natural shifts: `python -m benchmarks.training`."""

from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from sklearn.linear_model import LinearRegression

import dratio
from benchmarks import harness
from benchmarks.answers import _natural_shifts

SEEDS = 3
_ROWS = 3000
_SHIFTS = ("Bikes, spring to summer", "Flights, LGA to JFK", "Homes, coast to inland")
_MODELS = {"LightGBM": LGBMRegressor(verbose=-1, n_jobs=1), "Linear": LinearRegression()}
_POWERS = (0, 0.5, 1)


def _errors(old: pd.DataFrame, new: pd.DataFrame, outcome: str, seed: int) -> list[list[float]]:
    """The mean absolute error on the target, for each model and power."""
    old, seen = (t.sample(min(len(t), _ROWS), random_state=seed) for t in (old, new))
    columns = old.columns.drop(outcome)
    weighter = dratio.DensityRatio(random_state=seed).fit(old[columns], X_target=seen[columns])

    def error(model: object, power: float) -> float:
        fitted = dratio.ImportanceWeighted(model, weighter, power).fit(old[columns], old[outcome])
        return float(np.mean(abs(fitted.predict(new[columns]) - new[outcome])))

    return [[error(model, power) for power in _POWERS] for model in _MODELS.values()]


def errors(folder: Path | None) -> None:
    shifts, rows = _natural_shifts(folder), []
    for name in _SHIFTS:
        found = np.mean([_errors(*shifts[name], seed) for seed in range(SEEDS)], axis=0)
        for model, (plain, *weighted) in zip(_MODELS, found, strict=True):
            rows.append([name, model, plain, *(f"{each / plain - 1:+.1%}" for each in weighted)])
    harness.table(["Shift", "Model", "Error with no weights", "power=0.5", "power=1"], rows)


if __name__ == "__main__":
    harness.main(errors)
