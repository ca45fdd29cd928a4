"""One progress bar for a whole job, which names its stage and never goes back.

A `plan` divides its span of the bar among stages. Each pass over the data, and each plan inside,
takes a share of what is left of the stage that it is in.
"""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import dask
from tqdm import tqdm

from dratio._engine.threads import INSIDE_TASK

_QUIET_SECONDS = 3
_USUAL_PASSES = 3
"""A stage with an unknown number of passes is expected to have this many more to come."""
_SHARE_OF_A_PLAN = 0.9
_ALMOST = 0.99
"""The bar stops here until the job has ended."""


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor is a thread that never ends.

    def reach(self, position: float, detail: str = "") -> None:
        self.set_postfix_str(detail, refresh=False)
        self.update(max(0, min(position, _ALMOST) - self.n))


@dataclass
class _Plan:
    bar: _Bar
    spans: dict[str, tuple[float, float]]
    end: float = 1.0
    passes: int = 0
    taken: int = 0

    def take(self, share: float | None = None) -> tuple[float, float]:
        """Reserve a span of the bar for the next pass or plan."""
        left, self.taken = self.passes - self.taken, self.taken + 1
        share = 1 / left if left > 0 else share or 1 / (self.taken + _USUAL_PASSES - 1)
        return self.bar.n, self.bar.n + share * (self.end - self.bar.n)


_PLAN: contextvars.ContextVar[_Plan | None] = contextvars.ContextVar("dratio_plan", default=None)


@contextlib.contextmanager
def _bar(stage: str = "") -> Iterator[_Bar]:
    with _Bar(
        desc=stage,
        total=1.0,
        bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}{postfix}",
        miniters=0,
        delay=_QUIET_SECONDS,
        mininterval=0.2 if sys.stderr is not None and sys.stderr.isatty() else 10,
        disable=INSIDE_TASK.get() or not dask.config.get("dratio.progress", True),
    ) as bar:
        yield bar
        bar.n, bar.desc, bar.postfix = 1.0, "done", ""


def _current() -> _Plan | None:
    return None if INSIDE_TASK.get() else _PLAN.get()


@contextlib.contextmanager
def plan(**shares: float) -> Iterator[None]:
    """Declare the stages of the work inside, in order, with their rough shares of its time.

    The first has begun. An underscore in a name is shown as a space.
    """
    with contextlib.ExitStack() as stack:
        outer = _current()
        bar = outer.bar if outer else stack.enter_context(_bar())
        start, end = outer.take(_SHARE_OF_A_PLAN) if outer else (0.0, 1.0)
        scale = (end - start) / sum(shares.values())
        marks = list(accumulate((scale * share for share in shares.values()), initial=start))
        spans = {name: (marks[i], marks[i + 1]) for i, name in enumerate(shares)}
        stack.callback(_PLAN.reset, _PLAN.set(_Plan(bar, spans)))
        begin(next(iter(shares)))
        yield
        bar.reach(end)


def begin(stage: str, passes: int = 0) -> None:
    """Go on to a stage, of about so many passes or plans if that is known.

    A stage that the plan does not have shares the span of the one before it.
    """
    if (current := _current()) is not None:
        start, current.end = current.spans.get(stage, (0.0, current.end))
        current.passes, current.taken = passes, 0
        current.bar.desc = stage.replace("_", " ")
        current.bar.reach(start)


@contextlib.contextmanager
def one_pass(name: str, chunks: int, done: Iterable[int]) -> Iterator[Callable[[range], None]]:
    """Show the progress of one pass. Yields the function to call as each run of chunks ends."""
    with contextlib.ExitStack() as stack:
        current = _current() or _Plan(stack.enter_context(_bar("working")), {}, passes=1)
        start, end = current.take()
        finished = set(done)

        def advance(more: range) -> None:
            finished.update(more)
            share = len(finished) / max(chunks, 1)
            current.bar.reach(start + (end - start) * share, f"{name} {len(finished)}/{chunks}")

        yield advance
        advance(range(chunks))


def say(line: str) -> None:
    """Write a line to standard error. A bar that is on show goes on below it."""
    bar = current.bar if (current := _current()) else None
    if bar is not None and not bar.disable and bar.last_print_t > bar.start_t:
        bar.clear()
    print(line, file=sys.stderr, flush=True)
