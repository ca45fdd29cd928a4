"""Real jobs on the one-node Slurm that .ci/with-slurm starts."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import distributed  # noqa: F401  Its settings must be there before a test changes one.
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._clusters import dead_jobs
from dratio._clusters.connect import connected
from dratio._clusters.spec import cluster_spec
from tests import oracles
from tests.clusters.processes import KMM_TABLE, completed, started, until, write_inputs
from tests.data.people import people

pytestmark = [
    pytest.mark.skipif(
        "DRATIO_TEST_SLURM" not in os.environ,
        reason="needs a test Slurm: run .ci/with-slurm make test",
    ),
    pytest.mark.xdist_group("slurm"),
]
DEPLOY = Path(__file__).parents[2] / "deploy" / "slurm"
JOB = f"""
[inputs]
source = "source.npy"
target = "target"
{KMM_TABLE}
[outputs]
weights = "w.npy"
[cluster]
kind = "slurm"
cores = 2
memory = "2GB"
interface = "lo"
"""
SOURCE, TARGET, _ = oracles.shifted(80, 1200)


def jobs(states="pending,running,completing"):
    """The ids of the jobs that were submitted from the current folder."""
    listing = completed("squeue", "--noheader", "--states", states, "--format", "%i %Z").stdout
    pairs = [line.split(" ", 1) for line in listing.splitlines()]
    return sorted(int(number) for number, folder in pairs if Path(folder) == Path.cwd())


def logs():
    return [path.read_text() for path in Path().glob("*.out")]


@pytest.fixture(autouse=True)
def _nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    try:
        until(lambda: not jobs(), 60)
    finally:
        if left := jobs():
            completed("scancel", *left)
    assert not list(tmp_path.rglob(".dratio-*"))


@pytest.fixture
def wanted(tmp_path):
    return write_inputs(tmp_path)


def weights(target):
    return dratio.EnsembleKMM.paper().fit(SOURCE, X_target=target).weights_


def chunked(on_chunk):
    def load(block, block_id=None):
        on_chunk(block_id[0])
        return block

    return da.from_array(TARGET, (100, -1)).map_blocks(load, meta=TARGET[:0])


def slurm_cluster(**settings):
    usual = {"kind": "slurm", "cores": 2, "memory": "2GB", "interface": "lo", "wait": "2 minutes"}
    return connected(cluster_spec(usual | settings))


def test_the_shipped_files_give_the_local_results(cli):
    """They are unchanged. Only the network interface is set, through Dask's own setting."""
    name, target = "weights.toml", people(600, 1, 0.6)
    people(100, 0, 0.3).to_csv("source.csv", index=False)
    Path("target").mkdir()
    for number in range(3):
        target[number::3].to_parquet(f"target/{number}.parquet")
    shutil.copy(DEPLOY / name, name)
    assert cli("weights", "source.csv", "target", "-o", "local.npy")[0] == 0
    environment = {"DRATIO_VENV": sys.prefix, "DASK_JOBQUEUE__SLURM__INTERFACE": "lo"}
    assert completed("sbatch", DEPLOY / "submit.sbatch", name, env=environment).returncode == 0
    until(lambda: time.sleep(0.5) or not jobs(), 400)
    assert jobs("all")[0] in jobs("completed"), logs()
    np.testing.assert_allclose(
        pd.read_csv("weights.csv")["weight"], np.load("local.npy"), rtol=1e-6, atol=1e-10
    )
    assert any("tls://127.0.0.1" in log and re.search(r"Threads: +8", log) for log in logs())


def test_jobs_that_wait_in_the_queue_keep_their_place(wanted):
    Path("shared keys").mkdir()
    Path("job.toml").write_text(
        JOB + 'jobs = 0\nmax_jobs = 2\nshared_folder = "shared keys"\n'
        'directives = ["--hold"]\nwait = "2 minutes"'
    )
    with started("dratio", "run", "job.toml") as client:
        until(jobs)
        time.sleep(5)  # Dask alone would cancel them after 3 s.
        while client.poll() is None:
            completed("scontrol", "release", ",".join(map(str, jobs("pending"))))
            time.sleep(0.5)
    assert client.returncode == 0, logs()
    np.testing.assert_allclose(np.load("w.npy"), wanted, rtol=1e-6)
    assert len(jobs("all")) <= 2


