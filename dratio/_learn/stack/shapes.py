"""Shapes: steps, peaks and waves, along one number or along a smooth function of a few.

Smooth curves miss a narrow peak, and trees need very many cuts for a curved boundary or for a
relation between columns. Each of those is one profile along one index, with a dozen coefficients.
Histograms of what the additive model left say where to look and give a start, and the rows then
refine it. This is projection pursuit, with an index that may bend.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from dratio._core.records import Array, Matrix
from dratio._learn.stack import shape_starts
from dratio._learn.stack.shape_index import COARSE, FINE, Number, index_of
from dratio._learn.terms import Additive, Curve, Shape
from dratio._learn.training import Training
from dratio._numerics import profiles
from dratio._numerics.profiles import REACH
from dratio._numerics.single_index import Unit

OUTLINE_GROUPS = np.array([0, 1, 1])
"""A shape's height has one prior, and the two changes to its outline share another."""
_MOST_NUMBERS, _MOST_COLUMNS, _MOST_SHAPES = 24, 4, 14
"""The numbers that are searched, the columns of one index, and the shapes of one model."""
_SEARCH_ROWS = 40_000
_SWEEPS, _MOST_FAILURES = 3, 2
_LEAST_EXCESS = 4.0
"""What a pair's chi-squared statistic needs, in standard deviations above chance."""
_BAR, _DEGREE_COST = 18.0, 2.0
"""The deviance that a shape must gain as the best of thousands, and for each degree of freedom."""
_LEAST_SHARE = 0.01
"""A shape must also add this share to the deviance that the model explains."""
_JOINING_GAIN = 16.0
_LONGEST_STEP = 3.0
_KNOTS_A_UNIT, _MOST_KNOTS = 5, 1000


@dataclass(frozen=True, eq=False)
class Found:
    """A shape whose height and outline are still open. It is a basis of three functions."""

    numbers: tuple[Number, ...]
    unit: Unit

    @cached_property
    def index(self) -> Additive:
        return index_of(self.numbers, self.unit.theta)

    def _outlines(self, index: Array) -> Array:
        """The profile, and two polynomials in it."""
        values = profiles.values_at(self.unit.profile, index)
        x = 2 * values - 1 if self.unit.profile == "peak" else values
        return np.column_stack([values, (x * x - 1) / 2, x * (x * x - 1)])

    def __call__(self, rows: Matrix) -> Array:
        return self._outlines(self.index(rows).astype(np.float32))

    def term(self, coefficients: Array) -> Shape:
        ends = np.array([-REACH, REACH])
        if self.unit.profile == "wave":
            ends += np.round(np.quantile(self.index(self.numbers[0].rows[:4000]), [0, 1]))
        knots = np.linspace(
            ends[0], ends[1], min(int(_KNOTS_A_UNIT * np.ptp(ends)) + 1, _MOST_KNOTS)
        )
        return Shape(self.index, knots, self._outlines(knots) @ coefficients)


