"""The costlier checks. They are made on first need, from the rows that a model keeps."""

from collections.abc import Sequence

from dratio._core.arrays import effective_size
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import learned, segments, shift_test, shifts
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.pooled import Pooled, pool
from dratio._diagnostics.results import Findings, Separation
from dratio._engine.threads import parallel_map

_LEVEL = 0.02
"""The chance that any column is said in error to be left unbalanced."""
_ROWS_TO_SHOW = 50
"""The effective rows that a segment needs for a twofold error to be picked out by half of them,
at about four standard errors."""


def _classifier(pooled: Pooled, judges: Sequence[learned.Judge]) -> tuple[Separation, Separation]:
    """Weights that stop short leave a faint copy of the shift, which the first judge sees best."""
    before, after = (judge.separation for judge in judges)
    again = learned.separation(judges[0].scores, pooled.after, pooled.quarter)
    return before, again if again.auc > after.auc else after


def of(evidence: Evidence, encoding: Encoding, seed: int) -> Findings:
    source, target = evidence.source.kept(), evidence.target.kept()
    pooled = pool(source, target, evidence.source.layout.levels, seed, evidence.reweighted(source))
    contrasts, data = (pooled.before, pooled.after), learned.table(pooled, encoding)
    judges = parallel_map(lambda one: learned.judge(data, one, pooled.quarter), contrasts)
    gains = learned.gains(pooled, data, judges)
    found = parallel_map(lambda one: shifts.of(pooled, one, gains), contrasts)
    before, after = (each.by_origin(pooled, encoding) for each in found)
    p_values = {**found[0].p_values, "trees": judges[0].p_value}
    unbalanced = (
        name
        for name, left in after.items()
        if left.size > segments.TOO_FAR and left.p_value < _LEVEL / len(after)
    )
    return Findings(
        before,
        after,
        tuple(unbalanced),
        segments.find(pooled, data, judges, encoding),
        p_values,
        shift_test.p_value(evidence, p_values, seed),
        _classifier(pooled, judges),
        _ROWS_TO_SHOW * pooled.after.noise,
        (
            pooled.before.source.noise * effective_size(source.shares()),
            pooled.before.target.noise * effective_size(target.shares()),
        ),
    )
