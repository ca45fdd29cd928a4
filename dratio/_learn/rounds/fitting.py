"""Rules and a network, fitted in rounds. A round is one pass over the parts of a table.

Each part trains its own copy of the network, and then gives the sums from which the rules grow. The
copies are fused by size. Each is penalised as if it had all the rows, since averaging removes
variance and never bias. The training rows of a fold are a table of one part.

A part never changes, and each task works out its rows' scores from the model that it is sent. So a
lost task is simply run again, and a checkpoint needs only what the passes gave.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dratio._core.records import Array, record
from dratio._engine.parts import Parts
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.parts import PART_ROWS, Part
from dratio._learn.rounds.scores import Rules, RulesAndNetwork
from dratio._learn.terms import Additive
from dratio._learn.training import Training
from dratio._numerics.network import Network, trained
from dratio._numerics.response import Response
from dratio._numerics.trees.boxes import Boxes
from dratio._numerics.trees.rules import BoxQuery, BoxSums, RuleSearch

LEAST_ROWS = 100_000
"""A sample with more is long. Its rows are learned from in parts, and no longer fold by fold."""
TASK_BYTES = 2**26 + 100 * PART_ROWS
_MOMENTUM = 0.5
_FEW_COLUMNS = 8
_FIRST_PARTS = 4
_GROWING = 0.85
"""For this share of the rounds the number of parts grows: coarse structure needs few rows."""
_NETWORK_ALONE = 1
"""For so many rounds the network takes the smooth part, which rules fit badly."""


@record
class Schedule:
    rounds: int
    width: int
    """The units in each of the network's layers, or 0 for rules alone."""
    epochs: float
    """How often a round's training meets each row."""
    rate: float
    effort: float
    """See `RuleSearch`."""

    @classmethod
    def of(cls, rows: float, columns: int, has_network: bool = True) -> "Schedule":
        """More rows bear a larger model, and each needs fewer visits. With few columns the rules
        cost little, so the network gets more of the time."""
        scale = (rows / 1e6) ** 0.5
        return cls(
            rounds=int(np.clip(3.4 * np.log2(rows / 40_000), 8, 32)),
            width=has_network * int(np.clip(16 * round(8 * scale), 32, 64)),
            epochs=float(np.clip(1 / scale, 1 if columns <= _FEW_COLUMNS else 0.5, 2)),
            rate=float(np.clip(0.015 / scale, 0.015, 0.04)),
            effort=float(np.clip(0.6 * scale, 0.15, 1)),
        )


@record
class _Round:
    """What every part is sent."""

    rules: Boxes
    heights: Array
    network: Network | None
    like: Response
    """A response without rows, for its loss and its prior."""
    scales: Array
    """The factor on the weights: under the logistic loss, the source's and the target's."""
    epochs: float
    rates: tuple[float, float]
    all_rows: float
    query: BoxQuery | None
    drawn: float
    """The share of the rows that show how the rules overlap."""
    seed: int


@record
class _Found:
    change: Array
    """What training added to the network's parameters, times the rows."""
    sums: BoxSums | None
    deviance: float

    def __add__(self, other: "_Found") -> "_Found":
        sums = self.sums and other.sums and self.sums + other.sums
        return _Found(self.change + other.change, sums, self.deviance + other.deviance)


def _sides(like: Response, part: Part) -> Array:
    return part.values.astype(np.intp) * (like.loss == "logistic")


def _moments(like: Response, part: Part) -> Array:
    """For each side: its rows, the sum of their weights, and that of their squares."""
    sides, count = _sides(like, part), 1 + (like.loss == "logistic")
    return np.array([np.bincount(sides, part.weights**k, count) for k in range(3)])


def _pass(asked: _Round, part: Part) -> _Found:
    """The rules' sums are taken under this part's own copy of the network. They are nearly linear
    in it, so those of all parts add up to what the fused network would have given."""
    size, scales = len(part.values), asked.scales[_sides(asked.like, part)]
    response = replace(asked.like, values=part.values, weights=part.weights * scales)
    score, change = part.offsets + asked.rules.total(part.cells, asked.heights), np.zeros(0)
    slope = np.ones(1)
    if (start := asked.network) is not None:
        rng = np.random.default_rng([asked.seed, size])
        order = np.concatenate([rng.permutation(size) for _ in range(math.ceil(asked.epochs))])
        order = order[: math.ceil(asked.epochs * size)]
        own = trained(start, part.cells, response, score, order, asked.rates, asked.all_rows)
        change = size * (own.parameters - start.parameters)
        if asked.query is not None:
            score, slope = own.linked(own.output(part.cells) + score)
    if asked.query is None:
        return _Found(change, None, np.nan)
    descent, curvature = response.newton_terms(score)
    drawn = math.ceil(min(asked.drawn, 1) * size)
    sums = BoxSums.of(asked.query, part.cells, descent * slope, curvature * slope**2, drawn)
    return _Found(change, sums, response.deviance(score) if response.loss == "squared" else np.nan)


