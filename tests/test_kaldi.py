"""Kaldi's archives, script files, matrices and labels."""

import gzip
import re
import tracemalloc

import numpy as np
import pytest

from senone.formats.kaldi import (
    KaldiFeatures,
    archive_writer,
    encode_matrix,
    read_archive,
    read_labels,
    read_matrix,
)
from senone.utils.errors import InputError

RNG = np.random.default_rng(0)
MATRICES = {
    f"u{row_count}": RNG.normal(3, 9, (row_count, 6)).astype(np.float32)
    for row_count in (1, 3, 5, 9, 200)
}
MATRICES["constant"] = np.full((12, 6), -2, np.float32)


def write_matrices(archive_path, matrices=MATRICES, compression=None):
    """Write an archive, and a script file of the same name with the suffix `.scp`."""
    script_lines = []
    with archive_writer(archive_path) as write_object:
        for key, matrix in matrices.items():
            location = write_object(key, encode_matrix(matrix, compression))
            script_lines.append(f"{key} {location}\n")
    archive_path.with_suffix(".scp").write_text("".join(script_lines))


def read_matrices(archive_path):
    return dict(read_archive(archive_path, read_matrix))


@pytest.mark.parametrize(
    ("compression", "data_hex"),
    [
        ("CM2", "00005555aaaaffff"),
        ("CM3", "0055aaff"),
        ("CM", "0000aaaaabaaacaa5555fdfffeffffff004000ff"),
    ],
)
def test_encode_matrix_matches_reference_bytes(compression, data_hex):
    header_hex = "0000803f000040400200000002000000"
    expected = f"{compression} ".encode() + bytes.fromhex(header_hex + data_hex)
    assert encode_matrix(np.array([[1, 2], [3, 4]], np.float32), compression) == expected


@pytest.mark.parametrize(
    ("compression", "kaldi_method"), [("auto", 1), ("CM", 2), ("CM2", 3), ("CM3", 5)]
)
def test_compressed_matrices_are_compatible_with_kaldi(kaldi, tmp_path, compression, kaldi_method):
    write_matrices(tmp_path / "plain")
    write_matrices(tmp_path / "senone", compression=compression)
    kaldi(
        f"copy-feats --compress --compression-method={kaldi_method} "
        "scp:plain.scp ark,scp:kaldi,kaldi.scp;"
        "copy-feats ark:kaldi ark:kaldi.decoded; copy-feats ark:senone ark:senone.decoded",
        tmp_path,
    )
    kaldi_round_trip = read_matrices(tmp_path / "kaldi.decoded")
    encoded_by_senone = read_matrices(tmp_path / "senone.decoded")
    decoded_by_senone = KaldiFeatures(tmp_path / "kaldi.scp")
    for key, matrix in MATRICES.items():
        np.testing.assert_allclose(decoded_by_senone[key], kaldi_round_trip[key], atol=1e-5)
        senone_error = abs(encoded_by_senone[key] - matrix).mean()
        kaldi_error = abs(kaldi_round_trip[key] - matrix).mean()
        assert senone_error <= 1.1 * kaldi_error + 3e-4


@pytest.mark.parametrize(
    "copy_arguments",
    [
        "ark:plain ark,scp:a,a.scp",
        "ark:plain ark,t,scp:a,a.scp",
        "--compress ark:plain ark,scp:a,a.scp",
        "--compress --compression-method=3 ark:plain ark,scp:a,a.scp",
    ],
    ids=["binary", "text", "CM", "CM2"],
)
def test_kaldi_features_selects_ranges_as_kaldi_does(kaldi, tmp_path, caplog, copy_arguments):
    write_matrices(tmp_path / "plain")
    kaldi(f"copy-feats {copy_arguments}", tmp_path)
    locations = dict(line.split() for line in (tmp_path / "a.scp").read_text().splitlines())
    location = locations["u200"]
    script_path = tmp_path / "ranges.scp"
    ranges = ["10:19,1:3", ":,0:2", "190:202,3:5"]
    script_path.write_text(
        "".join(f"{index}\t{location}[{text}]\r\n" for index, text in enumerate(ranges))
    )
    kaldi("copy-feats scp:ranges.scp ark:expected", tmp_path)
    expected_matrices = read_matrices(tmp_path / "expected")
    source = KaldiFeatures(script_path)
    assert list(source) == list(expected_matrices)
    for key, matrix in source.items():
        np.testing.assert_allclose(matrix, expected_matrices[key], atol=1e-5)
    assert "ranges.scp:3: selects rows 190 to 202" in caplog.text

    for invalid_range in "190:203", "9:8", ":,0:6":
        script_path.write_text(f"a {location}[{invalid_range}]")
        with pytest.raises(InputError, match=r"ranges\.scp:1: selects"):
            KaldiFeatures(script_path)


