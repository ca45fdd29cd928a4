"""How unlike a reference each new row is, and the chance that a usual row would be as unlike it.

A few rows of a new kind are too few to learn a density ratio from. So the score is of the
reference's density alone, as several plain measures see it. The reference's own rows, each left out
in turn, put those measures on one scale, and make the score's rank a conformal p-value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics.pairwise import euclidean_distances

from dratio._core.arrays import spans, stored_as
from dratio._core.records import Array, Matrix, record
from dratio._data.encoding import Encoding

ROWS = 2**14
"""The most random rows of the reference that are kept."""
FEWEST_ROWS = 20
"""With fewer, no p-value could be under 0.05."""
_MOST_CELLS = 2**23
_MOST_LEVELS = 128
"""The rarer levels of a category are one level to the distances, though not to its own measure."""
_NEAR, _BY_RANK, _WIDE = 3, 5, 50
"""How many neighbours each of the three distances is the mean over."""
_SHARES = np.array([6, 4, 6, 2, 1, 1]) / 20
"""The weight of each measure: the near distance, the wide one and that by ranks; the rarity of the
rarest value and of all together; and how many values are of a kind that no other row has."""
_MANY_COLUMNS, _SHARES_OF_MANY = 64, np.array([45, 2, 45, 2, 1, 5]) / 100
"""Among more columns, as in an embedding, single values and far neighbours are mostly noise."""
_LEVEL_STEP = 0.3
"""Among ranks, which run from 0 to 1, the size of a level's indicator."""


def _at_most(ordered: Array, values: Array) -> Array:
    return np.searchsorted(ordered, values, "right")


