"""Choosing penalised KMM's scaling, bandwidth and alpha on held-out rows of bounded samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dratio._core.arrays import stack
from dratio._core.records import Array, Block, Map, record
from dratio._methods import held_out
from dratio._methods.kmm import penalised
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.solvers import dual

_ALPHAS = 10 ** np.arange(-0.5, -7.1, -0.5)
_DOUBLINGS = range(-4, 4)  # Bandwidths are the median distance times 2 to these powers.
_EXACT_ROWS, _RANK = 600, 300
_QUIET_ALPHA = 1.0  # With this the weights barely move.


@record
class Trial:
    """The held-out loss of one kernel along a path of alphas."""

    scaling: str
    doublings: int
    bandwidth: float
    alphas: Array
    losses: Array

    @property
    def best(self) -> float:
        return float(self.losses.min())

    def best_alpha(self) -> float:
        """The vertex of a parabola through the lowest loss, to an eighth of a decade."""
        i = int(self.losses.argmin())
        if not 0 < i < len(self.losses) - 1:
            return float(self.alphas[i])
        before, at, after = self.losses[i - 1 : i + 2]
        steps = (before - after) / (2 * (before - 2 * at + after))
        return float(self.alphas[i] * 10 ** (-round(4 * steps) / 8))


@record
class Choice:
    scaling: str
    kernel: Kernel
    alpha: float
    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class Tuner:
    """The samples are in random order. A bandwidth or an alpha that is given is held fixed."""

    source: Block
    target: Block
    scalings: dict[str, Array]
    kernel: str
    link: dual.Link
    bandwidth: float | str
    alpha: float | None
    seed: int

    def _kernel(self, scale: Array, doublings: int) -> Kernel:
        if not isinstance(self.bandwidth, str):
            return Kernel(self.kernel, self.bandwidth, scale)
        median = median_distance(
            self.source.rows[: 256 if self.bandwidth == "auto" else 2000], scale
        )
        return Kernel(self.kernel, median * 2.0**doublings, scale)

    def _path(
        self, kernel: Kernel, alphas: Array, source: Block, target: Block, *queries: Block
    ) -> Iterator[list[Array]]:
        """Yield the ratio at the queries for each alpha."""
        if source.size <= _EXACT_ROWS:
            features = lowrank.exact(kernel, source.rows, 1e-7)
        else:
            pool = stack([source.rows[:1500], target.rows[:500]])
            features = lowrank.random_pivots(kernel, pool, _RANK, np.random.default_rng(self.seed))
        values = [features.basis.matrix(block.rows) for block in queries]
        for x in penalised.path(features, self.link, alphas, source, target):
            weights = features.coefficients(x[:-1])
            yield [self.link.ratio(weights @ at + x[-1]) for at in values]

    def _fold(self, kernel: Kernel, alphas: Array, sources: Any, targets: Any) -> Iterator[float]:
        (source, source_out), (target, target_out) = sources, targets
        for ratios in self._path(kernel, alphas, source, target, source_out, target_out):
            yield held_out.loss(ratios[0], source_out, ratios[1], target_out)

    def spike_cap(self, choice: Choice) -> float:
        """A cap for a largest weight that stands far above all others, or else the link's own.

        Such a row has taken the mass of a whole region in which it is the only source row. Held-out
        rows cannot show this, and the weight is as uncertain as it is large.
        """
        alphas = np.array([choice.alpha])
        ((ratio,),) = self._path(choice.kernel, alphas, self.source, self.target, self.source)
        second, first = np.sort(ratio)[-2:]
        cap = max(1.5 * float(second), 3.0)
        return float(f"{cap:.2g}") if first > cap else self.link.cap

    def _trial(self, where: tuple[str, int]) -> Trial:
        scaling, doublings = where
        alphas = _ALPHAS if self.alpha is None else np.array([self.alpha])
        whole = self._kernel(self.scalings[scaling][-1], doublings)
        folds = [
            self._fold(
                self._kernel(scale, doublings) if scaling == "shift" else whole, alphas, *pair
            )
            for scale, *pair in zip(
                self.scalings[scaling][:-1],
                held_out.splits(self.source),
                held_out.splits(self.target),
                strict=True,
            )
        ]
        losses: list[float] = []
        margin = held_out.noise(self.source, self.target) / 4
        for values in zip(*folds, strict=True):
            losses.append(float(np.mean(values)))
            if losses[-1] > min(losses) + margin:
                break
        return Trial(scaling, doublings, whole.bandwidth, alphas[: len(losses)], np.array(losses))

    def _search(self, map_: Map) -> list[Trial]:
        """Try every scaling at the median distance, then climb in bandwidth from the best two."""
        trials = list(map_(self._trial, [(name, 0) for name in self.scalings]))
        leaders = [trial.scaling for trial in sorted(trials, key=lambda t: t.best)[:2]]
        while self.bandwidth == "auto":
            tried = {(trial.scaling, trial.doublings) for trial in trials}
            tops = [
                min((t for t in trials if t.scaling == s), key=lambda t: t.best) for s in leaders
            ]
            around = [(t.scaling, t.doublings + step) for t in tops for step in (-1, 1)]
            new = [where for where in around if where not in tried and where[1] in _DOUBLINGS]
            if not new:
                break
            trials += map_(self._trial, new)
            if min(trial.best for trial in trials) > self._bar():
                break
        return trials

    def _bar(self) -> float:
        """The loss to beat before a shift is believed."""
        return held_out.NO_SHIFT - held_out.noise(self.source, self.target)

    def choose(self, whole_noise: float, map_: Map = map) -> Choice:
        """`whole_noise` is 1/n + 1/m for the whole data, which can bear a smaller alpha."""
        scaling, doublings, alpha = next(iter(self.scalings)), 0, whole_noise / 2
        settled = self.alpha is not None and self.bandwidth != "auto" and len(self.scalings) == 1
        trials: list[Trial] = []
        if not settled and held_out.can_split(self.source, self.target):
            trials = self._search(map_)
            best, alpha = min(trials, key=lambda trial: trial.best), _QUIET_ALPHA
            if best.best < self._bar():
                scaling, doublings, alpha = best.scaling, best.doublings, best.best_alpha()
            alpha *= min(1.0, whole_noise / held_out.noise(self.source, self.target)) ** 0.75
        kernel = self._kernel(self.scalings[scaling][-1], doublings)
        return Choice(scaling, kernel, self.alpha or alpha, tuple(trials))
