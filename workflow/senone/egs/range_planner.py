"""Sample a speaker system's training chunks, as Kaldi's `allocate_egs.py` does.

Each archive has chunks of one length, and equally many of each speaker.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from senone.config.speaker import MIN_CHUNK_FRAMES, SpeakerChunkConfig
from senone.egs.ranges import Ranges, check_chunk_counts, read_ranges, select_valid_chunks
from senone.egs.speaker_archive import UtteranceCopy
from senone.formats import FrameSource, PathLike
from senone.utils.errors import InputError
from senone.utils.seeding import derive_seed, shuffle_keys

_MAX_AUTO_MIN_FRAMES = 200
_MAX_AUTO_MAX_FRAMES = 400
_MIN_AUTO_ARCHIVES = 24  # So that a small corpus also has many chunk lengths.

_MAX_HELD_OUT_UTTERANCES = 100
_UTTERANCES_PER_HELD_OUT = 25
_MIN_SPEAKER_UTTERANCES_FOR_HELD_OUT = 4
_HELD_OUT_ARCHIVE_COUNT = 3
_MAX_HELD_OUT_ARCHIVE_FRAMES = 100_000


class RangePlan(NamedTuple):
    """The chunks of a speaker system."""

    train: Ranges
    held_out: Ranges  # From other utterances of the same speakers.
    speakers: list[str]  # By label. Empty if the user's files assign the labels.
    skipped: dict[str, str]  # The reason for each copy that is not used.


class _ChunkSampler:
    """Samples chunks from utterances.

    These are sorted by speaker and length, so a speaker's that fit a chunk are one index range.
    """

    def __init__(self, frame_counts: Mapping[UtteranceCopy, int], speakers: Sequence[str]) -> None:
        label_by_speaker = {speaker: label for label, speaker in enumerate(speakers)}
        entries = sorted(
            (label_by_speaker[copy.speaker], frame_count, copy.id)
            for copy, frame_count in frame_counts.items()
        )
        self._speaker_count = len(speakers)
        self._keys = [key for _, _, key in entries]
        self._frame_counts = np.array([frame_count for _, frame_count, _ in entries], np.int64)
        labels = np.array([label for label, _, _ in entries], np.int64)
        self._sort_keys = (labels << 32) + self._frame_counts

    def sample_ranges(
        self, chunk_lengths: Iterable[int], repeat_count: int, max_archive_frames: int, seed: int
    ) -> Ranges:
        """Fill one archive per chunk length, with `repeat_count` chunks of each speaker.

        An archive ends early, with the chunk that exceeds `max_archive_frames`.
        """
        labels = np.arange(self._speaker_count)
        end_indices = np.searchsorted(self._sort_keys, (labels + 1) << 32)
        archives = []
        for archive_index, length in enumerate(chunk_lengths):
            rng = np.random.default_rng(derive_seed(seed, "archive", archive_index))
            start_indices = np.searchsorted(self._sort_keys, (labels << 32) + length)
            eligible_labels = labels[start_indices < end_indices]
            max_chunk_count = max_archive_frames // length + 1
            chunk_labels = rng.permutation(eligible_labels.repeat(repeat_count))[:max_chunk_count]
            utterance_indices = rng.integers(start_indices[chunk_labels], end_indices[chunk_labels])
            start_frames = rng.integers(self._frame_counts[utterance_indices] - length + 1)
            columns = np.broadcast_arrays(
                utterance_indices, archive_index, start_frames, length, chunk_labels, 0
            )
            archives.append(np.column_stack(columns))
        return Ranges(self._keys, np.vstack(archives), self._speaker_count)


def create_range_plan(
    store: FrameSource,
    frame_counts: Mapping[UtteranceCopy, int],
    config: SpeakerChunkConfig | None,
    range_paths: Sequence[PathLike],
    seed: int,
) -> tuple[RangePlan, dict[str, int]]:
    """Sample chunks with `config`, or without one read the user's `range_paths`.

    Returns the plan, with only the chunks that `store` can supply and in shuffled order, and the
    contents of `counts.json`.
    """
    if config is None:
        ranges = read_ranges(range_paths)
        skipped = dict.fromkeys(set(store) - set(ranges.keys), "`ranges` has no line for it.")
        plan = RangePlan(ranges, ranges.select_rows(slice(0)), [], skipped)
    else:
        plan = plan_ranges(frame_counts, config, seed)
    valid_chunks, counts = select_valid_chunks(plan.train, store, seed)
    summary = counts.to_json()
    if config is None:
        check_chunk_counts(counts)
    else:  # Sampling need not select every utterance.
        del summary["errors"]
    silent_ids = (copy.id for copy, frame_count in frame_counts.items() if frame_count == 0)
    skipped = plan.skipped | dict.fromkeys(silent_ids, "has no speech frames.")
    return plan._replace(train=valid_chunks, skipped=skipped), summary


def plan_ranges(
    frame_counts: Mapping[UtteranceCopy, int], config: SpeakerChunkConfig, seed: int
) -> RangePlan:
    """Sample training and held-out chunks. `frame_counts` has each copy's speech frames."""
    min_frames, max_frames = _resolve_chunk_lengths(frame_counts, config)
    usable_counts = {copy: count for copy, count in frame_counts.items() if count >= min_frames}
    usable_speakers = {copy.speaker for copy in usable_counts}
    speakers = sorted(usable_speakers)
    skipped = {}
    for copy in frame_counts.keys() - usable_counts.keys():
        skipped[copy.id] = f"has fewer speech frames than chunks.shortest ({min_frames})."
        if copy.speaker not in usable_speakers:
            skipped[copy.id] += " Its speaker has no longer utterance, and is excluded."

    held_out_ids = _select_held_out_utterances(usable_counts, seed)
    train_counts = {}
    held_out_counts = {}
    for copy, frame_count in usable_counts.items():
        if copy.original_id in held_out_ids:
            held_out_counts[copy] = frame_count
        else:
            train_counts[copy] = frame_count

    archive_count, repeat_count = _resolve_archive_sizes(
        config,
        total_frames=config.coverage * sum(train_counts.values()),
        frames_per_repeat=len(speakers) * (min_frames + max_frames) / 2,
    )
    rng = np.random.default_rng(derive_seed(seed, "lengths"))
    train_lengths = rng.integers(min_frames, max_frames + 1, archive_count)
    held_out_lengths = np.geomspace(min_frames, max_frames, _HELD_OUT_ARCHIVE_COUNT).round()
    train_ranges = _ChunkSampler(train_counts, speakers).sample_ranges(
        train_lengths.tolist(), repeat_count, config.max_archive_frames, seed
    )
    held_out_ranges = _ChunkSampler(held_out_counts, speakers).sample_ranges(
        held_out_lengths.astype(np.int64).tolist(), 1, _MAX_HELD_OUT_ARCHIVE_FRAMES, seed
    )
    return RangePlan(train_ranges, held_out_ranges, speakers, skipped)


