"""Reading FCS files."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukde.cytometry import (
    Linear,
    Logicle,
    read_fcs,
)
from tests.fcs_files import REAL, fcs_bytes, needs_real

EVENTS = np.arange(12.0).reshape(4, 3)


@settings(max_examples=60)
@given(
    bits=st.none() | st.lists(st.sampled_from([8, 16, 24, 32, 40, 48, 64]), min_size=3, max_size=3),
    order=st.sampled_from("<>"),
    version=st.sampled_from(["2.0", "3.0", "3.1", "3.2"]),
    delimiter=st.sampled_from("/|\\\x0c^]"),
    header=st.booleans(),
    markers=st.lists(st.text("ab/|\\é^]", max_size=4), min_size=3, max_size=3),
)
def test_what_is_written_is_read(read, markers, **layout):
    r = np.random.default_rng(0)
    bits = layout["bits"]
    events = (
        r.integers(2 ** np.minimum(bits, 52), size=(5, 3))
        if bits
        else r.normal(size=(5, 3)).astype("f4")
    )
    sample = read(
        fcs_bytes(events, {f"$p{k}s": text for k, text in enumerate(markers, 1)}, **layout)
    )
    assert (sample.channels, sample.markers) == (("FL1", "FL2", "FL3"), tuple(markers))
    assert (sample.values(stage="raw") == events).all()


@settings(max_examples=300)
@given(
    at=st.integers(0, 330),
    byte=st.sampled_from(b"09-/ ,.e\xff\0"),
    cut=st.none() | st.integers(0, 8239),
)
def test_a_damaged_file_is_read_or_refused_by_name(read, at, byte, cut):
    content = bytearray(fcs_bytes(EVENTS, bits=[32] * 3))
    content[at] = byte
    try:
        values = read(bytes(content[:cut])).values(stage="compensated")
    except ValueError as error:
        assert "a.fcs" in str(error)
    else:
        assert cut is None and values.size <= EVENTS.size


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"$TOT": 10**15}, "may be truncated"),
        ({"$TOT": 3}, r"\$TOT and \$PnB need 36 bytes"),
        ({"$PAR": 10**12}, r"\$P4B is missing"),
        ({"$P2B": 10}, r"\$P2B is 10"),
        ({"$DATATYPE": "A"}, "only I, F and D"),
        ({"$MODE": "C"}, "histograms"),
        ({"$BYTEORD": "3,4,1,2"}, "neither byte order"),
        ({"$P1R": "wide", "$DATATYPE": "I"}, r"\$P1R is 'wide'"),
        ({"SPILL": "2,FL1,FL2,1,0,0"}, "SPILL does not hold 2 x 2 numbers"),
        ({"SPILL": "2,FL1,FL2,1,1,1,1"}, "no inverse"),
        ({"SPILL": "2,FL8,FL9,1,0.1,0,1"}, "none of the channels of its own matrix"),
        ({"$COMP": "2,1,0.1,0,1"}, "does not say which 2 channels"),
    ],
)
def test_faults_are_named(read, keywords, message):
    with pytest.raises(ValueError, match=message):
        read(fcs_bytes(EVENTS, keywords)).values()


def test_masks_amplifiers_gains_and_limits(read):
    keywords = {
        "$P1R": 1024,
        "$P1E": "4,0",
        "$P2R": 1000,
        "$P2G": 4,
        "$P3N": "Time",
        "$TIMESTEP": 0.1,
        "$TOT": None,
    }
    content = fcs_bytes(np.array([[0xF000 + 512, 8, 30], [1023, 999, 0]]), keywords, bits=[16] * 3)
    sample = read(content)
    np.testing.assert_allclose(sample.values(["fl1", "FL2", "time"], "scaled")[0], [100, 2, 3])
    np.testing.assert_allclose(sample.values(), [[0.5, 2], [1023 / 1024, 999 / 4]])
    assert sample.at_limit().tolist() == [False, True]
    assert read(content, amplification=False).values()[0].tolist() == [512, 8]


@needs_real
@pytest.mark.parametrize(
    ("file", "shape", "stage", "first"),
    [
        (
            "diva_8colour",
            (83411, 12),
            "raw",
            {"FITC-A": -1.478727, "APC-A": 6104.419922, "Time": 632.1},
        ),
        (
            "diva_8colour",
            (83411, 12),
            "compensated",
            {"CD20": -6.041632, "CD19": 5987.459690, "Time": 6.321},
        ),
        ("diva_8colour", (83411, 12), "display", {"FITC-A": 0.104344, "APC-A": 0.633714}),
        ("facscan_log", (94569, 4), "raw", {"FL1-H": 648, "FL2-H": 487}),
        ("facscan_log", (94569, 4), "scaled", {"FL1-H": 339.820833, "FL2-H": 79.862656}),
        ("cytof_53ch", (15942, 53), "raw", {"CD4": -0.740734, "CD8": 105.960838}),
        ("cytof_53ch", (15942, 53), "display", {"(Sm149)Di": -0.147610, "(Nd146)Di": 3.747335}),
        ("accuri_int32", (1589, 14), "raw", {"FL1-A": 13, "FL2-A": 25}),
        ("accuri_int32", (1589, 14), "compensated", {"FITC-A": 12.205831, "PE-A": 23.317342}),
        ("cytek_pair_low", (32224, 8), "raw", {"SSC": 719, "FL1": 143}),
        ("cytek_pair_low", (32224, 8), "scaled", {"SSC": 643.566975, "FL1": 3.619043}),
        ("cytek_pair_high", (32619, 8), "raw", {"SSC": 733, "FL1": 627}),
        ("cytek_pair_high", (32619, 8), "scaled", {"SSC": 729.930061, "FL1": 281.331751}),
    ],
)
def test_the_first_event_of_real_files(file, shape, stage, first):
    sample = read_fcs(REAL / f"{file}.fcs", transforms=Logicle() if "diva" in file else None)
    assert (sample.n, len(sample.channels)) == shape
    np.testing.assert_allclose(
        sample.values(list(first), stage)[0], list(first.values()), 1e-7, 5e-7
    )


@needs_real
def test_other_facts_of_real_files():
    diva, scan, cytof, accuri, low, high = (
        read_fcs(next(REAL.glob(f"*{name}*.fcs")))
        for name in ("diva", "facscan", "cytof", "accuri", "low", "high")
    )
    limits = [diva.at_limit(each).sum() for each in ("SSC-A", "FSC-A", diva.channels[4:])]
    assert limits == [18577, 1889, 84]
    negative = (diva.values(["FITC-A", "APC-A", "APC-Cy7-A"], "compensated") < 0).sum(axis=0)
    assert [*negative[:2], round(negative[2] / diva.n, 2)] == [989, 3337, 0.48]
    assert len(np.unique(diva.values("PE-Cy7-A", "raw"))) == 7270
    assert diva.values("Time").max() == pytest.approx(111.1, abs=0.05)
    raw = scan.values(stage="raw")
    assert [*(raw[:, 2:] == 0).sum(axis=0), *(raw[:, :2] == 1023).sum(axis=0)] == [
        283,
        199,
        215,
        782,
    ]
    assert (len(np.unique(raw[:, 2])), len(np.unique(raw[:, 2:], axis=0))) == (802, 43695)
    raw = cytof.values(["CD4", "CD8"], "raw")
    assert [*(raw <= 0).sum(axis=0), len(np.unique(raw[:, 0]))] == [3678, 3305, 1961]
    assert cytof.markers.count("CD14") == 2 and cytof.markers[:2] == ("", "")
    assert (accuri.values(["FL1-A", "FL2-A"], "compensated") < 0).sum(axis=0).tolist() == [147, 99]
    raw = accuri.values(["FL1-A", "SSC-A"], "raw")
    assert (np.median(raw[:, 0]), (raw[:, 0] == 0).sum(), raw[:, 1].max()) == (34, 137, 16777215)
    assert accuri.dimensions(["Width"])[0].scale == Linear()
    for sample, median in (low, 288), (high, 598):
        raw = sample.values(["FL1", "FSCW"], "raw")
        assert (np.median(raw[:, 0]), np.count_nonzero(raw[:, 1]), sample.spillover) == (
            median,
            1,
            None,
        )


@needs_real
@pytest.mark.parametrize("file", ["diva_8colour", "facscan_log", "cytof_53ch", "accuri_int32"])
def test_flowio_reads_the_same(file):
    from flowio import FlowData

    ours, theirs = read_fcs(REAL / f"{file}.fcs"), FlowData(str(REAL / f"{file}.fcs"))
    assert list(ours.channels) == theirs.pnn_labels
    assert (ours.values(ours.channels, "raw") == theirs.as_array(preprocess=False)).all()


def test_supplemental_keywords_are_added_but_do_not_override(read):
    content = bytearray(fcs_bytes(EVENTS, {"$BEGINSTEXT": 4000, "$ENDSTEXT": 4017}))
    content[4000:4018] = b"/$P1S/CD4/$P1N/no/"
    sample = read(bytes(content))
    assert (sample.markers[0], sample.channels[0]) == ("CD4", "FL1")


def test_habits_of_instruments(read):
    end_one_byte_late = 8192 + EVENTS.size * 4
    keywords = {"$ENDDATA": end_one_byte_late, "$P1E": "4,1", "$NEXTDATA": 9000}
    sample = read(fcs_bytes(EVENTS, keywords))
    assert (sample.values(stage="scaled") == EVENTS).all()  # $PnE does not apply to floats.
    assert "which is not there" in sample.notes[0]
    assert read(fcs_bytes(EVENTS)).notes == ()


@pytest.mark.parametrize(
    "keywords",
    [{"$P1R": "NA"}, {"$P1R": "-1"}, {"$P1R": "Inf"}, {"$P1G": "NA"}, {"$P1E": "NA"}],
)
def test_floats_need_no_range_or_amplifier(read, keywords):
    sample = read(fcs_bytes(EVENTS, keywords))
    assert (sample.values(stage="scaled") == EVENTS).all()
    assert np.isfinite(sample.values()).all() and not sample.at_limit().any()


def test_fcs_3_2_gives_each_channel_its_own_type(read):
    stored = np.array([[7, np.float32(-1.5).view("u4"), 2**31, 3]] * 2)
    keywords = {"$MODE": None, "$P2DATATYPE": "F", "$TIMESTEP": 0.5}
    keywords |= {"$P1TYPE": "Time", "$P3TYPE": "Side Scatter", "$P4TYPE": "Classification"}
    sample = read(fcs_bytes(stored, keywords, bits=[16, 32, 64, 8], version="3.2", delimiter="\n"))
    assert sample.values(sample.channels, "scaled")[1].tolist() == [3.5, -1.5, 2**31, 3]
    scales = {each.channel: each.scale for each in sample.dimensions(sample.detectors(None))}
    assert {name: type(scale) for name, scale in scales.items()} == {"FL2": Logicle, "FL3": Linear}


@pytest.mark.parametrize("shift", [-4, -1, 1, 4, 5000])
@pytest.mark.parametrize("moves_end", [False, True])
def test_of_two_offsets_the_one_that_fits_is_used(read, shift, moves_end):
    if moves_end:
        shift = abs(shift)  # Moved towards the text, both would fit.
    start, end = 8192 + shift, 8239 + shift * moves_end
    wrong_keywords = fcs_bytes(EVENTS, {"$BEGINDATA": start, "$ENDDATA": end})
    right = fcs_bytes(EVENTS)
    wrong_header = right[:26] + b"%8d%8d" % (start, end) + right[42:]
    for content in wrong_keywords, wrong_header:
        assert (read(content).values(stage="raw") == EVENTS).all()


def test_two_offsets_that_both_fit_are_refused(read):
    with pytest.raises(ValueError, match="disagree, and both fit"):
        read(fcs_bytes(EVENTS, {"$BEGINDATA": 8188, "$ENDDATA": 8235}))


def test_channels_with_one_name_are_numbered_in_the_matrix_too(read):
    sample = read(fcs_bytes(EVENTS, {"$P3N": "FL1", "SPILL": "2,FL1,FL1,1,0.5,0,1"}))
    assert sample.channels == ("FL1", "FL2", "FL1#2") and "FL1#2" in sample.notes[0]
    assert (sample.values(stage="compensated")[:, 2] == EVENTS[:, 2] - EVENTS[:, 0] / 2).all()


@pytest.mark.parametrize("stored", [b"\xb5m", "µ".encode()])
def test_a_marker_in_latin_1_or_utf_8(read, stored):
    content = fcs_bytes(EVENTS, {"$P1S": "@@"}).replace(b"@@", stored)
    assert read(content).markers[0][0] == "µ"


@pytest.mark.parametrize(
    ("link", "between"), [(8248, b"0" * 8), (0, b""), (0, b"\0" * 500), (9, b"")]
)
def test_each_data_set_can_be_chosen(read, link, between):
    content = b"".join(
        fcs_bytes(EVENTS + k, {"$NEXTDATA": link * (k < 2)}) + between for k in range(3)
    )
    with pytest.warns(UserWarning, match="3 data sets"):
        assert read(content).datasets == 3
    for k in range(3):
        sample = read(content, dataset=k + 1)
        assert (sample.values(stage="raw") == EVENTS + k).all()
        assert sample.name.endswith(f"#{k + 1}") and not sample.notes
    with pytest.raises(ValueError, match="has 3 data set"):
        read(content, dataset=4)


def test_an_empty_data_set_does_not_hide_the_next(read):
    assert read(fcs_bytes(EVENTS[:0]) + fcs_bytes(EVENTS), dataset=2).n == 4


@pytest.mark.parametrize("bits", [None, [8, 24, 16]])
def test_a_sample_pickles(read, bits):
    sample = read(fcs_bytes(EVENTS, {"SPILL": "2,FL1,FL2,1,0.5,0,1"}, bits=bits))
    assert (pickle.loads(pickle.dumps(sample)).values() == sample.values()).all()
