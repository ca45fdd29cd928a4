"""The stack as a learner: draw samples, fit the learners by fold, share them out, and balance."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dratio._core.errors import note
from dratio._core.records import record
from dratio._data.dataset import Dataset
from dratio._data.targets.target import SAMPLE_ROWS, Target
from dratio._methods.fits import normalised
from dratio._methods.folds import FOLDS
from dratio._methods.learner import Learned, Learner, Variable
from dratio._methods.stack import balance, shares, tasks
from dratio._methods.stack.kernel import MOST_INPUTS
from dratio._methods.stack.own import OwnLearner
from dratio._methods.stack.stack import Stack, StackRatio
from dratio._methods.stack.training import Training

LEARNERS = ("trees", "additive", "kernel", "kmm", "linear")
DEFAULT_ROWS = 300_000
_DEFAULT_CELLS = 2**24
_LEAST_TARGET_ROWS = 8000
_TARGET_ROWS_A_SOURCE_ROW = 3
_LEAST_FOLD_ROWS = 3


def _models(asked: Sequence[str] | None, training: Training) -> list[str]:
    """The models that these learners stand for. The additive one covers a narrow linear model."""
    is_wide = training.layout.columns > MOST_INPUTS
    if asked is None:
        asked = [name for name in LEARNERS if is_wide or name != "linear"]
    kernels = ["kernel", *["round kernel"] * is_wide]
    brings = {"trees": ["trees", "rules"], "kernel": kernels, "kmm": kernels}
    return list(dict.fromkeys(model for name in asked for model in brings.get(name, [name])))


@record
class StackLearner(Learner[None]):
    learners: Sequence[str | OwnLearner] | None
    """None picks those that suit the data."""
    max_rows: int | None
    """None is `DEFAULT_ROWS`, or fewer if the rows are wide."""
    cap: float

    reads_codes = True

    def sample_size(self, source_rows: int | None) -> int:
        most = self.max_rows or DEFAULT_ROWS
        if source_rows is None:
            return most
        return min(most, max(_LEAST_TARGET_ROWS, _TARGET_ROWS_A_SOURCE_ROW * source_rows))

    def worker_bytes(self, source_rows: int, width: int) -> int:
        rows = min(source_rows, self.sample_size(None)) + self.sample_size(source_rows)
        return rows * (1000 + 32 * min(width, 1000))

    def takes_signed(self, target: Target) -> bool:
        return not any(isinstance(learner, OwnLearner) for learner in self.learners or ())

    def tune(self, source: Dataset, target: Target) -> None:
        """Each learner tunes itself within each fold."""

    def _training(self, source: Dataset, target: Target) -> Training:
        sizes = self.sample_size(None), self.sample_size(source.count_rows())
        if self.max_rows is None and not source.layout.sparse:
            most = max(SAMPLE_ROWS, _DEFAULT_CELLS // source.layout.columns)
            sizes = min(sizes[0], most), min(sizes[1], most)
        mine, theirs = source.sample(sizes[0]), target.sample(sizes[1])
        return Training.of_samples(mine, theirs, source.layout, source.seed)

    def _stack(self, training: Training, source: Dataset) -> tuple[Stack, dict[str, Variable]]:
        counts = np.bincount(2 * training.folds + training.response.values, minlength=2 * FOLDS)
        if counts.min() < _LEAST_FOLD_ROWS:
            note("There were too few rows to hold any out, so no learner was used.")
            return Stack(), {}
        asked = self.learners or ()
        names = [name for name in asked if isinstance(name, str)] if asked else None
        own = {x.name: partial(x.fit, source.encoding) for x in asked if isinstance(x, OwnLearner)}
        fits = tasks.fit_all(training, _models(names, training), own)
        found = shares.of(list(fits.values()), training)
        scores, factors = [], []
        for folds, factor in zip(fits.values(), found.factors, strict=True):
            if factor > 0:
                scores += [fit.score for fit in folds]
                factors += [float(factor) / FOLDS] * FOLDS
        diagnostics: dict[str, Variable] = {
            "learner": np.array(list(fits), object),
            "learner_loss": ("learner", found.losses),
            "learner_share": ("learner", found.factors),
            "stack_loss": found.stack_loss,
        }
        return Stack(tuple(scores), tuple(factors), found.highest), diagnostics

    def fit(self, source: Dataset, target: Target, settings: None) -> Learned:
        training = self._training(source, target)
        stack, diagnostics = self._stack(training, source)
        log_ratio = source.apply(stack)
        ratio = np.exp(np.maximum(log_ratio - log_ratio.max(), -200))
        tilt = balance.tilt(source, target, ratio, training)
        log_ratio = log_ratio + source.apply(tilt)
        shift = -float(log_ratio[source.design_weights() != 0].max())
        fit = StackRatio(stack, tilt, shift)
        target_rows = int(training.response.values.sum())
        diagnostics |= {
            "learned_source_rows": training.size - target_rows,
            "learned_target_rows": target_rows,
        }
        ratio = np.exp(np.clip(log_ratio + shift, -200, 0))
        return normalised(source, fit, self.cap, {}, diagnostics, ratio)
