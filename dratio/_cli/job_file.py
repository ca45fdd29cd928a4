"""A job file, turned into the arguments of the command that it stands for."""

import os
import tomllib
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dratio._cli import parser
from dratio._clusters.spec import PATH_KEYS
from dratio._core.errors import InputError

_POSITIONAL = {
    "weights": ("source", "target"),
    "kde": ("data",),
    "estimate": ("source", "target"),
    "effect": ("data",),
    "drift": ("reference", "stream"),
    "novelty": ("reference", "data"),
    "divergence": ("source", "target"),
    "closure": ("model", "source", "target"),
}
_OUTPUT_KEYS = {"weights": "weights", "kde": "model"}
"""What each command's main output is called under [outputs], if it is not "table"."""
_TABLES = ("inputs", "method", "outputs", "cluster")
_INPUT_PATHS = {name for names in _POSITIONAL.values() for name in names} | {"margins", "labelled"}
_PATHS = {*_INPUT_PATHS, "output", "report", "model", "write_weights", "checkpoint", *PATH_KEYS}


def _load(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        return tomllib.loads(
            data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        )
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read: {error}. A job file is TOML, in UTF-8.") from error


def _placed(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Resolve the paths in a table of a job file, which start from the file's own folder."""
    local = {
        k: v for k, v in table.items() if k in _PATHS and isinstance(v, str) and "://" not in v
    }
    return table | {k: os.path.join(folder, os.path.expanduser(v)) for k, v in local.items()}


def _flag(name: str, value: Any, switches: Collection[str]) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool) and name in switches:
        return [flag] if value else [f"--no-{flag[2:]}"] * (f"no_{name}" in switches)
    if value == []:
        raise InputError(f"{name} is an empty list. Fill it, or leave it out.")
    if isinstance(value, list) and name not in ("bandwidth", "alpha", "scale"):
        return [flag, *map(str, value)]
    return [f"{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"]


def _arguments(path: Path) -> Namespace:
    job = _load(path)
    command = job.pop("command", "weights")
    if command not in tuple(_POSITIONAL):
        raise InputError(f"command is {command!r}. It must be one of {', '.join(_POSITIONAL)}.")
    for name, table in job.items():
        if name not in _TABLES or not isinstance(table, dict):
            raise InputError(
                f"{name!r} is not one of the tables {', '.join(f'[{t}]' for t in _TABLES)}."
            )
    renamed = {"name": "method", _OUTPUT_KEYS.get(command, "table"): "output"}
    keys = {renamed.get(k, k): v for name in _TABLES[:3] for k, v in job.get(name, {}).items()}
    keys = _placed(keys, path.parent)
    positional = _POSITIONAL[command]
    if (keys.keys() & {"margins", "replicates"} or command == "estimate") and "target" not in keys:
        positional = positional[:1]
    for name in positional:
        if not isinstance(keys.get(name), str):
            raise InputError(f'[inputs] needs {name} = "PATH".')
    if command not in ("closure", "divergence") and not isinstance(keys.get("output"), str):
        raise InputError(f'[outputs] needs {_OUTPUT_KEYS.get(command, "table")} = "PATH".')
    inputs = [keys.pop(name) for name in positional]
    grammar = parser.build()
    switches = grammar.commands.choices[command].switches()
    flags = (part for item in keys.items() for part in _flag(*item, switches))
    args, unknown = grammar.parse_known_args([command, *inputs, *flags])
    if unknown:
        name = unknown[0].lstrip("-").split("=")[0].replace("-", "_")
        raise InputError(
            f"{name!r} is not a setting. The keys are the options of 'dratio {command} --help'."
        )
    args.cluster = _placed(job.get("cluster", {}), path.parent)
    return args


def arguments(given: Namespace) -> Namespace:
    """The arguments of the job's command. The flags given to `dratio run` override the file."""
    try:
        args = _arguments(Path(given.job))
    except InputError as error:
        raise InputError(f"In {given.job}, {error}") from error
    flags = {k: v for k, v in vars(given).items() if v is not None and v is not False}
    for name in flags.keys() - vars(args).keys() - {"job"}:
        raise InputError(
            f"'dratio {args.command}' has no --{name.replace('_', '-')}. Leave it out."
        )
    return Namespace(**vars(args) | flags | {"command": args.command})
