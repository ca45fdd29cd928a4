"""Each of the user's columns as one table of shares. Plots and the report both draw on these."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dratio._checks import cuts
from dratio._checks.disclosure import FEWEST_ROWS, rare_codes
from dratio._checks.evidence import Evidence
from dratio._core.arrays import dense
from dratio._core.records import Array
from dratio._data.columns import MISSING
from dratio._data.encoding import Encoding

_MOST_LEVELS = 150
_MOST_VALUES = 24
_GROUPS = 10
_SAMPLING_ERROR = 0.03
"""A mean that is further from the kept rows' own betrays a value that they lack."""


@dataclass(frozen=True)
class Variable:
    name: str
    labels: Sequence[str]
    shares: Array
    """A row for each label, with the source's, the weighted source's and the target's share."""
    means: Array | None = None
    """For a number, those three means, over all the rows that have a value."""
    is_date: bool = False
    is_sampled: bool = False
    """The shares come from the kept rows, which are not all the rows."""


def _natural(label: str) -> list[tuple[float, str]]:
    """A key that puts "9" before "10", and "Under 18" before "18-29"."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", label.casefold())
    number = re.search(r"(?:^-)?\d+(?:\.\d+)?", text)
    if number and re.match(r"(under|less than|below|up to|<)", text):
        return [(float(number[0]), "")]
    if number and re.match(r"(\W|over|more than|above|\d)", text):
        return [(float(number[0]), " "), (0, text)]
    return [(float(p), "") if p.isdecimal() else (np.inf, p) for p in re.split(r"(\d+)", text)]


def of_levels(
    name: str, labels: Sequence[str], shares: Array, rare: Iterable[int] = ()
) -> Variable:
    """An order that the user gave is kept, and a plain alphabetical one is made natural.

    The `rare` levels are pooled, and so are the least common of very many.
    """
    known = [label for label in labels if label != MISSING]
    order = list(range(len(labels)))
    if known == sorted(known):
        order.sort(key=lambda k: (labels[k] == MISSING, _natural(labels[k])))
    common = set(order) - set(rare)
    if len(common) > _MOST_LEVELS:
        common &= set(np.argsort(-shares.max(axis=1), kind="stable")[: _MOST_LEVELS // 3].tolist())
    if len(common) == len(order):
        return Variable(name, [labels[k] for k in order], shares[order])
    order = [k for k in order if k in common]
    rest = shares.sum(axis=0) - shares[order].sum(axis=0)
    other = f"({len(labels) - len(order):,} rarer levels)"
    return Variable(name, [*(labels[k] for k in order), other], np.vstack([shares[order], rest]))


def _groups(pooled: Array, is_date: bool) -> tuple[Array, list[str]]:
    """The highest value of each group but the last, and each group's label."""
    values, counts = np.unique(pooled[~np.isnan(pooled)], return_counts=True)
    labels = [cuts.written(value, is_date) for value in values[: _MOST_VALUES + 1]]
    are_few = len(values) <= _MOST_VALUES and max(map(len, labels), default=0) <= 10
    if len(values) <= 1 or (are_few and counts.min() >= FEWEST_ROWS):
        return values[:-1], labels or ["any value"]
    edges = (
        values[counts >= FEWEST_ROWS] if are_few else cuts.thresholds(pooled, _GROUPS, 0.4, is_date)
    )
    if not len(edges := edges[edges < values[-1]]):
        return edges, ["any value"]
    texts = [cuts.written(edge, is_date) for edge in edges]
    middle = [f"over {low} to {high}" for low, high in pairwise(texts)]
    return edges, [f"up to {texts[0]}", *middle, f"over {texts[-1]}"]


def _of_number(evidence: Evidence, column: int, name: str, is_date: bool, exact: Array) -> Variable:
    source, target, layout = evidence.source.kept(), evidence.target.kept(), evidence.source.layout
    mine, theirs = (dense(block.rows[:, [column]]).ravel() for block in (source, target))
    edges, labels = _groups(np.concatenate([mine, theirs]), is_date)
    sides = (mine, source), (mine, evidence.reweighted(source)), (theirs, target)
    shares = np.zeros((len(labels), 3))
    for k, (values, block) in enumerate(sides):
        known = ~np.isnan(values)
        groups = np.searchsorted(edges, values[known])
        shares[:, k] = np.bincount(groups, block.shares()[known], len(labels))
    missing = exact[-1] if layout.has_missing[column] else np.zeros(3)
    present = np.where(missing < 1 - 1e-12, 1 - missing, np.nan)
    means = (exact[0] - missing * layout.fills[column]) / present
    used_rows = evidence.source.moments.used_rows + evidence.target.moments.used_rows
    is_whole = source.size + target.size >= used_rows
    shares /= np.maximum(shares.sum(axis=0), 1e-300)
    if len(labels) == 2 and not is_whole:  # The exact means give the shares of two values.
        low, high = np.unique(np.concatenate([mine, theirs]))[:2]
        upper = np.nan_to_num((means - low) / (high - low))
        if np.allclose(upper, shares[1], 0, _SAMPLING_ERROR):
            shares, is_whole = np.array([1 - upper, upper]).clip(0, 1), True
    shares *= 1 - missing
    if layout.has_missing[column]:
        labels, shares = [*labels, MISSING], np.vstack([shares, missing])
    return Variable(name, labels, shares, means, is_date, not is_whole)


def of(evidence: Evidence, encoding: Encoding, wanted: Sequence[str]) -> list[Variable]:
    names, kinds = encoding.column_names(), encoding.column_kinds()
    levels = encoding.column_levels()
    starts, origins = evidence.source.layout.starts, np.array(encoding.column_origins(), object)
    means = evidence.source.moments.mean, evidence.weighted_mean, evidence.target.moments.mean
    exact, smd = np.column_stack(means), np.abs(evidence.mean_differences()[0])
    found = []
    for origin in wanted:
        parts = np.flatnonzero(origins == origin)
        k = int(parts[smd[starts[parts]].argmax()])  # A vector shows its most shifted part.
        own = exact[starts[k] : starts[k + 1]]
        if kinds[k] == "category":
            kept = evidence.source.kept(), evidence.target.kept()
            rare = np.flatnonzero(rare_codes(kept, k, len(levels[k]))).tolist()
            found.append(of_levels(names[k], [*levels[k], MISSING][: len(own)], own, rare))
        else:
            found.append(_of_number(evidence, k, names[k], kinds[k] == "date", own))
    return found
