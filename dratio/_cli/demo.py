"""`dratio demo`: the main job on data that comes with scikit-learn."""

from typing import Any

import dask.array as da
import numpy as np
from sklearn.datasets import load_digits

from dratio import DensityRatio, EnsembleKMM
from dratio._cli.context import Context
from dratio._core.records import Array

_ERRORS = (
    "Distance to the target (MMD)",
    "Error in the mean ink on the left",
    "Error in the mix of digits (labels unseen)",
)


class Demo:
    def __init__(self, context: Context) -> None:
        self.context = context

    def run(self) -> tuple[str, dict[str, Any]]:
        images, digits = load_digits(return_X_y=True)
        rng = np.random.default_rng(0)
        left = images.reshape(-1, 8, 8)[:, :, :4].sum(axis=(1, 2))
        chance = np.exp(-0.8 * (left - left.mean()) / left.std())
        taken = rng.choice(len(images), 400, replace=False, p=chance / chance.sum())
        target = da.from_array(rng.permutation(images), chunks=(225, -1))
        self.context.say(
            "Weighting 400 digits with DensityRatio, in a task for each learner and fold ..."
        )
        stack = DensityRatio().fit(images[taken], X_target=target)
        self.context.say(
            "Weighting them with EnsembleKMM, in a task for each chunk of the target ..."
        )
        ensemble = EnsembleKMM().fit(images[taken], X_target=target)

        def errors(weights: Array, distance: float) -> list[float]:
            ink = abs(np.average(left[taken], weights=weights) - left.mean())
            shares = np.bincount(digits[taken], weights, 10) / weights.sum()
            mix = np.abs(shares - np.bincount(digits) / len(digits)).sum() / 2
            return [float(distance), float(ink), float(mix)]

        columns = {
            "before": errors(np.ones(len(taken)), stack.diagnostics_["mmd_before"].item()),
            "after": errors(stack.weights_, stack.diagnostics_["mmd_after"].item()),
            "ensemble": errors(ensemble.weights_, ensemble.diagnostics_["mmd_after"].item()),
        }
        rows = {name: {k: v[i] for k, v in columns.items()} for i, name in enumerate(_ERRORS)}
        sizes = len(taken), stack.diagnostics_["ess"].item(), ensemble.diagnostics_["ess"].item()
        lines = [
            f"The target is {len(images):,} handwritten digits. The source is 400, biased to "
            "little ink on the left.",
            f"{'':44}{'no weights':>14}{'DensityRatio':>14}{'EnsembleKMM':>14}",
            *(f"{n:44}" + "".join(f"{v:14.3f}" for v in row.values()) for n, row in rows.items()),
            f"{'Effective rows':44}" + "".join(f"{size:14.0f}" for size in sizes),
        ]
        return "\n".join(lines), rows
