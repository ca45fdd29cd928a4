"""A small neural network over binned rows, trained by Adam in single precision.

Each input looks its value up by a column's cell. Two hidden layers follow, of sines and of
rectifiers. Their output and an offset make an index, and a rising link turns that into the score.
Selection by a logistic chance, for one, gives a log ratio that bends with such an index.
"""

import math
from dataclasses import replace

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.records import Array, record
from dratio._numerics import backpropagation
from dratio._numerics.backpropagation import LINK_SEGMENTS, LINK_STEP, Adam, Batch, Layers
from dratio._numerics.response import Response
from dratio._numerics.trees.boxes import CELLS

_EMBEDDING = 2
"""The inputs of a category, whose values at its levels are learned."""
_FREQUENCY = 2.0
_BATCH = 256
_LINK_RATE, _LINK_RIDGE = 0.3, 5.0
_LEVEL_RIDGE, _FIRST_LASSO, _DECAY = 15.0, 3.0, 10.0
"""Priors, on a category's inputs, on the first layer's weights, and on the later layers'."""


@record
class Network:
    columns: Array
    """The column of cells that each input reads. The first `fixed` keep their values."""
    fixed: int
    width: int
    parameters: Array
    """The `Layers`, end to end."""

    @classmethod
    def of(cls, columns: Array, tables: Array, named: Array, width: int, seed: int) -> "Network":
        """A network that gives 0 at every row.

        Its inputs are the `tables` of these `columns`, and learned ones of the `named` columns.
        """
        rng, fixed = np.random.default_rng(seed), len(columns)
        columns = np.append(columns, np.repeat(named, _EMBEDDING)).astype(int)
        size = sum(map(math.prod, _shapes(len(columns), width)))
        network = cls(columns, fixed, width, np.zeros(size, np.float32))
        own, first, second, *_ = network.layers()
        own[:fixed], own[fixed:] = tables, rng.normal(0, 0.1, own[fixed:].shape)
        first[:-1] = rng.normal(0, _FREQUENCY / np.sqrt(len(columns)), first[:-1].shape)
        first[-1] = rng.uniform(-np.pi, np.pi, width)
        second[:-1] = rng.normal(0, np.sqrt(2 / width), second[:-1].shape)
        return network

    def layers(self, values: Array | None = None) -> Layers:
        """Views of the parameters, or of an array that has a value for each of them."""
        values, start, found = self.parameters if values is None else values, 0, []
        for shape in _shapes(len(self.columns), self.width):
            found.append(values[start : (start := start + math.prod(shape))].reshape(shape))
        return Layers(*found)

    def is_sound(self, columns: int) -> bool:
        size = sum(map(math.prod, _shapes(len(self.columns), self.width)))
        return bool(len(self.parameters) == size and (self.columns < columns).all())

    def output(self, cells: Array) -> Array:
        """Each row's index, less its offset."""
        layers, out = self.layers(self.parameters.astype(np.float32)), np.empty(len(cells))
        batch = Batch.of(layers, _BATCH if len(cells) > 32 else 32)
        backpropagation.evaluate(layers, self.columns.astype(np.uint32), frozen(cells), batch, out)
        return out

    def linked(self, index: Array) -> tuple[Array, Array]:
        """The score at each index, and the link's slope there. The link's ends run on straight."""
        *_, log_slopes, level = self.layers()
        slopes, middle = np.exp(log_slopes.astype(float)), LINK_SEGMENTS // 2
        starts = level + LINK_STEP * (np.cumsum(slopes) - slopes - slopes[:middle].sum())
        at_zero = starts - slopes * LINK_STEP * (np.arange(LINK_SEGMENTS) - middle)
        segment = (index / LINK_STEP + middle).clip(0, LINK_SEGMENTS - 1).astype(np.intp)
        slope = slopes.take(segment)
        return at_zero.take(segment) + slope * index, slope


def _shapes(inputs: int, width: int) -> list[tuple[int, ...]]:
    dense = [(inputs + 1, width), (width + 1, width), (width + 1,)]
    return [(inputs, CELLS), *dense, (LINK_SEGMENTS,), (1,)]


def trained(
    network: Network,
    cells: Array,
    response: Response,
    offset: Array,
    order: Array,
    rates: tuple[float, float],
    all_rows: float,
) -> Network:
    """The network after a pass of Adam through the rows in `order`, with the penalty of a fit to
    `all_rows` rows. The learning rate goes from the first of `rates` to the second."""
    parameters = network.parameters.copy()
    descent, own_rates, ridges, lassos, *moments = np.zeros((6, len(parameters)), np.float32)
    own_rates[:], share = 1.0, _BATCH / all_rows
    network.layers(own_rates).log_slopes[:] = _LINK_RATE
    # An input that the network has found little use for is held back more.
    norms = np.linalg.norm(network.layers().first[:-1], axis=1, keepdims=True) + 1e-9
    network.layers(lassos).first[:-1] = _FIRST_LASSO * share / (norms / norms.max() + 0.1)
    ridge = network.layers(ridges)
    ridge.tables[:] = _LEVEL_RIDGE * share
    ridge.second[:-1] = ridge.output[:-1] = _DECAY * share
    ridge.log_slopes[:] = _LINK_RIDGE * share
    each = parameters, descent, own_rates, ridges, lassos, *moments
    targets = np.stack([response.values, response.weights, offset], axis=1, dtype=np.float32)
    backpropagation.train(
        layers := network.layers(parameters),
        network.layers(descent),
        network.columns.astype(np.uint32),
        network.fixed,
        frozen(cells.take(order, axis=0)),
        targets.take(order, axis=0),
        float(response.prior) if response.loss == "logistic" else np.nan,
        Batch.of(layers, _BATCH),
        Adam(*(values[network.fixed * CELLS :] for values in each)),
        np.linspace(*rates, math.ceil(len(order) / _BATCH)),
    )
    return replace(network, parameters=parameters)
