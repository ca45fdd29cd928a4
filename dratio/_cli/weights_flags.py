"""The flags of `dratio weights`."""

import argparse

from dratio._cli import reading_flags
from dratio._cli.grammar import DATA, TABLE_OUT, Commands, add_command, add_running, add_settings
from dratio._core.registry import METHODS


def add(commands: Commands) -> None:
    example = (
        "dratio weights respondents.csv 'population/*.parquet' -o weights.csv --report report.html"
    )
    parser = add_command(
        commands, "weights", "weight a source sample so that it stands for a target", example
    )
    parser.add_argument("source", help=f"the sample to weight: {DATA}")
    target = parser.add_argument(
        "target",
        metavar="[target]",
        help="the population, likewise, or a model from 'dratio kde'; not needed with --margins",
    )
    target.required = False  # With nargs="?", a target that follows a flag would be refused.
    parser.add_argument(
        "--margins", metavar="FILE", help="margins to meet: a table of variable, level and value"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help=f"the weights: {TABLE_OUT}"
    )
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")
    parser.add_argument("--model", metavar="FILE", help="also save the model, for 'dratio predict'")
    parser.add_argument(
        "--no-rows", action="store_true", help="save it small, with no row of the data"
    )
    parser.add_argument(
        "--total", type=float, metavar="N", help="write weights that sum to N, not with a mean of 1"
    )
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
    either = reading.add_mutually_exclusive_group()
    either.add_argument("--target-weight", metavar="NAME", help="the target's")
    either.add_argument(
        "--target-counts", metavar="NAME", help="the target's rows are cells, with these counts"
    )
    groups = parser.add_argument_group("groups")
    groups.add_argument(
        "--by", action="extend", nargs="+", metavar="NAME", help="weight each group on its own"
    )
    groups.add_argument(
        "--merge-levels", action="store_true", help="merge a level that a group lacks into the next"
    )
    groups.add_argument(
        "--scale-to-target", action="store_true", help="give each group its share of the target"
    )
    replicates = parser.add_argument_group("replicate weights")
    replicates.add_argument(
        "--replicates",
        type=int,
        metavar="N",
        help="also write N bootstrap replicates of the weight",
    )
    replicates.add_argument(
        "--cluster", metavar="NAME", dest="clusters", help="the source's column of clusters"
    )
    replicates.add_argument("--strata", metavar="NAME", help="its column of strata")
    add_method(parser)
    add_running(parser, long=True)


def add_method(parser: argparse.ArgumentParser) -> None:
    method = add_settings(
        parser,
        {
            "min-ess": "the best balance that keeps this share of effective sample size",
            "balance-tol": "how many standard deviations a matched mean may be off; "
            "auto loosens only what conflicts",
            "max-weight": "the cap on the ratio: a number, auto or none",
            "max-rows": "of auto and classifier: the most rows a side to learn from",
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
        "--weight-bounds",
        nargs="+",
        metavar="X",
        help="the lowest and the highest weight, as multiples of the mean: 0.3 5",
    )
    method.add_argument(
        "--method",
        choices=list(METHODS),
        default="auto",
        help="the estimator (default auto: DensityRatio, or KMM with an option of KMM's)",
    )
    method.add_argument(
        "--learners",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="of auto: any of trees, additive, kernel, kmm and linear",
    )
    method.add_argument(
        "--paper", action="store_true", help="start from the ensemble paper's settings"
    )