@record
class _Number:
    ordered: Array
    """The reference's values, without the missing ones."""
    rows: int
    scale: float

    def features(self, values: Array) -> tuple[Array, Array]:
        """In standard deviations and in ranks, each beside a marker of missing values."""
        known, is_missing = self.ordered, np.isnan(values)
        middle = known[len(known) // 2] if len(known) else 0.0
        values = np.where(is_missing, middle, values)
        ranks = (np.searchsorted(known, values) + _at_most(known, values)) / max(2 * len(known), 1)
        standard = ((values - middle) / self.scale).clip(-1e6, 1e6)
        markers = [is_missing] * (len(known) < self.rows)
        return np.column_stack([standard, *markers]), np.column_stack([ranks, *markers])

    def as_rare(self, values: Array, is_new: bool) -> Array:
        """How many rows lie at least as far out on the same side, with the row itself."""
        known = self.ordered
        outside = np.minimum(_at_most(known, values), len(known) - np.searchsorted(known, values))
        return np.where(np.isnan(values), self.rows - len(known), outside) + is_new

    def is_unique(self, values: Array, is_new: bool) -> Array:
        return np.asarray(np.isnan(values) & (self.rows - len(self.ordered) + is_new == 1))


@record
class _Category:
    counts: Array
    """The rows with each level, then with a missing value, and last 0 for a new level."""

    @classmethod
    def of(cls, values: Array, levels: int) -> "_Category":
        return cls(np.bincount(np.nan_to_num(values, nan=levels).astype(int), None, levels + 2))

    def _codes(self, values: Array) -> Array:
        return np.nan_to_num(values, nan=-2).astype(int)

    def features(self, values: Array) -> tuple[Array, Array]:
        common = np.argsort(-self.counts, kind="stable")[:_MOST_LEVELS]
        codes = self._codes(values) % len(self.counts)
        found = codes[:, None] == common[self.counts[common] > 0]
        found = np.column_stack([found, ~found.any(axis=1)])
        return 1.0 * found, _LEVEL_STEP * found

    def as_rare(self, values: Array, is_new: bool) -> Array:
        """How many rows have a level that is at least as rare, with the row itself."""
        ordered, own = np.sort(self.counts), self.counts[self._codes(values)] + is_new
        return np.cumsum(ordered)[_at_most(ordered, own) - 1] + is_new

    def is_unique(self, values: Array, is_new: bool) -> Array:
        return np.asarray(self.counts[self._codes(values)] + is_new == 1)


def _columns(rows: Array, encoding: Encoding) -> list[_Number | _Category]:
    """The numbers of a vector share one scale, which keeps the distances between vectors."""
    known = [np.sort(values[~np.isnan(values)]) for values in rows.T]
    variances = np.array([values.var() if len(values) else 0.0 for values in known])
    _, origin = np.unique(encoding.column_origins(), return_inverse=True)
    scales = np.sqrt(np.bincount(origin, variances) / np.bincount(origin))[origin]
    return [
        _Category.of(rows[:, k], levels) if levels else _Number(known[k], len(rows), scales[k] or 1)
        for k, levels in enumerate(encoding.layout().levels)
    ]


def _features(columns: Sequence[_Number | _Category], rows: Matrix) -> list[Matrix]:
    """The rows in each of two spaces. Sparse rows have no columns here, and stay as they are."""
    if not columns:
        return [rows]
    parts = [column.features(values) for column, values in zip(columns, rows.T, strict=True)]
    return [np.hstack(own) for own in zip(*parts, strict=True)]


def _nearest(rows: Matrix, points: Matrix, count: int, is_new: bool) -> Array:
    """The distances to the nearest points, in order. A point is not its own neighbour."""
    count = min(count + (not is_new), points.shape[0])
    squares = euclidean_distances(rows, points, squared=True)
    squares.partition(count - 1)
    return np.sqrt(np.sort(squares[:, :count]).round(8))[:, int(not is_new) :]


def _surprise(ordered: Array, values: Array) -> Array:
    """Minus the log of the share of values that are as high. It keeps growing past the highest."""
    count = len(ordered)
    top = max(count // 100, min(10, count // 2))
    excess = values - ordered[-top - 1]
    usual_excess = max(np.mean(ordered[-top:] - ordered[-top - 1]), 1e-3)
    as_high = np.maximum(count - np.searchsorted(ordered, values), top)
    return np.log(count / as_high) + 2 * np.log1p(excess.clip(0) / usual_excess)


@record
class Novelty:
    """Gives each row's score and its p-value, which depend on no other new row."""

    columns: Sequence[_Number | _Category]
    points: Sequence[Matrix]
    usual_measures: Array
    """A sorted line for each measure, at the reference's own rows."""
    usual_scores: Array

    @classmethod
    def of(cls, rows: Matrix, encoding: Encoding) -> "Novelty":
        """From rows of the reference, in random order."""
        columns = []
        if isinstance(rows, np.ndarray):
            width = encoding.layout().levels.clip(1, _MOST_LEVELS).sum()
            columns = _columns(rows := rows[: max(_MOST_CELLS // width, 1000)], encoding)
        found = cls(columns, _features(columns, rows), np.zeros(0), np.zeros(0))
        measures = found._measures(rows, is_new=False)
        found = replace(found, usual_measures=np.sort(measures))
        return replace(found, usual_scores=np.sort(found._scores(measures)))

    def _of_few(self, rows: Matrix, is_new: bool) -> list[Array]:
        spaces = _features(self.columns, rows)
        distances = _nearest(spaces[0], self.points[0], _WIDE, is_new)
        found = [distances[:, :_NEAR].mean(axis=1), distances.mean(axis=1)]
        if not self.columns:
            return found
        by_rank = _nearest(spaces[1], self.points[1], _BY_RANK, is_new).mean(axis=1)
        pairs = list(zip(self.columns, rows.T, strict=True))
        rarities = -np.log([column.as_rare(values, is_new) for column, values in pairs])
        unique = np.sum([column.is_unique(values, is_new) for column, values in pairs], axis=0)
        return [*found, by_rank, rarities.max(axis=0), rarities.sum(axis=0), unique]

    def _measures(self, rows: Matrix, is_new: bool) -> Array:
        cuts = spans(rows.shape[0], _MOST_CELLS // self.points[0].shape[0])
        return np.hstack([self._of_few(rows[cut], is_new) for cut in cuts])

    def _scores(self, measures: Array) -> Array:
        """A soft maximum, so that a row is novel if any one measure is sure of it."""
        surprises = list(map(_surprise, self.usual_measures, measures))
        shares = _SHARES_OF_MANY if len(self.columns) > _MANY_COLUMNS else _SHARES
        return np.round(logsumexp(surprises, 0, shares[: len(measures), None]), 6)

    def __call__(self, rows: Matrix) -> Array:
        if not rows.shape[0]:
            return np.zeros((0, 2))
        rows = stored_as(rows, not self.columns)
        scores, usual = self._scores(self._measures(rows, is_new=True)), self.usual_scores
        as_high = len(usual) - np.searchsorted(usual, scores)
        return np.column_stack([scores, (1 + as_high) / (1 + len(usual))])
