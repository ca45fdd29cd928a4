"""The checks that every fitted density-ratio estimator offers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.inputs.sample import Sample
from dratio._data.targets.target import Target
from dratio._diagnostics import concerns, dataset, findings, shift_test, variables
from dratio._diagnostics.evidence import Evidence, Findings, MarginEvidence, Side, wanted_rows
from dratio._diagnostics.shift_test import ShiftTest
from dratio._diagnostics.summary import Summary, summarise
from dratio._estimators import options
from dratio._estimators.stored import Stored
from dratio._io import writers
from dratio._io.model_format.states import RatioState
from dratio._methods.learner import Learned, Learner

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Checked(Stored[RatioState]):
    diagnostics_: xr.Dataset

    def _sample_size(self, learner: Learner[Any], source_rows: int | None) -> int:
        """The most random rows that the fit and its checks will ask for, as in `Learner`."""
        own = wanted_rows(source_rows) if self._keeps_more_rows() else 0
        return max(learner.sample_size(source_rows), own)

    def _keeps_more_rows(self) -> bool:
        """A `paper()` fit, which has no penalty, takes no more rows than the usual sample."""
        return getattr(self, "penalty", "") is not None

    def _check_fit(
        self, source: Dataset, target: Target, learned: Learned, weights: Array
    ) -> tuple[Evidence, xr.Dataset]:
        """The cheap checks. The others wait until they are asked for."""
        evidence = Evidence.gather(source, target, weights, self._keeps_more_rows())
        for message in concerns.outlier_messages(evidence, source.encoding):
            note(message)
        own = learned.ratio, learned.cap, learned.diagnostics
        return evidence, dataset.build(evidence, source.encoding, *own)

    def _check_margins(
        self, source: Dataset, learned: Learned, weights: Array, table: pd.DataFrame
    ) -> tuple[MarginEvidence, xr.Dataset]:
        """`_check_fit` for a target with no rows. `evidence.py` describes the table."""
        evidence = MarginEvidence(Side.of(source), weights, table.reset_index(drop=True))
        own = learned.ratio, learned.cap, learned.diagnostics
        return evidence, dataset.of_margins(evidence, source.encoding, *own)

    def _name_inputs(self, source: Sample, target: Sample | None) -> None:
        """Keep the names of their files for the report. It is called once the fit is stored."""
        evidence = self._state.evidence
        evidence = replace(evidence, source=evidence.source.named(source.files))
        if isinstance(evidence, Evidence) and target is not None:
            evidence = replace(evidence, target=evidence.target.named(target.files))
        self._state = replace(self._state, evidence=evidence)

    def _findings(self) -> Findings:
        state = self._fitted()
        return findings.of(state.evidence, state.encoding, state.seed)

    def _case(self) -> concerns.Case:
        state, name = self._fitted(), type(self).__name__
        found = self._findings()
        return concerns.Case(state.evidence, state.encoding, self.diagnostics_, found, name)

    def _settings(self) -> dict[str, str | float]:
        """The settings as resolved, in types that NetCDF and Zarr attributes can hold."""
        settings: dict[str, str | float] = {"estimator": type(self).__name__}
        for name, given in self.get_params(deep=False).items():
            value = getattr(self, f"{name}_", given)
            if name == "scale":
                value = None if given is None else getattr(self, "scaling_", "given")
            if isinstance(value, np.ndarray):
                value = f"{len(value)} values"
            is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
            settings[name] = np.asarray(value).item() if is_number else str(value)
        return settings

    def shift_test(self, n_permutations: int = 999) -> ShiftTest:
        """A test of whether the unweighted source and the target differ at all.

        It joins tests of each column, of pairs of columns, by trees and by a kernel. The last is
        a permutation test, and the p-value is never below `1 / (n_permutations + 1)`.
        """
        options.count("n_permutations", n_permutations)
        state, found = self._fitted(), self._findings()
        if isinstance(state.evidence, MarginEvidence):
            return ShiftTest(np.nan, found.p_value, 0, dict(found.p_values))
        return shift_test.shift_test(state.evidence, found.p_values, n_permutations, state.seed)

    def summary(self) -> Summary:
        """Whether the weights can be trusted, in plain words."""
        return summarise(self._case())

    def shifts(self) -> pd.DataFrame:
        """How far each column is from the target's, with the most shifted first.

        `before` and `after` weighting, the gap is the share of rows that would have to move for
        the column to match. What chance adds is taken off, and a gap within chance is 0.
        `differs_in` and `left_in` say in what respect, and `p_before` and `p_after` test it.
        """
        return self._findings().shifts.set_index("column")

    def segments(self) -> pd.DataFrame:
        """A few rules, with the share of the `source`, the `weighted` source and the `target`.

        Half of the rows pick the rules, and the other half measure them. `margin` is the 95%
        margin of error of the weighted share less the target's. Those left furthest off come first.
        """
        return self._findings().segments.copy()

    def _plotted(self, columns: Sequence[str | int] | None) -> list[str]:
        state = self._fitted()
        if columns is None:
            return list(self._findings().shifts["column"][:6])
        columns = [columns] if isinstance(columns, str) else columns
        if isinstance(state.evidence, MarginEvidence):
            margins = state.evidence.table["variable"].unique()
            for name in columns:
                options.choice("columns", name, *margins)
            return list(map(str, columns))
        origins = state.encoding.origins()
        return list(dict.fromkeys(origins[k] for k in state.encoding.positions(columns)))

    def plot(self, kind: str = "balance", columns: Sequence[str | int] | None = None) -> "Figure":
        """A figure: "weights", "balance" (a love plot), "shifts", "columns" or "tradeoff"."""
        from dratio._diagnostics import plots  # Importing matplotlib is slow.

        state = self._fitted()
        options.choice("kind", kind, "weights", "balance", "shifts", "columns", "tradeoff")
        if kind == "columns":
            if not (names := self._plotted(columns)):
                raise InputError("No columns were given. Name some, or leave `columns` out.")
            return plots.columns(variables.of(state.evidence, state.encoding, names))
        if columns is not None:
            raise InputError('Columns can be chosen only for the plot of kind "columns".')
        if kind == "shifts":
            return plots.shifts(self._findings().shifts)
        if kind == "balance":
            return plots.love(self.diagnostics_)
        draw = plots.weights if kind == "weights" else plots.tradeoff
        return draw(state.evidence, self.diagnostics_)

    def _report_page(self, extra_sections: Mapping[str, pd.DataFrame | str] | None = None) -> str:
        """The report's HTML. Each extra section is a table or plain text, and goes at the top."""
        from dratio._diagnostics import report  # Importing matplotlib is slow.

        case, settings = self._case(), self._settings()
        return report.render(case, summarise(case), settings, self.notes_, extra_sections or {})

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, the shifts, the segments and each variable as one HTML file."""
        writers.check_destination(Path(path))
        writers.write_text(Path(path), self._report_page())
