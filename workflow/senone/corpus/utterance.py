"""The utterance record, and the TSV files that store utterances and transcripts."""

import heapq
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from senone.config.features import SPECTRAL_FRAME_LENGTH_MS, SPECTRAL_FRAME_SHIFT_MS
from senone.formats import PathLike, write_tsv
from senone.formats.binary import ShellCommand
from senone.formats.tsv import read_tsv_cells

SETS = ("train", "dev", "test")
SET_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# The stored column names, in the order of `Utterance`'s fields.
UTTERANCE_COLUMNS = (
    *("id", "speaker", "set", "audio", "channel", "start", "end", "text"),
    *("recording", "speed", "group"),
)
TRANSCRIPT_COLUMNS = ("id", "text")
MISSING_TRANSCRIPT_MESSAGE = "The utterance has no transcript. Add one."

_ADDED_COLUMN_DEFAULTS = ("", "1", "0")  # Older tables lack `recording`, `speed` and `group`.


class Utterance(NamedTuple):
    """One row of the corpus table. Times are in seconds."""

    id: str
    speaker: str
    set: str
    # An audio file, a shell command that ends in `|`, or the location of precomputed features.
    # A path is absolute or relative to the corpus directory, so that the corpus can be moved.
    audio: str
    channel: int | None = None  # Zero-based. None averages all channels.
    start: float = 0.0
    end: float | None = None  # None is the end of the recording.
    text: str = ""
    recording: str = ""  # The recording id, if the corpus has one.
    speed: float = 1.0  # The speed perturbation factor. `start` and `end` apply after it.
    group: int = 0  # The speaker adaptation group, which is never split between shards.

    @property
    def is_command(self) -> bool:
        return self.audio.endswith("|")

    @property
    def duration(self) -> float:
        """The length in seconds. It requires `end`, which `measure_utterance` sets."""
        if self.end is None:
            raise ValueError(f"utterance {self.id!r} has not been measured: `end` is None")
        return self.end - self.start

    @property
    def recording_interval(self) -> tuple[float, float]:
        """The start and end before speed perturbation, rounded to 0.1 ms."""
        end = self.start + self.duration
        return round(self.start * self.speed, 4), round(end * self.speed, 4)

    def get_audio_source(self, audio_directory: Path) -> str:
        """Return the path or the `ShellCommand` from which to read the audio."""
        if self.is_command:
            return ShellCommand(self.audio[:-1])
        return os.path.join(audio_directory, self.audio)

    def count_frames(self, precomputed_frame_shift: float | None) -> int:
        """Return the frame count. `precomputed_frame_shift` is None if the corpus has audio."""
        if precomputed_frame_shift:
            return round(self.duration / precomputed_frame_shift)
        frames_per_second = 1000 / SPECTRAL_FRAME_SHIFT_MS
        overlap_frames = SPECTRAL_FRAME_LENGTH_MS / SPECTRAL_FRAME_SHIFT_MS - 1
        return int(frames_per_second * self.duration - overlap_frames + 1e-6)


class UtteranceError(NamedTuple):
    """Why an utterance is unusable. `kind` is a value of that column in problems.tsv."""

    kind: str
    message: str


class CorpusEntry(NamedTuple):
    """What a reader yields. The utterance's id or speaker is empty if the corpus gives none."""

    source_location: str  # The file and line that define the utterance.
    utterance: Utterance
    error: UtteranceError | None = None  # An error that leaves the other utterances usable.


MISSING_TRANSCRIPT_ERROR = UtteranceError("no transcript", MISSING_TRANSCRIPT_MESSAGE)


def write_utterances(path: PathLike, utterances: Iterable[Utterance]) -> None:
    write_tsv(path, UTTERANCE_COLUMNS, utterances)


def stream_utterances(path: PathLike) -> Iterator[Utterance]:
    return map(parse_utterance, read_tsv_cells(path))


def read_utterances(path: PathLike) -> list[Utterance]:
    return list(stream_utterances(path))


def parse_utterance(cells: Sequence[str]) -> Utterance:
    """Convert a stored row, whose cells are in the order of `UTTERANCE_COLUMNS`."""
    utterance_id, speaker, set_name, audio, channel, start, end, text, *added_cells = cells
    recording, speed, group = *added_cells, *_ADDED_COLUMN_DEFAULTS[len(added_cells) :]
    return Utterance(
        utterance_id,
        speaker,
        set_name,
        audio,
        int(channel) if channel else None,
        float(start),
        float(end) if end else None,
        text,
        recording,
        float(speed),
        int(group),
    )


def read_transcripts(*paths: PathLike, keys: Container[str] | None = None) -> dict[str, list[str]]:
    """Return the words of each utterance in transcript tables, or only of the ids in `keys`."""
    interned_words: dict[str, str] = {}  # Each distinct word is stored once.
    return {
        utterance_id: [interned_words.setdefault(word, word) for word in text.split()]
        for utterance_id, text in read_tsv_cells(*paths)
        if keys is None or utterance_id in keys
    }


def count_transcript_tokens(path: PathLike) -> Counter[str]:
    """Count the tokens of a transcript table, before any normalization."""
    return Counter(token for _, text in read_tsv_cells(path) for token in text.split())


def stream_with_text(path: PathLike, transcript_paths: Sequence[PathLike]) -> Iterator[Utterance]:
    """Yield the utterances in `path`, with their text from `transcript_paths`.

    All files must be sorted by id. This is a merge join, which holds none of them in memory.
    """
    transcripts = heapq.merge(*map(read_tsv_cells, transcript_paths))
    transcript_id = ""
    text = ""
    for utterance in stream_utterances(path):
        while transcript_id < utterance.id:
            transcript_id, text = next(transcripts, (utterance.id, ""))
        yield utterance._replace(text=text) if transcript_id == utterance.id else utterance
