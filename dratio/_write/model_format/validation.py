"""Checking a stored record: its types by its class's annotations, the rest by its kind's rules."""

import dataclasses
import functools
import math
import operator
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

_RULE = re.compile(r"(?P<field>\w+)(\[(?P<shape>[^]]*)\])?(?P<words>.*)")
_LIMIT = re.compile(r"([<>]=?) (\S+)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_STORED_AS: dict[Any, Any] = {float: int | float, tuple: tuple | list, list: tuple | list}


def _has_type(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_has_type(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if hint is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    if not isinstance(value, _STORED_AS.get(origin, origin)):
        return False
    if origin is tuple and arguments and ... not in arguments:
        return len(value) == len(arguments) and all(map(_has_type, value, arguments))
    if origin in (tuple, list, Sequence) and arguments:
        return all(_has_type(item, arguments[0]) for item in value)
    return origin is not np.ndarray or value.dtype.kind in "biufO"


_hints: Any = functools.cache(typing.get_type_hints)


def check_types(name: str, made: Any) -> None:
    for field in dataclasses.fields(made) if dataclasses.is_dataclass(made) else ():
        if not _has_type(value := getattr(made, field.name), _hints(type(made))[field.name]):
            raise ValueError(f"the {field.name} of a {name} is a {type(value).__name__}")


def _has_shape(value: Any, shape: str, fields: Mapping[str, Any], sizes: dict[str, int]) -> bool:
    found = (len(value),) if isinstance(value, tuple | list) else np.shape(value)
    axes = shape.replace(" ", "").split(",")
    for axis, size in zip(axes, found, strict=False):
        field, _, attribute = axis.partition(".")
        if size != (
            getattr(fields[field], attribute) if attribute else sizes.setdefault(axis, size)
        ):
            return False
    return len(axes) == len(found)


def _is_in_range(value: Any, words: str) -> bool:
    if isinstance(value, tuple | list):
        return all(_is_in_range(item, words) for item in value)
    if dataclasses.is_dataclass(value):
        return True
    values = value.data if sparse.issparse(value) else np.asarray(value)
    if values.dtype.kind not in ("iu" if "int" in words else "b" if "bool" in words else "iuf"):
        return False
    if "nan" in words:
        values = values[~np.isnan(values)]
    largest = math.inf if "inf" in words else np.finfo(float).max
    limits = [_COMPARISONS[sign](values, float(limit)) for sign, limit in _LIMIT.findall(words)]
    return all(map(np.all, [np.abs(values) <= np.float64(largest), *limits]))


def check_rules(name: str, fields: Mapping[str, Any], rules: str) -> None:
    """Check a record's fields against `Kind.rules`. A field that is None or absent passes."""
    sizes: dict[str, int] = {}
    for rule in filter(None, map(str.strip, rules.split(";"))):
        field, _, shape, words = typing.cast(re.Match[str], _RULE.fullmatch(rule)).groups()
        if (value := fields.get(field)) is None:
            continue
        has_shape = shape is None or _has_shape(value, shape, fields, sizes)
        if not (has_shape and _is_in_range(value, words)):
            raise ValueError(f"a {name} breaks the rule {rule!r}")
