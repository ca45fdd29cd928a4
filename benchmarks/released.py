"""Running one script on today's code and on a release, each in a fresh process."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

COMMIT = "1ed58af"
ROOT = Path(__file__).parents[1]

_PREAMBLE = """
import json, os, time, warnings
import dask, numpy as np, dratio
assert os.path.samefile(os.path.dirname(dratio.__path__[0]), os.environ["PYTHONPATH"])
warnings.simplefilter("ignore")
dask.config.set({"dratio.progress": False})

def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result
"""


@contextlib.contextmanager
def checkout() -> Iterator[Path]:
    """A temporary folder that holds the release's package."""
    archive = subprocess.run(["git", "archive", COMMIT, "dratio"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise FileNotFoundError(f"it needs commit {COMMIT} in this repository")
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        yield Path(folder)


def run(code: Path, script: str, threads: int) -> Any:
    """The value that the script leaves in `result`, with the package in the folder `code`."""
    limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "DASK_NUM_WORKERS")
    environment = os.environ | dict.fromkeys(limits, str(threads)) | {"PYTHONPATH": str(code)}
    command = [sys.executable, "-c", f"{_PREAMBLE}\n{script}\nprint(json.dumps(result))"]
    done = subprocess.run(command, cwd=code, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])
