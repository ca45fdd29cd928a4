"""Large targets on local worker processes: time, memory and the scheduler's share."""

import contextlib
import logging
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import dratio
from benchmarks import datasets
from benchmarks.harness import apart, main, peak_bytes, spread, table, timed

CHUNK_ROWS = 500_000
SOURCE = np.random.default_rng(0).random((500, 10))


def _chunk(rows: int, width: int, block_id: tuple[int, int] = (0, 0)) -> np.ndarray:
    return np.random.default_rng(block_id[0] + 1).random((rows, width))


def _cells(rows: int, width: int, block_id: tuple[int, int] = (0, 0)) -> np.ndarray:
    rng = np.random.default_rng(block_id[0] + 1)
    return (
        0.4 * rng.standard_normal((rows, width)) + 3 * np.eye(width)[rng.integers(width, size=rows)]
    )


def generated(
    rows: int, chunk_rows: int = CHUNK_ROWS, width: int = 10, make: Any = _chunk
) -> da.Array:
    chunks = ((chunk_rows,) * (rows // chunk_rows), (width,))
    return da.map_blocks(
        partial(make, chunk_rows, width), chunks=chunks, dtype=float, meta=np.empty((0, 0))
    )


@contextlib.contextmanager
def workers(count: int) -> Iterator[Client]:
    """Warmed up, so that times leave out starting and importing."""
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, silence_logs=logging.ERROR, **loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        for _ in range(2):
            dratio.EnsembleKMM.paper().fit(SOURCE, X_target=generated(4 * 10**6))
        yield client


def measured(client: Client, work: Callable[[], Any]) -> list[float]:
    """Seconds, and the highest peak of any worker so far."""
    return [timed(work)[0], max(client.run(peak_bytes).values()) / 1e9]


def _one_core(repeats: int = 30) -> tuple[float, float]:
    """Seconds a row for the kernel sum alone, and for making the data."""
    from dratio._numerics.kernels.scales import median_distance
    from dratio._numerics.kernels.tiles import Kernel

    basis, rows = Kernel("gaussian", median_distance(SOURCE)).at(SOURCE), _chunk(CHUNK_ROWS, 10)
    kernel, making = (
        np.median([timed(work)[0] for _ in range(repeats)])
        for work in (partial(basis.sums, rows), partial(_chunk, CHUNK_ROWS, 10))
    )
    return kernel / CHUNK_ROWS, making / CHUNK_ROWS


def target_rows(_: Path | None) -> None:
    rows = []
    for count, sizes in ((1, [10**7, 10**8]), (2, [10**7, 10**8])):
        with workers(count) as client:
            rows += [
                [
                    count,
                    m,
                    *measured(
                        client,
                        partial(dratio.EnsembleKMM.paper().fit, SOURCE, X_target=generated(m)),
                    ),
                ]
                for m in sizes
            ]
    table(["Workers", "Target rows", "s", "GB a worker"], rows)
    print(f"Two workers are {rows[1][2] / rows[3][2]:.2f} times as fast as one.")


def billion(_: Path | None) -> None:
    """The kernel's own rate drifts, so it is taken before and after, alone and on both cores."""

    def references() -> list[Any]:
        return [apart(_one_core), np.mean(spread(_one_core, [(30,), (30,)]), axis=0)]

    rows, before = 10**9, references()
    with workers(2) as client:
        target = generated(rows, 2 * CHUNK_ROWS)
        seconds, memory = measured(client, lambda: dratio.KMM.paper().fit(SOURCE, X_target=target))
    (alone, _), (busy, making) = np.mean([before, references()], axis=0) * rows / 2
    shares = [f"{kernel / (seconds - making):.0%}" for kernel in (alone, busy)]
    header = [
        "s",
        "Making data, s",
        "GB a worker",
        "Of twice one core's rate",
        "Of two busy cores' rate",
    ]
    table(header, [[seconds, making, memory, *shares]])


def _totals(client: Client) -> np.ndarray:
    """The scheduler's processor time, and the bytes sent to workers by it and by one another."""

    def on_scheduler(dask_scheduler: Any) -> list[float]:
        streams = dask_scheduler.stream_comms.values()
        return [time.thread_time(), sum(stream.byte_count for stream in streams)]

    between = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return np.array([*client.run_on_scheduler(on_scheduler), sum(between.values())])


def _graph(target: da.Array) -> dict[Any, Any]:
    from dratio._data import moments
    from dratio._data.encoder import learn
    from dratio._engine.graph import Graph
    from dratio._read.sample import open_sample

    (data,) = learn([open_sample(target, "target")])
    graph = Graph(data.known.blocks, [moments.reduction(data.layout)])
    return graph.tasks(graph.shared_task(), {})[0]


def many_chunks(_: Path | None) -> None:
    """The chunks are tiny, so that nearly all the work is the scheduler's."""
    rows = []
    with workers(2) as client:
        for count in (1000, 10_000):
            target = generated(200 * count, 200)
            building, tasks = timed(partial(_graph, target), 2)
            before = _totals(client)
            with warnings.catch_warnings(record=True, action="always") as caught:
                seconds = timed(lambda t=target: dratio.KMM.paper().fit(SOURCE, X_target=t))[0]
            large = sum("large graph" in str(warning.message) for warning in caught)
            busy, *sent = (_totals(client) - before) / [len(tasks) / 1e3, 2e6, 2e6]
            size = len(pickle.dumps(tasks)) / 1e6
            rows.append([count, len(tasks), size, building, large, seconds, busy, *sent])
    header = ["Chunks", "Tasks", "Graph, MB", "Building, s", "Size warnings", "Fit, s"]
    costs = ["Scheduler, ms a task", "MB a worker, from the scheduler", "From other workers"]
    table(header + costs, rows)
    per_chunk, kernel = rows[-1][6] / 1e3 * rows[-1][1] / rows[-1][0], apart(_one_core)[0]
    projected = [
        [w, 1e10 * kernel / w, 10_000 * per_chunk, max(1e10 * kernel / w, 10_000 * per_chunk)]
        for w in (100, 1000)
    ]
    print("A projection, not a measurement, for 10 billion rows in 10,000 chunks:\n")
    table(["Workers", "Kernel work, s", "Scheduler, s", "At best, s"], projected)


def kde_rows(_: Path | None) -> None:
    rows = []
    with workers(2) as client:
        for m in (10**6, 3 * 10**6, 10**7):
            model = dratio.SparseKDE(500, bandwidth=0.3)
            rows.append(
                [
                    m,
                    *measured(client, partial(model.fit, generated(m, 250_000, 6, _cells))),
                    model.error_,
                    model.kl_,
                ]
            )
    table(["Rows", "s", "GB a worker", "L2 error", "KL"], rows)


def _from_files(source: Path, target: Path) -> None:
    dratio.DensityRatio().fit(source, X_target=target)


def files(folder: Path | None) -> None:
    """Flights drawn with replacement, a million rows to a file."""
    columns = [
        "month",
        "dep_delay",
        "arr_delay",
        "carrier",
        "origin",
        "air_time",
        "distance",
        "hour",
    ]
    flights, rows = pd.read_parquet(datasets.file(folder, "nyc_flights_2013.parquet"))[columns], []
    with tempfile.TemporaryDirectory() as scratch, workers(2) as client:
        flights.sample(
            1000, weights=flights["distance"] ** 0.5, random_state=0, replace=True
        ).to_csv(source := Path(scratch, "source.csv"), index=False)
        for kind, total in (
            ("csv", 300_000),
            ("csv", 3 * 10**6),
            ("parquet", 3 * 10**6),
            ("parquet", 3 * 10**7),
        ):
            (target := Path(scratch, f"{kind}-{total}")).mkdir()
            for part, start in enumerate(range(0, total, 10**6)):
                frame = flights.sample(min(10**6, total - start), replace=True, random_state=part)
                getattr(frame, f"to_{kind}")(target / f"{part}.{kind}", index=False)
            rows.append([kind, total, *measured(client, partial(_from_files, source, target))])
    table(["Format", "Target rows", "s", "GB a worker"], rows)


if __name__ == "__main__":
    main(target_rows, billion, many_chunks, kde_rows, files)
