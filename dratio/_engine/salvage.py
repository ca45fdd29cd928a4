"""The client's copies of a pass's merged parts, from which it goes on if every worker is lost.

Dask would begin the pass again. One that takes longer than a batch job may run would never end.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from dask.optimization import cull
from dask.sizeof import sizeof
from dask.task_spec import DataNode

Key = tuple[str, int]

_MOST_COPIES = 32
_MOST_BYTES = 256 * 2**20


class Salvage:
    """A merge tree, and values of its nodes. No copy lies below another."""

    def __init__(self, tasks: dict[Any, Any], root: Key, leaves: Collection[Key]) -> None:
        self.root = root
        self.copies: dict[Key, object] = {}
        self.children: dict[Key, list[Key]] = {leaf: [] for leaf in leaves}
        self.parents: dict[Key, Key] = {}
        self._tasks = tasks
        self._depths = {root: 0}
        nodes = [root]
        for node in nodes:
            if node not in self.children:
                self.children[node] = sorted(tasks[node].dependencies)
            for child in self.children[node]:
                self.parents[child] = node
                self._depths[child] = self._depths[node] + 1
                nodes.append(child)

    def _down_to_copies(self, top: Key) -> list[Key]:
        """The nodes from `top` down, without those below a copy. Parents come first."""
        nodes = [top]
        for node in nodes:
            if node not in self.copies:
                nodes.extend(self.children[node])
        return nodes

    def copy(self, finished: Iterable[Key], fetch: Callable[[Key], object]) -> None:
        """Copy finished nodes while there is room, those that stand for the most work first."""
        for node in sorted(finished, key=self._depths.__getitem__):
            if node in self.copies:
                continue
            covered = [key for key in self._down_to_copies(node) if key in self.copies]
            held = list(self.copies.values())
            full = len(held) >= _MOST_COPIES or sum(map(sizeof, held)) >= _MOST_BYTES
            if full and not covered:
                continue
            self.copies[node] = fetch(node)
            for key in covered:
                del self.copies[key]

    def remaining(self, attempt: int) -> tuple[dict[Any, Any], dict[Key, Key]]:
        """The tasks that are left, and the keys that the nodes have in them, children first.

        Each attempt has keys of its own, or the cancelling of the last would reach it too.
        """
        nodes = self._down_to_copies(self.root)[::-1]
        if attempt == 0:
            return self._tasks, {node: node for node in nodes}
        names = {node: (f"{node[0]}{attempt}", node[1]) for node in nodes}
        tasks = dict(self._tasks)
        for node, name in names.items():
            if node in self.copies:
                tasks[name] = DataNode(name, self.copies[node])
            else:
                tasks[name] = tasks[node].substitute(names, key=name)
        return cull(tasks, [names[self.root]])[0], names
