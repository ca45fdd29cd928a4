"""The network's compiled passes. A whole pass runs without Python, a batch at a time.

A batch has a line for each unit and a column for each row, so every loop between two matrix
products runs along memory and is vectorised. A layer's input ends in a line of ones, which makes
its biases the last line of its weights.
"""

from typing import NamedTuple

import numpy as np

from dratio._core.jit import jit
from dratio._core.records import Array

LINK_STEP, LINK_SEGMENTS = 0.5, 16
"""The link is straight over each segment of its index, and the segments are centred on 0."""
_TINY = np.float32(1e-12)
"""Added to each gradient, so that no weight decays into the denormal numbers, which are slow."""
_SINE = tuple(
    np.array([-12.26886, 41.203743, -76.57969, 81.59614, -41.34142, 6.2831826], np.float32)
)
_COSINE = tuple(np.array([-59.58028, 61.107296, -19.552734, 0.9985668], np.float32))
"""Least-squares polynomials in the square of a fraction of a turn, highest power first. The sine
is right to single precision. The cosine only steers the training, so it is rougher."""


class Layers(NamedTuple):
    tables: Array
    """Each input's value at each cell."""
    first: Array
    second: Array
    output: Array
    log_slopes: Array
    """The logarithm of the link's slope over each segment."""
    level: Array
    """The link's value at 0, as an array of one number."""


class Batch(NamedTuple):
    """Room for the units' values, and for the link."""

    inputs: Array
    angles: Array
    sines: Array
    hidden: Array
    back: Array
    output: Array
    scaled: Array
    """The second layer's weights times the output's."""
    link: Array
    """For each segment: its slope, its first value, and two sums of the descent."""

    @classmethod
    def of(cls, layers: Layers, rows: int) -> "Batch":
        lines, width = layers.first.shape
        heights = lines, width, width + 1, width, width
        inputs, angles, sines, hidden, back = (np.ones((k, rows), np.float32) for k in heights)
        small = np.ones(rows, np.float32), layers.second.copy(), np.zeros((4, LINK_SEGMENTS))
        return cls(inputs, angles, sines, hidden, back, *small)


class Adam(NamedTuple):
    """Each array has a value for each parameter that is trained."""

    parameters: Array
    descent: Array
    rates: Array
    ridges: Array
    lassos: Array
    mean: Array
    square: Array


