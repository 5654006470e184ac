"""A speaker system's training data: VAD, sliding CMVN, augmentation, ranges and chunk sampling."""

from collections import Counter

import numpy as np
import pytest
import soundfile

from senone.audio.augmentation import NoiseReverbAugmenter
from senone.config.augmentation import NoiseReverbConfig
from senone.config.features import SlidingCmvnConfig, VadConfig
from senone.config.speaker import SpeakerChunkConfig
from senone.egs.chunk_export import encode_nnet3_chunks
from senone.egs.range_planner import plan_ranges
from senone.egs.ranges import (
    ARCHIVE_COLUMN,
    LABEL_COLUMN,
    LENGTH_COLUMN,
    ChunkSource,
    Ranges,
    check_chunk_counts,
    read_ranges,
    select_valid_chunks,
    write_ranges,
)
from senone.egs.speaker_archive import UtteranceCopy
from senone.features.cmvn import apply_sliding_cmvn
from senone.features.vad import compute_energy_vad
from senone.formats import FrameStore, open_frame_writer
from senone.formats.kaldi import archive_writer, encode_matrix, read_archive, read_matrix
from senone.utils.errors import InputError

FEATURE_DIM = 3


def write_random_features(directory, lengths, dtype="float32"):
    """Write random matrices of `lengths` as Kaldi's `feats.ark`, and return them as a store."""
    rng = np.random.default_rng(0)
    with (
        archive_writer(directory / "feats.ark") as write_entry,
        open_frame_writer(directory / "feats.frames", FEATURE_DIM, dtype) as write_matrix,
    ):
        for key, length in lengths.items():
            matrix = rng.normal(11, 4, (length, FEATURE_DIM)).astype(np.float32)
            write_entry(key, encode_matrix(matrix))
            write_matrix(key, matrix)
    return FrameStore(directory / "feats.frames")


def make_frame_counts(rng, max_frames=500):
    """Return random speech frame counts for 12 speakers' utterances and their noisy copies."""
    frame_counts = {}
    for speaker_index in range(12):
        speaker = f"s{speaker_index}"
        for utterance_index in range(rng.integers(2, 30)):
            utterance_id = f"{speaker}-{utterance_index}"
            for suffix in "", "@noisy1":
                copy = UtteranceCopy(utterance_id + suffix, utterance_id, speaker)
                frame_counts[copy] = int(rng.integers(max_frames))
    return frame_counts


def count_chunks(ranges):
    """Count the chunks by name and archive."""
    return Counter(zip(ranges.iter_chunk_names(), ranges.rows[:, ARCHIVE_COLUMN], strict=True))


@pytest.mark.parametrize(
    ("threshold", "mean_scale", "context", "proportion"),
    [(5, 0.5, 0, 0.6), (5.5, 0.5, 2, 0.12), (11, 0, 2, 0.6)],
)
def test_energy_vad_matches_kaldi(kaldi, tmp_path, threshold, mean_scale, context, proportion):
    store = write_random_features(tmp_path, {f"u{length}": length for length in (1, 2, 5, 700)})
    kaldi(
        f"compute-vad --vad-energy-threshold={threshold} --vad-energy-mean-scale={mean_scale} "
        f"--vad-frames-context={context} --vad-proportion-threshold={proportion} "
        "ark:feats.ark ark:vad.ark",
        tmp_path,
    )
    expected = dict(read_archive(tmp_path / "vad.ark", read_matrix))
    config = VadConfig(
        energy_threshold=threshold,
        energy_mean_scale=mean_scale,
        context_frames=context,
        voiced_proportion=proportion,
    )
    for key, frames in store.items():
        assert compute_energy_vad(frames[:, 0], config).tolist() == (expected[key] == 1).tolist()


@pytest.mark.parametrize("normalize_variance", [False, True])
@pytest.mark.parametrize(
    ("window", "centered", "min_window"),
    [(300, True, 100), (600, False, 100), (5, True, 1), (4, False, 2)],
)
def test_sliding_cmvn_matches_kaldi(
    kaldi, tmp_path, window, centered, min_window, normalize_variance
):
    lengths = {f"u{length}": length for length in (1, 3, 99, 301, 1500)}
    store = write_random_features(tmp_path, lengths)
    flags = (
        f"--cmn-window={window} --center={centered} --min-cmn-window={min_window} "
        f"--norm-vars={normalize_variance}"
    )
    kaldi(f"apply-cmvn-sliding {flags.lower()} ark:feats.ark ark:normalized.ark", tmp_path)
    expected = dict(read_archive(tmp_path / "normalized.ark", read_matrix))
    config = SlidingCmvnConfig(
        window_frames=window, centered=centered, min_window_frames=min_window
    )
    for key, frames in store.items():
        actual = apply_sliding_cmvn(frames, config, normalize_variance)
        assert actual == pytest.approx(expected[key], abs=1e-5)


