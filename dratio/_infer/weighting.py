"""The weights behind an answer, with their verdict."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from dratio._checks.checks import Checks
from dratio._checks.diagnostics import check
from dratio._checks.overlap import WARNING_SHARE
from dratio._checks.summary import summarise
from dratio._checks.verdict import Concern, Doubt, decide, worst
from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.problem import Parts, Problem
from dratio._engine.indexing import name_of, placed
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
    part_verdicts: tuple[str, ...] = ()
    """The verdict on each of the problem's parts, if groups were weighted on their own."""
    of_whole: str = "no shift"
    """The verdict on the groups together as the whole target.

    It falls if a group has no weights.
    """

    @classmethod
    def fitted(
        cls,
        problem: Problem,
        settings: Settings,
        rows: Array | None = None,
        clusters: Array | None = None,
        target_rows: Array | None = None,
    ) -> "Weighting":
        """Fit weights to a problem, and check them.

        If the problem's source or target is only a part of the table, the masks `rows` and
        `target_rows` say which part. `clusters` has a value for each row of the table.
        """
        mine = clusters if clusters is None or rows is None else clusters[rows]
        theirs = None if clusters is None or target_rows is None else clusters[target_rows]
        found = fit(problem, settings)
        checks, weights = check(problem, found, settings, (mine, theirs)), found.values
        weights, summary = weights if rows is None else placed(rows, weights), summarise(checks)
        return cls(weights, summary.verdict, summary.concerns, checks)

    def doubted(self, concerns: Iterable[Concern]) -> "Weighting":
        concerns = list(concerns)
        messages = dict.fromkeys([*self.concerns, *(concern.message for concern in concerns)])
        own = tuple(decide(concerns, each) for each in self.part_verdicts)
        found = replace(self, verdict=decide(concerns, self.verdict), part_verdicts=own)
        return replace(found, concerns=tuple(messages))

    def verdict_on(self, rows: Array, parts: Parts | None) -> str:
        """The verdict on the weights of the rows in this mask."""
        if parts is None:
            return self.verdict
        pairs = zip(parts.each, self.part_verdicts, strict=True)
        own = [verdict for part, verdict in pairs if rows[part.rows].any()]
        is_one_part = len(own) == 1 and not rows.all()
        return worst(own if is_one_part else [*own, self.of_whole])

    def lacking(self, rows: int, message: str) -> "Weighting":
        """The same weighting, with a warning that this many rows are in groups without weights."""
        warn(message)
        is_many = rows >= WARNING_SHARE * len(self.weights)
        concern = Concern(Doubt.NO_OVERLAP if is_many else Doubt.IMBALANCE, message)
        of_whole = decide([concern], self.of_whole)
        return replace(self.doubted([concern]), part_verdicts=self.part_verdicts, of_whole=of_whole)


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

    def _fitted_in_parts(self, rows: Array, given: Weighting, parts: Parts) -> Weighting:
        """Weight each group's rows with an outcome to stand for that group, and keep its share."""
        weights, verdicts, concerns = np.zeros(len(rows)), [], list(given.concerns)
        errors: list[InputError] = []
        for part, verdict in zip(parts.each, given.part_verdicts, strict=True):
            before, own = given.weights[part.rows], rows[part.rows]
            alone = Weightings(part.problem, self.settings, Weighting(before, verdict))
            try:
                if np.count_nonzero(own) < 2:
                    raise InputError(
                        "A group that was weighted on its own has under two such rows."
                    )
                found = alone.of(own)
            except InputError as error:
                errors.append(error)
                found = Weighting(0 * before, verdict)
            weights[part.rows] = found.weights * before.sum() / (found.weights.sum() or 1.0)
            verdicts.append(found.verdict)
            concerns += found.concerns
        if len(errors) == len(parts.each):
            raise errors[0]
        verdict, said = worst([given.verdict, *verdicts]), tuple(dict.fromkeys(concerns))
        found = Weighting(weights, verdict, said, None, tuple(verdicts), given.of_whole)
        if not errors:
            return found
        lost = round(len(rows) * (1 - weights.sum() / given.weights.sum()))
        return found.lacking(
            lost,
            f"In {len(errors)} of {len(parts.each)} groups, the rows with an outcome cannot be "
            f"weighted to stand for the others, so those groups are left out. {errors[0]}",
        )

    def _fitted(self, rows: Array | None) -> Weighting:
        problem, given, clusters = self.problem, self._given, self.problem.design.fold_units
        if rows is None:
            return Weighting.fitted(problem, self.settings, None, clusters)
        if given is None:
            return Weighting.fitted(problem.among(rows), self.settings, rows, clusters)
        if problem.parts is not None:
            return self._fitted_in_parts(rows, given, problem.parts)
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
        rows = None if rows is None or (rows | ~counted).all() else rows & counted
        if (name := b"" if rows is None else name_of(rows)) not in self._found:
            self._found[name] = self._fitted(rows)
        unweighted = (Concern(Doubt.UNCHECKED_COLUMN, line) for line in self.problem.unweighted)
        return self._found[name].doubted(unweighted)
