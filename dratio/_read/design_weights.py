"""Design weights of any scale. Only their ratios matter, and 1e-200 squared is no float."""

from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task

from dratio._core.records import Array, Block
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._engine.run import run

_USUAL = 1e-30, 1e30


def usable(weights: Any) -> Array:
    """Bad weights count as 0 here. They are refused later, by a check that says where they are."""
    try:
        values = np.asarray(weights, float)
    except (TypeError, ValueError):
        return np.zeros(len(weights))
    return np.where(np.isfinite(values), values, 0.0)


def unit(largest: float) -> float:
    """What to divide the weights by. Those of a usual size stay as they are: they may be counts."""
    return 1.0 if largest == 0 or _USUAL[0] < largest < _USUAL[1] else largest


def _divided(weights: Any, divisor: float) -> Array:
    return np.asarray(weights, float) / divisor


def in_units(blocks: Blocks, divisor: float) -> Blocks:
    if divisor == 1 or blocks.weights is None:
        return blocks
    nodes = [Task(None, _divided, node, DataNode(None, divisor)) for node in blocks.weights.nodes]
    return replace(blocks, weights=Chunks(nodes, blocks.weights.graph))


def _largest(_: None, block: Block) -> float:
    return float(np.abs(usable(block.rows)).max())


def rescaled(blocks: Blocks) -> Blocks:
    """Weights in Dask are looked at in full only if those of the first chunk are unusual."""
    if blocks.weights is None:
        return blocks
    if blocks.weights.in_memory:
        sizes = [np.abs(usable(node.value)).max(initial=0.0) for node in blocks.weights.nodes]
        return in_units(blocks, unit(max(sizes, default=0.0)))
    reduction = Reduction("weights", given(None), _largest, max, unchanged)
    first = replace(blocks.weights, nodes=blocks.weights.nodes[:1])
    if (largest := run(Blocks(blocks.side, first), reduction)) and unit(largest) == 1:
        return blocks
    return in_units(blocks, unit(run(Blocks(blocks.side, blocks.weights), reduction) or 0.0))