@pytest.mark.parametrize(
    ("lines", "exit_status"),
    [
        (["a 0 1 10 40 3", "a 1 2 70 40 3", "b 0 1 0 40 1", "z 0 1 0 10 0", "a 0 1 10 40 3"], 0),
        (["a 0 x 007 100 +2", "c 1 9 900 1 3", "b\t1 2   0 30 0"], 0),
        (["a 0 1 10 40 3", "a 1 1 10 40 3"], 1),
        (["b 0 1 0 40 3", "c 1 1 0 31 3"], 1),
    ],
)
def test_chunks_and_counts_of_ranges_match_kaldi(kaldi, tmp_path, lines, exit_status):
    store = write_random_features(tmp_path, {"a": 100, "b": 30, "c": 30})
    (tmp_path / "ranges").write_text("\n".join(lines) + "\n")
    kaldi_output = kaldi(
        "nnet3-xvector-get-egs --compress=false --num-pdfs=4 ranges ark:feats.ark ark:0.ark "
        "ark:1.ark 2>&1 && echo 0 || echo 1",
        tmp_path,
    )
    assert int(kaldi_output.split()[-1]) == exit_status
    chunks, counts = select_valid_chunks(read_ranges([tmp_path / "ranges"]), store, 0)
    summary = "processed {done} feature files, wrote {written} examples; {errors} files had errors"
    assert summary.format(**counts.to_json()) in kaldi_output

    for archive_index in range(2):
        archive_chunks = chunks.select_rows(chunks.rows[:, ARCHIVE_COLUMN] == archive_index)
        entries = [
            f"{name} \0B".encode() + example
            for name, example in encode_nnet3_chunks(store, archive_chunks, None)
        ]
        kaldi_archive = (tmp_path / f"{archive_index}.ark").read_bytes()
        assert all(kaldi_archive.count(entry) == entries.count(entry) for entry in entries)
        assert len(kaldi_archive) == sum(map(len, entries))
    if exit_status:
        with pytest.raises(InputError, match="training utterances have a line"):
            check_chunk_counts(counts)
    else:
        check_chunk_counts(counts)


@pytest.mark.parametrize(
    "line", ["a 0 1 10 40", "a 0 1 -1 40 3", "a 0 1 0 0 3", "a 0 1 0 4.5 3", "a -1 1 0 4 3"]
)
def test_read_ranges_reports_the_invalid_line(tmp_path, line):
    (tmp_path / "ranges").write_text(f"a 0 1 0 5 0\r\n\r\n{line}\r\n")
    with pytest.raises(InputError, match=f"ranges:3: expected .* got '{line}'"):
        read_ranges([tmp_path / "ranges"])


def test_chunk_source_slices_compressed_utterances(tmp_path):
    store = write_random_features(tmp_path, {"a": 100, "b": 30}, "compressed")
    rows = np.array([[1, 0, 25, 10, 0, 0], [0, 0, 7, 50, 1, 0]])
    chunks = dict(ChunkSource(store, Ranges(["a", "b"], rows, 2)).items())
    np.testing.assert_array_equal(chunks["0"], store["b"][20:])  # Shifted left to fit.
    np.testing.assert_array_equal(chunks["1"], store["a"][7:57])


