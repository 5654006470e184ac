"""The loader, through its public interface."""

import builtins
import errno

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from senone.egs import Merger, Splitter, Stream, epoch_planner
from senone.egs.export import nnet3_examples
from senone.egs.loader import Loader
from senone.formats import FrameStore, binary, open_frame_writer
from senone.formats.kaldi import archive_writer, encode_matrix, read_archive
from senone.formats.kaldi.nnet3 import read_example
from senone.utils.errors import InputError

LENGTHS = [1, 2, 40, 7, 90, 33, 60, 5, 71, 18, 25]
# A frame holds its utterance's index and its time, and has the label 100 * index + time.
FRAMES = {
    str(index): np.array([[index, time] for time in range(length)], np.float32)
    for index, length in enumerate(LENGTHS)
}
LABELS = {str(index): 100 * index + np.arange(length) for index, length in enumerate(LENGTHS)}
VECTORS = {key: np.array([[-int(key), 0.5]], np.float32) for key in FRAMES}
ALL_LABELS = np.concatenate(list(LABELS.values())).tolist()
CLASS_COUNTS = {"output": 1100}
IVECTOR_STREAMS = {"ivector": Stream(VECTORS, "utterance")}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(epoch_planner, "BLOCK_FRAMES", 43)


def create_loader(mode="frame", minibatch=16, context=None, extra_streams=None, **options):
    streams = {"input": Stream(FRAMES, context=context), "output": Stream(LABELS, "output")}
    return Loader(streams | (extra_streams or {}), mode, minibatch, **{"window": 2} | options)


def collect_labels(batches):
    """Return the labels of each minibatch, without padding."""
    return [batch["output"][:, :, 0][batch.weights > 0].tolist() for batch in batches]


def get_expected_context(label, left, right):
    """Return the frames around the one with `label`, clamped to its utterance."""
    index, time = divmod(label, 100)
    last_time = LENGTHS[index] - 1
    return [[index, min(max(time + offset, 0), last_time)] for offset in range(-left, right + 1)]


def export_examples(path, loader, **options):
    with archive_writer(path) as write_entry:
        for batch in loader:
            for key, example in nnet3_examples(batch, CLASS_COUNTS, **options):
                write_entry(key, example)


@pytest.mark.parametrize("mode", ["frame", "sequence", Splitter([-1])])
def test_epoch_has_each_frame_once_with_its_context(mode):
    loader = create_loader(mode, 4, context=(3, 1))
    assert loader.planner.window_count > 2
    epoch_labels = []
    for batch in loader:
        (labels,) = collect_labels([batch])
        spliced = batch.spliced("input", 3, 1)[batch.weights > 0]
        assert spliced.tolist() == [get_expected_context(label, 3, 1) for label in labels]
        epoch_labels += labels
    assert sorted(epoch_labels) == ALL_LABELS
    assert epoch_labels != ALL_LABELS


@pytest.mark.parametrize("mode", ["frame", "sequence"])
def test_unshuffled_epoch_keeps_the_frame_order(mode):
    loader = create_loader(mode, 3, context=5, shuffle=False)
    spliced = torch.cat([batch.spliced("input", 2, 2)[batch.weights > 0] for batch in loader])
    assert spliced.tolist() == [get_expected_context(label, 2, 2) for label in ALL_LABELS]


def test_blocks_are_filled_with_the_selected_utterances_in_order():
    expected = [["0", "1", "2", "3"], ["4"], ["5", "6"], ["7", "8"], ["9", "10"]]
    assert create_loader().planner.blocks == expected
    loader = create_loader(utterances=["2", "3", "9", "absent"], shuffle=False)
    assert loader.planner.blocks == [["2", "3"], ["9"]]
    assert list(loader.skipped) == ["absent"]
    with pytest.raises(InputError, match="No utterance is left"):
        create_loader(utterances=[])


