import re

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_deps
from dask.sizeof import sizeof
from sklearn.base import clone
from threadpoolctl import threadpool_info

import dratio
from dratio._engine import progress
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.graph import task_count
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.run import run
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers.qp import BoxQP
from tests import oracles

SOURCE, TARGET, _ = oracles.shifted(60, 2000, 6)
CHUNKED = da.from_array(TARGET, (100, 6))


def test_each_chunk_is_one_task_on_one_gram_matrix(monkeypatch):
    graphs, grams, gram = [], [], Basis.gram
    monkeypatch.setattr(Basis, "gram", lambda self: grams.append(1) or gram(self))

    def recording(graph, keys, **options):
        graphs.append(dict(graph.__dask_graph__()))
        return dask.get(graph, keys, **options)

    with dask.config.set(scheduler=recording):
        dratio.EnsembleKMM.paper().fit(SOURCE, X_target=CHUNKED)
    (graph,) = [graph for graph in graphs if any("dratio_qp" in str(key) for key in graph)]
    needs, feeds = get_deps(graph)
    shared, solves, fusions = (
        {key for key in graph if f"dratio_{stage}" in str(key)}
        for stage in ("shared", "qp", "fuse")
    )
    assert len(shared) == len(grams) == 1 and len(solves) == 20
    assert feeds[min(shared)] == solves
    assert all(len(needs[key] - shared) == 1 and len(feeds[key]) == 1 for key in solves)
    assert all(needs[key] <= solves | fusions for key in fusions)
    assert len(shared | solves | fusions) == task_count(20)


def test_parts_are_merged_in_order_under_one_blas_thread():
    def look(_, block):
        return [(block.index, oracles.blas_threads())]

    before = threadpool_info()
    blocks = Blocks("rows", Chunks.of_values([np.zeros(i % 3) for i in range(30)]))
    assert run(blocks, Reduction("look", given(None), look, join, unchanged)) == [
        (i, {1}) for i in range(30) if i % 3
    ]
    assert threadpool_info() == before


def test_dask_sees_the_size_of_a_record():
    assert sizeof((BoxQP(np.zeros((500, 500)), np.zeros(500), 0, 1),)) > 2e6


@pytest.mark.parametrize("enabled", [True, False])
def test_progress_names_its_stages_and_never_goes_back(enabled, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress._Bar, "update", lambda bar, step: shown(bar, step))

    def shown(bar, step):
        bar.n += step
        bar.refresh()

    with dask.config.set({"dratio.progress": enabled}), progress.plan(first=1, then_more=3):
        dratio.kernel_mean(SOURCE, CHUNKED)
        progress.begin("then_more", passes=1)
        for _ in range(2):
            with progress.plan(inner=1):
                dratio.kernel_mean(SOURCE, CHUNKED)
    text = capsys.readouterr().err
    percents = [int(found) for found in re.findall(r"(\d+)%", text)]
    assert percents == sorted(percents) and percents.count(100) == enabled
    assert bool(re.search(r"first, .* 20/20.* 25%.* then more.*inner", text)) == enabled


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    "model",
    [dratio.EnsembleKMM.paper(), dratio.KMM(bandwidth=2.0, alpha=0.01)],
    ids=["paper", "penalised"],
)
def test_a_checkpoint_redoes_only_what_is_missing_or_cut_short(model, tmp_path):
    reads, limit = [], [12]

    def counting(block, block_id=None):
        if len(reads) == limit[0]:
            raise Stop
        reads.append(block_id[0])
        return block

    target = CHUNKED.map_blocks(counting, meta=TARGET[:0], name="counted")
    with dask.config.set(scheduler="sync"):
        with pytest.raises(Stop), dratio.checkpoint(tmp_path):
            model.fit(SOURCE, X_target=target)
        done, limit[0] = set(reads), -1
        part = max(tmp_path.glob("*/*.part"), key=lambda path: path.stat().st_mtime_ns)
        damaged = set(range(*map(int, part.stem.split("-"))))
        part.write_bytes(part.read_bytes()[:-40])
        reads.clear()
        with dratio.checkpoint(tmp_path):
            resumed = model.fit(SOURCE, X_target=target).weights_
    again = set(range(20)) - done | damaged
    assert set(reads[: len(again)]) == again and len(again) < 20
    np.testing.assert_array_equal(resumed, model.fit(SOURCE, X_target=CHUNKED).weights_)
    other = clone(model).set_params(random_state=1)
    with (
        pytest.raises(dratio.InputError, match="another job: it differs in random_state"),
        dratio.checkpoint(tmp_path),
    ):
        other.fit(SOURCE, X_target=target)
