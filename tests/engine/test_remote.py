"""Faults of a cluster. Each run must end with the weights of an undisturbed one."""

import gc
import operator
import os
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Reschedule, Status, Worker, get_worker
from threadpoolctl import threadpool_limits

import dratio
from dratio._engine import copies, remote
from dratio._engine.blocks import Chunks, Zipped
from dratio._engine.kept import Kept
from dratio._engine.row_values import of_chunks
from dratio._engine.run import run_each
from dratio._learn.rounds import fitting
from dratio._learn.stack import learner
from tests import oracles
from tests.clusters.processes import until

SOURCE, TARGET, _ = oracles.shifted(80, 2400, 6)
CHUNKED = da.from_array(TARGET, (100, 6))


def weights(target=CHUNKED):
    return dratio.EnsembleKMM.paper().fit(SOURCE, X_target=target).weights_


@pytest.fixture(scope="module")
def undisturbed():
    with dask.config.set(scheduler="threads"):
        return weights()


class HeldRun:
    """A fit in the background whose chunks, after the first few, wait until they are let go."""

    def __init__(self, folder):
        self.folder = folder

        def gate(block, block_id=None):
            Path(folder, f"{block_id[0]}-{os.getpid()}.started").touch()
            deadline = time.monotonic() + 120
            while (
                len(list(folder.glob("*.started"))) > 4
                and not (folder / "go").exists()
                and time.monotonic() < deadline
            ):
                time.sleep(0.02)
            return block

        gated = CHUNKED.map_blocks(gate, meta=TARGET[:0])
        self.future = ThreadPoolExecutor(1).submit(weights, gated)

    def processes(self):
        return [int(path.stem.split("-")[1]) for path in self.folder.glob("*.started")]

    def midway(self):
        until(lambda: len(self.processes()) > 4 or self.future.done())
        return self

    def finish(self):
        (self.folder / "go").touch()
        return self.future.result(120)


def test_a_cluster_gives_the_results_of_threads(make_cluster):
    models = [
        dratio.KMM(),
        dratio.EnsembleKMM(),
        dratio.KMM.paper(),
        dratio.EnsembleKMM.paper(n_members=5),
        dratio.Ensemble(dratio.ULSIF()),
    ]

    def results():
        found = [model.fit(SOURCE, X_target=CHUNKED).weights_ for model in models]
        return np.concatenate(
            [
                *found,
                models[0].predict(CHUNKED),
                dratio.SparseKDE(10, bandwidth=2).fit(CHUNKED).weights_,
            ]
        )

    local = results()
    client = make_cluster()
    np.testing.assert_allclose(results(), local, atol=1e-8)
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    with pytest.raises(dratio.InputError, match="chunk 23"):
        weights(da.concatenate([CHUNKED[:-100], CHUNKED[-100:] * np.nan]))


def test_a_task_has_one_blas_thread_whatever_its_worker_was_given(make_cluster):
    limits = oracles.blas_threads
    client = make_cluster(1)
    client.run(lambda: threadpool_limits(2) and None)
    assert run_each("look", limits, lambda shared, _: shared | limits(), operator.or_, 3) == {1}
    assert list(client.run(limits).values()) == [{2}]


def test_the_client_keeps_nothing_of_a_pass_that_has_ended(make_cluster, monkeypatch):
    make_cluster()
    monkeypatch.setattr(copies, "_FIRST_SECONDS", 0)
    monkeypatch.setattr(copies, "_SHARE_OF_TIME", 1e-9)  # One part is copied, and the rest offered.
    fetched, result = [], remote._Watch.result

    def spy(self, future):
        value = result(self, future)
        fetched.append(weakref.ref(value[0]))
        return value

    monkeypatch.setattr(remote._Watch, "result", spy)
    gc.disable()  # A long job seldom collects its old cycles.
    try:
        run_each("sum", dict, lambda _, number: np.full(3, number), np.add, 64)
        until(lambda: all(value() is None for value in fetched))
    finally:
        gc.enable()
    assert len(fetched) > 1