def test_subsampled_chunks_align_inputs_labels_and_ivectors():
    output_stream = Stream({key: labels[::3] for key, labels in LABELS.items()}, "output")
    splitter = Splitter([20, 9], 6, subsampling=3, left=2, right=4, left_initial=0, right_final=1)
    extra_streams = {"output": output_stream} | IVECTOR_STREAMS
    total_weights = dict.fromkeys(ALL_LABELS, 0)
    for batch in create_loader(splitter, "1:4", extra_streams=extra_streams):
        assert batch.times["ivector"] == range(1)
        assert batch.times["output"].step == 3
        input_times = batch.times["input"]
        for index, key in enumerate(batch.utterances):
            start_frame = batch.start_frames[index]
            first_label = 100 * int(key) + start_frame
            expected = get_expected_context(first_label, -input_times.start, input_times.stop - 1)
            assert batch["input"][index].tolist() == expected
            assert batch["ivector"][index].tolist() == VECTORS[key].tolist()
            for time, label, weight in zip(
                batch.output_times, batch["output"][index], batch.weights[index], strict=True
            ):
                if start_frame + time < len(LABELS[key]):
                    assert weight > 0
                    assert label == first_label + time
                else:
                    assert weight == 0
                total_weights[int(label)] += float(weight)
    assert {round(weight, 5) for weight in total_weights.values()} == {0, 1}
    # These frames are in utterances that are shorter than every chunk size.
    assert total_weights[0] == total_weights[100] == total_weights[703] == 1


def test_drop_options_discard_short_utterances_and_partial_minibatches():
    loader = create_loader(Splitter([8], drop_short=True), Merger(4, drop_left_over=True))
    minibatch_sizes = [len(batch.utterances) for batch in loader]
    assert sorted(loader.skipped) == ["0", "1", "3", "7"]
    assert set(minibatch_sizes) == {4}
    statistics = loader.compute_statistics()["minibatches"]
    assert statistics["minibatches"] == len(minibatch_sizes)
    assert statistics["percent_discarded"] > 0
    with pytest.raises(InputError, match="No minibatch"):
        list(create_loader(minibatch=Merger(999, drop_left_over=True)))


def test_shifted_changes_times_but_not_values():
    splitter = Splitter([6], left=2, right=2)
    batch = next(iter(create_loader(splitter, extra_streams=IVECTOR_STREAMS, utterances=["4"])))
    shifted = batch.shifted(1)
    assert shifted.times == {"input": range(-1, 9), "output": range(1, 7), "ivector": range(1)}
    assert shifted.shifted(-1).times == batch.times
    assert shifted.streams is batch.streams
    previous_frames = batch.shifted(1, ["output"]).spliced("input", 0, 0)
    assert torch.equal(previous_frames[:, :, 0], batch.spliced("input", 1, 0)[:, :, 0])


def test_streams_are_joined_by_key_and_mismatches_are_reported():
    doubled_frames = {key: 2 * frames for key, frames in reversed(FRAMES.items()) if key != "3"}
    doubled_frames["4"] = doubled_frames["4"][:-1]
    extra_streams = {
        "doubled": Stream(doubled_frames, dim=6),
        "vector": Stream(VECTORS, "expanded"),
    }
    loader = create_loader("sequence", 1, 3, extra_streams, precision="float64")
    assert "missing from doubled" in loader.skipped["3"]
    assert "89 rows" in loader.skipped["4"]
    assert len(loader) == 9
    for batch in loader:
        (key,) = batch.utterances
        assert batch["doubled"].dtype == torch.float64
        assert torch.equal(batch["doubled"], 2 * batch["input"])
        assert batch["vector"][0].tolist() == VECTORS[key].tolist() * len(FRAMES[key])


def test_tolerance_ignores_surplus_labels_and_zeroes_weights_of_missing_ones():
    labels = {"2": np.arange(42), "3": np.arange(5), "9": np.arange(15)}
    extra_streams = {"output": Stream(labels, "output")}
    loader = create_loader("sequence", 1, extra_streams=extra_streams, tolerance=2, shuffle=False)
    assert collect_labels(loader) == [list(range(40)), list(range(5))]
    assert "9" in loader.skipped


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({"a": Stream(FRAMES, dim=4)}, "dim is 4"),
        ({"a": Stream(FRAMES, dim=6, context=3)}, "dim is 6"),
        ({"a": Stream(FRAMES, context=4)}, "odd width"),
        ({"a": Stream(VECTORS, "expanded")}, "first stream"),
        ({"a": Stream(FRAMES), "b": Stream(FRAMES, "expanded")}, "'1' has 2 rows"),
    ],
)
def test_loader_rejects_invalid_streams(streams, message):
    with pytest.raises(InputError, match=message):
        Loader(streams)


