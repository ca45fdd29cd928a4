"""The costlier checks. They are made on first need, from the rows that a model keeps."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dratio._checks import segments
from dratio._checks.classifier import Classifier, Separation
from dratio._checks.evidence import Evidence
from dratio._checks.pooled import pool
from dratio._checks.segments import Segment
from dratio._checks.shifts import Shift, Shifts
from dratio._core.arrays import effective_size
from dratio._data.encoding import Encoding
from dratio._engine.threads import parallel_map

_LEVEL = 0.02
"""The chance that any column is said in error to be left unbalanced."""


@dataclass(frozen=True)
class Findings:
    before: dict[str, Shift]
    """The most shifted come first."""
    after: dict[str, Shift]
    unbalanced: list[str]
    """The columns that the weights leave too far off, with the furthest first."""
    listed: list[Segment]
    p_values: dict[str, float]
    """Of each test for a shift but the kernel's."""
    classifier: tuple[Separation, Separation] = (Separation(), Separation())
    """Before and after weighting."""
    noise: float = np.nan
    """1/n + 1/m, in the effective rows that checked the weights."""
    copies: tuple[float, float] = (1.0, 1.0)
    """By how much copies of rows divide the effective size of the source, and of the target."""

    @property
    def shifts(self) -> pd.DataFrame:
        pairs = ((name, shift, self.after[name]) for name, shift in self.before.items())
        rows = [
            (n, a.size, b.size, a.respect, b.respect, a.p_value, b.p_value) for n, a, b in pairs
        ]
        names = ["column", "before", "after", "differs_in", "left_in", "p_before", "p_after"]
        return pd.DataFrame(rows, columns=names)

    @property
    def segments(self) -> pd.DataFrame:
        shares = dict.fromkeys(["source", "weighted", "target", "margin"], float)
        return pd.DataFrame(list(map(vars, self.listed)), columns=["rule", *shares]).astype(shares)


def of(evidence: Evidence, encoding: Encoding, seed: int) -> Findings:
    source, target = evidence.source.kept(), evidence.target.kept()
    final = evidence.reweighted(source).shares()
    pooled = pool(source, target, evidence.source.layout.levels, seed, final, evidence.clusters)
    contrasts, classifier = (pooled.before, pooled.after), Classifier(pooled, encoding)
    trained = parallel_map(classifier.trained, contrasts)
    gains = trained[0].gains + trained[1].gains
    found = parallel_map(lambda contrast: Shifts(pooled, contrast, gains), contrasts)
    before, after = (each.by_origin(encoding) for each in found)
    detected = Separation.of(trained[0].scores, pooled.before, pooled.quarter)
    # Weights that stop short leave a faint copy of the shift, which the first trees see best.
    left = [Separation.of(each.scores, pooled.after, pooled.quarter) for each in trained]
    level, copies = _LEVEL / len(after), pooled.before.clustered(1.0).noises
    return Findings(
        before,
        after,
        [n for n, off in after.items() if off.size > segments.TOO_FAR and off.p_value < level],
        segments.find(classifier, [each.first for each in trained], encoding),
        {**found[0].p_values, "trees": detected.p_value},
        (detected, max(left, key=lambda each: np.nan_to_num(each.auc))),
        pooled.after.noise,
        (copies[0] * effective_size(source.shares()), copies[1] * effective_size(target.shares())),
    )
