"""A speaker system's archive: the speech frames of its training utterances and augmented copies."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senone.audio.augmentation import NoiseReverbAugmenter
from senone.audio.reader import read_audio
from senone.config.speaker import SpeakerDataConfig
from senone.corpus.utterance import Utterance, stream_utterances
from senone.features import create_extractor
from senone.features.vad import select_voiced_frames
from senone.formats import FrameStore, PathLike, open_frame_writer, open_tsv_writer, read_tsv
from senone.formats.feature_metadata import FeatureMetadata
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed
from senone.utils.types import Float32Array

_COPY_TABLE_COLUMNS = ["id", "original", "speaker", "frames"]
_NOISY_SUFFIX = "@noisy"
# With this many real speakers, a back end needs no speed-perturbed ones.
_SUFFICIENT_SPEAKER_COUNT = 1000


class UtteranceCopy(NamedTuple):
    """An utterance in its original form, at another speed, or with noise and reverberation."""

    id: str  # `<original id>[@<speed>][@noisy<number>]`
    original_id: str
    speaker: str  # `<speaker>[@<speed>]`: each speed of a speaker counts as another speaker.


def get_training_speakers(utterances: Iterable[Utterance]) -> set[str]:
    """Return the speakers of the training set that do not occur in the test set."""
    train_speakers = set()
    test_speakers = set()
    for utterance in utterances:
        if utterance.set == "train":
            train_speakers.add(utterance.speaker)
        elif utterance.set == "test":
            test_speakers.add(utterance.speaker)
    speakers = train_speakers - test_speakers
    if len(speakers) < 2:
        raise InputError(
            "A speaker system needs two training speakers who are not in the test set, but the "
            f"corpus has {len(speakers)}. Specify each utterance's speaker, and provide at least "
            "five speakers, or sets without a common speaker."
        )
    return speakers


def select_training_utterances(
    utterance_table_path: PathLike, available_ids: Container[str]
) -> tuple[list[Utterance], dict[str, str]]:
    """Return the available utterances that a speaker system may train on.

    Also returns the reason for each training utterance that is excluded, available or not.
    """
    speakers = get_training_speakers(stream_utterances(utterance_table_path))
    selected_utterances = []
    exclusion_reasons = {}
    for utterance in stream_utterances(utterance_table_path):
        if utterance.set != "train":
            continue
        if utterance.speaker not in speakers:
            exclusion_reasons[utterance.id] = "its speaker is in the test set."
        elif utterance.id in available_ids:
            selected_utterances.append(utterance)
    return selected_utterances, exclusion_reasons


def get_speed_perturbed_speakers(
    utterance_table_path: PathLike, copy_table_paths: Sequence[PathLike]
) -> dict[str, str]:
    """Return the speaker of each speed-perturbed copy without noise, by the copy's id.

    These extend the back end's training data. The result is empty if real speakers suffice.
    """
    speakers = get_training_speakers(stream_utterances(utterance_table_path))
    if len(speakers) >= _SUFFICIENT_SPEAKER_COUNT:
        return {}
    speaker_by_copy = {}
    for copy, frame_count in read_copy_tables(copy_table_paths):
        suffix = copy.id.removeprefix(copy.original_id)
        if frame_count and suffix and _NOISY_SUFFIX not in suffix:
            speaker_by_copy[copy.id] = copy.speaker
    return speaker_by_copy


def read_copy_tables(paths: Sequence[PathLike]) -> Iterator[tuple[UtteranceCopy, int]]:
    """Yield each copy that `write_speaker_archive` listed, and its number of speech frames."""
    for row in read_tsv(*paths):
        yield UtteranceCopy(row["id"], row["original"], row["speaker"]), int(row["frames"])


def write_speaker_archive(
    frames_path: PathLike,
    copy_table_path: PathLike,
    utterances: Sequence[Utterance],
    store: FrameStore,
    audio_directory: Path,
    config: SpeakerDataConfig,
) -> None:
    """Write the speech frames of each copy of `utterances`, whose features are in `store`.

    The table lists all copies, including those without speech frames.
    """
    metadata = replace(FeatureMetadata.from_header(store.metadata), speech_frames=config)
    dtype = "compressed" if config.compress else "float32"
    with (
        open_frame_writer(
            frames_path, store.column_count, dtype, features=metadata.to_header()
        ) as write_matrix,
        open_tsv_writer(copy_table_path, _COPY_TABLE_COLUMNS) as write_row,
    ):
        for copy, frames in _iter_speech_frames(utterances, store, audio_directory, config):
            write_row(copy.id, copy.original_id, copy.speaker, len(frames))
            if len(frames):
                write_matrix(copy.id, frames)


def _iter_speech_frames(
    utterances: Sequence[Utterance],
    store: FrameStore,
    audio_directory: Path,
    config: SpeakerDataConfig,
) -> Iterator[tuple[UtteranceCopy, Float32Array]]:
    """Yield each copy and its speech frames. Only augmented copies need the audio."""
    noisy_copy_count = config.noise_reverb.copy_count
    if noisy_copy_count or any(speed != 1 for speed in config.speeds):
        extractor = create_extractor(FeatureMetadata.from_header(store.metadata))
        augmenter = NoiseReverbAugmenter(config.noise_reverb, extractor.sample_rate)

    utterances_by_id = {utterance.id: utterance for utterance in utterances}
    for utterance_id, stored_features in store.items(utterances_by_id):
        utterance = utterances_by_id[utterance_id]
        for speed in config.speeds:
            speed_suffix = "" if speed == 1 else f"@{speed:g}"
            clean_id = utterance_id + speed_suffix
            speaker = utterance.speaker + speed_suffix
            clean_features = stored_features
            if noisy_copy_count or speed != 1:
                samples = _read_at_speed(utterance, audio_directory, extractor.sample_rate, speed)
                clean_features = extractor.extract(samples, clean_id)
            if len(clean_features) == 0:
                continue
            speech_frames = select_voiced_frames(clean_features, config)
            yield UtteranceCopy(clean_id, utterance_id, speaker), speech_frames

            for copy_number in range(1, noisy_copy_count + 1):
                noisy_id = f"{clean_id}{_NOISY_SUFFIX}{copy_number}"
                rng = np.random.default_rng(derive_seed(config.seed, noisy_id))
                noisy_features = extractor.extract(
                    augmenter.augment_samples(samples, rng), noisy_id
                )
                speech_frames = select_voiced_frames(noisy_features, config, clean_features)
                yield UtteranceCopy(noisy_id, utterance_id, speaker), speech_frames


def _read_at_speed(
    utterance: Utterance, audio_directory: Path, sample_rate: int, speed: float
) -> Float32Array:
    source = utterance.get_audio_source(audio_directory)
    start = utterance.start / speed
    end = (utterance.start + utterance.duration) / speed
    return read_audio(source, sample_rate, start, end, utterance.channel, utterance.speed * speed)
