"""What the estimators that fit a function first, and read the weights off it, have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, Matrix
from dratio._engine.threads import parallel_map
from dratio._estimators import options
from dratio._estimators.base import Estimate
from dratio._estimators.problem import Problem, evaluate
from dratio._methods.ratios import Capped, normalising_factor
from dratio._numerics.kernels.scales import median_distance
from dratio._numerics.kernels.tiles import Kernel


def normalised(
    problem: Problem,
    function: Callable[[Matrix], Array],
    max_weight: Any,
    resolved: dict[str, Any],
    diagnostics: dict[str, Any],
    ratio: Array | None = None,
    rescale: bool = True,
) -> Estimate:
    """Scale the function to a mean of 1 over the source, with no value above the cap."""
    cap = options.cap(max_weight)
    ratio = evaluate(problem.source.blocks, function, "ratio") if ratio is None else ratio
    factor = normalising_factor(ratio, problem.source.design_weights, cap)
    if factor is None and (rescale or not ratio.any()):
        raise InputError(
            "The fitted ratio is 0 at nearly every source row, so it cannot have a mean of 1: at "
            "this "
            "bandwidth the samples do not overlap. Widen the bandwidth, or narrow the target."
        )
    factor = factor if rescale and factor else 1.0
    return Estimate(
        np.minimum(factor * ratio, cap), Capped(function, factor, cap), resolved, diagnostics, cap
    )


def candidates(
    scale: Any, bandwidth: Any, multiples: Sequence[float], source: Block, target: Block
) -> list[tuple[str, Kernel]]:
    """Gaussian kernels to choose among, widest first. "auto" takes multiples of the median."""
    found = []
    for name, scales in options.scalings(
        scale, bandwidth, source, target, ("range", "std")
    ).items():
        if isinstance(bandwidth, str):
            widths = median_distance(source.rows, scales[-1], 500) * np.array(
                multiples if bandwidth == "auto" else [1.0]
            )
        else:
            widths = np.atleast_1d(bandwidth)
        found += [
            (name, Kernel("gaussian", float(width), scales[-1]))
            for width in sorted(widths, reverse=True)
        ]
    return found


def best_of(
    kernels: list[tuple[str, Kernel]],
    losses_of: Callable[[Kernel], Any],
    can_tune: bool,
    alphas: Array | None = None,
    margin: float = 0.0,
) -> tuple[Kernel, dict[str, Any], dict[str, Any]]:
    """The kernel with the lowest loss, what that resolves, and the path for the diagnostics.

    The first kernel is the widest, and is kept unless another beats it by the margin.
    """
    count = 1 if alphas is None else len(alphas)
    path: dict[str, Any] = {}
    which, at = 0, count // 2
    if can_tune and len(kernels) * count > 1:
        losses = np.reshape(
            parallel_map(losses_of, [kernel for _, kernel in kernels]), (len(kernels), count)
        )
        which = (
            int(np.nanmin(losses, axis=1).argmin())
            if np.nanmin(losses) < losses[0].min() - margin
            else 0
        )
        at = int(np.nanargmin(losses[which]))
        path = {
            "tuning_scaling": np.repeat([name for name, _ in kernels], count),
            "tuning_bandwidth": np.repeat([kernel.bandwidth for _, kernel in kernels], count),
            "tuning_loss": losses.ravel(),
        } | ({} if alphas is None else {"tuning_alpha": np.tile(alphas, len(kernels))})
    name, kernel = kernels[which]
    resolved = {"bandwidth": kernel.bandwidth, "scale": kernel.scale, "scaling": name}
    resolved |= {} if alphas is None else {"alpha": float(alphas[at])}
    return kernel, resolved, {key: ("trial", values) for key, values in path.items()}


def as_settings(resolved: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in resolved.items() if name != "scaling"}
