"""Feature extraction, CMVN, deltas, their metadata, and the in-memory pipeline."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numba
import numpy as np
import pytest
import soundfile

from senone.audio.reader import Waveform, read_audio
from senone.config.features import FeatureConfig, SpeechFrameConfig
from senone.corpus import Utterance
from senone.features import CmvnStats, FeatureReader, SpectralExtractor, add_deltas, pipeline
from senone.formats import open_frame_writer
from senone.formats.feature_metadata import FeatureMetadata, FeatureTransform, PrecomputedFeatures
from senone.formats.kaldi import read_archive, read_matrix
from senone.utils import simd
from senone.utils.errors import InputError
from workspace import ROOT

MFCC = FeatureConfig(sample_rate=16000, dither=0)
FBANK = replace(MFCC, kind="fbank", mel_bin_count=40, high_hz=-400)
PIPELINE_METADATA = FeatureMetadata(
    replace(FBANK, dither=1), seed=3, transform=FeatureTransform("mean_and_variance", 2)
)


def compute_kaldi_features(kaldi, directory, audio_paths, config):
    script_lines = [f"{index} {path}\n" for index, path in enumerate(audio_paths)]
    (directory / "wav.scp").write_text("".join(script_lines))
    kaldi(
        f"compute-{config.kind}-feats --dither=0 --sample-frequency={config.sample_rate} "
        f"--num-mel-bins={config.mel_bin_count} --high-freq={config.high_hz} "
        f"--use-energy={str(config.use_energy).lower()} scp:wav.scp ark:feats.ark",
        directory,
    )
    return [matrix for _, matrix in read_archive(directory / "feats.ark", read_matrix)]


def compute_reference_filterbank(samples, config):
    """Follow the definition step by step, in float64, at 16 kHz."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.astype(float), 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(400) / 399)) ** 0.85
    power = abs(np.fft.rfft(frames * window, 512)) ** 2
    frequencies = np.array([20, 8000 + config.high_hz, *np.arange(257) * 16000 / 512])
    low_mel, high_mel, *bin_mels = 1127 * np.log(1 + frequencies / 700)
    edges = np.linspace(low_mel, high_mel, config.mel_bin_count + 2)
    filters = [
        np.interp(bin_mels, edges[index : index + 3], [0, 1, 0])
        for index in range(config.mel_bin_count)
    ]
    return np.log(np.maximum(power @ np.transpose(filters), np.finfo(np.float32).eps))


@pytest.mark.parametrize("sample_count", [400, 559, 560, 2960, 41_360, 100_000])
def test_filterbank_matches_its_definition_at_any_length(sample_count):
    rng = np.random.default_rng(sample_count)
    samples = rng.normal(300, 1000, sample_count).astype(np.float32)
    actual = SpectralExtractor(FBANK).extract(samples)
    np.testing.assert_allclose(actual, compute_reference_filterbank(samples, FBANK), atol=1e-3)


@pytest.mark.parametrize("sample_count", [0, 399])
def test_extractor_returns_no_frames_for_less_than_one_window(sample_count):
    assert SpectralExtractor(MFCC).extract(np.ones(sample_count, np.float32)).shape == (0, 13)


@pytest.mark.parametrize(
    "config", [MFCC, replace(FBANK, use_energy=True), replace(MFCC, extra_fbank_bins=20)]
)
def test_extractor_output_matches_its_declared_dimension_and_frame_shift(config):
    extractor = SpectralExtractor(config)
    short, long = (
        extractor.extract(np.zeros(seconds * extractor.sample_rate, np.float32))
        for seconds in (1, 2)
    )
    assert len(long) - len(short) == 1 / extractor.frame_shift
    metadata = FeatureMetadata(config)
    assert long.shape[1] == extractor.feature_dim == metadata.feature_dim
    assert extractor.frame_shift == metadata.frame_shift


@pytest.mark.parametrize(
    "config", [MFCC, FBANK, replace(MFCC, use_energy=True), replace(FBANK, use_energy=True)]
)
def test_features_of_real_speech_match_kaldi(kaldi, an4, tmp_path, config):
    audio_paths = sorted(an4.glob("wav/*/*/*.wav"))
    expected = np.concatenate(compute_kaldi_features(kaldi, tmp_path, audio_paths, config))
    extractor = SpectralExtractor(config)
    actual = np.concatenate([extractor.extract(read_audio(path, 16000)) for path in audio_paths])
    differences = abs(actual - expected)
    # On a few frames, Kaldi's rounding error alone exceeds 1e-3.
    assert (differences > 1e-3).mean() < 1e-5
    assert differences.max() < 2e-3


