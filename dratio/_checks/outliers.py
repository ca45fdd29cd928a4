"""Single values so far from the rest that they rule their column's mean and variance."""

import numpy as np

from dratio._checks import cuts
from dratio._checks.evidence import Evidence, Side
from dratio._core.arrays import dense
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data.encoding import Encoding

_APART = 30
"""An outlier is this many times as far from the median as any usual value."""
_MOST_SUSPECTS = 20
_MOST_NAMED = 3


def _suspects(side: Side) -> list[int]:
    """Numbers whose exact variance dwarfs that of the bulk of a few rows."""
    layout, head = side.layout, side.sample.head(200).rows
    if not isinstance(head, np.ndarray) or len(head) < 20:
        return []
    ordered = np.sort(np.where(np.isnan(head), layout.fills, head), axis=0)
    bulk = ordered[-len(head) // 20 - 1] - ordered[len(head) // 20]
    middle = ordered[-len(head) // 5 - 1] - ordered[len(head) // 5]
    bulk = np.where((middle > 0) & (bulk > _APART * middle), middle, bulk)  # A code can be common.
    deviation = np.sqrt(side.moments.variance[layout.starts[:-1]].clip(0))
    ratios = deviation / np.where((bulk > 0) & (layout.levels == 0), bulk, np.inf)
    order = np.argsort(-ratios, kind="stable")[:_MOST_SUSPECTS]
    return order[ratios[order] > 0.45].tolist()


def count_of(distances: Array) -> int:
    """How many values lie apart from the rest, given their distances from the median."""
    sizes = np.sort(distances)[::-1][: 2 + len(distances) // 6]
    breaks = np.flatnonzero((sizes[:-1] > _APART * sizes[1:]) & (sizes[1:] > 0))
    return int(breaks[-1]) + 1 if len(breaks) else 0


def _message(side: Side, title: str, column: int, name: str, is_date: bool) -> str | None:
    block = side.kept()
    values = dense(block.rows[:, [column]]).ravel()
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < 20:
        return None
    distances = np.abs(values[known] - np.median(values[known]))
    advice = "If that is a code for a missing value, or a slip, mend it."
    if count := count_of(distances):
        first = known[distances.argmax()]
        others = f", and at least {count - 1} more like it" if count > 1 else ""
        return (
            f"Column {name!r} of the {title} has an outlier: {cuts.written(values[first], is_date)}"
            f" in row {row_numbers(block)[first]} (counting from 0){others}. {advice}"
        )
    deviation = np.sqrt(side.moments.variance[side.layout.starts[column]])
    if block.size < side.moments.used_rows and deviation > 3 * distances.max() > 0:
        return (
            f"Column {name!r} of the {title} has an outlier: its standard deviation is "
            f"{deviation:.3g}, though {len(known):,} random rows all lie within "
            f"{distances.max():.3g} of their median. {advice}"
        )
    return None


def messages(evidence: Evidence, encoding: Encoding) -> list[str]:
    names, kinds, found = encoding.column_names(), encoding.column_kinds(), []
    for title, side in (("source", evidence.source), ("target", evidence.target)):
        own = (_message(side, title, k, names[k], kinds[k] == "date") for k in _suspects(side))
        found += [message for message in own if message][:_MOST_NAMED]
    return found
