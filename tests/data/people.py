"""A made-up table with every kind of column."""

import numpy as np
import pandas as pd


def people(rows, seed, share):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.binomial(60, 0.35 + share / 8, rows) + 18 + rng.integers(0, 20, rows),
            "income": np.where(
                rng.random(rows) < 0.1, np.nan, rng.lognormal(7, 0.5, rows).round(2)
            ),
            "region": rng.choice(["north", "süd", "east"], rows, p=[share, 0.8 - share, 0.2]),
            "member": rng.random(rows) < share,
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
        }
    )
