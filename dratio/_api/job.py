"""What every entry point sets up around its work: threads, progress, notes and the checkpoint."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from dratio._checks.diagnostics import rows_to_check
from dratio._core.errors import InputError, collected_notes
from dratio._data.dataset import Dataset
from dratio._data.inputs import Inputs
from dratio._data.problem import Problem
from dratio._engine import checkpoint, memory, progress
from dratio._engine.memory import Need
from dratio._engine.threads import single_blas
from dratio._learn.calibration.learner import CalibratedLearner
from dratio._learn.fit import Settings
from dratio._learn.stack.learner import StackLearner
from dratio._read.sample import Sample


def chunk_rows(sample: Sample) -> Sequence[int]:
    """The rows in each chunk.

    For a text file these are lines, and for a Dask frame they are unknown.
    """
    return sample.blocks.sizes or [sum(origin.rows) for origin in sample.storage.origins] or [0]


def _width(sample: Sample) -> int:
    return len(sample.only) if sample.only else sample.width


def chunk_bytes(sample: Sample) -> int:
    """The size of the largest chunk, as it is stored or as it is encoded."""
    encoded = 0 if sample.sparse else 8 * max(chunk_rows(sample)) * _width(sample)
    return max(sample.blocks.chunk_bytes, encoded)


def need_of(settings: Settings, source: Sample, target: Sample | None) -> Need:
    """What a fit will ask of each worker, known before any row is read.

    With no rows of the target, the source is raked, and the learner does not run.
    """
    if target is None:
        return Need(0, chunk_bytes(source))
    learner, width = settings.learner, min(_width(source), _width(target))
    held = learner.worker_bytes(sum(chunk_rows(source)), width)
    chunk = max(chunk_bytes(source), chunk_bytes(target))
    # A kernel method's threads share one matrix. The stack's each have their own rows.
    base = learner.base if isinstance(learner, CalibratedLearner) else learner
    return Need(0, chunk, held) if isinstance(base, StackLearner) else Need(held, chunk)


def _sample_size(settings: Settings, source_rows: int | None) -> int:
    """The most random rows that a fit and its checks will ask for. See `Learner.sample_size`."""
    return max(settings.learner.sample_size(source_rows), rows_to_check(settings, source_rows))


@dataclass(frozen=True)
class Job:
    notes: list[str]
    """The notes and warnings that have been given during the job."""
    _contexts: contextlib.ExitStack

    def claim(
        self, inputs: Callable[[], Mapping[str, object]], options: Mapping[str, object]
    ) -> None:
        """Let later passes use any checkpoint. Refuse one made for other inputs or options."""
        self._contexts.enter_context(checkpoint.resumable(lambda: {**options, **inputs()}))

    def problem(
        self,
        inputs: Inputs,
        settings: Settings,
        options: Mapping[str, object],
        *,
        for_intervals: bool = False,
        encoded: Dataset | None = None,
    ) -> Problem:
        """Read the inputs of a fit with these settings, once the workers are known to suffice."""
        if for_intervals and settings.given:
            raise InputError(
                "Weights with `given` do not stand for the target, so they give no estimates or "
                "replicates of it. Leave `given` out, or pass the weights as sample_weight."
            )
        self.claim(inputs.identity, options)
        need = need_of(settings, inputs.source, inputs.compared_with)
        self._contexts.enter_context(memory.expected(need))
        size = partial(_sample_size, settings)
        return Problem.of(inputs, settings.seed, size, for_intervals=for_intervals, encoded=encoded)


@contextlib.contextmanager
def job(**stages: float) -> Iterator[Job]:
    """Set up a job. `stages` are those of the progress bar, with their rough shares of the time."""
    with (
        collected_notes() as notes,
        single_blas(),
        progress.plan(**stages),
        contextlib.ExitStack() as contexts,
    ):
        yield Job(notes, contexts)
