"""A corpus's features: extracted from its audio, or imported from Kaldi or HTK files."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from senone.audio.reader import Waveform, open_audio
from senone.config.corpus import CorpusConfig
from senone.config.features import FeatureConfig
from senone.config.stages import FeaturesStageConfig
from senone.corpus import Utterance
from senone.corpus.measurement import UnusableUtteranceError, get_problem_kind, measure_utterance
from senone.corpus.parts import get_audio_directory
from senone.corpus.precomputed import open_precomputed_features
from senone.corpus.validation import SignalCheck
from senone.features.extractors import FeatureExtractor, create_extractor
from senone.formats import PathLike, read_json
from senone.formats.feature_metadata import FeatureMetadata, PrecomputedFeatures
from senone.utils.errors import InputError
from senone.utils.types import Float32Array

CheckedFeatures = tuple[Float32Array | None, SignalCheck]

_MAX_FEATURE_MAGNITUDE = 1e5  # Larger values could overflow the fixed-point CMVN statistics.
# Amplitudes are on the 16-bit scale, on which mu-law's maximum is 32,124.
_MAX_SILENT_PEAK_TO_PEAK = 2
_CLIPPING_AMPLITUDE = 32_100
_MAX_CLIPPED_FRACTION = 0.01
_CHECKSUM_SAMPLE_STRIDE = 7


def resolve_feature_metadata(
    config: FeaturesStageConfig, audio_summary: Mapping[str, Any]
) -> FeatureMetadata:
    """Describe a corpus's features. `audio_summary` is that of `measure_utterances`."""
    if not isinstance(config.features, FeatureConfig):
        return FeatureMetadata(PrecomputedFeatures.from_header(audio_summary["stored"]))
    extractor_config = config.features
    if extractor_config.sample_rate == "auto":
        extractor_config = replace(extractor_config, sample_rate=audio_summary["sample_rate"])
    return FeatureMetadata(extractor_config, config.seed)


def compute_corpus_features(
    utterances: Sequence[Utterance], corpus: CorpusConfig, metadata: FeatureMetadata
) -> Iterator[CheckedFeatures]:
    """Return an iterator over each utterance's features, if it is usable, and its signal check."""
    if metadata.extractor_config is None:
        return _import_features(utterances, corpus)
    extractor = create_extractor(metadata)
    audio_directory = get_audio_directory(corpus)
    return (
        extract_checked_features(utterance, audio_directory, extractor) for utterance in utterances
    )


def read_waveform(utterance: Utterance, audio_directory: Path) -> tuple[Waveform, int]:
    """Return an utterance's samples, and its recording's rate before any speed perturbation."""
    with open_audio(utterance.get_audio_source(audio_directory)) as audio:
        header = audio.header
        segment = measure_utterance(utterance, header)
        waveform = audio.read_segment(segment.start, segment.end, segment.channel, segment.speed)
    return waveform, header.sample_rate


def extract_utterance_features(
    utterance: Utterance, waveform: Waveform, extractor: FeatureExtractor
) -> Float32Array:
    """Resample `waveform` and extract its features.

    Raise `UnusableUtteranceError` if it is silent, or shorter than one frame.
    """
    samples = waveform.samples
    peak_to_peak = samples.max(initial=-np.inf) - samples.min(initial=np.inf)
    if peak_to_peak <= _MAX_SILENT_PEAK_TO_PEAK:
        raise UnusableUtteranceError(
            "silent",
            f"{utterance.audio} is silent in this segment. Check its channel, start and end.",
        )
    frames = extractor.extract(waveform.resample_to(extractor.sample_rate), utterance.id)
    if len(frames) == 0:
        raise UnusableUtteranceError(
            "empty", f"{utterance.audio} has too few samples in this segment for one frame."
        )
    return frames


def extract_checked_features(
    utterance: Utterance, audio_directory: Path, extractor: FeatureExtractor
) -> CheckedFeatures:
    """Return an utterance's features and signal check. If it is unusable, the check says why."""
    try:
        waveform, sample_rate = read_waveform(utterance, audio_directory)
        frames = extract_utterance_features(utterance, waveform, extractor)
    except InputError as error:
        return None, SignalCheck(utterance.id, kind=get_problem_kind(error), message=str(error))
    samples = waveform.samples
    checksum = zlib.crc32(samples[::_CHECKSUM_SAMPLE_STRIDE].tobytes())
    check = SignalCheck(utterance.id, str(sample_rate), f"{len(samples)}:{checksum:x}")
    clipped_fraction = _compute_clipped_fraction(samples)
    if clipped_fraction > _MAX_CLIPPED_FRACTION:
        message = f"{clipped_fraction:.0%} of its samples in {utterance.audio} are at full scale."
        check = check._replace(kind="clipped", message=message)
    return frames, check


def _compute_clipped_fraction(samples: Float32Array) -> float:
    if max(samples.max(), -samples.min()) < _CLIPPING_AMPLITUDE:  # This allocates no array.
        return 0
    return float(np.mean(abs(samples) >= _CLIPPING_AMPLITUDE))


def read_stored_frame_shift(summary_path: PathLike) -> float | None:
    """Return the frame shift of a corpus's precomputed features, or None if it has audio."""
    audio_summary = read_json(summary_path)
    if "stored" not in audio_summary:
        return None
    return float(PrecomputedFeatures.from_header(audio_summary["stored"]).frame_shift)


def _import_features(
    utterances: Sequence[Utterance], corpus: CorpusConfig
) -> Iterator[CheckedFeatures]:
    source = open_precomputed_features(utterances, corpus)
    for utterance, (utterance_id, frames) in zip(utterances, source.items(), strict=True):
        if not (abs(frames) < _MAX_FEATURE_MAGNITUDE).all():
            raise InputError(
                f"{utterance.audio}: {utterance_id!r} has values that are NaN or beyond "
                f"±{_MAX_FEATURE_MAGNITUDE:g}. Extract the features again, and take the logarithm "
                "of energies."
            )
        yield np.ascontiguousarray(frames, np.float32), SignalCheck(utterance_id)
