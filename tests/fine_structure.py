"""Made-up decays, with a narrow peak and an angle between two columns, and their true ratio."""

import numpy as np
import pandas as pd
from scipy import stats

# The peak's share and width, and the angles' concentration: in the source, and in the target.
SETTINGS = (0.02, 0.006, 0.5), (0.10, 0.004, 1.5)


def decays(rows, is_target, seed=0):
    rng, (share, width, concentration) = (
        np.random.default_rng([seed, is_target]),
        SETTINGS[is_target],
    )
    is_peak, phi = rng.random(rows) < share, rng.uniform(0, 2 * np.pi, rows)
    return pd.DataFrame(
        {
            "mass": np.where(is_peak, rng.normal(3.097, width, rows), rng.uniform(2, 4, rows)),
            "phi1": phi,
            "phi2": (phi + rng.vonmises(np.pi, concentration, rows)) % (2 * np.pi),
            "x": rng.normal(size=rows),
        }
    )


def decay_ratio(table):
    source, target = (
        (share * stats.norm.pdf(table["mass"], 3.097, width) + (1 - share) / 2)
        * stats.vonmises.pdf(table["phi2"] - table["phi1"], concentration, np.pi)
        for share, width, concentration in SETTINGS
    )
    return target / source
