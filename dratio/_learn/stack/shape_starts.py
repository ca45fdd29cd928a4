"""Rough shapes, from the histogram of one number or the table of two.

A cell's real part is its rows' sum of the descent, and its imaginary part that of the curvature.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.jit import jit
from dratio._core.records import Array
from dratio._learn.stack.shape_index import COARSE, FINE, LINE, SKEW, WAVES, Number, features_of
from dratio._numerics import profiles
from dratio._numerics.profiles import REACH, Profile
from dratio._numerics.single_index import IndexFit, Unit

_ANGLES = np.pi * (np.arange(24) + 0.5) / 24
_CENTERS = np.linspace(-1.5, 1.5, 5)
_SMOOTHING = 0.4
"""A bandwidth, in standard deviations."""
_TRIAL_STEPS, _STEPS = 3, 6


@jit()
def _add_pairs(cells: Array, firsts: Array, seconds: Array, terms: Array, out: Array) -> None:
    for k in range(len(out)):
        first, second, own = cells[firsts[k]], cells[seconds[k]], out[k]
        for i in range(len(terms)):
            own[first[i], second[i]] += terms[i]


def tables_of(numbers: Sequence[Number], pairs: Array, terms: Array) -> Array:
    """For each pair of places among the numbers, the sum of the rows' terms in each coarse cell."""
    fine = np.array([number.cells for number in numbers])
    out = np.zeros((len(pairs), COARSE + 1, COARSE + 1), complex)
    coarse = fine // ((FINE + 1) // COARSE) + (fine == FINE)
    _add_pairs(coarse, frozen(pairs[:, 0]), frozen(pairs[:, 1]), terms, out)
    return out


def excess_of(tables: Array) -> Array:
    """By how many deviations each table's chi-squared exceeds chance, at its best resolution."""
    tables, best = tables[:, :-1, :-1], np.zeros(len(tables))
    while tables.shape[1] >= 4:
        expected = tables.imag / (tables.imag + 1)
        total = (tables.real**2 / (tables.imag + 1) - expected).sum(axis=(1, 2))
        best = np.maximum(best, total / np.sqrt(2 * (expected**2).sum(axis=(1, 2)) + 1))
        tables = tables[:, ::2] + tables[:, 1::2]
        tables = tables[:, :, ::2] + tables[:, :, 1::2]
    return best


def gains_of(histograms: Array) -> Array:
    """For each number's histogram, the gain of each step and peak beyond a smooth curve."""
    return profiles.atoms(FINE, WAVES).gains(histograms[:, :-1].real, histograms[:, :-1].imag)


def index_fit(functions: Sequence[Array], descent: Array, curvature: Array) -> IndexFit:
    """The numbers' own smooth curves may change along with the shape."""
    features, groups = features_of(functions)
    return IndexFit(features, groups, np.vstack([features[:1], *functions]), descent, curvature)


def of_number(number: Number, histogram: Array) -> Unit:
    functions, atoms = number.at_bins(FINE), profiles.atoms(FINE, WAVES)
    best, scores = int(gains_of(histogram[None]).argmax()), functions[LINE, :-1]
    places = atoms.centers[best] + atoms.widths[best] * np.array([-1, 1])
    low, high = np.interp(places, np.arange(FINE), scores)
    center, width = (low + high) / 2, max((high - low) / 2, np.ptp(scores) / 4000, 1e-6)
    start = Unit(atoms.profiles[best], np.array([-center, 1, center - REACH * width]) / width)
    fit = index_fit([functions], histogram.real, histogram.imag)
    return fit.refined(start, _TRIAL_STEPS, prunes=False)


def _starts(
    first: Array, second: Array, table: Array, curves: Array
) -> Iterator[tuple[Profile, Array]]:
    """Profiles, each with an index at every cell: along straight lines, around circles, and along
    the contours of the smoothed table. Its lines and columns have these numbers' functions."""
    descent, curvature = table.real.ravel(), table.imag.ravel() + 1e-9
    waves, straight, both = [], [], (first, second)
    for scales in ([f[LINE] for f in both], [f[LINE] + f[SKEW] for f in both]):
        waves.append(profiles.best_wave(scales[0], scales[1], table.real))
        points = np.reshape(np.meshgrid(*scales, indexing="ij"), (2, -1))
        lower = np.linalg.cholesky(np.cov(points, aweights=curvature, ddof=0) + 1e-4 * np.eye(2))
        directions = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) @ np.linalg.inv(lower)
        straight.append(directions @ points)
    yield "wave", max(waves, key=lambda wave: wave[0])[1].ravel()
    yield from profiles.along_best(np.vstack(straight), descent, curvature)
    down, across = ((f[LINE] - _CENTERS[:, None]) ** 2 for f in both)
    radii = np.sqrt(down[:, None, :, None] + across[None, :, None, :])
    yield from profiles.along_best(radii.reshape(-1, table.size), descent, curvature)
    down, across = (np.exp(-0.5 * ((f[LINE, :, None] - f[LINE]) / _SMOOTHING) ** 2) for f in both)
    smooth = down @ (table + curves * table.imag) @ across
    surface = smooth.real / (smooth.imag + 1)
    yield next(profiles.along_best(surface.reshape(1, -1), descent, curvature))


def _product_gain(table: Array) -> float:
    """What products of two smooth curves gain. The additive learner has those for less."""
    cosines = np.cos(np.pi * np.outer([1, 2], np.arange(COARSE) + 0.5) / COARSE)
    products, known = np.kron(cosines, cosines), table[:-1, :-1].ravel()
    sums = products @ known.real
    return float(sums @ np.linalg.solve((products * known.imag) @ products.T + np.eye(4), sums))


def of_pair(numbers: Sequence[Number], table: Array, curves: Array) -> Unit:
    """`curves` is what the two numbers' smooth curves give each cell. Part of it is the shape's.

    Where a product of smooth curves does half as well, the gain is what the shape adds to that.
    """
    first, second = (number.at_bins(COARSE) for number in numbers)
    functions = [np.repeat(first, COARSE + 1, axis=1), np.tile(second, COARSE + 1)]
    fit = index_fit(functions, table.real.ravel(), table.imag.ravel())
    starts = (fit.imitating(*start) for start in _starts(first, second, table, curves))
    tried = [fit.refined(unit, _TRIAL_STEPS, prunes=False) for unit in starts]
    best = fit.refined(max(tried, key=lambda unit: unit.gain), _STEPS)
    rival = _product_gain(table)
    return replace(best, gain=best.gain - rival) if rival > best.gain / 2 else best
