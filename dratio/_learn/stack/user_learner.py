"""A user's own classifier or density-ratio estimator, as a learner of the stack."""

from dataclasses import replace
from typing import Any

import numpy as np

from dratio._core.errors import InputError, SolverError
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import held
from dratio._data.encoding import Encoding
from dratio._learn.learner import Learner, OnFeatures, RatioFit
from dratio._learn.stack.tasks import Fold, FoldFit
from dratio._learn.terms import Score
from dratio._learn.training import Training


@record
class LogOf(Score):
    fit: RatioFit

    def __call__(self, rows: Matrix) -> Array:
        return np.log(np.clip(self.fit(rows), 1e-3, 1e3))


@record
class UserLearner:
    name: str
    model: Learner[Any] | Any
    """A learner, or a scikit-learn classifier."""

    def _fit(self, training: Training, encoding: Encoding) -> RatioFit | None:
        source, target = (training.side(is_target) for is_target in (False, True))
        if isinstance(self.model, Learner):
            mine = held(_plain(source), "source", encoding, training.layout, training.seed)
            theirs = held(_plain(target), "target", encoding, training.layout, training.seed)
            return self.model.learn(mine, theirs).fit
        from dratio._learn.classifier import fit_classifier  # Its imports are slow.

        source, target = (b.with_rows(training.layout.expand(b.rows)) for b in (source, target))
        return OnFeatures(
            training.layout, fit_classifier(self.model, source, target, training.seed)
        )

    def fit(self, encoding: Encoding, fold: Fold) -> FoldFit:
        try:
            fit = self._fit(fold.training, encoding)
        except (InputError, SolverError) as error:
            raise type(error)(f"The learner {self.name} failed: {error}") from error
        if fit is None:
            raise InputError(
                f"The learner {self.name} cannot predict at new rows, so held-out rows cannot "
                "judge it. Use one that can."
            )
        return fold.judged(LogOf(fit))


def _plain(block: Block) -> Block:
    """Without weights if they are all alike, since not every estimator takes them."""
    weights = block.row_weights()
    return replace(
        block, weights=None if np.allclose(weights, weights[0]) else weights, numbers=None
    )
