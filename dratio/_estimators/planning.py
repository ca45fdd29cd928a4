"""What a fit will ask of its workers, known before any row is read."""

from collections.abc import Sequence
from typing import Any

from dratio._data.inputs.sample import Sample
from dratio._engine.memory import Need
from dratio._methods.calibration.learner import CalibratedLearner
from dratio._methods.learner import Learner
from dratio._methods.stack.learner import StackLearner


def _chunk_rows(sample: Sample) -> Sequence[int]:
    """For a text file these are lines, and for a Dask frame they are not known."""
    return sample.blocks.sizes or [sum(origin.rows) for origin in sample.storage.origins] or [0]


def _width(sample: Sample) -> int:
    return len(sample.only) if sample.only else sample.width


def chunk_bytes(sample: Sample) -> int:
    """Of the largest chunk, as it is stored or as it is encoded."""
    encoded = 0 if sample.sparse else 8 * max(_chunk_rows(sample)) * _width(sample)
    return max(sample.blocks.chunk_bytes, encoded)


def need_of(learner: Learner[Any], source: Sample, target: Sample | None) -> Need:
    """With no rows of the target, the source is raked, and the learner does not run."""
    if target is None:
        return Need(0, chunk_bytes(source))
    width = min(_width(source), _width(target))
    held = learner.worker_bytes(sum(_chunk_rows(source)), width)
    chunk = max(chunk_bytes(source), chunk_bytes(target))
    # A kernel method's threads share one matrix. The stack's each have their own rows.
    base = learner.base if isinstance(learner, CalibratedLearner) else learner
    return Need(0, chunk, held) if isinstance(base, StackLearner) else Need(held, chunk)
