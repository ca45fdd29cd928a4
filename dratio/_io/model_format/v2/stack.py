"""Trees, and the stack of learners."""

from dratio._io.model_format.kinds import Kind
from dratio._numerics.trees.forest import Forest

_FOREST = ("roots", "columns", "values", "lefts", "gaps_go_left", "level_starts", "level_sets")

KINDS = (Kind("forest", Forest, _FOREST, build=lambda **arrays: Forest(**arrays).require_sound()),)
