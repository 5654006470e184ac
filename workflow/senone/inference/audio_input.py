"""The audio of an inference call, from files or arrays, as utterances and their waveforms."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from senone.audio.reader import AudioHeader, Waveform
from senone.config.corpus import CorpusConfig, CorpusFormat
from senone.corpus import Utterance
from senone.corpus.loading import read_corpus_parts
from senone.corpus.measurement import measure_utterance, measure_utterances
from senone.corpus.parts import CorpusPart
from senone.corpus.readers.directory import MISSING_AUDIO_MESSAGE
from senone.corpus.sharding import SpeakerGrouper
from senone.corpus.utterance import MISSING_TRANSCRIPT_MESSAGE
from senone.features.corpus_features import read_waveform
from senone.inference.corpus_format import detect_corpus_format
from senone.inference.options import Audio, Transcripts
from senone.inference.results import Result
from senone.utils.errors import InputError
from senone.utils.types import Array

log = logging.getLogger(__name__)

_SHARED_SPEAKER = "one"
_INT16_FULL_SCALE = 32768
_MAX_CHANNEL_COUNT = 64
_MIN_SAMPLE_RATE = 1000  # A lower value is a rate in kHz.
# Decoders and filters overshoot 1 a little. Far larger values are on an integer scale.
_MAX_FLOAT_AMPLITUDE = 16


class AudioInput(ABC):
    """The utterances of one call, and the error of each that has failed so far."""

    def __init__(self, utterances: Iterable[Utterance], one_speaker: bool) -> None:
        self.utterances = {
            utterance.id: utterance._replace(speaker=_SHARED_SPEAKER) if one_speaker else utterance
            for utterance in utterances
        }
        self.errors: dict[str, str] = {}
        self._transcript_errors: dict[str, str] = {}  # Only forced alignment reports these.

    @abstractmethod
    def read_waveform(self, utterance: Utterance) -> Waveform:
        """Return an utterance's samples, or raise `InputError`. Any thread may call this."""

    @abstractmethod
    def _get_audio_path(self, utterance: Utterance) -> Path | None: ...

    @abstractmethod
    def _measure_durations(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        """Return the usable utterances with their ends, and add the others to `errors`."""

    def require_transcripts(self, text: Transcripts | None = None) -> None:
        """Replace the transcripts that `text` gives, and fail each utterance that has none."""
        if text is not None:
            for utterance_id, transcript in self._match_transcripts(text).items():
                if not isinstance(transcript, str):
                    raise InputError(
                        f"text: expected a string for {utterance_id!r}, got {transcript!r}."
                    )
                utterance = self.utterances[utterance_id]
                self.utterances[utterance_id] = utterance._replace(
                    text=" ".join(transcript.split())
                )
                self._transcript_errors.pop(utterance_id, None)
        for utterance_id, utterance in self.utterances.items():
            if utterance_id in self._transcript_errors:
                self.errors[utterance_id] = self._transcript_errors[utterance_id]
            elif not utterance.text:
                self.errors[utterance_id] = MISSING_TRANSCRIPT_MESSAGE

    def _match_transcripts(self, text: Transcripts) -> Mapping[str, str]:
        if isinstance(text, Mapping):
            for utterance_id in text:
                if utterance_id not in self.utterances:
                    raise InputError(
                        f"text: the audio has no utterance {utterance_id!r}. Its first id is "
                        f"{next(iter(self.utterances))!r}."
                    )
            return text
        transcripts = [text] if isinstance(text, str) else list(text)
        if len(transcripts) != len(self.utterances):
            raise InputError(
                f"text: expected {len(self.utterances)} transcripts, one for each utterance, got "
                f"{len(transcripts)}."
            )
        return dict(zip(self.utterances, transcripts, strict=True))

    def prepare_utterances(self) -> list[Utterance]:
        """Measure the utterances without an error, and return the usable ones with their groups."""
        candidate_ids = sorted(self.utterances.keys() - self.errors.keys())
        measured = self._measure_durations([self.utterances[key] for key in candidate_ids])
        self.utterances |= {utterance.id: utterance for utterance in measured}
        return list(SpeakerGrouper(measured).assign_groups(measured))

    def create_result(self, utterance_id: str) -> Result:
        """Return a result that identifies the utterance, and has any error."""
        utterance = self.utterances[utterance_id]
        error = self.errors.get(utterance_id, "")
        return Result(utterance_id, self._get_audio_path(utterance), utterance, error)

    def collect_results(self, results: Iterable[Result]) -> list[Result]:
        """Return a result for each utterance, in order: its error, or else one of `results`."""
        results_by_id = {result.id: result for result in results}
        return [
            self.create_result(key) if key in self.errors else results_by_id[key]
            for key in self.utterances
        ]


class FileInput(AudioInput):
    """Audio files, directories or corpora. The utterances are sorted by id."""

    def __init__(self, paths: Sequence[Path], layout: str | None, one_speaker: bool) -> None:
        formats = get_args(CorpusFormat)
        if layout is not None and layout not in formats:
            raise InputError(f"layout: expected one of {', '.join(formats)}, got {layout!r}.")
        parts = [
            CorpusPart(cast(CorpusFormat, layout) or detect_corpus_format(path), path)
            for path in dict.fromkeys(paths)
        ]
        reader_config = CorpusConfig(format="folder", source="audio", detect_sets=False)
        utterances, source_locations, errors = read_corpus_parts(parts, reader_config)
        transcript_errors = {}
        for utterance_id, (_, message) in errors.items():
            if message == MISSING_AUDIO_MESSAGE:
                log.warning("%s: %s", source_locations[utterance_id], message)
                del utterances[utterance_id]
            else:
                transcript_errors[utterance_id] = message
        if not utterances:
            raise InputError(
                f"{' '.join(str(part.path) for part in parts)}: there is no recording."
            )
        super().__init__((utterances[key] for key in sorted(utterances)), one_speaker)
        self._transcript_errors = transcript_errors
        self._directory = parts[0].directory

    def read_waveform(self, utterance: Utterance) -> Waveform:
        waveform, _ = read_waveform(utterance, self._directory)
        return waveform

    def _get_audio_path(self, utterance: Utterance) -> Path:
        return self._directory / utterance.audio

    def _match_transcripts(self, text: Transcripts) -> Mapping[str, str]:
        if len(self.utterances) > 1 and not isinstance(text, Mapping):
            raise InputError(
                f"text: the files have {len(self.utterances)} utterances. Pass a dict from "
                "utterance id to transcript."
            )
        return super()._match_transcripts(text)

    def _measure_durations(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        config = CorpusConfig(format="folder", path=str(self._directory), source="audio")
        measurement = measure_utterances(utterances, config)
        for utterance_id, (_, message) in measurement.rejected.items():
            self.errors[utterance_id] = message
        return measurement.accepted


class ArrayInput(AudioInput):
    """Arrays of [samples] or [samples, channels], in their given order. Each is one speaker.

    Floats have a full scale of 1, and `int16` and `int32` that of their type.
    """

    def __init__(self, arrays: Mapping[str, Any], sample_rate: float, one_speaker: bool) -> None:
        is_number = isinstance(sample_rate, Real)
        if not is_number or not _MIN_SAMPLE_RATE <= sample_rate < np.inf:
            raise InputError(
                f"sample_rate: expected a number of Hz from {_MIN_SAMPLE_RATE}, such as 16000, "
                f"got {sample_rate!r}."
            )
        self._sample_rate = sample_rate
        self._arrays = {key: _validate_array(key, array) for key, array in arrays.items()}
        utterances = (Utterance(key, key, "test", audio=f"array {key!r}") for key in arrays)
        super().__init__(utterances, one_speaker)

    def read_waveform(self, utterance: Utterance) -> Waveform:
        array = self._arrays[utterance.id]
        samples = array.astype(np.float32)
        if array.dtype == np.int32 and 0 < np.abs(samples).max() <= _INT16_FULL_SCALE:
            raise InputError(
                f"{utterance.audio}: its int32 samples are within the 16-bit range, which on "
                "int32's full scale is silence. Convert them to int16."
            )
        if array.dtype.kind == "i":
            samples *= _INT16_FULL_SCALE / -np.iinfo(array.dtype).min
        else:
            peak = np.abs(samples).max()
            if not np.isfinite(peak):
                raise InputError(f"{utterance.audio}: some samples are NaN or infinite.")
            if peak > _MAX_FLOAT_AMPLITUDE:
                raise InputError(
                    f"{utterance.audio}: expected float samples from -1 to 1, got a peak of "
                    f"{peak:g}. Divide them by their full scale, or pass integers."
                )
            samples *= _INT16_FULL_SCALE
        if samples.ndim == 2:
            samples = samples.mean(axis=1)
        return Waveform(samples, self._sample_rate)

    def _get_audio_path(self, utterance: Utterance) -> None:
        return None

    def _measure_durations(self, utterances: Sequence[Utterance]) -> list[Utterance]:
        measured = []
        for utterance in utterances:
            duration = len(self._arrays[utterance.id]) / self._sample_rate
            if not duration:
                self.errors[utterance.id] = f"{utterance.audio} has no samples."
                continue
            header = AudioHeader(round(self._sample_rate), 1, duration)
            try:
                measured.append(measure_utterance(utterance, header))
            except InputError as error:
                self.errors[utterance.id] = str(error)
        return measured


def _validate_array(utterance_id: str, samples: Any) -> Array:
    if not isinstance(utterance_id, str):
        raise InputError(f"audio: expected a string as utterance id, got {utterance_id!r}.")
    if not _is_array(samples):
        raise InputError(
            f"audio: expected an array for {utterance_id!r}, got a {type(samples).__name__}. "
            "Pass either arrays or paths."
        )
    if hasattr(samples, "detach"):  # A torch tensor may have gradients, a device or bfloat16.
        samples = samples.detach().cpu()
        if samples.is_floating_point():
            samples = samples.float()
    array = np.asarray(samples)
    if array.ndim == 2 and len(array) == 1:  # Mono, as torchaudio loads it.
        array = array[0]
    if array.dtype.kind != "f" and array.dtype not in (np.int16, np.int32):
        raise InputError(
            f"array {utterance_id!r}: expected floats, int16 or int32, got {array.dtype}."
        )
    has_channels = array.ndim == 2 and 1 <= array.shape[1] <= _MAX_CHANNEL_COUNT
    if array.ndim != 1 and not has_channels:
        raise InputError(
            f"array {utterance_id!r}: expected the shape [samples] or [samples, channels], got "
            f"{list(array.shape)}. Transpose an array of [channels, samples]."
        )
    return array


def _is_array(value: object) -> bool:
    """Return whether `value` is a NumPy array or converts to one, as a torch tensor does."""
    return hasattr(value, "__array__")


def open_audio_input(
    audio: Audio, sample_rate: float | None, layout: str | None, one_speaker: bool
) -> AudioInput:
    """Interpret the `audio` argument of an inference call.

    Arrays without ids are numbered from "0".
    """
    arrays: Mapping[str, Any]
    if isinstance(audio, Mapping):
        arrays = audio
    else:
        is_single = isinstance(audio, str | os.PathLike) or _is_array(audio)
        if not is_single and not isinstance(audio, Iterable):
            raise InputError(f"audio: expected paths or arrays, got {audio!r}.")
        items: list[Any] = [audio] if is_single else list(cast(Iterable[Any], audio))
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            if sample_rate is not None:
                raise InputError("sample_rate: it applies only to arrays. Omit it for files.")
            return FileInput([Path(item) for item in items], layout, one_speaker)
        arrays = {str(index): item for index, item in enumerate(items)}
    if not arrays:
        raise InputError("audio: expected at least one path or array, got none.")
    if sample_rate is None:
        raise InputError("sample_rate: arrays need their rate in Hz, as in sample_rate=16000.")
    if layout is not None:
        raise InputError("layout: it applies only to files. Omit it for arrays.")
    return ArrayInput(arrays, sample_rate, one_speaker)
