"""Choosing penalised KMM's scaling, bandwidth and alpha on held-out rows of bounded samples."""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import effective_size, stack
from dratio._core.records import Array, Block
from dratio._learn import scaling, tuner
from dratio._learn.folds import NO_SHIFT, Folds
from dratio._learn.tuner import Candidate, Choice, Trial
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.kernels.warp import Warp, fit_warp
from dratio._numerics.solvers.link import Link
from dratio._papers.kmm.options import Options
from dratio._papers.kmm.trials import Trials

_ALPHAS = 10 ** np.arange(-0.5, -7.1, -0.5)
_DOUBLINGS = range(-4, 4)  # Bandwidths are the median distance times 2 to these powers.
_QUIET_ALPHA = 1.0  # With this the weights barely move.


def _best_alpha(trial: Trial) -> float:
    """The vertex of a parabola through the lowest loss, to an eighth of a decade."""
    assert trial.alphas is not None
    i = int(trial.losses.argmin())
    if not 0 < i < len(trial.losses) - 1:
        return float(trial.alphas[i])
    before, at, after = trial.losses[i - 1 : i + 2]
    steps = (before - after) / (2 * (before - 2 * at + after))
    return float(trial.alphas[i] * 10 ** (-round(4 * steps) / 8))


class Tuning:
    """A bandwidth, a scale or an alpha that the options give is held fixed."""

    def __init__(self, options: Options, source: Block, target: Block, seed: int) -> None:
        self.options = options
        self.link = Link(str(options.penalty), max(options.cap, 1.01))
        self.warp: Warp | None = None
        has_auto_scale = isinstance(options.scale, str) and options.scale == "auto"
        if has_auto_scale and isinstance(options.bandwidth, str):
            self.warp = fit_warp(stack([source.rows, target.rows]))
        if self.warp is not None:
            source = source.with_rows(self.warp(source.rows))
            target = target.with_rows(self.warp(target.rows))
        self.folds = Folds.of(source, target, seed)
        pairs = (source, self.folds.source), (target, self.folds.target)
        self.copies = [effective_size(a.shares()) / effective_size(b.shares()) for a, b in pairs]
        """Of a typical row, on each side."""
        self.trials = Trials(self.folds, self.link)
        scalings = scaling.candidates(
            options.scale, options.bandwidth, self.folds, scaling.SCALINGS
        )
        self.stand_ins = scaling.stand_ins(scalings)
        self.scalings = {name: scalings[name] for name in self.stand_ins.values()}
        self.climbs = isinstance(options.bandwidth, str) and options.bandwidth == "auto"
        self.bar = NO_SHIFT - self.folds.noise
        """The loss to beat before a shift is believed."""

    def _kernel(self, scale: Array, doublings: int) -> Kernel:
        name, bandwidth = self.options.kernel, self.options.bandwidth
        if not isinstance(bandwidth, str):
            return Kernel(name, float(bandwidth), scale)
        median = median_distance(self.folds.source.rows[: 256 if self.climbs else 2000], scale)
        return Kernel(name, median * 2.0**doublings, scale)

    def _candidate(self, name: str, doublings: int) -> Candidate:
        return Candidate(name, self._kernel(self.scalings[name][-1], doublings), doublings)

    def _evaluate(self, candidate: Candidate) -> Trial:
        alphas = _ALPHAS if self.options.alpha is None else np.array([self.options.alpha])
        kernels = [candidate.kernel]
        if candidate.scaling == "shift":
            kernels = [self._kernel(s, candidate.doublings) for s in self.scalings["shift"][:-1]]
        return Trial(candidate, alphas, self.trials.losses(kernels, alphas))

    def _follow_up(self, trials: list[Trial]) -> list[Candidate]:
        """Climb in bandwidth from the two scalings that did best at the median distance."""
        has_climbed = len(trials) > len(self.scalings)
        if not self.climbs or (has_climbed and tuner.winner(trials, self.bar) is None):
            return []
        losses = {
            (t.candidate.scaling, t.candidate.doublings): t.best for t in trials if t.candidate
        }
        proposed = []
        ranked = sorted(self.stand_ins.values(), key=lambda name: losses[name, 0])
        for name in dict.fromkeys(ranked[:2]):
            top = min((d for d in _DOUBLINGS if (name, d) in losses), key=lambda d: losses[name, d])
            for doublings in (top - 1, top + 1):
                if doublings in _DOUBLINGS and (name, doublings) not in losses:
                    proposed.append(self._candidate(name, doublings))
        return proposed

    def choose(self, source_rows: float, target_rows: float) -> Choice:
        """Given the effective sizes of the whole data, which can bear a smaller alpha."""
        whole_noise = self.copies[0] / source_rows + self.copies[1] / target_rows
        first = [self._candidate(name, 0) for name in self.scalings]
        candidate, alpha = first[0], whole_noise / 2
        settled = self.options.alpha is not None and not self.climbs and len(first) == 1
        trials: list[Trial] = []
        if not settled and self.folds.usable:
            trials = tuner.search(first, self._evaluate, self._follow_up)
            alpha = _QUIET_ALPHA
            if (best := tuner.winner(trials, self.bar)) and best.candidate:
                candidate, alpha = best.candidate, _best_alpha(best)
            training_noise = self.folds.noise * self.folds.count / (self.folds.count - 1)
            alpha *= min(1.0, whole_noise / training_noise) ** 0.75
        candidate = replace(candidate, kernel=replace(candidate.kernel, warp=self.warp))
        return Choice(candidate, self.options.alpha or alpha, tuple(trials))

    def spike_cap(self, choice: Choice) -> float:
        """A cap for a largest weight that stands far above all others, or else the link's own.

        Such a row has taken the mass of a whole region in which it is the only source row. Held-out
        rows cannot show this, and the weight is as uncertain as it is large.
        """
        ratio = self.trials.ratio(replace(choice.kernel, warp=None), choice.alpha or 0.0)
        second, first = np.sort(ratio)[-2:]
        cap = max(1.5 * float(second), 3.0)
        return float(f"{cap:.2g}") if first > cap else float(self.link.cap)
