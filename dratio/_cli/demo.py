"""`dratio demo`: the main job on data that comes with scikit-learn."""

from typing import Any

import dask.array as da
import numpy as np
from sklearn.datasets import load_digits

from dratio._cli.context import Context
from dratio._estimators.kmm import EnsembleKMM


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
            "Weighting 400 digits with an ensemble, one task for each chunk of the target ..."
        )
        model = EnsembleKMM().fit(images[taken], X_target=target)

        def misplaced(weights: Any) -> float:
            shares = np.bincount(digits[taken], weights, 10) / len(taken)
            return float(np.abs(shares - np.bincount(digits) / len(digits)).sum() / 2)

        found = model.diagnostics_
        gaps = {
            "Distance to the target (MMD)": (float(found["mmd_before"]), float(found["mmd_after"])),
            "Error in the mean ink on the left": tuple(
                abs(float(np.average(left[taken], weights=w) - left.mean()))
                for w in (None, model.weights_)
            ),
            "Error in the mix of digits (labels unseen)": (
                misplaced(None),
                misplaced(model.weights_),
            ),
        }
        lines = [
            f"The target is {len(images):,} handwritten digits. The source is 400, biased to "
            "little ink on the left.",
            f"{'':44}{'before':>8}{'after':>8}",
            *(f"{name:44}{before:8.3f}{after:8.3f}" for name, (before, after) in gaps.items()),
            f"{found.sizes['member']} members were fused. The weighted sample is worth "
            f"{float(found['ess']):.0f} equal rows.",
        ]
        return "\n".join(lines), {
            name: {"before": before, "after": after} for name, (before, after) in gaps.items()
        }
