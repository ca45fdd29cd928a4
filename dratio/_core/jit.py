"""Compiling inner loops with Numba."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])

_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "no_rewrites": True}
"""Numba's options.

They turn off C wrappers and the fusing of array expressions, which no function here needs, and
which are slow to compile.
"""


def _save(cache: Any, key: object, code: object) -> None:
    """Keep compiled code under a name that comes from its signature.

    Numba takes the first free number, so two processes can give one file to two signatures, and
    every later run then loads the wrong code. Here a race costs only another compilation.
    """
    name = cache._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:15], 16))
    with contextlib.suppress(OSError):  # The disk is full.
        cache._save_data(name, code)
        cache._save_index({**cache._load_index(), key: name})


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
            compiled: Any = compiler(cache=True)
        except RuntimeError:  # Neither the install nor the home folder can be written.
            return cast(F, compiler())
        if files := getattr(getattr(compiled, "_cache", None), "_cache_file", None):
            files.save = partial(_save, files)
        return cast(F, compiled)

    return decorate
