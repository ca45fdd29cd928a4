"""The stack as a learner: draw samples, fit the learners by fold, share them out, and balance."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import numpy as np

from dratio._core.errors import note
from dratio._core.hashing import distinct
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._engine import progress
from dratio._learn.fits import normalised
from dratio._learn.folds import FOLDS
from dratio._learn.learner import Learned, Learner, Variable
from dratio._learn.rounds.fitting import LEAST_ROWS
from dratio._learn.rounds.ratio import LARGEST_SIZE_RATIO, LongRatio, Partition
from dratio._learn.stack import balance, shares, tasks
from dratio._learn.stack.kernel import MOST_INPUTS
from dratio._learn.stack.stack import Stack, StackRatio
from dratio._learn.stack.user_learner import UserLearner
from dratio._learn.terms import Additive
from dratio._learn.training import SAMPLED_ROWS, SCREENED, Training, sample_rows

LEARNERS = ("trees", "additive", "kernel", "linear")
_LEAST_TARGET_ROWS = 8000
_TARGET_ROWS_A_SOURCE_ROW = 3
_DOMINANT = 0.75
_LEAST_BASE_SHARE = 0.1
"""With less beside the fit to all rows, the stack is not worth scoring at every row."""
_LEAST_FOLD_ROWS = 3
_LEAST_HELD_OUT_ROWS = 200


def _models(asked: Sequence[str] | None, training: Training, is_long: bool) -> list[str]:
    """The models that these learners stand for. The additive one covers a narrow linear model,
    and a long table's network learns from all its rows."""
    is_wide = training.layout.columns > MOST_INPUTS
    if asked is None:
        asked = [name for name in LEARNERS if is_wide or name != "linear"]
    kernels = ["kernel", *["round kernel"] * (training.layout.columns > SCREENED)]
    brings = {"trees": ["trees", "rules", *["network"] * (not is_long)], "kernel": kernels}
    return list(dict.fromkeys(model for name in asked for model in brings.get(name, [name])))


@record
class _Stacked:
    stack: Stack
    names: Sequence[str]
    losses: Array
    factors: Array
    loss: float
    learned_rows: Array

    @property
    def start(self) -> Additive:
        """What the rounds build on: the additive model if it nearly does by itself, or nothing.

        Rules and a network do better alone than on a model that has the wrong form.
        """
        share = dict(zip(self.names, self.factors, strict=True)).get("additive", 0.0)
        if share <= _DOMINANT * self.factors.sum():
            return Additive()
        (merged,) = (score for score in self.stack.scores if isinstance(score, Additive))
        return Additive.sum_of([(merged, 1 / share)])

    def diagnostics(self) -> dict[str, Variable]:
        rows = dict(
            zip(("learned_source_rows", "learned_target_rows"), self.learned_rows, strict=True)
        )
        by_learner: dict[str, Variable] = {
            "learner": np.array(self.names, object),
            "learner_loss": ("learner", self.losses),
            "learner_share": ("learner", self.factors),
            "stack_loss": self.loss,
        }
        return {**(by_learner if self.names else {}), **{k: int(n) for k, n in rows.items()}}


def _sizes(source: Dataset, target: Dataset) -> Array:
    """Rows of weight 0 do not count where a long sample would be thinned. That may take a read."""
    sizes = np.array([source.count_rows(), target.count_rows()])
    larger = (source, target)[sizes.argmax()]
    if larger.weighted and sizes.max() / LARGEST_SIZE_RATIO > sizes.min() > LEAST_ROWS:
        sizes[sizes.argmax()] = min(sizes.max(), larger.moments().used_rows)
    return sizes


def _independent(block: Block, partition: Partition) -> int:
    return len(distinct(block.rows)[0]) if partition.by_value and block.size else block.size


def _with_rounds(base: _Stacked, long: LongRatio, held_out: Training) -> _Stacked:
    """Rows that neither has seen set the shares of the stack and of the fit to all rows."""
    both = base.stack, long.rounds.score()
    scores = np.column_stack([score(held_out.rows) for score in both])
    found = shares.of(scores, np.zeros((2, 1, 1)), held_out.response, are_calibrated=True)
    factors, total = found.factors, found.factors.sum()
    if 0 < factors[0] < _LEAST_BASE_SHARE * total:
        factors = np.array([0.0, total])
    kept = np.flatnonzero(factors)
    final = [long.finished() if k else base.stack for k in kept]
    return _Stacked(
        Stack.of(final, factors[kept], found.highest),
        [*base.names, "all rows"],
        np.append(base.losses, found.losses[1]),
        np.append(factors[0] * base.factors, factors[1]),
        found.stack_loss,
        long.rounds.rows,
    )


def _largest_power(log_ratio: Array, design: Array) -> float:
    """The power of the ratio, from 1 down by halves, at which negative weights cancel little more.

    Where the samples barely overlap a few rows carry the ratio, and those may be negative ones.
    """
    power, sizes = 1.0, np.abs(design) if design.min() < 0 else None
    while sizes is not None:
        ratio = np.exp(power * (log_ratio - log_ratio.max()))
        if design @ ratio / (sizes @ ratio) > design.sum() / sizes.sum() / 10:
            break
        power /= 2
    return power


