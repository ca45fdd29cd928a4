"""The jobs of `test_hosts.py`. Run as a script, it is the client, on a host of its own."""

import sys
import threading
import time
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

import dratio


def rows(count, shift, seed):
    return np.random.default_rng(seed).normal(shift, 1, (count, 2))


def results(folder):
    target = da.from_array(rows(2400, 0.4, 1), (200, -1))
    long = (
        da.from_array(rows(104_000, shift, seed), (26_000, -1)) for shift, seed in ((0, 2), (1, 3))
    )
    raked = dratio.DensityRatio().fit(folder / "poll.csv.gz", X_target=dratio.Margins({"x": 4.0}))
    return {
        "ensemble": dratio.EnsembleKMM.paper().fit(rows(80, 0, 0), X_target=target).weights_,
        "kde": dratio.SparseKDE(20).fit(target).weights_,
        "default": dratio.DensityRatio().fit(next(long), X_target=next(long)).weights_,
        "raked": raked.weights_,  # Some of these were on the host that has been lost.
    }


def name_a_victim(client, folder):
    """In the middle of the default's fit, name a host that holds some of its rows."""
    while True:
        for address, keys in client.has_what().items():
            if any("dratio_parts_build" in str(key) for key in keys):
                (folder / "draft").write_text(address)
                return (folder / "draft").rename(folder / "victim")
        time.sleep(0.2)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    with Client(sys.argv[1], timeout=120) as client:
        client.wait_for_workers(2, 120)
        threading.Thread(target=name_a_victim, args=(client, folder), daemon=True).start()
        np.savez(folder / "found.npz", **results(folder))
        print(len(client.nthreads()), "worker")
