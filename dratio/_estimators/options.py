"""Checks of settings. Each message gives the name, what was found and what is allowed."""

import numbers
from typing import Any, cast

import numpy as np

from dratio._core.errors import InputError
from dratio._methods.kmm.outcome import require_feasible
from dratio._methods.scaling import SCALINGS, Bandwidth, Scale


def is_one_of(value: object, choices: tuple[object, ...]) -> bool:
    return (value is None or isinstance(value, str | bool)) and value in choices


def _refuse(
    name: str, value: object, allowed: list[str], choices: tuple[object, ...]
) -> InputError:
    *others, last = [*allowed, *map(repr, choices)]
    either = f"{', '.join(others)} or {last}" if others else last
    return InputError(f"{name}={value!r} is not allowed. It must be {either}.")


def choice(name: str, value: Any, *choices: object) -> None:
    if not is_one_of(value, choices):
        raise _refuse(name, value, [], choices)


def number(
    name: str,
    value: Any,
    *choices: object,
    low: float = 0.0,
    high: float = np.inf,
    closed: bool = False,
) -> None:
    """A number above `low`, or from it if `closed`, and below `high`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_one_of(value, choices) and not (
        real and (low < value or (closed and low == value)) and value < high
    ):
        limit = f" and below {high:g}" if high < np.inf else ""
        raise _refuse(
            name, value, [f"a number {'from' if closed else 'above'} {low:g}{limit}"], choices
        )


def count(name: str, value: Any, *choices: object, low: int = 1) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_one_of(value, choices) and not (whole and value >= low):
        raise _refuse(name, value, [f"a whole number from {low}"], choices)


def positives(name: str, value: Any, *choices: object) -> None:
    """One positive number, or a list of them."""
    if is_one_of(value, choices):
        return
    values = np.asarray(value)
    if (
        values.dtype.kind not in "iuf"
        or values.ndim > 1
        or not values.size
        or not ((values > 0) & np.isfinite(values)).all()
    ):
        raise _refuse(name, value, ["a positive number", "a list of them"], choices)


def dtype_name(dtype: Any) -> Any:
    return np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype


def seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    count("random_state", random_state, None, low=0)
    return int(random_state) % 2**62


def cap(max_weight: Any) -> float:
    if max_weight is None or (isinstance(max_weight, float) and max_weight == np.inf):
        return np.inf
    number("max_weight", max_weight, "auto", None)
    return 1000.0 if isinstance(max_weight, str) else float(max_weight)


def feasible_cap(max_weight: Any, mean_tol: float = 0.0) -> float:
    require_feasible(cap(max_weight), mean_tol)
    return cap(max_weight)


def scale(value: Any) -> Scale:
    positives("scale", value, None, "auto", *SCALINGS)
    return value if value is None or isinstance(value, str) else np.asarray(value, float)


def bandwidths(value: Any) -> Bandwidth:
    positives("bandwidth", value, "auto", "median")
    return cast(Bandwidth, value if isinstance(value, str) else np.asarray(value, float))


def columns_or_flag(name: str, value: Any) -> bool | tuple[str | int, ...]:
    """True for all columns, False for none, or some by name or position."""
    if isinstance(value, bool | None):
        return bool(value)
    if isinstance(value, str):
        return (value,)
    if np.ndim(value) != 1:
        raise InputError(f"{name}={value!r} must be True, False or a list of columns.")
    return tuple(value)
