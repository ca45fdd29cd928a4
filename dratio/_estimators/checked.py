"""The checks that every fitted density-ratio estimator offers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.target import Target
from dratio._diagnostics import dataset, shift_test
from dratio._diagnostics.evidence import Evidence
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
        return learner.sample_size(source_rows)

    def _check_fit(
        self, source: Dataset, target: Target, learned: Learned, weights: Array
    ) -> tuple[Evidence, xr.Dataset]:
        evidence = Evidence.gather(source, target, weights)
        own = learned.ratio, learned.cap, learned.diagnostics
        return evidence, dataset.build(evidence, source.encoding, *own)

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

    def shift_test(self, n_permutations: int = 999) -> shift_test.ShiftTest:
        """A permutation test of whether the unweighted source and the target differ at all."""
        options.count("n_permutations", n_permutations)
        state = self._fitted()
        return shift_test.shift_test(state.evidence, n_permutations, state.seed)

    def summary(self) -> Summary:
        """Whether the weights can be trusted, in plain words."""
        test = self.shift_test()
        return summarise(self.diagnostics_, test)

    def plot(self, kind: str = "balance", columns: Sequence[str | int] | None = None) -> "Figure":
        """A figure: "weights", "balance" (a love plot), "columns" or "tradeoff"."""
        from dratio._diagnostics import plots  # Importing matplotlib is slow.

        state = self._fitted()
        options.choice("kind", kind, *plots.KINDS)
        if columns is None:
            return plots.KINDS[kind](state.evidence, self.diagnostics_)
        if kind != "columns":
            raise InputError('Columns can be chosen only for the plot of kind "columns".')
        return plots.columns(
            state.evidence, self.diagnostics_, list(state.encoding.positions(columns))
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, balance, overlap, plots and settings as one HTML file."""
        from dratio._diagnostics import report  # Importing matplotlib is slow.

        writers.check_destination(Path(path))
        evidence, summary = self._fitted().evidence, self.summary()
        page = report.render(evidence, self.diagnostics_, summary, self._settings(), self.notes_)
        writers.write_text(Path(path), page)
