"""`format: kaldi`: Kaldi data directories, with audio or with precomputed features."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from senone.config.corpus import CorpusConfig
from senone.corpus.readers.wav_scp import Recording, parse_wav_scp_command
from senone.corpus.utterance import (
    MISSING_TRANSCRIPT_ERROR,
    SET_ALIASES,
    CorpusEntry,
    Utterance,
    UtteranceError,
)
from senone.formats import PathLike, read_lines
from senone.formats.frame_source import TableEntry, make_path_resolver, require_unique_keys
from senone.formats.kaldi.tables import (
    list_search_directories,
    make_command_location,
    read_script,
    read_table_entries,
    read_unique_table_entries,
)
from senone.utils.errors import InputError, InputErrorCollector

_DEFAULT_FRAME_SHIFT = 0.01  # Kaldi's, for a data directory without a frame_shift file.
_MISSING_DATA_ERROR = UtteranceError(
    "listing", "The corpus lists no audio or features for this utterance."
)
_Segments = dict[str, tuple[str, Utterance]]  # By id: the source location and the utterance.


def find_data_directories(path: Path) -> list[tuple[str, Path]]:
    """Return each set's name and data directory. A single data directory is the training set."""
    if _is_data_directory(path):
        return [("train", path)]
    for parent in (path, path / "data"):
        directories = [
            (SET_ALIASES[child.name.lower()], child)
            for child in sorted(parent.glob("*"))
            if child.name.lower() in SET_ALIASES and _is_data_directory(child)
        ]
        if directories:
            return directories
    raise InputError(
        f"{path}: there is no wav.scp or feats.scp, here or in train/. Set corpus.path to a data "
        "directory, or to the directory that contains train/, dev/ and test/."
    )


def _is_data_directory(path: Path) -> bool:
    return (path / "wav.scp").exists() or (path / "feats.scp").exists()


def read_frame_shift(directories: Iterable[Path]) -> float:
    """Return the frame shift in seconds, which must be equal in all data `directories`."""
    first_directory, *other_directories = directories
    expected_shift = _read_frame_shift_file(first_directory / "frame_shift")
    for directory in other_directories:
        frame_shift = _read_frame_shift_file(directory / "frame_shift")
        if frame_shift != expected_shift:
            raise InputError(
                f"{directory} differs from {first_directory} in its frame shift: {frame_shift} s, "
                f"not {expected_shift} s. Extract all features with the same settings."
            )
    return expected_shift


def _read_frame_shift_file(path: Path) -> float:
    if not path.exists():
        return _DEFAULT_FRAME_SHIFT
    text = "".join(line for _, line in read_lines(path))
    frame_shift = _parse_seconds(text, str(path))
    if not 0 < frame_shift <= 1:
        raise InputError(
            f"{path}: found {text!r}. Write the frame shift in seconds, above 0 and at most 1, "
            "such as 0.01."
        )
    return frame_shift


def read_utt2spk(path: PathLike) -> dict[str, str]:
    """Return the speaker of each utterance id in a file of `utterance speaker` lines."""
    speakers = {}
    for source_location, utterance_id, speaker in read_unique_table_entries(path):
        if not speaker:
            raise InputError(f"{source_location}: write the utterance id, then its speaker.")
        speakers[utterance_id] = speaker
    return speakers


def read_kaldi(path: Path, config: CorpusConfig) -> Iterator[CorpusEntry]:
    """Read one data directory, or a directory with one for each set."""
    input_errors = InputErrorCollector()
    for set_name, directory in find_data_directories(path):
        reader = _DataDirectoryReader(directory, path, config, input_errors)
        yield from reader.read_entries(set_name)
    input_errors.raise_if_any()