def test_matrix_readers_accept_double_precision_and_a_file_without_keys(kaldi, tmp_path):
    write_matrices(tmp_path / "a")
    kaldi("compute-cmvn-stats ark:a ark:cmvn; compute-cmvn-stats ark:a global_cmvn", tmp_path)
    stats = read_matrices(tmp_path / "cmvn")["u9"]
    assert stats.dtype == np.float64
    assert stats[0] == pytest.approx([*MATRICES["u9"].sum(0), 9], abs=1e-4)
    (tmp_path / "global.scp").write_text("all global_cmvn")
    total_frame_count = sum(len(matrix) for matrix in MATRICES.values())
    assert KaldiFeatures(tmp_path / "global.scp")["all"][0, -1] == total_frame_count


def test_matrix_readers_accept_vectors(kaldi, tmp_path):
    (tmp_path / "vectors.txt").write_text("x [ 1 2.5 ]\ny  [ 3 4 ]\n")
    kaldi("copy-vector ark:vectors.txt ark:vectors", tmp_path)
    for file_name in "vectors", "vectors.txt":
        assert read_matrices(tmp_path / file_name)["x"].tolist() == [1, 2.5]
        assert KaldiFeatures(tmp_path / file_name)["y"].tolist() == [[3, 4]]


def test_kaldi_features_accepts_an_empty_compressed_matrix(kaldi, tmp_path):
    kaldi("printf 'e [ ]\nf [\n1 2 ]\n' | copy-feats --compress ark:- ark:a", tmp_path)
    matrices = [matrix.tolist() for _, matrix in KaldiFeatures(tmp_path / "a").items()]
    assert matrices == [[], [[1, 2]]]


def test_read_labels_accepts_alignments_in_every_encoding(kaldi, tmp_path):
    (tmp_path / "ali.txt").write_text("a 7 8\r\nempty\n\nb 4 1028 \n")
    kaldi("copy-int-vector ark:ali.txt ark,scp:ali,ali.scp", tmp_path)
    (tmp_path / "ali.gz").write_bytes(gzip.compress((tmp_path / "ali").read_bytes()))
    for file_name in "ali", "ali.txt", "ali.gz", "ali.scp":
        entries = read_archive(tmp_path / file_name, read_labels)
        alignments = {key: labels.tolist() for key, labels in entries}
        assert alignments == {"a": [7, 8], "empty": [], "b": [4, 1028]}


def test_read_labels_accepts_posteriors_in_every_encoding(kaldi, tmp_path):
    (tmp_path / "post.txt").write_text("a [ 7 0.5 9 0.25 ] [ ] [ 8 1 ]\nb [ 4 1 ]\n")
    kaldi("copy-post ark:post.txt ark,scp:post,post.scp", tmp_path)
    for file_name in "post", "post.txt", "post.scp":
        posteriors = dict(read_archive(tmp_path / file_name, read_labels))
        assert list(posteriors) == ["a", "b"]
        assert posteriors["a"].classes.tolist() == [[7, 9], [0, 0], [8, 0]]
        assert posteriors["a"].weights.tolist() == [[0.5, 0.25], [0, 0], [1, 0]]
        assert posteriors["b"].classes.tolist() == [[4]]


@pytest.mark.parametrize("compression", [None, "CM", "CM3"])
def test_matrix_readers_reject_every_truncation_and_a_huge_row_count(tmp_path, compression):
    path = tmp_path / "a"
    write_matrices(path, {"key": MATRICES["u3"]}, compression)
    valid_data = path.read_bytes()
    corrupt_variants = [valid_data[:length] for length in range(1, len(valid_data))]
    corrupt_variants.append(valid_data.replace(b"\3\0\0\0", b"\xff\xff\xff\x7f", 1))
    expected_message = re.escape(f"{path}: ")
    tracemalloc.start()
    try:
        for data in corrupt_variants:
            path.write_bytes(data)
            with pytest.raises(InputError, match=expected_message):
                read_matrices(path)
            with pytest.raises(InputError, match=expected_message):
                KaldiFeatures(path.with_suffix(".scp"))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1e7


def test_kaldi_features_rejects_mixed_dimensions(tmp_path):
    write_matrices(tmp_path / "a", {"x": np.zeros((2, 3)), "y": np.zeros((2, 4))})
    with pytest.raises(InputError, match=r"'y': differs from 'x' in .*: 4 columns, not 3"):
        KaldiFeatures(tmp_path / "a.scp")


def test_read_archive_rejects_a_duplicate_key(tmp_path):
    path = tmp_path / "a"
    write_matrices(path, {"x": np.zeros((2, 3)), "y": np.zeros((2, 3))})
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="'x': the key occurs twice"):
        read_matrices(path)
