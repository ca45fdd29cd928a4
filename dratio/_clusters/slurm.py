"""Workers as Slurm jobs. They cross hosts, so they use TLS with keys private to the user."""

import asyncio
import contextlib
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask

from dratio._clusters.dead_jobs import replace_dead_jobs
from dratio._clusters.spec import ClusterSpec
from dratio._core.errors import ClusterError, InputError
from dratio._read.files.formats import optional

_SURPLUS_SECONDS = 300
"""How long a job may be idle before it is cancelled.

Dask's 3 s would give up every place in the queue whenever the client works alone between two
passes.
"""

_ONE_THREAD_EACH = "export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"


def _jobqueue() -> Any:
    """Import dask-jobqueue, but keep our handler of Ctrl-C. Its own would skip all clean-up."""
    handler = signal.getsignal(signal.SIGINT)
    module = optional("dask_jobqueue", "cluster")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return module


def _seconds(walltime: str) -> int:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", walltime)):
        raise InputError(f'The walltime is {walltime!r}. Write it as "HH:MM:SS" or "D-HH:MM:SS".')
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _security(folder: Path) -> Any:
    from distributed import Security

    files = {
        f"tls_{role}_{kind}": str(folder / f"{kind}.pem")
        for role in ("client", "scheduler", "worker")
        for kind in ("cert", "key")
    }
    return Security(tls_ca_file=str(folder / "cert.pem"), require_encryption=True, **files)


def _job_class() -> Any:
    from distributed import Status

    class Job(_jobqueue().slurm.SLURMJob):  # type: ignore[misc]
        """A Slurm job that quotes the paths of its TLS keys, which dask-jobqueue would not."""

        def __init__(
            self, *args: Any, security: Any, worker_extra_args: list[str], **options: Any
        ) -> None:
            files = security.get_tls_config_for_role("worker")
            flags = ["--tls-ca-file", files["ca_file"]]
            flags += ["--tls-cert", files["cert"], "--tls-key", files["key"]]
            quoted = [shlex.quote(word) for word in worker_extra_args + flags]
            super().__init__(*args, worker_extra_args=quoted, **options)

        async def start(self) -> None:
            """Submit the job.

            One that is refused is left to `replace_dead_jobs`, with the cause.
            """
            try:
                await super().start()
            except (RuntimeError, ValueError, OSError) as error:
                self.refusal = " ".join(str(error).rpartition("stderr:")[2].split())
                self.status = Status.running  # Dask asserts this of every job that it has started.

    return Job


def _python(spec: ClusterSpec) -> str:
    """The job's Python command. A path is quoted, and anything like "$VENV/bin/python" is not."""
    python = spec.python or dask.config.get("jobqueue.slurm.python", None) or sys.executable
    return shlex.quote(python) if os.path.exists(python) else python


def _job_options(spec: ClusterSpec, keys: Path, loopback: str) -> dict[str, Any]:
    # Workers retire before Slurm kills them, which lets them hand their results on.
    walltime = _seconds(spec.walltime)
    retire = ["--lifetime", f"{int(0.9 * walltime)}s"]
    retire += ["--lifetime-stagger", f"{int(0.04 * walltime)}s"]
    prologue = spec.prologue
    if prologue is None:
        prologue = dask.config.get("jobqueue.slurm.job-script-prologue", None) or []
    return {
        "cores": spec.cores,
        # One worker with a thread for each core. With several workers to a job, dask-jobqueue
        # never replaces a job that has ended, and cancels jobs that are still in the queue.
        "processes": 1,
        "memory": spec.memory,
        "walltime": spec.walltime,
        "queue": spec.queue,
        "account": spec.account,
        "interface": spec.interface,
        "python": _python(spec),
        "job_name": "dratio-worker",
        "job_script_prologue": [_ONE_THREAD_EACH, *prologue],
        "job_extra_directives": spec.directives,
        "worker_extra_args": [*retire, "--no-dashboard", "--dashboard-address", loopback],
        "security": _security(keys),
        "protocol": "tls://",
    }


def batch_script(spec: ClusterSpec, loopback: str) -> str:
    """The script of one job, with stand-ins for what is known only at the start."""
    job_class = _job_class()
    options = _job_options(spec, Path(spec.shared_folder).resolve() / ".dratio-keys-XXXX", loopback)
    return str(job_class("tls://SCHEDULER:PORT", "dratio-N", **options).job_script())


def _require_accepted(spec: ClusterSpec, loopback: str) -> None:
    """Raise an error if sbatch would refuse the job. dask-jobqueue would only log it and wait."""
    if shutil.which("sbatch") is None:
        raise ClusterError(
            "There is no sbatch here. "
            "Run this on a Slurm login node, or choose another kind of cluster."
        )
    trial = subprocess.run(
        ["sbatch", "--test-only"],
        input=batch_script(spec, loopback),
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        raise ClusterError(
            f"Slurm refuses the workers' job: {' '.join(trial.stderr.split())}. "
            "Check the [cluster] settings."
        )


@contextlib.contextmanager
def _keys(spec: ClusterSpec) -> Iterator[Path]:
    from distributed import Security

    optional("cryptography", "cluster")
    if not Path(spec.shared_folder).is_dir():
        raise InputError(
            f"The cluster's shared_folder {spec.shared_folder} does not exist. Make it first."
        )
    with tempfile.TemporaryDirectory(
        prefix=".dratio-keys-", dir=Path(spec.shared_folder).resolve()
    ) as folder:
        made = Security.temporary()
        for name, text in (("cert.pem", made.tls_ca_file), ("key.pem", made.tls_client_key)):
            (path := Path(folder, name)).touch(0o600)
            path.write_text(text)
        yield Path(folder)


@contextlib.contextmanager
def cluster(spec: ClusterSpec, loopback: str) -> Iterator[Any]:
    _require_accepted(spec, loopback)
    with _keys(spec) as keys:
        options = _job_options(spec, keys, loopback)
        with _jobqueue().SLURMCluster(
            **options,
            job_cls=_job_class(),
            scheduler_options={"dashboard_address": loopback},
            silence_logs=logging.CRITICAL,
        ) as started:
            # A fixed cluster adapts too, between equal limits, so that expired jobs are replaced.
            started.adapt(
                minimum_jobs=spec.jobs,
                maximum_jobs=spec.max_jobs or spec.jobs,
                interval="1s",
                wait_count=_SURPLUS_SECONDS,
            )
            watching = asyncio.run_coroutine_threadsafe(
                replace_dead_jobs(started), started.loop.asyncio_loop
            )
            try:
                yield started
            finally:
                watching.cancel()
