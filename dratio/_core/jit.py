"""Compiling inner loops with Numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "no_rewrites": True}
"""No kernel is called from C or needs array expressions fused, and both take long to compile."""


def jit(
    fastmath: bool | set[str] = False, inline: Literal["never", "always"] = "never"
) -> Callable[[F], F]:
    """Compile on first use, without the GIL. The code is kept on disk where that is possible.

    `fastmath` is only for functions that Python calls. One that compiled code calls is optimised
    twice, and the two copies round differently: the first run uses one, and later runs the other.
    """

    def decorate(function: F) -> F:
        compiler = partial(njit, function, fastmath=fastmath, inline=inline, **_OPTIONS)
        try:
            return cast(F, compiler(cache=True))
        except RuntimeError:  # Neither the install nor the home folder can be written.
            return cast(F, compiler())

    return decorate
