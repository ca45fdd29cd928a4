"""`--dry-run`: what a job would do, without starting a cluster or writing anything."""

import warnings
from dataclasses import replace
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dratio._api.base import RatioEstimator, settings_of
from dratio._api.grouped import Grouped
from dratio._api.job import chunk_bytes, chunk_rows, need_of
from dratio._clusters import slurm
from dratio._clusters.connect import LOOPBACK
from dratio._clusters.spec import ClusterSpec
from dratio._core.errors import warn
from dratio._engine.graph import task_count
from dratio._engine.memory import Need, rounded_up, written
from dratio._engine.row_values import MOST_PLAIN_ROWS
from dratio._infer.replicates import ROW_BYTES
from dratio._papers.kde import fitting
from dratio._read.columns.choice import shared_names
from dratio._read.sample import Sample, finder
from dratio._write import writers

_CLIENT_BYTES = 450_000_000
"""The client's memory for the libraries, the compiled code and the random rows that it checks."""
_KEPT_BYTES = 300_000_000
"""What a process holds of the values that are kept for each row. The rest is spilled to disk."""
_WRITTEN_WHOLE = ("excel", "spss", "stata", "zarr", "netcdf")


def _need(model: object, first: Sample, second: Sample | None = None) -> Need:
    model = model.estimator if isinstance(model, Grouped) else model
    if isinstance(model, RatioEstimator):
        # The arms of an effect are in one table.
        return need_of(settings_of(model), first, first if first.side == "data" else second)
    return Need(fitting.WORKER_BYTES, max(map(chunk_bytes, (first, second or first))))


def _holds_every_row(command: Any) -> bool:
    """Whether the command needs all rows at once, as replicates and --weight-by do."""
    args = command.context.args
    return bool(getattr(args, "replicates", None) or getattr(args, "weight_by", None))


def _sizes(command: Any, samples: list[Sample], spec: ClusterSpec) -> tuple[int, int]:
    """The memory that the client and each worker need.

    With threads, the client does all the work.
    """
    need, rows = _need(command.model, *samples), sum(chunk_rows(samples[0]))
    held = rows if _holds_every_row(command) else min(rows, MOST_PLAIN_ROWS)
    client = _CLIENT_BYTES + need.shared + need.task + 4 * need.chunk + ROW_BYTES * held
    if count := getattr(command.context.args, "replicates", None):
        need = replace(need, task=max(need.task, 2 * ROW_BYTES * rows))
        client += min(24 * count * rows, _KEPT_BYTES)
    need = replace(need, shared=need.shared + min(ROW_BYTES * rows, _KEPT_BYTES))
    output = getattr(command, "weights", None) or getattr(command, "output", None)
    if output and writers.kind_of(output) in _WRITTEN_WHOLE:
        client += 24 * rows * samples[0].width
    if spec.kind == "threads":
        client += need.shared + CPU_COUNT * (need.task + 2 * need.chunk)
    return rounded_up(client), need.on_worker(spec.cores)


def describe(command: Any, spec: ClusterSpec) -> tuple[str, dict[str, Any]]:
    sides = getattr(command, "source", None), command.target
    samples = [side for side in sides if isinstance(side, Sample)]
    args = command.context.args
    for sample in samples:
        flag = "weight" if sample.side == "data" else f"{sample.side}_weight"
        for column in (getattr(args, flag), getattr(args, "counts", None)):
            if column:
                finder(sample).require(column)
    if all(sample.table for sample in samples):
        with warnings.catch_warnings(action="ignore"):
            shared_names(samples)
    client, memory = _sizes(command, samples, spec)
    lines, tasks = [f"Method: {' '.join(str(command.model).split())}", f"Cluster: {spec.kind}"], {}
    for sample in samples:
        files, chunks = len(set(sample.files)), len(sample.blocks)
        count = task_count(chunks)
        tasks[sample.side] = {"files": files, "chunks": chunks, "tasks_per_pass": count}
        lines.append(
            f"The {sample.side}: {files} file(s) in {chunks} chunk(s), so {count} tasks for "
            "each pass over it"
        )
    script = slurm.batch_script(spec, LOOPBACK) if spec.kind == "slurm" else None
    if spec.worker_bytes and spec.worker_bytes < memory:
        warn(
            f"Each worker has {format_bytes(spec.worker_bytes)}, and may need "
            f"{written(memory)}. Raise the cluster's memory."
        )
    lines.append(f"Memory of this process: about {written(client)}")
    lines.append(f"Memory per worker: {written(memory)}, with {spec.cores} thread(s)")
    if script:
        lines.append(f"Batch script of each job:\n\n{script}")
    result = {"cluster": spec.kind, "tasks": tasks, "batch_script": script}
    return "\n".join(lines), result | {"client_bytes": client, "worker_bytes": memory}
