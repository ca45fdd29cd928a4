"""Log ratios at rows that their model never saw: of two samples, or of each of several."""

from collections.abc import Sequence

import numpy as np

from dratio._core.arrays import stack
from dratio._core.errors import held_warnings
from dratio._core.hashing import fingerprints, row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import held
from dratio._data.encoding import Encoding
from dratio._data.units import fold_of, have_copies
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._learn.folds import Folds
from dratio._learn.learner import Learner

FOLDS = 3
_LARGEST_LOG_RATIO = 20.0
_PROBES = 400
_FEWEST_JUDGED, _MOST_SCORES = 1000, 2**24


@record
class CrossFitting:
    """A learner, and what it needs to know of the rows that it is given."""

    learner: Learner[None]
    encoding: Encoding
    layout: Layout
    seed: int

    def log_ratio(self, source: Block, target: Block, rows: Matrix) -> Array:
        """Learn the ratio of these samples, and give its logarithm at the rows."""
        sides = (
            held(Block(block.rows, block.weights), side, self.encoding, self.layout, self.seed)
            for block, side in ((source, "source"), (target, "target"))
        )
        with held_warnings():
            function = self.learner.learn(*sides).fit
        assert function is not None
        return np.log(function(rows)).clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)


def _of_fold(shared: tuple[CrossFitting, Folds], number: int) -> list[Array]:
    fitting, folds = shared
    split = list(folds.splits())[number]
    rows = stack([folds.source.rows, folds.target.rows])
    return [fitting.log_ratio(split.source, split.target, rows)]


def of_pair(fitting: CrossFitting, folds: Folds) -> Array:
    """A line for each fold's model, with its log ratio at the source's rows and the target's."""
    return np.array(run_each("folds", given((fitting, folds)), _of_fold, join, folds.count))


@record
class Several:
    """Random rows of several samples, and the fold of each row."""

    samples: Sequence[Block]
    folds: Sequence[Array]
    judged: int
    """The first so many rows of each sample are scored."""

    @classmethod
    def of(cls, samples: Sequence[Block], seed: int) -> "Several":
        """If any sample repeats its rows, equal rows share a fold."""
        by_value = any(map(have_copies, samples, [*samples[1:], samples[0]]))
        units = [
            (fingerprints(block.rows) >> 1).astype(np.int64) if by_value else row_numbers(block)
            for block in samples
        ]
        judged = max(_FEWEST_JUDGED, _MOST_SCORES // len(samples) ** 2)
        return cls(samples, [fold_of(own, FOLDS, seed) for own in units], judged)


@record
class AgainstAll:
    """The log ratio of one sample to the even mixture of all. Each list runs over the samples."""

    held_out: Sequence[Array]
    at_probes: Sequence[Array]
    """A line for each fold's model, with its log ratio at the first rows."""


def _against_all(shared: tuple[CrossFitting, Several], number: int) -> list[AgainstAll]:
    fitting, several = shared
    count, heads = len(several.samples), [block.head(several.judged) for block in several.samples]
    folds = np.concatenate([own[: several.judged] for own in several.folds])
    is_probe = np.concatenate([np.arange(block.size) < _PROBES for block in heads])
    rows, scores, at_probes = stack([block.rows for block in heads]), np.zeros(len(folds)), []
    for fold in range(FOLDS):
        known = [b.take(own != fold) for b, own in zip(several.samples, several.folds, strict=True)]
        own = known.pop(number)
        others = [block.head(max(2 * own.size // len(known), _PROBES)) for block in known]
        weights = np.concatenate([block.shares() for block in others])
        rest = Block(stack([block.rows for block in others]), weights)
        found, is_asked = np.zeros(len(folds)), is_probe | (folds == fold)
        found[is_asked] = fitting.log_ratio(rest, own, rows[is_asked])
        found -= np.logaddexp(found, np.log(count - 1))
        scores[folds == fold] = found[folds == fold]
        at_probes.append(found[is_probe])
    sizes = np.array([block.size for block in heads])
    by_sample = np.split(scores.astype(np.float32), np.cumsum(sizes)[:-1])
    cuts = np.cumsum(sizes.clip(max=_PROBES))[:-1]
    return [AgainstAll(by_sample, np.split(np.array(at_probes, np.float32), cuts, axis=1))]


def of_each(fitting: CrossFitting, several: Several) -> list[AgainstAll]:
    """The difference of two of these is the log ratio of that pair, so no pair needs a fit."""
    return run_each("samples", given((fitting, several)), _against_all, join, len(several.samples))
