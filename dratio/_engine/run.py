"""Running passes over a sample, on the current Dask client or on local threads."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.task_spec import DataNode
from tqdm import tqdm

from dratio._core.records import Block
from dratio._engine import checkpoint
from dratio._engine.blocks import Blocks
from dratio._engine.graph import Graph, Pass
from dratio._engine.threads import INSIDE_TASK, single_blas

_QUIET_SECONDS = 3


def run(blocks: Blocks, *passes: Pass, light: bool = False) -> tuple[Any, ...]:
    """Read each block once for all the passes, and return each one's merged part.

    A pass that met no rows gives None. A `light` pass over data in memory stays in this process,
    because sending the rows to a cluster would cost more than the work.
    """
    graph = Graph(blocks, passes)
    get = dask.get if INSIDE_TASK.get() else get_scheduler() or dask.threaded.get
    client = _client_of(get)
    if client is not None and light and blocks.chunks.in_memory:
        client, get = None, dask.threaded.get
    saved = None if INSIDE_TASK.get() else checkpoint.ACTIVE.get()
    stage = saved.next_stage(passes) if saved else None
    done = stage.load() if stage else {}
    if saved:
        saved.reused += len(done)

    with (
        single_blas(),
        _progress(f"{blocks.side}: {passes[0].name}", len(blocks), len(done)) as bar,
    ):

        def finished(index: int, fetch: Callable[[], Any]) -> None:
            if stage:
                stage.save(index, fetch())
            bar.update()

        if client is None:
            return _run_locally(get, graph, done, finished)
        from dratio._engine import remote  # Importing distributed is slow.

        return remote.run(client, graph, done, finished)


def _client_of(get: Any) -> Any:
    owner = getattr(get, "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _progress(label: str, total: int, done: int) -> tqdm:
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit="chunk",
        delay=_QUIET_SECONDS,
        mininterval=0.2 if sys.stderr is not None and sys.stderr.isatty() else 10,
        disable=INSIDE_TASK.get() or not dask.config.get("dratio.progress", True),
    )


def _run_locally(
    get: Any, graph: Graph, done: dict[int, Any], finished: Callable[[int, Any], None]
) -> tuple[Any, ...]:
    # The shared node is made first, or idle threads would load chunks that cannot be used yet.
    shared = graph.shared_task()({}) if len(done) < len(graph.blocks) else None
    tasks, key = graph.tasks(DataNode(graph.shared_key, shared), done)
    block_keys = set(graph.block_keys)

    def after_task(key: Any, part: Any, *_: Any) -> None:
        if key in block_keys:
            finished(key[1], lambda: part)

    callbacks = [(None, None, None, after_task, None), *Callback.active]
    return Delayed(key, tasks).compute(scheduler=get, optimize_graph=False, callbacks=callbacks)


def _size(_: None, block: Block) -> list[tuple[int, int]]:
    return [(block.index, block.size)]


def join(a: list[Any], b: list[Any]) -> list[Any]:
    """The merge that keeps every block's part, in order."""
    return a + b


def counted(blocks: Blocks) -> Blocks:
    """The same blocks with known sizes, at the cost of a pass if they had none."""
    if blocks.sizes is not None:
        return blocks
    found = dict(run(Blocks(blocks.side, blocks.chunks), Pass("count", _size, join))[0] or [])
    return replace(blocks, sizes=[found.get(i, 0) for i in range(len(blocks))])
