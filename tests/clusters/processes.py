"""Running dratio and Dask as separate processes, on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import dratio
from tests import oracles

ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


KMM_FLAGS = ("--method", "kmm", "--bandwidth", "2", "--alpha", "0.01")
KMM_TABLE = '[method]\nname = "kmm"\nbandwidth = 2\nalpha = 0.01\n'
"""Settings that need no tuning, as flags and for a job file."""


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(*argv, env=None, **options):
    # A suite in the background ignores Ctrl-C. A child inherits that, but not a handler.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.Popen(
            list(map(str, argv)), env=ENVIRONMENT | (env or {}), text=True, **options
        )
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def completed(*argv, env=None):
    return subprocess.run(
        list(map(str, argv)),
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=240,
    )


def write_inputs(folder, files=6):
    """Write source.npy and target/*.npy, and return the weights of a local run of KMM."""
    source, target, _ = oracles.shifted(100, 100 * files)
    np.save(folder / "source.npy", source)
    (folder / "target").mkdir()
    for number, part in enumerate(np.split(target, files)):
        np.save(folder / "target" / f"{number}.npy", part)
    return dratio.KMM(bandwidth=2, alpha=0.01).fit(source, X_target=target).weights_
