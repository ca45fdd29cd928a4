"""Files on servers that the tests start on loopback."""

import http.server
import io
import os
import re
import threading
from functools import partial
from pathlib import Path

import deltalake
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import dratio
from dratio import KMM, InputError
from dratio._engine import holding
from dratio._read.files import failures
from tests.data.decoded import QUICK, seen

FRAME = pd.DataFrame({"x": np.arange(40) / 2, "k": list("ab") * 20})


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def list_directory(self, path):
        if not self.server.lists:
            return self.send_error(404)
        if self.server.cuts not in path:
            return super().list_directory(path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        return io.BytesIO(b'<html><body><a href="1.csv">1.csv</a><a hr')

    def send_header(self, name, value):
        if name != "Last-Modified" or self.server.tells_time:
            super().send_header(name, value)

    def send_head(self):
        self.server.requests += 1
        if status := self.server.status(self.server.requests):
            return self.send_error(status)
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (span and self.server.has_ranges):
            return super().send_head()
        data = Path(self.translate_path(self.path)).read_bytes()[int(span[1]) : int(span[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        return None


@pytest.fixture
def server(cli, monkeypatch):
    """It serves the current folder."""
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = partial(Handler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        running.requests, running.status, running.cuts = 0, lambda _: None, "no folder"
        running.has_ranges = running.lists = running.tells_time = True
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def save(name):
    (FRAME.to_parquet if name.endswith("parquet") else FRAME.to_csv)(name, index=False)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet"])
@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_signed_url_is_read_whichever_request_fails_once(server, name, has_ranges):
    save(name)
    server.has_ranges = has_ranges
    url = f"{server.url}/{name}?sig=a*b.npy"
    assert seen(url).values.tolist() == FRAME.values.tolist()
    for failing in range(1, server.requests + 1):
        server.requests = 0
        server.status = lambda number, failing=failing: 503 if number == failing else None
        assert seen(url).values.tolist() == FRAME.values.tolist()


@pytest.mark.parametrize(
    "status, message", [(503, "cannot be fetched.*503"), (403, "no permission.*403")]
)
@pytest.mark.parametrize("first", [1, 3, 5])
def test_a_failing_server_is_not_called_damage(server, status, message, first):
    save("t.parquet")
    server.status = lambda number: status if number >= first else None
    with pytest.raises(InputError, match=message) as caught:
        seen(f"{server.url}/t.parquet?sig=secret")
    assert "damaged" not in str(caught.value) and "secret" not in str(caught.value)


def test_a_closed_connection_and_a_missing_file_are_told_apart(server):
    with pytest.raises(InputError, match="No file matches"):
        dratio.read(f"{server.url}/t.csv")
    server.RequestHandlerClass = lambda connection, *_: connection.close()
    with pytest.raises(InputError, match="cannot be fetched"):
        dratio.read(f"{server.url}/t.csv")


def test_a_listed_folder(server):
    Path("parts").mkdir()
    save("parts/1.csv")
    save("parts/2.csv")
    assert len(seen(f"{server.url}/parts/")) == len(seen(f"{server.url}/parts/*.csv")) == 80
    server.cuts = "parts"
    with pytest.raises(InputError, match="parts cannot be fetched: its listing is cut off"):
        dratio.read(f"{server.url}/parts/")


@pytest.mark.parametrize("spec", ["d", "d/", "d/**/*.parquet", "d/k%3Da%2520b", "hive"])
def test_lakes_over_http(server, spec):
    frame = FRAME.assign(k="a b")
    frame.to_parquet("hive", partition_cols=["k"])
    deltalake.write_deltalake("d", frame.assign(x=-1.0), partition_by=["k"])
    deltalake.write_deltalake("d", frame, partition_by=["k"], mode="overwrite")
    assert seen(f"{server.url}/{spec}").values.tolist() == frame.values.tolist()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_on_a_server_without_listings(server, version):
    server.lists = server.has_ranges = False
    matrix, table = np.arange(20.0).reshape(10, 2), FRAME[["x"]].to_xarray()
    zarr.save_array("a.zarr", matrix, zarr_format=version)
    zarr.save_group("g.zarr", X=matrix, zarr_format=version)
    table.to_zarr("t.zarr", consolidated=True, zarr_format=version)
    table.to_zarr("u.zarr", consolidated=False, zarr_format=version)
    np.testing.assert_array_equal(seen(f"{server.url}/a.zarr"), matrix)
    np.testing.assert_array_equal(seen(f"{server.url}/g.zarr/"), matrix)
    np.testing.assert_array_equal(seen(f"{server.url}/t.zarr"), FRAME[["x"]])
    with pytest.raises(InputError, match="consolidated metadata"):
        seen(f"{server.url}/u.zarr")


@pytest.mark.parametrize("tells_time", [True, False])
def test_a_checkpoint_is_refused_once_its_http_file_has_changed(server, cli, tells_time):
    server.tells_time = tells_time
    save("s.csv")
    save("t.csv")
    os.utime("t.csv", (1e9, 1e9))
    flags = *QUICK, "--checkpoint", "saved", "-o", "w.csv"
    assert cli("weights", "s.csv", f"{server.url}/t.csv?sig=1", *flags)[0] == 0
    assert "Reused" in cli("weights", "s.csv", f"{server.url}/t.csv?sig=2", *flags)[2]
    FRAME[::-1].to_csv("t.csv", index=False)
    code, _, err = cli("weights", "s.csv", f"{server.url}/t.csv?sig=1", *flags)
    assert code == 2 and "another job" in err


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """Every setting is in the environment before any client exists."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": str(tmp_path / "absent"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "absent"),
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    from moto.server import ThreadedMotoServer

    running = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    running.start()
    address = f"http://127.0.0.1:{running.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", address)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": address})
    files = fsspec.filesystem("s3")
    yield files
    files.clear_instance_cache()
    running.stop()


def test_a_cluster_reads_from_s3(s3, make_cluster, monkeypatch):
    s3.mkdir("bucket")
    s3.pipe("bucket/t/1.parquet", FRAME[:10].to_parquet())
    s3.pipe("bucket/t/2.csv", FRAME[10:30].to_csv(index=False).encode())
    s3.pipe("bucket/t/_SUCCESS", b"")
    model = KMM(bandwidth="median", alpha=0.01, scale="std")
    wanted = model.fit(FRAME[:32], X_target=FRAME[:30]).weights_
    monkeypatch.setattr(holding, "HELD_CELLS", 0)
    target = dratio.read("s3://bucket/t")
    make_cluster(1, env=dict(os.environ))  # A forked worker has its server's older environment.
    np.testing.assert_allclose(model.fit(FRAME[:32], X_target=target).weights_, wanted, atol=1e-6)
    s3.pipe("bucket/t/1.parquet", FRAME[:10][::-1].to_parquet())
    with pytest.raises(InputError, match=r"1\.parquet changed"):
        model.fit(FRAME[:32], X_target=target)


def test_delta_and_folder_markers_on_s3_with_storage_options(s3, cli, monkeypatch):
    deltalake.write_deltalake("d", FRAME.assign(x=-1.0), partition_by=["k"])
    deltalake.DeltaTable("d").create_checkpoint()
    deltalake.write_deltalake("d", FRAME, partition_by=["k"], mode="overwrite")
    s3.mkdir("lake")
    s3.put("d", "lake/d", recursive=True)
    s3.pipe("lake/t/a/1.csv", FRAME.to_csv(index=False).encode())
    for marker in ("t/", "t/a/", "t/a", "t/a_$folder$", "t/empty/"):
        s3.call_s3("put_object", Bucket="lake", Key=marker, Body=b"")
    # Without the options, a request goes to a server of ours that has nothing.
    address = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"{address}/nothing"})
    with pytest.raises(InputError):
        dratio.read("s3://lake/d")
    ours = {"endpoint_url": address, "key": "dummy", "secret": "dummy"}
    deltas = {"AWS_ENDPOINT_URL": address, "AWS_REGION": "us-east-1", "AWS_ALLOW_HTTP": "true"}
    for spec, options in (("d", ours), ("d", deltas), ("t", ours), ("t/*/*.csv", ours)):
        frame = seen(dratio.read(f"s3://lake/{spec}", storage_options=options))
        assert frame.sort_values("x").values.tolist() == FRAME.values.tolist()
    flags = *QUICK, "--storage-options", f"endpoint_url={address}", "-o", "w.csv"
    assert cli("weights", "s3://lake/d", "s3://lake/t", *flags)[0] == 0
    assert sorted(pd.read_csv("w.csv")["x"]) == list(FRAME["x"])
