"""Running reductions over a sample, on the current Dask client or on local threads."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.task_spec import DataNode

from dratio._core.records import Block
from dratio._engine import checkpoint, progress
from dratio._engine.blocks import Blocks
from dratio._engine.copies import Copies
from dratio._engine.graph import Graph, Input, Node, Partials, children
from dratio._engine.reduction import (
    AnyReduction,
    Part,
    Reduction,
    Result,
    Shared,
    given,
    join,
    unchanged,
)
from dratio._engine.threads import INSIDE_TASK, single_blas, threaded_get


def run(
    blocks: Input, reduction: Reduction[Shared, Part, Result], light: bool = False
) -> Result | None:
    """The result of one reduction, or None if it met no rows."""
    return cast(Result | None, run_together(blocks, [reduction], light)[0])


def files_unchanged(source: Input) -> contextlib.AbstractContextManager[None]:
    """Around a read of an input, raise an error if a file behind it has changed."""
    return source.unchanged() if isinstance(source, Blocks) else contextlib.nullcontext()


def run_together(
    blocks: Input, reductions: Sequence[AnyReduction], light: bool = False
) -> list[object]:
    """Read each block once for all the reductions. One that met no rows gives None.

    `light` work over data in memory stays in this process, because sending the rows to a cluster
    would cost more than the work.
    """
    with files_unchanged(blocks):
        parts = _merged_parts(blocks, reductions, light)
    return [
        None if part is None else reduction.finish(part)
        for reduction, part in zip(reductions, parts, strict=True)
    ]


def _merged_parts(blocks: Input, passes: Sequence[AnyReduction], light: bool) -> Partials:
    if not len(blocks):
        return (None,) * len(passes)
    graph, saved = Graph(blocks, passes, light), checkpoint.active()
    get, client = scheduler(light and blocks.in_memory)
    if len(blocks) == 1 and blocks.in_memory and get in (dask.get, threaded_get) and not saved:
        with single_blas():  # Small fits make many such passes. A graph would double their time.
            return graph.of_one_chunk()
    copies = Copies(saved.next_stage(passes) if saved else None)
    done = copies.load()
    reused = {chunk for node in done for chunk in node}
    if saved:
        saved.reused += len(reused)
    with single_blas(), progress.one_pass(passes[0].name, len(graph.root), reused) as advance:
        if graph.root in done:
            return done[graph.root]
        if client is None:
            result = _run_locally(get, graph, done, copies, advance)
        else:
            from dratio._engine import remote  # Importing distributed is slow.

            result = remote.run(client, graph, done, copies, advance)
    if copies.stage:
        copies.stage.save(graph.root, result)
    return result


def scheduler(stay_local: bool) -> tuple[Any, Any]:
    """The `get` that runs a graph, and its client if it is a cluster's."""
    if INSIDE_TASK.get():
        return dask.get, None
    # There is no client until distributed is imported, and asking Dask would import it, slowly.
    if "distributed" not in sys.modules and dask.config.get("scheduler", None) in (None, "threads"):
        return threaded_get, None
    get = get_scheduler()
    if hasattr(client := getattr(get, "__self__", None), "scheduler_info"):
        return (threaded_get, None) if stay_local else (get, client)
    return threaded_get if get in (None, dask.threaded.get) else get, None


def current_client() -> Any:
    """The Dask client that passes run on, or None if they run in this process."""
    return scheduler(stay_local=False)[1]


def _run_locally(
    get: Any,
    graph: Graph,
    done: dict[Node, Partials],
    copies: Copies,
    advance: Callable[[Node], None],
) -> Partials:
    # The shared node is made first, or idle threads would load chunks that cannot be used yet.
    tasks, left = graph.tasks(DataNode(graph.shared_key, graph.shared_task()({})), done)
    root = graph.key(graph.root)

    def after_task(key: object, value: Partials, *_: object) -> None:
        if (node := left.get(key)) is not None:
            if copies.stage and key != root:
                copies.offer(node, children(node, graph.fan_in), lambda: value)
                copies.take()
            advance(node)

    callbacks = [(None, None, None, after_task, None), *Callback.active]
    try:
        if get is dask.get:
            return cast(Partials, dask.get(tasks, root, callbacks=callbacks))
        return Delayed(root, tasks).compute(
            scheduler=get, optimize_graph=False, callbacks=callbacks
        )
    except BaseException:
        copies.take(everything=True)
        raise


def _on_number(work: Callable[[Shared, int], Part], shared: Shared, block: Block) -> Part:
    return work(shared, block.index)


def run_each(
    name: str,
    prepare: Callable[[], Shared],
    work: Callable[[Shared, int], Part],
    merge: Callable[[Part, Part], Part],
    count: int,
    memory: int = 0,
    light: bool = False,
) -> Part:
    """Run `count` jobs as tasks, each of which needs only the shared node and its own number."""
    reduction = Reduction(name, prepare, partial(_on_number, work), merge, unchanged, memory)
    return cast(Part, run(Blocks.numbered("fit", count), reduction, light))


def _size(_: None, block: Block) -> list[tuple[int, int]]:
    return [(block.index, block.size)]


def counted(blocks: Blocks) -> Blocks:
    """The same blocks with known sizes, at the cost of a read if they had none."""
    if blocks.sizes is not None:
        return blocks
    counting = Reduction("count", given(None), _size, join, unchanged)
    found = dict(run(Blocks(blocks.side, blocks.chunks, verify=blocks.verify), counting) or [])
    return replace(blocks, sizes=[found.get(i, 0) for i in range(len(blocks))])
