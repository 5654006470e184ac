"""Splits off missing dev and test sets, and detects audio that train and test share."""

import math
import os
from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from senone.config.corpus import CorpusConfig
from senone.corpus.utterance import Utterance
from senone.utils.errors import InputError
from senone.utils.seeding import shuffle_keys

PREDEFINED_SET_ORIGIN = "from the corpus"  # Set origins are stored in audit.json.

_MIN_SPEAKERS_FOR_SPEAKER_SPLIT = 5
_MAX_HELD_OUT_UTTERANCES = 3000  # More would slow all decoding, for little gain in precision.
_MAX_SEGMENT_OVERLAP_SECONDS = 0.5  # Consecutive padded segments may overlap by this much.
_REPARTITION_SETS = ("train", "test", "dev")
_REPARTITION_BOUNDARIES = (0.7, 0.9)  # Cumulative fractions of the utterances.


class _Interval(NamedTuple):
    start: float
    end: float
    utterance_id: str


def create_missing_sets(
    utterances: dict[str, Utterance], unscorable_ids: Container[str], config: CorpusConfig
) -> dict[str, str]:
    """Move training utterances into the missing sets in place, and return each set's origin.

    Those in `unscorable_ids` stay in train, unless `config.repartition` is set.
    """
    origin = PREDEFINED_SET_ORIGIN
    if config.repartition:
        _repartition_utterances(utterances, config.split_seed)
        origin = "cut from all sets by utterance"
    origins = {utterance.set: origin for utterance in utterances.values()}
    train_speakers = {
        utterance.speaker for utterance in utterances.values() if utterance.set == "train"
    }
    by_speaker = len(train_speakers) >= _MIN_SPEAKERS_FOR_SPEAKER_SPLIT
    for set_name in ("test", "dev"):
        if set_name in origins:
            continue
        train_set = [utterance for utterance in utterances.values() if utterance.set == "train"]
        candidates = [utterance for utterance in train_set if utterance.id not in unscorable_ids]
        if candidates and len(train_set) >= 2:
            held_out_ids, unit = _select_held_out(candidates, config, by_speaker)
            for utterance_id in held_out_ids:
                utterances[utterance_id] = utterances[utterance_id]._replace(set=set_name)
            origins[set_name] = f"cut from train by {unit}"
        elif config.requires_all_sets:
            raise InputError(
                f"The corpus has too few utterances to split off a {set_name} set: train has "
                f"{len(train_set)}, of which {len(candidates)} can be scored. Add more."
            )
    return origins


def _repartition_utterances(utterances: dict[str, Utterance], seed: int) -> None:
    shuffled_ids = shuffle_keys(utterances, seed)
    boundaries = [round(fraction * len(shuffled_ids)) for fraction in _REPARTITION_BOUNDARIES]
    for index, utterance_id in enumerate(shuffled_ids):
        set_name = _REPARTITION_SETS[bisect(boundaries, index)]
        utterances[utterance_id] = utterances[utterance_id]._replace(set=set_name)


def _select_held_out(
    candidates: Sequence[Utterance], config: CorpusConfig, by_speaker: bool
) -> tuple[list[str], str]:
    """Return about `held_out_fraction` of the ids, and the unit: "speaker" or "utterance".

    With `by_speaker`, whole speakers are selected if they reach half of the target count.
    """
    target_count = max(round(config.held_out_fraction * len(candidates)), 1)
    target_count = min(target_count, _MAX_HELD_OUT_UTTERANCES)
    if by_speaker:
        ids_by_speaker = defaultdict(list)
        for utterance in candidates:
            ids_by_speaker[utterance.speaker].append(utterance.id)
        # A speaker who would remove too much of the training set stays in it.
        max_count = min(3 * target_count, len(candidates) - 1)
        held_out_ids: list[str] = []
        for speaker in shuffle_keys(ids_by_speaker, config.split_seed):
            if len(held_out_ids) >= target_count:
                break
            if len(held_out_ids) + len(ids_by_speaker[speaker]) <= max_count:
                held_out_ids += ids_by_speaker[speaker]
        if 2 * len(held_out_ids) >= target_count:
            return held_out_ids, "speaker"
    shuffled_ids = shuffle_keys((utterance.id for utterance in candidates), config.split_seed)
    return shuffled_ids[:target_count], "utterance"


def find_train_test_overlap(utterances: Collection[Utterance]) -> Iterator[tuple[str, str]]:
    """Yield the ids of a training and a test utterance that overlap in one recording's channel."""
    # By audio path and channel, sorted by start.
    test_intervals: dict[str, dict[int | None, list[_Interval]]] = defaultdict(dict)
    test_set = (utterance for utterance in utterances if utterance.set == "test")
    for utterance in sorted(test_set, key=_get_unpadded_interval):
        if utterance.audio:
            by_channel = test_intervals[os.path.normpath(utterance.audio)]
            by_channel.setdefault(utterance.channel, []).append(_get_unpadded_interval(utterance))
    # For each interval, the latest end up to and including it, and that end's utterance id.
    latest_ends = {
        (audio, channel): list(accumulate(((end, test_id) for _, end, test_id in intervals), max))
        for audio, by_channel in test_intervals.items()
        for channel, intervals in by_channel.items()
    }
    for utterance in utterances:
        if utterance.set != "train":
            continue
        audio = os.path.normpath(utterance.audio)
        for channel, intervals in test_intervals.get(audio, {}).items():
            if channel != utterance.channel and None not in (channel, utterance.channel):
                continue
            start, end, _ = _get_unpadded_interval(utterance)
            started_count = bisect_left(intervals, (end,))
            if started_count:
                latest_end, test_id = latest_ends[audio, channel][started_count - 1]
                if latest_end > start:
                    yield utterance.id, test_id


def _get_unpadded_interval(utterance: Utterance) -> _Interval:
    """Return the interval in the recording, less the overlap that is tolerated at each end."""
    start = utterance.start * utterance.speed
    end = math.inf if utterance.end is None else utterance.end * utterance.speed
    margin = min(_MAX_SEGMENT_OVERLAP_SECONDS, (end - start) / 2) / 2
    return _Interval(start + margin, end - margin, utterance.id)
