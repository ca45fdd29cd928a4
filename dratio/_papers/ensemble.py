"""The ensemble over any learners: each gets the whole source and a part of the target."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dratio._core.errors import InputError, SolverError
from dratio._core.hashing import assign, row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Block, record
from dratio._data.dataset import Dataset, held
from dratio._data.encoding import Encoding
from dratio._engine.reduction import given
from dratio._engine.threads import inside_task
from dratio._learn.fits import Blend
from dratio._learn.learner import Learned, Learner, RatioFit
from dratio._papers import members
from dratio._papers.members import Member, MemberCount, MemberSolution

MEMBER_ROWS = 200_000

_Fits: TypeAlias = tuple[tuple[RatioFit | None, float], ...]
"""Each learner's fit and cap."""


@record
class Component:
    """One of the ensemble's estimators."""

    name: str
    learner: Learner[Any]
    seed: int


@record
class _Solver:
    parts: Sequence[Component]
    settings: Sequence[object]
    source: Block
    encoding: Encoding
    layout: Layout

    def summarise(self, block: Block) -> Block:
        return block

    def _fit(self, part: Component, settings: object, rows: Block) -> Learned:
        source = held(self.source, "source", self.encoding, self.layout, part.seed)
        target = held(rows, "target", self.encoding, self.layout, part.seed)
        try:
            with inside_task():
                return part.learner.fit_encoded(source, target, settings)
        except (InputError, SolverError) as error:
            raise members.Failure(part.name, error) from error

    def solve(self, rows: Block) -> MemberSolution[_Fits]:
        results = [self._fit(*pair, rows) for pair in zip(self.parts, self.settings, strict=True)]
        ratio = np.mean([result.ratio for result in results], axis=0)
        return MemberSolution(ratio, tuple((result.fit, result.cap) for result in results))


def _assigned(target: Dataset, count: int) -> list[Member[Block]]:
    sample = target.sample(MEMBER_ROWS)
    sample = sample.take(np.argsort(row_numbers(sample)))
    member = assign(row_numbers(sample), count, target.seed)
    weighted = target.effective_size() != target.count_rows()
    found = []
    for number in np.unique(member):
        part = sample.take(member == number)
        rows = Block(part.rows, part.weights if weighted else None)
        found.append(Member(int(number), rows.size, rows.mass, rows))
    return found


@record
class EnsembleLearner(Learner[Sequence[object]]):
    parts: Sequence[Component]
    count: MemberCount

    reads_codes = True

    def sample_size(self, source_rows: int | None) -> int:
        sizes = [part.learner.sample_size(source_rows) for part in self.parts]
        return max(*sizes, 0 if source_rows is None else MEMBER_ROWS)

    def worker_bytes(self, source_rows: int, width: int) -> int:
        return max(part.learner.worker_bytes(source_rows, width) for part in self.parts)

    def tune(self, source: Dataset, target: Dataset) -> Sequence[object]:
        if members.count(self.count, target) is not None:
            target.sample(MEMBER_ROWS)  # The largest sample first, so that one read draws them all.
        return [part.learner.tune_encoded(source, target) for part in self.parts]

    def fit(self, source: Dataset, target: Dataset, settings: Sequence[object]) -> Learned:
        fit = partial(self._fit, source, target, settings)
        return members.with_random_members(fit, self.count, target)

    def _fit(
        self, source: Dataset, target: Dataset, settings: Sequence[object], count: int | None
    ) -> Learned:
        solver = _Solver(self.parts, settings, source.collect(), source.encoding, source.layout)
        if count is None:
            fusion = members.fuse_chunks("member", given(solver), target)
        else:
            fusion = members.fuse_members("member", given(solver), _assigned(target, count))
        fits = [fit for report in fusion.reports for fit, _ in report.state if fit is not None]
        masses = np.repeat([report.mass for report in fusion.reports], len(self.parts))
        cap = max(cap for report in fusion.reports for _, cap in report.state)
        return Learned(
            ratio=np.minimum(fusion.ratio, cap),
            fit=Blend(tuple(fits), masses / masses.sum()) if len(fits) == len(masses) else None,
            attributes={"n_members": len(fusion.reports)},
            diagnostics=fusion.diagnostics() | {"weight_spread": ("row", np.sqrt(fusion.variance))},
            cap=cap,
        )