class _DataDirectoryReader:
    """Joins the tables of one data directory. Relative paths start at `corpus_root` first."""

    def __init__(
        self,
        directory: Path,
        corpus_root: Path,
        config: CorpusConfig,
        input_errors: InputErrorCollector,
    ) -> None:
        self._directory = directory
        self._corpus_root = corpus_root
        self._config = config
        self._input_errors = input_errors
        # By utterance or recording id, for each id that one table gives two different values.
        self._duplicate_errors: dict[str, UtteranceError] = {}

    def read_entries(self, set_name: str) -> Iterator[CorpusEntry]:
        if self._config.has_stored_features:
            segments = self._read_feature_segments()
        else:
            segments = self._read_audio_segments()
        speakers = self._read_speakers()
        transcripts = self._read_table("text")
        for utterance_id in sorted(transcripts.keys() - segments.keys()):
            source_location = transcripts[utterance_id].source_location
            segments[utterance_id] = (source_location, Utterance(utterance_id, "", "", ""))
        duplicate_errors = self._duplicate_errors
        for utterance_id, (source_location, utterance) in segments.items():
            error = duplicate_errors.get(utterance_id) or duplicate_errors.get(utterance.recording)
            if not utterance.audio:
                error = _MISSING_DATA_ERROR
            elif speakers and utterance_id not in speakers:
                self._input_errors.add_error(
                    f"{source_location}: {self._directory / 'utt2spk'} gives {utterance_id!r} no "
                    "speaker. Add one."
                )
            elif transcripts and utterance_id not in transcripts:
                error = MISSING_TRANSCRIPT_ERROR
            text = transcripts[utterance_id].value if utterance_id in transcripts else ""
            speaker = speakers.get(utterance_id, "")
            utterance = utterance._replace(speaker=speaker, set=set_name, text=text)
            yield CorpusEntry(source_location, utterance, error)

    def _read_table(self, file_name: str) -> dict[str, TableEntry]:
        """Return the first entry for each key, or no entries if the file does not exist."""
        path = self._directory / file_name
        if not path.exists():
            return {}
        table: dict[str, TableEntry] = {}
        for entry in read_table_entries(path):
            first_entry = table.setdefault(entry.key, entry)
            if first_entry.value != entry.value:
                self._duplicate_errors[entry.key] = UtteranceError(
                    "duplicate",
                    f"The id {entry.key!r} is at {first_entry.source_location} and also at "
                    f"{entry.source_location}. Remove one.",
                )
        if not table:
            raise InputError(f"{path}: the file is empty. Regenerate or remove it.")
        return table

    def _read_speakers(self) -> dict[str, str]:
        """Return each utterance's speaker from utt2spk, or else from spk2utt."""
        entries: Iterable[TableEntry] = self._read_table("utt2spk").values()
        if not entries and (spk2utt := self._read_table("spk2utt")):
            inverted_entries = (
                TableEntry(source_location, utterance_id, speaker)
                for source_location, speaker, utterance_ids in spk2utt.values()
                for utterance_id in utterance_ids.split()
            )
            entries = require_unique_keys(inverted_entries, self._directory / "spk2utt")
        return {entry.key: entry.value for entry in entries if entry.value}

    def _read_feature_segments(self) -> _Segments:
        """Return the utterances of feats.scp, with their start times from any segments file."""
        audio_segments = self._read_segments_file()
        entries = read_script(
            self._directory / "feats.scp",
            [self._corpus_root],
            allow_commands=self._config.allow_commands,
        )
        segments = {}
        for source_location, utterance_id, feature_location in entries:
            if utterance_id in audio_segments:
                _, utterance = audio_segments[utterance_id]
                utterance = utterance._replace(audio=feature_location, channel=None, end=None)
            else:
                utterance = Utterance(utterance_id, "", "", feature_location)
            segments[utterance_id] = (source_location, utterance)
        return segments

    def _read_audio_segments(self) -> _Segments:
        """Return the utterances of the segments file, or else one for each recording."""
        recordings = self._read_recordings()
        if (self._directory / "segments").exists():
            segments = self._read_segments_file()
        else:
            segments = {
                key: (source_location, Utterance(key, "", "", "", recording=key))
                for key, (source_location, _) in recordings.items()
            }
        missing_recording = ("", Recording(""))
        for utterance_id, (source_location, utterance) in segments.items():
            _, recording = recordings.get(utterance.recording, missing_recording)
            # If a command selects or mixes channels, a segment's channel 0 is its output.
            channel = utterance.channel or recording.channel
            segments[utterance_id] = (
                source_location,
                utterance._replace(audio=recording.path, channel=channel, speed=recording.speed),
            )
        return segments

    def _read_recordings(self) -> dict[str, tuple[str, Recording]]:
        """Return the source location and the audio of each recording id in wav.scp."""
        search_directories = list_search_directories(self._directory / "wav.scp")
        resolve_path = make_path_resolver([self._corpus_root, *search_directories])
        recordings = {}
        for entry in self._read_table("wav.scp").values():
            is_command = entry.value.endswith("|")
            recording = parse_wav_scp_command(entry.value) if is_command else Recording(entry.value)
            if recording is None:
                try:
                    command = make_command_location(
                        entry, search_directories[0], self._config.allow_commands
                    )
                except InputError as error:
                    self._input_errors.add_error(str(error))
                    continue
                recording = Recording(command)
            elif recording.path:
                path = recording.path.strip("\"'").replace("\\", "/")
                recording = recording._replace(path=resolve_path(path))
            recordings[entry.key] = (entry.source_location, recording)
        return recordings

    def _read_segments_file(self) -> _Segments:
        return {
            utterance_id: (entry.source_location, _parse_segment(entry))
            for utterance_id, entry in self._read_table("segments").items()
        }


def _parse_segment(entry: TableEntry) -> Utterance:
    """Parse `recording start end [channel]`. An end of -1 is the end of the recording."""
    fields = entry.value.split()
    has_channel = len(fields) == 4 and fields[3].isdecimal()
    if len(fields) != 3 and not has_channel:
        raise InputError(
            f"{entry.source_location}: write the utterance, recording, start, end and "
            "optionally the channel."
        )
    start = _parse_seconds(fields[1], entry.source_location)
    end = _parse_seconds(fields[2], entry.source_location)
    if start < 0:
        raise InputError(
            f"{entry.source_location}: the start is {start:g}. Write a time of at least 0 seconds."
        )
    channel = int(fields[3]) if has_channel else None
    return Utterance(
        entry.key, "", "", "", channel, start, None if end == -1 else end, recording=fields[0]
    )


def _parse_seconds(text: str, source_location: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise InputError(
            f"{source_location}: found {text!r}. Write a number of seconds, such as 12.5."
        )
    return seconds
