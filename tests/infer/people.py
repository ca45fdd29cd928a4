import numpy as np
import pandas as pd


def people(count, seed, center=0.0):
    """The outcome's mean is 1 + 2 x, and 1 more in the south."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(center, 1, count), "other": rng.normal(size=count)})
    table["region"] = rng.choice(["north", "south"], count)
    table["y"] = 1 + 2 * table["x"] + (table["region"] == "south") + rng.normal(0, 0.5, count)
    return table


def study(count, seed):
    """The effect is 1 + x, and the treated have larger x."""
    table, rng = people(count, seed), np.random.default_rng(seed + 1)
    table["z"] = (rng.random(count) < 0.15 + 0.6 / (1 + np.exp(-2 * table["x"]))).astype(int)
    table["y"] += table["z"] * (1 + table["x"])
    return table


def is_near(row, truth, tolerance):
    """The tolerance is fixed, so that a wide interval cannot excuse a wrong estimate."""
    return abs(row["estimate"] - truth) < tolerance and row["standard_error"] < tolerance
