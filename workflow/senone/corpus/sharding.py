"""Speaker adaptation groups, and the division of the corpus table into shards of whole groups."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from operator import attrgetter, itemgetter

from senone.corpus.utterance import SETS, Utterance, parse_utterance
from senone.formats import PathLike
from senone.formats.tsv import read_tsv_cells

_TARGET_GROUP_SECONDS = 600


class SpeakerGrouper:
    """Divides each speaker's utterances in each set into groups of up to about ten minutes.

    It takes two passes over the same utterances in the same order, `add_utterance` and then
    `assign_groups`, and so holds none of them in memory.
    """

    def __init__(self, utterances: Iterable[Utterance] = ()) -> None:
        # By set and speaker.
        self._total_seconds: dict[tuple[str, str], float] = defaultdict(float)
        for utterance in utterances:
            self.add_utterance(utterance)

    def add_utterance(self, utterance: Utterance) -> None:
        self._total_seconds[utterance.set, utterance.speaker] += utterance.duration

    def assign_groups(self, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        """Yield `utterances` with `group` set. Groups are numbered by set, then by speaker."""
        keys = sorted(self._total_seconds, key=lambda key: (SETS.index(key[0]), key[1]))
        group_counts = {
            key: math.ceil(self._total_seconds[key] / _TARGET_GROUP_SECONDS) for key in keys
        }
        first_groups = dict(zip(keys, accumulate(group_counts.values(), initial=0), strict=False))
        elapsed_seconds = dict.fromkeys(keys, 0.0)
        for utterance in utterances:
            key = (utterance.set, utterance.speaker)
            duration = utterance.duration
            elapsed_seconds[key] += duration
            midpoint_fraction = (elapsed_seconds[key] - duration / 2) / self._total_seconds[key]
            group = first_groups[key] + int(midpoint_fraction * group_counts[key])
            yield Utterance(*utterance[:-1], group)  # Faster than `_replace`.


def read_shard(path: PathLike, shard_number: int, shard_count: int) -> list[Utterance]:
    """Return the utterances of one shard, sorted by group. `shard_number` counts from 1.

    Each shard has whole groups, and about an equal part of each set's duration.
    """
    group_seconds: dict[tuple[str, str], float] = defaultdict(float)
    for _, _, set_name, _, _, start, end, *_, group in read_tsv_cells(path):
        group_seconds[set_name, group] += float(end) - float(start)
    selected_groups = set()
    ordered_keys = sorted(group_seconds, key=lambda key: int(key[1]))
    for _, key_iterator in groupby(ordered_keys, itemgetter(0)):
        set_keys = list(key_iterator)
        shard_indices = _assign_shards([group_seconds[key] for key in set_keys], shard_count)
        for (_, group), shard_index in zip(set_keys, shard_indices, strict=True):
            if shard_index == shard_number - 1:
                selected_groups.add(group)
    rows = (cells for cells in read_tsv_cells(path) if cells[-1] in selected_groups)
    return sorted(map(parse_utterance, rows), key=attrgetter("group"))


def _assign_shards(durations: Sequence[float], shard_count: int) -> list[int]:
    """Return the shard index of each group's midpoint, for shards of equal duration."""
    total_duration = sum(durations)
    return [
        int((end - duration / 2) / total_duration * shard_count)
        for duration, end in zip(durations, accumulate(durations), strict=True)
    ]


def read_speaker_groups(
    path: PathLike, utterance_ids: Container[str], sets: Container[str] = SETS
) -> list[list[str]]:
    """Return the ids in each group of a corpus table, restricted to `utterance_ids` and `sets`."""
    ids_by_group = defaultdict(list)
    for utterance_id, _, set_name, *_, group in read_tsv_cells(path):
        if utterance_id in utterance_ids and set_name in sets:
            ids_by_group[int(group)].append(utterance_id)
    return [ids_by_group[group] for group in sorted(ids_by_group)]
