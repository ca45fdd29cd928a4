"""Real jobs on the one-node Slurm that .ci/with-slurm starts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.clusters.processes import completed, started, until, write_inputs

pytestmark = [
    pytest.mark.skipif(
        "DRATIO_TEST_SLURM" not in os.environ,
        reason="needs a test Slurm: run .ci/with-slurm make test",
    ),
    pytest.mark.xdist_group("slurm"),
]
DEPLOY = Path(__file__).parents[2] / "deploy" / "slurm"
JOB = """
[inputs]
source = "source.npy"
target = "target"
[outputs]
weights = "w.npy"
[cluster]
kind = "slurm"
memory = "2GB"
interface = "lo"
"""


@pytest.fixture
def wanted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield write_inputs(tmp_path)
    until(lambda: not queued(), 60)
    assert not list(tmp_path.glob(".dratio-*"))


def queued():
    return completed("squeue", "--noheader").stdout.strip()


def test_a_submitted_job_with_adaptive_workers_gives_the_local_weights(wanted):
    Path("job.toml").write_text(JOB + "jobs = 1\nmax_jobs = 2")
    done = completed(
        "sbatch", "--wait", DEPLOY / "submit.sbatch", "job.toml", env={"DRATIO_VENV": sys.prefix}
    )
    assert done.returncode == 0, [path.read_text() for path in Path().glob("*.out")]
    np.testing.assert_allclose(np.load("w.npy"), wanted, rtol=1e-6)
    assert any("tls://127.0.0.1" in path.read_text() for path in Path().glob("slurm-*.out"))


def test_ctrl_c_cancels_the_batch_jobs_and_removes_the_private_keys(wanted):
    Path("job.toml").write_text(JOB + 'jobs = 2\ndirectives = ["--begin=now+600"]')
    with started("dratio", "run", "job.toml", stderr=subprocess.PIPE) as client:
        until(lambda: len(queued().splitlines()) == 2)
        (folder,) = Path().glob(".dratio-keys-*")
        assert all(path.stat().st_mode & 0o077 == 0 for path in (folder, *folder.iterdir()))
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
    assert not Path("w.npy").exists()


def test_a_job_that_slurm_refuses(wanted):
    Path("job.toml").write_text(JOB + 'queue = "nowhere"')
    done = completed("dratio", "run", "job.toml")
    assert done.returncode == 4 and "Slurm refuses" in done.stderr and "nowhere" in done.stderr
