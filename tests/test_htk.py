"""Parameter files, script files and master label files (MLFs) of HTK and CNTK."""

import re
import struct
import tracemalloc

import numpy as np
import pytest

from senone.formats.htk import (
    HtkFeatures,
    encode_parameters,
    read_frame_labels,
    read_script,
    read_state_list,
    read_word_labels,
)
from senone.formats.kaldi import read_archive, read_matrix
from senone.utils.errors import InputError

FRAMES = np.random.default_rng(0).normal(3, 9, (30, 5)).astype(np.float32)
FRAMES[:, 4] = 7.25  # A constant column has no range to compress.


def open_script_lines(directory, *lines):
    """Write `lines` to the script file `a.scp`, and open its features."""
    script_path = directory / "a.scp"
    script_path.write_text("\n".join(lines))
    return HtkFeatures(script_path)


@pytest.mark.parametrize(
    ("extension", "expected_kind", "expected_first_values", "expected_sum"),
    [
        ("fea_htk.1", "MFCC_D_A_0", [3.045529, 0.204932, -1.098609], 22979.187),
        ("fea_htk.2", "MFCC_E_D_A", [3.045529, 0.204932, -1.098609], 8654.669),
        ("plp_htk.1", "PLP_D_A_0", [-0.863448, -0.854471, -0.749080], 210.341),
        ("fbank_htk.1", "FBANK", [20.612585, 19.587921, 19.508308], 58201.336),
    ],
)
def test_htk_features_reads_files_written_by_htk(
    samples, tmp_path, extension, expected_kind, expected_first_values, expected_sum
):
    source = open_script_lines(tmp_path, f"a={samples}/htk/test.wav.{extension}")
    assert source.metadata["kind"] == expected_kind
    assert source.metadata["period"] == 0.01
    frames = source["a"]
    assert len(frames) == 142
    assert frames[0, :3] == pytest.approx(expected_first_values, abs=1e-6)
    assert frames.sum(dtype=float) == pytest.approx(expected_sum, abs=0.01)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("checksum_error", [0, 1])
def test_htk_features_decompresses_and_verifies_the_checksum(
    tmp_path, caplog, byte_order, checksum_error
):
    # Two scales, two offsets, and two frames of two values.
    body = struct.pack(f"{byte_order}4f4h", 2, 4, 1, -2, 9, 10, -7, 0)
    checksum = 0
    for (word,) in struct.iter_unpack(f"{byte_order}H", body):
        checksum = (65536 * checksum + word) % 36897
    header = struct.pack(f"{byte_order}iiHH", 6, 100000, 4, 0x1409)  # The kind is USER_C_K.
    trailer = struct.pack(f"{byte_order}H", checksum + checksum_error)
    (tmp_path / "x").write_bytes(header + body + trailer)
    source = open_script_lines(tmp_path, "x", "b=x[1,1]")
    assert source["x"].tolist() == [[5, 2], [-3, -0.5]]
    assert source["b"].tolist() == [[-3, -0.5]]
    assert ("checksum does not match" in caplog.text) == bool(checksum_error)


def test_encode_parameters_round_trips(tmp_path, caplog):
    (tmp_path / "a").write_bytes(encode_parameters(FRAMES))
    (tmp_path / "b").write_bytes(encode_parameters(FRAMES, compress=True, checksum=True))
    source = open_script_lines(tmp_path, "a", "b")
    np.testing.assert_array_equal(source["a"], FRAMES)
    assert (abs(source["b"] - FRAMES) <= np.ptp(FRAMES, axis=0) / 1e5).all()
    assert not caplog.text


def test_parameter_files_are_compatible_with_kaldi(kaldi, tmp_path):
    (tmp_path / "a.htk").write_bytes(encode_parameters(FRAMES))
    kaldi(
        "echo u a.htk | copy-feats --htk-in scp:- ark:feats;"
        "copy-feats-to-htk --output-ext=fea ark:feats",
        tmp_path,
    )
    np.testing.assert_array_equal(dict(read_archive(tmp_path / "feats", read_matrix))["u"], FRAMES)
    np.testing.assert_array_equal(open_script_lines(tmp_path, "u.fea")["u"], FRAMES)


def test_read_script_accepts_every_line_syntax(tmp_path):
    (tmp_path / "d.1").mkdir()
    for file_name in "d.1/A", "d.1/my file.mfc":
        (tmp_path / file_name).write_bytes(encode_parameters(FRAMES))
    lines = ["d.1/A\r", "", "b.mfc=d.1\\A", 'x/c.mfc = "d.1/my file.mfc"', "d=.../d.1/A[3, 9]"]
    source = open_script_lines(tmp_path, *lines)
    assert list(source) == ["d.1/A", "b", "x/c", "d"]
    np.testing.assert_array_equal(source["d"], FRAMES[3:10])
    assert next(read_script(tmp_path / "a.scp", prefix="/p")).value == "/p/d.1/A"


