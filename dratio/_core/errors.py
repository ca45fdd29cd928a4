"""The exceptions and warnings that dratio raises."""

import contextlib
import contextvars
import os
import warnings
from collections.abc import Iterator


class InputError(ValueError):
    """The data or a setting cannot be used. The message says what, where and how to mend it."""


class SolverError(RuntimeError):
    """An optimiser did not reach an answer that passes the optimality check."""


class ClusterError(RuntimeError):
    """A cluster cannot be reached or cannot run the job."""


class DratioWarning(UserWarning):
    """The base of every warning from dratio."""


class OverlapWarning(DratioWarning):
    """Part of the target lies where the source has no rows, so no weights can represent it."""


_NOTES: contextvars.ContextVar[tuple[list[str], ...]] = contextvars.ContextVar(
    "dratio_notes", default=()
)


@contextlib.contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Yield a list that gains each note and warning given inside, once."""
    notes: list[str] = []
    token = _NOTES.set((*_NOTES.get(), notes))
    try:
        yield notes
    finally:
        _NOTES.reset(token)


_HELD: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar(
    "dratio_held", default=None
)


@contextlib.contextmanager
def held_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the warnings inside, and keep their notes from outer lists.

    This serves one fit among many, such as a group's.
    """
    held: list[str] = []
    tokens = _HELD.set(held), _NOTES.set(())
    try:
        yield held
    finally:
        _HELD.reset(tokens[0])
        _NOTES.reset(tokens[1])


def note(message: str) -> None:
    """Add a message to the result's notes, without giving a warning."""
    for notes in _NOTES.get():
        if message not in notes:
            notes.append(message)


def warn(message: str, category: type[DratioWarning] = DratioWarning) -> None:
    """Warn at the line of the first caller outside this package, and note it."""
    import inspect  # Slow to import, and `dratio --help` loads this module.

    note(message)
    if (held := _HELD.get()) is not None:
        held.append(message)
        return
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
