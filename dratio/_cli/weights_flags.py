"""The flags of `dratio weights`."""

import argparse

from dratio._cli import grammar, reading_flags
from dratio._cli.grammar import DATA, TABLE_OUT, Commands, add_options
from dratio._core.registry import METHODS

_FILES = {
    "--margins FILE": "margins to meet: a table of variable, level and value",
    "--report FILE": "also write an HTML report",
    "--model FILE": "also save the model, for 'dratio predict'",
    "--total X": "scale the weights to sum to X (default: to a mean of 1)",
}
_MODEL_ROWS = {
    "--keep-rows": "save each row's weight and random rows of both samples in the model, which "
    "reports and intervals need",
    "--no-rows": "save no row of the data in the model (default)",
}
_SOURCE_COLUMNS = {
    "--id NAME ...": "write only these columns beside the weight, and do not fit on them",
    "--source-weight NAME": "the source's column of design weights",
}
_TARGET_COLUMNS = {
    "--target-weight NAME": "the target's column of design weights, or none if it has none",
    "--target-counts NAME": "the target's column of counts, if it is a table of cells",
}
_GROUPS = {
    "--by NAME ...": "weight each group of these columns, such as a state, on its own",
    "--merge-levels": "if a group has no rows of a level, merge that level with its neighbour",
}
_OF_AUTO = {
    "--given NAME ...": "keep the source's distribution of these columns, and match the other "
    "columns at each of their values",
    "--n-variations N": "also write the weights of N refits to resampled rows, whose spread "
    "shows the fit's own error",
}
TARGET_DESIGN = {
    "--target-cluster NAME": "the target's column of clusters, if it is a survey",
    "--target-strata NAME": "the target's column of strata, if it is a survey",
}
DESIGN = {
    "--fpc NAME": "for the finite-population correction, the column that gives the number of "
    "clusters, or else of rows, in each stratum's population",
    **TARGET_DESIGN,
}
_SETTINGS = {
    "min-ess": "keep the effective sample size above this share of the rows, such as 0.5",
    "balance-tol": "how many standard deviations a matched mean may be off; auto loosens only "
    "the means or margins that conflict",
    "max-weight": "the cap on the ratio: a number or none; for KMM also auto",
    "max-rows": "the most rows of each sample to learn from, for --method auto or classifier",
    "members": "the number of members of --method ensemble-kmm (default: up to 20); none makes "
    "one for each chunk of the target",
    "bandwidth": "the kernel's width: a number, auto or median",
    "alpha": "a kernel method's penalty strength: a number or auto",
    "penalty": "KMM's penalty on uneven weights: entropy, l2 or none",
    "kernel": "KMM's kernel: gaussian, laplacian, matern or matern52",
    "scale": "how a kernel method scales the columns: auto, range, std, robust, shift or none",
    "rank": "the rank of KMM's kernel approximation: a number, auto, or none for exact",
    "mean-tol": "how far KMM's mean weight may be from 1",
    "solver": "KMM's solver: auto, newton, active_set or osqp",
    "max-iter": "the most iterations of KMM's solver",
}
_PRESETS = {
    "--learners NAME ...": "the learners of --method auto: any of trees, additive, kernel and "
    "linear",
    "--paper": "run KMM, or --method ensemble-kmm, with the settings of the ensemble KMM paper",
}


def add(commands: Commands) -> None:
    parser = grammar.add_command(
        commands,
        "weights",
        "weight a source sample so that it stands for a target",
        "dratio weights respondents.csv 'population/*.parquet' -o weights.csv --report report.html",
    )
    parser.add_argument("source", help=f"the sample to weight: {DATA}")
    text = (
        "the population, given in the same way, or a model from 'dratio kde'; not needed with "
        "--margins"
    )
    # With nargs="?", a target that follows a flag would be refused.
    parser.add_argument("target", metavar="[target]", help=text).required = False
    grammar.add_output(
        parser,
        f"where to write the weights: {TABLE_OUT}; a name that ends in a slash makes a folder of "
        "Parquet files",
    )
    add_options(parser, _FILES)
    add_options(parser.add_mutually_exclusive_group(), _MODEL_ROWS)
    add_options(reading := reading_flags.add(parser), _SOURCE_COLUMNS)
    add_options(reading.add_mutually_exclusive_group(), _TARGET_COLUMNS)
    add_options(groups := parser.add_argument_group("groups"), _GROUPS)
    text = "give each group its share of the target (default: if the target states it)"
    groups.add_argument("--scale-to-target", action=argparse.BooleanOptionalAction, help=text)
    design = parser.add_argument_group("replicate weights")
    add_options(design, {"--replicates N": "also write N bootstrap replicates of the weight"})
    design.add_argument(
        "--cluster", metavar="NAME", dest="clusters", help="the source's column of clusters"
    )
    add_options(design, {"--strata NAME": "the source's column of strata"} | DESIGN)
    add_options(
        parser.add_argument_group("conditional weights and variations (for --method auto)"),
        _OF_AUTO,
    )
    add_method(parser)
    grammar.add_running(parser, long=True)


def add_method(parser: argparse.ArgumentParser) -> None:
    method = grammar.add_settings(parser, _SETTINGS)
    text = "match these columns' means exactly; with no names, those of all columns"
    method.add_argument("--match-means", action="extend", nargs="*", metavar="NAME", help=text)
    text = "the lowest and the highest weight, as multiples of the mean, such as 0.3 5"
    method.add_argument("--weight-bounds", nargs="+", metavar="X", help=text)
    text = "the estimator; the default, auto, combines several learners (DensityRatio)"
    method.add_argument("--method", choices=list(METHODS), default="auto", help=text)
    add_options(method, _PRESETS)
