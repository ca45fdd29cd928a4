"""Slurm jobs that end with no worker connected, or that sbatch refuses.

dask-jobqueue would wait for them for ever.
"""

import asyncio
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

from dratio._core.errors import warn

_POLL_SECONDS = 10
"""Slurm is polled often enough that it still knows the job, and seldom enough to spare it."""
_MOST_REPLACEMENTS = 3
"""The most replacements in a row.

A bad node may kill a job or two; a bad setting kills them all.
"""
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_ENDED |= {"OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
_LOG_LINES = 15


async def _output(*command: str) -> str:
    """A command's standard output, which is empty if Slurm does not answer."""
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    return done.stdout


async def _end_of_log(job: str) -> str:
    found = re.search(r"StdErr=(.*)", await _output("scontrol", "show", "job", job))
    try:
        lines = Path(found[1] if found else "").read_text(errors="replace").splitlines()
    except OSError:
        return "It left no log that can be read here."
    return "\n  ".join([f"Its log {found and found[1]} ends:", *lines[-_LOG_LINES:]])


def _submit_again(cluster: Any, name: str) -> None:
    from distributed import Status

    cluster.workers.pop(name).status = Status.closed  # The cluster asserts this when it closes.
    cluster.scale(len(cluster.worker_spec))


def _retry_refused(cluster: Any, refusals: Counter[str]) -> None:
    """Retry the jobs that sbatch refused, while any worker is left.

    A busy controller or a limit on jobs is often temporary.
    """
    for name, job in list(cluster.workers.items()):
        if (cause := getattr(job, "refusal", None)) is None:
            if refusals.pop(name, 0) > _MOST_REPLACEMENTS:
                cluster.failure = None
            continue
        refusals[name] += 1
        if refusals[name] == 1:
            warn(f"sbatch could not submit a worker's job, and will be tried again: {cause}")
        if refusals[name] > _MOST_REPLACEMENTS:
            cluster.failure = (
                f"sbatch failed {refusals[name]} times in a row: {cause}. "
                "Check the [cluster] settings."
            )
        _submit_again(cluster, name)


async def replace_dead_jobs(cluster: Any) -> None:
    """Replace dead jobs, running beside the scheduler.

    `cluster.failure` tells the client why no worker will come.
    """
    deaths, refusals = Counter[str](), Counter[str]()
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        _retry_refused(cluster, refusals)
        connected = {worker.name for worker in cluster.scheduler.workers.values()}
        for name in connected:
            deaths[name] = 0
        jobs = {job.job_id: name for name, job in cluster.workers.items() if job.job_id}
        waiting = {job: name for job, name in jobs.items() if name not in connected}
        if not waiting:
            continue
        ids = ",".join(waiting)
        listing = await _output("squeue", "-h", "--states=all", "--format=%i %T", f"--jobs={ids}")
        for job, state in map(str.split, listing.splitlines()):
            name = waiting.get(job, "")
            if state not in _ENDED or name not in cluster.workers:
                continue
            deaths[name] += 1
            if deaths[name] <= _MOST_REPLACEMENTS:
                _submit_again(cluster, name)
            elif deaths[name] == _MOST_REPLACEMENTS + 1:
                cluster.failure = (
                    f"{deaths[name]} Slurm jobs in a row ended before their worker connected. The "
                    f"last, {job}, is {state}. Check python, prologue, interface and shared_folder "
                    f"under [cluster]. {await _end_of_log(job)}"
                )
