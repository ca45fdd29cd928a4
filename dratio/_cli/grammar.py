"""The parts that every command's flags are built from."""

import argparse
from typing import NoReturn, TypeAlias

from dratio._core.errors import InputError

EXIT_CODES = """exit codes:
  0 done   2 bad input or usage   3 a solver failed   4 the cluster failed
  5 out of disk or memory, or another system error   130 interrupted
  6 done, but some groups of --by have no weights   7 done, and drift was found
  8 done, but the verdict is unreliable"""
FAILED_GROUPS = 6
DRIFT_FOUND = 7
UNRELIABLE = 8
PARAMETERS = {"seed": "random_state", "members": "n_members", "components": "n_components"}
"""The estimators' names for some flags."""
DATA = "a file, folder, quoted glob or URL"
TABLE_OUT = ".csv, .tsv, .parquet, .xlsx, .sav, .dta, .root, .npy, .zarr or .nc"
_RUNNING = {
    "--json": "print the result as JSON",
    "--workers N": "start a local cluster of N processes",
    "--scheduler ADDRESS": "use this Dask cluster (default: $DASK_SCHEDULER_ADDRESS)",
    "--scheduler-file FILE": "read the scheduler's address from this file",
    "--tls-ca-file FILE": "the certificate authority's file, for a cluster with TLS",
    "--tls-cert FILE": "this client's TLS certificate",
    "--tls-key FILE": "this client's TLS key",
}
_LONG_RUNNING = {
    "--checkpoint DIR": "save finished work in this folder, and resume from it",
    "--dry-run": "run nothing, and print the job's tasks, memory and any batch script",
}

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
    """Parse a setting as a number, a list of numbers, None or a word. The estimator checks it."""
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


def add_options(group: argparse._ActionsContainer, options: dict[str, str]) -> None:
    """Add options, each written as in the help: "--json", "--report FILE" or "--id NAME ...".

    N stands for a whole number, and X for any number.
    """
    for usage, text in options.items():
        flag, *value = usage.split()
        if not value:
            group.add_argument(flag, action="store_true", help=text)
        elif value[-1] == "...":
            group.add_argument(flag, action="extend", nargs="+", metavar=value[0], help=text)
        else:
            kind = {"N": int, "X": float}.get(value[0], str)
            group.add_argument(flag, type=kind, metavar=value[0], help=text)


def add_output(parser: argparse.ArgumentParser, text: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar="OUT", help=text)


def add_settings(parser: argparse.ArgumentParser, flags: dict[str, str]) -> argparse._ArgumentGroup:
    """Add flags for an estimator's settings.

    One that is not given keeps the estimator's default.
    """
    group = parser.add_argument_group("method")
    for flag, text in (flags | {"seed": "the random seed (default 0)"}).items():
        group.add_argument(
            f"--{flag}",
            dest=f"set_{PARAMETERS.get(flag, flag.replace('-', '_'))}",
            type=_setting,
            default=argparse.SUPPRESS,
            metavar="X",
            help=text,
        )
    return group


def add_running(parser: argparse.ArgumentParser, long: bool = False) -> None:
    group = parser.add_argument_group("running (on local threads, unless told otherwise)")
    group.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    add_options(group, _RUNNING | (_LONG_RUNNING if long else {}))
