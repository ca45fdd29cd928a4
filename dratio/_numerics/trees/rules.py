"""A sparse sum of rules, grown from sums over all rows in a few dozen passes.

Each pass gives the Newton sums of every rule, and the histograms of some boxes. The best splits of
those boxes join the rules, and one step of an adaptive lasso sets all their heights together.
Boosting would need a pass for every split, and never takes back a rule that a better one replaces.
"""

import numpy as np

from dratio._core.jit import jit
from dratio._core.records import Array, record
from dratio._numerics.trees.boxes import CELLS, Box, Boxes, overlaps

_ALL = 2**CELLS - 1
_RIDGE = 10.0
_LEAST_BAR = 4.5
"""What a rule must gain in the end, as a chi-squared statistic, beside the cost of its terms."""
_CANDIDATES = 2000
_CONDITION_COST, _LEVEL_COST = 1.0, 1.4
_RELIEF = 4.0
"""A rule whose height is this many standard errors is shrunk half as much as a new one."""
_MOST_RELIEF = 4.0
"""Two rules that are nearly alike can have large heights that cancel, and so fit noise."""
_FALL = 0.7
"""The bar falls by this factor or more in each step, so that the strongest rules come first."""
_LEAST_SPLIT = 3.0
_NEAR_MISS = 0.3
"""How much a split counts for that narrowly failed, when the next probes are chosen. It may pass
with one more condition."""
_MOST_CONDITIONS = 6
_MOST_RULES = 5000
_SPLITS, _REVISED = 250, 700
"""Of one step: the new splits, and the other rules whose heights it sets."""
_OVERLAP_ROWS = 2**15
_MOST_PROBES, _PROBED_SHARE, _PROBED_COLUMNS = 400, 20.0, 12
"""Of one pass: the boxes that get histograms, the sum of their shares of the rows, and columns."""
_DAMPING = 0.03
"""Keeps a step short along rules that the sample cannot tell apart."""


@record
class BoxQuery:
    """What a pass is asked: the sums of `boxes`, and for the first `probes`, their histograms."""

    boxes: Boxes
    probes: int
    columns: Array


@record
class BoxSums:
    """The real parts are sums of the descent, and the imaginary parts of the curvature."""

    totals: Array
    histograms: Array
    sample: Array
    """Rows of cells, drawn in proportion to their curvature. They show how the rules overlap."""

    @classmethod
    def of(
        cls, question: BoxQuery, cells: Array, descent: Array, curvature: Array, drawn: int
    ) -> "BoxSums":
        """Both terms share one integer, so that a row costs one addition in each histogram."""
        units = np.abs(descent).sum() / 2**30 + 1e-300, curvature.sum() / 2**30 + 1e-300
        terms = np.rint(descent / units[0]).astype(np.int64) << 32
        terms += np.rint(curvature / units[1]).astype(np.int64)
        found = []
        for packed in question.boxes.sums(cells, terms, question.columns, question.probes):
            halves = packed.view(np.int32).astype(np.float32)
            found.append(np.empty(packed.shape, np.complex64))
            found[-1].real, found[-1].imag = (
                units[0] * halves[..., 1::2],
                units[1] * halves[..., ::2],
            )
        ends = np.cumsum(curvature)
        rows = np.searchsorted(ends, (np.arange(drawn) + 0.5) * (ends[-1] / drawn))
        return cls(found[0].astype(complex), found[1], cells[rows])

    def __add__(self, other: "BoxSums") -> "BoxSums":
        sample = np.concatenate([self.sample, other.sample])
        return BoxSums(self.totals + other.totals, self.histograms + other.histograms, sample)


def _narrowed(box: Box, column: int, allowed: int) -> Box:
    conditions = dict(box)
    conditions[column] = conditions.get(column, _ALL) & allowed
    return tuple(sorted(conditions.items()))


@jit()
def _best_cuts(histograms: Array, out: Array) -> None:
    """For each histogram: the best cut's gain, its last cell, whether cell 0 changes sides, and
    the two sums on its left."""
    for k in range(len(histograms)):
        own, total = histograms[k], 0j
        for cell in range(CELLS):
            total += own[cell]
        inverse = 1 / (total.imag + 1e-9)
        mean = total.real * inverse
        for moved in range(2 if own[0].imag > 0 else 1):
            left = 0j
            for cell in range(moved, CELLS):
                left += own[cell]
                spread = left.imag * (1 - left.imag * inverse) + _RIDGE
                excess = left.real - mean * left.imag
                if excess * excess > (1 + 1e-12) * out[k, 0] * spread:
                    out[k, 0], out[k, 1], out[k, 2] = excess * excess / spread, cell, moved
                    out[k, 3], out[k, 4] = left.real, left.imag


