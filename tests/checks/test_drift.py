"""Drift, window by window."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dratio
from dratio._checks import windows
from tests.checks.tables import checked, trips

REFERENCE = trips(1500, 0)
FAULTS = [
    (lambda x: x.clip(lower=0), "shape|location|exact values"),
    (lambda x: 0 * x + x.mean(), "shape|exact values"),
    (lambda x: (x / 5).round() * 5, "exact values"),
    (lambda x: x.to_numpy()[::-1], "how it goes with (late|wait)"),
    (lambda x: 3 * x, "shape"),
    (lambda x: x.mask(np.arange(len(x)) % 10 == 0), "missing values"),
]


def in_weeks(parts):
    """Each part's rows get times within one week, and all are shuffled together."""
    monday, rng = pd.Timestamp("2024-01-01"), np.random.default_rng(0)
    timed = [
        part.assign(time=monday + pd.to_timedelta(7 * (week + rng.random(len(part))), "D"))
        for week, part in enumerate(parts)
    ]
    return pd.concat(timed).sample(frac=1, random_state=0, ignore_index=True)


def test_a_broken_column_is_the_one_driver_of_its_window():
    parts = [trips(600, 1 + k) for k in range(len(FAULTS) + 1)]
    for part, (breaking, _) in zip(parts, FAULTS, strict=False):
        part["delay"] = breaking(part["delay"])
    found = dratio.drift(REFERENCE, in_weeks(parts), by="time", period="week")
    weeks = pd.date_range("2024-01-01", periods=len(parts), freq="7D")
    assert list(found.index.unique("window")) == list(weeks) and (found["rows"] == 600).all()
    drivers = found[found["role"] == "driver"]
    assert list(drivers.index) == [(week, "delay") for week in weeks[:-1]]
    for respect, (_, expected) in zip(drivers["differs_in"], FAULTS, strict=True):
        assert pd.Series(respect).str.fullmatch(expected).all()
    assert drivers["distance"].iloc[-1] == pytest.approx(0.1, abs=0.005)


def test_without_windows_it_is_shifts_with_no_fit():
    stream = trips(900, 1).eval("late = late + 4")
    weights = np.random.default_rng(0).uniform(1, 3, 900)
    found = dratio.drift(REFERENCE, stream, stream_weight=weights)
    shifts = checked(REFERENCE, stream, target_weight=weights).shifts()
    assert list(found.index) == list(shifts.index) and found.index[0] == "late"
    np.testing.assert_allclose(found[["distance", "p_value"]], shifts[["before", "p_before"]], 1e-3)


def test_few_windows_without_drift_raise_an_alarm():
    stream = trips(100 * 150, 1).assign(day=np.arange(100 * 150) % 100)
    found = dratio.drift(REFERENCE[:600], stream, by="day")
    assert found["alarm"].groupby("window").any().sum() <= 7


def test_drivers_are_told_from_followers():
    reference, stream = (trips(rows, rows).eval("busy = hour + wait / 2") for rows in (4000, 8000))
    chance = expit(stream["delay"] / 10 + (stream["hour"] - 12) / 8)
    found = dratio.drift(reference, stream[np.random.default_rng(0).random(8000) < chance])
    roles = {"delay": "driver", "hour": "driver", "port": ""}
    assert found["role"].to_dict() == dict.fromkeys(reference, "follower") | roles


def test_reads_and_kept_rows_do_not_follow_the_windows_or_the_chunks(monkeypatch):
    monkeypatch.setattr(windows, "_ROWS", 400)
    stream, reads, sizes = trips(6000, 1).eval("late = late + 5"), Counter(), []
    stream["site"] = np.resize(["b", "a", "c", None], 6000)
    compare = windows.Reference.compared

    def spy(reference, window):
        sizes.append(window.size)
        return compare(reference, window)

    def read(start):
        reads[start] += 1
        return stream[start : start + 2500]

    monkeypatch.setattr(windows.Reference, "compared", spy)
    lazy = dd.from_map(read, [0, 2500, 5000], meta=stream[:0])
    found = dratio.drift(REFERENCE[:400], lazy, by="site")
    assert list(found.index.unique("window")) == ["a", "b", "c", "(missing)"]
    assert max(reads.values()) <= 5 and max(sizes) < 480 and (found["rows"] == 1500).all()
    pd.testing.assert_frame_equal(found, dratio.drift(REFERENCE[:400], stream, by="site"))


def test_windows_that_cannot_serve_are_named():
    stream = trips(10_050, 1)
    with pytest.raises(dratio.InputError, match="'wait' gives over 10,000 windows"):
        dratio.drift(REFERENCE, stream, by="wait")
    with pytest.raises(dratio.InputError, match="'hour' does not hold dates"):
        dratio.drift(REFERENCE, stream[:50], by="hour", period="week")
    with pytest.raises(dratio.InputError, match="'weak'"):
        dratio.drift(REFERENCE, stream[:50], by="weak")
    with pytest.warns(dratio.DratioWarning, match="have under 30 rows"):
        assert not dratio.drift(REFERENCE, stream[:4], by="hour")["distance"].any()


def test_windows_keep_their_declared_order_and_a_gap_is_noted():
    months = pd.CategoricalDtype(["Jan", "Feb", "Mar"], ordered=True)
    stream = trips(120, 1).assign(month=pd.Series(["Feb", "Jan"] * 60, dtype=months))
    found = dratio.drift(REFERENCE, stream, by="month")
    assert list(found.index.unique("window")) == ["Jan", "Feb"]
    stream = in_weeks([trips(50, 1), trips(50, 2)[:0], trips(50, 3)])
    (gap,) = dratio.drift(REFERENCE, stream, by="time", period="week").attrs["notes"]
    assert "no rows for at least one week after the window(s) '2024-01-01'" in gap


def test_a_scheduled_job_writes_its_outputs_and_exits_with_7(cli):
    REFERENCE.to_csv("reference.csv", index=False)
    in_weeks([trips(500, 1), trips(500, 2).eval("hour = hour // 2")]).to_parquet("logs.parquet")
    Path("job.toml").write_text(
        'command = "drift"\n[inputs]\nreference = "reference.csv"\nstream = "logs.parquet"\n'
        'by = "time"\nperiod = "week"\n'
        '[outputs]\ntable = "drift.csv"\nreport = "drift.html"\nfail_on_drift = true\n'
    )
    command = [sys.executable, "-m", "dratio", "run", "job.toml", "--checkpoint", "kept"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 7 and "Drift in 1 of 2 windows.\n  2024-01-08: 'hour'" in done.stdout
    assert Path("drift.html").read_text("utf-8").count("<img") == 3
    assert pd.read_csv("drift.csv")["distance"].max() == pytest.approx(0.5, abs=0.04)
    code, out, _ = cli("run", "job.toml", "--checkpoint", "kept", "--json")
    assert code == 7 and json.loads(out)["drift"] and json.loads(out)["chunks_reused"] >= 2
    assert cli("run", "job.toml", "--dry-run")[0] == 0
    assert cli("drift", "reference.csv", "logs.parquet", "--fail-on-drift", "0.4")[0] == 0
