"""The entry point: parse, run, and turn every expected failure into one message and a code."""

import errno
import signal
import sys
from collections.abc import Sequence
from typing import Any

from dratio._cli import parser
from dratio._core.errors import ClusterError, InputError, SolverError

_CODES = {InputError: 2, SolverError: 3, ClusterError: 4, OSError: 5, MemoryError: 5}


def _interrupt(*_: Any) -> None:
    raise KeyboardInterrupt


def _message(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory ({error}). Use fewer columns or a lower --rank, or a larger machine."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        where = f" while writing {error.filename}" if error.filename else ""
        return (
            f"The disk is full{where} ({error.strerror}). No output was written. "
            "Free some space, or write elsewhere."
        )
    return str(error)


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # A batch system ends a job with SIGTERM, which must clean up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        args = parser.build().parse_args(argv)
        from dratio._cli import dispatch

        dispatch.execute(args)
        return 0
    except KeyboardInterrupt:
        code, message = 130, "Interrupted. No output was written."
    except tuple(_CODES) as error:
        code, message = (
            next(c for kind, c in _CODES.items() if isinstance(error, kind)),
            _message(error),
        )
    finally:
        signal.signal(signal.SIGTERM, previous)
    print(f"dratio: error: {message}", file=sys.stderr)
    if "--json" in argv:
        import json

        print(json.dumps({"error": message, "exit_code": code}))
    return code
