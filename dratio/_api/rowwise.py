"""A fitted function of rows, applied to any kind of input and returned in the same kind."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from dratio._core.records import Array, Block, Matrix
from dratio._data import encoder
from dratio._data.encoding import Encoding
from dratio._data.support import Reach
from dratio._engine.reduction import per_row
from dratio._engine.row_values import gathered
from dratio._engine.threads import inside_task
from dratio._read import sample as samples
from dratio._read import xarrays
from dratio._read.files.read import opened
from dratio._read.frames import is_dict
from dratio._read.names import key
from dratio._read.xarrays import is_instance


def _as_rows(encoding: Encoding, data: Any) -> Any:
    """Wrap a single row as a list of one record. Anything else stays as it is.

    One row is a dict of single values, or a series that is indexed by the columns' names.
    """
    if isinstance(data, pd.Series) and encoding.names and data.index.dtype.kind == "O":
        labels = data.index.tolist()
        if key(encoding.names[0]) in map(key, map(str, labels)):
            return [dict(zip(labels, data.tolist(), strict=True))]
    if not is_dict(data):
        return data
    if not all(map(pd.api.types.is_list_like, data.values())):
        return [data]
    vectors = {column.vector for column in encoding.columns}.intersection(data)
    return [data] if any(all(map(np.isscalar, data[name])) for name in vectors) else data


@dataclass(frozen=True)
class Streamed:
    """Files whose results are on their way to an output, and so may stay beside their chunks."""

    sample: samples.Sample


@dataclass(frozen=True)
class Rowwise:
    encoding: Encoding
    function: Callable[[Matrix], Array]
    name: str
    reach: Reach | None = None
    """The source's limits. If they are given, rows beyond them are counted in a warning."""
    columns: tuple[str, ...] = ()
    """If the function gives several values for each row, their names."""

    def _labelled(self, values: Array, index: pd.Index) -> pd.Series | pd.DataFrame:
        if self.columns:
            return pd.DataFrame(values, index, list(self.columns))
        return pd.Series(values, index, name=self.name)

    def _none(self) -> Array:
        """The result for no rows."""
        return np.zeros((0, len(self.columns)) if self.columns else 0)

    def _evaluate(self, rows: Matrix) -> Array:
        """The values, and beside each the first column in which its row is far from the source."""
        far = self.reach.first_far_column(rows) if self.reach else np.full(rows.shape[0], -1)
        return np.column_stack([self.function(rows), far])

    def _checked(self, evaluated: Array) -> Array:
        if self.reach:
            self.reach.warn_of(evaluated[:, -1])
        return evaluated[:, slice(-1) if self.columns else 0].copy()

    def _computed(self, data: Any) -> Array:
        if (few := encoder.few_rows(self.encoding, data)) is not None:
            if self.reach:
                self.reach.warn_of(self.reach.first_far_column(few))
            return np.asarray(self.function(few), float)
        sample = opened(data, "input", None, self.encoding.feature_dim)
        return cast(Array, gathered(self._streamed(sample)))

    def _streamed(self, sample: samples.Sample) -> Array:
        if not (rows := encoder.apply(self.encoding, sample)).is_long:
            evaluated = rows.scan_once(per_row(self.name, self._evaluate), light=True)
            return self._none() if evaluated is None else self._checked(evaluated)
        return self._checked(rows.apply(self._evaluate, self.name))

    def _on_partition(self, frame: pd.DataFrame) -> pd.Series | pd.DataFrame:
        with inside_task():
            return self._labelled(self._computed(frame), frame.index)

    def _on_chunk(
        self, rows: Any, convert: Any, names: Any, block_id: tuple[int, ...] = (0,)
    ) -> Array:
        if convert is None:
            with inside_task():
                return self._computed(pd.DataFrame(rows, columns=names) if names else rows)
        return self._checked(self._evaluate(convert(Block(rows, None, block_id[0])).rows))

    def _lazy(self, data: Any, array: Any) -> Any:
        sample = samples.open_sample(data, "input", self.encoding.feature_dim)
        convert = None
        if not self.encoding.columns:
            convert = encoder.apply(self.encoding, sample).known.blocks.convert
        array = array[:, None] if array.ndim == 1 else array.rechunk({1: -1})
        shape = (
            {"chunks": (array.chunks[0], len(self.columns))} if self.columns else {"drop_axis": 1}
        )
        return array.map_blocks(
            self._on_chunk, convert=convert, names=sample.names, meta=self._none(), **shape
        )

    def _as_xarray(self, values: Any, coordinates: Any, dims: Any) -> Any:
        import xarray as xr

        if self.columns:
            coordinates, dims = {**coordinates, self.name: list(self.columns)}, (*dims, self.name)
        return xr.DataArray(values, coordinates, dims, None if self.columns else self.name)

    def _on_xarray(self, data: Any) -> Any:
        import xarray as xr

        if isinstance(data, xr.Dataset):
            found = self(xarrays.dataset_frame(data, "input"))
            template = next(iter(data.data_vars.values()))
            values = found.to_dask_array(lengths=True) if hasattr(found, "dask") else found.values
            return self._as_xarray(values, template.coords, template.dims)
        data = xarrays.rows_first(data, self.encoding.feature_dim)
        values = self._lazy(data, data.data) if data.chunks else self._computed(data)
        coordinates = {k: v for k, v in data.coords.items() if set(v.dims) <= {data.dims[0]}}
        return self._as_xarray(values, coordinates, data.dims[:1])

    def __call__(self, data: Any) -> Any:
        if isinstance(data, Streamed):
            return self._streamed(data.sample)
        if is_instance(data, "xarray", "Dataset") or is_instance(data, "xarray", "DataArray"):
            return self._on_xarray(xarrays.decoded(data))
        if is_instance(data, "dask.array", "Array"):
            return self._lazy(data, data)
        if hasattr(data, "map_partitions"):
            meta = dict.fromkeys(self.columns, float) or (self.name, float)
            return data.map_partitions(self._on_partition, meta=meta)
        values = self._computed(data := _as_rows(self.encoding, data))
        if isinstance(data, pd.DataFrame | pd.Series):
            return self._labelled(values, data.index)
        return values
