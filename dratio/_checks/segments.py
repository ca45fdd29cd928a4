"""A few readable segments. The classifier's first trees propose them from half of the rows, and the
other half measures them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import combinations, islice

import numpy as np

from dratio._checks import cuts
from dratio._checks.classifier import Classifier
from dratio._checks.contrast import Contrast
from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._numerics.trees.forest import LEAF, Forest

TOO_FAR = 0.05
"""A share that the weights leave further than this from the target's is a concern."""
_FAR_RATIO, _LEAST_OFF = 0.75, 0.005
"""So is a small share that is under this ratio to the target's, or over its inverse, unless it is
closer than the second figure."""
_TREES, _LONGEST, _MOST_LEVELS, _MOST_RULES = 4, 3, 6, 4
_PICKED_AT, _CONFIRMED_AT, _MISSED_AT = 3.0, 2.0, 2.6
"""In standard errors: on the first half, and on the second before and after weighting."""
_SURELY_AT = 3.3
"""In standard errors, for a small share. There are many more small segments than large ones."""
_ALIKE = 0.6


@dataclass(frozen=True)
class Segment:
    """The share of the rows that meet a rule."""

    rule: str
    source: float
    weighted: float
    target: float
    margin: float
    is_missed: bool
    """The weights leave it too far off."""


@dataclass(frozen=True, order=True)
class _Condition:
    column: int
    text: str
    holds: Array = field(compare=False)


@dataclass(frozen=True)
class _Rule:
    conditions: tuple[_Condition, ...]
    """In order."""

    @property
    def inside(self) -> Array:
        return reduce(np.logical_and, (each.holds for each in self.conditions))

    def parts(self) -> Iterator["_Rule"]:
        """Every rule of some or all of its conditions, with the shortest first."""
        for count in range(1, len(self.conditions) + 1):
            yield from map(_Rule, combinations(self.conditions, count))

    def is_like(self, other: "_Rule") -> bool:
        """They cut the same one column, are nearly the same rows, or one is the other's rest."""
        if len({each.column for each in self.conditions + other.conditions}) == 1:
            return True
        a, sides = self.inside, (other.inside, ~other.inside)
        return any(np.count_nonzero(a & b) > _ALIKE * np.count_nonzero(a | b) for b in sides)


def _distinct(rules: Sequence[_Rule]) -> Iterator[_Rule]:
    found: list[_Rule] = []
    for rule in rules:
        if not any(map(rule.is_like, found)):
            found.append(rule)
            yield rule


class _Proposals:
    def __init__(self, classifier: Classifier, encoding: Encoding) -> None:
        self._rows, self._columns = np.asfortranarray(classifier.rows), classifier.columns
        self._names = [n if encoding.names else f"column {n}" for n in encoding.column_names()]
        self._levels, self._kinds = encoding.column_levels(), encoding.column_kinds()

    def _sides(self, trees: Forest, node: int) -> list[_Condition]:
        """A split's left and right. A missing number meets neither `<=` nor `>`."""
        values, k = self._rows[:, trees.columns[node]], self._columns[trees.columns[node]]
        flags = trees.level_sets[trees.level_starts[node] : trees.level_starts[node + 1]]
        if len(flags):
            counts = np.bincount(values[values >= 0].astype(int), minlength=len(flags))
            goes_left = np.pad(flags, (0, len(counts) - len(flags)))
            is_left = flags.sum() <= np.count_nonzero(counts[~goes_left]) or goes_left.all()
            commonest = np.argsort(-counts, kind="stable")
            named = np.sort(commonest[goes_left[commonest] == is_left][:_MOST_LEVELS])
            listed, holds = ", ".join(self._levels[k][c] for c in named), np.isin(values, named)
            several = f"in {{{listed}}}", f"not in {{{listed}}}"
            texts = several if len(named) > 1 else (f"= {listed}", f"!= {listed}")
            sides = [(texts[0], holds), (texts[1], ~holds)]
        elif np.isinf(cut := trees.values[node]):
            is_left = trees.missing_go_left[node]
            sides = [("is missing", np.isnan(values)), ("is not missing", ~np.isnan(values))]
        else:
            is_left, written = True, cuts.written(cut, self._kinds[k] == "date")
            sides = [(f"<= {written}", values <= cut), (f"> {written}", values > cut)]
        found = [_Condition(k, f"{self._names[k]} {text}", holds) for text, holds in sides]
        return found if is_left else found[::-1]

    def rules(self, trees: Forest, node: int, path: tuple[_Condition, ...] = ()) -> Iterator[_Rule]:
        """Of any of the conditions on the way to a node below this one."""
        if trees.columns[node] != LEAF and len(path) < _LONGEST:
            for child, condition in enumerate(self._sides(trees, node), trees.lefts[node]):
                needed = (*(x for x in path if (condition.holds & ~x.holds).any()), condition)
                yield from _Rule(tuple(sorted(needed))).parts()
                yield from self.rules(trees, child, needed)


