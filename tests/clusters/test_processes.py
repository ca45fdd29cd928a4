import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Security, default_client

from tests.clusters.processes import KMM_FLAGS, free_port, started, until, write_inputs

WEIGHTS = ("dratio", "weights", "source.npy", "target", "-o", "w.npy", *KMM_FLAGS)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_keys(name):
    made = Security.temporary()
    Path(f"{name}.pem").write_text(made.tls_ca_file)
    Path(f"{name}.key").write_text(made.tls_client_key)
    return "--tls-ca-file", "ours.pem", "--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key"


def test_a_tls_cluster_serves_only_clients_with_its_certificate(
    tmp_path, cli, monkeypatch, make_cluster
):
    wanted, ours, theirs = write_inputs(tmp_path), write_keys("ours"), write_keys("theirs")
    files = {
        f"tls_{role}_{kind}": f"ours.{ending}"
        for role in ("client", "scheduler", "worker")
        for kind, ending in (("cert", "pem"), ("key", "key"))
    }
    security = Security(tls_ca_file="ours.pem", require_encryption=True, **files)
    client = make_cluster(1, processes=False, protocol="tls", security=security)
    client.write_scheduler_file("s.json")
    command = (*WEIGHTS[1:], "--scheduler-file", "s.json")
    assert cli(*command, *ours)[0] == 0 and client.cluster.workers[0].state.executed_count
    np.testing.assert_allclose(np.load("w.npy"), wanted, rtol=1e-6)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    for keys in ((), theirs):
        code, _, err = cli(*command, *keys)
        assert code == 4 and "Cannot reach" in err
        assert default_client() is client


def test_an_unreachable_scheduler(tmp_path, cli, monkeypatch):
    write_inputs(tmp_path)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "1s")
    code, _, err = cli(*WEIGHTS[1:], "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    assert code == 4 and "Cannot reach the scheduler at tcp://127.0.0.1" in err


def saved_chunks():
    ends = (map(int, path.stem.split("-")) for path in Path("saved").glob("*/*.part"))
    return sum(stop - start for start, stop in ends)


def test_a_frozen_scheduler_is_a_fault_of_the_cluster(tmp_path, cli, monkeypatch, make_cluster):
    def frozen(*_, **__):
        raise OSError("Timed out trying to connect after 30 s")

    write_inputs(tmp_path)
    address = make_cluster(1, processes=False, protocol="tcp").scheduler.address
    monkeypatch.setattr("distributed.Client.run_on_scheduler", frozen)
    code, _, err = cli(*WEIGHTS[1:], "--scheduler", address)
    assert code == 4 and "stopped answering" in err and not Path("w.npy").exists()


def test_a_killed_client_resumes(tmp_path, cli):
    wanted = write_inputs(tmp_path, 300)
    with started(*WEIGHTS, "--checkpoint", "saved") as client:
        until(lambda: saved_chunks() > 40)
        client.kill()
    assert not Path("w.npy").exists()
    code, out, _ = cli(*WEIGHTS[1:], "--checkpoint", "saved", "--json")
    assert code == 0 and 40 < json.loads(out)["chunks_reused"] < saved_chunks()
    np.testing.assert_allclose(np.load("w.npy"), wanted, rtol=1e-6)
    assert "differs in alpha" in cli(*WEIGHTS[1:], "--checkpoint", "saved", "--alpha", 1)[2]
    np.save("target/0.npy", np.zeros((100, 3)))
    assert "differs in the target files" in cli(*WEIGHTS[1:], "--checkpoint", "saved")[2]


def test_an_interrupt_leaves_no_worker_and_no_output(tmp_path):
    """The tests below show that both signals end alike."""
    write_inputs(tmp_path, 300)
    with started(
        *WEIGHTS, "--checkpoint", "saved", "--workers", 2, stderr=subprocess.PIPE
    ) as client:
        until(lambda: saved_chunks() > 10)
        family = [parent := psutil.Process(client.pid), *parent.children(recursive=True)]
        listening = {
            c.laddr.ip
            for member in family
            for c in member.net_connections()
            if c.status == "LISTEN"
        }
        client.send_signal(signal.SIGTERM)
        err = client.communicate(timeout=60)[1]
    assert listening == {"127.0.0.1"} and len(family) > 2
    assert client.returncode == 130 and "Traceback" not in err, err
    until(
        lambda: not any(member.is_running() and member.status() != "zombie" for member in family),
        20,
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["saved", "source.npy", "target"]


AWKWARD_MOMENTS = {
    "in a finaliser": """
class Future:
    def __del__(self):
        os.kill(os.getpid(), stop)
        time.sleep(60)

def execute(args):
    Future()
    time.sleep(60)
""",
    "while a zip file is written": """
def execute(args):
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        member = archive.open("part", "w")
        os.kill(os.getpid(), stop)
        time.sleep(60)
""",
}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", AWKWARD_MOMENTS)
def test_an_interrupt_at_an_awkward_moment(moment, stop):
    """Python drops the KeyboardInterrupt in the first, and replaces it in the second."""
    script = f"""
import io, os, sys, time, types, zipfile
from dratio._cli.main import main
stop = {int(stop)}
{AWKWARD_MOMENTS[moment]}
sys.modules["dratio._cli.dispatch"] = types.SimpleNamespace(execute=execute)
sys.exit(main(["demo"]))
"""
    with started(sys.executable, "-c", script, stderr=subprocess.PIPE) as command:
        err = command.communicate(timeout=50)[1]
    assert (command.returncode, err) == (
        130,
        "dratio: error: Interrupted. No output was written.\n",
    )
