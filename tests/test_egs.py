"""The splitter and the merger: their invariants, and agreement with Kaldi's binaries."""

import re
from collections import Counter

import numpy as np
import pytest

from senone.config.egs import ChunkConfig
from senone.egs import Merger, Splitter
from senone.egs.merger import MergeStatistics
from senone.egs.splitter import SplitStatistics
from senone.formats.kaldi import archive_writer, encode_matrix, read_archive
from senone.formats.kaldi.nnet3 import read_example
from senone.utils.errors import InputError


def split_utterance(splitter, length, seed=0):
    """Return the start and the size of each chunk of one utterance."""
    chunks = splitter.split_utterances(["u"], [length], seed)
    return list(zip(chunks.start_frames.tolist(), chunks.sizes.tolist(), strict=True))


def get_max_searched_length(splitter):
    return 2 * max(splitter.chunk_sizes) + splitter.chunk_sizes[0]


def list_allowed_splits(splitter, length):
    """Return the sorted size lists that Kaldi's algorithm allows for an utterance of any length."""
    primary_size = splitter.chunk_sizes[0]
    primary_chunks = []
    while length > get_max_searched_length(splitter):
        length -= primary_size - splitter.overlap
        primary_chunks.append(primary_size)
    return [sorted(sizes + primary_chunks) for sizes in splitter.get_split_candidates(length)]


def write_kaldi_utterances(directory, lengths, subsampling=1):
    """Write the archives `feats` and `post`, with one utterance `u<index>` per length."""
    posterior_lines = []
    with archive_writer(directory / "feats") as write_entry:
        for index, length in enumerate(lengths):
            write_entry(f"u{index}", encode_matrix(np.zeros((length, 1), np.float32)))
            output_count = -(-length // subsampling)
            posterior_lines.append(f"u{index}" + " [ 0 1 ]" * output_count + "\n")
    (directory / "post").write_text("".join(posterior_lines))


@pytest.mark.parametrize(
    ("splitter", "length", "expected"),
    [
        (Splitter([150, 110, 100], drop_short=True), 99, [""]),
        (Splitter([150, 110, 100]), 99, ["0+100"]),
        (Splitter([150, 110, 100]), 120, ["5+110"]),
        (Splitter([150, 110, 100]), 149, ["0+100 49+100"]),
        (Splitter([150, 110, 100]), 260, ["0+110 110+150", "0+150 150+110"]),
        (Splitter([8]), 11, ["0+8 3+8", "1+8", "2+8"]),
        (Splitter([8]), 21, ["0+8 6+8 13+8"]),
        (Splitter([150], 30), 500, ["0+150 116+150 233+150 350+150"]),
        (Splitter([150, 110, 100], 0, 3), 200, ["0+102 99+102"]),
        (Splitter([-1], 0, 3), 200, ["0+201"]),
        (Splitter([1]), 3, ["0+1 1+1 2+1"]),
    ],
)
def test_splitter_yields_exactly_the_known_splits(splitter, length, expected):
    actual = {
        " ".join(f"{start}+{size}" for start, size in split_utterance(splitter, length, seed))
        for seed in range(50)
    }
    assert actual == set(expected)


@pytest.mark.parametrize("seed", range(60))
def test_splitter_keeps_chunk_invariants(seed):
    rng = np.random.default_rng(seed)
    frames = rng.integers(2, 60, rng.integers(1, 5)).tolist()
    subsampling = int(rng.integers(1, 4))
    overlap = int(rng.integers(frames[0]))
    if seed % 2 == 0:
        overlap = 0
    splitter = Splitter(
        frames, overlap, subsampling, left=5, right=6, left_initial=0, right_final=1
    )
    lengths = rng.integers(1, 500, 25).tolist()
    keys = [f"u{index}" for index in range(25)]
    chunks = splitter.split_utterances(keys, lengths, seed)
    output_counts = [-(-length // subsampling) for length in lengths]
    weights = np.split(splitter.compute_output_weights(chunks, lengths), np.cumsum(output_counts))

    for index, length in enumerate(lengths):
        is_selected = chunks.utterance_indices == index
        starts = chunks.start_frames[is_selected]
        sizes = chunks.sizes[is_selected]
        ends = starts + sizes
        rounded_length = subsampling * output_counts[index]
        allowed_splits = list_allowed_splits(splitter, length)
        if allowed_splits:
            assert sorted(sizes) in allowed_splits
            assert ends.max() <= rounded_length
        else:
            assert sizes.tolist() == [min(splitter.chunk_sizes)]
        assert starts[0] >= 0
        assert (np.diff(starts) >= 0).all()
        assert not (starts % subsampling).any()
        assert not (sizes % subsampling).any()

        # An utterance has either even gaps or overlaps, never both.
        gaps = np.append(starts, rounded_length) - np.append(0, ends)
        if gaps.min() >= 0:
            assert np.ptp(gaps) <= subsampling
        else:
            assert gaps.max() <= 0
        assert chunks.left_contexts[is_selected].tolist() == [0] + [5] * (len(sizes) - 1)
        assert chunks.right_contexts[is_selected].tolist() == [6] * (len(sizes) - 1) + [1]

        total_weights = np.zeros(output_counts[index])
        is_covered = np.zeros(output_counts[index])
        for span in map(slice, starts // subsampling, ends // subsampling):
            total_weights[span] += weights[index][span]
            is_covered[span] = 1
        np.testing.assert_allclose(total_weights, is_covered, rtol=1e-6)

        # The other utterances do not affect the split.
        separate_chunks = splitter.split_utterances([keys[index]], [length], seed)
        assert separate_chunks.start_frames.tolist() == starts.tolist()
        assert separate_chunks.sizes.tolist() == sizes.tolist()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (7, 4)),
        ({"shift_inputs": True}, (8, 5)),
        ({"shift_inputs": True, "left_context": 0}, (0, 5)),
        ({"right_context": 20}, (7, 20)),
    ],
)
def test_splitter_contexts_default_to_network_context_plus_shift(changes, expected):
    splitter = Splitter.from_config(ChunkConfig(subsampling=3, **changes), (7, 4))
    assert (splitter.left, splitter.right) == expected


def test_split_statistics_count_overlapping_chunks():
    splitter = Splitter([8])
    seed = next(seed for seed in range(50) if len(split_utterance(splitter, 11, seed)) == 2)
    chunks = splitter.split_utterances(["u"], [11], seed)
    assert splitter.compute_output_weights(chunks, [11]).tolist() == [1] * 3 + [0.5] * 5 + [1] * 3
    statistics = SplitStatistics()
    statistics.add(chunks, [11])
    summary = statistics.get_summary()
    assert summary.pop("percent_by_size") == {8: 100}
    expected = {
        "utterances": 1,
        "input_frames": 11,
        "chunks": 2,
        "mean_chunk_size": 8,
        "percent_overlap": 45.45,
        "percent_chunk_frames": 145.45,
        "percent_without_overlap": 100,
    }
    assert summary == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frames", [0]),
        ("frames", []),
        ("frames", [8, -1]),
        ("overlap", 8),
        ("overlap", -1),
        ("subsampling", 0),
        ("left", -1),
    ],
)
def test_splitter_rejects_invalid_arguments(name, value):
    with pytest.raises(InputError, match=f"^{name}: "):
        Splitter(**{"frames": [8], name: value})


