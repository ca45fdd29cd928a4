import logging

import pytest
from hypothesis import settings

from dratio._cli.main import main

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_outside_cluster(monkeypatch):
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def forked_workers():
    """Workers are forked from one process that has the imports, which saves seconds for each."""
    import dask
    from distributed.utils import get_mp_context

    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(["distributed", "dratio._api.public"])
        yield


@pytest.fixture
def make_cluster(forked_workers):
    """Start local clusters on loopback, and close them after the test."""
    from distributed import Client, LocalCluster

    opened = []

    def make(n_workers=2, **options):
        loopback = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "worker_dashboard_address": "127.0.0.1:0",
        }
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            silence_logs=logging.CRITICAL,
            **loopback,
            **options,
        )
        opened.extend([cluster, client := Client(cluster)])
        return client

    yield make
    for thing in reversed(opened):
        thing.close()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*argv):
        code = main([str(part) for part in argv])
        return code, *capsys.readouterr()

    return run