@pytest.mark.parametrize(
    ("second_file_data", "expected_message"),
    [
        (encode_parameters(FRAMES[:, :4]), "b differs from .*a in its columns: 4, not 5"),
        (encode_parameters(FRAMES, kind=6), "b differs from .*a in its kind: MFCC, not USER"),
        (encode_parameters(FRAMES, 0.02), "b differs from .*a in its period: 0.02, not 0.01"),
        (encode_parameters(FRAMES, kind=0), "b: WAVEFORM files hold integers"),
        (encode_parameters(FRAMES)[:-1], "b: the file is truncated"),
        (b"\x7f" + encode_parameters(FRAMES)[1:], "b: the file is truncated"),
        (b"", "b: the file is truncated"),
    ],
    ids=["dimension", "kind", "frame-shift", "waveform", "truncated", "huge-length", "empty"],
)
def test_htk_features_rejects_mismatched_or_corrupt_files(
    tmp_path, second_file_data, expected_message
):
    (tmp_path / "a").write_bytes(encode_parameters(FRAMES))
    (tmp_path / "b").write_bytes(second_file_data)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_message):
            open_script_lines(tmp_path, "a", "b")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1e7


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("b=a[9,30]", "scp:2: selects frames 9 to 30"),
        ("b=a[5,4]", "scp:2: selects frames 5 to 4"),
        ("a.x=a", "scp:2: the key 'a' is also at"),
        ("c", "c: cannot be read"),
    ],
)
def test_htk_features_rejects_invalid_script_lines(tmp_path, line, expected_message):
    (tmp_path / "a").write_bytes(encode_parameters(FRAMES))
    with pytest.raises(InputError, match=expected_message):
        open_script_lines(tmp_path, "a", line)


def test_label_readers_parse_cntk_files(samples):
    keys = [entry.key for entry in read_script(samples / "cntk/glob_0000.scp")]
    states = read_state_list(samples / "cntk/state.list")
    mlf_paths = [samples / "cntk/glob_0000.mlf"]
    summaries = [
        (key, len(labels), labels[:3].tolist(), labels.sum())
        for key, labels in read_frame_labels(mlf_paths, keys, states)
    ]
    assert summaries == [
        (keys[0], 368, [102, 103, 103], 28949),
        (keys[1], 438, [102, 103, 103], 32339),
    ]
    assert read_word_labels(mlf_paths, keys)[keys[0]][:3] == ["</s>", "M", "C"]


def parse_frame_labels(directory, text, keys=("d/a",), **options):
    """Write an MLF from `text`, in which `|` separates lines, and read its frame labels."""
    mlf_path = directory / "a.mlf"
    mlf_path.write_text("#!MLF!#\n" + text.replace("|", "\r\n"))
    return {key: labels.tolist() for key, labels in read_frame_labels([mlf_path], keys, **options)}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"d/a.lab"|0 200000 x 7|200000 200000 y 1|200000 299999 z 8|.', {}),
        ('"*/a.rec"||0 2 x 7|2 3 z 8|.|#!MLF!#|"*/other.lab"|0 1 x 1|.', {}),
        ('"*/d/a.lab"|0 100000 x 7|100000 150000 z 8|.', {"period": 0.005}),
        ('"d\\a.lab"|0 200000 x -1.5 w|200000 300000 z|.', {"states": {"x": 7, "z": 8}}),
    ],
)
def test_read_frame_labels_accepts_every_mlf_syntax(tmp_path, text, options):
    assert parse_frame_labels(tmp_path, text, **options) == {"d/a": [7, 7, 8]}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('"*/a.lab"|0 1 x|.', "mlf:2: '*/a' matches both"),
        ('"d/a.lab"|0 1 x|///|0 1 x|.', "mlf:4: alternatives"),
        ('"*" -> "labels"', "mlf:2: alternatives"),
        ('"d/a.lab"|0 1 q|.', "mlf:3: 'q' is not in the state list"),
        ('"d/a.lab"|x|.', "mlf:3: expected `start end name`"),
        ('"d/a.lab"|0 1 x', "mlf:2: the entry is not terminated"),
        ('"d/a.lab"|0 1 x|"e/a.lab"|0 1 x|.', "mlf:2: the entry is not terminated"),
        ('"d/a.lab"|0 1 x|.|"d/a.rec"|0 1 x|.', "mlf:5: 'd/a' is also at"),
        ('"d/a.lab"|0 1 x|2 3 x|.', "mlf:4: the labels have a gap"),
        ('"d/a.lab"|1 2 x|.', "mlf:3: the labels have a gap"),
        ('"d/a.lab"|.', "mlf:2: the entry labels 0 frames"),
    ],
)
def test_read_frame_labels_reports_the_invalid_line(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        parse_frame_labels(tmp_path, text, ["d/a", "e/a"], states={"x": 0})


def test_read_word_labels_accepts_lines_with_and_without_times(tmp_path):
    mlf_path = tmp_path / "words.mlf"
    mlf_path.write_text('#!MLF!#\n"*/a.lab"\nONE\n22\n.\n"*/b.lab"\n0 9 TWO -3.5\n.\n')
    assert read_word_labels([mlf_path], ["a", "b"]) == {"a": ["ONE", "22"], "b": ["TWO"]}


def test_read_state_list_rejects_a_duplicate_state(tmp_path):
    (tmp_path / "states").write_text("a\n\nb\na\n")
    with pytest.raises(InputError, match="states:4: the key 'a' is also at"):
        read_state_list(tmp_path / "states")
