"""Whether some rows are among those of a fit, told from a sketch that holds none of them.

Each row adds 1 or -1 to one of a few counters, both by a hash of its values. The inner product of
two such sketches estimates how many rows their samples share.
"""

import numpy as np

from dratio._core.hashing import fingerprints
from dratio._core.records import Array, Block

_ROWS_A_COUNTER, _MOST_COUNTERS = 8, 2048
_LEAST_DISTINCT = 0.99
"""Where more rows repeat, as those of a few categories do, new rows match old ones by chance."""
_LEAST_SHARE, _DEVIATIONS = 0.1, 4


def _counted(hashes: Array, counters: int) -> Array:
    places, signs = (hashes >> 1).astype(np.int64) % counters, 2.0 * (hashes & 1) - 1
    return np.bincount(places, signs, counters)


def sketch(sample: Block) -> Array | None:
    hashes = np.unique(fingerprints(sample.rows))
    counters = min(len(hashes) // _ROWS_A_COUNTER, _MOST_COUNTERS)
    is_telling = counters and len(hashes) >= _LEAST_DISTINCT * sample.size
    return _counted(hashes, counters) if is_telling else None


def are_shared(fitted: Array, sample: Block) -> bool:
    """Whether many of the rows are clearly in the sample of which `fitted` is the sketch."""
    own = _counted(np.unique(fingerprints(sample.rows)), len(fitted))
    sizes = fitted @ fitted, own @ own
    chance = _DEVIATIONS * np.sqrt(sizes[0] * sizes[1] / len(own))
    return bool(fitted @ own > max(chance, _LEAST_SHARE * min(sizes)))