@jit()
def _lasso(gram: Array, descent: Array, penalties: Array, values: Array) -> None:
    """Coordinate descent from `values`, where `descent` is the negative gradient."""
    for _ in range(20):
        for j in range(len(values)):
            row = gram[j]
            free = values[j] * row[j] + descent[j]
            step = (max(free - penalties[j], 0) + min(free + penalties[j], 0)) / row[j] - values[j]
            if step:
                values[j] += step
                for k in range(len(descent)):
                    descent[k] -= np.float32(step) * row[k]


class RuleSearch:
    """`ask` and `step` take turns. The box without conditions holds the intercept.

    `effort` is at most 1, and scales how many boxes a step tries.
    """

    def __init__(self, is_category: Array, seed: int, effort: float = 1.0) -> None:
        self._effort, self.overlap_rows = effort, _OVERLAP_ROWS * effort**1.5
        self.heights: dict[Box, float] = {(): 0.0}
        self._is_category, self._rng = is_category, np.random.default_rng(seed)
        self._bar, self._probes, self._asked = np.inf, list[Box]([()]), list[Box]()
        self._columns = np.zeros(0, int)

    def ask(self) -> BoxQuery:
        uses = np.bincount(
            [k for box in self.heights for k, _ in box], None, len(self._is_category)
        )
        keys = self._rng.exponential(size=len(uses)) / (1 + uses / (uses.mean() + 1))
        self._columns = np.argsort(keys)[: _PROBED_COLUMNS if len(self.heights) > 1 else None]
        self._asked = list(dict.fromkeys([*self._probes, *self.heights]))
        fours = np.resize(self._columns, -(-len(self._columns) // 4) * 4)
        return BoxQuery(Boxes.of(self._asked), len(self._probes), fours)

    def _cost(self, box: Box) -> float:
        counts = (allowed.bit_count() for k, allowed in box if self._is_category[k])
        return _CONDITION_COST * len(box) + _LEVEL_COST * sum(min(n, CELLS - n) for n in counts)

    def _splits(self, sums: BoxSums) -> tuple[dict[Box, complex], float]:
        """The sums of both sides of the best splits, and of the boxes that they split."""
        shape = len(self._probes), len(self._columns), CELLS
        histograms = sums.histograms.reshape(shape[0], -1, CELLS)[:, : shape[1]].copy()
        totals, named = sums.totals[: shape[0]], self._is_category[self._columns]
        used = np.flatnonzero(histograms[0, named].imag.any(axis=0)).max(initial=0) + 1
        levels = histograms[:, named, :used]
        means = (totals.real / (totals.imag + 1e-9))[:, None, None]
        effects = (levels.real - means * levels.imag) / (levels.imag + 2 * _RIDGE)
        order = np.argsort(effects, axis=2)
        histograms[:, named, :used] = np.take_along_axis(levels, order, axis=2)
        cuts = np.zeros((shape[0] * shape[1], 5))
        _best_cuts(histograms.reshape(-1, CELLS), cuts)
        gains = cuts[:, 0].reshape(shape[:2])
        seen = (levels.imag > 1).sum(axis=2)
        # By chance, the best way to halve these levels gains 2 / pi for each, give or take a root.
        gains[:, named] -= 2 / np.pi * seen + 3.5 * (np.sqrt(seen) - 1).clip(0)
        found, place = dict[Box, complex](), np.cumsum(named) - 1
        count = min(int(_SPLITS * self._effort), np.count_nonzero(gains > _LEAST_SPLIT))
        for best in np.argsort(-gains, axis=None)[:count]:
            (probe, k), (_, last, moved, *left) = divmod(best, shape[1]), cuts[best]
            cells = order[probe, place[k]].tolist() if named[k] else None
            allowed = 2 ** int(last + 1) - 1 - int(moved)
            if cells is not None:
                allowed = sum(1 << cell for cell in cells[int(moved) : int(last) + 1])
                allowed = _smaller_side(allowed, levels[probe, place[k]].imag > 0)
                left = histograms[probe, k, :used][[bool(allowed >> c & 1) for c in cells]].sum()
                left = [left.real, left.imag]
            box, column = self._probes[probe], int(self._columns[k])
            sides = _narrowed(box, column, allowed), _narrowed(box, column, _ALL ^ allowed)
            if len(sides[0]) <= _MOST_CONDITIONS:
                found[box], found[sides[0]] = totals[probe], complex(*left)
                found[sides[1]] = totals[probe] - complex(*left)
        return found, float(gains.max())

    def step(self, sums: BoxSums, steps_left: int) -> None:
        known = dict(zip(self._asked, sums.totals, strict=True))
        new, best = self._splits(sums)
        # As in control of false discoveries: the more rules are real, the likelier is another.
        least = max(_LEAST_BAR, 2.5 * np.log(_CANDIDATES / len(self.heights)))
        if len(self.heights) < _MOST_RULES:
            self._bar = max(least, min(_FALL * self._bar, 0.3 * best))
            self._bar *= (least / self._bar) ** (1 / max(steps_left - 1, 1))
        else:
            self._bar /= _FALL
        whole = known[()]
        boxes = [box for box in {**self.heights, **new} if box]
        totals = np.array([known.get(box, new.get(box)) for box in boxes], complex)
        shares = (totals.imag / whole.imag).clip(0, 1)
        errors = np.sqrt(whole.imag * shares * (1 - shares) + _RIDGE)
        before = np.array([self.heights.get(box, 0.0) for box in boxes]) * errors
        descent = (totals.real - shares * whole.real - _RIDGE * before / errors) / errors
        penalties = np.sqrt(self._bar + np.array([self._cost(box) for box in boxes]))
        penalties /= np.minimum(1 + (before / _RELIEF) ** 2, _MOST_RELIEF)
        is_new = np.array([box in new for box in boxes], bool)
        urgency = np.where(is_new, np.inf, np.abs(descent - np.sign(before) * penalties))
        chosen = np.sort(np.argsort(-urgency, kind="stable")[: is_new.sum() + _REVISED])
        after, values = before.copy(), before[chosen]
        gram = _correlations([boxes[k] for k in chosen], sums.sample)
        _lasso(gram, descent[chosen].astype(np.float32), penalties[chosen], values)
        after[chosen] = values
        moved = ((after - before) / errors) @ shares
        self.heights = {(): self.heights[()] + whole.real / whole.imag - moved}
        self.heights |= {boxes[k]: after[k] / errors[k] for k in np.flatnonzero(after)}
        interest = (np.abs(after) + 3 * np.abs(after - before)) * (after != 0)
        is_near = is_new & (after == 0) & (np.abs(descent) > penalties / 2)
        interest += _NEAR_MISS * is_near * np.abs(descent)
        self._probes = self._next_probes(boxes, interest, shares)

    def _next_probes(self, boxes: list[Box], interest: Array, shares: Array) -> list[Box]:
        """Rules that are large or moving, each with one condition dropped, and some reversed."""
        rng, probes = self._rng, dict[Box, float]({(): 1.0})
        keys = interest / np.sqrt(shares + 0.03) / rng.exponential(size=len(boxes))
        for k in np.argsort(-keys)[: np.count_nonzero(keys)]:
            box, at = boxes[k], rng.integers(len(boxes[k]))
            rest, (column, allowed) = box[:at] + box[at + 1 :], box[at]
            probes.setdefault(box, shares[k])
            probes.setdefault(rest, min(2 * shares[k], 1.0))
            if rng.random() < 0.3:
                probes.setdefault(_narrowed(rest, column, _ALL ^ allowed), shares[k])
            is_costly = sum(probes.values()) > _PROBED_SHARE * self._effort**0.35
            if is_costly or len(probes) >= _MOST_PROBES * self._effort:
                break
        return list(probes)


def _smaller_side(allowed: int, is_seen: Array) -> int:
    """Levels that no row has go with the majority of levels."""
    seen = sum(1 << int(cell) for cell in np.flatnonzero(is_seen))
    return min(allowed & seen, ~allowed & seen, key=int.bit_count)


def _correlations(boxes: list[Box], sample: Array) -> Array:
    if not boxes:
        return np.zeros((0, 0), np.float32)
    shared = overlaps(Boxes.of(boxes).members(sample))
    counts = shared.diagonal().copy()
    shared -= np.outer(counts, counts / len(sample))
    scales = 1 / np.sqrt(np.maximum(shared.diagonal(), 1e-3))
    shared *= np.outer(scales, scales)
    np.fill_diagonal(shared, 1 + _DAMPING)
    return shared
