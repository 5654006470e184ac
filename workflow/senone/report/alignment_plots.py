"""A few forced alignments over their spectrograms, optionally with their audio."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import soundfile

from senone.alignment.intervals import Interval
from senone.audio.reader import read_audio
from senone.config.base import require_resolved
from senone.config.features import FeatureConfig
from senone.config.stages import ReportStageConfig
from senone.corpus import Utterance
from senone.corpus.parts import get_audio_directory
from senone.features import FeatureReader, SpectralExtractor
from senone.inference.recognizer import Recognizer
from senone.report.plotting import encode_spectrogram
from senone.utils.types import Float32Array

_MAX_PLOT_COUNT = 3
_PREFERRED_SECONDS = 2.5
_MAX_SECONDS = 30
_MAX_ADAPTATION_UTTERANCES = 20
_FBANK_DYNAMIC_RANGE = 13  # In natural log energy, which is about 56 dB.
_PRECOMPUTED_DYNAMIC_RANGE = 6  # In standard deviations, after CMVN.
_MAX_MEL_BINS = 80
_SAMPLE_RATE_PER_MEL_BIN = 170  # With more bins, the lowest would contain no FFT bin.


class Segment(NamedTuple):
    """A word or phone, positioned relative to its utterance's duration."""

    left_percent: float
    width_percent: float
    label: str


class AlignmentPlot(NamedTuple):
    system: str
    utterance_id: str
    duration_seconds: float
    words: list[Segment]
    phones: list[Segment]
    spectrogram_uri: str
    audio_uri: str | None


def make_alignment_plots(
    system: str,
    recognizer: Recognizer,
    features: FeatureReader,
    utterances: Sequence[Utterance],
    config: ReportStageConfig,
) -> Iterator[AlignmentPlot]:
    """Plot one of `utterances` for each of a few speakers."""
    feature_metadata = recognizer.metadata.features
    for speaker_utterances in _select_speaker_groups(utterances, features):
        # The speaker's other utterances are aligned too, to estimate an fMLLR transform.
        utterance = speaker_utterances[0]
        utterances_by_id = {item.id: item for item in speaker_utterances}
        features_by_id = dict(features.items(utterances_by_id))
        if utterance.id not in features_by_id:  # It has no vector to append.
            continue
        tiers = recognizer.align_tiers(features_by_id, utterances_by_id)[utterance.id]

        audio_uri = None
        if feature_metadata.extractor_config is None:  # There is no audio to compute spectra from.
            static_features = recognizer.acoustic_model.get_static_features(
                features_by_id[utterance.id]
            )
            image = encode_spectrogram(static_features, _PRECOMPUTED_DYNAMIC_RANGE)
        else:
            sample_rate = require_resolved(feature_metadata.extractor_config.sample_rate)
            samples = _read_samples(utterance, get_audio_directory(config.corpus), sample_rate)
            image = encode_spectrogram(_extract_fbank(samples, sample_rate), _FBANK_DYNAMIC_RANGE)
            if config.include_audio:
                audio_uri = _make_data_uri("audio/wav", _encode_wav(samples, sample_rate))
        start, end = utterance.recording_interval
        yield AlignmentPlot(
            system=system,
            utterance_id=utterance.id,
            duration_seconds=end - start,
            words=_to_segments(tiers.words, start, end),
            phones=_to_segments(tiers.phones, start, end),
            spectrogram_uri=_make_data_uri("image/png", image),
            audio_uri=audio_uri,
        )


def _select_speaker_groups(
    utterances: Sequence[Utterance], features: FeatureReader
) -> list[list[Utterance]]:
    """Return a few speakers' utterances, those closest to `_PREFERRED_SECONDS` first."""
    candidates = [
        utterance
        for utterance in utterances
        if utterance.id in features.store and utterance.text and utterance.duration < _MAX_SECONDS
    ]
    candidates.sort(key=lambda utterance: abs(utterance.duration - _PREFERRED_SECONDS))
    groups: dict[str, list[Utterance]] = {}
    for utterance in candidates:
        groups.setdefault(utterance.speaker, []).append(utterance)
    return [group[:_MAX_ADAPTATION_UTTERANCES] for group in groups.values()][:_MAX_PLOT_COUNT]


def _to_segments(intervals: Sequence[Interval], start: float, end: float) -> list[Segment]:
    scale = 100 / (end - start)
    return [
        Segment(scale * (interval_start - start), scale * (interval_end - interval_start), label)
        for interval_start, interval_end, label in intervals
    ]


def _read_samples(utterance: Utterance, audio_directory: Path, sample_rate: int) -> Float32Array:
    source = utterance.get_audio_source(audio_directory)
    return read_audio(
        source, sample_rate, utterance.start, utterance.end, utterance.channel, utterance.speed
    )


def _extract_fbank(samples: Float32Array, sample_rate: int) -> Float32Array:
    mel_bin_count = min(sample_rate // _SAMPLE_RATE_PER_MEL_BIN, _MAX_MEL_BINS)
    config = FeatureConfig(kind="fbank", sample_rate=sample_rate, mel_bin_count=mel_bin_count)
    return SpectralExtractor(config).extract(samples)


def _encode_wav(samples: Float32Array, sample_rate: int) -> bytes:
    """Encode `samples`, which are on the 16-bit scale."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.clip(-32768, 32767) / 32768, sample_rate, format="WAV")
    return buffer.getvalue()


def _make_data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