@record
class _OnePart:
    """Stands in for `Parts` within a task."""

    part: Part

    def reduce(self, _: str, shared: Any, work: Callable[[Any, Part], Any], *__: object) -> Any:
        return work(shared, self.part)

    def each(self, *arguments: Any) -> list[Any]:
        return [self.reduce(*arguments)]


class Rounds:
    """One fit, to the parts in `own`. `training` has random rows, and says what the loss is."""

    def __init__(
        self,
        parts: Parts[Part] | _OnePart,
        own: Sequence[int],
        cells: Cells,
        training: Training,
        schedule: Schedule,
        start: Additive | None = None,
    ) -> None:
        """`start` gave the parts their offsets. It needs a network."""
        self._start = start or Additive()
        self._parts, self._cells, self._schedule, self._seed = parts, cells, schedule, training.seed
        self._like, self._done, self._dispersion = training.response.take(slice(0)), 0, 1.0
        self._moments = dict(zip(own, parts.each("sizes", self._like, _moments, own), strict=True))
        self._search = RuleSearch(cells.is_category, training.seed, schedule.effort)
        self._network, self._velocity = None, np.zeros(1, np.float32)
        if schedule.width:
            self._network = cells.network(training.rows, schedule.width, training.seed)

    @classmethod
    def within(cls, training: Training, cells: Cells, schedule: Schedule) -> "Rounds":
        """A fit to the training rows themselves, which starts no tasks."""
        response, offsets = training.response, np.zeros(training.size, np.float32)
        part = Part(cells(training.rows), response.values, response.weights, offsets)
        return cls(_OnePart(part), [0], cells, training, schedule)

    @property
    def rows(self) -> Array:
        """The number of rows of each side."""
        return np.asarray(sum(self._moments.values()))[0].astype(int)

    def _rules(self) -> tuple[Boxes, Array]:
        return Boxes.of(list(self._search.heights)), np.array([*self._search.heights.values()])

    def score(self) -> Rules | RulesAndNetwork:
        if self._network is None:
            return Rules(self._cells, *self._rules())
        return RulesAndNetwork(self._cells, *self._rules(), self._network, self._start)

    def _some(self, usable: Sequence[int]) -> list[int]:
        """This round's parts."""
        usable = [part for part in usable if self._moments[part][0].any()]
        grown = min(1.0, self._done / (_GROWING * self._schedule.rounds))
        count = math.ceil(len(usable) ** grown * _FIRST_PARTS ** (1 - grown) - 1e-9)
        return sorted(np.roll(usable, self._done * _FIRST_PARTS)[:count].tolist())

    def run(self, rounds: int, usable: Sequence[int] = (0,)) -> None:
        for _ in range(rounds):
            self._round(self._some(usable))
            self._done += 1

    def _round(self, only: Sequence[int]) -> None:
        rows, sums, squares = np.sum([self._moments[part] for part in only], axis=0)
        effective, schedule, network = sums**2 / squares, self._schedule, self._network
        like = replace(self._like, prior=float(np.log(effective[-1] / effective[0])))
        left = schedule.rounds - self._done
        if network is not None and len(only) > 1 and left > 1:  # Nesterov's momentum.
            network = replace(network, parameters=network.parameters + _MOMENTUM * self._velocity)
        asked = _Round(
            *self._rules(),
            network,
            like,
            scales=sums / squares / self._dispersion,
            epochs=schedule.epochs,
            rates=(
                schedule.rate * left / schedule.rounds,
                schedule.rate * (left - 1) / schedule.rounds,
            ),
            all_rows=float(self.rows.sum()),
            query=None if network and self._done < _NETWORK_ALONE else self._search.ask(),
            drawn=self._search.overlap_rows / rows.sum(),
            seed=self._seed + self._done,
        )
        found = self._parts.reduce("round", asked, _pass, _Found.__add__, only, TASK_BYTES)
        if network is not None and self._network is not None:
            parameters = (network.parameters + found.change / rows.sum()).astype(np.float32)
            self._velocity = parameters - self._network.parameters
            self._network = replace(network, parameters=parameters)
        if found.sums is not None:
            self._search.step(found.sums, left - 1)
            deviance = found.deviance * self._dispersion
            self._dispersion = like.dispersion_from(deviance, effective.sum())
