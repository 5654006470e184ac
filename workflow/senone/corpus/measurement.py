"""Sets each utterance's end from its audio header, or from its precomputed features."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from senone.audio.reader import AudioHeader, read_audio_header
from senone.config.corpus import CorpusConfig
from senone.corpus.listing import CorpusListing
from senone.corpus.parts import get_audio_directory
from senone.corpus.precomputed import open_precomputed_features
from senone.corpus.sharding import SpeakerGrouper
from senone.corpus.utterance import (
    SETS,
    UTTERANCE_COLUMNS,
    Utterance,
    UtteranceError,
    stream_utterances,
    write_utterances,
)
from senone.formats import PathLike, open_tsv_writer, read_tsv, write_tsv
from senone.utils.errors import InputError

MAX_UTTERANCE_HOURS = 6
_MIN_UTTERANCE_SECONDS = 0.05
_MAX_OVERSHOOT_SECONDS = 0.5  # Kaldi also clamps a segment's end by up to this much.
_END_ROUNDING_SECONDS = 0.01
_MAX_DEFAULT_SAMPLE_RATE = 16000
# Beyond this many recordings, segments with a given end are checked only by the feature jobs.
_MAX_HEADER_READS = 10_000


class UnusableUtteranceError(InputError):
    """An error that rejects one utterance. `kind` is its category in problems.tsv."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def get_problem_kind(error: InputError) -> str:
    return error.kind if isinstance(error, UnusableUtteranceError) else "unreadable"


class MeasurementResult(NamedTuple):
    accepted: list[Utterance]
    rejected: dict[str, UtteranceError]  # By utterance id.
    # The content of audio.json: the default `sample_rate`, or the `stored` features' metadata.
    audio_summary: dict[str, Any]


def measure_utterances(
    utterances: Iterable[Utterance],
    config: CorpusConfig,
    on_accept: Callable[[Utterance], object] | None = None,
) -> MeasurementResult:
    """Set each utterance's `end`, and reject those whose audio or features are unusable.

    If `on_accept` is given, it receives the usable utterances, and `accepted` stays empty.
    """
    accepted: list[Utterance] = []
    rejected: dict[str, UtteranceError] = {}
    measurer: _AudioMeasurer | _FeatureMeasurer
    if config.has_stored_features:
        utterances = list(utterances)
        measurer = _FeatureMeasurer(utterances, config)
    else:
        measurer = _AudioMeasurer(get_audio_directory(config))
    on_accept = on_accept or accepted.append
    for utterance in utterances:
        try:
            measured_utterance = measurer.measure_end(utterance)
        except InputError as error:
            rejected[utterance.id] = UtteranceError(get_problem_kind(error), str(error))
        else:
            on_accept(measured_utterance)
    return MeasurementResult(accepted, rejected, measurer.build_summary())


def write_audio_table(
    path: PathLike, listing: CorpusListing, config: CorpusConfig
) -> MeasurementResult:
    """Measure the utterances of `listing`, and write the usable ones with their speaker groups.

    They are streamed through a temporary table, so the result's `accepted` is empty.
    """
    grouper = SpeakerGrouper()
    ungrouped_path = listing.get_table_path("measured")
    with open_tsv_writer(ungrouped_path, UTTERANCE_COLUMNS) as write_row:

        def record_utterance(utterance: Utterance) -> None:
            write_row(*utterance)
            grouper.add_utterance(utterance)

        result = measure_utterances(listing.iter_valid_utterances(), config, record_utterance)
    write_utterances(path, grouper.assign_groups(stream_utterances(ungrouped_path)))
    ungrouped_path.unlink()
    return result


def write_utterance_errors(path: PathLike, errors: Mapping[str, UtteranceError]) -> None:
    rows = ((utterance_id, error.kind, error.message) for utterance_id, error in errors.items())
    write_tsv(path, ["id", "kind", "reason"], rows)


def read_utterance_errors(path: PathLike) -> dict[str, UtteranceError]:
    return {row["id"]: UtteranceError(row["kind"], row["reason"]) for row in read_tsv(path)}


