"""The rows at which uLSIF and KLIEP put their kernels."""

from dratio._core.arrays import stored_as
from dratio._core.records import Matrix, record
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import encoder
from dratio._data.targets.target import Target, bounded

SAMPLE_ROWS = 10_000


@record
class Centers:
    count: int
    given: Sample | None = None
    """The user's own rows, in place of random ones."""

    def of(self, target: Target) -> Matrix:
        if self.given is not None:
            rows = encoder.apply(target.encoding, self.given).as_features().collect().rows
            return stored_as(rows, target.layout.sparse)
        # The sample's last rows, so that the first ones, which tune, are not centres.
        size = max(bounded(SAMPLE_ROWS, target.layout), self.count)
        return target.sample(size).rows[-self.count :]
