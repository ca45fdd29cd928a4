"""Made-up tables with narrow peaks, curved boundaries and relations between columns.

Each has a function that draws either sample, and one that gives the true ratio up to a factor.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

Generator = np.random.Generator
Ratio = Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class Table:
    draw: Callable[[bool, int, Generator], pd.DataFrame]
    ratio: Ratio

    def split(self, sizes: tuple[int, int], seed: int):
        """The source, the target, and the true ratio at the source's rows."""
        source, target = (
            self.draw(bool(k), size, np.random.default_rng([seed, k]))
            for k, size in enumerate(sizes)
        )
        return source, target, np.asarray(self.ratio(source), float)


def _thinned(population: Callable[[int, Generator], pd.DataFrame], chance: Ratio) -> Table:
    """The source is the population. Its rows join the target by this chance."""

    def draw(is_target: bool, rows: int, rng: Generator) -> pd.DataFrame:
        parts = []
        while sum(map(len, parts)) < rows:
            table = population(rows, rng)
            parts.append(table[rng.random(rows) < chance(table)] if is_target else table)
        return pd.concat(parts, ignore_index=True)[:rows]

    return Table(draw, chance)


def _bump(values, center: float, width: float):
    return np.exp(-0.5 * ((values - center) / width) ** 2)


# The mean and correlation of x and y, the peak's share and width, the angles' concentration, and
# the momentum's scale: in the simulation, and in the data.
_DECAY = (0.0, 0.8, 0.02, 0.006, 0.5, 5.0), (0.2, 0.9, 0.10, 0.004, 1.5, 6.0)


def _decays(is_target: bool, rows: int, rng: Generator) -> pd.DataFrame:
    mean, correlation, share, width, concentration, scale = _DECAY[is_target]
    x, y = rng.multivariate_normal([mean] * 2, [[1, correlation], [correlation, 1]], rows).T
    is_peak, phi = rng.random(rows) < share, rng.uniform(0, 2 * np.pi, rows)
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "mass": np.where(is_peak, rng.normal(3.097, width, rows), rng.uniform(2, 4, rows)),
            "phi1": phi,
            "phi2": (phi + rng.vonmises(np.pi, concentration, rows)) % (2 * np.pi),
            "pt": rng.gamma(4, scale, rows),
        }
    )


def _decay_ratio(t: pd.DataFrame) -> np.ndarray:
    source, target = (
        stats.multivariate_normal([mean] * 2, [[1, r], [r, 1]]).pdf(t[["x", "y"]])
        * (share * stats.norm.pdf(t["mass"], 3.097, width) + (1 - share) / 2)
        * np.exp(-concentration * np.cos(t["phi2"] - t["phi1"]))
        * stats.gamma.pdf(t["pt"], 4, scale=scale)
        for mean, r, share, width, concentration, scale in _DECAY
    )
    return target / source


def _normals(rows: int, rng: Generator, columns: int = 8) -> pd.DataFrame:
    values = rng.normal(size=(rows, columns))
    values[:, 1:] += 0.3 * values[:, :-1]
    return pd.DataFrame(values).add_prefix("c")


def _arcs(t: pd.DataFrame) -> np.ndarray:
    inside = (t["c0"] - 0.3) ** 2 + (t["c1"] / 1.3) ** 2 < 1
    above = t["c2"] > 0.6 * t["c3"] ** 2 - 0.5
    return (0.35 + 0.65 * inside) * (0.4 + 0.6 * above) * (0.5 + 0.5 * expit(2 * t["c4"]))


def _orders(rows: int, rng: Generator) -> pd.DataFrame:
    listed = np.exp(rng.normal(3.5, 0.7, rows))
    return pd.DataFrame(
        {
            "listed": listed,
            "paid": listed * np.exp(rng.normal(-0.1, 0.25, rows)),
            "hour": rng.uniform(0, 24, rows),
            "longitude": rng.uniform(-120, 30, rows),
            "seconds": rng.exponential(60, rows),
            "shop": pd.Categorical(rng.integers(12, size=rows)).rename_categories(str),
        }
    )


def _busy(t: pd.DataFrame) -> np.ndarray:
    discount = 0.4 + 0.6 * _bump(np.log(t["paid"] / t["listed"]), -0.22, 0.08)
    evening = 0.65 + 0.35 * np.cos(np.pi * (t["hour"] + t["longitude"] / 15 - 19) / 12)
    timeout = 0.25 + 0.75 * _bump(t["seconds"], 30, 0.6)
    return discount * evening * timeout * np.where(t["shop"].cat.codes < 4, 1, 0.7)


