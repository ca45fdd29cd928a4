"""All that is known of one fit. The summary, the plots and the report draw on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from dratio._core.errors import InputError
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import Finder
from dratio._diagnostics import findings, margins, variables
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.results import Findings
from dratio._diagnostics.variables import Variable
from dratio._engine.threads import single_blas

_SHOWN_COLUMNS = 6


@dataclass(frozen=True, eq=False)
class Checks:
    evidence: Evidence
    encoding: Encoding
    diagnostics: xr.Dataset
    seed: int
    estimator: str

    @cached_property
    def findings(self) -> Findings:
        if not self.evidence.has_rows:
            return margins.findings(self.evidence, self.encoding)
        with single_blas():
            return findings.of(self.evidence, self.encoding, self.seed)

    @property
    def size_kept(self) -> float:
        """The effective size, as a share of that under the design weights alone."""
        return float(self.diagnostics["ess"]) / self.evidence.source.moments.effective_rows

    @property
    def effective_rows(self) -> tuple[float, float]:
        """Of the unweighted source and of the target, with each row's copies counted once."""
        source, target, copies = self.evidence.source, self.evidence.target, self.findings.copies
        return source.moments.effective_rows / copies[0], target.moments.effective_rows / copies[1]

    def variables(self, columns: Sequence[str | int] | None = None) -> list[Variable]:
        """The user's columns or margins, by name or position. By default, the most shifted."""
        if columns is None:
            columns = self.findings.columns[:_SHOWN_COLUMNS]
        columns = [columns] if isinstance(columns, str) else columns
        if not len(columns):
            raise InputError("No columns were given. Name some, or leave `columns` out.")
        if not self.evidence.has_rows:
            finder = Finder(list(self.evidence.margins["variable"].unique()), "the margins")
            names = (finder.names[finder.require(str(name))] for name in columns)
            return [variables.of_margin(self.evidence, name) for name in names]
        origins = self.encoding.origins()
        wanted = (origins[k] for name in columns for k in self.encoding.positions([name]))
        return variables.of(self.evidence, self.encoding, list(dict.fromkeys(wanted)))
