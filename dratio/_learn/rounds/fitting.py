"""Rounds of two passes over the parts: one trains the network, and one grows the rules.

In the first, each part trains its own copy of the network, and the copies are fused by size. Each
is penalised as if it had all the rows, since averaging removes variance and never bias.

A part never changes, and each task works out its rows' scores from the model that it is sent. So a
lost task is simply run again, and a checkpoint needs only what the passes gave.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix, record
from dratio._engine.parts import Parts
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.parts import PART_ROWS, Part
from dratio._learn.terms import Score
from dratio._learn.training import Training
from dratio._numerics.network import Network, trained
from dratio._numerics.response import Response
from dratio._numerics.trees.boxes import Boxes
from dratio._numerics.trees.rules import BoxQuery, BoxSums, RuleSearch

LEAST_ROWS = 50_000
"""A sample with more is long. On fewer, the stack's learners do as well for less."""
TASK_BYTES = 2**26 + 100 * PART_ROWS
_OVERLAP_ROWS = 2**15
_RATE, _MOMENTUM = 0.01, 0.5
_MEMBER_ROWS, _MOST_EPOCHS = PART_ROWS // 2, 2
"""What a copy of the network trains on in one round."""
_WIDTH = 64
_FIRST_PARTS = 4
_GROWING = 0.6
"""For this share of the rounds the number of parts grows: coarse structure needs few rows."""


@record
class RulesAndNetwork(Score):
    cells: Cells
    rules: Boxes
    heights: Array
    network: Network

    def is_sound(self) -> bool:
        width = len(self.cells.columns)
        return self.rules.is_sound(width) and self.network.is_sound(width)

    def __call__(self, rows: Matrix) -> Array:
        out = np.empty(rows.shape[0])
        for span in spans(len(out), 2**16):
            cells = self.cells(rows[span])
            out[span], _ = self.network(cells, self.rules.total(cells, self.heights))
        return out


@record
class _Learned:
    rules: Boxes
    heights: Array
    network: Network
    like: Response
    """Its loss and its prior."""
    scales: Array
    """Of the weights: under the logistic loss, the source's and the target's."""

    def response(self, part: Part) -> Response:
        scales = self.scales[_sides(self.like, part)]
        return replace(self.like, values=part.values, weights=part.weights * scales)


def _sides(like: Response, part: Part) -> Array:
    return part.values.astype(np.intp) * (like.loss == "logistic")


def _moments(like: Response, part: Part) -> Array:
    """For each side: its rows, the sum of their weights, and that of their squares."""
    sides, count = _sides(like, part), 1 + (like.loss == "logistic")
    return np.array([np.bincount(sides, part.weights**k, count) for k in range(3)])


def _member(shared: tuple[_Learned, float, float, int], part: Part) -> Array:
    """The change that this part makes to the network, times its rows."""
    model, rate, all_rows, seed = shared
    size = len(part.values)
    order = np.random.default_rng([seed, size]).permutation(size)
    rows = np.resize(order, min(_MEMBER_ROWS, _MOST_EPOCHS * size))
    cells, response = part.cells[rows], model.response(part).take(rows)
    offset = model.rules.total(cells, model.heights)
    found = trained(model.network, cells, offset, response, rate, all_rows)
    return np.asarray(size * (found.parameters - model.network.parameters))


def _sums(shared: tuple[_Learned, BoxQuery, float], part: Part) -> tuple[BoxSums, float]:
    model, question, drawn = shared
    response = model.response(part)
    score, slope = model.network(part.cells, model.rules.total(part.cells, model.heights))
    descent, curvature = response.newton_terms(score)
    count = math.ceil(drawn * len(score))
    sums = BoxSums.of(question, part.cells, descent * slope, curvature * slope**2, count)
    return sums, response.deviance(score)


def _add_both(a: tuple[BoxSums, float], b: tuple[BoxSums, float]) -> tuple[BoxSums, float]:
    return a[0] + b[0], a[1] + b[1]


def rounds_for(rows: float) -> int:
    return int(np.clip(4 * np.log2(rows / 50_000), 10, 32))


class Rounds:
    """One fit, to the parts in `own`. `training` has random rows, and says what the loss is."""

    def __init__(
        self, parts: Parts[Part], own: Sequence[int], cells: Cells, training: Training, rounds: int
    ) -> None:
        self._parts, self._cells, self._seed = parts, cells, training.seed
        self._like, self._rounds, self._done = training.response.take(slice(0)), rounds, 0
        self._moments = dict(zip(own, parts.each("sizes", self._like, _moments, own), strict=True))
        self._search = RuleSearch(cells.is_category, training.seed)
        self._network = Network.of(cells(training.rows), cells.is_category, _WIDTH, training.seed)
        self._velocity, self._dispersion = np.zeros_like(self._network.parameters), 1.0

    @property
    def rows(self) -> Array:
        """Of each side."""
        return np.asarray(sum(self._moments.values()))[0].astype(int)

    def score(self) -> RulesAndNetwork:
        heights = self._search.heights
        rules = Boxes.of(list(heights)), np.array(list(heights.values()))
        return RulesAndNetwork(self._cells, *rules, self._network)

    def _some(self, usable: Sequence[int]) -> list[int]:
        """This round's parts."""
        usable = [part for part in usable if self._moments[part][0].any()]
        grown = min(1.0, self._done / (_GROWING * self._rounds))
        count = math.ceil(len(usable) ** grown * _FIRST_PARTS ** (1 - grown) - 1e-9)
        return sorted(np.roll(usable, self._done * _FIRST_PARTS)[:count].tolist())

    def run(self, rounds: int, usable: Sequence[int]) -> None:
        for _ in range(rounds):
            self._round(self._some(usable))
            self._done += 1

    def _round(self, only: Sequence[int]) -> None:
        rows, sums, squares = np.sum([self._moments[part] for part in only], axis=0)
        effective, now = sums**2 / squares, self.score()
        like = replace(self._like, prior=float(np.log(effective[-1] / effective[0])))
        scales = sums / squares / self._dispersion
        model = _Learned(now.rules, now.heights, now.network, like, scales)
        rate = _RATE * (1 - self._done / self._rounds)
        shared = model, rate, float(self.rows.sum()), self._seed + self._done
        change = self._parts.reduce("network", shared, _member, operator.add, only, TASK_BYTES)
        self._velocity = (_MOMENTUM * self._velocity + change / rows.sum()).astype(np.float32)
        self._network = replace(now.network, parameters=now.network.parameters + self._velocity)
        if self._done < 2:  # The network takes the smooth part first, which rules fit badly.
            return
        asked = (
            replace(model, network=self._network),
            self._search.ask(),
            _OVERLAP_ROWS / rows.sum(),
        )
        found, deviance = self._parts.reduce("rules", asked, _sums, _add_both, only, TASK_BYTES)
        self._search.step(found)
        self._dispersion = like.dispersion_from(deviance * self._dispersion, effective.sum())
