"""Drift alarms: thresholds from the reference's own windows, and counts from all rows."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio


def flights(rows, seed, rare=0.002):
    rng = np.random.default_rng(seed)
    carrier = rng.choice(["AA", "UA", "HA"], rows, p=[0.5, 0.5 - rare, rare])
    return pd.DataFrame({"distance": rng.gamma(3, 300, rows).round() + 17, "carrier": carrier})


def weeks(numbers):
    """Each week has its own weather, and rentals follow it."""
    parts = []
    for number in numbers:
        rng = np.random.default_rng(number)
        heat = rng.normal(15 + 8 * np.sin(number) + rng.normal(0, 2), 3, 300)
        columns = {"heat": heat, "rentals": 100 + 5 * heat + rng.normal(0, 5, 300)}
        time = pd.date_range(
            pd.Timestamp("2024-01-01") + pd.Timedelta(weeks=number), None, 300, "33min"
        )
        parts.append(
            pd.DataFrame(columns).assign(time=time, month=time.month + 12 * (time.year - 2024))
        )
    return pd.concat(parts, ignore_index=True)


def alarms(table):
    assert (table["alarm"] == (table["distance"] > table["threshold"])).all()
    return table.loc[table["alarm"], "differs_in"].to_dict()


def test_ordinary_weeks_are_quiet_though_they_differ():
    reference, stream = weeks(range(20)), weeks(range(20, 40))
    found = dratio.drift(reference, stream, by="time", period="week")
    assert (found["distance"] > 0.1).groupby("window").any().all() and not alarms(found)
    assert "'month', where the reference counts up" in found.attrs["notes"][0]
    plain = dratio.drift(reference.drop(columns="time"), stream, by="time", period="week")
    assert plain["alarm"].groupby("window").any().all() and not plain["threshold"].any()


FAULTS = [
    (lambda x: x.mask(x.index % 25 == 0, 1609 * x), "range"),
    (lambda x: x.mask(x.index % 10 == 0), "missing values"),
    (lambda x: x.mask(x.index % 3 == 0, 15.0), "exact values"),
    (lambda x: x.to_numpy()[::-1], "how it goes with rentals"),
]


def test_a_broken_column_shows_through_the_seasons_and_fails_the_job(cli):
    parts = [weeks([20 + k]) for k in range(len(FAULTS) + 1)]
    for part, (breaking, _) in zip(parts, FAULTS, strict=False):
        part["heat"] = breaking(part["heat"])
    weeks(range(20)).to_parquet("reference.parquet")
    pd.concat(parts).to_parquet("broken.parquet", index=False)
    parts[-1].to_parquet("sound.parquet")
    flags = "--by", "time", "--period", "week", "--fail-on-drift"
    code, out, _ = cli(
        "drift", "reference.parquet", "broken.parquet", *flags, "--json", "--report", "d.html"
    )
    table = pd.DataFrame(json.loads(out)["table"]).query("column == 'heat'")
    assert code == 7 and list(table["alarm"]) == [True] * len(FAULTS) + [False]
    assert list(table["differs_in"])[:-1] == [respect for _, respect in FAULTS]
    assert f"{100 * table['threshold'].iloc[-1]:.1f}</td>" in Path("d.html").read_text("utf-8")
    assert cli("drift", "reference.parquet", "sound.parquet", *flags)[0] == 0


def test_the_reference_decides_the_columns(cli):
    reference, stream = flights(2000, 0), flights(12_000, 1)
    junk = [f"j{k:x}z" for k in range(len(stream))]
    assert alarms(dratio.drift(reference, stream[["carrier"]])) == {"distance": "absent"}
    assert alarms(dratio.drift(reference, stream.assign(carrier=junk))) == {"carrier": "new levels"}
    with pytest.warns(dratio.DratioWarning, match="Such values count as missing"):
        assert alarms(dratio.drift(reference, stream.assign(distance=junk))) == {
            "distance": "missing values"
        }
    reference.to_csv("reference.csv", index=False)
    stream[["carrier"]].assign(day=1, other=2).to_csv("stream.csv", index=False)
    code, out, _ = cli("drift", "reference.csv", "stream.csv", "--by", "day", "--fail-on-drift")
    assert code == 7 and "'distance' is absent" in out
    assert (
        cli(
            "drift",
            "reference.csv",
            "stream.csv",
            "--fail-on-drift",
            "--exclude",
            "distance",
            "other",
        )[0]
        == 0
    )


@pytest.mark.parametrize("has_windows", [False, True])
def test_counts_and_ranges_come_from_all_rows(has_windows):
    reference = flights(400_000, 0).assign(day=np.arange(400_000) % 4)
    parts = [flights(100_000, 1), flights(100_000, 2, rare=0.004), flights(100_000, 3)]
    parts[2].loc[:9, "distance"] *= 1609
    stream = dd.from_pandas(
        pd.concat([x.assign(day=k) for k, x in enumerate(parts)], ignore_index=True), 4
    )
    found = dratio.drift(reference if has_windows else reference.drop(columns="day"), stream, "day")
    assert alarms(found) == {(1, "carrier"): "levels", (2, "distance"): "range"}
    shares = [(rows["carrier"] == "HA").mean() for rows in (parts[1], reference)]
    assert found.loc[(1, "carrier"), "distance"] == pytest.approx(shares[0] - shares[1])


TIMES = pd.date_range("2024-03-25", periods=96, freq="30min", tz="Australia/Sydney")
PACKED = TIMES.strftime("%Y%m%d")


@pytest.mark.parametrize(
    "time",
    [
        TIMES,
        TIMES.astype(str),
        TIMES.astype(object),
        PACKED,
        PACKED.astype(int),
        PACKED.astype("category"),
    ],
    ids=["zone", "offset", "objects", "text", "number", "category"],
)
@pytest.mark.parametrize("ending", ["", "csv", "parquet"])
def test_days_are_those_of_the_column(time, ending, tmp_path):
    stream = flights(96, 1).assign(time=pd.Series(time, dtype=time.dtype))
    if ending:
        getattr(stream, f"to_{ending}")(tmp_path / f"s.{ending}", index=False)
        stream = tmp_path / f"s.{ending}"
    found = dratio.drift(flights(200, 0), stream, by="time", period="day")
    assert found["rows"].groupby("window").first().to_dict() == dict.fromkeys(
        pd.date_range("2024-03-25", periods=2), 48
    )


def test_seconds_since_1970_get_a_way_on():
    with pytest.raises(dratio.InputError, match="to_datetime"):
        dratio.drift(flights(99, 0), flights(99, 1).assign(time=1711324800), "time", period="day")


def steady(numbers, seed):
    values = np.random.default_rng(seed).normal(10, 2, 300 * len(numbers))
    return pd.DataFrame({"week": np.repeat(numbers, 300), "x": values})


@pytest.mark.parametrize("fault", [np.nan, 0.0])
def test_one_broken_week_of_the_reference_does_not_silence_its_column(fault):
    reference, stream = steady(range(12), 0), steady([20, 21, 22], 1)
    reference.loc[reference["week"] == 3, "x"] = fault
    stream["x"] += stream["week"].map({20: 0, 21: 4, 22: np.nan})
    found = dratio.drift(reference, stream, by="week")
    assert set(alarms(found)) == {(21, "x"), (22, "x")}
    assert "window(s) '3' are far from its others in 'x'" in " ".join(found.attrs["notes"])


def test_an_infinite_value_is_an_alarm_and_hides_no_other(cli):
    reference, stream = steady(range(6), 0), steady([7, 8, 9], 1)
    stream.loc[:299, "x"] += 10
    stream.loc[500, "x"] = np.inf
    assert alarms(dratio.drift(reference, stream, by="week")).keys() == {(7, "x"), (8, "x")}
    reference.to_csv("r.csv", index=False), stream.to_csv("s.csv", index=False)
    code, out, _ = cli("drift", "r.csv", "s.csv", "--by", "week", "--fail-on-drift")
    assert code == 7 and "Drift in 2 of 3 windows" in out