def _confirmed(
    rules: Sequence[_Rule], contrast: Contrast, picks: Array, at: float, in_errors: bool = False
) -> list[_Rule]:
    """The rules that are clearly off on both halves of the rows, with the furthest first: in
    points, or in standard errors, which favours small ones."""
    picking, judging = contrast.take(picks), contrast.take(~picks)
    if not picking.noises.all():
        return []
    conditions, found = sorted({each for rule in rules for each in rule.conditions}), []

    @cache
    def score(rule: _Rule) -> float:
        inside = rule.inside[picks]
        excess, error = abs(picking.difference @ inside), np.sqrt(picking.squares @ inside)
        # A longer rule fits more noise. Of a rule and its rest, the smaller says more.
        points = float(excess - len(rule.conditions) * error / 2 - 1e-6 * inside.mean())
        return points / (error + 2 * picking.noise) if in_errors else points

    def refined(rule: _Rule) -> _Rule:
        """A tree's first cut is made before the others are known, so each is chosen again."""
        for old in rule.conditions:
            rest = set(rule.conditions) - {old}
            swaps = (sorted({*rest, new}) for new in conditions if new.column == old.column)
            rule = max((_Rule(tuple(each)) for each in swaps), key=score)
        return rule

    best = [rule for rule in rules if max(rule.parts(), key=score) == rule]
    best = list(map(refined, islice(_distinct(sorted(best, key=score, reverse=True)), _MOST_RULES)))
    for rule in _distinct(best):
        picked, picked_error = picking.share_difference(rule.inside[picks])
        judged, judged_error = judging.share_difference(rule.inside[~picks])
        if abs(picked) > _PICKED_AT * picked_error and np.sign(picked) * judged > at * judged_error:
            found.append(rule)
    return found


def find(classifier: Classifier, trees: Sequence[Forest], encoding: Encoding) -> list[Segment]:
    """`trees` were grown before weighting and after. Segments that are missed come first."""
    pooled, proposals = classifier.pooled, _Proposals(classifier, encoding)
    picks = pooled.quarter < 2
    before, after = pooled.before.take(~picks), pooled.after.take(~picks)
    if not (before.noises.all() and after.noises.all()):
        return []
    roots = [(each, root) for each in trees for root in each.roots[:_TREES]]
    rules = list(dict.fromkeys(rule for root in roots for rule in proposals.rules(*root)))
    shifted = _confirmed(rules, pooled.before, picks, _CONFIRMED_AT)
    left = _confirmed(rules, pooled.after, picks, _MISSED_AT)
    small = _confirmed(rules, pooled.after, picks, _SURELY_AT, in_errors=True)

    def measured(rule: _Rule) -> Segment:
        inside = rule.inside[~picks]
        off, error = after.share_difference(inside)
        # What the weights leave did not pick the shifted rules, so every row may judge them.
        whole, whole_error = pooled.after.share_difference(rule.inside)
        is_clear = rule in (*left, *small) or abs(whole) > _MISSED_AT * whole_error
        texts = (each.text for each in rule.conditions)
        source, (weighted, target) = before.shares[0] @ inside, after.shares @ inside
        size = min(abs(off), abs(whole))
        is_sure = abs(off / error if rule not in shifted else whole / whole_error) > _SURELY_AT
        is_far = size > max((1 - _FAR_RATIO) * max(weighted, target), _LEAST_OFF)
        is_missed = (is_clear and size > TOO_FAR) or (is_sure and is_far)
        return Segment(" and ".join(texts), source, weighted, target, 1.96 * error, is_missed)

    found = {rule: measured(rule) for rule in (*left, *shifted)}
    found |= {rule: segment for rule in small if (segment := measured(rule)).is_missed}
    return [found[r] for r in _distinct(sorted(found, key=lambda r: not found[r].is_missed))]
