"""Trees, and the stack of learners."""

from dratio._io.model_format.kinds import Kind
from dratio._methods.stack import additive, dense_shift, own
from dratio._methods.stack.coordinates import Coordinate
from dratio._methods.stack.kernel import KernelScore
from dratio._methods.stack.learner import Stack, StackRatio
from dratio._methods.stack.trees import TreeScore
from dratio._numerics.trees.forest import Forest

_FOREST = ("roots", "columns", "values", "lefts", "gaps_go_left", "level_starts", "level_sets")

KINDS = (
    Kind("stack-ratio", StackRatio, ("stack", "tilt", "shift")),
    Kind("stack", Stack, ("scores", "factors", "highest")),
    Kind("forest", Forest, _FOREST, build=lambda **arrays: Forest(**arrays).require_sound()),
    Kind("tree-score", TreeScore, ("columns", "recoded", "forest", "rest")),
    Kind("additive-score", additive.Additive, ("intercept", "terms")),
    Kind("curve", Coordinate, ("column", "knots", "values", "at_gaps")),
    Kind("level-effects", additive.Effects, ("column", "values")),
    Kind("category-pair", additive.Pair, ("columns", "levels")),
    Kind("pair-effects", additive.PairEffects, ("pair", "values")),
    Kind("product", additive.Product, ("first", "second")),
    Kind("gap-effect", additive.GapEffect, ("column", "value")),
    Kind("kernel-score", KernelScore, ("inputs", "metric", "bases", "coefficients", "rest")),
    Kind("scaled-features", dense_shift.Scaled, ("layout", "warp", "center", "scale")),
    Kind("linear", dense_shift.Linear, ("coefficients",)),
    Kind("dense-score", dense_shift.DenseScore, ("features", "model", "intercept")),
    Kind("log-of-ratio", own.LogOf, ("fit",)),
)
