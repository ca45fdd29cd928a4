"""A scheduler, two workers and a client on four hosts, which are network namespaces.

Each has its own address and its own /tmp. Their bridge is in a fifth namespace, with no route out.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Security

import dratio
from tests.clusters import on_hosts
from tests.clusters.processes import completed, started, until

ADDRESSES = {name: f"10.7.0.{k}" for k, name in enumerate(["scheduler", "a", "b", "client"], 1)}
SCHEDULER = f"tls://{ADDRESSES['scheduler']}:8786"


def namespace(host):
    return f"dratio-{os.getpid()}-{host}"


def ip(host, words):
    subprocess.run(["ip", "-n", namespace(host), *words.split()], check=True)


@pytest.fixture
def network():
    with contextlib.ExitStack() as stack:
        for host in ("bridge", *ADDRESSES):
            if (
                not shutil.which("ip")
                or completed("ip", "netns", "add", namespace(host)).returncode
            ):
                pytest.skip("needs the right to make network namespaces, and iproute2")
            stack.callback(completed, "ip", "netns", "delete", namespace(host))
        ip("bridge", "link add hub up type bridge")
        for host, address in ADDRESSES.items():
            ip(host, f"link add eth0 type veth peer name to-{host} netns {namespace('bridge')}")
            ip("bridge", f"link set to-{host} master hub up")
            for words in (
                f"address add {address}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            ):
                ip(host, words)
        yield


def on(host, shared, *argv, **options):
    """Start a process whose /tmp is empty, but for the shared folder and the installed code."""
    needed = {shared, Path(sys.prefix), Path(sys.base_prefix), Path(dratio.__file__).parents[1]}
    steps = ["mount --rbind /tmp /mnt", "mount -t tmpfs none /tmp"]
    for path in sorted(path for path in needed if path.is_relative_to("/tmp")):
        old, new = (shlex.quote(str(p)) for p in ("/mnt" / path.relative_to("/tmp"), path))
        steps += [f"mkdir -p {new}", f"mount --bind {old} {new}"]
    steps += ["umount -l /mnt", f"cd {shlex.quote(str(shared))}", 'exec "$@"']
    settings = {"TMPDIR": "/tmp", "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    settings["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(shared / "cert.pem")
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        for kind in ("cert", "key"):
            name = f"DASK_DISTRIBUTED__COMM__TLS__{role}__{kind.upper()}"
            settings[name] = str(shared / f"{kind}.pem")
    shell = "sh", "-c", " && ".join(steps), "sh", sys.executable
    return started("ip", "netns", "exec", namespace(host), *shell, *argv, env=settings, **options)


def test_separate_hosts_give_the_weights_of_threads_though_one_is_lost(network, tmp_path):
    keys = Security.temporary()
    (tmp_path / "cert.pem").write_text(keys.tls_ca_file)
    (tmp_path / "key.pem").write_text(keys.tls_client_key)
    pd.DataFrame({"x": np.arange(540_000) % 10}).to_csv(tmp_path / "poll.csv.gz", index=False)
    shutil.copy(on_hosts.__file__, tmp_path)
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with contextlib.ExitStack() as stack:
        scheduler = "-m", "distributed.cli.dask_scheduler", "--host", SCHEDULER, *quiet
        stack.enter_context(on("scheduler", tmp_path, *scheduler))
        worker = "-m", "distributed.cli.dask_worker", SCHEDULER, "--nthreads", 1, "--no-nanny"
        workers = {
            host: stack.enter_context(on(host, tmp_path, *worker, *quiet, "--interface", "eth0"))
            for host in "ab"
        }
        script = "on_hosts.py", SCHEDULER, tmp_path
        client = stack.enter_context(on("client", tmp_path, *script, stdout=subprocess.PIPE))
        until(lambda: (tmp_path / "victim").exists() or client.poll() is not None, 300)
        workers["a" if ADDRESSES["a"] in (tmp_path / "victim").read_text() else "b"].kill()
        wanted = on_hosts.results(tmp_path)
        assert client.communicate(timeout=300)[0] == "1 worker\n" and client.returncode == 0
    with np.load(tmp_path / "found.npz") as found:
        for name, weights in wanted.items():
            np.testing.assert_array_equal(found[name], weights, name)
