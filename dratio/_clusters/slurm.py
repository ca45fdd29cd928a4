"""Workers as Slurm jobs. They cross hosts, so they use TLS with keys private to the user."""

import contextlib
import logging
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dratio._clusters.spec import ClusterSpec
from dratio._core.errors import ClusterError, InputError
from dratio._io.formats import optional


def _jobqueue() -> Any:
    """Importing it replaces the handler of Ctrl-C with one that skips all clean-up."""
    handler = signal.getsignal(signal.SIGINT)
    module = optional("dask_jobqueue", "cluster")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return module


def _seconds(walltime: str) -> int:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", walltime)):
        raise InputError(f'The walltime is {walltime!r}. Write it as "HH:MM:SS" or "D-HH:MM:SS".')
    return sum(
        int(part or 0) * unit
        for part, unit in zip(parts.groups(), (86400, 3600, 60, 1), strict=True)
    )


def _security(folder: Path) -> Any:
    from distributed import Security

    files = {
        f"tls_{role}_{kind}": str(folder / f"{kind}.pem")
        for role in ("client", "scheduler", "worker")
        for kind in ("cert", "key")
    }
    return Security(tls_ca_file=str(folder / "cert.pem"), require_encryption=True, **files)


def _job_options(spec: ClusterSpec, keys: Path, loopback: str) -> dict[str, Any]:
    # Workers retire before Slurm kills them, which lets them hand their results on.
    lifetime = _seconds(spec.walltime)
    retire = [
        "--lifetime",
        f"{int(0.9 * lifetime)}s",
        "--lifetime-stagger",
        f"{int(0.04 * lifetime)}s",
    ]
    return {
        "cores": spec.cores,
        "processes": spec.cores,
        "memory": spec.memory,
        "walltime": spec.walltime,
        "queue": spec.queue,
        "account": spec.account,
        "interface": spec.interface,
        "python": spec.python,
        "job_name": "dratio-worker",
        "job_script_prologue": spec.prologue,
        "job_extra_directives": spec.directives,
        "worker_extra_args": [*retire, "--no-dashboard", "--dashboard-address", loopback],
        "security": _security(keys),
        "protocol": "tls://",
    }


def batch_script(spec: ClusterSpec, loopback: str) -> str:
    """The script of one job, with stand-ins for what is known only at the start."""
    options = _job_options(spec, Path(spec.shared_folder).resolve() / ".dratio-keys-XXXX", loopback)
    return str(
        _jobqueue().slurm.SLURMJob("tls://SCHEDULER:PORT", "dratio-N", **options).job_script()
    )


def _require_accepted(spec: ClusterSpec, loopback: str) -> None:
    """dask-jobqueue only logs a refusal from sbatch, and the job would wait for nothing."""
    if shutil.which("sbatch") is None:
        raise ClusterError(
            "There is no sbatch here. Run this on a Slurm login node, or choose another kind of "
            "cluster."
        )
    trial = subprocess.run(
        ["sbatch", "--test-only"],
        input=batch_script(spec, loopback),
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        raise ClusterError(
            f"Slurm refuses the workers' job: {' '.join(trial.stderr.split())}. Check the "
            "[cluster] settings."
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
            scheduler_options={"dashboard_address": loopback},
            silence_logs=logging.CRITICAL,
        ) as started:
            # A fixed cluster adapts too, between equal limits, so that expired jobs are replaced.
            started.adapt(minimum_jobs=spec.jobs, maximum_jobs=spec.max_jobs or spec.jobs)
            yield started
