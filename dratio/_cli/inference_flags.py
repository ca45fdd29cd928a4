"""The flags of `dratio estimate` and `dratio effect`."""

import argparse

from dratio._cli import reading_flags, weights_flags
from dratio._cli.grammar import DATA, Commands, add_command, add_running


def _add_names(
    group: argparse._ArgumentGroup, flag: str, text: str, required: bool = False
) -> None:
    group.add_argument(
        flag, action="extend", nargs="+", metavar="NAME", required=required, help=text
    )


def _add_question(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="also write the table: .csv, .xlsx, .parquet, ..."
    )
    parser.add_argument(
        "--write-weights", metavar="FILE", help="also write the rows, each with its weight"
    )
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")
    group = parser.add_argument_group("question")
    _add_names(group, "--outcome", "numbers give means, and text gives shares", required=True)
    _add_names(group, "--by", "answer for each group of these columns")
    group.add_argument(
        "--level", type=float, default=0.95, metavar="X", help="of the intervals (default 0.95)"
    )
    return group


def _add_design(parser: argparse.ArgumentParser, *weight_flags: str) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("sampling design")
    group.add_argument(*weight_flags, metavar="NAME", help="the sample's column of design weights")
    group.add_argument("--cluster", metavar="NAME", dest="clusters", help="its column of clusters")
    group.add_argument("--strata", metavar="NAME", help="its column of strata")
    return group


def _add_estimate(commands: Commands) -> None:
    parser = add_command(
        commands,
        "estimate",
        "estimate a target's means or shares from a source sample, with intervals",
        "dratio estimate respondents.csv census.parquet --outcome income vote --by region",
    )
    parser.add_argument("source", help=f"the sample with the outcomes: {DATA}")
    target = parser.add_argument(
        "target",
        metavar="[target]",
        help="the population, likewise; not needed with --margins, --model or --source-weight",
    )
    target.required = False  # With nargs="?", a target that follows a flag would be refused.
    question = _add_question(parser)
    _add_names(question, "--banner", "set the total and these columns' groups side by side")
    question.add_argument(
        "--statistic", default="mean", metavar="X", help="mean, total, median or a quantile: 0.9"
    )
    question.add_argument(
        "--versus", nargs="+", metavar="VALUE", help="give each group of --by less this one"
    )
    question.add_argument(
        "--labelled", metavar="FILE", help="random rows of the target that have the outcome"
    )
    parser.add_argument(
        "--model", "--weighter", metavar="FILE", help="use the weights that 'dratio weights' saved"
    )
    design = _add_design(parser, "--source-weight")
    either = design.add_mutually_exclusive_group()
    either.add_argument("--target-weight", metavar="NAME", help="the target's design weights")
    either.add_argument(
        "--target-counts", metavar="NAME", help="the target's rows are cells, with these counts"
    )
    design.add_argument(
        "--margins", metavar="FILE", help="the target's margins: a table of variable, level, value"
    )
    reading_flags.add(
        parser
    ).description = "--missing drop answers for those who were asked a question, and is no code"
    weights_flags.add_method(parser)
    add_running(parser, long=True)


def _add_effect(commands: Commands) -> None:
    parser = add_command(
        commands,
        "effect",
        "estimate the effect of a binary treatment from observed rows",
        "dratio effect study.csv --treatment trained --outcome pay --estimand ATE",
    )
    parser.add_argument("data", help=f"the treated and untreated rows: {DATA}")
    question = _add_question(parser)
    question.add_argument(
        "--treatment", required=True, metavar="NAME", help="a column with two values"
    )
    question.add_argument(
        "--treated", metavar="VALUE", help="the one that marks the treated (default: 1, or yes)"
    )
    question.add_argument(
        "--estimand",
        type=str.upper,
        choices=["ATT", "ATE", "ATC", "ATO"],
        default="ATT",
        help="the effect on the treated (default), everyone, the untreated, or the overlap",
    )
    question.add_argument(
        "--scale",
        choices=["difference", "ratio", "odds_ratio"],
        default="difference",
        help="how the arms' means are compared",
    )
    _add_design(parser, "--weight", "--source-weight")
    reading_flags.add(parser)
    add_running(parser, long=True)


def add(commands: Commands) -> None:
    _add_estimate(commands)
    _add_effect(commands)
