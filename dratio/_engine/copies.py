"""The client's copies of a pass's finished work, from which the pass can go on.

They are in the job's checkpoint, or else in memory. Those in memory serve when every worker is
lost: Dask would begin the pass again, and one that outlasts a batch job would never end.
"""

import time
from collections.abc import Callable

from dask.sizeof import sizeof

from dratio._engine.checkpoint import Stage
from dratio._engine.graph import Node, Partials, is_within

_FIRST_SECONDS = 2.0
"""A pass that ends sooner is cheap to do again, so only its result is kept."""
_SHARE_OF_TIME = 0.05
"""The largest share of a pass's time that may go to copying its results to the client."""
_MOST_BYTES = 256 * 2**20
"""The most bytes that the copies may take in memory."""


class Copies:
    """The client's copies of finished nodes of the merge tree.

    The copy of a node replaces those of the nodes below it.
    """

    def __init__(self, stage: Stage | None) -> None:
        self.stage = stage
        self.count = 0
        """The number of copies that have been taken."""
        self._held: dict[Node, Partials] = {}
        self._offered: dict[Node, Callable[[], Partials]] = {}
        self._due = time.monotonic() + _FIRST_SECONDS

    def load(self) -> dict[Node, Partials]:
        return self.stage.load() if self.stage else dict(self._held)

    def offer(self, node: Node, children: list[Node], fetch: Callable[[], Partials]) -> None:
        """Note that a node is finished, so that it can be copied in place of its children."""
        for child in children:
            self._offered.pop(child, None)
        self._offered[node] = fetch

    def withdraw(self) -> None:
        """Drop the offers when an attempt ends.

        They refer to this object, and would keep it alive.
        """
        self._offered = {}

    def take(self, everything: bool = False) -> None:
        """Copy as many nodes as there is time for, first those that cover the most chunks."""
        while self._offered and (everything or time.monotonic() >= self._due):
            start, node = time.monotonic(), max(self._offered, key=len)
            self._keep(node, self._offered.pop(node))
            self._due += (time.monotonic() - start) / _SHARE_OF_TIME

    def _keep(self, node: Node, fetch: Callable[[], Partials]) -> None:
        others = {key: value for key, value in self._held.items() if not is_within(key, node)}
        if self.stage:
            self.stage.save(node, fetch())
        elif sum(map(sizeof, others.values())) < _MOST_BYTES:
            self._held = others | {node: fetch()}
        else:
            return
        self.count += 1