@pytest.mark.parametrize(
    ("frames", "overlap", "subsampling"),
    [
        ([150, 110, 100], 0, 1),
        ([150, 110, 100], 0, 3),
        ([150], 30, 1),
        ([8], 0, 1),
        ([8], 3, 1),
        ([140, 100, 160], 20, 3),
        ([50, 25, 300, 20], 10, 2),
    ],
)
def test_split_candidates_match_kaldi(kaldi, tmp_path, frames, overlap, subsampling):
    splitter = Splitter(frames, overlap, subsampling)
    lengths = range(1, 2001)
    write_kaldi_utterances(tmp_path, lengths, subsampling)
    kaldi_log = kaldi(
        f"nnet3-get-egs --verbose=3 --num-pdfs=1 --num-frames={','.join(map(str, frames))} "
        f"--num-frames-overlap={overlap} --frame-subsampling-factor={subsampling} "
        "--compress=false ark:feats ark:post ark:egs 2>&1",
        tmp_path,
    )
    # Kaldi lists a pair of alternative sizes in both orders.
    expected = {
        int(length): {tuple(sorted(map(int, split.split(",")))) for split in splits.split("/")}
        for length, splits in re.findall(r"(\d+)=\(([\d,/]+)\)", kaldi_log)
    }
    actual = {
        length: set(map(tuple, candidates))
        for length in range(get_max_searched_length(splitter) + 1)
        if (candidates := splitter.get_split_candidates(length))
    }
    assert actual == expected

    # Kaldi logs no candidates for longer utterances, so check the splits that it chose.
    kaldi_sizes_by_length = {length: [] for length in lengths}
    size_pattern = rb"u(\d+)-\d+ \0B.*?input <I1V> \x04(....)"
    for index, size in re.findall(size_pattern, (tmp_path / "egs").read_bytes(), re.S):
        kaldi_sizes_by_length[lengths[int(index)]].append(int.from_bytes(size, "little"))
    for length, kaldi_sizes in kaldi_sizes_by_length.items():
        assert sorted(kaldi_sizes) in (list_allowed_splits(splitter, length) or [[]])


