"""The rows at which uLSIF and KLIEP put their kernels."""

from dratio._core.arrays import stored_as
from dratio._core.records import Matrix, record
from dratio._data import encoder
from dratio._data.dataset import Dataset, bounded
from dratio._learn.folds import Folds
from dratio._read.sample import Sample

SAMPLE_ROWS = 10_000


@record
class Centers:
    count: int
    given: Sample | None = None
    """The user's own rows, in place of random ones."""

    def draw(self, source: Dataset, target: Dataset) -> tuple[Matrix, Folds]:
        """The centres, and random rows of both sides with the copies of a row as one.

        Random centres are the last of those rows, so that the first ones can tune.
        """
        size = bounded(SAMPLE_ROWS, target.layout)
        folds = Folds.of(source.sample(size), target.sample(max(size, self.count)), source.seed)
        if self.given is None:
            return folds.target.rows[-self.count :], folds
        rows = encoder.apply(target.encoding, self.given).as_features().collect().rows
        return stored_as(rows, target.layout.sparse), folds
