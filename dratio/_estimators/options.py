"""Checks of settings. Each message gives the name, what was found and what is allowed."""

import numbers
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Block
from dratio._methods import held_out


def is_one_of(value: Any, choices: tuple[Any, ...]) -> bool:
    return (value is None or isinstance(value, str | bool)) and value in choices


def _refuse(name: str, value: Any, allowed: list[str], choices: tuple[Any, ...]) -> InputError:
    *others, last = [*allowed, *map(repr, choices)]
    either = f"{', '.join(others)} or {last}" if others else last
    return InputError(f"{name}={value!r} is not allowed. It must be {either}.")


def choice(name: str, value: Any, *choices: Any) -> None:
    if not is_one_of(value, choices):
        raise _refuse(name, value, [], choices)


def number(
    name: str,
    value: Any,
    *choices: Any,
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


def count(name: str, value: Any, *choices: Any, low: int = 1) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_one_of(value, choices) and not (whole and value >= low):
        raise _refuse(name, value, [f"a whole number from {low}"], choices)


def positives(name: str, value: Any, *choices: Any) -> None:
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


def per_feature(name: str, value: Any, width: int) -> Array:
    if np.ndim(value) == 1 and len(value) != width:
        raise InputError(f"{name} has {len(value)} values for {width} features. Give one for each.")
    return np.broadcast_to(np.asarray(value, float), width).copy()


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


def require_feasible(max_weight: Any, mean_tol: float) -> None:
    if cap(max_weight) < 1 - mean_tol:
        raise InputError(
            f"The settings are infeasible: weights of at most max_weight={max_weight} cannot have "
            "a "
            f"mean of {1 - mean_tol:g} or more. Raise max_weight to at least that."
        )


def check_scale(scale: Any) -> None:
    positives("scale", scale, None, "auto", *held_out.SCALINGS)


def fixed_scale(scale: Any, bandwidth: Any, width: int) -> Array | None:
    """The divisors, if they need no data. A numeric bandwidth alone is in the data's units."""
    if scale is None or (is_one_of(scale, ("auto",)) and not isinstance(bandwidth, str)):
        return np.ones(width)
    return None if isinstance(scale, str) else per_feature("scale", scale, width)


def scalings(
    scale: Any, bandwidth: Any, source: Block, target: Block, auto: tuple[str, ...]
) -> dict[str, Array]:
    """The candidates for tuning, as `held_out.scalings` gives them."""
    fixed = fixed_scale(scale, bandwidth, source.rows.shape[1])
    if fixed is not None:
        return {"fixed": np.tile(fixed, (held_out.FOLDS + 1, 1))}
    return held_out.scalings(source, target, auto if scale == "auto" else (scale,))
