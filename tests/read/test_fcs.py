import json

import flowio
import numpy as np
import pytest

import dratio
from dratio import DratioWarning, InputError
from tests.data.decoded import as_frame, learned, predicted, seen

EVENTS = np.random.default_rng(0).integers(1, 1000, (60, 3)).astype(float)
CHANNELS = ["FL1-A", "FL2-A", "Time"]


def data_set(events=EVENTS, markers=("CD4", "CD8"), bits=None, extra=0, last=True, **keywords):
    """Written by hand from the standard. With `bits`, the values are big-endian integers."""
    data = events.astype("<f4").tobytes()
    text = {"MODE": "L", "PAR": 3, "TOT": len(events), "DATATYPE": "F", "BYTEORD": "1,2,3,4"}
    if bits:
        data = b"".join(int(value).to_bytes(bits // 8, "big") for value in events.ravel())
        text |= {"DATATYPE": "I", "BYTEORD": "4,3,2,1"}
    for number, channel in enumerate(CHANNELS, 1):
        own = {"N": channel, "B": bits or 32, "E": "0,0", "R": 1024}
        text |= {f"P{number}{key}": value for key, value in own.items()}
    text |= {f"P{number}S": marker for number, marker in enumerate(markers, 1)}
    end = 1000 + len(data) - 1 + extra
    text |= {"BEGINDATA": 1000, "ENDDATA": end, "NEXTDATA": 0 if last else 1000 + len(data)}
    segment = "|" + "".join(f"${key}|{value}|" for key, value in (text | keywords).items())
    header = "FCS3.1    " + "".join(f"{n:8}" for n in (58, 57 + len(segment), 1000, end, 0, 0))
    return (header + segment).ljust(1000).encode() + data


@pytest.fixture
def fcs(tmp_path):
    def write(name="t.fcs", data=None, **options):
        (tmp_path / name).write_bytes(data or data_set(**options))
        return tmp_path / name

    return write


def test_time_is_left_out_with_a_note(cli, fcs):
    paths = fcs("short.fcs"), fcs("long.fcs", events=EVENTS * [1, 1, 4])
    code, out, err = cli("compare", *paths, "--components", "20", "--json")
    result = json.loads(out)
    assert code == 0 and result["symmetric_kl"][0][1] < 0.05
    assert "Left out 'Time'" in result["notes"][0] and "note: Left out 'Time'" in err


@pytest.mark.parametrize("name", ["CD4", "cd4", "CD4-FITC", "FL1-A"])
def test_a_channel_answers_to_its_marker(fcs, name):
    sample = dratio.read(fcs(markers=("CD4-FITC", "CD45-PE")), columns=[name, "Time"])
    assert seen(sample).to_dict("list") == {"CD4-FITC": [*EVENTS[:, 0]], "Time": [*EVENTS[:, 2]]}


def test_panels_are_matched_by_marker(fcs):
    swapped = fcs("swapped.fcs", events=EVENTS[:, [1, 0, 2]], markers=("CD8", "CD4"))
    source, target = learned(fcs(), swapped)
    np.testing.assert_array_equal(as_frame(target), EVENTS[:, :2])
    other = fcs("other.fcs", markers=("CD4", "CD19"))
    assert "Left out 'CD8'" in learned(fcs(), other)[0].encoding.notes[-1]
    with pytest.raises(InputError, match="no column 'CD8'"):
        predicted(source.encoding, other)
    with pytest.warns(DratioWarning, match="so 'FL.-A' is used"):
        bare = predicted(source.encoding, fcs("bare.fcs", markers=()))
    np.testing.assert_array_equal(bare, EVENTS[:, :2])


def test_a_marker_can_be_an_outcome(fcs):
    found = dratio.estimate(fcs(), None, "CD4")["estimate"]
    assert list(found) == pytest.approx([EVENTS[:, 0].mean()])


def test_spillover_is_undone_unless_that_is_turned_off(fcs):
    spilled = EVENTS.copy()
    spilled[:, 0] += 0.5 * EVENTS[:, 1]
    spilled[:, 1] += 0.25 * EVENTS[:, 0]
    path = fcs(events=spilled, SPILLOVER="2,FL2-A,FL1-A,1,0.5,0.25,1")
    np.testing.assert_allclose(seen(path), EVENTS[:, :2])
    np.testing.assert_allclose(seen(dratio.read(path, columns=["CD8"])), EVENTS[:, 1:2])
    np.testing.assert_array_equal(seen(dratio.read(path, compensate=False)), spilled[:, :2])
    with pytest.raises(InputError, match="--no-compensation"):
        dratio.read(fcs(SPILLOVER="2,FL2-A,FL9-A,1,0.5,0.25,1"))


@pytest.mark.parametrize("options", [{"extra": 1}, {"extra": -1}, {"bits": 24}, {"bits": 16}])
def test_odd_layouts_are_read(fcs, options):
    np.testing.assert_array_equal(seen(fcs(**options)), EVENTS[:, :2])


def test_scales_and_masks_agree_with_flowio(fcs):
    path = fcs(events=EVENTS + 2048, bits=16, P1E="4,1", P2G="2.5")
    np.testing.assert_allclose(seen(path), flowio.FlowData(str(path)).as_array()[:, :2])


def test_one_of_several_data_sets(fcs):
    path = fcs("t.lmd", data_set(last=False) + data_set(EVENTS * 2))
    np.testing.assert_array_equal(seen(path), EVENTS[:, :2])
    np.testing.assert_array_equal(seen(dratio.read(path, variable="2")), 2 * EVENTS[:, :2])
    path = fcs("wells.fcs", path.read_bytes())
    with pytest.raises(InputError, match=r"2 data sets.*--variable"):
        dratio.read(path)
    np.testing.assert_array_equal(seen(f"{path}:2"), 2 * EVENTS[:, :2])


@pytest.mark.parametrize(
    "data, message",
    [
        (data_set(DATATYPE="A"), "written as text"),
        (data_set(MODE="U"), "histograms"),
        (data_set(bits=16, P1B=10), "integers of 10 bits"),
        (data_set(TOT=99), "declares 99 events"),
        (data_set(TOT=50), "declares 50 events, but its data segment holds 60"),
        (data_set()[:-30], "cut short"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_with_its_cause(fcs, data, message):
    with pytest.raises(InputError, match=message):
        dratio.read(fcs(data=data))


def test_a_model_keeps_its_choice_of_compensation(fcs):
    path = fcs(SPILLOVER="2,FL1-A,FL2-A,1,0.5,0,1")
    for compensate in (True, False):
        (dataset,) = learned(dratio.read(path, compensate=compensate))
        assert any("Compensated" in line for line in dataset.encoding.notes) == compensate
        np.testing.assert_array_equal(predicted(dataset.encoding, path), as_frame(dataset))


def test_keywords_in_the_supplemental_segment_hold(fcs):
    more = b"|$P1G|2|$P2S|CD19|"
    data = data_set(markers=["CD4"], BEGINSTEXT=900, ENDSTEXT=899 + len(more))
    frame = seen(fcs(data=data[:900] + more.ljust(100) + data[1000:]))
    assert frame.to_dict("list") == {"CD4": [*EVENTS[:, 0] / 2], "CD19": [*EVENTS[:, 1]]}


@pytest.mark.parametrize("marker, name", [("", "FL1-A"), (" ", "FL1-A"), ("a||b", "a|b")])
def test_an_empty_value_and_an_escaped_delimiter(fcs, marker, name):
    frame = seen(fcs(markers=(marker, "CD8"), COM="", P2G=2))
    assert frame.to_dict("list") == {name: [*EVENTS[:, 0]], "CD8": [*EVENTS[:, 1] / 2]}