def test_jobs_that_end_in_mid_fit_are_replaced_and_each_uses_both_cores(tmp_path):
    """The first job reaches its walltime, and Slurm kills the second. The third ends the fit."""

    def held():
        """For each job that holds chunks, in order, how many."""
        return Counter(sorted(int(path.stem) for path in tmp_path.glob("held/*")))

    def on_chunk(number):
        job = int(os.environ["SLURM_JOB_ID"])
        (tmp_path / "read" / f"{job}.{number}").touch()
        midway = len(list(tmp_path.glob(f"read/{job}.*"))) > 3
        if midway and len(held().keys() - {job}) < 2:
            (tmp_path / "held" / f"{job}.{number}").touch()
            time.sleep(300)

    def kill_the_second():
        until(lambda: len(held()) == 2, 300)
        completed("scancel", "--signal", "KILL", "--full", max(held()))

    Path("read").mkdir()
    Path("held").mkdir()
    local = weights(chunked(lambda number: None))
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}),
        ThreadPoolExecutor(1) as background,
        slurm_cluster(walltime="00:00:25"),
    ):
        killing = background.submit(kill_the_second)
        found = weights(chunked(on_chunk))
        killing.result()
    np.testing.assert_allclose(found, local, atol=1e-9)
    # A held chunk never returns, so two of them in one job ran at the same time.
    assert len(held()) == 2 and max(held().values()) == 2
    assert any("worker-lifetime-reached" in log for log in logs())


@pytest.mark.parametrize("deaths", [2, 99])
def test_a_job_that_dies_before_its_worker_connects_is_replaced_a_few_times(deaths, monkeypatch):
    monkeypatch.setattr(dead_jobs, "_POLL_SECONDS", 0.3)
    prologue = ["echo >> starts", f"(( $(wc -l < starts) > {deaths} )) || exec ls no-such-module"]
    with slurm_cluster(prologue=prologue):
        if deaths == 2:
            assert weights(chunked(lambda number: None)).mean() > 0
        else:
            with pytest.raises(dratio.ClusterError, match=r"(?s)4 Slurm jobs.*FAILED.*no-such-mod"):
                weights(chunked(lambda number: None))
    assert len(jobs("all")) == min(deaths + 1, 4)


@pytest.mark.parametrize("refusals", [1, 99])
def test_a_failed_submission_is_tried_again_and_its_message_is_shown(refusals, monkeypatch):
    monkeypatch.setattr(dead_jobs, "_POLL_SECONDS", 0.3)
    (stand_in := Path("sbatch").resolve()).write_text(
        f'#!/bin/sh\nif [ "$1" != --test-only ] && echo >> calls && [ $(wc -l < calls) -le '
        f'{refusals} ]; then\necho "Socket timed out" >&2; exit 1; fi\n'
        f'exec {shutil.which("sbatch")} "$@"\n'
    )
    stand_in.chmod(0o700)
    monkeypatch.setenv("PATH", str(stand_in.parent), os.pathsep)
    with pytest.warns(dratio.DratioWarning, match="tried again: Socket timed out"), slurm_cluster():
        if refusals == 1:
            assert weights(chunked(lambda number: None)).mean() > 0
        else:
            with pytest.raises(dratio.ClusterError, match=r"failed \d+ times.*Socket timed out"):
                weights(chunked(lambda number: None))


def test_ctrl_c_cancels_the_batch_jobs_and_removes_the_private_keys(wanted):
    Path("job.toml").write_text(JOB + 'jobs = 2\ndirectives = ["--begin=now+600"]')
    with started("dratio", "run", "job.toml", stderr=subprocess.PIPE) as client:
        until(lambda: len(jobs()) == 2)
        (folder,) = Path().glob(".dratio-keys-*")
        assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
    assert not Path("w.npy").exists()


def test_a_job_that_slurm_refuses(wanted):
    Path("job.toml").write_text(JOB + 'queue = "nowhere"')
    done = completed("dratio", "run", "job.toml")
    assert done.returncode == 4 and "Slurm refuses" in done.stderr and "nowhere" in done.stderr
