"""A small neural network over binned rows, trained by Adam in single precision.

Each input looks its value up by a column's cell. Two hidden layers follow, of sines and of
rectifiers. Their output and an offset make an index, and a rising link turns that into the score.
Selection by a logistic chance, for one, gives a log ratio that bends with such an index.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from dratio._core.arrays import spans
from dratio._core.records import Array, record
from dratio._numerics.response import Response
from dratio._numerics.trees.boxes import CELLS

_EMBEDDING = 2
"""The inputs of a category, whose values at its levels are learned."""
_FREQUENCY = 2.0
_BATCH = 512
_LINK_STEP = 0.5
_LINK_KNOTS = np.arange(-4, 4.01, _LINK_STEP)
_LINK_RATE = 0.3
_LEVEL_RIDGE, _FIRST_LASSO, _RIDGE = 15.0, 10.0, 300.0
"""Priors, on a category's inputs, on the first layer's weights, and on the later layers'."""


class Layers(NamedTuple):
    tables: Array
    """Each input's value at each cell."""
    first: Array
    phases: Array
    second: Array
    biases: Array
    output: Array
    bias: Array
    log_slopes: Array
    """Of the link's segments."""
    level: Array
    """The link's value at 0."""


@record
class Network:
    columns: Array
    """The column of cells that each input reads. The first `fixed` keep their values."""
    fixed: int
    width: int
    parameters: Array
    """The `Layers`, end to end."""

    @classmethod
    def of(cls, cells: Array, is_category: Array, width: int, seed: int) -> "Network":
        """It gives 0 at every row. A number's input is its normal score among these rows."""
        rng, numbers = np.random.default_rng(seed), np.flatnonzero(~is_category)
        missing = numbers[(cells[:, numbers] == 0).any(axis=0)]
        embedded = np.repeat(np.flatnonzero(is_category), _EMBEDDING)
        columns, fixed = np.concatenate([numbers, missing, embedded]), len(numbers) + len(missing)
        size = sum(np.prod(shape) for shape in _shapes(len(columns), width))
        network = cls(columns, fixed, width, np.zeros(size, np.float32))
        tables, first, phases, second, *_ = network.layers()
        for table, column in zip(tables, numbers, strict=False):
            counts = np.bincount(cells[:, column], minlength=CELLS)[1:]
            table[1:] = ndtri((np.cumsum(counts) - counts / 2 + 0.5) / (counts.sum() + 1))
        tables[len(numbers) : fixed, 0] = 1.0
        tables[fixed:] = rng.normal(0, 0.1, tables[fixed:].shape)
        first[:] = rng.normal(0, _FREQUENCY / np.sqrt(len(columns)), first.shape)
        phases[:] = rng.uniform(-np.pi, np.pi, width)
        second[:] = rng.normal(0, np.sqrt(2 / width), second.shape)
        return network

    def layers(self) -> Layers:
        """Views of the parameters."""
        shapes = _shapes(len(self.columns), self.width)
        pieces = np.split(self.parameters, np.cumsum([np.prod(shape) for shape in shapes]))
        return Layers(*map(np.reshape, pieces, shapes))

    def is_sound(self, columns: int) -> bool:
        size = sum(np.prod(shape) for shape in _shapes(len(self.columns), self.width))
        return bool(len(self.parameters) == size and (self.columns < columns).all())

    def places(self, cells: Array) -> Array:
        """Where each input's value lies in the tables."""
        return cells[:, self.columns] + CELLS * np.arange(len(self.columns))

    def __call__(self, cells: Array, offset: Array) -> tuple[Array, Array]:
        """Each row's score, and the link's slope there."""
        tables, first, phases, second, biases, output, bias, log_slopes, level = self.layers()
        index = offset + bias
        for span in spans(len(cells), _BATCH):
            hidden = tables.take(self.places(cells[span])) @ first
            hidden += phases
            hidden = np.sin(hidden, out=hidden) @ second
            hidden += biases
            index[span] += np.maximum(hidden, 0, out=hidden) @ output
        score, slope, _ = _linked(index, log_slopes)
        return score + level, slope


