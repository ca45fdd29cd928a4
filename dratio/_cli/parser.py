"""The commands, and the smaller ones' flags. It imports nothing heavy, so that help is quick."""

import argparse

from dratio import __version__
from dratio._cli import (
    drift_flags,
    grammar,
    inference_flags,
    judging_flags,
    reading_flags,
    weights_flags,
)
from dratio._cli.grammar import DATA, Commands, add_command, add_options, add_output, add_running

CLUSTER_FLAGS = ("scheduler", "scheduler_file", "tls_ca_file", "tls_cert", "tls_key", "workers")
_KDE_SIZE = {
    "components": "the largest number of kernels to keep (default 200)",
    "bandwidth": "the kernels' width: scott, silverman, cv, auto (tuned for the number of "
    "kernels), a number, or one number for each column, with commas between",
}
_KDE_METHOD = {
    "tol": "take the smallest model within this relative L2 error of the full estimate",
    "max-kl": "take the smallest model within this KL divergence of the full estimate",
    "centers": "where the kernels may lie: free, or rows to keep them on rows of the data",
    "method": "what to minimise: auto (the L2 distance to the full estimate), or ise or kfs, the "
    "published objectives in docs/sparse-kde.md",
    "penalty": "the sparsity penalty of --method ise or kfs: l1, l2 or l0",
    "alpha": "the penalty's strength",
}


def _add_predict(commands: Commands) -> None:
    summary = "give a saved model's ratio, or log density, at new rows"
    example = "dratio predict model.dratio new.csv -o ratios.csv"
    parser = add_command(commands, "predict", summary, example)
    parser.add_argument("model", help="a model saved by 'dratio weights --model' or 'dratio kde'")
    parser.add_argument("data", help=DATA)
    add_output(parser, grammar.TABLE_OUT)
    reading = reading_flags.add(parser, choose=False)
    add_options(reading, {"--id NAME ...": "write only these columns beside the result"})
    add_running(parser)


def _add_kde(commands: Commands) -> None:
    summary = "condense a sample into a sparse kernel density estimate"
    example = "dratio kde 'cells/*.fcs' -o cells.dratio --components 500"
    parser = add_command(commands, "kde", summary, example)
    parser.add_argument("data", help=DATA)
    add_output(parser, "where to save the model; a .csv, .tsv or .parquet file gets its centres")
    reading = reading_flags.add(parser)
    add_options(reading, {"--weight NAME": "the column of design weights"})
    add_options(reading, {"--counts NAME": "the column of counts, if each row stands for several"})
    grammar.add_settings(parser, _KDE_SIZE | _KDE_METHOD)
    add_running(parser, long=True)


def _add_compare(commands: Commands) -> None:
    summary = "give the KL divergence between every two samples"
    example = "dratio compare patients/*.fcs --arcsinh 150 -o kl.csv --plot map.png"
    parser = add_command(commands, "compare", summary, example)
    parser.add_argument("samples", nargs="+", help="files of data, or models from 'dratio kde'")
    add_output(parser, "write the matrix of divergences: .csv, .tsv or .parquet", required=False)
    add_options(parser, {"--plot FILE": "draw a map of the samples: .png, .svg or .pdf"})
    reading = reading_flags.add(parser)
    add_options(reading, {"--arcsinh X": "take arcsinh(value / X) first, as in cytometry"})
    text = (
        "ratio (default) learns density ratios; kde compares sparse kernel density estimates, "
        "and is implied by saved models, --components or --bandwidth"
    )
    method = grammar.add_settings(parser, _KDE_SIZE)
    method.add_argument("--method", choices=["ratio", "kde"], help=text)
    add_running(parser)


def build() -> grammar.Parser:
    example = "dratio weights sample.csv census.csv -o weights.csv"
    parser = grammar.Parser(
        prog="dratio",
        description="Weights that make a sample stand for the population that you care about.",
        epilog=f"example:\n  {example}\n\n{grammar.EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"dratio {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parser.commands = commands
    summary = "reweight a biased sample of handwritten digits, on a local cluster"
    add_running(add_command(commands, "demo", summary, "dratio demo"))
    for module in (weights_flags, inference_flags, drift_flags, judging_flags):
        module.add(commands)
    for add in (_add_predict, _add_kde, _add_compare):
        add(commands)
    summary = "run the job that a TOML file describes"
    run = add_command(commands, "run", summary, "dratio run job.toml --dry-run")
    run.add_argument("job", help="the job file; docs/clusters.md gives its keys")
    add_running(run, long=True)
    return parser