class _Search:
    """Shapes are added one by one, each against what the others have left."""

    def __init__(self, training: Training, numbers: list[Number], smooth: Additive) -> None:
        self._response, self._smooth = training.response, smooth
        self._numbers = {x.column: replace(x, rows=training.rows) for x in numbers}
        self.score, self.found = smooth(training.rows), list[Found]()
        self._values, self._failed = dict[Found, Array](), set[tuple[int, ...]]()
        self._move(np.zeros(1))

    def _move(self, change: Array) -> None:
        self.score += change
        response = self._response.in_units_of(self._response.dispersion(self.score))
        self._descent, self._curvature = response.newton_terms(self.score)
        explained = self._curvature @ (self.score - self.score.mean()) ** 2
        self._least = max(_BAR, _LEAST_SHARE * float(explained))

    def _histogram(self, number: Number) -> Array:
        both = self._descent, self._curvature
        descent, curvature = (np.bincount(number.cells, terms, FINE + 1) for terms in both)
        return np.asarray(descent + 1j * curvature)

    def _tables(self, numbers: list[Number], pairs: list[tuple[int, int]]) -> Array:
        terms = self._descent + 1j * self._curvature
        return shape_starts.tables_of(numbers, np.array(pairs, int).reshape(-1, 2), terms)

    def _promising(self, with_pairs: bool) -> list[list[Number]]:
        """The numbers and the pairs in which more is left than chance explains, the most first."""
        numbers = [*self._numbers.values()]
        gains = shape_starts.gains_of(np.array([*map(self._histogram, numbers)])).max(axis=1)
        pairs = [*combinations(range(len(numbers) * with_pairs), 2)]
        excess = shape_starts.excess_of(self._tables(numbers, pairs))
        places = [(k,) for k in np.argsort(-gains) if gains[k] > self._least]
        paired = [pairs[k] for k in np.argsort(-excess) if excess[k] > _LEAST_EXCESS]
        return [[numbers[k] for k in own] for own in (*places, *paired)]

    def _smooth_at_bins(self, number: Number) -> Array:
        curves = (x for x in self._smooth.terms if isinstance(x, Curve))
        own = (replace(curve, column=0) for curve in curves if curve.column == number.column)
        return Additive(0.0, tuple(own))(number.middles(COARSE)[:, None])

    def _rough(self, numbers: list[Number]) -> Unit:
        if len(numbers) == 1:
            return shape_starts.of_number(numbers[0], self._histogram(numbers[0]))
        curves = np.add.outer(*map(self._smooth_at_bins, numbers))
        return shape_starts.of_pair(numbers, self._tables(numbers, [(0, 1)])[0], curves)

    def _passes(self, unit: Unit) -> bool:
        return unit.gain > self._least + _DEGREE_COST * unit.degrees

    def refit(self, old: Found, steps: int, joining: tuple[Number, ...] = ()) -> Found | None:
        """Refine a shape on the rows, and put it in the model unless it is new and gains little."""
        numbers = tuple(self._numbers[number.column] for number in (*old.numbers, *joining))
        before = self._values.pop(old, np.zeros(1))
        descent = self._descent + self._curvature * before
        fit = shape_starts.index_fit([x.at_rows for x in numbers], descent, self._curvature)
        theta = np.pad(old.unit.theta, (0, len(fit.features) - len(old.unit.theta)))
        new = Found(numbers, fit.refined(replace(old.unit, theta=theta), steps, len(numbers) > 1))
        if old in self.found:
            self.found.remove(old)
        elif not self._passes(new.unit):
            return None
        values, beside = fit.change(new.unit)
        change = values + beside - before
        length = min(1.0, _LONGEST_STEP / max(float(np.abs(change[:5000]).max()), 1e-9))
        self._values[new] = before + length * (values - before)
        self.found.append(new)
        self._move(length * change)
        return new

    def _joining(self, shape: Found) -> tuple[Number, ...]:
        """The number, if any, that a score test adds to the shape's index."""
        others = [number for number in self._numbers.values() if number not in shape.numbers]
        if not others or not 1 < len(shape.numbers) < _MOST_COLUMNS:
            return ()
        index, profile = shape.index(shape.numbers[0].rows), shape.unit.profile
        slopes = profiles.slopes_at(profile, index, profiles.values_at(profile, index))
        slopes -= self._curvature @ slopes / self._curvature.sum()
        ranks = np.array([number.cells for number in others], np.float32) - FINE / 2
        sums = ranks @ (self._descent * slopes).astype(np.float32)
        gains = sums**2 / (ranks**2 @ (self._curvature * slopes**2).astype(np.float32) + 1)
        return (
            (others[gains.argmax()],) if gains.max() > max(_JOINING_GAIN, self._least / 2) else ()
        )

    def sweep(self, with_pairs: bool = True) -> bool:
        """Try a shape in each place that promises one, and say whether any was added."""
        count, failures = len(self.found), 0
        for numbers in self._promising(with_pairs):
            if len(self.found) >= _MOST_SHAPES or failures >= _MOST_FAILURES:
                break
            if (columns := tuple(number.column for number in numbers)) in self._failed:
                continue
            unit = self._rough(numbers)
            shape = self.refit(Found(tuple(numbers), unit), 4) if self._passes(unit) else None
            if shape is None:
                self._failed.add(columns)
                failures += len(numbers) > 1
            while shape and (joining := self._joining(shape)):
                shape = self.refit(shape, 5, joining)
        return len(self.found) > count


def search(training: Training, columns: Array, smooth: Additive) -> tuple[list[Found], Array]:
    """The shapes that `smooth` lacks in these columns, and each row's score with them.

    The first rows find them, and all rows refine them. Only a number by itself is searched in all
    rows, since a narrow peak may hold few.
    """
    numeric = columns[training.layout.levels[columns] == 0].tolist()
    numbers = [number for k in numeric if (number := Number.of(training.rows, k))]
    if not numbers:
        return [], np.zeros(0)
    if len(numbers) > _MOST_NUMBERS:
        numbers = sorted(numbers, key=lambda x: -training.strengths[x.column])[:_MOST_NUMBERS]
    state = first = _Search(training.take(slice(_SEARCH_ROWS)), numbers, smooth)
    for _ in range(_SWEEPS):
        if not first.sweep():
            break
    if training.size > _SEARCH_ROWS:
        state = _Search(training, numbers, smooth)
    for shape in list(first.found):
        state.refit(shape, 2)
    if state is not first:
        state.sweep(with_pairs=False)
    return state.found, state.score
