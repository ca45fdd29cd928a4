"""The size of the population, which a total needs. It is used only if an input states it."""

import numpy as np

from dratio._core.errors import InputError
from dratio._data.dataset import Dataset
from dratio._data.design import Design
from dratio._data.inputs import Inputs
from dratio._data.targets.counts import LARGE_POPULATION

_MOST_BELOW_ONE = 0.05
"""If a larger share of the weights is below 1, they are rescaled and do not count people."""


def _is_a_whole(total: float) -> bool:
    """Whether figures with this sum may be percentages or scaled-up shares, and not counts."""
    return bool(98 <= total <= 102 or np.isclose(total, LARGE_POPULATION))


def _people(rows: Dataset) -> float | None:
    """The number of people that some rows stand for, unless their weights were rescaled."""
    exact = rows.moments()
    if not rows.weighted or rows.is_condensed:
        return exact.mass
    if _is_a_whole(exact.mass):
        return None
    if rows.cells is not None:  # A few fractional counts may be in thousands.
        return None if exact.mass < 1000 and (rows.cells.row_weights() % 1).any() else exact.mass
    if exact.negative_rows:
        return exact.mass
    weights = rows.sample().row_weights()
    return exact.mass if np.mean(weights < 1 - 1e-6) <= _MOST_BELOW_ONE else None


def size_of(inputs: Inputs, source: Dataset, target: Dataset | None) -> float | None:
    """The population's size: the user's, or else the target's, or the sum of the design weights.

    It is None if nothing states a size, or if what does is smaller than the sample implies.
    """
    rows = source.moments().used_rows
    if inputs.population is not None:
        if inputs.population < rows:
            raise InputError(
                f"population={inputs.population:g} is less than the sample's {rows:,} rows. Give "
                "the number of people in the population."
            )
        return float(inputs.population)
    of_design = _people(source) if source.weighted else None
    of_design = of_design if of_design and of_design > 1.001 * source.count_rows() else None
    total = inputs.margins and inputs.margins.total
    if total and not _is_a_whole(total):
        return total if total >= rows else None
    if target is None or (size := _people(target)) is None:
        return of_design
    # Plain rows are the whole population only if the design weights do not claim a larger one.
    is_too_small = not target.weighted and of_design is not None and of_design > 1.25 * size
    return None if size < rows or is_too_small else size


def is_whole(target: Dataset | None, source: Dataset, design: Design) -> bool:
    """Whether the target lists or counts the population that `fpc` gives, to within 1%."""
    if design.fractions is None or target is None or (target.weighted and target.cells is None):
        return False
    size = source.moments().mass
    if not design.clustered:
        size = (
            np.bincount(design.strata, minlength=len(design.fractions)) / design.fractions
        ).sum()
    return bool(np.isclose(target.moments().mass, size, 0.01))
