"""The flags of `dratio weights`."""

import argparse

from dratio._cli import grammar, reading_flags
from dratio._cli.grammar import DATA, TABLE_OUT, Commands, add_options
from dratio._core.registry import METHODS

_FILES = {
    "--margins FILE": "margins to meet: a table of variable, level and value",
    "--report FILE": "also write an HTML report",
    "--model FILE": "also save the model, for 'dratio predict'",
    "--total X": "write weights that sum to X, not with a mean of 1",
}
_MODEL_ROWS = {
    "--keep-rows": "keep each row's weight and random rows of both samples in the model",
    "--no-rows": "keep no row of the data in it (default)",
}
_SOURCE_COLUMNS = {
    "--id NAME ...": "write only these columns beside the weight, and do not fit on them",
    "--source-weight NAME": "the source's column of design weights",
}
_TARGET_COLUMNS = {
    "--target-weight NAME": "the target's design weights, or none if each row is one person",
    "--target-counts NAME": "the target's rows are cells, with these counts",
}
_GROUPS = {
    "--by NAME ...": "weight each group on its own",
    "--merge-levels": "merge a level that a group lacks into the next",
}
_OF_AUTO = {
    "--given NAME ...": "weight on the other columns given these, which keep their distribution",
    "--n-variations N": "also write the weights of N refits to resampled rows",
}
TARGET_DESIGN = {
    "--target-cluster NAME": "the clusters of a target that is a survey",
    "--target-strata NAME": "its strata",
}
DESIGN = {
    "--fpc NAME": "the column of each stratum's clusters, or rows, in the population",
    **TARGET_DESIGN,
}
_SETTINGS = {
    "min-ess": "the best balance that keeps this share of effective sample size",
    "balance-tol": "how many standard deviations a matched mean may be off; "
    "auto loosens only what conflicts",
    "max-weight": "the cap on the ratio: a number or none; for KMM also auto",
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
}
_PRESETS = {
    "--learners NAME ...": "of auto: any of trees, additive, kernel and linear",
    "--paper": "KMM, or --method ensemble-kmm, with the ensemble paper's settings",
}


def add(commands: Commands) -> None:
    parser = grammar.add_command(
        commands,
        "weights",
        "weight a source sample so that it stands for a target",
        "dratio weights respondents.csv 'population/*.parquet' -o weights.csv --report report.html",
    )
    parser.add_argument("source", help=f"the sample to weight: {DATA}")
    text = "the population, likewise, or a model from 'dratio kde'; not needed with --margins"
    # With nargs="?", a target that follows a flag would be refused.
    parser.add_argument("target", metavar="[target]", help=text).required = False
    grammar.add_output(parser, f"the weights: {TABLE_OUT}")
    add_options(parser, _FILES)
    add_options(parser.add_mutually_exclusive_group(), _MODEL_ROWS)
    add_options(reading := reading_flags.add(parser), _SOURCE_COLUMNS)
    add_options(reading.add_mutually_exclusive_group(), _TARGET_COLUMNS)
    add_options(groups := parser.add_argument_group("groups"), _GROUPS)
    text = "give each group its share of the target (default: if the target states it)"
    groups.add_argument("--scale-to-target", action=argparse.BooleanOptionalAction, help=text)
    design = parser.add_argument_group("replicate weights")
    add_options(design, {"--replicates N": "also write N bootstrap replicates of the weight"})
    design.add_argument("--cluster", metavar="NAME", dest="clusters", help="the source's clusters")
    add_options(design, {"--strata NAME": "the source's strata"} | DESIGN)
    add_options(parser.add_argument_group("a conditional ratio, and the fit's own error"), _OF_AUTO)
    add_method(parser)
    grammar.add_running(parser, long=True)


def add_method(parser: argparse.ArgumentParser) -> None:
    method = grammar.add_settings(parser, _SETTINGS)
    text = "make these columns' means exact, or with no names all"
    method.add_argument("--match-means", action="extend", nargs="*", metavar="NAME", help=text)
    text = "the lowest and the highest weight, as multiples of the mean: 0.3 5"
    method.add_argument("--weight-bounds", nargs="+", metavar="X", help=text)
    text = "the estimator (default auto, which is DensityRatio)"
    method.add_argument("--method", choices=list(METHODS), default="auto", help=text)
    add_options(method, _PRESETS)
