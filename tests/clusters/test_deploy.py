"""The manifests' own commands, run on loopback. Only hosts, ports and mount points are changed."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from distributed import Security

from dratio._clusters import slurm
from dratio._clusters.spec import ClusterSpec
from tests.clusters.processes import completed, free_port, started
from tests.data.people import people

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
JOB, POLICY = yaml.safe_load_all((DEPLOY / "kubernetes" / "job.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]
PODS = [CLUSTER["scheduler"]["spec"], CLUSTER["worker"]["spec"], JOB["spec"]["job"]["spec"]]
SOURCE, TARGET = people(100, 0, 0.3), people(300, 1, 0.6)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOURCE.to_csv("source.csv", index=False)
    Path("target").mkdir()
    TARGET.to_parquet("target/all.parquet")


def commands_of(kind):
    """(command, environment) of the scheduler, a worker and the job."""
    if kind == "compose":
        return [
            (service["command"], service.get("environment", {}))
            for service in COMPOSE["services"].values()
        ]
    containers = [pod["containers"][0] for pod in PODS]
    return [
        (c["args"], {entry["name"]: entry["value"] for entry in c.get("env", [])})
        for c in containers
    ]


@pytest.mark.parametrize("kind", ["compose", "kubernetes"])
def test_the_commands_give_the_local_weights(kind, data, cli, monkeypatch):
    keys = Security.temporary()
    Path("tls.crt").write_text(keys.tls_ca_file)
    Path("tls.key").write_text(keys.tls_client_key)
    swaps = {
        "//dratio-scheduler": "//127.0.0.1",
        "//scheduler": "//127.0.0.1",
        "0.0.0.0": "127.0.0.1",
        "8786": str(free_port()),
        "8787": "0",
        "/tls/": "",
        "$(DASK_WORKER_NAME)": "one",
    }

    def local(text):
        for old, new in swaps.items():
            text = text.replace(old, new)
        return text

    def localised(command, environment):
        words = [
            ("127.0.0.1" if before == "--host" else local(word))
            for before, word in zip(["", *command], command, strict=False)
        ]
        return words, {name: local(value) for name, value in environment.items()}

    *servers, (job, environment) = (localised(*pair) for pair in commands_of(kind))
    with contextlib.ExitStack() as stack:
        for command, own in servers:
            stack.enter_context(started(*command, env=own))
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "100s")
        code, _, err = cli(*job[1:])
    assert job[0] == "dratio" and code == 0, err
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    assert cli("weights", "source.csv", "target", "-o", "local.csv")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("weights.csv")["weight"], pd.read_csv("local.csv")["weight"], rtol=1e-6
    )


def test_the_manifests_are_limited_and_closed():
    label = {"dask.org/cluster-name": JOB["metadata"]["name"]}
    assert CLUSTER["scheduler"]["service"]["selector"] == label | {
        "dask.org/component": "scheduler"
    }
    assert POLICY["spec"]["podSelector"]["matchLabels"] == label
    assert PODS[2]["restartPolicy"] == "Never"
    for pod in PODS:
        (container,) = pod["containers"]
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
        assert {mount["name"] for mount in container["volumeMounts"]} == {
            volume["name"] for volume in pod["volumes"]
        }
    assert COMPOSE["networks"]["default"]["internal"]
    assert not any("ports" in service for service in COMPOSE["services"].values())


def test_the_image_copies_what_exists():
    lines = [line.split() for line in (DEPLOY / "Dockerfile").read_text().splitlines()]
    copied = {name for line in lines if line[0] == "COPY" for name in line[1:-1]}
    assert copied == {"pyproject.toml", "README.md", "dratio"} and all(
        (ROOT / name).exists() for name in copied
    )


@pytest.mark.parametrize("name, cores", [("weights.toml", 8), ("kde.toml", 8), ("large.toml", 2)])
def test_the_slurm_job_files(name, cores, data, cli):
    Path("source").mkdir()
    SOURCE.rename_axis("id").reset_index().to_parquet("source/all.parquet")
    shutil.copy(DEPLOY / "slurm" / name, name)
    code, out, err = cli("run", name, "--dry-run")
    assert (code, err) == (0, "")
    assert f"#SBATCH --cpus-per-task={cores}" in out and f"--nthreads {cores}" in out


def test_paths_with_spaces_reach_the_worker_whole(tmp_path):
    folder = tmp_path / "Ann's $HOME folder"
    folder.mkdir()
    (python := folder / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    python.chmod(0o700)
    spec = ClusterSpec("slurm", memory="2GB", shared_folder=str(folder), python=str(python))
    words = completed("bash", "-c", slurm.batch_script(spec, "127.0.0.1:0")).stdout.splitlines()
    for flag in ("--tls-ca-file", "--tls-cert", "--tls-key"):
        assert Path(words[words.index(flag) + 1]).parents[1] == folder
