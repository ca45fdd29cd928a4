"""The schema of the model itself, and of the labelled containers in its settings and attributes."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from dratio._checks.summary import Summary
from dratio._checks.verdict import VERDICTS
from dratio._core.records import Array
from dratio._data.support import Reach
from dratio._write.model_format.kinds import Described, Kind, Model
from dratio._write.model_format.states import (
    Conclusions,
    DensityState,
    GroupedState,
    Predictor,
    RatioState,
)
from dratio._write.model_format.validation import check_rules

_Variables = dict[str, tuple[tuple[str, ...], Array]]


def _index_as_arrow(index: pd.Index) -> tuple[Array]:
    try:
        table = pa.Table.from_pandas(pd.DataFrame({"row": np.zeros(len(index), bool)}, index))
    except pa.ArrowException:  # Labels of mixed types
        return _index_as_arrow(index.astype(str))
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return (np.frombuffer(sink.getvalue(), np.uint8),)


def index_from(stream: Array) -> pd.Index:
    return pa.ipc.open_stream(stream.tobytes()).read_all().to_pandas().index


def _variables(dataset: xr.Dataset) -> tuple[object, ...]:
    parts = dataset.data_vars, dataset.coords
    return tuple({str(k): (v.dims, v.values) for k, v in part.items()} for part in parts)


def dataset_from(data: _Variables, coordinates: _Variables) -> xr.Dataset:
    return xr.Dataset(data, coordinates)


def _columns(frame: pd.DataFrame) -> tuple[object, ...]:
    return ({str(name): np.asarray(frame[name]) for name in frame},)


def table_from(columns: dict[str, Array]) -> pd.DataFrame:
    return pd.DataFrame(columns)


def _has_weights(model: Model) -> bool:
    attributes: dict[str, Any] = model.attributes
    if not all(isinstance(text, str) for text in (*attributes, *attributes["notes"])):
        return False
    if isinstance(model.state, GroupedState):
        check_rules("model", attributes, "weights[n] nan; ratio[n] nan")
        return isinstance(attributes.get("groups"), pd.DataFrame)
    check_rules("model", attributes, "weights[n]; ratio[n] >= 0")
    if isinstance(model.state, RatioState):
        has_checks = isinstance(attributes["diagnostics"], xr.Dataset)
        return has_checks and np.shape(attributes["weights"]) == model.state.index.shape
    return isinstance(model.state, DensityState | Predictor)


KINDS = (
    Kind("model", Model, ("estimator", "attributes", "state"), holds=_has_weights),
    Kind("estimator", Described, ("name", "settings")),
    Kind(
        "ratio-state",
        RatioState,
        ("encoding", "fit", "evidence", "index", "seed", "weight_column", "variations"),
        rules="seed >= 0",
        holds=lambda state: len(state.index) == len(state.evidence.weights),
    ),
    Kind(
        "predictor",
        Predictor,
        ("encoding", "fit", "reach", "conclusions", "variations"),
        holds=lambda own: not own.reach or len(own.reach.low) == own.encoding.layout().columns,
    ),
    Kind(
        "conclusions",
        Conclusions,
        (
            *("summary", "shifts", "segments", "source", "target", "margins", "squares", "seed"),
            *("weight_column", "ratio", "order", "sketch"),
        ),
        rules="squares > 0; seed >= 0; ratio[n] >= 0; sketch[k]",
    ),
    Kind(
        "summary", Summary, ("verdict", "concerns", "facts"), holds=lambda x: x.verdict in VERDICTS
    ),
    Kind("reach", Reach, ("low", "high", "names"), rules="low[n] inf; high[n] inf"),
    Kind("density-state", DensityState, ("encoding", "density", "data")),
    Kind(
        "grouped-state",
        GroupedState,
        ("encoding", "by", "keys", "factors", "models", "index", "absent", "absent_share"),
        rules="keys[n] int; factors[n] >= 0",
        holds=lambda state: len(state.models) == len(state.keys),
    ),
    Kind("index", pd.Index, ("stream",), _index_as_arrow, index_from),
    Kind("dataset", xr.Dataset, ("data", "coordinates"), _variables, dataset_from),
    Kind("table", pd.DataFrame, ("columns",), _columns, table_from),
)