@pytest.mark.parametrize(
    "mode",
    ["frame", "sequence", Splitter([12, 8], 2, left=1, right=3, left_initial=0)],
    ids=["frame", "sequence", "chunks"],
)
def test_epochs_reshuffle_resume_and_split_between_ranks(mode):
    loader = create_loader(mode, 4)
    epoch_labels = collect_labels(loader)
    assert len(loader) == len(epoch_labels)
    assert collect_labels(create_loader(mode, 4, seed=1)) != epoch_labels
    progress = [batch.progress for batch in loader]
    assert progress == sorted(progress)
    assert 0 < progress[0] < progress[-1] < 1

    for skip in range(0, len(epoch_labels) + 1, 1 + len(epoch_labels) // 9):
        loader.set_epoch(0, skip)
        assert collect_labels(loader) == epoch_labels[skip:]
    loader.set_epoch(1)
    assert collect_labels(loader) != epoch_labels

    batches_by_rank = [list(create_loader(mode, 4, rank=rank, ranks=3)) for rank in range(3)]
    for expected, *rank_batches in zip(epoch_labels, *batches_by_rank, strict=True):
        actual = [label for labels in collect_labels(rank_batches) for label in labels]
        assert sorted(actual) == sorted(expected)
        assert np.ptp([len(batch.utterances) for batch in rank_batches]) <= 1


@pytest.mark.parametrize("worker_count", [0, 2])
def test_data_loader_yields_the_same_minibatches(worker_count):
    loader = create_loader()
    loader.set_epoch(3, 5)
    data_loader = DataLoader(loader, batch_size=None, num_workers=worker_count)
    assert collect_labels(data_loader) == collect_labels(loader)


@pytest.mark.parametrize("failure_count", [4, 5])
def test_read_errors_are_retried_and_then_name_the_file(tmp_path, monkeypatch, failure_count):
    with open_frame_writer(tmp_path / "a.frames", 2) as write_matrix:
        write_matrix("4", FRAMES["4"])
    loader = Loader({"x": Stream(FrameStore(tmp_path / "a.frames"))})
    pending_errors = [errno.EIO] * failure_count

    def open_with_failures(*arguments):
        if pending_errors:
            raise OSError(pending_errors.pop(), "Input/output error")
        return builtins.open(*arguments)

    monkeypatch.setattr(binary, "open", open_with_failures, raising=False)
    monkeypatch.setattr(binary, "RETRY_DELAY_SECONDS", 0)
    if failure_count < binary.MAX_READ_ATTEMPTS:
        assert sum(len(batch["x"]) for batch in loader) == 90
    else:
        with pytest.raises(InputError, match=r"a\.frames: cannot be read \(Input/output"):
            list(loader)


def test_exported_examples_are_byte_identical_to_kaldi(kaldi, tmp_path):
    # Each of these lengths has a single possible split, and the second has overlaps.
    keys = ["2", "10"]
    splitter = Splitter([20, 13], left=130, right=2, left_initial=1)
    assert all(len(splitter.get_split_candidates(LENGTHS[int(key)])) == 1 for key in keys)
    with archive_writer(tmp_path / "feats") as write_entry:
        for key in keys:
            write_entry(key, encode_matrix(FRAMES[key]))
    alignment_lines = (f"{key} {' '.join(map(str, LABELS[key]))}\n" for key in keys)
    (tmp_path / "ali").write_text("".join(alignment_lines))
    kaldi(
        "ali-to-post ark:ali ark:post; nnet3-get-egs --num-pdfs=1100 --num-frames=20,13 "
        "--left-context=130 --right-context=2 --left-context-initial=1 --compress=false "
        "ark:feats ark:post ark:expected",
        tmp_path,
    )
    export_examples(tmp_path / "actual", create_loader(splitter, 1, utterances=keys, shuffle=False))
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()


@pytest.mark.parametrize("compression", [None, "auto"])
def test_merged_and_shifted_examples_match_kaldi(kaldi, tmp_path, compression):
    splitter = Splitter([8], 3, left=2, right=2)
    loader = create_loader(splitter, "1:5", extra_streams=IVECTOR_STREAMS, window=99)
    export_examples(tmp_path / "unmerged", loader, compression=compression)
    export_examples(tmp_path / "actual", (batch.shifted(2) for batch in loader), merged=True)
    kaldi(
        "nnet3-copy-egs --frame-shift=2 ark:unmerged ark:- | "
        "nnet3-merge-egs --minibatch-size=1:5 ark:- ark:expected",
        tmp_path,
    )
    actual = dict(read_archive(tmp_path / "actual", read_example))
    expected = dict(read_archive(tmp_path / "expected", read_example))
    assert list(actual) == list(expected)
    assert len(actual) > 9
    for key, example in actual.items():
        assert list(example) == list(expected[key])
        for name, (indexes, values) in example.items():
            assert indexes == expected[key][name].indexes
            tolerance = 0.05 if compression and name == "input" else 1e-3
            np.testing.assert_allclose(values, expected[key][name].values, atol=tolerance)
