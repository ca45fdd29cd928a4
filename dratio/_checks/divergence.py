"""Divergences between two samples, from their log ratio at held-out rows.

A logistic regression first sets the scale of that score. It then says how much of each row belongs
to either distribution, and every divergence is a sum over the rows of both samples. Noise in the
learned ratio makes those sums too small, by a factor that the folds' disagreement measures.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from dratio._checks.verdict import FEW_ROWS
from dratio._core.arrays import effective_size
from dratio._core.errors import InputError, OverlapWarning, warn
from dratio._core.records import Array, Block
from dratio._learn import held_out
from dratio._learn.folds import Folds
from dratio._learn.held_out import CrossFitting, Several
from dratio._numerics import glm
from dratio._numerics.response import Response

NAMES = ("kl", "pearson", "hellinger", "total_variation")
_BIN = 0.02
"""Rows whose log ratios are this close are taken together."""
_RIDGE = 0.01
_KNOTS = np.array([-2.0, -0.7, 0.7, 2.0])
_CLEAR_BEND = 16.0
"""The regression bends at those knots only if that lowers its deviance by this much."""
_DRAWS = 200
_CHANCE, _DETECTABLE = 4.0, 5.0
"""In units of 1/n + 1/m: the KL divergence that chance explains, and that which a fit may miss."""
_LEAST_RELIABILITY = 0.5
_LAST_ROWS = 3
"""A ratio that fewer of the source's rows exceed cannot be measured."""
_UNREACHED_SHARE, _UNREACHED_PEARSON, _UNCOVERED_SHARE = 0.1, 1 / 3, 0.01


def _of_normal(kl: float) -> Array:
    """The divergences of two normal distributions of equal variance, from the first of them."""
    return np.array([kl, np.expm1(2 * kl), -np.expm1(-kl / 4), 2 * ndtr((kl / 2) ** 0.5) - 1])


def _stretched(values: Array, factor: float) -> Array:
    """The divergences if the log ratio had this many times its variance, and were normal."""
    kl, pearson, hellinger, variation = values
    variation = 2 * ndtr(factor**0.5 * ndtri((1 + variation) / 2)) - 1
    return np.array(
        [factor * kl, (1 + pearson) ** factor - 1, 1 - (1 - hellinger) ** factor, variation]
    )


def _attenuation(by_fold: Array) -> float:
    """The variance of the folds' log ratios, over the part of it that is not their noise."""
    weights = expit(middle := by_fold.mean(axis=0)) * expit(-middle)
    centered = by_fold - np.average(by_fold, 1, weights)[:, None]
    noise = (len(by_fold) - 1) * centered.var(axis=0, ddof=1) @ weights
    total = np.mean(centered**2 @ weights) + 1e-300
    return 1 / max(1 - float(noise / total), _LEAST_RELIABILITY)


@dataclass(frozen=True)
class Scored:
    """Both samples' rows, in narrow bins of their held-out log ratio."""

    scores: Array
    response: Response
    squares: Array
    """The sum of the squared weights in each bin."""
    bends: bool = False

    @classmethod
    def of(cls, scores: Array, source: Block, target: Block) -> "Scored":
        rows = Response.of_samples(source, target)
        keys = 4 * np.rint(scores / _BIN).astype(int) + 2 * (rows.weights < 0) + rows.values
        keys, cell, counts = np.unique(keys, return_inverse=True, return_counts=True)
        response = replace(rows, values=keys % 2 == 1, weights=np.bincount(cell, rows.weights))
        straight = cls(
            np.bincount(cell, scores) / counts, response, np.bincount(cell, rows.weights**2)
        )
        bent = replace(straight, bends=True)
        before, after = (response.deviance(each._calibrated()) for each in (straight, bent))
        return bent if before - after > _CLEAR_BEND else straight

    def reversed(self) -> "Scored":
        own = self.response
        response = replace(own, values=~own.values, prior=-own.prior)
        return replace(self, scores=-self.scores, response=response)

    def resampled(self, rng: np.random.Generator) -> "Scored":
        """A draw of the Bayesian bootstrap."""
        counts = (self.response.weights**2 + 1e-300) / (self.squares + 1e-300)
        weights = self.response.weights * rng.gamma(counts) / counts
        return replace(self, response=replace(self.response, weights=weights))

    def _calibrated(self) -> Array:
        """The log ratio in each bin. A score that runs the wrong way does so by chance."""
        terms = self.scores[:, None]
        if self.bends:
            terms = np.hstack([terms, (np.sign(_KNOTS) * (terms - _KNOTS)).clip(0)])
        (found,) = glm.ridge_path(terms, self.response, [_RIDGE], 200, 1e-12)
        return np.asarray(terms @ found[:-1] + found[-1]) * (self.bends or found[0] > 0)

    def _distributions(self) -> tuple[Array, Array]:
        """The source's share of each bin, and the ratio there, which the rows' number limits."""
        response, largest = self.response, np.log(self.response.masses.clip(2))
        log_ratio = self._calibrated().clip(-largest[1], largest[0])
        shares = response.weights * expit(-log_ratio - response.prior)
        shares /= shares.sum()
        return shares, np.exp(log_ratio) / max(shares @ np.exp(log_ratio), 1e-9)

    def divergences(self) -> Array:
        shares, ratio = self._distributions()
        terms = ratio * np.log(ratio), ratio**2 - 1, 1 - ratio**0.5, np.abs(ratio - 1) / 2
        return np.clip(np.array(terms) @ shares, 0, [np.inf, np.inf, 1, 1])

    def estimate(self, attenuation: float) -> Array:
        """It is 0 where chance explains it."""
        found = self.divergences()
        return _stretched(found, attenuation) * (found[0] > _CHANCE / self.response.information)

    def unreached(self) -> Array:
        """Whether the KL divergence, and Pearson's, rest on ratios that the source hardly meets."""
        is_target, weights = self.response.values, np.abs(self.response.weights)
        counts = ~is_target * weights**2 / (self.squares + 1e-300)
        order = np.argsort(-self.scores)
        last = self.scores[order][np.argmax(np.cumsum(counts[order]) >= _LAST_ROWS)]
        is_beyond, target = self.scores > last + _BIN, weights * is_target
        if is_beyond @ target > _UNREACHED_SHARE * target.sum():
            return np.array([True, True])
        terms = target * self._distributions()[1]
        return np.array([False, is_beyond @ terms > _UNREACHED_PEARSON * terms.sum()])


