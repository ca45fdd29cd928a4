"""Short rules that pick out rows whose share differs between the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from dratio._core.records import Array
from dratio._data.schema.columns import MISSING
from dratio._diagnostics import cuts
from dratio._diagnostics.contrast import Contrast
from dratio._numerics.trees.bins import Binned

_LONGEST = 3
_MOST_LEVELS = 5
_STARTS = 3
_WORTH_A_CONDITION = 3.5
"""Standard errors, by which the rows that a further condition drops must differ from the rest."""

Relation: TypeAlias = Literal["<=", ">", "in", "not in"]
_OPPOSITES: dict[Relation, Relation] = {"<=": ">", ">": "<=", "in": "not in", "not in": "in"}


@dataclass(frozen=True)
class Condition:
    """Cell 0 is a missing value. The others are a number's bins, or a category's codes plus 1."""

    column: int
    relation: Relation
    cells: tuple[int, ...]

    def holds(self, cells: Array) -> Array:
        own = cells[:, self.column]
        if self.relation == "<=":
            return (own > 0) & (own <= self.cells[0])
        if self.relation == ">":
            return own > self.cells[0]
        listed = np.zeros(len(own), bool)
        for cell in self.cells:
            listed |= own == cell
        return listed if self.relation == "in" else ~listed

    def opposite(self) -> "Condition":
        return Condition(self.column, _OPPOSITES[self.relation], self.cells)

    def text(self, name: str, levels: Sequence[str], edges: Array | None, is_date: bool) -> str:
        if edges is not None and self.relation in ("<=", ">"):
            return f"{name} {self.relation} {cuts.written(edges[self.cells[0] - 1], is_date)}"
        is_in = self.relation == "in"
        if self.cells == (0,):
            return f"{name} is missing" if is_in else f"{name} is not missing"
        labels = [levels[cell - 1] if cell else MISSING for cell in self.cells]
        if len(labels) == 1:
            return f"{name} {'=' if is_in else '!='} {labels[0]}"
        return f"{name} {self.relation} {{{', '.join(labels)}}}"


Rule: TypeAlias = tuple[Condition, ...]


def cells_of(binned: Binned) -> Array:
    return np.asfortranarray(binned.rows, np.intp)


def meets(rule: Rule, cells: Array) -> Array:
    inside = np.ones(len(cells), bool)
    for condition in rule:
        inside &= condition.holds(cells)
    return inside


@dataclass(frozen=True)
class _Rows:
    positions: Array
    excess: Array
    squares: Array


class Search:
    """Greedy search for rules under which one side's share most exceeds the other's."""

    def __init__(self, cells: Array, binned: Binned, contrast: Contrast, sign: int) -> None:
        self._cells, self._edges = cells, binned.edges
        self._excess = sign * contrast.difference
        self._squares, self._pooled = contrast.squares, contrast.pooled

    def _on_levels(self, column: int, inside: _Rows) -> tuple[float, Condition]:
        own = self._cells[:, column][inside.positions]
        sums, variances = (np.bincount(own, v, 1) for v in (inside.excess, inside.squares))
        total, choices = sums.sum(), []
        for sign in (1, -1):
            clear = np.where(sign * sums > 2 * np.sqrt(variances), sign * sums, 0.0)
            top = np.argsort(-clear, kind="stable")[:_MOST_LEVELS]
            top = np.sort(top[clear[top] > clear.max() / 5])
            value = sums[top].sum() if sign > 0 else total - sums[top].sum()
            condition = Condition(column, "in" if sign > 0 else "not in", tuple(top.tolist()))
            choices.append((float(value) if len(top) else -np.inf, condition))
        # "a = x" reads better than "a != y" when they are the same rows.
        return choices[int(choices[1][0] > choices[0][0] + 1e-9)]

    def _best(self, column: int, inside: _Rows) -> tuple[float, Condition]:
        """The condition on a column that leaves the largest excess among some rows."""
        edges = self._edges[column]
        if edges is None:
            return self._on_levels(column, inside)
        sums = np.bincount(self._cells[:, column][inside.positions], inside.excess, len(edges) + 2)
        below, present = np.cumsum(sums[1:])[:-1], sums[1:].sum()
        choices = [
            (sums[0], Condition(column, "in", (0,))),
            (present, Condition(column, "not in", (0,))),
        ]
        if len(edges):
            low, high = int(below.argmax()), int(below.argmin())
            choices.append((below[low], Condition(column, "<=", (low + 1,))))
            choices.append((present - below[high], Condition(column, ">", (high + 1,))))
        return max(choices, key=lambda choice: choice[0])

    def _rows(self, rule: Rule) -> _Rows:
        positions = np.flatnonzero(meets(rule, self._cells))
        return _Rows(positions, self._excess[positions], self._squares[positions])

    def _extended(self, rule: Rule) -> Rule:
        inside = self._rows(rule)
        choices = (self._best(column, inside) for column in range(len(self._edges)))
        return (*rule, max(choices, key=lambda choice: choice[0])[1])

    def _is_better(self, longer: Rule, shorter: Rule) -> bool:
        kept = meets(longer, self._cells)
        dropped = meets(shorter, self._cells) & ~kept
        excess, lost = self._excess[kept].sum(), self._excess[dropped].sum()
        if -lost <= excess / 20 or not self._pooled[kept].any():
            return False
        ratio = self._pooled[dropped].sum() / self._pooled[kept].sum()
        variance = self._squares[dropped].sum() + ratio**2 * self._squares[kept].sum()
        return bool(ratio * excess - lost > _WORTH_A_CONDITION * np.sqrt(variance))

    def _grown(self, start: Condition) -> Rule:
        rule: Rule = (start,)
        while len(rule) < _LONGEST and self._is_better(longer := self._extended(rule), rule):
            rule = longer
        if len(rule) == 1:
            return rule
        for _ in rule:  # Each condition is chosen again, now that the others are known.
            rest = rule[1:]
            again = (*rest, self._best(rule[0].column, self._rows(rest))[1])
            rule = again if not rest or self._is_better(again, rest) else rest
        return tuple(sorted(rule, key=lambda condition: condition.column))

    def rules(self, hinted: Sequence[int], known: Sequence[Condition]) -> list[Rule]:
        """Rules grow from the best single conditions, and from the `known` ones.

        `hinted` columns may matter only together with others, so their halves are tried too.
        """
        everything = self._rows(())
        singles = [self._best(column, everything) for column in range(len(self._edges))]
        singles.sort(key=lambda choice: -choice[0])
        starts = [
            condition
            for excess, condition in singles[:_STARTS]
            if excess > 0 and excess**2 > self._squares[condition.holds(self._cells)].sum()
        ]
        starts += known
        for column in hinted:
            edges = self._edges[column]
            if edges is None:
                commonest = int(np.bincount(self._cells[:, column]).argmax())
                starts.append(Condition(column, "in", (commonest,)))
            elif len(edges):
                middle = int(np.clip(np.median(self._cells[:, column]), 1, len(edges)))
                starts += [Condition(column, "<=", (middle,)), Condition(column, ">", (middle,))]
        return list(dict.fromkeys(map(self._grown, dict.fromkeys(starts))))
