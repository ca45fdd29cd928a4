"""The flags of `dratio estimate` and `dratio effect`."""

import argparse

from dratio._cli import grammar, reading_flags, weights_flags
from dratio._cli.grammar import DATA, Commands, add_options

_FILES = {
    "--write-weights FILE": "also write the rows, each with its weight",
    "--report FILE": "also write an HTML report",
}
_OF_ESTIMATE = {
    "--banner NAME ...": "make a banner table, with the total and these columns' groups side by "
    "side",
    "--hide-missing": "leave out the groups whose value is missing",
    "--statistic WHAT": "mean (default), total, median, or a quantile such as 0.9",
    "--population X": "the population's size, for a total",
    "--versus VALUE ...": "give each group's difference from this group of --by, such as 2023 or "
    "wave=1",
    "--labelled FILE": "a random sample of the target in which the outcome is known",
}
_GROUPS = {
    "--weight-by NAME ...": "weight each group, such as a wave or a state, on its own",
    "--merge-levels": "if such a group has no rows of a level, merge that level with its neighbour",
}
_MARGINS = {"--margins FILE": "the target's margins: a table of variable, level and value"}
_TARGET_COLUMNS = {
    "--target-weight NAME": "the target's column of design weights, or none if it has none",
    "--target-counts NAME": "the target's column of counts, if it is a table of cells",
}


def _add_shared(parser: argparse.ArgumentParser, *weight: str) -> list[argparse._ArgumentGroup]:
    grammar.add_output(parser, "also write the table: .csv, .xlsx, .parquet, ...", required=False)
    add_options(parser, _FILES)
    question, design = map(parser.add_argument_group, ("question", "sampling design"))
    text = "the outcome columns: numbers give means, and text gives shares"
    question.add_argument("--outcome", action="extend", nargs="+", required=True, help=text)
    add_options(question, {"--by NAME ...": "answer for each group of these columns"})
    add_options(question, {"--level X": "the intervals' confidence level (default 0.95)"})
    design.add_argument(*weight, metavar="NAME", help="the sample's column of design weights")
    design.add_argument(
        "--cluster",
        metavar="NAME",
        dest="clusters",
        help="the sample's column of clusters, such as schools",
    )
    add_options(design, {"--strata NAME": "the sample's column of strata"})
    parser.set_defaults(level=0.95)
    return [question, design, reading_flags.add(parser)]


def _add_estimate(commands: Commands) -> None:
    parser = grammar.add_command(
        commands,
        "estimate",
        "estimate a target's means or shares from a source sample, with intervals",
        "dratio estimate respondents.csv census.parquet --outcome income vote --by region",
    )
    parser.add_argument("source", help=f"the sample with the outcomes: {DATA}")
    text = (
        "the population, given in the same way; not needed with --margins, --model or "
        "--source-weight"
    )
    # With nargs="?", a target that follows a flag would be refused.
    parser.add_argument("target", metavar="[target]", help=text).required = False
    question, design, reading = _add_shared(parser, "--source-weight")
    add_options(question, _OF_ESTIMATE)
    parser.set_defaults(statistic="mean")
    text = "use the weights of a model saved by 'dratio weights --model'"
    parser.add_argument("--model", metavar="FILE", help=text)
    add_options(design.add_mutually_exclusive_group(), _TARGET_COLUMNS)
    add_options(design, weights_flags.DESIGN)
    add_options(parser.add_argument_group("groups"), _GROUPS)
    add_options(design, _MARGINS)
    reading.description = (
        "Give --missing the word drop to leave out rows with no outcome, as for a\n"
        "question that only some were asked."
    )
    weights_flags.add_method(parser)
    grammar.add_running(parser, long=True)


def _add_effect(commands: Commands) -> None:
    parser = grammar.add_command(
        commands,
        "effect",
        "estimate the effect of a binary treatment from observed rows",
        "dratio effect study.csv --treatment trained --outcome pay --estimand ATE",
    )
    parser.add_argument("data", help=f"the treated and untreated rows: {DATA}")
    question = _add_shared(parser, "--weight", "--source-weight")[0]
    question.add_argument(
        "--treatment",
        required=True,
        metavar="NAME",
        help="the column of the treatment, which has two values",
    )
    add_options(
        question,
        {"--treated VALUE": "the value that marks the treated (default: 1, true, yes or treated)"},
    )
    text = (
        "the effect on the treated (ATT, the default), on everyone (ATE), on the untreated "
        "(ATC), or on those who could be in either arm (ATO)"
    )
    estimands, scales = ["ATT", "ATE", "ATC", "ATO"], ["difference", "ratio", "odds_ratio"]
    question.add_argument("--estimand", type=str.upper, choices=estimands, help=text)
    text = "how the two arms' means are compared (default difference)"
    question.add_argument("--scale", choices=scales, default="difference", help=text)
    target = parser.add_argument_group("the effect in another population")
    add_options(
        target, {"--target FILE": "that population's rows, or its table of counts"} | _MARGINS
    )
    add_options(target.add_mutually_exclusive_group(), _TARGET_COLUMNS)
    add_options(target, weights_flags.TARGET_DESIGN)
    grammar.add_settings(parser, {})
    grammar.add_running(parser, long=True)


def add(commands: Commands) -> None:
    _add_estimate(commands)
    _add_effect(commands)
