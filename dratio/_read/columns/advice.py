"""How a message names the argument of `dratio.read`, and the flag, that settle a reading."""

import shlex
from collections.abc import Mapping, Sequence


def option(name: str, value: object, *words: object) -> str:
    flag = shlex.join([f"--{name.replace('_', '-')}", *map(str, words or [value])])
    return f"`dratio.read(..., {name}={value!r})` or `{flag}`"


def for_column(name: str, column: str) -> str:
    """Name an argument that takes a list of columns, such as `numeric`, and its flag."""
    return option(name, [column], column)


def recode(column: str, meanings: Mapping[str, object]) -> str:
    words = (f"{column}:{old}={'' if new is None else new}" for old, new in meanings.items())
    return option("recode", {column: dict(meanings)}, *words)


def if_no_answer(column: str, values: Sequence[str]) -> str:
    return (
        f"If that means no answer, use {recode(column, dict.fromkeys(values))} "
        "(`missing` does so for every column)."
    )
