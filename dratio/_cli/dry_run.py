"""`--dry-run`: what a job would do, without starting a cluster or writing anything."""

import warnings
from typing import Any

from dask.utils import format_bytes

from dratio._api.base import RatioEstimator, settings_of
from dratio._api.grouped import Grouped
from dratio._api.job import chunk_bytes, need_of
from dratio._clusters import slurm
from dratio._clusters.connect import LOOPBACK
from dratio._clusters.spec import ClusterSpec
from dratio._core.errors import warn
from dratio._engine.graph import task_count
from dratio._engine.memory import Need
from dratio._papers.kde import fitting
from dratio._read.columns.choice import shared_names
from dratio._read.sample import Sample, finder


def _need(model: object, first: Sample, second: Sample | None = None) -> Need:
    model = model.estimator if isinstance(model, Grouped) else model
    if isinstance(model, RatioEstimator):
        # The arms of an effect are in one table.
        return need_of(settings_of(model), first, first if first.side == "data" else second)
    return Need(fitting.WORKER_BYTES, max(map(chunk_bytes, (first, second or first))))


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
    memory = _need(command.model, *samples).on_worker(spec.cores)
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
            f"{format_bytes(memory)}. Raise the cluster's memory."
        )
    lines.append(f"Memory per worker: about {format_bytes(memory)}, with {spec.cores} thread(s)")
    if script:
        lines.append(f"Batch script of each job:\n\n{script}")
    result = {"cluster": spec.kind, "tasks": tasks, "worker_bytes": memory, "batch_script": script}
    return "\n".join(lines), result
