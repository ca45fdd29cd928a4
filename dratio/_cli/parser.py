"""The command line's grammar. It imports nothing heavy, so that help is quick."""

import argparse
from typing import NoReturn, TypeAlias

from dratio import __version__
from dratio._cli import reading_flags
from dratio._core.errors import InputError
from dratio._core.registry import METHODS

CLUSTER_FLAGS = ("scheduler", "scheduler_file", "tls_ca_file", "tls_cert", "tls_key", "workers")

_EXIT_CODES = """exit codes:
  0 done   2 bad input or usage   3 a solver failed   4 the cluster failed
  5 out of disk or memory, or another system error   130 interrupted"""
_DATA = "a file, folder, quoted glob or URL"
_TABLE_OUT = ".csv, .tsv, .parquet, .npy, .zarr or .nc"


_Commands: TypeAlias = "argparse._SubParsersAction[_Parser]"


class _Parser(argparse.ArgumentParser):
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


def _command(commands: _Commands, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog=f"example:\n  {example}\n\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _settings(parser: argparse.ArgumentParser, flags: dict[str, str]) -> argparse._ArgumentGroup:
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


def _running(parser: argparse.ArgumentParser, long: bool = False) -> None:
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


def _weights(commands: _Commands) -> None:
    example = (
        "dratio weights respondents.csv 'population/*.parquet' -o weights.csv --report report.html"
    )
    parser = _command(
        commands, "weights", "weight a source sample so that it stands for a target", example
    )
    parser.add_argument("source", help=f"the sample to weight: {_DATA}")
    parser.add_argument("target", help="the population, likewise; or a model from 'dratio kde'")
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help=f"the weights: {_TABLE_OUT}"
    )
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")
    parser.add_argument("--model", metavar="FILE", help="also save the model, for 'dratio predict'")
    reading = reading_flags.add(parser)
    reading.add_argument(
        "--id",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="write only these columns beside the weight, and do not fit on them",
    )
    reading.add_argument(
        "--source-weight", metavar="NAME", help="the source's column of design weights"
    )
    reading.add_argument("--target-weight", metavar="NAME", help="the target's")
    method = _settings(
        parser,
        {
            "min-ess": "the best balance that keeps this share of effective sample size",
            "max-weight": "the cap on the ratio: a number, auto or none",
            "members": "of ensemble-kmm (default: up to 20); 'none' for one a chunk",
            "bandwidth": "a number, auto or median",
            "alpha": "the penalty's strength, or auto",
            "penalty": "entropy, l2 or none",
            "kernel": "gaussian, laplacian, matern or matern52",
            "scale": "auto, range, std, robust, shift or none",
            "rank": "a number of landmarks, auto or none",
            "mean-tol": "how far the mean weight may be from 1",
            "solver": "auto, newton, active_set or osqp",
            "max-iter": "the solver's limit",
        },
    )
    method.add_argument(
        "--match-means",
        action="extend",
        nargs="*",
        metavar="NAME",
        help="make these columns' means exact, or with no names all",
    )
    method.add_argument(
        "--method", choices=list(METHODS), default="kmm", help="the estimator (default kmm)"
    )
    method.add_argument(
        "--paper", action="store_true", help="start from the ensemble paper's settings"
    )
    _running(parser, long=True)


def _densities(commands: _Commands) -> None:
    size = {
        "components": "the most kernels (default 200)",
        "bandwidth": "scott, silverman, cv, a number, or one a column",
    }
    parser = _command(
        commands,
        "kde",
        "condense a sample into a sparse kernel density estimate",
        "dratio kde 'cells/*.fcs' -o cells.dratio --components 500",
    )
    parser.add_argument("data", help=_DATA)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="the model; or .csv, .tsv or .parquet for its centres",
    )
    reading_flags.add(parser).add_argument(
        "--weight", metavar="NAME", help="the column of design weights"
    )
    poster = {
        "method": "auto, or the poster's ise or kfs",
        "penalty": "l1, l2 or l0, for ise and kfs",
        "alpha": "the penalty's strength",
    }
    _settings(
        parser,
        size
        | {
            "tol": "the relative L2 error to reach",
            "max-kl": "the KL divergence to reach",
            "centers": "free or rows",
        }
        | poster,
    )
    _running(parser, long=True)

    parser = _command(
        commands,
        "compare",
        "give the KL divergence between every two samples",
        "dratio compare patients/*.fcs --arcsinh 150 -o kl.csv --plot map.png",
    )
    parser.add_argument(
        "samples", nargs="+", help="data files or models from 'dratio kde'; each file is one sample"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="the matrix: .csv, .tsv or .parquet")
    parser.add_argument("--plot", metavar="FILE", help="a map of the samples: .png, .svg or .pdf")
    reading_flags.add(parser).add_argument(
        "--arcsinh", type=float, metavar="C", help="take arcsinh(x / C) first, as in cytometry"
    )
    _settings(parser, size)
    _running(parser)


def build() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dratio",
        description="Weights that make a sample stand for the population that you care about.",
        epilog=f"example:\n  dratio weights sample.csv census.csv -o weights.csv\n\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dratio {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _running(
        _command(
            commands,
            "demo",
            "reweight a biased sample of handwritten digits, on a local cluster",
            "dratio demo",
        )
    )
    _weights(commands)

    predict = _command(
        commands,
        "predict",
        "give a saved model's ratio, or log density, at new rows",
        "dratio predict model.dratio new.csv -o ratios.csv",
    )
    predict.add_argument("model", help="from 'dratio weights --model' or 'dratio kde'")
    predict.add_argument("data", help=_DATA)
    predict.add_argument("-o", "--output", required=True, metavar="OUT", help=_TABLE_OUT)
    reading_flags.add(predict, choose=False).add_argument(
        "--id",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="write only these columns beside the result",
    )
    _running(predict)
    _densities(commands)

    run = _command(
        commands,
        "run",
        "run the weights or kde job that a TOML file describes",
        "dratio run job.toml --dry-run",
    )
    run.add_argument("job", help="the job file; docs/clusters.md gives its keys")
    _running(run, long=True)
    return parser