def _photons(rows: int, rng: Generator) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "energy": 0.5 + rng.exponential(3, rows),
            "phase": rng.random(rows),
            "x": rng.normal(size=rows),
            "y": rng.normal(size=rows),
            "depth": rng.gamma(2, 1, rows),
            "camera": pd.Categorical(rng.integers(3, size=rows)).rename_categories(str),
        }
    )


def _lines(t: pd.DataFrame) -> np.ndarray:
    lines = 0.2 + 0.8 * _bump(t["energy"], 1.49, 0.02) + 0.6 * _bump(t["energy"], 6.4, 0.08)
    pulse = 0.65 + 0.35 * np.sin(2 * np.pi * t["phase"] + 1.5 * np.log(t["energy"]))
    halo = 0.5 + 0.5 * _bump(np.hypot(t["x"], t["y"]), 1.2, 0.3)
    return lines * pulse * halo


def _tracks(rows: int, rng: Generator) -> pd.DataFrame:
    momentum = 1 + rng.gamma(2, 3, rows)
    return pd.DataFrame(
        {
            "eta": rng.uniform(-2.5, 2.5, rows),
            "phi": rng.uniform(-np.pi, np.pi, rows),
            "momentum": momentum,
            "energy": momentum * np.exp(rng.normal(0, 0.3, rows)),
            "vertex": rng.normal(0, 5, rows),
            "hits": rng.poisson(12, rows),
            "time": rng.normal(size=rows),
        }
    )


def _efficiency(t: pd.DataFrame) -> np.ndarray:
    hole = 1 - 0.8 * (np.hypot(t["eta"] - 0.8, t["phi"] + 1) < 0.9)
    crack = 1 - 0.85 * _bump(np.abs(t["eta"]), 1.45, 0.04)
    matched = 0.3 + 0.7 * _bump(np.log(t["energy"] / t["momentum"]), 0, 0.15)
    return hole * crack * matched * (0.7 + 0.3 * np.cos(t["phi"] - t["vertex"] / 4))


def _machines(rows: int, rng: Generator) -> pd.DataFrame:
    table = _normals(rows, rng, 10)
    return table.assign(c9=np.where(rng.random(rows) < 0.1, np.nan, np.exp(table["c9"])))


def _faults(t: pd.DataFrame) -> np.ndarray:
    resonance = 0.2 + 0.8 * _bump(t["c0"], 0.7, 0.025)
    envelope = 0.35 + 0.65 * (t["c2"] < np.sin(2 * t["c1"]))
    return resonance * envelope * (0.3 + 0.7 * expit(2 * t["c4"] * (t["c5"] - t["c6"])))


def _muons(rows: int, rng: Generator) -> pd.DataFrame:
    columns = {}
    for k in "12":
        columns[f"pt{k}"], columns[f"eta{k}"] = 15 + rng.gamma(3, 8, rows), rng.normal(0, 1, rows)
        columns[f"phi{k}"] = rng.uniform(-np.pi, np.pi, rows)
    return pd.DataFrame(columns)


def _resonance(t: pd.DataFrame) -> np.ndarray:
    opening = np.cosh(t["eta1"] - t["eta2"]) - np.cos(t["phi1"] - t["phi2"])
    mass = np.sqrt(2 * t["pt1"] * t["pt2"] * opening)
    return (0.25 + 0.75 * _bump(mass, 91, 10)) * np.where(t["pt1"] > 25, 1, 0.5)


def _trips(rows: int, rng: Generator) -> pd.DataFrame:
    start = rng.normal(size=(2, rows))
    end = 0.5 * start + rng.normal(size=(2, rows))
    table = pd.DataFrame(dict(zip(["x0", "y0", "x1", "y1"], [*start, *end], strict=True)))
    payment = pd.Categorical(rng.integers(3, size=rows)).rename_categories(str)
    return table.assign(fare=rng.gamma(3, 5, rows), payment=payment)


def _reported(t: pd.DataFrame) -> np.ndarray:
    short = np.hypot(t["x1"] - t["x0"], t["y1"] - t["y0"]) < 0.9
    river = np.abs(t["y0"] - np.sin(1.5 * t["x0"])) < 0.3
    flat_fare = _bump(t["fare"], 20, 0.3) * (t["payment"] == "0")
    return (1 - 0.65 * short) * (1 - 0.6 * river) * (0.2 + 0.8 * flat_fare)


DESIGN = {
    "Decays": Table(_decays, _decay_ratio),
    "Arcs": _thinned(_normals, _arcs),
    "Orders": _thinned(_orders, _busy),
    "Muons": _thinned(_muons, _resonance),
}
KEPT_ASIDE = {
    "Photons": _thinned(_photons, _lines),
    "Tracks": _thinned(_tracks, _efficiency),
    "Machines": _thinned(_machines, _faults),
    "Trips": _thinned(_trips, _reported),
}
