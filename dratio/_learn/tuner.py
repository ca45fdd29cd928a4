"""The tuner: try candidates, each along a path of penalties, and keep the lowest held-out loss."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dratio._core.records import Array, record
from dratio._engine.threads import parallel_map
from dratio._learn.folds import Folds
from dratio._learn.learner import Variable
from dratio._learn.scaling import Bandwidth, Scale, candidates
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Kernel

# The widest gives a ratio that is nearly constant, which is the right answer when nothing shifts.
_MULTIPLES = (32, 4, 2, 1.4, 1, 0.7, 0.5, 0.35, 0.25, 0.125)

EMPTY_PATH: dict[str, Variable] = {
    f"tuning_{name}": ("trial", np.zeros(0)) for name in ("scaling", "bandwidth", "alpha", "loss")
}


@record
class Candidate:
    scaling: str
    kernel: Kernel
    doublings: int = 0
    """Of the bandwidth, from the median distance."""


@record
class Trial:
    """The held-out losses of one candidate."""

    candidate: Candidate | None
    alphas: Array | None
    losses: Array

    @property
    def best(self) -> float:
        return float(np.nan_to_num(self.losses, nan=np.inf).min())


@record
class Choice:
    """What tuning gives a kernel method."""

    candidate: Candidate
    alpha: float | None
    trials: tuple[Trial, ...] = ()

    @property
    def kernel(self) -> Kernel:
        return self.candidate.kernel

    def attributes(self) -> dict[str, float | str | Array | None]:
        found: dict[str, float | str | Array | None] = {
            "bandwidth": self.kernel.bandwidth,
            "scale": self.kernel.scale,
            "scaling": self.candidate.scaling,
        }
        return found if self.alpha is None else found | {"alpha": self.alpha}


def walk(losses: Iterable[float], margin: float) -> Array:
    """The losses along a path, as far as the first that is above the lowest by the margin."""
    seen: list[float] = []
    for loss in losses:
        seen.append(loss)
        if loss > min(seen) + margin:
            break
    return np.array(seen)


def search(
    first: Sequence[Candidate],
    evaluate: Callable[[Candidate], Trial],
    follow_up: Callable[[list[Trial]], Sequence[Candidate]] = lambda _: (),
) -> list[Trial]:
    """Try the first candidates, then those that `follow_up` proposes, until it has no more."""
    trials: list[Trial] = []
    waiting = first
    while waiting:
        trials += parallel_map(evaluate, waiting)
        waiting = follow_up(trials)
    return trials


def winner(trials: Sequence[Trial], bar: float) -> Trial | None:
    """The best trial, if it beats the bar by which chance is ruled out."""
    best = min(trials, key=lambda trial: trial.best)
    return best if best.best < bar else None


def path(trials: Sequence[Trial]) -> dict[str, Variable]:
    """Every loss that was measured, for the diagnostics."""
    columns: dict[str, list[object]] = {}
    for trial in trials:
        found = {"loss": list(trial.losses)}
        if trial.alphas is not None:
            found["alpha"] = list(trial.alphas[: len(trial.losses)])
        if trial.candidate is not None:
            found["scaling"] = [trial.candidate.scaling] * len(trial.losses)
            found["bandwidth"] = [trial.candidate.kernel.bandwidth] * len(trial.losses)
        for name, values in found.items():
            columns.setdefault(name, []).extend(values)
    return {f"tuning_{name}": ("trial", np.array(values)) for name, values in columns.items()}


def gaussian_grid(scale: Scale, bandwidth: Bandwidth, folds: Folds) -> list[Candidate]:
    """Gaussian kernels to choose among, widest first. "auto" takes multiples of the median."""
    found = []
    for name, divisors in candidates(scale, bandwidth, folds, ("range", "std")).items():
        if isinstance(bandwidth, str):
            median = median_distance(folds.source.rows, divisors[-1], 500)
            widths = median * np.array(_MULTIPLES if bandwidth == "auto" else [1.0])
        else:
            widths = np.atleast_1d(bandwidth)
        for width in sorted(widths, reverse=True):
            found.append(Candidate(name, Kernel("gaussian", float(width), divisors[-1])))
    return found


def best_of_grid(
    grid: Sequence[Candidate],
    losses_of: Callable[[Kernel], Array | float],
    folds: Folds,
    margin: float,
    alphas: Array | None = None,
) -> Choice:
    """The first kernel is the widest, and is kept unless another beats it by the margin."""
    alpha_count = 1 if alphas is None else len(alphas)
    if not folds.usable or len(grid) * alpha_count == 1:
        return Choice(grid[0], None if alphas is None else float(alphas[alpha_count // 2]))
    trials = search(grid, lambda c: Trial(c, alphas, np.atleast_1d(losses_of(c.kernel))))
    best = winner(trials, trials[0].best - margin) or trials[0]
    alpha = None if alphas is None else float(alphas[np.nanargmin(best.losses)])
    return Choice(grid[trials.index(best)], alpha, tuple(trials))
