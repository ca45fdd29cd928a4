"""A few readable segments: picked on half the rows, and measured on the other half."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import rules
from dratio._diagnostics.contrast import Contrast
from dratio._diagnostics.learned import Judge, Table
from dratio._diagnostics.pooled import Pooled
from dratio._diagnostics.results import Segment
from dratio._diagnostics.rules import Rule

TOO_FAR = 0.05
"""A share that the weights leave further than this from the target's is a concern."""
_EACH = 4
_ALIKE = 0.6
_PICKED_AT = 3.0
_CONFIRMED_AT = 2.0
_MISSED_AT = 2.6


@dataclass(frozen=True, eq=False)
class _Candidate:
    rule: Rule
    inside: Array


def _z(contrast: Contrast, inside: Array) -> float:
    excess, error = contrast.share_difference(inside)
    return excess / error if error > 1e-12 else 0.0


def _are_alike(first: _Candidate, second: _Candidate) -> bool:
    """They cut the same one column, are nearly the same rows, or one is the rest of the other."""
    if len({condition.column for condition in first.rule + second.rule}) == 1:
        return True
    a, b = first.inside, second.inside
    return any((a & other).sum() > _ALIKE * (a | other).sum() for other in (b, ~b))


def _candidates(
    data: Table, cells: Array, contrast: Contrast, picks: Array, trees: Judge, known: Rule = ()
) -> list[_Candidate]:
    """Those with a clear imbalance on the picking rows, the widest first."""
    picking, own = contrast.take(picks), np.asfortranarray(cells[picks])
    if not picking.is_usable:
        return []
    hinted = [k for k in np.argsort(-trees.gains, kind="stable")[:2].tolist() if trees.gains[k]]
    if (
        trees.separation.excess <= trees.separation.error
    ):  # They found nothing, so their columns are not worth a search.
        hinted = []
    found = []
    for sign in (1, -1):
        for rule in rules.Search(own, data.binned, picking, sign).rules(hinted, known):
            inside = rules.meets(rule, cells)
            excess, error = picking.share_difference(inside[picks])
            if sign * excess > _PICKED_AT * error > 0:
                # A longer rule fits more noise, and so must do better.
                found.append(
                    (round(sign * excess - len(rule) * error / 2, 9), _Candidate(rule, inside))
                )
    return [segment for _, segment in sorted(found, key=lambda pair: -pair[0])]


def _confirmed(
    candidates: Sequence[_Candidate], contrast: Contrast, picks: Array, least: float
) -> list[_Candidate]:
    distinct: list[_Candidate] = []
    for segment in candidates:
        if not any(_are_alike(segment, other) for other in distinct):
            distinct.append(segment)
    picking, judging = contrast.take(picks), contrast.take(~picks)
    return [
        segment
        for segment in distinct[:_EACH]
        if np.sign(_z(picking, segment.inside[picks])) * _z(judging, segment.inside[~picks]) > least
    ]


def _text(rule: Rule, data: Table, pooled: Pooled, encoding: Encoding) -> str:
    names, levels, kinds = (
        encoding.column_names(),
        encoding.column_levels(),
        encoding.column_kinds(),
    )
    parts = []
    for condition in rule:
        k = pooled.columns[data.columns[condition.column]]
        name = names[k] if encoding.names else f"column {names[k]}"
        edges = data.binned.edges[condition.column]
        parts.append(condition.text(name, levels[k], edges, kinds[k] == "date"))
    return " and ".join(parts)


def find(
    pooled: Pooled, data: Table, trees: Sequence[Judge], encoding: Encoding
) -> tuple[Segment, ...]:
    """`trees` is how they did before weighting and after."""
    picks, cells = pooled.first_half, rules.cells_of(data.binned)
    before, after = pooled.before.take(~picks), pooled.after.take(~picks)
    if not (before.is_usable and after.is_usable):
        return ()
    shifted = _candidates(data, cells, pooled.before, picks, trees[0])
    # What weights miss often lies within the widest shift, or within the rest.
    widest = shifted[0].rule if shifted else ()
    known = (*widest, *(condition.opposite() for condition in widest))
    shifted = _confirmed(shifted, pooled.before, picks, _CONFIRMED_AT)
    left = _candidates(data, cells, pooled.after, picks, trees[1], known)
    left = _confirmed(left, pooled.after, picks, _MISSED_AT)

    def is_missed(segment: _Candidate) -> bool:
        if abs(after.share_difference(segment.inside[~picks])[0]) <= TOO_FAR:
            return False
        # What the weights leave did not pick the other segments, so every row may judge them.
        excess, error = pooled.after.share_difference(segment.inside)
        return abs(excess) > TOO_FAR and (segment in left or abs(excess) > _MISSED_AT * error)

    listed: list[_Candidate] = []
    for segment in sorted([*left, *shifted], key=lambda segment: not is_missed(segment)):
        if not any(_are_alike(segment, other) for other in listed):
            listed.append(segment)
    rows = []
    for segment in listed:
        inside = segment.inside[~picks]
        shares = (float(s.values @ inside) for s in (before.source, after.source, after.target))
        source, weighted, target = shares
        margin = 1.96 * after.share_difference(inside)[1]
        text = _text(segment.rule, data, pooled, encoding)
        rows.append(Segment(text, source, weighted, target, margin, is_missed(segment)))
    return tuple(rows)
