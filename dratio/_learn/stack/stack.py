"""A weighted sum of scores, and the ratio that it gives."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix, record
from dratio._learn.learner import RatioFit
from dratio._learn.rounds.scores import Rules
from dratio._learn.stack.kernel import KernelScore
from dratio._learn.stack.trees import TreeScore
from dratio._learn.terms import Additive, Score

LOWEST_LOG_RATIO = -200.0


@record
class Stack(Score):
    """A weighted sum of the learners' scores, with a cap."""

    scores: tuple[Score, ...] = ()
    factors: tuple[float, ...] = ()
    highest: float = 0.0

    @classmethod
    def of(
        cls, scores: Iterable[Score], factors: Iterable[float], highest: float = np.inf
    ) -> "Stack":
        return cls(tuple(scores), tuple(map(float, factors)), highest)

    def merged(self) -> "Stack":
        """The same function, and quicker: all the scores' terms of one column are one term,
        and rules over the same cells are one sum."""
        rules = defaultdict[bytes, list[tuple[Rules, float]]](list)
        additive, others = list[tuple[Additive, float]](), dict[Score, float]()
        for score, factor in zip(self.scores, self.factors, strict=True):
            if isinstance(score, TreeScore | KernelScore):
                others[replace(score, rest=Additive())], score = factor, score.rest
            if isinstance(score, Additive):
                additive.append((score, factor))
            elif isinstance(score, Rules):
                rules[score.cells.identity].append((score, factor))
            else:
                others[score] = factor
        others |= dict.fromkeys(map(Rules.sum_of, rules.values()), 1.0)
        if additive:
            others[Additive.sum_of(additive)] = 1.0
        return Stack.of(others, others.values(), self.highest)

    def __call__(self, rows: Matrix) -> Array:
        total = np.zeros(rows.shape[0])
        step = max(256, 2**22 // rows.shape[1]) if isinstance(rows, np.ndarray) else len(total)
        for span in spans(len(total), min(max(step, 1), 2**14)):
            for score, factor in zip(self.scores, self.factors, strict=True):
                total[span] += factor * score(rows[span])
        return np.minimum(total, self.highest)


@record
class StackRatio(RatioFit):
    """The stack's ratio times the balancing step's factor, at most 1 as at the source's rows."""

    stack: Stack
    tilt: Score
    shift: float

    def __call__(self, rows: Matrix) -> Array:
        log_ratio = self.stack(rows) + self.tilt(rows) + self.shift
        return np.exp(np.clip(log_ratio, LOWEST_LOG_RATIO, 0))