def test_the_only_holder_of_the_gram_matrix_is_killed(make_cluster, tmp_path, undisturbed):
    client = make_cluster(1)
    run = HeldRun(tmp_path).midway()
    assert any("dratio_shared" in str(key) for key in client.who_has())
    os.kill(run.processes()[0], signal.SIGKILL)
    np.testing.assert_allclose(run.finish(), undisturbed, atol=1e-9)


def test_the_default_outlives_a_worker_and_resumes_in_the_middle_of_its_rounds(
    make_cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(learner, "LEAST_ROWS", 3000)
    source, target = (da.from_array(rows, (2000, 3)) for rows in oracles.shifted(6000, 6000)[:2])
    one_round, trained, members = fitting.Rounds._round, fitting.trained, []
    monkeypatch.setattr(fitting, "trained", lambda *args: members.append(1) or trained(*args))

    def fit():
        return dratio.DensityRatio(learners="trees").fit(source, X_target=target)

    def on_threads():
        members.clear()
        with dask.config.set(scheduler="threads"):
            return fit(), len(members)

    def troubled(rounds, only):
        if rounds._done == 3:
            (holder, *_) = (who[0] for key, who in client.who_has().items() if "build" in str(key))
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        if rounds._done == 6:
            raise KeyboardInterrupt
        one_round(rounds, only)

    wanted, all_members = on_threads()
    client = make_cluster(2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting.Rounds, "_round", troubled)
        with dratio.checkpoint(tmp_path):
            fit()
    with dratio.checkpoint(tmp_path):
        resumed, members_redone = on_threads()
    assert wanted.diagnostics_["learner_share"].sel(learner="all rows") > 0
    np.testing.assert_allclose(resumed.weights_, wanted.weights_, rtol=1e-9)
    assert all_members - members_redone == 6 * 2


def test_no_workers_at_first_then_a_late_one_then_all_replaced(make_cluster, tmp_path, undisturbed):
    client = make_cluster(0)
    run = HeldRun(tmp_path)
    until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    client.cluster.scale(1)
    run.midway()
    client.cluster.scale(2)
    until(lambda: len(set(run.processes())) == 2)
    first = set(run.processes())
    for process in first:
        os.kill(process, signal.SIGKILL)
    np.testing.assert_allclose(run.finish(), undisturbed, atol=1e-9)
    assert set(run.processes()) - first


def test_a_pass_outlives_workers_that_each_do_a_part_of_it(make_cluster, tmp_path, monkeypatch):
    """Dask alone would begin again with each new worker, and never end."""
    monkeypatch.setattr(copies, "_FIRST_SECONDS", -1e6)
    client = make_cluster(0)

    def short_lived(_, number):
        worker = get_worker()
        worker.chunks_read = getattr(worker, "chunks_read", 0) + 1
        if worker.chunks_read > 10:
            (tmp_path / "expired").touch()
            until(lambda: worker.status != Status.running)
            raise Reschedule
        return [number]

    async def start():
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        return await Worker(client.scheduler.address, nthreads=1, memory_limit=0, **loopback)

    with ThreadPoolExecutor(1) as background:
        fit = background.submit(run_each, "list", dict, short_lived, operator.add, 16)
        for _ in range(30):
            worker = client.sync(start)
            until(lambda: (tmp_path / "expired").exists() or fit.done())
            time.sleep(0.7)
            client.sync(worker.close_gracefully)
            if fit.done():
                break
            (tmp_path / "expired").unlink()
            time.sleep(1.7)  # The queue, long enough for the client to see that it is alone.
        else:
            client.close()
    assert fit.result() == list(range(16))


def test_tasks_that_the_scheduler_cancels_are_submitted_again(make_cluster, tmp_path, undisturbed):
    def cancel_all(dask_scheduler, client):
        keys = list(dask_scheduler.tasks)
        dask_scheduler.stimulus_cancel(keys=keys, client=client, force=True, reason="", msg="")

    client = make_cluster(1, processes=False, protocol="tcp")
    run = HeldRun(tmp_path).midway()
    client.run_on_scheduler(cancel_all, client=client.id)
    np.testing.assert_allclose(run.finish(), undisturbed, atol=1e-9)


def test_workers_that_never_come(make_cluster):
    make_cluster(0)
    with (
        dask.config.set({"dratio.worker-timeout": "1s"}),
        pytest.raises(dratio.ClusterError, match="no workers for 1 s"),
    ):
        weights()


def test_workers_that_cannot_do_the_job(make_cluster):
    client = make_cluster(1, memory_limit="600MB")
    client.run(exec, "import sys; sys.modules['dratio'] = None")
    with pytest.raises(dratio.ClusterError, match=r"worker tcp://127.0.0.1.* cannot import dratio"):
        weights()
    client.run(
        exec, "import sys; del sys.modules['dratio']; import dratio; dratio.__version__ = '0.0.1'"
    )
    with pytest.raises(dratio.ClusterError, match=r"has dratio 0\.0\.1, and this process has"):
        weights()
    client.run(exec, f"import dratio; dratio.__version__ = {dratio.__version__!r}")
    with pytest.raises(dratio.ClusterError, match=r"needs about .* has 572.20 MiB"):
        weights(da.zeros((10**8, 6), chunks=(10**7, 6)))


def test_workers_that_run_out_of_memory_end_the_job(make_cluster):
    make_cluster(1, processes=False, protocol="tcp")

    def hungry(block):
        for _ in range(15):
            get_worker().log_event("worker-restart-memory", {})  # As a nanny reports a restart
            time.sleep(0.1)
        return block

    with pytest.raises(dratio.ClusterError, match=r"restarted \d+ times in one step for lack of"):
        weights(CHUNKED.map_blocks(hungry, meta=TARGET[:0]))


def test_workers_that_stay_paused_end_the_job(make_cluster, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSED_SECONDS", 0.5)
    with dask.config.set({"distributed.worker.memory.pause": 1e-6}):
        client = make_cluster(1, processes=False, protocol="tcp", memory_limit="4GB")
    until(lambda: client.cluster.workers[0].status == Status.paused)
    with pytest.raises(dratio.ClusterError, match=r"paused .* more than the 3.73 GiB"):
        weights()


def test_fits_inside_as_many_tasks_as_there_are_threads(make_cluster, undisturbed):
    client = make_cluster(2)
    for found in client.gather(client.map(lambda _: weights(), range(2))):
        np.testing.assert_array_equal(found, undisturbed)


def test_values_are_kept_in_a_shared_folder_if_no_worker_lives_long_enough(
    make_cluster, tmp_path, monkeypatch
):
    """The only worker dies at every third chunk, as one with a short walltime would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(copies, "_FIRST_SECONDS", -1e6)

    def squared(number):
        (tmp_path / f"{os.getpid()}-{number}").touch()
        if len(list(tmp_path.glob(f"{os.getpid()}-*"))) > 3:
            time.sleep(1.5)  # The client sees that it is there, and copies what it has done.
            os.kill(os.getpid(), signal.SIGKILL)
        return np.array([number**2])

    patient = {"scheduler.allowed-failures": 20, "deploy.lost-worker-timeout": "5 minutes"}
    settings = {f"distributed.{name}": value for name, value in patient.items()}
    with (
        dask.config.set(settings | {"dratio.worker-timeout": "1 minute"}),
        make_cluster(1).as_current(),
    ):
        kept = Kept("squares", Zipped(int, [Chunks.of_values(range(6))]), squared)
        assert of_chunks(kept, [1] * 6, np.zeros(0, int)).sum() == 55
