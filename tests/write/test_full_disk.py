"""A full disk gives one message that names the output, and the earlier outputs stay."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("resource")

SCRIPT = """
import contextlib, io, json, resource, sys
from pathlib import Path
from dratio._cli.main import main

def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

def run(job, limit):
    before, errors = contents(), io.StringIO()
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    with contextlib.redirect_stderr(errors), contextlib.redirect_stdout(io.StringIO()):
        code = main([*job.split(), "--quiet"])
    return code, errors.getvalue(), contents() == before

results = {}
for name, job in json.loads(sys.argv[1]).items():
    assert run(job, resource.RLIM_INFINITY)[0] == 0
    size = max(len(data or "") for path, data in contents().items() if path.parts[0] == name)
    results[name] = [run(job, size * 3 // 4)]
    if name.endswith(("sav", "dta")):  # Where a write fails whole, and not in part
        results[name] += [run(job, limit) for limit in (0, size - 12, size - 16)]
print(json.dumps(results))
"""
ENDINGS = "csv", "csv.gz", "parquet", "xlsx", "sav", "zsav", "dta", "npy", "nc", "zarr"
RAKE = "weights s.csv --margins m.csv"
JOBS = {
    **{f"w.{ending}": f"{RAKE} -o w.{ending}" for ending in ENDINGS},
    "m.dratio": f"{RAKE} -o w.npy --model m.dratio",
}


def test_every_format_in_a_process_whose_files_cannot_grow(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"x": x}).to_csv(tmp_path / "s.csv", index=False)
    (tmp_path / "m.csv").write_text("variable,level,value\nx,mean,0.1\n")
    command = [sys.executable, "-c", SCRIPT, json.dumps(JOBS)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    results = json.loads(done.stdout)
    assert list(results) == list(JOBS)
    for name, code, errors, is_unchanged in ((n, *run) for n in results for run in results[n]):
        assert errors.startswith(f"dratio: error: The disk is full while writing {name} ("), errors
        assert (code, errors.count("\n"), is_unchanged) == (5, 1, True), errors