def test_cmvn_and_deltas_at_8_khz_match_kaldi(kaldi, tmp_path):
    config = replace(MFCC, sample_rate=8000)
    extractor = SpectralExtractor(config)
    cmvn_stats = CmvnStats()
    features = {}
    audio_paths = []
    for index, source_path in enumerate(sorted(ROOT.glob("demo/corpus/**/*.wav"))[:4]):
        samples = read_audio(source_path, 8000)
        audio_paths.append(tmp_path / f"{index}.wav")
        soundfile.write(audio_paths[index], samples.astype(np.int16), 8000)
        features[str(index)] = extractor.extract(samples)
        cmvn_stats.add_utterance(str(index), "speaker", features[str(index)])
    assert len(features) == 4
    compute_kaldi_features(kaldi, tmp_path, audio_paths, config)
    for mode, norm_vars in ("mean", "false"), ("mean_and_variance", "true"):
        kaldi(
            f"compute-cmvn-stats ark:feats.ark cmvn && apply-cmvn --norm-vars={norm_vars} cmvn "
            "ark:feats.ark ark:- | add-deltas ark:- ark:final.ark",
            tmp_path,
        )
        expected = dict(read_archive(tmp_path / "final.ark", read_matrix))
        for utterance_id, frames in features.items():
            actual = add_deltas(cmvn_stats.normalize_frames(utterance_id, frames, mode), 2)
            np.testing.assert_allclose(actual, expected[utterance_id], atol=1e-3)


def test_dither_depends_only_on_the_seed_and_the_utterance_id():
    config = replace(MFCC, dither=1, use_energy=True)
    silence = np.zeros(160_000, np.float32)
    expected = SpectralExtractor(config, seed=1).extract(silence, "a")
    reused_extractor = SpectralExtractor(config, seed=1)
    assert (reused_extractor.extract(silence, "b") != expected).any()
    np.testing.assert_array_equal(reused_extractor.extract(silence, "a"), expected)
    assert (SpectralExtractor(config, seed=2).extract(silence, "a") != expected).any()
    # 400 samples of unit variance, less one degree of freedom for the mean.
    assert np.exp(expected[:, 0]).mean() == pytest.approx(399, rel=0.02)


def test_cmvn_stats_do_not_depend_on_the_shard_count(tmp_path):
    features = np.random.default_rng(0).normal(5, 30, (12, 100, 3)).astype(np.float32)
    for shard_count in 1, 5:
        for shard in range(shard_count):
            cmvn_stats = CmvnStats()
            for index in range(shard, 12, shard_count):
                cmvn_stats.add_utterance(str(index), f"s{index % 2}", features[index])
            cmvn_stats.save(tmp_path / f"{shard_count}.{shard}")
        CmvnStats.load(*tmp_path.glob(f"{shard_count}.*")).save(tmp_path / f"all{shard_count}")
    assert (tmp_path / "all1").read_bytes() == (tmp_path / "all5").read_bytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"high_hz": 9000}, "Nyquist frequency, 8000"), ({"mel_bin_count": 200}, "fewer")],
)
def test_extractor_rejects_impossible_mel_bins(changes, message):
    with pytest.raises(InputError, match=message):
        SpectralExtractor(replace(FBANK, **changes))


def test_simd_logarithm_has_float32_precision():
    @numba.njit
    def overwrite_with_logs(values):
        for start in range(0, len(values), simd.LANE_COUNT):
            logs = simd.compute_vector_log(simd.load_vector(values, start))
            simd.store_vector(values, start, logs)
        return values

    values = np.append(np.geomspace(1e-30, 1e30, 1600), np.linspace(1, 4, 1600)).astype("f4")
    expected = np.log(values, dtype=float)
    np.testing.assert_allclose(overwrite_with_logs(values), expected, rtol=3e-7, atol=1e-7)


@pytest.mark.parametrize(
    "metadata",
    [
        FeatureMetadata(replace(MFCC, extra_fbank_bins=20), 7, FeatureTransform("mean", 0)),
        FeatureMetadata(FBANK, 7, FeatureTransform("online", 2, 3, (0.5, 1.5))),
        FeatureMetadata(FBANK, 7, speech_frames=SpeechFrameConfig(cmvn="sliding")),
        FeatureMetadata(PrecomputedFeatures(39, 0.02, "MFCC_D_A_0")),
    ],
)
def test_feature_metadata_round_trips_through_its_header(metadata):
    assert FeatureMetadata.from_header(metadata.to_header()) == metadata


