"""Density-ratio weights and sparse kernel density estimates on Dask."""

from typing import TYPE_CHECKING, Any

from dratio._core import registry as _registry
from dratio._core.errors import (  # noqa: F401
    ClusterError,
    DratioWarning,
    InputError,
    OverlapWarning,
    SolverError,
)

if TYPE_CHECKING:
    from dratio._api.public import *  # noqa: F403

__version__ = "0.3.0"

_ERRORS = ("ClusterError", "DratioWarning", "InputError", "OverlapWarning", "SolverError")
__all__ = sorted([*_ERRORS, *_registry.public_names()])


def __getattr__(name: str) -> Any:
    """The estimators load on first use, so that the command line and workers start quickly."""
    if (place := _registry.public_names().get(name)) is None:
        raise AttributeError(f"module 'dratio' has no attribute {name!r}")
    return _registry.resolve(place)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