def _shapes(inputs: int, width: int) -> list[tuple[int, ...]]:
    hidden = [(inputs, width), (width,), (width, width), (width,)]
    return [(inputs, CELLS), *hidden, (width,), (1,), (len(_LINK_KNOTS) - 1,), (1,)]


def _linked(index: Array, log_slopes: Array) -> tuple[Array, Array, Array]:
    """The link's value, its slope and its segment. It is 0 at 0, and its ends run on straight."""
    slopes = np.exp(log_slopes)
    starts = _LINK_STEP * (np.cumsum(slopes) - slopes - slopes[: len(slopes) // 2].sum())
    segment = ((index - _LINK_KNOTS[0]) / _LINK_STEP).clip(0, len(slopes) - 1).astype(np.intp)
    slope = slopes[segment]
    return starts[segment] + slope * (index - _LINK_KNOTS[segment]), slope, segment


def _gradient(
    layers: Layers, out: Layers, fixed: int, places: Array, offset: Array, batch: Response
) -> None:
    """Write the direction of steepest descent into `out`."""
    tables, first, phases, second, biases, output, bias, log_slopes, level = layers
    inputs = tables.take(places)
    angles = inputs @ first
    angles += phases
    waves = np.sin(angles)
    hidden = waves @ second
    hidden += biases
    back = (hidden > 0).astype(np.float32)
    hidden *= back
    index = hidden @ output + bias + offset
    score, slope, segment = _linked(index, log_slopes)
    descent, _ = batch.newton_terms(score + level)
    totals = np.bincount(segment, descent, len(log_slopes))
    above = totals.sum() - np.cumsum(totals)
    above[: len(above) // 2] -= totals.sum()
    within = np.bincount(segment, descent * (index - _LINK_KNOTS[segment]), len(log_slopes))
    out.log_slopes[:], out.level[:] = (
        np.exp(log_slopes) * (_LINK_STEP * above + within),
        totals.sum(),
    )
    descent = (descent * slope).astype(np.float32)
    out.output[:], out.bias[:] = descent @ hidden, descent.sum()
    out.biases[:] = (descent @ back) * output
    waves *= descent[:, None]
    out.second[:] = (waves.T @ back) * output
    back = back @ (second * output).T
    back *= np.cos(angles, out=angles)
    out.first[:], out.phases[:] = (inputs * descent[:, None]).T @ back, descent @ back
    if fixed < len(tables):
        slopes = (back @ first[fixed:].T) * descent[:, None]
        out.tables.flat[:] = np.bincount(places[:, fixed:].ravel(), slopes.ravel(), tables.size)


def trained(
    network: Network, cells: Array, offset: Array, response: Response, rate: float, rows: float
) -> Network:
    """After a pass of Adam through these random rows, with the penalty of a fit to `rows` rows."""
    ones = np.ones_like(network.parameters)
    starts = network.parameters.copy(), 0 * ones, np.float32(rate) * ones
    result, slope, rates = (replace(network, parameters=start) for start in starts)
    rates.layers().log_slopes[:] *= _LINK_RATE
    layers, out, gradient = result.layers(), slope.layers(), slope.parameters
    mean, square = np.zeros((2, len(gradient)), np.float32)
    share = _BATCH / rows
    for step, span in enumerate(spans(len(cells), _BATCH)):
        places = network.places(cells[span])
        _gradient(layers, out, network.fixed, places, offset[span], response.take(span))
        out.second[:] -= _RIDGE * share * layers.second
        out.output[:] -= _RIDGE * share * layers.output
        out.tables[network.fixed :] -= _LEVEL_RIDGE * share * layers.tables[network.fixed :]
        out.first[:] -= _FIRST_LASSO * share * np.sign(layers.first)
        mean += 0.1 * (gradient - mean)
        square += max(0.01, 1 / (step + 1)) * (gradient * gradient - square)
        result.parameters[:] += rates.parameters * mean / (np.sqrt(square) + 1e-3)
    return result
