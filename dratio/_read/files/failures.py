"""Telling a failed connection, a refusal and a damaged file apart, and retrying the first."""

import errno
import platform
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from dratio._core.errors import InputError

T = TypeVar("T")

PAUSES = (0.2, 0.6, 2.0, 5.0)
"""Seconds to wait before each further attempt."""

_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_NETWORK_LIBRARIES = ("aiohttp", "botocore", "aiobotocore", "urllib3", "requests", "ssl")
_PASSING_ERRORS = (errno.EBUSY, errno.EAGAIN, errno.ESTALE, errno.ENETUNREACH, errno.EHOSTUNREACH)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. fsspec hides most HTTP failures behind a missing file."""
    while error is not None:
        yield error
        error = error.__cause__


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error."""
    for cause in _causes(error):
        status = getattr(cause, "status", None)
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int):
            return status
    return None


def is_refusal(error: BaseException) -> bool:
    return status_of(error) in (401, 403, 407) or any(
        isinstance(cause, PermissionError) or "Credential" in type(cause).__name__
        for cause in _causes(error)
    )


def _may_pass(error: BaseException) -> bool:
    if (status := status_of(error)) is not None:
        return status in _PASSING_STATUSES
    return not is_refusal(error) and any(
        isinstance(cause, ConnectionError | TimeoutError)
        or getattr(cause, "errno", None) in _PASSING_ERRORS
        or type(cause).__module__.split(".")[0] in _NETWORK_LIBRARIES
        for cause in _causes(error)
    )


def _first_line(error: BaseException) -> str:
    return str(error).strip().split("\n")[0][:200] or type(error).__name__


def _cause(error: BaseException) -> str:
    if status := status_of(error):
        return f"the server answered with status {status}"
    return _first_line(list(_causes(error))[-1])


def fetched(name: str, action: Callable[[], T]) -> T:
    """Run the action, and retry it if the network fails. Other errors pass unchanged."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action()
        except InputError:
            raise
        except Exception as error:
            if is_refusal(error):
                raise InputError(
                    f"There is no permission to read {name}: {_cause(error)}. "
                    "Check its access rights and your credentials, on the workers too."
                ) from error
            if _may_pass(error) and (pause := next(pauses, None)) is not None:
                time.sleep(pause)
            elif _may_pass(error) or status_of(error) not in (None, 404):
                raise InputError(
                    f"{name} cannot be fetched: {_cause(error)}. "
                    "Check the address and the connection, and try again."
                ) from error
            else:
                raise


def parsed(name: str, kind: str, action: Callable[[], T]) -> T:
    """Run the action, and turn any library's error for a bad file into one that names the file."""
    try:
        return fetched(name, action)
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{name} cannot be found on {platform.node()}: {_first_line(error)}. "
            "Every worker must see the inputs at the same path, "
            "and TMPDIR too if they are compressed."
        ) from error
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EMFILE, errno.EIO, errno.EDQUOT):
            raise  # The machine's fault, and not the file's.
        raise InputError(
            f"{name} cannot be read as {kind}: {_first_line(error)}. "
            "It may be cut short or damaged: export it again."
        ) from error
