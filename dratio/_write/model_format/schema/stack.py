"""The schema of trees, and of the stack of learners."""

from dratio._learn import terms
from dratio._learn.rounds.cells import Cells
from dratio._learn.rounds.scores import Rules, RulesAndNetwork
from dratio._learn.stack import dense_shift, user_learner
from dratio._learn.stack.kernel import KernelScore
from dratio._learn.stack.stack import Stack, StackRatio
from dratio._learn.stack.trees import TreeScore
from dratio._numerics.network import Network
from dratio._numerics.trees.boxes import Boxes
from dratio._numerics.trees.forest import Forest
from dratio._write.model_format.kinds import Kind

_FOREST = ("roots", "columns", "values", "lefts", "gaps_go_left", "level_starts", "level_sets")


class _MissingEffect:
    """The effect of a missing value as format 2 stores it. It is opened as a curve."""


KINDS = (
    Kind("stack-ratio", StackRatio, ("stack", "tilt", "shift"), rules="shift"),
    Kind(
        "stack", Stack, ("scores", "factors", "highest"), rules="scores[n]; factors[n]; highest inf"
    ),
    Kind(
        "forest",
        Forest,
        _FOREST,
        build=lambda **arrays: Forest(**arrays).require_sound(),
        renamed={"gaps_go_left": "missing_go_left"},
        rules="roots[t] int; columns[n] int; values[n] inf; lefts[n] int; level_starts[s] int",
    ),
    Kind(
        "tree-score",
        TreeScore,
        ("columns", "recoded", "forest", "rest"),
        rules="columns[k] int >= 0",
    ),
    Kind("additive-score", terms.Additive, ("intercept", "terms"), rules="intercept"),
    Kind(
        "curve",
        terms.Curve,
        ("column", "knots", "values", "at_gaps"),
        rules="column >= 0; knots[n]; values[n]; at_gaps",
        renamed={"at_gaps": "at_missing"},
    ),
    Kind("level-effects", terms.Effects, ("column", "values"), rules="column >= 0; values[n]"),
    Kind("category-pair", terms.Pair, ("columns", "levels"), rules="columns >= 0; levels > 0"),
    Kind("pair-effects", terms.PairEffects, ("pair", "values"), rules="values[n]"),
    Kind("product", terms.Product, ("first", "second")),
    Kind("shape", terms.Shape, ("index", "knots", "values"), rules="knots[n]; values[n]"),
    Kind(
        "gap-effect",
        _MissingEffect,
        ("column", "value"),
        build=terms.Curve.of_missing,
        rules="column >= 0; value",
    ),
    Kind(
        "kernel-score",
        KernelScore,
        ("inputs", "metric", "bases", "coefficients", "rest"),
        rules="metric[d, k]; bases[n]; coefficients[n]",
    ),
    Kind(
        "scaled-features",
        dense_shift.Scaled,
        ("layout", "warp", "center", "scale"),
        rules="center[d]; scale[d] > 0",
    ),
    Kind("linear", dense_shift.Linear, ("coefficients",), rules="coefficients[d]"),
    Kind(
        "dense-score",
        dense_shift.DenseScore,
        ("features", "model", "intercept", "on_rows"),
        rules="intercept",
    ),
    Kind(
        "cells",
        Cells,
        ("columns", "cuts", "is_category"),
        rules="columns[k] int >= 0; cuts[k]; is_category[k] bool",
    ),
    Kind("boxes", Boxes, ("starts", "boundaries"), rules="starts[n] int; boundaries[b] int >= 0"),
    Kind(
        "network",
        Network,
        ("columns", "fixed", "width", "parameters"),
        rules="columns[k] int >= 0; fixed >= 0; width > 0; parameters[p]",
    ),
    Kind(
        "rules",
        Rules,
        ("cells", "rules", "heights"),
        rules="heights[rules.count]",
        holds=Rules.is_sound,
    ),
    Kind(
        "rules-and-network",
        RulesAndNetwork,
        ("cells", "rules", "heights", "network", "rest"),
        rules="heights[rules.count]",
        holds=RulesAndNetwork.is_sound,
    ),
    Kind("log-of-ratio", user_learner.LogOf, ("fit",)),
)