@record
class StackLearner(Learner[None]):
    learners: Sequence[str | UserLearner] | None
    """None picks those that suit the data."""
    max_rows: int | None
    cap: float

    reads_codes = True

    @property
    def _has_rounds(self) -> bool:
        """Whether long samples are learned from in rounds, which grow rules as the trees do."""
        is_allowed = self.max_rows is None or self.max_rows > LEAST_ROWS
        return is_allowed and (self.learners is None or "trees" in self.learners)

    def sample_size(self, source_rows: int | None) -> int:
        most = self.max_rows or SAMPLED_ROWS
        most = min(most, SAMPLED_ROWS) if self._has_rounds else most
        if source_rows is None:
            return most
        return min(most, max(_LEAST_TARGET_ROWS, _TARGET_ROWS_A_SOURCE_ROW * source_rows))

    def worker_bytes(self, source_rows: int, width: int) -> int:
        rows = min(source_rows, self.sample_size(None)) + self.sample_size(source_rows)
        if self._has_rounds:
            rows = min(rows, SAMPLED_ROWS + LEAST_ROWS)
        return rows * (1000 + 32 * min(width, 1000))

    def takes_signed(self) -> bool:
        return not any(isinstance(learner, UserLearner) for learner in self.learners or ())

    def tune(self, source: Dataset, target: Dataset) -> None:
        """Each learner tunes itself within each fold."""

    def _samples(self, source: Dataset, target: Dataset) -> tuple[Block, Block]:
        most = self.max_rows or sample_rows(source.layout)
        sizes = self.sample_size(None), self.sample_size(source.count_rows())
        return source.sample(min(sizes[0], most)), target.sample(min(sizes[1], most))

    def _stacked(self, training: Training, source: Dataset, is_long: bool = False) -> _Stacked:
        counts = np.bincount(2 * training.folds + training.response.values, minlength=2 * FOLDS)
        rows = counts.reshape(FOLDS, 2).sum(axis=0)
        if counts.min() < _LEAST_FOLD_ROWS:
            note("There were too few rows to hold any out, so no learner was used.")
            return _Stacked(Stack(), [], np.zeros(0), np.zeros(0), 1.0, rows)
        asked = self.learners or ()
        names = [name for name in asked if isinstance(name, str)] if asked else None
        own = {x.name: partial(x.fit, source.encoding) for x in asked if isinstance(x, UserLearner)}
        fits = tasks.fit_all(training, _models(names, training, is_long), own)
        at_probes = np.array([[fit.at_probes for fit in folds] for folds in fits.values()])
        found = shares.of(
            tasks.out_of_fold([*fits.values()], training), at_probes, training.response
        )
        each = [fit.score for folds in fits.values() for fit in folds]
        factors = np.repeat(found.factors / FOLDS, FOLDS)
        stack = Stack.of(compress(each, factors), factors[factors > 0], found.highest).merged()
        return _Stacked(stack, list(fits), found.losses, found.factors, found.stack_loss, rows)

    def _learned(self, source: Dataset, target: Dataset) -> tuple[_Stacked, Training]:
        of_samples = partial(Training.of_samples, layout=source.layout, seed=source.seed)
        if not self._has_rounds or _sizes(source, target).min() <= LEAST_ROWS:
            training = of_samples(*self._samples(source, target))
            return self._stacked(training, source), training
        most = LARGEST_SIZE_RATIO * source.count_rows()
        target = target.as_rows(min(most, self.max_rows or most))  # Parts hold people, not cells.
        samples, sizes = self._samples(source, target), _sizes(source, target)
        partition = Partition.of(sizes, samples, self.max_rows, source)
        pairs = [(b, partition.parts_of(bool(k), b) == 0) for k, b in enumerate(samples)]
        held = [block.take(is_out) for block, is_out in pairs]
        if min(_independent(block, partition) for block in held) < _LEAST_HELD_OUT_ROWS:
            return self._stacked(training := of_samples(*samples), source), training
        training = of_samples(*(block.take(~out).head(LEAST_ROWS) for block, out in pairs))
        with progress.plan(learning=1, learning_from_all_rows=partition.count / 2):
            base = self._stacked(training, source, is_long=True)
            long = LongRatio(source, target, partition, training, base.start)
            return _with_rounds(base, long, of_samples(*held)), training

    def fit(self, source: Dataset, target: Dataset, settings: None) -> Learned:
        found, training = self._learned(source, target)
        progress.begin("balancing")
        log_ratio = source.apply(stack := found.stack)
        design = source.design_weights()
        if (power := _largest_power(log_ratio, design)) < 1:
            stack, log_ratio = Stack.of([stack], [power]), power * log_ratio
        tilt = balance.tilt(source, target, log_ratio, training)
        if _largest_power(tilted := log_ratio + source.apply(tilt), design) < 1:
            tilt, tilted = Additive(), log_ratio
        log_ratio = tilted
        shift = -float(log_ratio.max(where=design != 0, initial=-np.inf))
        fit = StackRatio(stack, tilt, shift)
        ratio = np.exp(np.clip(log_ratio + shift, -200, 0))
        return normalised(source, fit, self.cap, {}, found.diagnostics(), ratio)
