import operator
import os
import signal
from functools import partial

import dask
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import dratio
from dratio._engine import spill
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.checkpoint import resumable
from dratio._engine.kept import Tasks
from dratio._engine.parts import shuffle, split_by


def blocks_of(sizes, start=0, read=None):
    """Rows that hold their own number, from `start`."""

    def load(rows):
        if read is not None:
            read.append(1)
        return rows

    chunks = np.split(start + np.arange(sum(sizes), dtype=float), np.cumsum(sizes)[:-1])
    return Blocks("rows", Chunks.of_loaders([partial(load, rows) for rows in chunks]), sizes)


def by_remainder(count, *inputs):
    def split(block):
        return split_by(block, block.rows.astype(int) % count)

    def build(_, *sides):
        return np.concatenate([[], *(piece.rows for side in sides for piece in side)])

    return shuffle("test", [(blocks, split) for blocks in inputs], count, build)


def total(added, rows):
    return float((rows + added).sum())


def rounds(parts, count=3):
    return [parts.reduce("sum", number + 1, total, operator.add) for number in range(count)]


SIZES = st.lists(st.integers(0, 30), min_size=1, max_size=40)


@given(SIZES, SIZES, st.integers(1, 40))
def test_each_part_has_its_rows_in_order_after_one_read(first, second, count):
    read = []
    parts = by_remainder(count, blocks_of(first, 0, read), blocks_of(second, 5000, read))
    rows = np.r_[: sum(first), 5000 : 5000 + sum(second)]
    with dask.config.set(scheduler="sync"):
        found = parts.each("list", None, lambda _, part: part.tolist())
        last = parts.each("one", 2, operator.mul, [count - 1])
    assert found == [rows[rows % count == i].tolist() for i in range(count)]
    assert [part.tolist() for part in last] == [[2 * row for row in found[-1]]]
    assert len(read) == len(first) + len(second)


def test_tasks_do_not_grow_as_blocks_times_parts():
    graph = Tasks("counted")
    by_remainder(200, blocks_of([1] * 1000)).stored._add_tasks(graph)
    assert len(graph.tasks) < 8000


def test_large_parts_wait_on_disk_and_leave_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(spill, "_MOST_BYTES", 100)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        parts = by_remainder(4, blocks_of([25] * 4))
        assert rounds(parts) == [5050, 5150, 5250]
    assert len(list(tmp_path.glob("*/*"))) == 4
    del parts
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_resumes_between_rounds(tmp_path):
    for count, reads in [(2, 4), (2, 0), (3, 4)]:
        read = []
        with dratio.checkpoint(tmp_path), resumable(dict):
            sums = rounds(by_remainder(3, blocks_of([25] * 4, read=read)), count)
        assert (sums, len(read)) == ([5050, 5150, 5250][:count], reads)


def test_rounds_outlive_a_worker_and_resume_with_one_file_each(make_cluster, tmp_path):
    client = make_cluster(2)

    def job(count, kill_at=None):
        parts, sums = by_remainder(10, blocks_of([10] * 10)), []
        with dratio.checkpoint(tmp_path) as saved, resumable(dict):
            for number in range(count):
                if number == kill_at:
                    holder = max(held := client.has_what(), key=lambda worker: len(held[worker]))
                    os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
                sums.append(parts.reduce("sum", number + 1, total, operator.add))
        return sums, saved.reused

    wanted = list(range(5050, 6050, 100))
    assert job(6, kill_at=4) == (wanted[:6], 0)
    assert job(10) == (wanted, 60)
    assert len(list(tmp_path.glob("*/*"))) == 10