@pytest.mark.parametrize("seed", range(6))
def test_plan_ranges_keeps_its_invariants(seed):
    frame_counts = make_frame_counts(np.random.default_rng(seed))
    frame_counts[UtteranceCopy("short", "short", "excluded")] = 20
    config = [
        SpeakerChunkConfig(),
        SpeakerChunkConfig(min_frames=200, max_frames=9000, repeat_count=3),
        SpeakerChunkConfig(max_archive_frames=2000),
    ][seed % 3]
    train, held_out, speakers, skipped = plan_ranges(frame_counts, config, seed)
    assert "Its speaker has no longer utterance" in skipped["short"]
    assert speakers == sorted(set(speakers) - {"excluded"})

    copies = {copy.id: copy for copy in frame_counts}
    for ranges in train, held_out:
        for utterance_index, _, start, length, label, _ in ranges.rows:
            copy = copies[ranges.keys[utterance_index]]
            assert 0 <= start <= frame_counts[copy] - length
            assert speakers[label] == copy.speaker
    train_copies = [copies[key] for key in train.keys]
    held_out_ids = {copies[key].original_id for key in held_out.keys}
    assert held_out_ids
    assert held_out_ids.isdisjoint(copy.original_id for copy in train_copies)

    for archive_index in set(train.rows[:, ARCHIVE_COLUMN]):
        rows = train.rows[train.rows[:, ARCHIVE_COLUMN] == archive_index]
        (length,) = set(rows[:, LENGTH_COLUMN])
        max_chunk_count = config.max_archive_frames // length + 1
        assert len(rows) <= max_chunk_count
        if len(rows) < max_chunk_count:
            counts_by_label = Counter(rows[:, LABEL_COLUMN])
            eligible = {copy.speaker for copy in train_copies if frame_counts[copy] >= length}
            assert len(counts_by_label) == len(eligible)
            assert len(set(counts_by_label.values())) == 1
    if config.min_frames == "auto":
        coverage = train.rows[:, LENGTH_COLUMN].sum() / sum(frame_counts.values())
        assert coverage == pytest.approx(config.coverage, rel=0.25)

    chunk_names = list(train.iter_chunk_names())
    reordered_plan = plan_ranges(dict(reversed(frame_counts.items())), config, seed)
    assert list(reordered_plan.train.iter_chunk_names()) == chunk_names
    reseeded_plan = plan_ranges(frame_counts, config, seed + 1)
    assert list(reseeded_plan.train.iter_chunk_names()) != chunk_names


@pytest.mark.parametrize("seed", range(6))
def test_written_ranges_are_sorted_and_read_back(tmp_path, seed):
    frame_counts = make_frame_counts(np.random.default_rng(seed))
    ranges = plan_ranges(frame_counts, SpeakerChunkConfig(), seed).train
    paths = [tmp_path / f"ranges.{number}" for number in (1, 2, 3)]
    write_ranges(paths, ranges)
    assert count_chunks(read_ranges(paths)) == count_chunks(ranges)
    first_file = read_ranges(paths[:1])
    sort_keys = [
        (first_file.keys[utterance_index], archive_index, start)
        for utterance_index, archive_index, start, *_ in first_file.rows
    ]
    assert sort_keys == sorted(sort_keys)


def test_plan_ranges_rejects_utterances_shorter_than_a_chunk():
    frame_counts = make_frame_counts(np.random.default_rng(0), max_frames=180)
    frame_counts[UtteranceCopy("a", "a", "long")] = 999
    with pytest.raises(InputError, match=r"Fewer than two speakers .* Lower chunks.shortest"):
        plan_ranges(frame_counts, SpeakerChunkConfig(min_frames=200, max_frames=400), 0)
    with pytest.raises(InputError, match="the second longest has 0"):
        plan_ranges(dict.fromkeys(frame_counts, 0), SpeakerChunkConfig(), 0)


def test_augmenter_keeps_the_snr_and_adds_no_delay(tmp_path):
    rng = np.random.default_rng(0)
    samples = (1000 * rng.normal(size=9000)).astype(np.float32)

    def augment_samples(samples, snr_db, **options):
        config = NoiseReverbConfig(snr_range_db=(snr_db,), **options)
        return NoiseReverbAugmenter(config, 16000).augment_samples(samples, rng)

    tone_path = str(tmp_path / "tone.wav")  # 318 Hz, at another sample rate.
    soundfile.write(tone_path, np.sin(np.arange(1000) / 4) / 9, 8000)
    for noise_paths in (), (tone_path,):
        noise = (
            augment_samples(samples, 20, noise_paths=noise_paths, reverb_probability=0) - samples
        )
        assert np.linalg.norm(noise) / np.linalg.norm(samples) == pytest.approx(0.1, rel=1e-3)
    peak_hz = np.fft.rfftfreq(9000, 1 / 16000)[abs(np.fft.rfft(noise)).argmax()]
    assert abs(peak_hz - 318) < 9

    rir = np.zeros(400)
    rir[[100, 300]] = 0.5, 0.25
    rir_path = str(tmp_path / "rir.wav")
    soundfile.write(rir_path, rir, 16000)
    reverberated = augment_samples(samples, 99, rir_paths=(rir_path,), reverb_probability=1)
    expected = samples + np.pad(samples, (200, 0))[:9000] / 2
    assert np.corrcoef(reverberated, expected)[0, 1] > 0.9999

    reverberated = augment_samples(samples, 99, reverb_probability=1)  # With a synthetic RIR.
    assert np.correlate(reverberated, samples[:-50]).argmax() == 0
    assert not np.allclose(reverberated, samples)
    assert not augment_samples(np.zeros_like(samples), 5, reverb_probability=0.5).round().any()
