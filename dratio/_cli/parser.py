"""The command line's grammar. It imports nothing heavy, so that help is quick."""

import argparse

from dratio import __version__
from dratio._cli import density_flags, drift_flags, inference_flags, reading_flags, weights_flags
from dratio._cli.grammar import (
    DATA,
    EXIT_CODES,
    TABLE_OUT,
    Parser,
    add_command,
    add_running,
)

CLUSTER_FLAGS = ("scheduler", "scheduler_file", "tls_ca_file", "tls_cert", "tls_key", "workers")


def build() -> Parser:
    parser = Parser(
        prog="dratio",
        description="Weights that make a sample stand for the population that you care about.",
        epilog=f"example:\n  dratio weights sample.csv census.csv -o weights.csv\n\n{EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dratio {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parser.commands = commands
    add_running(
        add_command(
            commands,
            "demo",
            "reweight a biased sample of handwritten digits, on a local cluster",
            "dratio demo",
        )
    )
    weights_flags.add(commands)
    inference_flags.add(commands)
    drift_flags.add(commands)

    predict = add_command(
        commands,
        "predict",
        "give a saved model's ratio, or log density, at new rows",
        "dratio predict model.dratio new.csv -o ratios.csv",
    )
    predict.add_argument("model", help="from 'dratio weights --model' or 'dratio kde'")
    predict.add_argument("data", help=DATA)
    predict.add_argument("-o", "--output", required=True, metavar="OUT", help=TABLE_OUT)
    reading_flags.add(predict, choose=False).add_argument(
        "--id",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="write only these columns beside the result",
    )
    add_running(predict)
    density_flags.add(commands)

    run = add_command(
        commands,
        "run",
        "run the job that a TOML file describes",
        "dratio run job.toml --dry-run",
    )
    run.add_argument("job", help="the job file; docs/clusters.md gives its keys")
    add_running(run, long=True)
    return parser
