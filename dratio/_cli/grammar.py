"""The parts that every command's flags are built from."""

import argparse
from typing import NoReturn, TypeAlias

from dratio._core.errors import InputError

EXIT_CODES = """exit codes:
  0 done   2 bad input or usage   3 a solver failed   4 the cluster failed
  5 out of disk or memory, or another system error   130 interrupted
  6 done, but some groups of --by have no weights   7 done, and drift was found"""
FAILED_GROUPS = 6
DRIFT_FOUND = 7
DATA = "a file, folder, quoted glob or URL"
TABLE_OUT = ".csv, .tsv, .parquet, .xlsx, .sav, .dta, .npy, .zarr or .nc"


Commands: TypeAlias = "argparse._SubParsersAction[Parser]"


class Parser(argparse.ArgumentParser):
    commands: Commands

    def switches(self) -> set[str]:
        """The options that need no value, by their keys in a job file."""
        bare = (action for action in self._actions if action.nargs in (0, "*", "?"))
        return {flag[2:].replace("-", "_") for action in bare for flag in action.option_strings}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _setting(text: str) -> object:
    """A number, a list of numbers, None or a word. The estimator says which it allows."""
    for kind in (int, float, _numbers):
        try:
            return kind(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text


def add_command(
    commands: Commands, name: str, summary: str, example: str
) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  {example}\n\n{EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def add_settings(parser: argparse.ArgumentParser, flags: dict[str, str]) -> argparse._ArgumentGroup:
    """Estimator settings. One that is not given is absent, and the estimator's default holds."""
    group = parser.add_argument_group("method")
    for flag, text in (flags | {"seed": "the random seed (default 0)"}).items():
        name = {"seed": "random_state", "members": "n_members", "components": "n_components"}.get(
            flag, flag.replace("-", "_")
        )
        group.add_argument(
            f"--{flag}",
            dest=f"set_{name}",
            type=_setting,
            default=argparse.SUPPRESS,
            metavar="X",
            help=text,
        )
    return group


def add_running(parser: argparse.ArgumentParser, long: bool = False) -> None:
    group = parser.add_argument_group("running (on local threads, unless told otherwise)")
    group.add_argument("--json", action="store_true", help="print the result as JSON")
    group.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    group.add_argument(
        "--workers", type=int, metavar="N", help="start a local cluster of N processes"
    )
    group.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="use this Dask cluster (default: $DASK_SCHEDULER_ADDRESS)",
    )
    group.add_argument("--scheduler-file", metavar="FILE", help="read the address from this file")
    for flag, text in (
        ("ca-file", "the authority's certificate"),
        ("cert", "the client's certificate"),
        ("key", "the client's key"),
    ):
        group.add_argument(f"--tls-{flag}", metavar="FILE", help=text)
    if long:
        group.add_argument(
            "--checkpoint", metavar="DIR", help="keep finished chunks here, and resume from them"
        )
        group.add_argument(
            "--dry-run",
            action="store_true",
            help="print the tasks, the memory and any batch script",
        )
