import dask
import pytest
from dask.task_spec import Task, TaskRef
from hypothesis import given
from hypothesis import strategies as st

from dratio._engine import salvage
from dratio._engine.salvage import Salvage

LEAVES = [("leaf-0", i) for i in range(27)]


def tree(read):
    """Three levels that join the leaves' numbers in order, and note each leaf that is read."""

    def leaf(number):
        read.append(number)
        return [number]

    tasks = {key: Task(key, leaf, key[1]) for key in LEAVES}
    level = LEAVES
    while len(level) > 1:
        groups = [level[i : i + 3] for i in range(0, len(level), 3)]
        level = [(f"join{len(groups)}-0", i) for i in range(len(groups))]
        for key, group in zip(level, groups, strict=True):
            tasks[key] = Task(key, lambda a, b, c: a + b + c, *map(TaskRef, group))
    return tasks, level[0]


@given(st.sets(st.integers(0, 26)), st.sets(st.integers(0, 8)))
def test_what_remains_gives_the_whole_result_and_reads_no_copied_leaf(leaves, joins):
    read = []
    tasks, root = tree(read)
    kept = Salvage(tasks, root, LEAVES)
    kept.copy([LEAVES[i] for i in leaves], lambda key: dask.get(tasks, key))
    kept.copy([("join9-0", i) for i in joins], lambda key: dask.get(tasks, key))
    copied = [number for part in kept.copies.values() for number in part]
    assert sorted(copied) == sorted(leaves | {3 * i + j for i in joins for j in range(3)})
    read.clear()
    left, names = kept.remaining(1)
    assert dask.get(left, names[root]) == list(range(27))
    assert sorted(read + copied) == list(range(27))
    assert not left.keys() & tasks.keys()


@pytest.mark.parametrize("limit, value", [("_MOST_COPIES", 2), ("_MOST_BYTES", 1500)])
def test_the_copies_are_bounded_and_the_largest_nodes_come_first(limit, value, monkeypatch):
    monkeypatch.setattr(salvage, limit, value)
    kept = Salvage(*tree([]), LEAVES)
    kept.copy([*LEAVES[12:], ("join9-0", 3), ("join3-0", 0)], lambda key: bytes(1000))
    assert list(kept.copies) == [("join3-0", 0), ("join9-0", 3)]
