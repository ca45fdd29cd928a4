import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dratio
from dratio._engine import copies, reduction
from dratio._engine.blocks import Blocks
from dratio._engine.checkpoint import resumable
from dratio._engine.graph import Graph, children, nodes_from
from dratio._engine.run import run_each


@given(st.integers(2, 70), st.integers(2, 8), st.data())
def test_what_is_left_gives_the_whole_result_and_reads_no_copied_chunk(count, fan_in, data):
    read = []

    def on_block(_, block):
        read.append(block.index)
        return [block.index]

    steps = reduction.given(None), on_block, reduction.join, reduction.unchanged
    graph = Graph(Blocks.numbered("", count), [reduction.Reduction("list", *steps, 0, fan_in)])
    finished = data.draw(st.lists(st.sampled_from(nodes_from(graph.root, fan_in)[1:]), max_size=9))
    kept = copies.Copies(None)
    for node in sorted(finished, key=len):
        assert len(children(node, fan_in)) <= fan_in
        kept.offer(node, [], lambda node=node: (list(node),))
        kept.take(everything=True)
    done = kept.load()
    tasks, _ = graph.tasks(graph.shared_task(), done)
    assert dask.get(tasks, graph.key(graph.root)) == (list(range(count)),)
    assert sorted(read + [chunk for node in done for chunk in node]) == list(range(count))
    assert not set(read) & {chunk for node in finished for chunk in node}


def test_copies_in_memory_are_bounded_and_the_largest_nodes_come_first(monkeypatch):
    monkeypatch.setattr(copies, "_MOST_BYTES", 1500)
    kept = copies.Copies(None)
    for node in (range(12, 13), range(9, 12), range(9), range(13, 14)):
        kept.offer(node, [], lambda: bytes(1000))
    kept.take(everything=True)
    assert list(kept.load()) == [range(9), range(9, 12)]


@pytest.mark.parametrize("is_long", [True, False])
def test_a_checkpoint_holds_the_parts_of_a_long_pass_only_until_it_ends(
    is_long, tmp_path, monkeypatch
):
    monkeypatch.setattr(copies, "_FIRST_SECONDS", -1e6 if is_long else 1e6)
    on_disk = []

    def work(_, number):
        on_disk.append(len(list(tmp_path.glob("*/*.part"))))
        return np.full(3, number)

    with dask.config.set(scheduler="sync"), dratio.checkpoint(tmp_path), resumable(dict):
        assert list(run_each("sum", dict, work, np.add, 64)) == [2016] * 3
    assert (7 <= max(on_disk) <= 14) if is_long else not any(on_disk)
    assert [path.name for path in tmp_path.glob("*/*")] == ["0-64.part"]
