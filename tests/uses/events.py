"""Made-up events whose true ratio is known."""

import numpy as np
import pandas as pd


def events(rows, seed, pt=0.0, width=0.0):
    """`pt` moves that column, which `width` follows. `width` moves that one at a given `pt`."""
    rng = np.random.default_rng(seed)
    momentum = rng.normal(pt, 1, rows)
    return pd.DataFrame(
        {
            "pt": momentum,
            "width": 0.6 * momentum + rng.normal(width, 1, rows),
            "kind": rng.choice(["e", "mu", "tau"], rows),
        }
    )


def ratio_given_pt(rows, width):
    return np.exp(width * (rows["width"] - 0.6 * rows["pt"]) - width**2 / 2)
