"""Compiling inner loops with Numba."""

from collections.abc import Callable
from typing import Literal, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])


def jit(
    fastmath: bool | set[str] = False, inline: Literal["never", "always"] = "never"
) -> Callable[[F], F]:
    """Compile on first use, without the GIL. The code is kept on disk where that is possible.

    `fastmath` is only for functions that Python calls. One that compiled code calls is optimised
    twice, and the two copies round differently: the first run uses one, and later runs the other.
    """

    def decorate(function: F) -> F:
        try:
            return cast(F, njit(cache=True, nogil=True, fastmath=fastmath, inline=inline)(function))
        except RuntimeError:  # Neither the install nor the home folder can be written.
            return cast(F, njit(nogil=True, fastmath=fastmath, inline=inline)(function))

    return decorate
