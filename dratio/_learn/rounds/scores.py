"""What the rounds give: a sum of rules, by itself or beside a network."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix, record
from dratio._learn.rounds.cells import Cells
from dratio._learn.terms import Additive, Score
from dratio._numerics.network import Network
from dratio._numerics.trees.boxes import CELLS, Boxes


@record
class Rules(Score):
    cells: Cells
    rules: Boxes
    heights: Array

    def is_sound(self) -> bool:
        return self.rules.is_sound(len(self.cells.columns))

    def __call__(self, rows: Matrix) -> Array:
        return self.rules.total(self.cells(rows), self.heights)

    @classmethod
    def sum_of(cls, models: Sequence[tuple["Rules", float]]) -> "Rules":
        """The sum of these models, which have the same cells, times their factors. It keeps only
        the columns and the cuts that its rules use."""
        cells, boxes = models[0][0].cells, [model.rules for model, _ in models]
        sizes = np.concatenate([np.diff(each.starts) for each in boxes])
        columns, cuts = np.divmod(np.concatenate([each.boundaries for each in boxes]), CELLS)
        used, places = np.unique(columns, return_inverse=True)
        kept = [cells.cuts[k] for k in used]
        for place in np.flatnonzero(~cells.is_category[used]):
            is_inner = (places == place) & (cuts > 0) & (cuts <= len(kept[place]))
            edges, numbers = np.unique(cuts[is_inner], return_inverse=True)
            cuts[is_inner], kept[place] = numbers + 1, kept[place][edges - 1]
        return cls(
            Cells(cells.columns[used], tuple(kept), cells.is_category[used]),
            Boxes(np.append(0, np.cumsum(sizes)), CELLS * places + cuts),
            np.concatenate([factor * model.heights for model, factor in models]),
        )


@record
class RulesAndNetwork(Score):
    """The rules' sum and `rest` join the network's output ahead of its link."""

    cells: Cells
    rules: Boxes
    heights: Array
    network: Network
    rest: Additive = field(default_factory=Additive)

    def is_sound(self) -> bool:
        width = len(self.cells.columns)
        return self.rules.is_sound(width) and self.network.is_sound(width)

    def __call__(self, rows: Matrix) -> Array:
        out = np.empty(rows.shape[0])
        for span in spans(len(out), 2**16):
            cells = self.cells(rows[span])
            index = self.network.output(cells) + self.rules.total(cells, self.heights)
            out[span], _ = self.network.linked(index + self.rest(rows[span]))
        return out