def _resolve_chunk_lengths(
    frame_counts: Mapping[UtteranceCopy, int], config: SpeakerChunkConfig
) -> tuple[int, int]:
    """Return the minimum and the maximum chunk length. At least two speakers reach the maximum."""
    nonzero_counts = [count for count in frame_counts.values() if count]
    tenth_percentile, median = map(int, np.percentile(nonzero_counts or [0], [10, 50]))
    min_frames = config.min_frames
    max_frames = config.max_frames
    if min_frames == "auto":
        min_frames = min(tenth_percentile, median // 2 + 1, _MAX_AUTO_MIN_FRAMES)
        min_frames = max(min_frames, MIN_CHUNK_FRAMES)
        if max_frames != "auto":
            min_frames = min(min_frames, max_frames)
    if max_frames == "auto":
        max_frames = max(min(median, _MAX_AUTO_MAX_FRAMES), min_frames)

    longest_by_speaker: dict[str, int] = {}
    for copy, frame_count in frame_counts.items():
        longest_by_speaker[copy.speaker] = max(longest_by_speaker.get(copy.speaker, 0), frame_count)
    second_longest = sorted([0, 0, *longest_by_speaker.values()])[-2]
    if second_longest < min_frames:
        raise InputError(
            f"Fewer than two speakers have an utterance with chunks.shortest ({min_frames}) speech "
            f"frames; the second longest has {second_longest}. Lower chunks.shortest, provide "
            "longer recordings, or for very quiet recordings lower speech.threshold."
        )
    return min_frames, min(max_frames, second_longest)


def _resolve_archive_sizes(
    config: SpeakerChunkConfig, total_frames: float, frames_per_repeat: float
) -> tuple[int, int]:
    """Return the archive count and the repeat count. `auto` values aim at `total_frames`.

    `frames_per_repeat` is the mean total length of one chunk per speaker.
    """
    archive_count = config.archive_count
    repeat_count = config.repeat_count
    if repeat_count == "auto":
        if archive_count == "auto":
            expected_archives = max(_MIN_AUTO_ARCHIVES, total_frames / config.max_archive_frames)
        else:
            expected_archives = archive_count
        repeat_count = max(round(total_frames / expected_archives / frames_per_repeat), 1)
    if archive_count == "auto":
        archive_frames = min(repeat_count * frames_per_repeat, config.max_archive_frames)
        archive_count = math.ceil(total_frames / archive_frames)
    return archive_count, repeat_count


def _select_held_out_utterances(copies: Iterable[UtteranceCopy], seed: int) -> set[str]:
    """Return original ids: at most one per speaker, and none of a speaker with few utterances."""
    copies = sorted(copies, reverse=True)
    speaker_utterance_pairs = {(copy.speaker, copy.original_id) for copy in copies}
    utterance_counts = Counter(speaker for speaker, _ in speaker_utterance_pairs)
    required_ids = {
        copy.original_id
        for copy in copies
        if utterance_counts[copy.speaker] < _MIN_SPEAKER_UTTERANCES_FOR_HELD_OUT
    }
    # In descending order, an utterance's unperturbed copy comes last and determines its speaker.
    speaker_by_utterance = {copy.original_id: copy.speaker for copy in copies}
    candidate_ids = shuffle_keys(speaker_by_utterance.keys() - required_ids, seed)
    utterance_by_speaker = {speaker_by_utterance[key]: key for key in candidate_ids}
    held_out_count = min(
        _MAX_HELD_OUT_UTTERANCES, len(speaker_by_utterance) // _UTTERANCES_PER_HELD_OUT
    )
    return set(list(utterance_by_speaker.values())[:held_out_count])
