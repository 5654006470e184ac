"""Speaker verification trials: their representation, their files, and all-pairs generation."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from senone.corpus import Utterance
from senone.formats import PathLike, load_arrays, open_atomic, save_arrays
from senone.utils.seeding import shuffle_keys
from senone.utils.types import Array, BoolArray, Int32Array

_MAX_TRIAL_COUNT = 4_500_000  # All pairs of 3,000 utterances.
_MAX_RUN_LENGTH = 50  # Utterances of one speaker that stay together, so that groups have targets.
_MIN_GROUP_SIZE = 4 * _MAX_RUN_LENGTH
_WRITE_BATCH_SIZE = 1 << 14
_SCORE_SCALE = 100_000  # Scores are written with five decimals.


class Trials(NamedTuple):
    """Pairs of an enrollment and a test. Each side is an utterance or an enrolled speaker."""

    names: list[str]  # The utterance or speaker id of each side.
    members: list[list[str]]  # The utterance ids of each side.
    pairs: Int32Array  # [trial_count, 2] indices into `names`: the enrollment, then the test.
    target: BoolArray  # [trial_count]: whether both sides have the same speaker.
    speakers: Sequence[str] = ()  # The speaker id of each side.

    @property
    def has_both_classes(self) -> bool:
        return bool(self.target.any() and not self.target.all())

    def save(self, path: PathLike) -> None:
        header = {"names": self.names, "members": self.members, "speakers": self.speakers}
        save_arrays(path, "trials", header, {"pairs": self.pairs, "target": self.target})

    @classmethod
    def load(cls, path: PathLike) -> "Trials":
        header, arrays = load_arrays(path, "trials")
        return cls(
            names=header["names"],
            members=header["members"],
            pairs=arrays["pairs"],
            target=arrays["target"],
            speakers=header.get("speakers", ()),
        )

    def write_scores(self, path: PathLike, scores: Array) -> None:
        """Write lines of `enrollment test score`, with five decimals.

        Formatting each line in Python would take most of the scoring time. The lines are instead
        concatenated from tables of fixed-width byte strings, whose NUL padding is then removed.
        """
        name_table = np.array([f"{name} ".encode() for name in self.names], bytes)
        fraction_table = np.array([b".%05d\n" % n for n in range(_SCORE_SCALE)] + [b"nan\n"])
        with open_atomic(path) as file:
            for start in range(0, len(scores), _WRITE_BATCH_SIZE):
                batch = slice(start, start + _WRITE_BATCH_SIZE)
                enrollment_indices, test_indices = self.pairs[batch].T
                integer_parts, fraction_indices = _split_scores(scores[batch])
                columns = [
                    name_table[enrollment_indices],
                    name_table[test_indices],
                    integer_parts,
                    fraction_table[fraction_indices],
                ]
                file.write(np.rec.fromarrays(columns).tobytes().translate(None, b"\0"))


def _split_scores(scores: Array) -> tuple[Array, Array]:
    """Return each score's signed integer part as bytes, and its five decimals as an integer.

    For NaN, they are b"" and -1.
    """
    fixed_point = np.rint(abs(np.nan_to_num(scores)) * np.float64(_SCORE_SCALE)).astype(np.int64)
    integers, fractions = np.divmod(fixed_point, _SCORE_SCALE)
    unique_integers, table_rows = np.unique(integers, return_inverse=True)
    integer_table = np.array([[b"%d" % n, b"-%d" % n] for n in unique_integers.tolist()])
    integer_parts = integer_table[table_rows, (scores < 0).view(np.int8)]
    is_nan = np.isnan(scores)
    integer_parts[is_nan] = b""
    fractions[is_nan] = -1
    return integer_parts, fractions


def make_all_pair_trials(utterances: Sequence[Utterance]) -> Trials:
    """Pair each utterance with every other one. Above 3,000, pair only within seeded groups."""
    shuffled = _shuffle_speaker_runs(utterances)
    group_size = max(2 * _MAX_TRIAL_COUNT // max(len(shuffled), 1), _MIN_GROUP_SIZE)
    group_count = max(math.ceil(len(shuffled) / group_size), 1)
    groups = np.array_split(np.arange(len(shuffled)), group_count)
    pairs = np.vstack([group[np.column_stack(np.triu_indices(len(group), 1))] for group in groups])
    speakers = [utterance.speaker for utterance in shuffled]
    _, speaker_indices = np.unique(speakers, return_inverse=True)
    return Trials(
        names=[utterance.id for utterance in shuffled],
        members=[[utterance.id] for utterance in shuffled],
        pairs=pairs.astype(np.int32),
        target=speaker_indices[pairs[:, 0]] == speaker_indices[pairs[:, 1]],
        speakers=speakers,
    )


def _shuffle_speaker_runs(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Split each speaker's utterances into runs, and concatenate all runs in a seeded order."""
    sorted_utterances = sorted(utterances, key=lambda utterance: (utterance.speaker, utterance.id))
    runs_by_first_id = {}
    for _, group in groupby(sorted_utterances, key=lambda utterance: utterance.speaker):
        speaker_utterances = list(group)
        for start in range(0, len(speaker_utterances), _MAX_RUN_LENGTH):
            run = speaker_utterances[start : start + _MAX_RUN_LENGTH]
            runs_by_first_id[run[0].id] = run
    shuffled_ids = shuffle_keys(runs_by_first_id, 0)
    return [utterance for key in shuffled_ids for utterance in runs_by_first_id[key]]
