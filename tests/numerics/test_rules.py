"""Boxes, the search for rules and the network, against naive versions and known functions."""

from dataclasses import replace

import numpy as np
import pytest

from dratio._core.arrays import frozen
from dratio._numerics import backpropagation, network
from dratio._numerics.response import Response
from dratio._numerics.trees.boxes import CELLS, Boxes, overlaps
from dratio._numerics.trees.rules import BoxQuery, BoxSums, RuleSearch

RNG = np.random.default_rng(0)
TABLE = RNG.integers(0, CELLS, (20_001, 5)).astype(np.uint8)


def inside(box):
    found = np.ones(len(TABLE), bool)
    for column, allowed in box:
        found &= np.array([allowed >> cell & 1 for cell in range(CELLS)], bool)[TABLE[:, column]]
    return found


def test_boxes_agree_with_a_test_of_each_row():
    def cells():
        return int.from_bytes(RNG.bytes(CELLS // 8))

    boxes = [(), ((0, 1),), ((1, 1 << 255), (2, cells())), ((0, cells()), (3, 2**90 - 2))]
    naive, compiled = np.array([inside(box) for box in boxes], float), Boxes.of(boxes)
    heights, descent, curvature = RNG.normal(size=4), *RNG.random((2, len(TABLE))) - [[0.5], [0]]
    np.testing.assert_allclose(compiled.total(TABLE, heights), heights @ naive)
    np.testing.assert_array_equal(overlaps(compiled.members(TABLE)), naive @ naive.T)
    sums = BoxSums.of(BoxQuery(compiled, 4, np.array([4, 0, 1, 2])), TABLE, descent, curvature, 10)
    np.testing.assert_allclose(sums.totals, naive @ (descent + 1j * curvature), atol=2e-3)
    by_cell = np.bincount(TABLE[:, 4], naive[3] * descent, CELLS)
    np.testing.assert_allclose(sums.histograms[3, :CELLS].real, by_cell, atol=1e-3)


def searched(truth):
    outcome, search = truth + RNG.normal(size=len(TABLE)), RuleSearch(np.arange(5) == 4, 0)
    fitted = np.zeros(len(TABLE))
    for left in reversed(range(12)):
        sums = BoxSums.of(search.ask(), TABLE, outcome - fitted, np.ones(len(TABLE)), 8000)
        search.step(sums, left)
        fitted = Boxes.of([*search.heights]).total(TABLE, np.array([*search.heights.values()]))
    return np.mean((fitted - truth) ** 2)


def test_the_search_finds_overlapping_rules_and_little_in_noise():
    a, b, c, _, level = TABLE.T
    truth = 1.0 * ((a > 100) & (b < 170)) - ((b > 60) & (c > 128) & (a < 200)) + (level % 3 == 0)
    assert searched(truth) < 0.05 * truth.var()
    assert searched(0 * truth) < 0.004


def plain_network(model, parameters, cells, offset):
    """The network's score, in double precision and with NumPy's own sine."""
    tables, first, second, output, *_ = model.layers(parameters)
    inputs = tables[np.arange(len(model.columns)), cells[:, model.columns]]
    hidden = np.maximum(np.sin(inputs @ first[:-1] + first[-1]) @ second[:-1] + second[-1], 0)
    return replace(model, parameters=parameters).linked(hidden @ output[:-1] + output[-1] + offset)[
        0
    ]


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_the_compiled_network_and_its_gradient_agree_with_a_plain_one(loss):
    cells, offset = TABLE[:300] // 32, RNG.normal(0, 2, 300)
    response = Response(RNG.random(300) < 0.4, RNG.normal(1, 1, 300), loss)
    start = network.Network.of(np.arange(4), RNG.normal(size=(4, CELLS)), np.array([4]), 8, 0)
    noise = RNG.normal(0, 0.2, len(start.parameters)).astype(np.float32)
    model = replace(start, parameters=start.parameters + noise)
    exact, descent = model.parameters.astype(float), np.zeros_like(noise)
    score = plain_network(model, exact, cells, offset)
    np.testing.assert_allclose(model.linked(model.output(cells) + offset)[0], score, atol=1e-4)
    backpropagation.descend(
        model.layers(),
        model.layers(descent),
        model.columns.astype(np.uint32),
        model.fixed,
        frozen(cells),
        np.stack([response.values, response.weights, offset], axis=1, dtype=np.float32),
        0.0 if loss == "logistic" else np.nan,
        backpropagation.Batch.of(model.layers(), 320),
    )
    for name, own in model.layers(descent)._asdict().items():
        step = np.zeros(len(exact))
        getattr(model.layers(step), name)[:] = 1e-7 * np.sign(own)
        model.layers(step).tables[: model.fixed] = 0
        after = response.deviance(plain_network(model, exact + step, cells, offset))
        assert (response.deviance(score) - after) / 2 == pytest.approx(descent @ step, 5e-3), name
