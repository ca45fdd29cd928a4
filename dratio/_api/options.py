"""Checks of settings. Each message gives the name, what was found and what is allowed."""

import numbers
from typing import Any, cast

import numpy as np

from dratio._core.errors import InputError
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.scaling import SCALINGS, Bandwidth, Scale
from dratio._papers.kmm.outcome import require_feasible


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
    """Check that a setting is a number above `low`, or from it if `closed`, and below `high`."""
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
    """Check that a setting is one positive number, or a list of them."""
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
    number("max_weight", max_weight, None)
    return float(max_weight)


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
    """Check that a setting is True for all columns, False for none, or some by name or position."""
    if isinstance(value, bool | None):
        return bool(value)
    if isinstance(value, str):
        return (value,)
    if np.ndim(value) != 1:
        raise InputError(f"{name}={value!r} must be True, False or a list of columns.")
    return tuple(value)


def columns(name: str, value: Any) -> tuple[str | int, ...]:
    """Check that a setting is one column or several, by name or position. None is no column."""
    if isinstance(value, bool) or np.ndim(value) > 1:
        raise InputError(f"{name}={value!r} must be a list of columns.")
    return () if value is None else tuple(np.atleast_1d(np.asarray(value, object)))


def weight_bounds(value: Any) -> tuple[float, float] | None:
    """Check that the bounds are (low, high) around a mean weight of 1. None leaves a side open."""
    if value is None:
        return None
    ends = list(value) if isinstance(value, list | tuple | np.ndarray) and np.ndim(value) else []
    are_numbers = all(end is None or isinstance(end, numbers.Real) for end in ends)
    if len(ends) != 2 or not are_numbers:
        raise InputError(f"weight_bounds={value!r} is not allowed. It must be (low, high).")
    low = 0.0 if ends[0] is None else float(ends[0])
    high = np.inf if ends[1] is None else float(ends[1])
    if not 0 <= low <= 1 <= high:
        raise InputError(
            f"weight_bounds={value!r} cannot be met. They are multiples of the mean weight, "
            "so the first must be from 0 to 1 and the second 1 or more, as in (0.3, 5)."
        )
    return low, high


def constraints(estimator: Any, max_weight: Any) -> Constraints:
    """A cap on the ratio, with the estimator's other constraints on its weights."""
    number("balance_tol", estimator.balance_tol, "auto", None, closed=True)
    number("min_ess", estimator.min_ess, None, high=1)
    match_means = columns_or_flag("match_means", estimator.match_means)
    given = estimator.balance_tol
    tolerance = given if given in (None, "auto") else float(given)
    return Constraints(
        cap=cap(max_weight),
        match_means=match_means or isinstance(tolerance, float),
        balance_tol=tolerance,
        weight_bounds=weight_bounds(estimator.weight_bounds),
        min_ess=estimator.min_ess,
    )