@pytest.mark.parametrize(
    ("rule", "example_size", "example_count", "allowed_sizes", "remainder_count"),
    [
        ("128", 8, 300, [128, 128], 44),
        ("32,64", 8, 300, [64] * 4 + [32], 12),
        ("16:32,64", 8, 127, [64, 32, 31], 0),
        ("32,48,128", 8, 64, [48], 16),
        ("128=64:128,256/256=32:64", 192, 200, [128, 72], 0),
        ("128=64:128,256/256=32:64", 193, 200, [64] * 3, 8),
        ("256=32:64/128=64:128,256", 192, 200, [64] * 3, 8),
    ],
)
@pytest.mark.parametrize("drop_left_over", [False, True])
def test_merger_yields_the_known_minibatch_sizes(
    rule, example_size, example_count, allowed_sizes, remainder_count, drop_left_over
):
    merger = Merger(rule, drop_left_over=drop_left_over)
    minibatches = merger.merge_examples(
        np.zeros(example_count, int), np.full(example_count, example_size)
    )
    sizes = list(map(len, minibatches))
    if remainder_count and not drop_left_over:
        assert sizes == [*allowed_sizes, remainder_count]
    else:
        assert sizes == allowed_sizes

    statistics = MergeStatistics(merger)
    statistics.add({"a": (example_size, example_count)})
    summary = statistics.get_summary()
    assert summary["shapes"] == {"a": {"minibatches": Counter(sizes), "left_over": remainder_count}}
    assert summary["percent_discarded"] == 100 * (example_count - sum(sizes)) / example_count
    assert summary["mean_minibatch"] == np.mean(sizes)
    assert summary["mean_example_size"] == example_size


@pytest.mark.parametrize(
    "rule", ["0", "64:32", "64-128", "1:2:3", "8,", "32/64", "8=4/8=2", "0=4", "", "1 2"]
)
def test_merger_rejects_invalid_rules(rule):
    with pytest.raises(InputError, match="minibatch"):
        Merger(rule)


@pytest.mark.parametrize("seed", range(30))
def test_merger_keeps_minibatch_invariants(seed):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(1, 6, rng.integers(400))
    max_size_by_shape = {1: 12, 2: 12, 3: 7, 4: 7, 5: 7}
    minibatches = Merger("1=3:5,12/4=2,7").merge_examples(shapes, shapes)
    assert sorted(index for batch in minibatches for index in batch) == list(range(len(shapes)))
    for shape in max_size_by_shape:
        indices = [index for batch in minibatches if shapes[batch[0]] == shape for index in batch]
        assert indices == np.flatnonzero(shapes == shape).tolist()

    # Full minibatches come first. The rest are ordered by their shape's first example.
    is_full = [len(batch) == max_size_by_shape[shapes[batch[0]]] for batch in minibatches]
    assert is_full == sorted(is_full, reverse=True)
    flushed_shapes = list(dict.fromkeys(shapes[batch[0]] for batch in minibatches[sum(is_full) :]))
    assert flushed_shapes == [shape for shape in dict.fromkeys(shapes) if shape in flushed_shapes]


@pytest.mark.parametrize(
    ("rule", "full_size"),
    [("32", 32), ("16:32,64", 64), ("8,12,32", 32), ("15=20:30,64/25=7,9", None), ("1:1000", None)],
)
def test_minibatches_match_kaldi(kaldi, tmp_path, rule, full_size):
    write_kaldi_utterances(tmp_path, np.random.default_rng(0).integers(10, 90, 200))
    kaldi(
        "nnet3-get-egs --num-pdfs=1 --num-frames=20,12,26 --left-context=2 --left-context-initial=0"
        f" ark:feats ark:post ark:egs; nnet3-merge-egs --minibatch-size={rule} ark:egs ark:out",
        tmp_path,
    )
    examples = read_archive(tmp_path / "egs", read_example)
    shapes = [tuple(example["input"].indexes) for _, example in examples]
    id_by_shape = {shape: shape_id for shape_id, shape in enumerate(dict.fromkeys(shapes))}
    assert len(id_by_shape) == 6
    shape_ids = np.array([id_by_shape[shape] for shape in shapes])
    example_sizes = np.array([len(shape) for shape in shapes])

    minibatches = Merger(rule, drop_left_over=True).merge_examples(shape_ids, example_sizes)
    actual = [(shapes[minibatch[0]], len(minibatch)) for minibatch in minibatches]
    expected = []
    for key, example in read_archive(tmp_path / "out", read_example):
        first_example_shape = tuple(index for index in example["input"].indexes if index[0] == 0)
        expected.append((first_example_shape, int(key.split("-")[2])))
    assert sorted(actual) == sorted(expected)
    # Kaldi flushes in hash order, so only the order of full minibatches is comparable.
    actual_full_shapes = [shape for shape, size in actual if size == full_size]
    assert actual_full_shapes == [shape for shape, size in expected if size == full_size]
