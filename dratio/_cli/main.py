"""The entry point: parse, run, and turn every expected failure into one message and a code."""

import atexit
import errno
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence

from dratio._cli import parser
from dratio._core.errors import ClusterError, InputError, SolverError

_CODES = {InputError: 2, SolverError: 3, ClusterError: 4, OSError: 5, MemoryError: 5}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""The garbage collector's threshold. At Python's 700, it takes a fifth of the imports' time."""


class _Interrupts:
    """Inside, Ctrl-C and SIGTERM, which a batch system sends, both end in KeyboardInterrupt.

    Python raises it at whatever line is running. A `__del__` method, such as that of a Dask
    future, drops it; and clean-up code that it cuts short may raise another error in its place.
    """

    def __enter__(self) -> None:
        self._received: int | None = None
        self._repeats: list[threading.Timer] = []
        self._handlers = {}
        self._hook = sys.unraisablehook
        if threading.current_thread() is not threading.main_thread():
            return
        sys.unraisablehook = self._on_dropped
        for number in (signal.SIGINT, signal.SIGTERM):
            # A shell starts its background jobs with Ctrl-C ignored, and means it.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._handlers[number] = signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        self._received = number
        raise KeyboardInterrupt

    def _on_dropped(self, dropped: "sys.UnraisableHookArgs") -> None:
        if self._received is None:
            self._hook(dropped)
        elif dropped.exc_type is KeyboardInterrupt:
            # Later, or it would be raised in this hook and dropped again.
            repeat = threading.Timer(0.05, os.kill, [os.getpid(), self._received])
            self._repeats.append(repeat)
            repeat.start()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        for repeat in self._repeats:
            repeat.cancel()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        sys.unraisablehook = self._hook
        if self._received is not None and isinstance(error, Exception):
            raise KeyboardInterrupt from error


def _message(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Use a machine with more memory, or a cluster."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        where = f" while writing {error.filename}" if error.filename else ""
        return (
            f"The disk is full{where} ({error.strerror}). No output was written. "
            "Free some space, or write elsewhere."
        )
    return str(error)


def _start_quickly() -> None:
    """Put off garbage collection, since a small job is mostly imports, which leave no garbage."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    owns_process = argv is None
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        with _Interrupts():
            args = parser.build().parse_args(argv)
            if owns_process:
                _start_quickly()
            from dratio._cli import dispatch

            return dispatch.execute(args)
    except KeyboardInterrupt:
        code = 130
        message = "Interrupted. No output was written."
    except tuple(_CODES) as error:
        code = next(number for kind, number in _CODES.items() if isinstance(error, kind))
        message = _message(error)
    print(f"dratio: error: {message}", file=sys.stderr)
    if "--json" in argv:
        import json

        print(json.dumps({"error": message, "exit_code": code}))
    return code
