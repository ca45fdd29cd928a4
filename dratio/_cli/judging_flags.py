"""The flags of `dratio divergence`, `dratio closure` and `dratio novelty`."""

import argparse

from dratio._cli import reading_flags
from dratio._cli.grammar import (
    DATA,
    Commands,
    add_command,
    add_options,
    add_output,
    add_running,
    add_settings,
)

_WEIGHTS = {
    "--source-weight NAME": "the source's column of design weights",
    "--target-weight NAME": "the target's column of design weights, or none if it has none",
    "--target-counts NAME": "the target's column of counts, if it is a table of cells",
}


def _add_samples(parser: argparse.ArgumentParser, source: str, target: str) -> None:
    parser.add_argument("source", help=f"{source}: {DATA}")
    parser.add_argument("target", help=f"{target}, given in the same way")
    add_options(reading_flags.add(parser), _WEIGHTS)


def _add_divergence(commands: Commands) -> None:
    summary = "measure how far a target is from a source, with intervals"
    parser = add_command(commands, "divergence", summary, "dratio divergence train.csv live.csv")
    _add_samples(parser, "the sample to measure from", "the sample to measure")
    add_output(parser, "also write the table", required=False)
    parser.add_argument(
        "--level",
        type=float,
        default=0.95,
        metavar="X",
        help="the intervals' confidence level (default 0.95)",
    )
    add_settings(parser, {})
    add_running(parser, long=True)


def _add_closure(commands: Commands) -> None:
    summary = "check a saved model's weights on rows that its fit never saw"
    example = (
        "dratio closure model.dratio other_simulation.root other_data.root --report closure.html"
    )
    parser = add_command(commands, "closure", summary, example)
    parser.add_argument("model", help="a model saved by 'dratio weights --model'")
    _add_samples(parser, "other rows of the source", "other rows of the target")
    add_options(parser, {"--report FILE": "also write an HTML report, with histograms and ratios"})
    add_running(parser)


def _add_novelty(commands: Commands) -> None:
    summary = "score each new row for how unlike a reference sample it is, with a p-value"
    example = "dratio novelty train.parquet today.parquet -o scores.csv"
    parser = add_command(commands, "novelty", summary, example)
    parser.add_argument("reference", help=f"the usual rows: {DATA}")
    parser.add_argument("data", help="the new rows, given in the same way")
    add_output(parser, "the new rows with score and p_value: .csv, .parquet or another table")
    text = "write only these columns beside the results, and do not score on them"
    add_options(reading_flags.add(parser), {"--id NAME ...": text})
    add_settings(parser, {})
    add_running(parser)


def add(commands: Commands) -> None:
    for each in (_add_novelty, _add_divergence, _add_closure):
        each(commands)
