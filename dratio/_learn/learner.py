"""What a method is: a learner, and the fitted ratio that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field, replace
from typing import ClassVar, Generic, TypeAlias, TypeVar

import numpy as np

from dratio._core.arrays import spans
from dratio._core.errors import InputError, note
from dratio._core.layout import Layout
from dratio._core.records import Array, Matrix, record
from dratio._data.dataset import SAMPLE_ROWS, Dataset

Tuning = TypeVar("Tuning")
Attribute: TypeAlias = float | str | Matrix | None
Variable: TypeAlias = float | Array | tuple[str, Array]
"""A number, a coordinate, or (dimension, values), as `xarray.Dataset` takes them."""


class RatioFit(ABC):
    """A fitted ratio. Subclasses are records, and the model format has a `Kind` for each."""

    @abstractmethod
    def __call__(self, rows: Matrix) -> Array:
        """The ratio at each row."""


@record
class Learned:
    ratio: Array
    """At the source's rows."""
    fit: RatioFit | None = None
    """None if the method cannot predict at new rows."""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    """The estimator shows each, with a trailing underscore."""
    diagnostics: Mapping[str, Variable] = field(default_factory=dict)
    cap: float = np.inf


@record
class OnFeatures(RatioFit):
    """A fit to features, as a function of a table's encoded rows."""

    layout: Layout
    fit: RatioFit

    def __call__(self, rows: Matrix) -> Array:
        out = np.empty(rows.shape[0])
        for span in spans(len(out), 2**14):
            out[span] = self.fit(self.layout.expand(rows[span]))
        return out


class Learner(ABC, Generic[Tuning]):
    """A record of checked options. An ensemble calls `tune` once, and `fit` for each member."""

    reads_codes: ClassVar[bool] = False
    """It takes categories as codes and missing values as NaN. Otherwise it gets features."""

    @abstractmethod
    def tune(self, source: Dataset, target: Dataset) -> Tuning:
        """Choose what the user left open, from bounded samples."""

    @abstractmethod
    def fit(self, source: Dataset, target: Dataset, settings: Tuning) -> Learned: ...

    def sample_size(self, source_rows: int | None) -> int:
        """The most random rows that it asks for: of the source, or given its rows, the target."""
        return SAMPLE_ROWS

    def worker_bytes(self, source_rows: int, width: int) -> int:
        """About what a worker holds beside its chunks."""
        return 2**24

    def takes_signed(self) -> bool:
        """Whether it can use negative design weights, on either side."""
        return False

    def tune_encoded(self, source: Dataset, target: Dataset) -> Tuning:
        """`tune`, for samples whose categories are still codes."""
        if self.reads_codes:
            return self.tune(source, target)
        return self.tune(source.as_features(), target.as_features())

    def fit_encoded(self, source: Dataset, target: Dataset, settings: Tuning) -> Learned:
        """`fit`, for samples whose categories are still codes. Its result takes such rows too."""
        if self.reads_codes:
            return self.fit(source, target, settings)
        learned = self.fit(source.as_features(), target.as_features(), settings)
        if learned.fit is None or source.layout.is_plain:
            return learned
        return replace(learned, fit=OnFeatures(source.layout, learned.fit))

    def learn(self, source: Dataset, target: Dataset) -> Learned:
        def announce() -> None:
            for side in filter(lambda side: side.is_signed(), (source, target)):
                announce_signed(side, is_usable)

        if not (is_usable := self.takes_signed()):
            announce()
        learned = self.fit_encoded(source, target, self.tune_encoded(source, target))
        announce()  # The fit's own reads have counted the negative weights by now.
        return learned


def announce_signed(side: Dataset, is_usable: bool) -> None:
    found = f"{side.moments().negative_rows:,} of the {side.side}'s design weights are negative"
    if not is_usable:
        raise InputError(
            f"{found}, which this method cannot use. DensityRatio (--method auto) can, and so can "
            "raking to margins. Setting them to 0 would put back what they subtract."
        )
    weights = side.sample().row_weights()
    negative, positive = np.unique(weights[weights < 0]), np.unique(weights[weights > 0])
    if len(negative) == 1 and negative[0] % 1 == 0 and len(positive) > 1:
        raise InputError(
            f"{found}, and all of those are {negative[0]:g}, like a code for a missing weight. If "
            "it is one, set it to 0. To subtract those rows, scale all weights by a fraction."
        )
    note(f"{found}, and those rows are subtracted.")
