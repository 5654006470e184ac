"""Frame stores, array files, checkpoints, TSV files, text input and atomic writes."""

import errno
import gzip

import numpy as np
import pytest

from senone.formats import (
    FrameStore,
    arrays,
    load_arrays,
    open_atomic,
    open_frame_writer,
    open_tsv_writer,
    read_lines,
    read_tsv,
    save_arrays,
)
from senone.formats.checkpoint import Checkpoint
from senone.utils.errors import InputError

COLUMN_COUNT = 5


def write_store(path, matrices, dtype="float32", **metadata):
    with open_frame_writer(path, COLUMN_COUNT, dtype, **metadata) as write_matrix:
        for key, matrix in matrices.items():
            write_matrix(key, matrix)


@pytest.fixture
def matrices():
    rng = np.random.default_rng(0)
    row_counts = {"007": 3, "NA": 0, "é x": 100_000, "NULL": 1, "last": 50}
    return {
        key: rng.normal(0, 9, (row_count, COLUMN_COUNT)).astype(np.float32)
        for key, row_count in row_counts.items()
    }


def test_frame_store_reads_several_files_exactly(tmp_path, matrices):
    items = list(matrices.items())
    write_store(tmp_path / "a", dict(items[:3]), note="x")
    write_store(tmp_path / "empty", {}, note="x")
    write_store(tmp_path / "b", dict(items[3:]), note="x")
    store = FrameStore(tmp_path / "a", tmp_path / "empty", tmp_path / "b")
    assert list(store) == list(matrices)
    assert store.metadata == store.about == {"note": "x"}
    for key, matrix in store.items():
        np.testing.assert_array_equal(matrix, matrices[key])
    assert [key for key, _ in store.items(["last", "007"])] == ["007", "last"]


def test_frame_store_compression_error_is_at_most_half_a_step(tmp_path, matrices):
    path = tmp_path / "a"
    write_store(path, matrices, "compressed")
    store = FrameStore(path)
    for key in "007", "é x", "NULL":
        step_size = np.ptp(matrices[key], axis=0) / 255
        assert (abs(store[key] - matrices[key]) <= step_size / 2 + 1e-4).all()
    value_count = sum(matrix.size for matrix in matrices.values())
    assert path.stat().st_size < 1.01 * value_count


@pytest.mark.parametrize("remaining_bytes", [slice(0), slice(1000), slice(-1), slice(20, None)])
def test_frame_store_rejects_a_truncated_file(tmp_path, matrices, remaining_bytes):
    path = tmp_path / "a"
    write_store(path, matrices)
    path.write_bytes(path.read_bytes()[remaining_bytes])
    with pytest.raises(InputError, match="truncated"):
        FrameStore(path)


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        (b'"columns"', b'"colu_ns"'),
        (b'"rows"', b'"ro_s"'),
        (b'"keys"', b'"ke_s"'),
        (b"float32", b"flo_t32"),
    ],
)
def test_frame_store_rejects_a_corrupt_index(tmp_path, original, replacement):
    path = tmp_path / "a"
    write_store(path, {"key": np.zeros((2, COLUMN_COUNT))})
    path.write_bytes(path.read_bytes().replace(original, replacement))
    with pytest.raises(InputError, match="corrupt"):
        FrameStore(path)


def test_frame_store_rejects_files_with_different_metadata(tmp_path):
    write_store(tmp_path / "a", {}, sample_rate=1)
    write_store(tmp_path / "b", {}, sample_rate=2)
    with pytest.raises(InputError, match="other settings"):
        FrameStore(tmp_path / "a", tmp_path / "b")


def test_load_arrays_rejects_a_later_version_or_another_format(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(arrays.FORMAT_VERSIONS, "gmm", 99)
        save_arrays(tmp_path / "a", "gmm", {}, {})
    with pytest.raises(InputError, match="newer senone"):
        load_arrays(tmp_path / "a", "gmm")
    with pytest.raises(InputError, match="this is a gmm file"):
        load_arrays(tmp_path / "a", "graph")


def test_open_atomic_keeps_the_old_file_and_reports_its_path_after_an_error(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(OSError) as error_info, open_atomic(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert error_info.value.filename == str(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_tsv_cells_round_trip_as_strings(tmp_path):
    cells = ["007", "NA", 'say "hi"', "a\tb", "", "x" * 200_000]
    with open_tsv_writer(tmp_path / "a", ["id", "text"]) as write_row:
        for cell in cells:
            write_row(cell, cell)
    assert [row["text"] for row in read_tsv(tmp_path / "a")] == cells


def test_read_lines_handles_gzip_bom_and_all_line_endings(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress("\ufeffé\r\nb\rc".encode()))
    assert list(read_lines(tmp_path / "a.gz")) == [(1, "é"), (2, "b"), (3, "c")]


def test_read_lines_reports_the_line_that_is_not_utf8(tmp_path):
    (tmp_path / "b").write_bytes("a\né".encode("latin-1"))
    with pytest.raises(InputError, match=r"b:2: .*UTF-8"):
        list(read_lines(tmp_path / "b"))


def test_checkpoint_loads_only_with_a_matching_key(tmp_path):
    path = tmp_path / "checkpoint"
    Checkpoint(path, "key", interval_seconds=0).save({"step": 3}, {})
    assert Checkpoint(path, "key", interval_seconds=0).load() == ({"step": 3}, {})
    assert Checkpoint(path, "other key", interval_seconds=0).load() is None