def measure_utterance(utterance: Utterance, header: AudioHeader) -> Utterance:
    """Return `utterance` with its `end` set, or raise `UnusableUtteranceError`.

    An end that is slightly too late, or that is the recording's rounded duration, becomes the
    recording's end.
    """
    recording_seconds = header.duration_seconds / utterance.speed
    if (utterance.channel or 0) >= header.channel_count:
        raise UnusableUtteranceError(
            "channel",
            f"{utterance.audio} has no channel {utterance.channel}. Channels are numbered from "
            f"0, and its last is {header.channel_count - 1}.",
        )
    if not recording_seconds:
        raise UnusableUtteranceError(
            "empty", f"{utterance.audio} has no samples. Restore the file."
        )
    latest_time = max(utterance.start, utterance.end or 0)
    if latest_time > recording_seconds + _MAX_OVERSHOOT_SECONDS:
        raise UnusableUtteranceError(
            "past the end",
            f"{utterance.audio} ends at {recording_seconds:g} s, but the segment extends to "
            f"{latest_time:g} s. Correct its start and end.",
        )
    tolerance = 0 if utterance.start else _END_ROUNDING_SECONDS
    if utterance.end is None or utterance.end > recording_seconds - tolerance:
        utterance = utterance._replace(end=recording_seconds)
    _check_duration(utterance)
    return utterance


def _check_duration(utterance: Utterance) -> None:
    if _MIN_UTTERANCE_SECONDS <= utterance.duration <= 3600 * MAX_UTTERANCE_HOURS:
        return
    segment = f"{utterance.audio} from {utterance.start:g} to {utterance.end:g} s"
    if utterance.duration < _MIN_UTTERANCE_SECONDS:
        raise UnusableUtteranceError(
            "empty", f"{segment} is under {_MIN_UTTERANCE_SECONDS} s long."
        )
    raise UnusableUtteranceError(
        "too long", f"{segment} is over {MAX_UTTERANCE_HOURS} hours long. Split it into segments."
    )


class _AudioMeasurer:
    """Measures utterances from audio headers, and counts each set's sample rates."""

    def __init__(self, audio_directory: Path) -> None:
        self._audio_directory = audio_directory
        self._read_header = lru_cache(_MAX_HEADER_READS)(read_audio_header)
        self._is_within_read_limit = True
        self._sample_rate_counts = {set_name: Counter[int]() for set_name in SETS}

    def measure_end(self, utterance: Utterance) -> Utterance:
        sample_rate_counts = self._sample_rate_counts[utterance.set]
        if not self._is_within_read_limit and utterance.end is not None and sample_rate_counts:
            _check_duration(utterance)
            return utterance
        self._is_within_read_limit = self._read_header.cache_info().misses < _MAX_HEADER_READS
        header = self._read_header(utterance.get_audio_source(self._audio_directory))
        utterance = measure_utterance(utterance, header)
        sample_rate_counts[header.sample_rate] += 1
        return utterance

    def build_summary(self) -> dict[str, Any]:
        """Choose the most common sample rate of the first set that has audio, up to 16 kHz."""
        sample_rate = _MAX_DEFAULT_SAMPLE_RATE
        if counts := next(filter(None, self._sample_rate_counts.values()), None):
            most_common_rate, _ = counts.most_common(1)[0]
            sample_rate = min(most_common_rate, _MAX_DEFAULT_SAMPLE_RATE)
        # At a multiple of 100 Hz, a 10 ms frame shift is a whole number of samples.
        return {"sample_rate": sample_rate // 100 * 100}


class _FeatureMeasurer:
    """Measures utterances by the frame counts of their precomputed features."""

    def __init__(self, utterances: Iterable[Utterance], config: CorpusConfig) -> None:
        self._features = open_precomputed_features(utterances, config)

    def measure_end(self, utterance: Utterance) -> Utterance:
        frame_count = self._features.rows(utterance.id)
        if not frame_count:
            raise UnusableUtteranceError("empty", f"{utterance.audio} has no frames.")
        duration = frame_count * self._features.metadata["period"]
        return utterance._replace(end=round(utterance.start + duration, 7))

    def build_summary(self) -> dict[str, Any]:
        return {"stored": self._features.metadata}
