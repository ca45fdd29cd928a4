"""dratio as a guest in the user's process."""

import copy
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dratio
from dratio._engine import threads
from tests import oracles
from tests.clusters.processes import KMM_FLAGS, completed, write_inputs

SOURCE, TARGET, _ = oracles.shifted(80, 800)
CHUNKED = da.from_array(TARGET, (100, -1))


def state():
    return {
        "limits": {found["filepath"]: found["num_threads"] for found in threadpool_info()},
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "filters": list(warnings.filters),
        "environment": dict(os.environ),
        "dask": copy.deepcopy(dask.config.config),
        "numpy": np.geterr(),
    }


@pytest.mark.parametrize("first", ["the main thread", "another thread"])
def test_the_limit_comes_back_when_the_first_fit_is_not_the_last(first):
    def call(thread, function, *args):
        return function(*args) if thread is None else thread.submit(function, *args).result()

    with threadpool_limits(3), ThreadPoolExecutor(1) as other:
        order = [None, other] if first == "the main thread" else [other, None]
        fits = [threads.single_blas(), threads.single_blas()]
        for thread, fit in zip(order, fits, strict=True):
            call(thread, fit.__enter__)
        call(order[0], fits[0].__exit__, None, None, None)
        assert call(order[1], oracles.blas_threads) == {1}
        call(order[1], fits[1].__exit__, None, None, None)
        assert oracles.blas_threads() == {3}
        with threadpool_limits(2):
            assert oracles.blas_threads() == {2}


def test_a_limit_that_belongs_to_one_thread_comes_back_in_that_thread(monkeypatch):
    class OpenMPBlas(threading.local):
        count = 4

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    library = OpenMPBlas()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    later = threads.single_blas()
    with ThreadPoolExecutor(1) as other:
        with threads.single_blas():
            other.submit(later.__enter__).result()
            assert library.count == other.submit(library.get_num_threads).result() == 1
        assert library.count == 4
        other.submit(later.__exit__, None, None, None).result()
        assert other.submit(library.get_num_threads).result() == 4


def test_filters_that_leak_from_overlapping_threads_are_dropped():
    before = list(warnings.filters)
    with threads.single_blas():
        tasks = [warnings.catch_warnings(action="ignore") for _ in range(2)]
        for task in tasks:
            task.__enter__()
        for task in tasks:
            task.__exit__(None, None, None)
        assert warnings.filters != before
    assert warnings.filters == before


def test_tasks_leave_no_thread_even_after_an_error():
    before = set(threading.enumerate())
    assert dask.delayed(abs)(-2).compute(scheduler=threads.threaded_get) == 2
    with pytest.raises(TypeError):
        dask.delayed(abs)("two").compute(scheduler=threads.threaded_get)
    with pytest.raises(TypeError):
        threads.parallel_map(abs, [1, "two", 3])
    assert set(threading.enumerate()) <= before


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
def test_overlapping_fits_leave_the_process_as_they_found_it():
    fits = [
        lambda: dratio.KMM(bandwidth=2, alpha=0.01).fit(SOURCE, X_target=CHUNKED),
        lambda: dratio.DensityRatio().fit(SOURCE, X_target=CHUNKED),
        lambda: dratio.ClassifierRatio().fit(SOURCE, X_target=CHUNKED),
        lambda: dratio.EnsembleKMM.paper().fit(SOURCE, X_target=CHUNKED),
        lambda: dratio.SparseKDE(10, bandwidth=2).fit(CHUNKED),
    ]
    for fit in fits:  # Libraries that load on first use bring their own settings.
        fit()
    with threadpool_limits(2), ThreadPoolExecutor(len(fits)) as pool:
        before = state()
        for running in [pool.submit(fit) for fit in fits]:
            running.result()
        assert state() == before


def test_a_fit_leaves_no_thread():
    script = """
import threading, numpy as np, dask.array as da, dratio
rows = np.random.default_rng(0).normal(size=(400, 2))
dratio.KMM(bandwidth=2, alpha=0.01).fit(rows[:80], X_target=da.from_array(rows, (100, 2)))
print([thread.name for thread in threading.enumerate()])
"""
    done = completed(sys.executable, "-c", script)
    assert done.stdout == "['MainThread']\n", done.stderr


def test_a_command_with_local_workers_leaves_the_process_as_it_found_it(cli, tmp_path, monkeypatch):
    import distributed  # noqa: F401  It adds its defaults to Dask's settings.

    write_inputs(tmp_path, 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    command = ("weights", "source.npy", "target", "-o", "w.npy", *KMM_FLAGS)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(cli, *command).result()[0] == 0
    before = state()
    assert cli(*command, "--workers", 1)[0] == 0
    assert state() == before


def test_ctrl_c_works_after_osqp_has_solved_in_several_threads():
    script = """
import os, signal, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from dratio._numerics.solvers import osqp

signal.signal(signal.SIGINT, signal.default_int_handler)
rows = np.random.default_rng(0).normal(size=(200, 200))

def solve(_):
    bounds = np.zeros(200), np.ones(200)
    return osqp._run(np.triu(rows @ rows.T), -rows[0], np.eye(200), *bounds, 1e-300, 1000)

with ThreadPoolExecutor(4) as pool:
    list(pool.map(solve, range(8)))
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(5)
except KeyboardInterrupt:
    print("interrupted")
"""
    done = completed(sys.executable, "-c", script)
    assert done.stdout == "interrupted\n", done.stderr


def test_an_install_that_cannot_be_written_and_no_home(tmp_path, monkeypatch):
    """Permissions do not stop root, so a file stands wherever a cache folder would be made."""
    install = tmp_path / "install" / "dratio"
    shutil.copytree(
        Path(dratio.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(install.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    monkeypatch.chdir(tmp_path)
    wanted = write_inputs(tmp_path, 2)
    folders = ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "NUMBA_CACHE_DIR"]
    environment = dict.fromkeys(folders, f"{os.devnull}/nowhere")
    environment["PYTHONPATH"] = str(install.parent)
    script = """
import sys, dratio, dask_jobqueue
from dratio._cli.main import main
print(dratio.__file__)
sys.exit(main())
"""
    command = ["weights", "source.npy", "target", "-o", "w.npy", "--report", "r.html", "--quiet"]
    done = completed(sys.executable, "-c", script, *command, *KMM_FLAGS, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith(str(install))
    np.testing.assert_allclose(np.load("w.npy"), wanted, rtol=1e-6)
    assert Path("r.html").stat().st_size > 0


KERNEL = """
import sys
from numba.core.caching import IndexDataCacheFile
from dratio._core.jit import jit

@jit()
def doubled(x):
    return x + x

if sys.argv[1] == "racing":  # It read the index before the other process had written to it.
    IndexDataCacheFile._load_index = lambda self: {}
    IndexDataCacheFile._save_index = lambda self, index: None
print(doubled(1.5) if sys.argv[1] == "racing" else doubled(2))
"""


def test_two_processes_that_compile_at_once_leave_a_sound_cache(tmp_path):
    (script := tmp_path / "kernel.py").write_text(KERNEL)
    commands = ([sys.executable, script, role] for role in ("first", "racing", "later"))
    assert [subprocess.check_output(each, text=True) for each in commands] == [
        "4\n",
        "3.0\n",
        "4\n",
    ]
