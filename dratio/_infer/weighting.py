"""The weights behind an answer, with their verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dratio._checks.checks import Checks
from dratio._checks.diagnostics import check
from dratio._checks.summary import summarise
from dratio._checks.verdict import Concern, Doubt, decide, worst
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.problem import Problem
from dratio._learn.fit import Settings, fit

_UNCHECKED = Concern(
    Doubt.UNCHECKED,
    "No target was given, so nothing shows that the weighted rows stand for the population.",
)


@dataclass(frozen=True)
class Weighting:
    weights: Array
    """A weight for every row of the table."""
    verdict: str = "no shift"
    concerns: tuple[str, ...] = ()
    checks: Checks | None = None
    """The checks of the one fit that gave the weights, if there was one."""

    @classmethod
    def fitted(cls, problem: Problem, settings: Settings, rows: Array | None = None) -> "Weighting":
        """If the problem's source is a part of the table, the mask `rows` says which."""
        found = fit(problem, settings)
        checks, weights = check(problem, found, settings), found.values
        if rows is not None:
            weights = np.zeros(len(rows))
            weights[rows] = found.values
        summary = summarise(checks)
        return cls(weights, summary.verdict, summary.concerns, checks)

    def doubted(self, concerns: Iterable[Concern]) -> "Weighting":
        concerns = list(concerns)
        messages = dict.fromkeys([*self.concerns, *(concern.message for concern in concerns)])
        return replace(self, verdict=decide(concerns, self.verdict), concerns=tuple(messages))


class Weightings:
    """The weights of all the source's rows, and of those that have some outcome.

    Each set of rows is fitted once. `given` are weights that exist already, and `covariates` the
    columns that they were made from. Without them or a target, the design weights serve.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        given: Weighting | None = None,
        covariates: Dataset | None = None,
    ) -> None:
        self.problem, self.settings = problem, settings
        self._covariates = covariates or problem.source
        self.design_weights = np.broadcast_to(1.0, problem.source.count_rows())  # Takes no memory.
        if self._covariates.weighted:
            self.design_weights = self._covariates.design_weights()
        if given is None and not problem.has_target:
            as_given = (
                self.design_weights * problem.source.moments().mass / len(self.design_weights)
            )
            given = Weighting(as_given, "good").doubted([_UNCHECKED])
        self._given = given
        self._found: dict[bytes, Weighting] = {} if given is None else {b"": given}

    @property
    def covariates(self) -> list[str]:
        """The user's names for the columns that the weights were made from."""
        if self._covariates is self.problem.source:
            return self.problem.covariates
        return list(dict.fromkeys(self._covariates.encoding.column_origins()))

    def _fitted(self, rows: Array | None) -> Weighting:
        problem, given = self.problem, self._given
        if rows is None:
            return Weighting.fitted(problem, self.settings)
        if given is None:
            return Weighting.fitted(problem.among(rows), self.settings, rows)
        if not problem.has_covariates:
            return replace(given, weights=given.weights * rows)
        # The given weights make the whole source stand for the target, so it serves as the target.
        source, is_raked = self._covariates, problem.target is None and problem.margins is not None
        target = None if is_raked else source.reweighted(given.weights, "target")
        problem = replace(problem, source=source, target=target).among(rows)
        found = Weighting.fitted(problem, self.settings, rows)
        concerns = tuple(dict.fromkeys(given.concerns + found.concerns))
        return replace(found, verdict=worst([given.verdict, found.verdict]), concerns=concerns)

    def of(self, rows: Array | None = None) -> Weighting:
        """Weights by which the rows in this mask, or all rows, stand for the target."""
        counted = (self.design_weights if self._given is None else self._given.weights) != 0
        rows = None if rows is None or rows[counted].all() else rows & counted
        if (name := b"" if rows is None else np.packbits(rows).tobytes()) not in self._found:
            self._found[name] = self._fitted(rows)
        unweighted = (Concern(Doubt.UNCHECKED_COLUMN, line) for line in self.problem.unweighted)
        return self._found[name].doubted(unweighted)
