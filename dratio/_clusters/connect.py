"""Starting or reaching a cluster, and leaving nothing of it behind."""

import contextlib
import json
import logging
import os
import signal
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
import dask.system

from dratio._clusters import slurm
from dratio._clusters.spec import ClusterSpec
from dratio._core.errors import ClusterError, InputError

LOOPBACK = "127.0.0.1:0"
_CONNECT_SECONDS = 10


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    """Restore the settings of this process that starting a cluster changes.

    Dask sets its workers' variables here, such as OMP_NUM_THREADS=1, and adds to a list of routes.
    """
    variables = set(os.environ)
    routes = "distributed.scheduler.http.routes"
    try:
        with dask.config.set({routes: list(dask.config.get(routes))}):
            yield
    finally:
        for name in set(os.environ) - variables:
            del os.environ[name]


@contextlib.contextmanager
def _local(spec: ClusterSpec) -> Iterator[Any]:
    from distributed import LocalCluster

    count = dask.system.CPU_COUNT if spec.workers is None else spec.workers
    with LocalCluster(
        n_workers=min(count, spec.max_workers or count),
        threads_per_worker=1,
        memory_limit=spec.memory or "auto",
        host="127.0.0.1",
        dashboard_address=LOOPBACK,
        worker_dashboard_address=LOOPBACK,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        if spec.max_workers:
            cluster.adapt(minimum=spec.workers or 0, maximum=spec.max_workers)
        yield cluster


def _security(spec: ClusterSpec) -> Any:
    from distributed import Security

    if not spec.tls_cert:
        return None
    security = Security(
        tls_ca_file=spec.tls_ca_file,
        tls_client_cert=spec.tls_cert,
        tls_client_key=spec.tls_key,
        require_encryption=True,
    )
    try:
        security.get_connection_args("client")
    except (OSError, ssl.SSLError) as error:
        files = ", ".join(filter(None, (spec.tls_ca_file, spec.tls_cert, spec.tls_key)))
        raise InputError(
            f"The TLS files ({files}) cannot be used: {error}. Check that they exist and belong "
            "together."
        ) from error
    return security


def _address(spec: ClusterSpec) -> str:
    """The scheduler's address.

    Its file is read here, since Dask would wait for ever for a missing one.
    """
    try:
        return spec.scheduler or json.loads(Path(str(spec.scheduler_file)).read_text())["address"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ClusterError(
            f"The scheduler file {spec.scheduler_file} cannot be read ({error}). Start the "
            "scheduler first."
        ) from error


def _reach(spec: ClusterSpec) -> Any:
    """Connect to a scheduler.

    The client is not made the default, which it would stay even if it failed to connect.
    """
    from distributed import Client

    address, security = _address(spec), _security(spec)
    patience = os.environ.get("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", _CONNECT_SECONDS)
    try:
        return Client(address, security=security, timeout=patience, set_as_default=False)
    except Exception as error:  # Dask raises half a dozen kinds here.
        mend = "Check that it is running, its address, and any certificates."
        if address.startswith("tls") and security is None:
            mend = "Give --tls-ca-file, --tls-cert and --tls-key."
        raise ClusterError(
            f"Cannot reach the scheduler at {address}: {error.__cause__ or error}. {mend}"
        ) from error


@contextlib.contextmanager
def _uninterrupted_exit(stack: contextlib.ExitStack) -> Iterator[None]:
    """Close the stack, and let no second Ctrl-C or SIGTERM cut short the cancelling of jobs."""
    try:
        yield
    finally:
        handlers = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not None:
                    # Not SIG_IGN, which a worker that starts just now would inherit.
                    handlers[number] = signal.signal(number, lambda *_: None)
        try:
            stack.close()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)


@contextlib.contextmanager
def connected(spec: ClusterSpec) -> Iterator[None]:
    """Start or reach the cluster, and run the fits inside on it."""
    if spec.kind == "threads":
        with dask.config.set(scheduler="threads"):
            yield
        return
    from distributed import Client

    stack = contextlib.ExitStack()
    with _uninterrupted_exit(stack):
        if spec.wait:
            stack.enter_context(dask.config.set({"dratio.worker-timeout": spec.wait}))
        if spec.kind == "existing":
            stack.enter_context(dask.config.set(scheduler=stack.enter_context(_reach(spec))))
        else:
            stack.enter_context(_settings_kept())
            cluster = _local(spec) if spec.kind == "local" else slurm.cluster(spec, LOOPBACK)
            stack.enter_context(Client(stack.enter_context(cluster)))
        yield