def _require_rows(block: Block, name: str) -> None:
    if (size := effective_size(block.shares())) < FEW_ROWS:
        raise InputError(
            f"A divergence needs at least {FEW_ROWS} independent rows in each sample, and "
            f"{name} has {size:.0f}. Collect more."
        )


def of_pair(
    fitting: CrossFitting, source: Block, target: Block, uncovered: float, level: float
) -> pd.DataFrame:
    """`uncovered` is the share of the target that lies where the source has no rows."""
    folds = Folds.of(source, target, fitting.seed, held_out.FOLDS)
    _require_rows(folds.source, "the source")
    _require_rows(folds.target, "the target")
    by_fold, own = held_out.of_pair(fitting, folds), np.append(folds.source_fold, folds.target_fold)
    scored = Scored.of(by_fold[own, np.arange(len(own))], folds.source, folds.target)
    is_bound = np.append(scored.unreached() | (uncovered >= _UNCOVERED_SHARE), [False, False])
    # Where the samples do not overlap, the folds disagree on how far, and that is no noise.
    attenuation = 1.0 if is_bound[0] else _attenuation(by_fold)
    estimate, rng = scored.estimate(attenuation), np.random.default_rng(fitting.seed)
    draws = [scored.resampled(rng).divergences() for _ in range(_DRAWS)]
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    high = _stretched(high, 2 * _attenuation(by_fold) - 1)
    high = np.max([high, estimate, _of_normal(_DETECTABLE * folds.noise)], axis=0)
    if is_bound.any():
        which = "KL and Pearson divergences are" if is_bound[0] else "Pearson divergence is"
        warn(
            f"Part of the target lies where the source has few rows or none, so the {which} "
            "only bounded from below. The total variation still holds.",
            OverlapWarning,
        )
    if is_bound[0]:  # The Hellinger divergence then comes out low, but never exceeds this.
        high[2:] = min(high[3] + _DETECTABLE * folds.noise, 1.0)
    high[is_bound] = np.inf
    table = {"estimate": estimate, "low": np.minimum(low, estimate), "high": high}
    return pd.DataFrame(table, pd.Index(NAMES, name="divergence"))


def of_each_pair(fitting: CrossFitting, samples: dict[str, Block]) -> tuple[Array, Array]:
    """The KL divergence of each sample from each other, and whether it is only a lower bound."""
    for name, block in samples.items():
        _require_rows(block, repr(name))
    several = Several.of(list(samples.values()), fitting.seed)
    found, heads = (
        held_out.of_each(fitting, several),
        [b.head(several.judged) for b in several.samples],
    )
    matrix, is_bound = np.zeros((len(found),) * 2), np.zeros((len(found),) * 2, bool)
    for p, q in combinations(range(len(found)), 2):
        scores = np.concatenate([found[p].held_out[k] - found[q].held_out[k] for k in (q, p)])
        by_fold = np.hstack([found[p].at_probes[k] - found[q].at_probes[k] for k in (q, p)])
        scored = Scored.of(scores, heads[q], heads[p])
        for place, own in (((p, q), scored), ((q, p), scored.reversed())):
            is_bound[place] = own.unreached()[0]
            matrix[place] = own.estimate(1.0 if is_bound[place] else _attenuation(by_fold))[0]
    return matrix, is_bound
