"""The ratio of some columns given the others.

With `g` the given columns and `x` the rest, that ratio is target(x | g) / source(x | g). It is also
the plain ratio to another target, source(g) target(x | g). So the target's rows are first weighted
to the source's distribution of `g`, and the fit and all its checks then run as usual.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dratio._core.arrays import dense, effective_size
from dratio._core.errors import InputError, held_warnings
from dratio._core.records import Array, Block
from dratio._data import support
from dratio._data.dataset import Dataset, held
from dratio._data.encoding import Encoding
from dratio._data.problem import Problem
from dratio._data.scaled_weights import scaled
from dratio._engine import progress
from dratio._learn.learner import RatioFit
from dratio._learn.stack.learner import StackLearner
from dratio._read.names import listed

_ROWS = 300_000
"""The random rows of each sample from which the given columns' own ratio is learned."""
_LARGEST_FACTOR = 1000.0


def _positions(given: Sequence[Any], encoding: Encoding) -> Array:
    origins = encoding.origins()
    chosen = {origins[k] for k in encoding.positions(given)}
    is_given = np.array([origin in chosen for origin in encoding.column_origins()])
    if is_given.all():
        raise InputError("`given` names every column, so none is left to weight on. Name fewer.")
    return np.flatnonzero(is_given)


def _narrowed(data: Dataset, columns: Array) -> Dataset:
    """A random sample of these columns alone."""
    own, sample = data.encoding, data.sample(_ROWS)
    encoding = Encoding(len(columns), tuple(own.column_names()[k] for k in columns))
    if own.columns:
        kept = tuple(own.columns[k] for k in columns)
        encoding = replace(encoding, width=sum(len(c.features()) for c in kept), columns=kept)
    block = Block(dense(sample.rows[:, columns]), sample.weights if data.weighted else None)
    return held(block, data.side, encoding, encoding.layout(), data.seed)


def _require_reached(source: Dataset, target: Dataset) -> None:
    """Where the target has no rows, it says nothing of the other columns."""
    mine, theirs = source.sample(), target.sample()
    means = target.moments().mean, source.moments().mean
    sizes = effective_size(theirs.shares()), effective_size(mine.shares())
    gaps = support.gaps(source.layout, theirs, mine, means, sizes, theirs.size)
    if len(features := np.append(gaps.levels, gaps.numbers).astype(int)):
        names = list(dict.fromkeys(source.encoding.origins()[k] for k in features))
        raise InputError(
            f"At least {gaps.shares[features].max():.1%} of the source has values of "
            f"{listed(names)} that the target lacks, so the ratio given those values is unknown. "
            "Leave those rows out of the source."
        )


def _factors(function: RatioFit, columns: Array, block: Block) -> Array:
    return function(dense(block.rows[:, columns]))


def conditioned(problem: Problem, given: Sequence[Any]) -> Problem:
    """The problem whose target has the source's distribution of the given columns."""
    if not given:
        return problem
    if problem.target is None or problem.margins is not None:
        raise InputError("`given` needs the target's rows, and no margins. Leave one of them out.")
    columns = _positions(given, problem.source.encoding)
    source, target = (_narrowed(side, columns) for side in (problem.source, problem.target))
    _require_reached(source, target)
    with held_warnings(), progress.plan(learning=1):
        function = StackLearner(None, None, _LARGEST_FACTOR).learn(target, source).fit
    assert function is not None
    return replace(problem, target=scaled(problem.target, partial(_factors, function, columns)))
