"""The exceptions and warnings that dratio raises."""

import os
import warnings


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


def warn(message: str, category: type[DratioWarning] = DratioWarning) -> None:
    """Warn at the line of the first caller outside this package."""
    import inspect  # Slow to import, and `dratio --help` loads this module.

    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