@jit()
def _forward(layers: Layers, columns: Array, cells: Array, batch: Batch) -> None:
    """Fill the batch from these rows, and leave the first layer's cosines in its angles.

    Any room beyond the rows keeps its old inputs.
    """
    tables, first, second, output, log_slopes, level = layers
    inputs, angles, sines, hidden, _, index, _, link = batch
    for k in range(len(columns)):
        column = columns[k]
        for i in range(len(cells)):
            inputs[k, i] = tables[k, cells[i, column]]
    np.dot(first.T, inputs, angles)
    s, c = _SINE, _COSINE
    for unit in range(len(angles)):
        for i in range(len(index)):
            x = angles[unit, i] * np.float32(0.5 / np.pi)
            x -= np.rint(x)
            y = x * x
            sine = ((((s[0] * y + s[1]) * y + s[2]) * y + s[3]) * y + s[4]) * y + s[5]
            sines[unit, i], angles[unit, i] = x * sine, ((c[0] * y + c[1]) * y + c[2]) * y + c[3]
    np.dot(second.T, sines, hidden)
    for i in range(len(index)):
        index[i] = output[-1]
    for unit in range(len(hidden)):
        factor = output[unit]
        for i in range(len(index)):
            hidden[unit, i] = max(hidden[unit, i], np.float32(0))
            index[i] += factor * hidden[unit, i]
    total = 0.0
    for k in range(LINK_SEGMENTS):
        link[0, k], link[1, k] = np.exp(log_slopes[k]), total
        total += LINK_STEP * link[0, k]
    middle = link[1, LINK_SEGMENTS // 2]
    for k in range(LINK_SEGMENTS):
        link[1, k], link[2, k], link[3, k] = link[1, k] + level[0] - middle, 0.0, 0.0


@jit(inline="always")
def _located(index: float) -> tuple[np.uint64, float]:
    """The index's segment, and how far into it the index lies. The end segments run on."""
    place = index / LINK_STEP + LINK_SEGMENTS // 2
    segment = int(min(place if place > 0 else 0.0, LINK_SEGMENTS - 1.0))
    return np.uint64(segment), (place - segment) * LINK_STEP


@jit()
def evaluate(layers: Layers, columns: Array, cells: Array, batch: Batch, out: Array) -> None:
    """Write the network's output at each row, before the offset and the link."""
    index = batch.output
    for first in range(0, len(cells), len(index)):
        own = cells[first : first + len(index)]
        _forward(layers, columns, own, batch)
        for i in range(len(own)):
            out[first + i] = index[i]


@jit()
def descend(
    layers: Layers,
    out: Layers,
    columns: Array,
    fixed: int,
    cells: Array,
    targets: Array,
    prior: float,
    batch: Batch,
) -> None:
    """Write into `out` the direction in which the loss at these rows falls fastest.

    `targets` has each row's value, weight and offset. `prior` is NaN under the squared loss.
    """
    _forward(layers, columns, cells, batch)
    inputs, cosines, sines, active, back, descent, scaled, link = batch
    first, second, output = layers.first, layers.second, layers.output
    of_tables, of_first, of_second, of_output, of_slopes, of_level = out
    width, bias, whole = len(active), 0.0, 0.0
    for i in range(len(cells)):
        segment, within = _located(descent[i] + targets[i, 2])
        fitted = link[1, segment] + link[0, segment] * within
        if prior == prior:
            fitted = 1 / (1 + np.exp(np.float32(-fitted - prior)))
        own = targets[i, 1] * (targets[i, 0] - fitted)
        link[2, segment] += own
        link[3, segment] += own * within
        descent[i] = own * link[0, segment]
        bias, whole = bias + descent[i], whole + own
    for i in range(len(cells), len(descent)):
        descent[i] = 0
    of_level[0], of_output[width], above = whole, bias, whole
    for k in range(LINK_SEGMENTS):
        above -= link[2, k]
        moved = above - whole if k < LINK_SEGMENTS // 2 else above
        of_slopes[k] = link[0, k] * (LINK_STEP * moved + link[3, k])
    np.dot(active, descent, of_output[:width])
    for unit in range(width):
        for i in range(len(descent)):
            active[unit, i] = descent[i] * np.float32(active[unit, i] > 0)
    np.dot(sines, active.T, of_second)
    for k in range(width + 1):
        for unit in range(width):
            of_second[k, unit] *= output[unit]
            scaled[k, unit] = second[k, unit] * output[unit]
    np.dot(scaled[:width], active, back)
    for unit in range(width):
        for i in range(len(descent)):
            back[unit, i] *= cosines[unit, i]
    np.dot(inputs, back.T, of_first)
    for start in range(fixed, len(columns), width):
        count = min(width, len(columns) - start)
        np.dot(first[start : start + count], back, active[:count])
        for k in range(count):
            column = columns[start + k]
            for cell in range(of_tables.shape[1]):
                of_tables[start + k, cell] = 0
            for i in range(len(cells)):
                of_tables[start + k, cells[i, column]] += active[k, i]


@jit()
def train(
    layers: Layers,
    out: Layers,
    columns: Array,
    fixed: int,
    cells: Array,
    targets: Array,
    prior: float,
    batch: Batch,
    adam: Adam,
    schedule: Array,
) -> None:
    """Take a step of Adam at each rate of the schedule, on the next batch of rows.

    `layers` and `out` are views of Adam's parameters and of their descent.
    """
    parameters, descent, rates, ridges, lassos, mean, square = adam
    size = len(batch.output)
    for step in range(len(schedule)):
        rows = slice(step * size, (step + 1) * size)
        descend(layers, out, columns, fixed, cells[rows], targets[rows], prior, batch)
        rate, memory = np.float32(schedule[step]), np.float32(max(0.01, 1 / (step + 1)))
        for k in range(len(parameters)):
            sign = np.float32(parameters[k] > 0) - np.float32(parameters[k] < 0)
            descent[k] += _TINY - ridges[k] * parameters[k] - lassos[k] * sign
        for k in range(len(parameters)):
            mean[k] += np.float32(0.1) * (descent[k] - mean[k])
            square[k] += memory * (descent[k] * descent[k] - square[k])
        for k in range(len(parameters)):
            spread = np.sqrt(square[k]) + np.float32(1e-3)
            parameters[k] += np.divide(rate * rates[k] * mean[k], spread)
