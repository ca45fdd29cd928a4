"""Where a job runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dask.utils import parse_bytes, parse_timedelta

from dratio._core.errors import InputError

_TLS = ("tls_ca_file", "tls_cert", "tls_key")
_SLURM_SIZE = ("jobs", "max_jobs", "cores", "memory", "walltime")
_SLURM_SITE = ("queue", "account", "interface", "python", "prologue", "directives", "shared_folder")
_KEYS = {
    "threads": (),
    "local": ("workers", "max_workers", "memory", "wait"),
    "existing": ("scheduler", "scheduler_file", "wait", *_TLS),
    "slurm": (*_SLURM_SIZE, *_SLURM_SITE, "wait"),
}
_LEAST = {"workers": 0, "jobs": 0, "max_workers": 1, "max_jobs": 1, "cores": 1}
PATH_KEYS = ("scheduler_file", "shared_folder", *_TLS)


@dataclass(frozen=True)
class ClusterSpec:
    """The settings of a cluster. docs/clusters.md explains each key."""

    kind: str = "threads"
    wait: str | None = None
    workers: int | None = None
    max_workers: int | None = None
    memory: str | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    jobs: int = 1
    max_jobs: int | None = None
    cores: int = 1
    walltime: str = "01:00:00"
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    python: str | None = None
    prologue: list[str] | None = None
    directives: list[str] | None = None
    shared_folder: str = "."

    @property
    def worker_bytes(self) -> int | None:
        """Each worker's memory. A Slurm job is one worker, whose threads share the job's memory."""
        return None if self.memory is None else parse_bytes(self.memory)


def _parses(parse: Callable[[str], object], value: object) -> bool:
    try:
        return isinstance(value, str) and parse(value) is not None
    except (ValueError, KeyError, IndexError):
        return False


def _check_value(name: str, value: object) -> None:
    good, wanted = isinstance(value, str), "a string"
    if (least := _LEAST.get(name)) is not None:
        good, wanted = type(value) is int and value >= least, f"a whole number, {least} or more"
    elif name in ("prologue", "directives"):
        good = isinstance(value, list) and all(isinstance(line, str) for line in value)
        wanted = "a list of strings"
    elif name == "memory":
        good, wanted = _parses(parse_bytes, value), 'a size such as "4GB"'
    elif name == "wait":
        good, wanted = _parses(parse_timedelta, value), 'a time such as "10 minutes"'
    if not good:
        raise InputError(f"The cluster's {name} is {value!r}. It must be {wanted}.")


def cluster_spec(settings: dict[str, Any]) -> ClusterSpec:
    """Check a cluster's settings. If `kind` is not given, it follows from the other keys."""
    settings = dict(settings)
    remote = settings.keys() & {"scheduler", "scheduler_file"}
    implied = "local" if "workers" in settings else "threads"
    kind = settings.pop("kind", "existing" if remote else implied)
    if kind not in tuple(_KEYS):
        raise InputError(f"The cluster's kind is {kind!r}. It must be one of {', '.join(_KEYS)}.")
    for name, value in settings.items():
        if name not in _KEYS[kind]:
            takes = ", ".join(_KEYS[kind]) or "no settings: give a scheduler or a number of workers"
            raise InputError(
                f"{name} does not apply to a cluster of kind {kind!r}, which takes {takes}."
            )
        _check_value(name, value)
    spec = ClusterSpec(kind, **settings)
    least = spec.jobs if kind == "slurm" else spec.workers
    most = spec.max_jobs if kind == "slurm" else spec.max_workers
    if kind == "existing" and len(remote) != 1:
        raise InputError("An existing cluster needs one of scheduler and scheduler_file.")
    if settings.keys() & _TLS and not (spec.tls_ca_file and spec.tls_cert):
        raise InputError(
            "TLS needs both the certificate authority's file and a certificate of your own."
        )
    if kind == "slurm" and not spec.memory:
        raise InputError('A Slurm cluster needs the memory of each job, such as memory = "8GB".')
    if (least == 0 and not most) or (most and (least or 0) > most):
        raise InputError("The cluster needs at least one worker, and no more than its maximum.")
    return spec