def store_features(directory, metadata, features, speaker_by_utterance):
    """Write a feature store and its CMVN statistics. Return the arguments that open them."""
    cmvn_stats = CmvnStats()
    store_path = directory / "1.frames"
    with open_frame_writer(
        store_path, metadata.feature_dim, **metadata.to_header()
    ) as write_matrix:
        for utterance_id, frames in features.items():
            write_matrix(utterance_id, frames)
            cmvn_stats.add_utterance(utterance_id, speaker_by_utterance[utterance_id], frames)
    cmvn_stats.save(directory / "all.speakers")
    return [store_path], directory / "all.speakers"


def test_reader_rejects_precomputed_features_with_another_frame_shift(tmp_path):
    corpus_features = FeatureMetadata(PrecomputedFeatures(3, frame_shift=0.02))
    paths = store_features(tmp_path, corpus_features, {"a": np.ones((5, 3), "f4")}, {"a": "s"})
    assert FeatureReader.for_model(*paths, corpus_features).metadata.frame_shift == 0.02
    with pytest.raises(InputError, match=r"frame_shift=0\.01.*frame_shift=0\.02"):
        FeatureReader.for_model(*paths, FeatureMetadata(PrecomputedFeatures(3, frame_shift=0.01)))


def make_utterances(count, speaker_count, group_size):
    return [
        Utterance(
            id=f"{index:04}",
            speaker=f"s{index % speaker_count}",
            set="test",
            audio="noise",
            end=1.0,
            group=index % speaker_count * count + index // speaker_count // group_size,
        )
        for index in range(count)
    ]


def synthesize_waveform(utterance):
    rng = np.random.default_rng(int(utterance.id))
    return Waveform(rng.normal(0, rng.uniform(100, 1000), 16000).astype(np.float32), 16000)


@pytest.mark.parametrize(("cache_bytes", "max_read_count"), [(1 << 30, 1), (40_000, 2)])
def test_pipeline_matches_stored_features_and_computes_each_vector_once(
    tmp_path, monkeypatch, cache_bytes, max_read_count
):
    monkeypatch.setattr(pipeline, "MAX_CACHED_BYTES_PER_SPEAKER", cache_bytes)
    utterances = make_utterances(12, speaker_count=2, group_size=4)
    read_counts = Counter()
    vector_counts = Counter()

    def read_waveform(utterance):
        read_counts[utterance.id] += 1
        return synthesize_waveform(utterance)

    def extract_vector(utterance, _waveform):
        vector_counts[utterance.id] += 1
        return np.full((1, 2), int(utterance.id), np.float32)

    feature_pipeline = pipeline.FeaturePipeline(PIPELINE_METADATA, extract_vector)
    loaders = feature_pipeline.iter_group_loaders(utterances, read_waveform, errors={})
    groups = [load_group() for load_group in loaders]
    assert [len(group) for group in groups] == [4, 2, 4, 2]
    assert max(read_counts.values()) == max_read_count
    assert set(vector_counts.values()) == {1}

    extracted = {
        utterance.id: feature_pipeline.extract_features(utterance, synthesize_waveform(utterance))
        for utterance in utterances
    }
    speakers = {utterance.id: utterance.speaker for utterance in utterances}
    paths = store_features(tmp_path, PIPELINE_METADATA, extracted, speakers)
    expected = dict(FeatureReader.for_model(*paths, PIPELINE_METADATA).items(extracted))
    for group in groups:
        for utterance_id, frames in group.items():
            np.testing.assert_array_equal(frames[:, :-2], expected[utterance_id])
            assert (frames[:, -2:] == int(utterance_id)).all()


@pytest.mark.parametrize("speaker_count", [1, 100])
def test_pipeline_memory_is_far_below_the_size_of_all_features(monkeypatch, speaker_count):
    monkeypatch.setattr(pipeline, "MAX_CACHED_BYTES_PER_SPEAKER", 200_000)
    feature_pipeline = pipeline.FeaturePipeline(PIPELINE_METADATA)

    def measure_peak_bytes(utterances):
        tracemalloc.start()
        for load_group in feature_pipeline.iter_group_loaders(utterances, synthesize_waveform, {}):
            load_group()
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    utterances = make_utterances(1000, speaker_count, group_size=5)
    measure_peak_bytes(utterances[:1])  # This loads the kernels.
    total_bytes = len(utterances) * 98 * FBANK.mel_bin_count * 4
    assert measure_peak_bytes(utterances) < total_bytes / 8
